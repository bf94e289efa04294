//! Session assignment in finite queries.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties,
};
use futures::{Stream, TryStreamExt, stream};

use crate::arrays::{batch_of, evaluate_all};
use crate::operators::aggregate::Keys;
use crate::windows::{event_times, out_of_range};

/// What a [`super::SessionNode`] computes.
#[derive(Debug)]
pub(super) struct AssignSessions {
    pub time: PhysicalExprRef,
    pub gap: i64,
    pub keys: Vec<PhysicalExprRef>,
    pub schema: SchemaRef,
}

impl AssignSessions {
    /// Holds all of `input`, since its last row may join any two sessions.
    async fn run(
        self: Arc<Self>,
        mut input: SendableRecordBatchStream,
        memory: MemoryReservation,
    ) -> Result<impl Stream<Item = Result<RecordBatch>>> {
        let field =
            |key: &PhysicalExprRef| Ok(Field::new("", key.data_type(&input.schema())?, true));
        let fields = self.keys.iter().map(field).collect::<Result<Vec<_>>>()?;
        let mut keys = Keys::try_new(&Arc::new(Schema::new(fields)))?;
        let mut bursts = Bursts { gap: self.gap, all: Vec::new(), newest: Vec::new() };
        let (mut held, mut held_bytes, mut partitions) = (Vec::new(), 0, Vec::new());
        while let Some(batch) = input.try_next().await? {
            let times = event_times(&self.time, &batch)?;
            if let Some(&time) = times.iter().find(|&&time| time > i64::MAX - self.gap) {
                return Err(out_of_range(time));
            }
            keys.intern(&evaluate_all(&self.keys, &batch)?, times.len(), &mut partitions)?;
            let rows = partitions.iter().zip(&times);
            let ids: Vec<_> = rows.map(|(&partition, &time)| bursts.add(partition, time)).collect();
            held_bytes += get_record_batch_memory_size(&batch) + size_of_val(&ids[..]);
            memory.try_resize(held_bytes + keys.bytes() + bursts.bytes())?;
            held.push((batch, ids));
        }
        let sessions = bursts.into_sessions();
        Ok(stream::iter(held.into_iter().map(move |(batch, ids)| {
            memory.shrink(get_record_batch_memory_size(&batch));
            let starts = Int64Array::from_iter_values(ids.iter().map(|&id| sessions[id].0));
            let ends = Int64Array::from_iter_values(ids.iter().map(|&id| sessions[id].1));
            let mut columns = batch.columns().to_vec();
            columns.extend([Arc::new(starts) as _, Arc::new(ends) as _]);
            batch_of(&self.schema, columns, ids.len())
        })))
    }
}

/// Rows that are known to share a session.
struct Burst {
    partition: usize,
    least: i64,
    /// The greatest time plus the gap.
    end: i64,
    id: usize,
}

/// A row joins the newest burst of its partition, or begins another. Only bursts are sorted, and
/// for input that is roughly in time order they are about as few as the sessions.
struct Bursts {
    gap: i64,
    all: Vec<Burst>,
    /// By partition.
    newest: Vec<usize>,
}

impl Bursts {
    /// Returns the id of the row's burst.
    fn add(&mut self, partition: usize, time: i64) -> usize {
        if partition >= self.newest.len() {
            self.newest.resize(partition + 1, usize::MAX);
        }
        let (newest, end) = (&mut self.newest[partition], time + self.gap);
        match self.all.get_mut(*newest) {
            Some(burst) if time <= burst.end && burst.least <= end => {
                (burst.least, burst.end) = (burst.least.min(time), burst.end.max(end));
            }
            _ => {
                *newest = self.all.len();
                self.all.push(Burst { partition, least: time, end, id: *newest });
            }
        }
        *newest
    }

    /// Includes the result of [`Self::into_sessions`].
    fn bytes(&self) -> usize {
        self.all.capacity() * size_of::<(Burst, i64, i64)>() + size_of_val(&self.newest[..])
    }

    /// The start and the end of each burst's session, by id.
    fn into_sessions(mut self) -> Vec<(i64, i64)> {
        self.all.sort_unstable_by_key(|burst| (burst.partition, burst.least));
        let mut sessions = vec![(0, 0); self.all.len()];
        let mut rest = &self.all[..];
        while let Some(first) = rest.first() {
            let (mut end, mut count) = (first.end, 1);
            while let Some(next) = rest.get(count)
                && next.partition == first.partition
                && next.least <= end
            {
                (end, count) = (end.max(next.end), count + 1);
            }
            rest[..count].iter().for_each(|burst| sessions[burst.id] = (first.least, end));
            rest = &rest[count..];
        }
        sessions
    }
}

#[derive(Debug)]
pub(super) struct AssignSessionsExec {
    assign: Arc<AssignSessions>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl AssignSessionsExec {
    pub(super) fn new(assign: Arc<AssignSessions>, input: Arc<dyn ExecutionPlan>) -> Self {
        let orderings = input.output_ordering().cloned();
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(Arc::clone(&assign.schema), orderings),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            input.boundedness(),
        );
        Self { assign, input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for AssignSessionsExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let AssignSessions { time, gap, keys, .. } = self.assign.as_ref();
        let gap = Duration::from_nanos(*gap as u64);
        let keys: Vec<_> = keys.iter().map(ToString::to_string).collect();
        write!(f, "AssignSessionsExec: time={time}, gap={gap:?}, keys=[{}]", keys.join(", "))
    }
}

impl ExecutionPlan for AssignSessionsExec {
    fn name(&self) -> &str {
        "AssignSessionsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let first = visit(&self.assign.time)?;
        self.assign.keys.iter().try_fold(first, |next, key| next.visit_sibling(|| visit(key)))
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
        let memory = MemoryConsumer::new("SESSION").register(context.memory_pool());
        let rows = Arc::clone(&self.assign).run(self.input.execute(partition, context)?, memory);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(rows).try_flatten())))
    }
}
