//! Writes out the windows that a `WINDOW` clause names. DataFusion would ignore the name in
//! `OVER (w ORDER BY ...)`, and knows named windows only in the select list.

use std::collections::HashMap;

use freshetdb_sql::sqlparser::ast::{
    self, Ident, NamedWindowExpr, SetExpr, VisitMut, WindowSpec, WindowType,
};

use super::walk::{Walker, walk, walk_exprs};
use crate::{Error, Result};

pub(super) fn expand(query: &mut ast::Query) -> Result<()> {
    walk(query, &mut Expander)?;
    Windows::default().expand_in(query)
}

/// By name in lower case.
#[derive(Default)]
struct Windows(HashMap<String, WindowSpec>);

impl Windows {
    /// Takes the `WINDOW` clause out of `select`.
    fn take(select: &mut ast::Select) -> Result<Self> {
        let mut windows = Self::default();
        for ast::NamedWindowDefinition(name, definition) in std::mem::take(&mut select.named_window)
        {
            let spec = match definition {
                NamedWindowExpr::NamedWindow(other) => windows.named(&other)?,
                NamedWindowExpr::WindowSpec(spec) => windows.complete(spec)?,
            };
            if windows.0.insert(name.value.to_lowercase(), spec).is_some() {
                return Err(Error::sql(format!("window {name} is defined twice"), name.span));
            }
        }
        Ok(windows)
    }

    fn named(&self, name: &Ident) -> Result<WindowSpec> {
        let spec = self.0.get(&name.value.to_lowercase()).cloned();
        spec.ok_or_else(|| Error::sql(format!("window {name} is not defined"), name.span))
    }

    /// `spec` with what it takes over from the window that it names, if it names one.
    fn complete(&self, spec: WindowSpec) -> Result<WindowSpec> {
        let Some(name) = &spec.window_name else { return Ok(spec) };
        let base = self.named(name)?;
        if !spec.partition_by.is_empty()
            || !spec.order_by.is_empty() && !base.order_by.is_empty()
            || spec.window_frame.is_some() && base.window_frame.is_some()
        {
            let message = format!(
                "a window that builds on {name} can only add the ORDER BY or the frame that it lacks"
            );
            return Err(Error::sql(message, name.span));
        }
        Ok(WindowSpec {
            order_by: [base.order_by, spec.order_by].concat(),
            window_frame: spec.window_frame.or(base.window_frame),
            ..base
        })
    }

    fn expand_in(&self, tree: &mut impl VisitMut) -> Result<()> {
        walk_exprs(tree, |expr| {
            if let ast::Expr::Function(ast::Function { over: Some(over), .. }) = expr {
                *over = WindowType::WindowSpec(match &*over {
                    WindowType::NamedWindow(name) => self.named(name)?,
                    WindowType::WindowSpec(spec) => self.complete(spec.clone())?,
                });
            }
            Ok(())
        })
    }
}

struct Expander;

/// Expands the windows of `select`, those of its subqueries first, and returns them.
fn expand_select(select: &mut ast::Select) -> Result<Windows> {
    let windows = Windows::take(select)?;
    if !windows.0.is_empty() {
        walk(select, &mut Expander)?;
        windows.expand_in(select)?;
    }
    Ok(windows)
}

impl Walker for Expander {
    /// `ORDER BY` belongs to the query, but sees the windows of its `SELECT`.
    fn enter_query(&mut self, query: &mut ast::Query) -> Result<()> {
        match query.body.as_mut() {
            SetExpr::Select(select) if !select.named_window.is_empty() => {
                walk(&mut query.order_by, self)?;
                expand_select(select)?.expand_in(&mut query.order_by)
            }
            _ => Ok(()),
        }
    }

    fn enter_select(&mut self, select: &mut ast::Select) -> Result<()> {
        expand_select(select).map(drop)
    }
}
