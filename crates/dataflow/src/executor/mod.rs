//! Runs a dataflow in numbered steps.
//!
//! A step's effect is a function of the operators' state and its [`StepRecord`]. So a query
//! recovers by restoring a checkpoint and replaying the records committed after it.

mod carry;
mod followed;
mod input;
mod pipelines;
mod quiet;
mod reject;
mod results;
mod schedule;
mod state;
mod tables;
mod time;
mod watermarks;

use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use freshetdb_store::{Frontier, Rows, Snapshot as Inputs, Topic};
use serde::{Deserialize, Serialize};

use self::followed::{Followed, read_changes};
pub use self::pipelines::show_row;
use self::pipelines::{Pipelines, Produced};
pub use self::reject::{REJECTED_BYTES, Reason, Rejection};
use self::schedule::Morsel;
use self::state::State;
use self::tables::Tables;
pub use self::time::TimeStatus;
use crate::error::{Error, Result, guarded};
use crate::operators::Cache;
use crate::snapshot::OperatorSnapshot;

use crate::progress::{MorselRecord, Progress, StepRecord, TableProgress};
use crate::scheduler::Tasks;
use crate::{Dataflow, Exchange, Scheduler, Target, position_of};

/// What an executor runs on.
#[derive(Debug, Clone)]
pub struct Environment {
    /// The workers.
    pub scheduler: Arc<dyn Scheduler>,
    /// How rows move between them.
    pub exchange: Arc<dyn Exchange>,
    /// Where state is accounted for.
    pub memory: Arc<dyn MemoryPool>,
}

/// What to do with a row that cannot be decoded or evaluated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnError {
    /// Stop before it.
    #[default]
    Suspend,
    /// Set it aside and go on.
    Quarantine,
}

/// A step's results, which the caller commits together.
#[derive(Debug)]
pub struct Step {
    /// `None` if nothing was read and no watermark moved; there is then nothing to commit.
    pub record: Option<StepRecord>,
    /// One for each distinct target.
    pub outputs: Vec<SinkOutput>,
    /// Late and quarantined rows.
    pub rejected: Vec<Rejection>,
    /// Every commit up to this one has passed through in full, as far as the input has a bearing.
    pub through: u64,
    /// Whether another step would find work without any new input.
    pub more: bool,
}

/// What a step has for one target.
#[derive(Debug)]
pub struct SinkOutput {
    /// The target.
    pub target: Target,
    /// The rows, in order.
    pub rows: Vec<Rows>,
    /// The watermarks of all that the query will write there later.
    pub frontier: Frontier,
}

/// A query's whole state after some step. Taking one copies no rows.
#[derive(Debug)]
pub struct Snapshot {
    /// The position.
    pub progress: Progress,
    pub(crate) operators: Vec<OperatorSnapshot>,
}

impl From<Progress> for Snapshot {
    /// A query that has no state yet.
    fn from(progress: Progress) -> Self {
        Self { progress, operators: Vec::new() }
    }
}

/// A dataflow with its state. After an error, its state is undefined and it must be dropped.
#[derive(Debug)]
pub struct Executor {
    flow: Arc<Dataflow>,
    environment: Environment,
    progress: Progress,
    states: Vec<State>,
    tables: Tables,
    followed: Followed,
    /// The commit that the last step read.
    sequence: u64,
    /// The most morsels in a step.
    pub step_limit: usize,
    reservation: MemoryReservation,
    /// A clock that relies on its topic's writers, and gets no watermark from them.
    unfed_clock: Option<usize>,
    /// Every row that will ever have an earlier write time is visible.
    settled: i64,
}

impl Executor {
    /// Starts from `snapshot`. `name` identifies the query in the memory pool.
    pub fn try_new(
        name: &str,
        flow: Arc<Dataflow>,
        environment: Environment,
        snapshot: Snapshot,
    ) -> Result<Self> {
        let Snapshot { mut progress, mut operators } = snapshot;
        let mismatch = |what: &str| {
            Error::IncompatibleState(format!("it is for other {what} than the query now has"))
        };
        if !progress.sources.iter().map(|source| source.topic).eq(flow.inputs()) {
            return Err(mismatch("topics"));
        }
        if progress.step > 0 && progress.clocks.len() != flow.clocks.len() {
            return Err(mismatch("windows or watermarks"));
        }
        let (mut states, tasks) = (Vec::new(), Tasks::new(environment.scheduler.as_ref()));
        for (operator, meter) in flow.operators.iter().zip(&flow.meters) {
            let state = match State::restore(operator, &mut operators, &tasks)? {
                Some(state) => state,
                None if progress.step == 0 => State::try_new(operator)?,
                None => return Err(mismatch("operators")),
            };
            meter.state_bytes.store(state.bytes() as u64, std::sync::atomic::Ordering::Relaxed);
            states.push(state);
        }
        if progress.step > 0 && !operators.is_empty() {
            return Err(mismatch("operators"));
        }
        let known = |table| progress.tables.iter().copied().find(|known| known.table == table);
        let position = |table| known(table).unwrap_or(TableProgress { table, commit: 0, below: 0 });
        progress.tables = flow.followed_tables().into_iter().map(position).collect();
        let reservation = MemoryConsumer::new(name).register(&environment.memory);
        progress.clocks.resize_with(flow.clocks.len(), Default::default);
        let tables = Tables::try_new(&flow)?;
        let executor = Self {
            flow,
            environment,
            progress,
            states,
            tables,
            followed: Followed::default(),
            sequence: 0,
            step_limit: usize::MAX,
            reservation,
            unfed_clock: None,
            settled: i64::MIN,
        };
        executor.reservation.try_resize(executor.state_bytes())?;
        Ok(executor)
    }

    /// The position after the last step.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The memory that operators hold.
    pub fn state_bytes(&self) -> usize {
        self.states.iter().map(State::bytes).sum::<usize>() + self.tables.bytes()
    }

    /// The dataflow.
    pub fn flow(&self) -> &Arc<Dataflow> {
        &self.flow
    }

    /// No later step looks up a table as of an earlier commit than this.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Counts as rejected some output rows that their target has refused.
    pub fn count_as_rejected(&mut self, rows: u64) {
        self.progress.counters.reject_output(rows);
    }

    /// The state after the last step, for the [`Checkpointer`](crate::Checkpointer) that has had
    /// every snapshot since the executor began.
    pub fn snapshot(&mut self) -> Snapshot {
        self.take_snapshot(false)
    }

    /// The state after the last step, relying on no checkpoint.
    pub fn into_snapshot(mut self) -> Snapshot {
        self.take_snapshot(true)
    }

    fn take_snapshot(&mut self, whole: bool) -> Snapshot {
        let states = self.flow.operators.iter().zip(&mut self.states);
        let operators =
            states.flat_map(|(operator, state)| state.snapshot(operator, whole)).collect();
        Snapshot { progress: self.progress.clone(), operators }
    }

    /// Runs one step. `inputs` has the dataflow's topics and tables, in its order.
    pub fn step(&mut self, inputs: &Inputs, now: i64, on_error: OnError) -> Result<Step> {
        self.sequence = inputs.sequence;
        self.with_tables(|executor, tables| {
            tables.follow(&executor.flow, &inputs.tables)?;
            executor.run_step(inputs, &tables.caches, now, on_error)
        })
    }

    /// Runs a committed step again, for its effect on state alone.
    pub fn replay(&mut self, record: StepRecord, inputs: &Inputs) -> Result<()> {
        if self.flow.is_stateful() {
            self.with_tables(|executor, tables| {
                if let Some(commit) = record.tables_at {
                    tables.follow_at(&executor.flow, &inputs.tables, commit)?;
                }
                executor.run_replay(&record, inputs, &tables.caches)
            })?;
        }
        self.progress = record.after;
        Ok(())
    }

    /// Runs `work`, which may change the rest of the executor while it reads the tables.
    fn with_tables<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Tables) -> Result<T>,
    ) -> Result<T> {
        let mut tables = std::mem::take(&mut self.tables);
        let outcome = guarded(|| work(self, &mut tables))?;
        self.tables = tables;
        self.reservation.try_resize(self.state_bytes())?;
        Ok(outcome)
    }

    fn run_step(
        &mut self,
        inputs: &Inputs,
        caches: &[Cache],
        now: i64,
        on_error: OnError,
    ) -> Result<Step> {
        let (sequence, topics) = (inputs.sequence, &inputs.topics[..]);
        let (flow, scheduler) = (Arc::clone(&self.flow), Arc::clone(&self.environment.scheduler));
        let tasks = Tasks::new(scheduler.as_ref());
        let pipelines = self.pipelines(&flow, caches, now, false, on_error == OnError::Suspend);
        let mut start = self.progress.clone();
        start.fit_to(&flow, topics.iter().map(|topic| topic.spec().partitions as usize));

        // Windows that are due come first, so that output cannot fall ever further behind.
        let was_behind = self.is_behind();
        let mut morsels =
            if was_behind { Vec::new() } else { schedule::next_morsels(&flow, topics, &start)? };
        morsels.truncate(self.step_limit);
        let (mut after, produced) =
            self.read_until_bad_row(&pipelines, topics, &mut morsels, &start, &tasks)?;
        self.followed.locate(&start.tables, &inputs.tables)?;
        let mut more;
        (after.tables, more) =
            self.followed.next(&start.tables, (&inputs.tables, sequence), self.step_limit);
        let mut through = if more { 0 } else { sequence };
        let mut unread = Vec::new();
        for (source, topic) in topics.iter().enumerate() {
            let next = schedule::peek(topic, &after.sources[source].offsets)?;
            after.look_ahead(&flow, source, topic, next.as_ref());
            through = through.min(next.as_ref().map_or(sequence, |next| next.commit - 1));
            more |= next.is_some();
            unread.push(next.map(|next| next.write_time));
        }
        after.follow_clock(&flow, &unread, (now, self.settled));
        self.unfed_clock = flow.clocks.iter().position(|clock| {
            let frontier = topics[clock.source].frontier();
            clock.delay.is_none()
                && watermarks::fed_watermark(clock, &frontier).is_none()
                && !after.sources[clock.source].ended
        });
        if after == start && !was_behind && self.next_wake().is_none_or(|time| time > now) {
            return Ok(Step {
                record: None,
                outputs: Vec::new(),
                rejected: Vec::new(),
                through,
                more,
            });
        }

        let read = || morsels.iter().zip(&produced);
        let mut rejected = reject::describe(
            read().map(|(morsel, produced)| (topics[morsel.source].as_ref(), morsel, produced)),
        )?;
        let records = read().map(|(morsel, produced)| MorselRecord {
            source: morsel.source,
            rows: morsel.rows(),
            withheld: produced.bad.iter().map(|&(message, _)| message as u32).collect(),
        });
        let records = records.collect();
        let changes = self.followed.advance((&start.tables, &after.tables), &inputs.tables)?;
        let (passed, changed_rows) = read_changes(&pipelines, &changes, &tasks)?;
        after.counters.input_rows += changed_rows;
        self.progress = after;
        let (produced, bad_results) =
            self.advance_operators(&pipelines, (produced, passed), now, &tasks)?;

        let Progress { step, counters, watermark, clocks, .. } = &mut self.progress;
        *step += 1;
        *watermark = clocks.iter().map(|clock| clock.watermark()).min().unwrap_or(i64::MIN);
        counters.cpu_nanos += tasks.cpu_nanos();
        counters.rejected_rows += bad_results.len() as u64;
        for produced in &produced {
            counters.output_rows += produced.output_rows;
            counters.late_rows += produced.late.len() as u64;
            counters.rejected_rows += produced.bad.len() as u64;
        }
        rejected.extend(bad_results);
        let behind = self.is_behind();
        Ok(Step {
            record: Some(StepRecord {
                after: self.progress.clone(),
                now,
                morsels: records,
                tables_at: (!flow.tables.is_empty()).then_some(sequence),
            }),
            outputs: self.outputs(produced),
            rejected,
            through: if behind { 0 } else { through },
            more: more || behind,
        })
    }

    fn run_replay(&mut self, record: &StepRecord, inputs: &Inputs, caches: &[Cache]) -> Result<()> {
        let topics = &inputs.topics[..];
        let (flow, scheduler) = (Arc::clone(&self.flow), Arc::clone(&self.environment.scheduler));
        let tasks = Tasks::new(scheduler.as_ref());
        let pipelines = self.pipelines(&flow, caches, record.now, true, false);
        // Partitions added since the step must not take part in it.
        self.progress.fit_to(&flow, record.after.sources.iter().map(|source| source.offsets.len()));
        let morsels = schedule::recorded_morsels(&record.morsels, topics, &self.progress)?;
        let (_, produced) =
            input::read_morsels(&pipelines, topics, &morsels, self.progress.clone(), &tasks)?;
        if let Some((morsel, (message, cause))) = first_bad_row(&produced) {
            let cause = format!("it fails now, but did not when it was first read: {cause}");
            return Err(self.bad_input(&morsels[morsel], *message, cause));
        }
        self.followed.locate(&self.progress.tables, &inputs.tables)?;
        let changes =
            self.followed.advance((&self.progress.tables, &record.after.tables), &inputs.tables)?;
        let (passed, _) = read_changes(&pipelines, &changes, &tasks)?;
        self.progress = record.after.clone();
        self.advance_operators(&pipelines, (produced, passed), record.now, &tasks).map(drop)
    }

    fn pipelines<'a>(
        &self,
        flow: &'a Dataflow,
        caches: &'a [Cache],
        now: i64,
        replaying: bool,
        stop_at_bad_row: bool,
    ) -> Pipelines<'a> {
        flow.step_clock.set(now);
        Pipelines {
            flow,
            caches,
            routes: self.states.iter().map(State::routes).collect(),
            replaying,
            stop_at_bad_row,
        }
    }

    /// Reads `morsels`, cutting them off before a row that must stop the query. Such a row is an
    /// error only once it is first, so all that comes before it gets committed.
    fn read_until_bad_row(
        &self,
        pipelines: &Pipelines,
        topics: &[Arc<Topic>],
        morsels: &mut Vec<Morsel>,
        start: &Progress,
        tasks: &Tasks,
    ) -> Result<(Progress, Vec<Produced>)> {
        loop {
            let (after, produced) =
                input::read_morsels(pipelines, topics, morsels, start.clone(), tasks)?;
            match first_bad_row(&produced).filter(|_| pipelines.stop_at_bad_row) {
                None => return Ok((after, produced)),
                Some((0, (0, cause))) => return Err(self.bad_input(&morsels[0], 0, cause.clone())),
                Some((morsel, (0, _))) => morsels.truncate(morsel),
                Some((morsel, (message, _))) => {
                    morsels.truncate(morsel + 1);
                    morsels[morsel].truncate(*message as u64);
                }
            }
        }
    }

    fn bad_input(&self, morsel: &Morsel, message: usize, cause: String) -> Error {
        Error::BadInput {
            position: position_of(&self.flow.sources[morsel.source].name, &morsel.extents, message),
            cause,
        }
    }

    fn outputs(&self, produced: Vec<Produced>) -> Vec<SinkOutput> {
        let sinks = &self.flow.sinks;
        let first_with_target = |sink: usize| {
            sinks.iter().position(|other| other.id() == sinks[sink].id()).unwrap_or(sink)
        };
        let mut rows = vec![Vec::new(); sinks.len()];
        for (sink, batch) in produced.into_iter().flat_map(|produced| produced.rows) {
            rows[first_with_target(sink)].push(batch);
        }
        let distinct =
            rows.into_iter().enumerate().filter(|&(sink, _)| first_with_target(sink) == sink);
        distinct
            .map(|(sink, rows)| SinkOutput {
                target: sinks[sink].clone(),
                rows,
                frontier: self.frontier(&sinks[sink]),
            })
            .collect()
    }
}

fn first_bad_row(produced: &[Produced]) -> Option<(usize, &(usize, String))> {
    produced.iter().enumerate().find_map(|(morsel, produced)| Some((morsel, produced.bad.first()?)))
}
