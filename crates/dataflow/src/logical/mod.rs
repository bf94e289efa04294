//! What Freshet adds to DataFusion's logical plans.

mod as_of_exec;
mod as_of_node;
mod checked_sum;
mod decimals;
mod finite_only;
mod group_window;
mod guards;
mod hold_filters;
mod interval_extremes;
mod intervals;
mod overflow;
mod pattern_exec;
mod pattern_node;
mod session_exec;
mod session_node;
mod sliding;
mod step_clock;
mod stream_table;
mod subqueries;
mod window_exec;
mod window_node;
mod window_start;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Expr, LogicalPlan};

pub use as_of_exec::AsOfPlanner;
pub(crate) use as_of_node::AsOfNode;
pub use as_of_node::as_of_join;
pub use decimals::{CompareDecimals, exact_arithmetic};
pub use finite_only::FiniteAggregatesOnly;
pub use group_window::{
    GROUP_SESSION, GROUP_START, GROUP_WINDOW, PlanGroupWindows, WINDOW_BOUND, window_literals,
    window_markers,
};
pub(crate) use guards::guard_condition;
pub use guards::{KeepGuards, guard_filters};
pub use hold_filters::HoldFilters;
pub use intervals::CompareIntervals;
pub(crate) use intervals::measured_interval;
pub use overflow::CheckOverflow;
pub use pattern_exec::PatternPlanner;
pub use pattern_node::Recognition;
pub(crate) use pattern_node::{PatternNode, Shape};
pub(crate) use session_node::SessionNode;
pub use session_node::session_table;
pub use sliding::SlideBooleans;
pub use step_clock::UseStepClock;
pub(crate) use step_clock::{StepClock, is_clock, is_reproducible, read_step_clock};
pub use stream_table::{FollowedTable, StreamTable, is_stream, stream_tables};
pub(crate) use subqueries::exactly_one_row;
pub use subqueries::{RewriteSubqueries, check_subqueries};
pub use window_exec::WindowPlanner;
pub(crate) use window_node::WindowNode;
pub use window_node::{WINDOW_COLUMNS, window_table};
pub(crate) use window_start::as_window_start;

/// Rewrites every expression of a plan, bottom up, keeping the names of its columns.
fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        map_named(node, |expr| expr.transform_up(|expr| rewrite(expr, &schema)))
    })?;
    Ok(rewritten.data)
}

/// Rewrites each whole expression of one node, keeping the names of its columns.
fn map_named(
    node: LogicalPlan,
    rewrite: impl Fn(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    let named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(|expr| match expr {
        // Each member of a grouping set is a column of its own.
        Expr::GroupingSet(_) => expr.map_children(named),
        other => named(other),
    })
}

/// The values that `expr` compares with each other, if it compares any.
fn compared_operands(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.supports_propagation() => {
            vec![left, right]
        }
        Expr::Between(Between { expr, low, high, .. }) => vec![expr, low, high],
        Expr::InList(within) => within.list.iter_mut().chain([within.expr.as_mut()]).collect(),
        Expr::Case(Case { expr: Some(value), when_then_expr, .. }) => when_then_expr
            .iter_mut()
            .map(|(when, _)| when.as_mut())
            .chain([value.as_mut()])
            .collect(),
        _ => Vec::new(),
    }
}
