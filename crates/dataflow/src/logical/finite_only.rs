//! Keeps an optimizer rule away from streams.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::is_stream;

/// Applies a rule about aggregates only where their input is finite.
#[derive(Debug)]
pub struct FiniteAggregatesOnly(pub Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for FiniteAggregatesOnly {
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
        match matches!(plan, LogicalPlan::Aggregate(_)) && !is_stream(&plan)? {
            true => self.0.rewrite(plan, config),
            false => Ok(Transformed::no(plan)),
        }
    }
}
