//! `MATCH_RECOGNIZE` in the standard dialect.
//!
//! `sqlparser` knows only a part of the clause, and only after a table's name. So the clause is
//! read here and set aside, while a table function stands in for it.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Ident, TableFactor, Value, VisitMut};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::lift::select_all_from;
use super::named_table;
use crate::reader::{Reader, keyword_of};
use crate::yql::walk::{Node, walk};
use crate::{Error, Result};

/// `STAND_IN((SELECT * FROM table), index)`. No object's name can hold a control character.
const STAND_IN: &str = "\u{1}match_recognize";

impl Reader<'_> {
    /// Reads `MATCH_RECOGNIZE (...)`, and wraps the table that ends `tokens` in its stand-in.
    pub(super) fn lift_recognition(&mut self, tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
        let span = self.parser.next_token().span;
        let start = start_of_table(tokens).ok_or_else(|| {
            Error::new("MATCH_RECOGNIZE must follow a table or a subquery in FROM", span)
        })?;
        let unknown = named_table(Ident::new(STAND_IN), None, None, Vec::new());
        let clause = self.recognition(unknown, Self::expr)?;
        let index = Token::Number(self.recognitions.len().to_string(), false);
        self.recognitions.push(clause);
        let opening = [Token::make_word(STAND_IN, None), Token::LParen, Token::LParen];
        let opening = opening.into_iter().chain(select_all_from());
        tokens.splice(start..start, opening.map(TokenWithSpan::wrap));
        let closing = [Token::RParen, Token::Comma, index, Token::RParen];
        tokens.extend(closing.map(|token| TokenWithSpan::new(token, span)));
        Ok(())
    }

    /// Puts the clauses that were set aside in the place of their stand-ins.
    pub(super) fn restore_recognitions(&self, tree: &mut impl VisitMut) {
        if !self.recognitions.is_empty() {
            walk(tree, &mut |node, _| {
                if let Node::Table(table) = node
                    && let Some(clause) = self.clause_for(table)
                {
                    *table = clause;
                }
            });
        }
    }

    fn clause_for(&self, stand_in: &TableFactor) -> Option<TableFactor> {
        let TableFactor::Table { name, args: Some(call), alias: own_alias, with_hints, .. } =
            stand_in
        else {
            return None;
        };
        let [
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Subquery(query))),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(index))),
        ] = &call.args[..]
        else {
            return None;
        };
        let Value::Number(index, _) = &index.value else { return None };
        let clause = self.recognitions.get(index.parse::<usize>().ok()?);
        let mut clause =
            clause.filter(|_| name.to_string() == STAND_IN && with_hints.is_empty())?.clone();
        if let TableFactor::MatchRecognize { table, alias, .. } = &mut clause {
            **table = query.body.as_select()?.from.first()?.relation.clone();
            alias.clone_from(own_alias);
        }
        Some(clause)
    }
}

/// Where the table that ends `tokens` starts, if they end in one.
fn start_of_table(tokens: &[TokenWithSpan]) -> Option<usize> {
    let mut closed = 0_usize;
    let before = tokens.iter().rposition(|token| {
        match token.token {
            Token::RParen => closed += 1,
            Token::LParen if closed > 0 => closed -= 1,
            Token::LParen | Token::Comma => return closed == 0,
            _ => {}
        }
        use Keyword::{FROM, JOIN, SELECT, USING};
        closed == 0 && matches!(keyword_of(&token.token), FROM | JOIN | SELECT | USING)
    })?;
    let is_table = keyword_of(&tokens[before].token) != Keyword::SELECT;
    (is_table && before + 1 < tokens.len()).then_some(before + 1)
}
