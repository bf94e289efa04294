//! Plans the expressions that are part of a table's definition.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use freshetdb_dataflow::Formula;
use freshetdb_sql::sqlparser::ast::{self, Spanned};

use super::clauses::check_calls;
use super::scalar;
use super::spelling::respell_expr;
use super::values::CellPlanner;
use super::walk::walk_exprs;
use crate::{Error, Result};

pub(crate) fn default_formula(
    state: &SessionState,
    expr: &ast::Expr,
    column: &Field,
) -> Result<Formula> {
    let value = CellPlanner::new(state, None).plan(checked(state, expr)?, column)?;
    Ok(Formula::try_new(state, value, &Arc::new(Schema::empty()))?)
}

pub(crate) fn partition_formula(
    state: &SessionState,
    expr: &ast::Expr,
    schema: &SchemaRef,
) -> Result<Formula> {
    let mut expr = checked(state, expr)?;
    respell_expr(&mut expr, schema);
    let formula = Formula::try_new(
        state,
        scalar(state, expr, &DFSchema::try_from(Arc::clone(schema))?)?,
        schema,
    )?;
    if !(formula.is_immutable() && formula.expr().any_column_refs()) {
        let message =
            "it must be computed from the row alone; for the time of writing, use _PARTITIONDATE";
        return Err(Error::sql(message, crate::Span::empty()));
    }
    Ok(formula)
}

fn checked(state: &SessionState, expr: &ast::Expr) -> Result<ast::Expr> {
    let mut expr = expr.clone();
    check_calls(&mut expr, state)?;
    walk_exprs(&mut expr, |part| match part {
        ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
            Err(Error::sql("a subquery cannot be used here", part.span()))
        }
        ast::Expr::Function(call) if call.over.is_some() || is_aggregate(state, call) => {
            Err(Error::sql(
                format!("{} needs many rows, and there is one", call.name),
                call.name.span(),
            ))
        }
        _ => Ok(()),
    })?;
    Ok(expr)
}

pub(super) fn is_aggregate(state: &SessionState, call: &ast::Function) -> bool {
    call.over.is_none()
        && state.aggregate_functions().contains_key(&call.name.to_string().to_lowercase())
}
