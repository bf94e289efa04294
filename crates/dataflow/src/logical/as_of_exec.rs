//! As-of joins in finite queries: the right side is sorted, and each left row searches it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::{
    concat_batches, filter_record_batch, is_not_null, prep_null_mask_filter, take_arrays,
};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef, create_physical_expr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::AsOfNode;
use crate::arrays::{batch_of, evaluate, evaluate_all, nanoseconds};

/// Plans as-of joins over finite input.
#[derive(Debug)]
pub struct AsOfPlanner;

#[async_trait]
impl ExtensionPlanner for AsOfPlanner {
    async fn plan_extension(
        &self,
        _planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _logical_inputs: &[&LogicalPlan],
        physical_inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(logical) = node.as_any().downcast_ref::<AsOfNode>() else {
            return Ok(None);
        };
        let compile = |expr: &Expr, schema| {
            create_physical_expr(expr, schema, session.execution_props(), context)
        };
        let (left, right) = (logical.left.schema(), logical.right.schema());
        let (left_keys, right_keys) = (logical.on.iter())
            .map(|(first, second)| Ok((compile(first, left)?, compile(second, right)?)))
            .collect::<Result<_>>()?;
        let join = Join {
            left: Side { keys: left_keys, time: compile(&logical.left_time, left)? },
            right: Side { keys: right_keys, time: compile(&logical.right_time, right)? },
            filter: logical.filter.as_ref().map(|on| compile(on, node.schema())).transpose()?,
            keeps_unmatched: logical.keeps_unmatched,
            schema: Arc::clone(node.schema().inner()),
        };
        Ok(Some(Arc::new(AsOfJoinExec::new(Arc::new(join), physical_inputs.to_vec()))))
    }
}

#[derive(Debug)]
struct Join {
    left: Side,
    right: Side,
    filter: Option<PhysicalExprRef>,
    keeps_unmatched: bool,
    schema: SchemaRef,
}

#[derive(Debug)]
struct Side {
    keys: Vec<PhysicalExprRef>,
    time: PhysicalExprRef,
}

/// The places of some rows in the order of key and time.
struct Places {
    keys: Rows,
    times: Vec<i64>,
    /// The rows that have no NULL in either.
    usable: Vec<usize>,
}

impl Places {
    fn of(side: &Side, batch: &RecordBatch, converter: &RowConverter) -> Result<Self> {
        let times = nanoseconds(&evaluate(&side.time, batch)?)?;
        let mut keys: Vec<_> =
            evaluate_all(&side.keys, batch)?.iter().map(normalize_float_zero).collect();
        let nulls: Vec<_> = keys
            .iter()
            .filter_map(|key| key.logical_nulls())
            .chain(times.logical_nulls())
            .collect();
        let usable =
            (0..batch.num_rows()).filter(|&row| nulls.iter().all(|nulls| nulls.is_valid(row)));
        // The row format needs a column, which a join without keys would not give it.
        keys.push(Arc::new(is_not_null(&times)?));
        Ok(Self {
            keys: converter.convert_columns(&keys)?,
            times: times.values().to_vec(),
            usable: usable.collect(),
        })
    }

    fn at(&self, row: usize) -> (&[u8], i64) {
        (self.keys.row(row).data(), self.times[row])
    }
}

/// The whole right side.
struct Versions {
    batch: RecordBatch,
    converter: RowConverter,
    places: Places,
    /// The usable rows by key, then time, then arrival.
    order: Vec<usize>,
    _reservation: MemoryReservation,
}

impl Versions {
    async fn load(
        side: &Side,
        mut input: SendableRecordBatchStream,
        reservation: MemoryReservation,
    ) -> Result<Self> {
        let (schema, mut batches) = (input.schema(), Vec::new());
        while let Some(batch) = input.try_next().await? {
            let columns =
                batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
            reservation.try_grow(columns.sum::<Result<_, _>>()?)?;
            batches.push(batch);
        }
        let batch = concat_batches(&schema, &batches)?;
        drop(batches);
        let types = side.keys.iter().map(|key| key.data_type(&schema));
        let fields = types.chain([Ok(DataType::Boolean)]).map(|found| found.map(SortField::new));
        let converter = RowConverter::new(fields.collect::<Result<_>>()?)?;
        let mut places = Places::of(side, &batch, &converter)?;
        reservation.try_grow(places.keys.size() + 2 * size_of::<i64>() * batch.num_rows())?;
        let mut order = std::mem::take(&mut places.usable);
        order.sort_by_key(|&row| places.at(row));
        Ok(Self { batch, converter, places, order, _reservation: reservation })
    }

    /// The last row of this key whose time is not after `time`.
    fn find(&self, (key, time): (&[u8], i64)) -> Option<usize> {
        let after = self.order.partition_point(|&row| self.places.at(row) <= (key, time));
        self.order[..after].last().copied().filter(|&row| self.places.at(row).0 == key)
    }
}

impl Join {
    fn apply(&self, left: &RecordBatch, versions: &Versions) -> Result<RecordBatch> {
        let places = Places::of(&self.left, left, &versions.converter)?;
        let found =
            places.usable.iter().filter_map(|&row| Some((row, versions.find(places.at(row))?)));
        let mut pairs: Vec<_> = found.collect();
        let matched = |pairs: &[(usize, usize)]| {
            self.rows(left, &versions.batch, pairs.iter().map(|&(row, other)| (row, Some(other))))
        };
        if let Some(filter) = &self.filter {
            let rows = matched(&pairs)?;
            let mut passes = evaluate(filter, &rows)?.as_boolean().clone();
            if !self.keeps_unmatched {
                return Ok(filter_record_batch(&rows, &passes)?);
            }
            if passes.null_count() > 0 {
                passes = prep_null_mask_filter(&passes);
            }
            pairs = passes.values().set_indices().map(|index| pairs[index]).collect();
        }
        if !self.keeps_unmatched {
            return matched(&pairs);
        }
        let mut partners = vec![None; left.num_rows()];
        pairs.into_iter().for_each(|(row, other)| partners[row] = Some(other));
        self.rows(left, &versions.batch, partners.into_iter().enumerate())
    }

    fn rows(
        &self,
        left: &RecordBatch,
        right: &RecordBatch,
        pairs: impl Iterator<Item = (usize, Option<usize>)>,
    ) -> Result<RecordBatch> {
        let (lefts, rights): (Vec<_>, Vec<_>) =
            pairs.map(|(row, other)| (row as u64, other.map(|other| other as u64))).unzip();
        let count = lefts.len();
        let mut columns = take_arrays(left.columns(), &UInt64Array::from(lefts), None)?;
        columns.extend(take_arrays(right.columns(), &UInt64Array::from(rights), None)?);
        batch_of(&self.schema, columns, count)
    }
}

#[derive(Debug)]
struct AsOfJoinExec {
    join: Arc<Join>,
    /// Left and right.
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl AsOfJoinExec {
    fn new(join: Arc<Join>, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&join.schema)),
            Partitioning::UnknownPartitioning(1),
            inputs[0].pipeline_behavior(),
            inputs[0].boundedness(),
        );
        Self { join, inputs, properties: Arc::new(properties) }
    }
}

impl DisplayAs for AsOfJoinExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "AsOfJoinExec: {} <= {}", self.join.right.time, self.join.left.time)
    }
}

impl ExecutionPlan for AsOfJoinExec {
    fn name(&self) -> &str {
        "AsOfJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition; 2])
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let Join { left, right, filter, .. } = self.join.as_ref();
        let keys = left.keys.iter().chain(&right.keys);
        for expr in keys.chain([&left.time, &right.time]).chain(filter) {
            if visit(expr)? == TreeNodeRecursion::Stop {
                return Ok(TreeNodeRecursion::Stop);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(Arc::clone(&self.join), children)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let reservation = MemoryConsumer::new(self.name()).register(context.memory_pool());
        let right = self.inputs[1].execute(partition, Arc::clone(&context))?;
        let left = self.inputs[0].execute(partition, context)?;
        let join = Arc::clone(&self.join);
        let rows = async move {
            let versions = Versions::load(&join.right, right, reservation).await?;
            Ok::<_, DataFusionError>(left.map(move |batch| join.apply(&batch?, &versions)))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten_stream())))
    }
}
