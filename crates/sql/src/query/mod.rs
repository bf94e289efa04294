//! Queries and expressions.
//!
//! `sqlparser` cannot read all that a query may hold, so [`lift`] first rewrites its tokens. The
//! tree that comes back is then checked and put in one spelling by [`normalise`].

mod as_of;
mod emit;
mod ignored;
mod lift;
mod normalise;
mod pattern;
mod window;

use sqlparser::ast::{self, Expr, Value};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub use self::as_of::AS_OF;
pub use self::emit::Emit;
use self::lift::Lifted;
use self::normalise::normalise;
use crate::body::Definition;
use crate::error::{Error, Result};
use crate::name::Name;
use crate::options::Options;
use crate::reader::{Reader, expected, is_word, keyword_of, new_parser, starts_query};
use crate::statement::Statement;

const MISPLACED_OPTIONS: &str = "read options must follow the name of a topic, or its alias";

/// A query in normal form.
///
/// - A table with read options has one hint, which [`read_index`] turns into an index of `reads`.
/// - `$name` is a table of that name in `FROM`, and a [`Value::Placeholder`] in an expression.
/// - A window table function is a table with its name in lower case and positional arguments: a
///   subquery, the time, the durations, then a zone or a session's keys. Over a named table it has that name
///   as its alias, unless it was given another.
/// - `FOR SYSTEM_TIME AS OF` is a call of [`AS_OF`] in the condition of its join.
/// - `MATCH_RECOGNIZE` is as [`crate::pattern`] describes.
/// - An ISO 8601 interval, `Interval('PT1M')`, is `INTERVAL '60 seconds'`.
#[derive(Debug, Clone)]
pub struct Query {
    /// The tree.
    pub ast: Box<ast::Query>,
    /// The `WITH (...)` options of its reads.
    pub reads: Vec<Options>,
    /// The `EMIT` clause, which only the outermost query of a statement can have.
    pub emit: Option<Emit>,
    /// The query as written, with that clause.
    pub text: String,
}

impl Query {
    /// `SELECT * FROM name`, with errors that point at the name.
    pub(crate) fn all_of(name: &Name) -> Result<Self> {
        let mut query = crate::parse_query("SELECT * FROM t")?;
        if let ast::SetExpr::Select(select) = query.ast.body.as_mut()
            && let ast::TableFactor::Table { name: path, .. } = &mut select.from[0].relation
        {
            *path = vec![ast::Ident::with_quote_and_span('`', name.span, &name.text)].into();
        }
        query.text = query.ast.to_string();
        Ok(query)
    }
}

/// The index in [`Query::reads`] of the options of a table with these hints.
pub fn read_index(hints: &[Expr]) -> Option<usize> {
    match hints {
        [Expr::Value(ast::ValueWithSpan { value: Value::Number(index, _), .. })] => {
            index.parse().ok()
        }
        _ => None,
    }
}

impl Reader<'_> {
    pub(crate) fn at_query(&self) -> bool {
        let mut ahead = (0..).map(|ahead| self.peek(ahead));
        ahead.find(|token| **token != Token::LParen).is_some_and(starts_query)
    }

    /// Reads a query, which runs to the end of the statement and may end with `EMIT`.
    pub(crate) fn query(&mut self) -> Result<Query> {
        let start = self.span();
        let (ast, reads) = self.query_until(None)?;
        let emit = self.emit()?;
        Ok(Query { ast, reads, emit, text: self.text(self.span_from(start)) })
    }

    /// Reads a query that cannot have `EMIT`, up to `closing` or the end of the statement.
    pub(crate) fn inner_query(&mut self, closing: Option<Token>) -> Result<Query> {
        let start = self.span();
        let (ast, reads) = self.query_until(closing)?;
        self.refuse_emit()?;
        Ok(Query { ast, reads, emit: None, text: self.text(self.span_from(start)) })
    }

    fn query_until(&mut self, closing: Option<Token>) -> Result<(Box<ast::Query>, Vec<Options>)> {
        if self.is_yql() {
            return self.yql_query();
        }
        let Lifted { tokens, reads } = self.lift_until(closing)?;
        Ok((self.parse_lifted(tokens, reads.len(), Parser::parse_query)?, reads))
    }

    /// Reads an expression, and stops at the first token that cannot continue it.
    pub(crate) fn expr(&mut self) -> Result<Expr> {
        self.expr_above(0)
    }

    /// Stops also at an operator that binds no tighter than `precedence`.
    pub(crate) fn expr_above(&mut self, precedence: u8) -> Result<Expr> {
        if self.is_yql() {
            return self.lone_expr();
        }
        let mut expr = self.parser.parse_subexpr(precedence)?;
        normalise(&mut expr, 0, &self.parser)?;
        Ok(expr)
    }

    /// Reads `(query)`.
    pub(crate) fn bracketed_query(&mut self) -> Result<Query> {
        self.parser.expect_token(&Token::LParen)?;
        let query = self.inner_query(Some(Token::RParen))?;
        self.parser.expect_token(&Token::RParen)?;
        Ok(query)
    }

    /// Reads a statement that holds queries, and the options of its reads.
    pub(crate) fn statement_with_reads(&mut self) -> Result<(ast::Statement, Vec<Options>)> {
        if self.is_yql() {
            return self.yql_change();
        }
        let Lifted { tokens, reads } = self.lift()?;
        Ok((self.parse_lifted(tokens, reads.len(), Parser::parse_statement)?, reads))
    }

    /// Reads a statement that is left to DataFusion.
    pub(crate) fn other_statement(&mut self) -> Result<Statement> {
        let mut statement = self.parser.parse_statement()?;
        normalise(&mut statement, 0, &self.parser)?;
        Ok(Statement::Other(Box::new(statement)))
    }

    /// Reads the value of a `$name`, which runs to the end of the statement.
    pub(crate) fn definition(&mut self) -> Result<Definition> {
        if self.at_query() && !self.is_query_an_operand() {
            return self.inner_query(None).map(Definition::Query);
        }
        let Lifted { tokens, reads } = self.lift()?;
        if let Some(setting) = reads.iter().flat_map(Options::iter).next() {
            let message = "read options cannot be used here; give the query a $name of its own";
            return Err(Error::new(message, setting.span));
        }
        Ok(Definition::Expr(Box::new(self.parse_lifted(tokens, 0, Parser::parse_expr)?)))
    }

    /// Tells `(SELECT ...) + 1` from `(SELECT ...)` and `(SELECT ...) UNION ...`.
    pub(crate) fn is_query_an_operand(&self) -> bool {
        use Keyword as K;
        let mut leading = (0..).take_while(|&ahead| *self.peek(ahead) == Token::LParen).count();
        let (mut depth, mut ahead) = (leading, leading);
        while leading > 0 {
            match self.peek(ahead) {
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                Token::EOF | Token::SemiColon => break,
                _ => {}
            }
            ahead += 1;
            if depth < leading {
                leading = depth;
                let next = self.peek(ahead);
                let continues_query = matches!(next, Token::RParen | Token::SemiColon | Token::EOF)
                    || is_word(next, "EMIT")
                    || matches!(
                        keyword_of(next),
                        K::UNION
                            | K::EXCEPT
                            | K::INTERSECT
                            | K::ORDER
                            | K::LIMIT
                            | K::OFFSET
                            | K::END
                    );
                if !continues_query {
                    return true;
                }
            }
        }
        false
    }

    /// Applies `rule` to all of `tokens` but the last, which ended the statement.
    pub(crate) fn parse_lifted<'p, T: ast::VisitMut>(
        &'p self,
        tokens: Vec<TokenWithSpan>,
        reads: usize,
        rule: fn(&mut Parser<'p>) -> Result<T, ParserError>,
    ) -> Result<T> {
        let end = tokens.len() - 1;
        let mut parser = new_parser(self.dialect, tokens);
        let error = match rule(&mut parser) {
            Ok(mut tree) if parser.index() == end => {
                normalise(&mut tree, reads, &parser)?;
                self.restore_recognitions(&mut tree);
                return Ok(tree);
            }
            Ok(_) => expected("the end of the statement", parser.token_at(parser.index().min(end))),
            Err(error) => error.into(),
        };
        Err(self.sharpen(error, &parser.into_tokens()))
    }

    /// Finds the real fault. When a subquery in `FROM` is malformed, `sqlparser` reads it again as
    /// a table named `SELECT`, and reports where that failed instead.
    fn sharpen(&self, mut error: Error, tokens: &[TokenWithSpan]) -> Error {
        while let Some(at) = tokens.iter().position(|token| Some(token.span.start) == error.start())
        {
            if let [first, second, ..] = &tokens[at..]
                && keyword_of(&first.token) == Keyword::WITH
                && second.token == Token::LParen
            {
                return Error::new(MISPLACED_OPTIONS, first.span);
            }
            if keyword_of(&tokens[at].token) == Keyword::RETURNING {
                return Error::unsupported("RETURNING", tokens[at].span);
            }
            let Some(start) = enclosing_subquery(&tokens[..=at]) else { break };
            let mut parser = new_parser(self.dialect, tokens[start..].to_vec());
            let closed = parser.parse_query().and_then(|_| parser.expect_token(&Token::RParen));
            match closed.map_err(Error::from) {
                Err(later) if later.start() > error.start() => error = later,
                _ => break,
            }
        }
        error
    }
}

/// The first token of the innermost subquery that holds the last of `tokens`.
fn enclosing_subquery(tokens: &[TokenWithSpan]) -> Option<usize> {
    let mut closed = 0_usize;
    for (index, pair) in tokens.windows(2).enumerate().rev() {
        match pair[0].token {
            Token::RParen => closed += 1,
            Token::LParen if closed > 0 => closed -= 1,
            Token::LParen if starts_query(&pair[1].token) => return Some(index + 1),
            _ => {}
        }
    }
    None
}

/// A table that is read by its name, or with `args` a table function.
pub fn named_table(
    name: ast::Ident,
    alias: Option<ast::TableAlias>,
    args: Option<ast::TableFunctionArgs>,
    with_hints: Vec<Expr>,
) -> ast::TableFactor {
    ast::TableFactor::Table {
        name: ast::ObjectName::from(vec![name]),
        alias,
        args,
        with_hints,
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}
