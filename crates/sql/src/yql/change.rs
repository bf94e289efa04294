//! Statements that write rows.

use sqlparser::ast::{self, Expr, SetExpr, TableFactor, Value};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::literal::untyped;
use super::tree::query_of;
use super::walk::{Node, walk};
use crate::reader::{Reader, is_word};
use crate::{Insert, Options, Result};

/// Starts the name that stands for a table. No object's name has a control character.
const TABLE: char = '\u{2}';

/// Lets the cells of `VALUES` take the types of their columns. If an `UPSERT` names its columns,
/// its `VALUES` go in parentheses: plain literals are written without a plan, and the planner has
/// to see which columns are left out.
pub(crate) fn prepare_values(insert: &mut Insert) {
    let source = &mut insert.source.ast;
    let SetExpr::Values(values) = source.body.as_mut() else { return };
    for row in &mut values.rows {
        row.content = std::mem::take(&mut row.content).into_iter().map(untyped).collect();
    }
    if insert.upserts && !insert.columns.is_empty() {
        let values = std::mem::replace(
            source,
            query_of(SetExpr::Values(ast::Values {
                explicit_row: false,
                value_keyword: false,
                rows: Vec::new(),
            })),
        );
        *source.body = SetExpr::Query(values);
    }
}

impl Reader<'_> {
    /// Reads `UPDATE`, `DELETE` or `MERGE`. `sqlparser` reads the frame of the statement, with a
    /// stand-in for each value and source, which are read as YQL.
    pub(crate) fn yql_change(&mut self) -> Result<(ast::Statement, Vec<Options>)> {
        let (mut frame, mut values, mut tables) = (Vec::new(), Vec::new(), Vec::new());
        let mut stand_in = |value| {
            values.push(Some(untyped(value)));
            TokenWithSpan::wrap(Token::Placeholder(format!("${}", values.len())))
        };
        while !matches!(self.peek(0), Token::SemiColon | Token::EOF) {
            self.refuse("in YQL, UPDATE or DELETE ... ", &["ON SELECT"])?;
            self.refuse("", &["RETURNING", "ORDER BY", "LIMIT"])?;
            let next = self.parser.next_token();
            let is = |word| is_word(&next.token, word);
            frame.push(next.clone());
            if next.token == Token::Eq || is("WHERE") || is("ON") || is("AND") {
                frame.push(stand_in(self.yql_expr()?));
            } else if is("VALUES") {
                frame.push(self.parser.expect_token(&Token::LParen)?);
                for value in self.items(&Token::RParen, Self::yql_expr)? {
                    frame.extend([stand_in(value), TokenWithSpan::wrap(Token::Comma)]);
                }
                frame.pop();
                frame.push(TokenWithSpan::wrap(Token::RParen));
            } else if is("USING") || is("JOIN") || (is("FROM") && frame.len() > 2) {
                tables.push(Some(self.source()?.table));
                let name = format!("{TABLE}{}", tables.len());
                frame.push(TokenWithSpan::wrap(Token::make_word(&name, None)));
            }
        }
        frame.push(self.parser.peek_token());
        let mut statement = self.parse_lifted(frame, 0, Parser::parse_statement)?;
        walk(&mut statement, &mut |node, _| match node {
            Node::Expr(expr) => {
                if let Expr::Value(value) = expr
                    && let Value::Placeholder(name) = &value.value
                    && let Some(value) = take(&mut values, name, '$')
                {
                    *expr = value;
                }
            }
            Node::Table(table) => {
                if let TableFactor::Table { name, .. } = table
                    && let Some(source) = take(&mut tables, &name.to_string(), TABLE)
                {
                    *table = source;
                }
            }
        });
        self.measure(&mut statement)?;
        Ok((statement, self.scope().reads.clone()))
    }
}

/// What `stand_in`, which is `prefix` and a number from 1, stands for.
fn take<T>(parts: &mut [Option<T>], stand_in: &str, prefix: char) -> Option<T> {
    let number: usize = stand_in.strip_prefix(prefix)?.parse().ok()?;
    parts.get_mut(number.checked_sub(1)?)?.take()
}
