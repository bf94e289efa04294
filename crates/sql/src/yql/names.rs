//! `$names` and lambdas, which are expanded where they are used.

use sqlparser::ast::{
    self, Expr, Ident, LambdaFunction, LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens,
    VisitMut,
};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::tokenize;
use super::walk::{Node, walk};
use crate::reader::{Reader, bare_word, is_variable, new_parser};
use crate::{Error, MAX_NESTING, MAX_OPERATORS, Options, Result};

/// The most terms that names may add to one statement.
const MAX_EXPANSION: usize = 100_000;

/// Arithmetic is a call too, and DataFusion's work on nested calls is cubic in their depth.
const MAX_CALLS: usize = 100;

/// What reading YQL has to remember.
#[derive(Default)]
pub(crate) struct Scope {
    /// Later ones hide earlier ones. A query is an [`Expr::Subquery`].
    names: Vec<(String, Expr)>,
    /// The options of every read so far, those of definitions included.
    pub(super) reads: Vec<Options>,
    /// The latest expression that stood on its own.
    pub(super) latest: Option<(Span, Expr)>,
    made_up_names: usize,
    copied_terms: usize,
    nesting: usize,
}

impl Scope {
    /// The standard SQL of the latest expression, if that is at `span`.
    pub(crate) fn translation(&self, span: Span) -> Option<String> {
        self.latest.as_ref().filter(|(at, _)| *at == span).map(|(_, expr)| expr.to_string())
    }
}

fn too_deep(span: Span) -> Error {
    let message = format!(
        "the statement is nested too deeply: the limits are {MAX_NESTING} levels, and \
         {MAX_CALLS} calls or arithmetic operators in a chain, once names are expanded"
    );
    Error::new(message, span)
}

impl Reader<'_> {
    pub(crate) fn is_yql(&self) -> bool {
        self.yql.is_some()
    }

    pub(super) fn scope(&mut self) -> &mut Scope {
        self.yql.get_or_insert_default()
    }

    /// Starts to read YQL, with the names that `definitions` give.
    pub(crate) fn recall(&mut self, definitions: &[String]) -> Result<()> {
        self.yql = Some(Scope::default());
        for definition in definitions {
            // Their positions are in another text.
            let tokens = tokenize(definition)?.into_iter().map(|at| TokenWithSpan::wrap(at.token));
            let parser = new_parser(self.dialect, tokens.collect());
            let own = std::mem::replace(&mut self.parser, parser);
            self.define_name()?;
            self.parser = own;
        }
        Ok(())
    }

    /// Reads `$name = value`, and returns the name.
    pub(crate) fn define_name(&mut self) -> Result<String> {
        let name = self.variable()?;
        self.parser.expect_token(&Token::Eq)?;
        let mut value = match self.at_query() && !self.is_query_an_operand() {
            true => Expr::Subquery(self.query_tree()?),
            false => self.yql_expr()?,
        };
        self.measure(&mut value)?;
        self.scope().names.push((name.clone(), value));
        Ok(name)
    }

    fn variable(&mut self) -> Result<String> {
        match self.at_variable() {
            true => Ok(self.parser.next_token().to_string()),
            false => Err(self.expected("a $name")),
        }
    }

    /// Reads a `$name`, and returns what it stands for.
    pub(super) fn named_value(&mut self) -> Result<Expr> {
        let (span, name) = (self.span(), self.variable()?);
        let names = &self.scope().names;
        let found = (names.iter().rfind(|(known, _)| *known == name))
            .or_else(|| names.iter().rfind(|(known, _)| known.eq_ignore_ascii_case(&name)));
        let (_, mut value) =
            found.cloned().ok_or_else(|| Error::new(format!("{name} is not defined"), span))?;
        self.charge(&mut value, 1)?;
        Ok(value)
    }

    /// A name that no column or table has.
    pub(super) fn made_up_name(&mut self) -> Ident {
        let scope = self.scope();
        scope.made_up_names += 1;
        Ident::with_quote('`', format!("#{}", scope.made_up_names))
    }

    /// Whether `($a, ...) ->` is next.
    pub(super) fn at_lambda(&self) -> bool {
        let is_parameter =
            |token: &Token| *token == Token::Comma || bare_word(token).is_some_and(is_variable);
        let end = 1 + (1..).take_while(|&ahead| is_parameter(self.peek(ahead))).count();
        [self.peek(0), self.peek(end), self.peek(end + 1)]
            == [&Token::LParen, &Token::RParen, &Token::Arrow]
    }

    /// `($a) -> (value)` or `($a) -> { $b = value; RETURN value; }`
    pub(super) fn lambda(&mut self) -> Result<Expr> {
        let outer = self.scope().names.len();
        self.parser.advance_token();
        let mut parameters = self.items(&Token::RParen, |reader| {
            let (written, name) = (reader.variable()?, reader.made_up_name());
            reader.scope().names.push((written, Expr::Identifier(name.clone())));
            Ok(LambdaFunctionParameter { name, data_type: None })
        })?;
        self.parser.expect_token(&Token::Arrow)?;
        let is_block = self.parser.consume_token(&Token::LBrace);
        if is_block {
            while !self.eat("RETURN") {
                self.define_name()?;
                self.parser.expect_token(&Token::SemiColon)?;
            }
        } else {
            self.parser.expect_token(&Token::LParen)?;
        }
        let body = Box::new(self.yql_expr()?);
        while is_block && self.parser.consume_token(&Token::SemiColon) {}
        self.parser.expect_token(if is_block { &Token::RBrace } else { &Token::RParen })?;
        self.scope().names.truncate(outer);
        let params = match parameters.len() {
            1 => OneOrManyWithParens::One(parameters.remove(0)),
            _ => OneOrManyWithParens::Many(parameters),
        };
        Ok(Expr::Lambda(LambdaFunction { params, body, syntax: LambdaSyntax::Arrow }))
    }

    /// The body of `lambda`, with `arguments` in place of its parameters.
    pub(super) fn apply(
        &mut self,
        LambdaFunction { params, mut body, .. }: LambdaFunction,
        arguments: Vec<Expr>,
        span: Span,
    ) -> Result<Expr> {
        if params.len() != arguments.len() {
            let message =
                format!("the lambda takes {} argument(s), not {}", params.len(), arguments.len());
            return Err(Error::new(message, span));
        }
        for (parameter, argument) in params.iter().zip(arguments) {
            self.substitute(&mut body, &parameter.name, argument)?;
        }
        Ok(*body)
    }

    /// Puts `value` in place of the column `name`, outside subqueries.
    pub(super) fn substitute(
        &mut self,
        tree: &mut impl VisitMut,
        name: &Ident,
        mut value: Expr,
    ) -> Result<()> {
        let is_parameter = name.value.starts_with('#');
        let mut each_use = |visit: &mut dyn FnMut(&mut Expr)| {
            walk(tree, &mut |node, depth| {
                if let Node::Expr(expr) = node
                    && matches!(expr, Expr::Identifier(used) if used.value.eq_ignore_ascii_case(&name.value))
                    && (depth.queries == 0 || is_parameter)
                {
                    visit(expr);
                }
            });
        };
        let mut uses = 0;
        each_use(&mut |_| uses += 1);
        self.charge(&mut value, uses)?;
        each_use(&mut |expr| *expr = value.clone());
        self.measure(tree).map(drop)
    }

    /// Accounts for `copies` of `tree`.
    pub(super) fn charge(&mut self, tree: &mut Expr, copies: usize) -> Result<()> {
        let terms = self.measure(tree)?.saturating_mul(copies);
        let scope = self.scope();
        scope.copied_terms = scope.copied_terms.saturating_add(terms);
        if scope.copied_terms > MAX_EXPANSION {
            let message =
                format!("the statement has over {MAX_EXPANSION} terms once its names are expanded");
            return Err(Error::new(message, self.span()));
        }
        Ok(())
    }

    /// Counts the terms of `tree`, and refuses it if it is too deep to plan.
    pub(super) fn measure(&self, tree: &mut impl VisitMut) -> Result<usize> {
        let (mut terms, mut fits) = (0, true);
        walk(tree, &mut |_, depth| {
            terms += 1;
            fits &= depth.queries <= MAX_NESTING
                && depth.calls <= MAX_CALLS
                && depth.exprs <= MAX_OPERATORS + MAX_NESTING;
        });
        if fits { Ok(terms) } else { Err(too_deep(self.span())) }
    }

    /// Applies a rule that may come back to itself.
    pub(super) fn deeper<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.scope().nesting > 2 * MAX_NESTING {
            return Err(too_deep(self.span()));
        }
        self.scope().nesting += 1;
        let result = rule(self);
        self.scope().nesting -= 1;
        result
    }

    /// Reads a `$name` that must stand for a query.
    pub(super) fn named_query(&mut self) -> Result<Box<ast::Query>> {
        let (name, span) = (self.peek(0).to_string(), self.span());
        match self.named_value()? {
            Expr::Subquery(query) => Ok(query),
            _ => Err(Error::new(format!("{name} is a value, not a query"), span)),
        }
    }
}
