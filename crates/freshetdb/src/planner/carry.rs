//! Carries a value from the scan of a topic up through a plan that does not select it.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, TableScan};

/// `plan` with one more column, `name`, and that column. It holds the `value` of the scan that each
/// row comes from, over that scan's unqualified columns, and rises only through nodes that `passes`.
///
/// Gives `None` unless exactly one scan has a value that reaches the top.
pub(super) fn carry(
    plan: LogicalPlan,
    name: &str,
    passes: impl Fn(&LogicalPlan) -> bool,
    value: impl Fn(&TableScan) -> Option<Expr>,
) -> Result<Option<(LogicalPlan, Expr)>> {
    let carried = |plan: &LogicalPlan| {
        let mut fields = plan.schema().iter();
        fields
            .find(|(_, field)| field.name() == name)
            .map(|field| Expr::Column(Column::from(field)))
    };
    let mut scans = 0;
    plan.apply(|node| {
        scans += usize::from(matches!(node, LogicalPlan::TableScan(scan) if value(scan).is_some()));
        Ok(if passes(node) { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump })
    })?;
    if scans != 1 {
        return Ok(None);
    }
    let descend = |node: LogicalPlan| {
        let next =
            if passes(&node) { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump };
        Ok(Transformed::new(node, false, next))
    };
    let plan = plan.transform_down_up(descend, |node| {
        // An earlier call may have brought the column this far already.
        let below =
            node.inputs().into_iter().find_map(carried).filter(|_| carried(&node).is_none());
        Ok(Transformed::yes(match (node, below) {
            (LogicalPlan::TableScan(scan), _) => match value(&scan) {
                Some(value) => with_value(scan, value.alias(name))?,
                None => LogicalPlan::TableScan(scan),
            },
            (LogicalPlan::Projection(Projection { mut expr, input, .. }), Some(column)) => {
                expr.push(column);
                LogicalPlan::Projection(Projection::try_new(expr, input)?)
            }
            (node, Some(_)) => node.recompute_schema()?,
            (node, None) => node,
        }))
    })?;
    Ok(carried(&plan.data).map(|column| (plan.data, column)))
}

/// The value may need columns that the scan leaves out.
fn with_value(scan: TableScan, value: Expr) -> Result<LogicalPlan> {
    let columns = scan.projected_schema.columns().into_iter().map(Expr::Column);
    LogicalPlanBuilder::scan(scan.table_name, scan.source, None)?
        .project(columns.chain([value]))?
        .build()
}

/// `plan` without what was carried into it, given the `columns` that it had before.
pub(super) fn restore(plan: LogicalPlan, columns: Vec<Column>) -> Result<LogicalPlan> {
    if plan.schema().fields().len() == columns.len() {
        return Ok(plan);
    }
    let columns = columns.into_iter().map(Expr::Column).collect();
    Projection::try_new(columns, plan.into()).map(LogicalPlan::Projection)
}
