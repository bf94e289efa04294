//! The one pass over a parsed tree.

use std::ops::ControlFlow;
use std::time::Duration;

use sqlparser::ast::{self, Expr, Select, TableFactor, Value, VisitMut, VisitorMut};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token};

use super::{MISPLACED_OPTIONS, as_of, ignored, read_index, window};
use crate::duration::{self, is_iso_interval, signed_duration};
use crate::error::{Error, Result};
use crate::reader::{is_variable, is_word};

/// Puts `tree`, which `parser` has just read and which has `reads` lists of read options, in the
/// form that [`super::Query`] describes, and refuses clauses that would have no effect.
pub(super) fn normalise(tree: &mut impl VisitMut, reads: usize, parser: &Parser) -> Result<()> {
    match tree.visit(&mut Normaliser { reads, parser }) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(error),
    }
}

struct Normaliser<'a, 'p> {
    reads: usize,
    parser: &'a Parser<'p>,
}

impl Normaliser<'_, '_> {
    /// Few nodes carry the span of their keyword, so the clause is found again among the tokens.
    fn refuse(&self, clause: Option<&str>) -> Result<()> {
        let Some(clause) = clause else { return Ok(()) };
        let is_keyword = |word: &&str| word.starts_with(char::is_uppercase);
        let keyword = clause.split(' ').find(is_keyword).unwrap_or_default();
        let span = (0..self.parser.index())
            .rev()
            .map(|index| self.parser.token_at(index))
            .take_while(|token| token.token != Token::SemiColon)
            .find(|token| is_word(&token.token, keyword))
            .map_or(Span::empty(), |token| token.span);
        Err(Error::unsupported(clause, span))
    }

    fn table(&self, table: &mut TableFactor) -> Result<()> {
        self.refuse(ignored::in_table(table))?;
        if let TableFactor::NestedJoin { table_with_joins, .. } = table {
            as_of::normalise(table_with_joins);
        }
        if let TableFactor::Table { args, with_hints, .. } = table
            && let Some(hint) = with_hints.first()
        {
            if args.is_some() {
                return Err(Error::new(MISPLACED_OPTIONS, duration::span(hint)));
            }
            if read_index(with_hints).is_none_or(|index| index >= self.reads) {
                return Err(Error::new("read options cannot be used here", duration::span(hint)));
            }
        }
        window::normalise(table)
    }

    fn expr(&self, expr: &mut Expr) -> Result<()> {
        as_of::refuse_pending(expr)?;
        match expr {
            Expr::Identifier(ident) if ident.quote_style.is_none() && is_variable(&ident.value) => {
                let name = std::mem::take(&mut ident.value);
                *expr = Expr::Value(Value::Placeholder(name).with_span(ident.span));
            }
            Expr::Interval(interval) if is_iso_interval(interval) => {
                let span = duration::span(&interval.value);
                let nanos = signed_duration(&Expr::Interval(interval.clone()))?;
                let sign = if nanos < 0 { "-" } else { "" };
                let length = Duration::from_nanos(nanos.unsigned_abs());
                let text = match (length.as_secs(), length.subsec_nanos()) {
                    (seconds, 0) => format!("{sign}{seconds} seconds"),
                    (seconds, nanoseconds) => format!("{sign}{seconds}.{nanoseconds:09} seconds"),
                };
                *interval.value = Expr::Value(Value::SingleQuotedString(text).with_span(span));
            }
            Expr::Function(function) => self.refuse(ignored::in_function(function))?,
            _ => {}
        }
        Ok(())
    }
}

fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Normaliser<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        flow(self.refuse(ignored::in_query(query)))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        select.from.iter_mut().for_each(as_of::normalise);
        flow(self.refuse(ignored::in_select(select)))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.table(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(self.expr(expr))
    }
}
