//! A leaf of an execution plan whose rows come from a function.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, Statistics,
    StatisticsArgs,
};
use futures::TryStreamExt;
use futures::stream::BoxStream;

type Batches = BoxStream<'static, crate::Result<RecordBatch>>;
/// Starts the partition with this number.
type Open = dyn Fn(usize, &TaskContext) -> Batches + Send + Sync;

/// Unless it is split, it has one partition, so its rows keep their order.
pub(crate) struct SourceExec {
    name: &'static str,
    label: String,
    properties: Arc<PlanProperties>,
    open: Box<Open>,
    rows: Precision<usize>,
}

impl SourceExec {
    pub(crate) fn new(
        name: &'static str,
        label: String,
        schema: SchemaRef,
        boundedness: Boundedness,
        open: impl Fn(usize, &TaskContext) -> Batches + Send + Sync + 'static,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            boundedness,
        );
        Self {
            name,
            label,
            properties: Arc::new(properties),
            open: Box::new(open),
            rows: Precision::Absent,
        }
    }

    /// Says that its `rows` come in this many partitions.
    pub(crate) fn with_size(self, partitions: usize, rows: u64) -> Self {
        let properties = PlanProperties::clone(&self.properties)
            .with_partitioning(Partitioning::UnknownPartitioning(partitions));
        Self { properties: Arc::new(properties), rows: Precision::Exact(rows as usize), ..self }
    }
}

impl fmt::Debug for SourceExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.label)
    }
}

impl DisplayAs for SourceExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl ExecutionPlan for SourceExec {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn statistics_from_inputs(
        &self,
        _inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let is_whole =
            args.partition().is_none() || self.properties.partitioning.partition_count() == 1;
        let num_rows = if is_whole { self.rows } else { Precision::Absent };
        Ok(Arc::new(Statistics { num_rows, ..Statistics::new_unknown(&self.schema()) }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            (self.open)(partition, &context).err_into(),
        )))
    }
}
