//! Window assignment in finite queries.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef, create_physical_expr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::{TryStreamExt, stream};

use super::session_exec::{AssignSessions, AssignSessionsExec};
use super::{SessionNode, WindowNode};
use crate::Chunk;
use crate::operators::AssignWindows;

/// Plans window and session assignment over finite input, where no row is late.
#[derive(Debug)]
pub struct WindowPlanner;

#[async_trait]
impl ExtensionPlanner for WindowPlanner {
    async fn plan_extension(
        &self,
        _planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        logical_inputs: &[&LogicalPlan],
        physical_inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let physical = |expr: &Expr| {
            create_physical_expr(
                expr,
                logical_inputs[0].schema(),
                session.execution_props(),
                context,
            )
        };
        if let Some(SessionNode { time, gap, keys, .. }) = node.as_any().downcast_ref() {
            let assign = AssignSessions {
                time: physical(time)?,
                gap: *gap,
                keys: keys.iter().map(physical).collect::<Result<_>>()?,
                schema: Arc::clone(node.schema().inner()),
            };
            let input = Arc::clone(&physical_inputs[0]);
            return Ok(Some(Arc::new(AssignSessionsExec::new(Arc::new(assign), input))));
        }
        let Some(window) = node.as_any().downcast_ref::<WindowNode>() else {
            return Ok(None);
        };
        let assign = AssignWindows {
            time: physical(&window.time)?,
            windows: window.windows,
            panes: false,
            clock: None,
            schema: Arc::clone(node.schema().inner()),
        };
        Ok(Some(Arc::new(AssignWindowsExec::new(
            Arc::new(assign),
            Arc::clone(&physical_inputs[0]),
        ))))
    }
}

#[derive(Debug)]
struct AssignWindowsExec {
    assign: Arc<AssignWindows>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl AssignWindowsExec {
    fn new(assign: Arc<AssignWindows>, input: Arc<dyn ExecutionPlan>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&assign.schema)),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { assign, input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for AssignWindowsExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "AssignWindowsExec: time={}, {}", self.assign.time, self.assign.windows)
    }
}

impl ExecutionPlan for AssignWindowsExec {
    fn name(&self) -> &str {
        "AssignWindowsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        visit(&self.assign.time)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(Arc::clone(&self.assign), Arc::clone(&children[0]))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        // Slices keep the output near one batch, however many windows hold a row.
        let step =
            (context.session_config().batch_size() / self.assign.windows.overlap() as usize).max(1);
        let assign = Arc::clone(&self.assign);
        let windowed = self.input.execute(partition, context)?.map_ok(move |batch| {
            let assign = Arc::clone(&assign);
            stream::iter((0..batch.num_rows()).step_by(step).map(move |start| {
                let rows = Chunk::new(batch.slice(start, step.min(batch.num_rows() - start)));
                assign.apply(rows, &[], &mut Vec::new()).map(|windowed| windowed.batch)
            }))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), windowed.try_flatten())))
    }
}
