//! `JOIN table FOR SYSTEM_TIME AS OF time [alias] ON condition`.
//!
//! The time becomes a term of the condition, where the columns of the left side are in scope.

use sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, TableWithJoins, Value,
};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::lift::Lifted;
use crate::error::{Error, Result};
use crate::reader::Reader;

/// `ON __as_of(time) AND (condition)` is a join `FOR SYSTEM_TIME AS OF time`.
pub const AS_OF: &str = "__as_of";

/// Stands for [`AS_OF`] until the join is known to be of a kind that can have it.
const PENDING: &str = "\u{1}as_of";

fn misplaced(span: Span) -> Error {
    let message = "FOR SYSTEM_TIME needs an inner or a left join: \
        write [LEFT] JOIN table FOR SYSTEM_TIME AS OF time [AS alias] ON condition";
    Error::new(message, span)
}

impl Reader<'_> {
    /// Turns the clause, up to its `ON`, into `[alias] ON pending(time) OR`. No operator binds more
    /// loosely, so the condition that follows is read as it would be alone.
    pub(super) fn lift_as_of(&mut self, lifted: &mut Lifted) -> Result<()> {
        let start = self.span();
        self.expect("FOR SYSTEM_TIME")?;
        let span = self.span_from(start);
        self.expect("AS OF")?;
        let time = self.tokens_of(|parser| parser.parse_expr())?;
        lifted.insert_alias(self.tokens_of(|parser| parser.maybe_parse_table_alias())?);
        if self.at_options() {
            self.lift_read_options(lifted)?;
        }
        if !self.at("ON") {
            return Err(misplaced(span));
        }
        lifted.tokens.push(self.parser.next_token());
        lifted.tokens.push(TokenWithSpan::new(Token::make_word(PENDING, None), span));
        lifted.insert([Token::LParen]);
        lifted.tokens.extend(time);
        lifted.insert([Token::RParen, Token::make_keyword("OR")]);
        Ok(())
    }
}

/// The name of the function, if `expr` is the pending time of a join.
fn pending(expr: &Expr) -> Option<&Ident> {
    let Expr::Function(call) = expr else { return None };
    call.name.0.first()?.as_ident().filter(|name| name.value == PENDING)
}

/// Gives the inner and left joins of `table` the form that [`AS_OF`] describes.
pub(super) fn normalise(table: &mut TableWithJoins) {
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    for join in &mut table.joins {
        if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) = &mut join.join_operator
            && let JoinConstraint::On(condition) = on
            && let Some(time) = take_time(condition)
        {
            let rest = Expr::Nested(Box::new(take(condition)));
            *condition = Expr::BinaryOp {
                left: Box::new(time),
                op: BinaryOperator::And,
                right: Box::new(rest),
            };
        }
    }
}

/// Takes the pending time off the front of a chain of `OR`, as a call of [`AS_OF`].
fn take_time(condition: &mut Expr) -> Option<Expr> {
    let Expr::BinaryOp { left, op: BinaryOperator::Or, right } = condition else { return None };
    let Some(span) = pending(left).map(|name| name.span) else { return take_time(left) };
    let mut time = take(left);
    if let Expr::Function(call) = &mut time {
        call.name = vec![Ident::with_span(span, AS_OF)].into();
    }
    *condition = take(right);
    Some(time)
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

/// Refuses a time that [`normalise`] has left where it was.
pub(super) fn refuse_pending(expr: &Expr) -> Result<()> {
    pending(expr).map_or(Ok(()), |name| Err(misplaced(name.span)))
}
