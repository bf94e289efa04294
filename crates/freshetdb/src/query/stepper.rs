//! Runs an executor's steps on the workers, as its topics change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshetdb_dataflow::{Executor, OnError, Step};
use freshetdb_store::{TableId, TopicId};
use futures::FutureExt;
use tokio::sync::watch;

use crate::Result;
use crate::engine::Engine;

/// Where pools share the workers, steps are kept to about this, which is how long another query
/// may have to wait for one.
const SHARED_STEP: Duration = Duration::from_millis(10);

pub(super) struct Stepper {
    pub executor: Box<Executor>,
    topics: Vec<TopicId>,
    tables: Vec<TableId>,
    /// How many morsels make a step of [`SHARED_STEP`].
    morsels: usize,
    changes: Vec<watch::Receiver<()>>,
    clock: Arc<dyn freshetdb_store::Clock>,
}

impl Stepper {
    pub(super) fn new(engine: &Engine, executor: Executor) -> Self {
        let flow = executor.flow();
        let (topics, tables) = (flow.inputs(), flow.tables());
        // A step moves the hold on a table forward. Other tables can wait until they are needed.
        let watched = topics.iter().copied().chain(flow.replayed_tables());
        let changes = watched.map(|id| engine.store.watch(id)).collect();
        Self {
            executor: Box::new(executor),
            topics,
            tables,
            morsels: 0,
            changes,
            clock: Arc::clone(&engine.clock),
        }
    }

    /// Takes `self`, because an executor is of no use after a failure.
    pub(super) async fn step(
        mut self,
        engine: &Arc<Engine>,
        on_error: OnError,
    ) -> Result<(Self, Step)> {
        let shared = Arc::clone(engine);
        let step = engine.compute(move || {
            self.changes.iter_mut().for_each(watch::Receiver::mark_unchanged);
            self.executor.settle(shared.clock.now(), |time| shared.store.settle(time));
            let inputs = shared.store.snapshot(&self.topics, &self.tables)?;
            let (started, workers) = (Instant::now(), shared.environment.scheduler.workers());
            self.executor.step_limit =
                if shared.pools.are_in_use() { self.morsels.max(workers) } else { usize::MAX };
            let step = self.executor.step(&inputs, shared.clock.now(), on_error)?;
            if step.more && shared.pools.are_in_use() {
                let fitting = self.executor.step_limit as f64
                    * SHARED_STEP.div_duration_f64(started.elapsed());
                self.morsels = (fitting as usize).min(2 * self.executor.step_limit).min(1 << 16);
            }
            Ok((self, step))
        });
        step.await
    }

    /// Waits until an input has changed since the last step began, or the clock calls for a step.
    pub(super) async fn changed(&mut self) {
        // A closed channel means that its topic or the database has gone, which a step reports.
        let changes = self.changes.iter_mut().map(|changes| changes.changed().map(drop).boxed());
        let wake = match self.executor.next_wake() {
            Some(time) => self.clock.sleep_until(time).boxed(),
            None => std::future::pending().boxed(),
        };
        futures::future::select_all(changes.chain([wake])).await;
    }
}
