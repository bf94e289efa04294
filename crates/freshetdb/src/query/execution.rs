//! One attempt at running a query: recovery, then steps, commits and checkpoints until it is
//! stopped or fails.
//!
//! A step is computed while the one before it is being committed, and checkpoints are written
//! beside both.

use std::sync::Arc;

use freshetdb_dataflow::{Dataflow, Environment, Executor, Step};
use freshetdb_store::Frontier;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio::task::JoinHandle;

use super::QueryRecord;
use super::checkpoints::Checkpoints;
use super::output::commit_step;
use super::registry::{Live, Query, Status};
use super::stepper::Stepper;
use crate::Result;
use crate::engine::Engine;
use crate::pools::{Pool, Share};

/// A checkpoint is taken after this many steps whatever the interval, to bound the journal.
const MAX_STEPS_PER_CHECKPOINT: u64 = 10_000;

pub(super) struct Execution {
    engine: Arc<Engine>,
    query: Arc<Query>,
    record: Arc<QueryRecord>,
    share: Arc<Share>,
    /// Locked while a checkpoint is being written.
    checkpoints: Arc<Mutex<Checkpoints>>,
    /// The time and step of the last attempt at a checkpoint.
    last_attempt: (i64, u64),
    committing: Option<JoinHandle<Result<u64>>>,
    /// Output rows that a commit has set aside, and that the executor still counts as written.
    set_aside: u64,
    /// The watermarks last committed for each output.
    frontiers: Vec<Frontier>,
}

impl Execution {
    pub(super) async fn run(
        engine: Arc<Engine>,
        query: Arc<Query>,
        flow: Option<Dataflow>,
        pool: Arc<Pool>,
        stop: watch::Receiver<bool>,
    ) -> Result<()> {
        let record = query.record();
        let (shared, stored) = (Arc::clone(&engine), Arc::clone(&record));
        let (share, environment) = (
            pool.share(),
            Environment { memory: pool.query_memory(), ..engine.environment.clone() },
        );
        let recover = move || {
            let flow = Arc::new(flow.map_or_else(|| stored.plan(&shared), Ok)?);
            Ok((flow.to_string(), Checkpoints::recover(&shared, stored, flow, environment)?))
        };
        let recovery = Share::meter(Some(&share), || engine.compute(recover));
        let (plan, (checkpoints, executor)) = recovery.await?;
        query.update(|live| {
            (live.plan, live.flow) = (Some(plan.into()), Some(Arc::clone(executor.flow())));
            live.checkpoint_failure = checkpoints.damage.clone();
            // A retry stays SUSPENDED until it has got past what stopped it.
            if live.status == Status::Starting {
                live.status = Status::Running;
            }
        });

        let stepper = Stepper::new(&engine, executor);
        let last_attempt = (engine.clock.now(), checkpoints.step());
        let checkpoints = Arc::new(Mutex::new(checkpoints));
        let mut execution = Self {
            engine,
            query,
            record,
            share,
            checkpoints,
            last_attempt,
            committing: None,
            set_aside: 0,
            frontiers: Vec::new(),
        };
        let outcome = execution.step_until_stopped(stepper, stop).await;
        // The next attempt must find nothing of this one still under way.
        let committed = execution.committed().await;
        drop(execution.checkpoints.lock().await);
        committed.and(outcome)
    }

    async fn step_until_stopped(
        &mut self,
        mut stepper: Stepper,
        mut stop: watch::Receiver<bool>,
    ) -> Result<()> {
        while !*stop.borrow() {
            tokio::select! {
                biased;
                () = self.share.run(true, async {}) => {}
                _ = stop.wait_for(|&stop| stop) => break,
            }
            let step;
            (stepper, step) = self
                .share
                .run(false, stepper.step(&self.engine, self.record.options.on_error))
                .await?;
            let more = step.more;
            self.share.set_busy(more);
            self.committed().await?;
            self.commit(step, &mut stepper.executor);
            self.checkpoint_if_due(&mut stepper.executor).await?;
            if !more {
                self.idle(&mut stepper, &mut stop).await?;
            }
        }
        self.committed().await?;
        // The second round lets go of what only the older checkpoint needs.
        for _ in 0..2 {
            let checkpoints = Arc::clone(&self.checkpoints).lock_owned().await;
            if self.is_unsaved(&checkpoints, &stepper.executor) || checkpoints.needs_tables() {
                self.checkpoint(checkpoints, &mut stepper.executor);
            }
        }
        self.checkpoints.lock().await.release_tables(&self.engine).await
    }

    /// Waits for a reason to take another step, and meanwhile checkpoints what has changed.
    async fn idle(
        &mut self,
        stepper: &mut Stepper,
        stop: &mut watch::Receiver<bool>,
    ) -> Result<()> {
        let query = Arc::clone(&self.query);
        loop {
            let (checkpoints, clock) =
                (Arc::clone(&self.checkpoints), Arc::clone(&self.engine.clock));
            let (step, due_at, engine) = (
                stepper.executor.progress().step,
                self.checkpoint_due_at(),
                Arc::clone(&self.engine),
            );
            let checkpoint_due = async move {
                let is_unsaved = checkpoints.lock().await.is_behind(&engine, step);
                if is_unsaved {
                    clock.sleep_until(due_at).await
                } else {
                    std::future::pending().await
                }
            };
            tokio::select! {
                biased;
                _ = stop.wait_for(|&stop| stop) => return Ok(()),
                () = stepper.changed() => return Ok(()),
                () = query.poke.notified() => return Ok(()),
                committed = self.committed(), if self.committing.is_some() => {
                    committed?;
                    continue;
                }
                () = checkpoint_due => {}
            }
            self.checkpoint_if_due(&mut stepper.executor).await?;
        }
    }

    /// Waits for the commit under way, if there is one. It is safe to stop waiting.
    async fn committed(&mut self) -> Result<()> {
        let Some(commit) = &mut self.committing else {
            return Ok(());
        };
        let outcome = commit.await;
        self.committing = None;
        self.set_aside += outcome??;
        Ok(())
    }

    /// Starts committing a step. What users see of the query changes once that is durable.
    fn commit(&mut self, mut step: Step, executor: &mut Executor) {
        executor.count_as_rejected(std::mem::take(&mut self.set_aside));
        let (mut progress, through) = (executor.progress().clone(), step.through);
        step.record.iter_mut().for_each(|record| record.after.counters = progress.counters);
        let (state_bytes, time) =
            (executor.state_bytes() as u64, executor.time_status(self.engine.clock.now()));
        let next_wake = executor.next_wake();
        let publish = move |live: &mut Live, set_aside| {
            progress.counters.reject_output(set_aside);
            if live.status == Status::Suspended {
                (live.status, live.failure, live.suspended_until) = (Status::Running, None, None);
            }
            (live.progress, live.through) = (Some(progress), through.max(live.through));
            (live.state_bytes, live.time, live.next_wake) = (state_bytes, time, next_wake);
        };
        if step.record.is_none() {
            return self.query.update(|live| publish(live, 0));
        }
        let committed = std::mem::replace(
            &mut self.frontiers,
            step.outputs.iter().map(|output| output.frontier.clone()).collect(),
        );
        let (engine, query, record) =
            (Arc::clone(&self.engine), Arc::clone(&self.query), Arc::clone(&self.record));
        let share = Arc::clone(&self.share);
        self.committing = Some(self.engine.runtime.spawn(async move {
            let set_aside =
                share.run(false, commit_step(&engine, &record, step, &committed)).await?;
            query.update(|live| publish(live, set_aside));
            Ok(set_aside)
        }));
    }

    fn checkpoint_due_at(&self) -> i64 {
        if self.record.skips_timed_checkpoints {
            return i64::MAX;
        }
        self.last_attempt
            .0
            .saturating_add(self.record.options.checkpoint_interval.as_nanos() as i64)
    }

    fn is_unsaved(&self, checkpoints: &Checkpoints, executor: &Executor) -> bool {
        checkpoints.is_behind(&self.engine, executor.progress().step)
    }

    async fn checkpoint_if_due(&mut self, executor: &mut Executor) -> Result<()> {
        let is_due = self.engine.clock.now() >= self.checkpoint_due_at()
            || executor.progress().step >= self.last_attempt.1 + MAX_STEPS_PER_CHECKPOINT;
        if is_due
            && let Ok(checkpoints) = Arc::clone(&self.checkpoints).try_lock_owned()
            && self.is_unsaved(&checkpoints, executor)
        {
            self.committed().await?;
            self.checkpoint(checkpoints, executor);
        }
        Ok(())
    }

    /// Starts writing a checkpoint. If that fails the query goes on, as the journal still has
    /// every step, and `Issues` says so.
    fn checkpoint(
        &mut self,
        mut checkpoints: OwnedMutexGuard<Checkpoints>,
        executor: &mut Executor,
    ) {
        executor.count_as_rejected(std::mem::take(&mut self.set_aside));
        let sequence = executor.sequence();
        self.last_attempt = (self.engine.clock.now(), executor.progress().step);
        let (snapshot, state_bytes) = (executor.snapshot(), executor.state_bytes() as u64);
        let (engine, query) = (Arc::clone(&self.engine), Arc::clone(&self.query));
        let share = Arc::clone(&self.share);
        self.engine.runtime.spawn_blocking(move || {
            let saved = Share::meter(Some(&share), || {
                checkpoints.save(&engine, snapshot, sequence, state_bytes)
            });
            query.update(|live| match saved {
                Ok(at) => (live.last_checkpoint_at, live.checkpoint_failure) = (Some(at), None),
                Err(error) => {
                    live.checkpoint_failure = Some(format!("the last checkpoint failed: {error}"))
                }
            });
        });
    }
}
