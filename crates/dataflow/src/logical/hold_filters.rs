//! Stops filters where pushing them further down would change the result.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::{AsOfNode, PatternNode, SessionNode};

/// DataFusion's filter pushdown. A node can only name columns that hold a filter back, and one
/// such as `random() < 0.1` has none.
#[derive(Debug)]
pub struct HoldFilters(pub Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for HoldFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let (mut below, mut has_subquery) = (&plan, false);
        while let LogicalPlan::Filter(filter) = below {
            has_subquery |=
                filter.predicate.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_))))?;
            below = &filter.input;
        }
        let is_held = match below {
            // A total has its row even if no row reaches it.
            LogicalPlan::Aggregate(total) => {
                matches!(total.group_expr[..], [] | [Expr::GroupingSet(_)])
            }
            // On a stream, a subquery would make the input of an as-of join change.
            LogicalPlan::Extension(Extension { node }) => {
                let node = node.as_any();
                node.is::<SessionNode>()
                    || node.is::<PatternNode>()
                    || node.is::<AsOfNode>() && has_subquery
            }
            _ => false,
        };
        if is_held { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}
