//! Keeps DataFusion from leaving out a sort on false grounds. It takes a constant for one even on
//! the side that an outer join pads, and a `count` over a sliding frame for one that only rises.

use std::fmt;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::window::SlidingAggregateWindowExpr;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

/// It runs once the sides of joins are chosen, and before sorts are placed.
#[derive(Debug)]
pub(crate) struct ForgetFalseOrders;

fn join_type(plan: &dyn ExecutionPlan) -> Option<JoinType> {
    (plan.downcast_ref::<HashJoinExec>().map(|join| *join.join_type()))
        .or_else(|| plan.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()))
        .or_else(|| plan.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type))
}

fn slides(plan: &dyn ExecutionPlan) -> bool {
    let functions =
        (plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr))
            .or_else(|| plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr));
    functions
        .into_iter()
        .flatten()
        .any(|function| function.as_any().is::<SlidingAggregateWindowExpr>())
}

impl PhysicalOptimizerRule for ForgetFalseOrders {
    fn name(&self) -> &str {
        "forget_false_orders"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let hidden = plan.transform_up(|node| {
            if slides(node.as_ref()) {
                return Ok(Transformed::yes(OpaqueExec::over(node)));
            }
            let mut is_padded = match join_type(node.as_ref()) {
                Some(JoinType::Left) => [false, true],
                Some(JoinType::Right) => [true, false],
                Some(JoinType::Full) => [true, true],
                _ => return Ok(Transformed::no(node)),
            }
            .into_iter();
            node.map_children(|side| {
                let has_constants =
                    !side.properties().equivalence_properties().constants().is_empty();
                Ok(match is_padded.next() == Some(true) && has_constants {
                    true => Transformed::yes(OpaqueExec::over(side)),
                    false => Transformed::no(side),
                })
            })
        })?;
        Ok(hidden.data)
    }
}

/// The rows of its input, with nothing said about their values.
#[derive(Debug)]
struct OpaqueExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl OpaqueExec {
    fn over(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let unknown = EquivalenceProperties::new(input.schema());
        let properties =
            Arc::new(PlanProperties::clone(input.properties()).with_eq_properties(unknown));
        Arc::new(Self { input, properties })
    }
}

impl DisplayAs for OpaqueExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OpaqueExec {
    fn name(&self) -> &str {
        "OpaqueExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::over(Arc::clone(&children[0])))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
