//! Walks over syntax trees.
//!
//! `sqlparser` generates its whole traversal again for each type of visitor, which slows the
//! build down badly. So every walk goes through one type.

use std::ops::ControlFlow;

use freshetdb_sql::sqlparser::ast::{Expr, Query, Select, TableFactor, VisitMut, VisitorMut};

use crate::{Error, Result};

/// What to do at the nodes of a tree. The first error ends the walk.
pub(super) trait Walker {
    fn enter_query(&mut self, _query: &mut Query) -> Result<()> {
        Ok(())
    }

    fn leave_query(&mut self, _query: &mut Query) {}

    fn enter_select(&mut self, _select: &mut Select) -> Result<()> {
        Ok(())
    }

    fn enter_table(&mut self, _table: &mut TableFactor) -> Result<()> {
        Ok(())
    }

    /// Called after the expression's parts, so what it is replaced with is not walked.
    fn leave_expr(&mut self, _expr: &mut Expr) -> Result<()> {
        Ok(())
    }
}

pub(super) fn walk(tree: &mut impl VisitMut, walker: &mut dyn Walker) -> Result<()> {
    tree.visit(&mut Visitor(walker)).break_value().map_or(Ok(()), Err)
}

pub(super) fn walk_exprs(
    tree: &mut impl VisitMut,
    visit: impl FnMut(&mut Expr) -> Result<()>,
) -> Result<()> {
    walk(tree, &mut Exprs(visit))
}

struct Exprs<F>(F);

impl<F: FnMut(&mut Expr) -> Result<()>> Walker for Exprs<F> {
    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        (self.0)(expr)
    }
}

struct Visitor<'a>(&'a mut dyn Walker);

fn proceed(step: Result<()>) -> ControlFlow<Error> {
    step.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Visitor<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        proceed(self.0.enter_query(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.0.leave_query(query);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        proceed(self.0.enter_select(select))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        proceed(self.0.enter_table(table))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        proceed(self.0.leave_expr(expr))
    }
}
