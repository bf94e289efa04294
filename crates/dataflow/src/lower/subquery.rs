//! Turns the subqueries that the optimizer leaves in expressions into joins.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, Projection};

use crate::logical::exactly_one_row;

fn has_scalar_subquery(plan: &LogicalPlan) -> Result<bool> {
    let is_scalar = |expr: &Expr| Ok(matches!(expr, Expr::ScalarSubquery(_)));
    let stop = |found| if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue };
    Ok(plan.apply_expressions(|expr| expr.exists(is_scalar).map(stop))? == TreeNodeRecursion::Stop)
}

/// A plan with the columns of `plan`, whose top node has its uncorrelated scalar subqueries joined
/// to its input. `None` if it has none, or cannot have them so. `named` counts the names given.
pub(super) fn with_subqueries_joined(
    plan: &LogicalPlan,
    named: &mut usize,
) -> Result<Option<LogicalPlan>> {
    let input = match plan {
        _ if !has_scalar_subquery(plan)? => return Ok(None),
        LogicalPlan::Join(join @ Join { join_type: JoinType::Inner, filter: Some(filter), .. }) => {
            let pairs = LogicalPlan::Join(Join { filter: None, ..join.clone() });
            return LogicalPlanBuilder::from(pairs).filter(filter.clone())?.build().map(Some);
        }
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => {
            plan.inputs()[0]
        }
        _ => return Ok(None),
    };
    let (mut joined, before) = (input.clone(), *named);
    let rewritten = plan.clone().map_expressions(|expr| {
        expr.transform_down(|expr| match expr {
            Expr::ScalarSubquery(scalar) if scalar.outer_ref_columns.is_empty() => {
                *named += 1;
                let (row, value) =
                    exactly_one_row(&scalar.subquery, &format!("__subquery_{named}"))?;
                joined = LogicalPlanBuilder::from(joined.clone()).cross_join(row)?.build()?;
                Ok(Transformed::yes(value))
            }
            other => Ok(Transformed::no(other)),
        })
    })?;
    if *named == before {
        return Ok(None);
    }
    // Nodes keep their schemas, whose columns go by position from here on.
    let rewritten = rewritten.data.map_children(|_| Ok(Transformed::yes(joined.clone())))?.data;
    Ok(Some(match rewritten {
        LogicalPlan::Filter(_) => LogicalPlan::Projection(Projection::new_from_schema(
            Arc::new(rewritten),
            Arc::clone(plan.schema()),
        )),
        other => other,
    }))
}
