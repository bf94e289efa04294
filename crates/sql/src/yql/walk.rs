//! The one visitor of translated trees. `sqlparser` generates its traversal again for each.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Query, TableFactor, VisitMut, VisitorMut};

/// A node, after its parts.
pub(crate) enum Node<'a> {
    Expr(&'a mut Expr),
    Table(&'a mut TableFactor),
}

/// What encloses a node.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Depth {
    pub(super) queries: usize,
    pub(super) calls: usize,
    pub(super) exprs: usize,
}

pub(crate) fn walk(tree: &mut impl VisitMut, visit: &mut dyn FnMut(Node, Depth)) {
    let _ = tree.visit(&mut Visitor { visit, depth: Depth::default() });
}

struct Visitor<'a> {
    visit: &'a mut dyn FnMut(Node, Depth),
    depth: Depth,
}

impl VisitorMut for Visitor<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth.queries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth.queries -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        (self.visit)(Node::Table(table), self.depth);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.depth.exprs += 1;
        self.depth.calls += usize::from(matches!(expr, Expr::Function(_)));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.depth.exprs -= 1;
        self.depth.calls -= usize::from(matches!(expr, Expr::Function(_)));
        (self.visit)(Node::Expr(expr), self.depth);
        ControlFlow::Continue(())
    }
}
