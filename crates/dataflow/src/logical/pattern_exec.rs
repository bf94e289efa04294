//! `MATCH_RECOGNIZE` in finite queries. DataFusion spreads the partitions and sorts their rows.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    UserDefinedLogicalNode, Volatility,
};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    Distribution, EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExprRef,
    PhysicalSortExpr, create_physical_expr,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::stream;

use super::PatternNode;
use crate::pattern::{Matcher, SortedScan};

/// Plans `MATCH_RECOGNIZE` over finite input.
#[derive(Debug)]
pub struct PatternPlanner;

#[async_trait]
impl ExtensionPlanner for PatternPlanner {
    async fn plan_extension(
        &self,
        _planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _logical_inputs: &[&LogicalPlan],
        physical_inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(node) = node.as_any().downcast_ref::<PatternNode>() else {
            return Ok(None);
        };
        let (props, schema) = (session.execution_props(), node.input.schema());
        let arrival = ScalarUDF::from(Arrival::default()).call(Vec::new());
        let columns = schema.columns().into_iter().map(|column| {
            let name = column.name.clone();
            (Expr::Column(column), name)
        });
        let columns = columns
            .chain([(arrival, Arrival::NAME.to_owned())])
            .map(|(expr, name)| Ok((create_physical_expr(&expr, schema, props, context)?, name)))
            .collect::<Result<Vec<_>>>()?;
        let numbered = ProjectionExec::try_new(columns, Arc::clone(&physical_inputs[0]))?;
        let matcher = Arc::new(Matcher::try_new(node, props)?);
        Ok(Some(Arc::new(PatternExec::new(matcher, Arc::new(numbered)))))
    }
}

/// Its input ends in the column [`Arrival`].
#[derive(Debug)]
struct PatternExec {
    matcher: Arc<Matcher>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl PatternExec {
    fn new(matcher: Arc<Matcher>, input: Arc<dyn ExecutionPlan>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(matcher.schema())),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { matcher, input, properties: Arc::new(properties) }
    }

    fn column(&self, index: usize) -> PhysicalExprRef {
        Arc::new(Column::new(self.input.schema().field(index).name(), index))
    }
}

impl DisplayAs for PatternExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "MatchRecognizeExec: {}", self.matcher.shape.rules)
    }
}

impl ExecutionPlan for PatternExec {
    fn name(&self) -> &str {
        "MatchRecognizeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match self.matcher.shape.keys {
            0 => Distribution::SinglePartition,
            keys => Distribution::KeyPartitioned((0..keys).map(|key| self.column(key)).collect()),
        }])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let shape = &self.matcher.shape;
        let options = std::iter::repeat_n(SortOptions::default(), shape.keys);
        let arrival = (self.input.schema().fields().len() - 1, SortOptions::default());
        let columns = options.chain(shape.order.iter().copied()).enumerate().chain([arrival]);
        let sorts = columns.map(|(at, options)| PhysicalSortExpr::new(self.column(at), options));
        vec![LexOrdering::new(sorts).map(OrderingRequirements::from)]
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        // The matcher's expressions are over rows that it gathers, not over the input.
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(Arc::clone(&self.matcher), Arc::clone(&children[0]))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let memory = MemoryConsumer::new("MATCH_RECOGNIZE").register(context.memory_pool());
        let input = self.input.execute(partition, context)?;
        let scan = SortedScan::try_new(Arc::clone(&self.matcher), input, memory)?;
        let batches = stream::try_unfold(scan, |mut scan| async move {
            Ok(scan.next_batch().await?.map(|batch| (batch, scan)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// Numbers rows as they pass, which makes DataFusion's sort stable.
#[derive(Debug)]
struct Arrival {
    next: AtomicU64,
    signature: Signature,
}

impl Arrival {
    const NAME: &str = "__arrival";
}

impl Default for Arrival {
    fn default() -> Self {
        Self { next: AtomicU64::new(0), signature: Signature::nullary(Volatility::Volatile) }
    }
}

impl PartialEq for Arrival {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Arrival {}

impl std::hash::Hash for Arrival {
    fn hash<H: std::hash::Hasher>(&self, _state: &mut H) {}
}

impl ScalarUDFImpl for Arrival {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arg_types: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt64)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = args.number_rows as u64;
        let first = self.next.fetch_add(rows, Ordering::Relaxed);
        Ok(ColumnarValue::Array(Arc::new(UInt64Array::from_iter_values(first..first + rows))))
    }
}
