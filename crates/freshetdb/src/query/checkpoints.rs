//! Which checkpoints a query has, and how it recovers from them.

use std::sync::Arc;

use freshetdb_dataflow::{
    Checkpoint, Checkpointer, Counters, Dataflow, Environment, Executor, Progress, Snapshot,
    StepRecord,
};
use freshetdb_store::{Commit, TableId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Live, QueryRecord};
use crate::engine::Engine;
use crate::{Error, Result, catalog};

/// The newest checkpoint, and the one to fall back on if that is damaged.
const KEPT: usize = 2;

/// A place from which a query can recover, by replaying the steps after it.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Point {
    progress: Progress,
    /// `None` at a query's start, where it has no state.
    stored: Option<Stored>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Stored {
    checkpoint: Checkpoint,
    at: i64,
    state_bytes: u64,
}

#[derive(Debug)]
pub(super) struct Checkpoints {
    record: Arc<QueryRecord>,
    /// Newest first. Never empty.
    points: Vec<Point>,
    files: Checkpointer,
    is_stateful: bool,
    /// The tables whose earlier rows a replay would read.
    tables: Vec<TableId>,
    /// Those among them whose changes it has to take in, however long it is stopped.
    followed: Vec<TableId>,
    /// Why recovery had to pass over the newest checkpoint.
    pub damage: Option<String>,
}

fn key(record: &QueryRecord) -> String {
    format!("progress/{}", record.id)
}

fn points(engine: &Engine, record: &QueryRecord) -> Result<Vec<Point>> {
    let key = key(record);
    engine.store.record(&key).map_or(Ok(Vec::new()), |bytes| catalog::decode(&key, &bytes))
}

/// Keeps the input from `progress` on out of the reach of `retention_period`.
fn hold(record: &QueryRecord, progress: &Progress, commit: &mut Commit) {
    for source in &progress.sources {
        commit.set_hold(source.topic, record.id, source.offsets.clone());
    }
}

impl Checkpoints {
    /// Adds to `commit` a start at these offsets with no state, in place of all that went before.
    pub(super) fn begin(
        record: &QueryRecord,
        starts: Vec<(TopicId, Vec<u64>)>,
        counters: Counters,
        commit: &mut Commit,
    ) -> Result<Progress> {
        let mut progress = Progress::starting_at(starts);
        progress.counters = counters;
        commit.journal_drop(record.id);
        commit.put(
            key(record),
            catalog::encode(&[Point { progress: progress.clone(), stored: None }])?,
        );
        hold(record, &progress, commit);
        Ok(progress)
    }

    /// Stores `snapshot`, and adds to `commit` a start from it, after [`forget`](Self::forget).
    pub(super) fn resume(
        engine: &Engine,
        record: &QueryRecord,
        snapshot: Snapshot,
        commit: &mut Commit,
    ) -> Result<Progress> {
        let (progress, at) = (snapshot.progress.clone(), engine.clock.now());
        let checkpoint = Checkpointer::new(engine.store.clone(), record.id).write(snapshot)?;
        let stored = Some(Stored { checkpoint, at, state_bytes: 0 });
        commit.put(key(record), catalog::encode(&[Point { progress: progress.clone(), stored }])?);
        hold(record, &progress, commit);
        Ok(progress)
    }

    /// Adds to `commit` the end of everything that a query keeps for recovery, but for its holds
    /// on the tables that are `kept`.
    pub(super) fn forget(record: &QueryRecord, kept: &[TableId], commit: &mut Commit) {
        commit.journal_drop(record.id);
        commit.delete(key(record));
        for &topic in record.inputs.keys() {
            commit.release_hold(topic, record.id);
        }
        for &table in record.tables.iter().filter(|table| !kept.contains(table)) {
            commit.release_table(table, record.id);
        }
    }

    /// Fills in what is stored of a query that is not running yet.
    pub(super) fn describe(engine: &Engine, record: &QueryRecord, live: &mut Live) -> Result<()> {
        let Some(Point { progress, stored }) = points(engine, record)?.into_iter().next() else {
            return Ok(());
        };
        let last_step =
            engine.store.journal(record.id).pop().filter(|(step, _)| *step > progress.step);
        live.progress = Some(last_step.map_or(Ok(progress), |(_, bytes)| {
            StepRecord::decode(&bytes).map(|step| step.after)
        })?);
        live.last_checkpoint_at = stored.as_ref().map(|stored| stored.at);
        live.state_bytes = stored.map_or(0, |stored| stored.state_bytes);
        live.reported = live.counters();
        Ok(())
    }

    /// Restores the newest checkpoint that can be read, and replays the steps committed since.
    pub(super) fn recover(
        engine: &Engine,
        record: Arc<QueryRecord>,
        flow: Arc<Dataflow>,
        environment: Environment,
    ) -> Result<(Self, Executor)> {
        let mut files = Checkpointer::new(engine.store.clone(), record.id);
        let mut points = points(engine, &record)?;
        let mut first_failure = None;
        let snapshot = loop {
            let Some(point) = points.first() else {
                return Err(first_failure
                    .unwrap_or_else(|| Error::Runtime("the query has no stored position".into())));
            };
            match point.stored.as_ref().map_or_else(
                || Ok(point.progress.clone().into()),
                |stored| files.restore(&stored.checkpoint),
            ) {
                Ok(snapshot) => break snapshot,
                Err(freshetdb_dataflow::Error::Store(
                    error @ (freshetdb_store::Error::Damaged { .. }
                    | freshetdb_store::Error::BlobNotFound { .. }),
                )) => {
                    tracing::error!(query = record.name, "a checkpoint cannot be read: {error}");
                    first_failure.get_or_insert(error.into());
                    points.remove(0);
                }
                Err(error) => return Err(error.into()),
            }
        };
        let damage = first_failure
            .map(|error| format!("recovered from an older checkpoint, because {error}"));
        let mut executor =
            Executor::try_new(&record.name, Arc::clone(&flow), environment, snapshot)?;
        let (tables, mut commit) = (flow.replayed_tables(), Commit::default());
        for table in engine
            .store
            .snapshot(&[], &tables)?
            .tables
            .iter()
            .filter(|table| table.hold(record.id).is_none())
        {
            commit.hold_table(table.id(), record.id, u64::MAX);
        }
        if !commit.is_empty() {
            engine.store.commit(commit).wait()?;
        }
        let inputs = engine.store.snapshot(&flow.inputs(), &flow.tables())?;
        for (step, bytes) in engine.store.journal(record.id) {
            if step > executor.progress().step {
                executor.replay(StepRecord::decode(&bytes)?, &inputs)?;
            }
        }
        Ok((
            Self {
                record,
                points,
                files,
                is_stateful: flow.is_stateful(),
                tables,
                followed: flow.followed_tables(),
                damage,
            },
            executor,
        ))
    }

    /// The step of the newest checkpoint.
    pub(super) fn step(&self) -> u64 {
        self.points[0].progress.step
    }

    /// Whether a checkpoint after `step` would be of use.
    pub(super) fn is_behind(&self, engine: &Engine, step: u64) -> bool {
        step > self.step() || self.delays_retention(engine) || self.keeps_old_rows(engine)
    }

    /// Whether a table has changed since its hold was last moved.
    fn keeps_old_rows(&self, engine: &Engine) -> bool {
        let mut tables = self.tables.iter().filter_map(|&table| engine.store.table(table));
        tables.any(|table| table.hold(self.record.id).is_some_and(|after| after < table.version()))
    }

    /// Whether recovery from the older checkpoint would look up tables.
    pub(super) fn needs_tables(&self) -> bool {
        !self.tables.is_empty() && self.held().step < self.step()
    }

    /// Lets the tables forget their changes while the query is stopped, if no step needs them.
    pub(super) async fn release_tables(&self, engine: &Engine) -> Result<()> {
        if !self.tables.is_empty() && engine.store.journal(self.record.id).is_empty() {
            let mut commit = Commit::default();
            let looked_up = self.tables.iter().filter(|table| !self.followed.contains(table));
            looked_up.for_each(|&table| commit.release_table(table, self.record.id));
            engine.store.commit(commit).await?;
        }
        Ok(())
    }

    /// Whether only the older checkpoint keeps `retention_period` from removing some input. Storing
    /// the same state once more then lets that input go.
    fn delays_retention(&self, engine: &Engine) -> bool {
        let sources = self.points[0].progress.sources.iter().zip(&self.held().sources);
        let mut behind = sources.filter(|(newest, held)| newest.offsets != held.offsets);
        behind.any(|(source, _)| {
            engine
                .store
                .topic(source.topic)
                .is_some_and(|topic| topic.spec().retention_period.is_some())
        })
    }

    /// The position from which recovery may have to read. Without state it replays no input.
    fn held(&self) -> &Progress {
        &self.points[if self.is_stateful { self.points.len() - 1 } else { 0 }].progress
    }

    /// Stores a checkpoint, and lets go of what the one before last needed. All steps up to the
    /// snapshot must be committed, and no later one reads a commit before `sequence`. Returns the checkpoint's time.
    pub(super) fn save(
        &mut self,
        engine: &Engine,
        snapshot: Snapshot,
        sequence: u64,
        state_bytes: u64,
    ) -> Result<i64> {
        let (progress, at) = (snapshot.progress.clone(), engine.clock.now());
        let stored = Some(Stored { checkpoint: self.files.write(snapshot)?, at, state_bytes });
        let points = [Point { progress, stored }]
            .into_iter()
            .chain(self.points.iter().cloned())
            .take(KEPT)
            .collect();
        let before = std::mem::replace(&mut self.points, points);

        let mut commit = Commit::default();
        commit.put(key(&self.record), catalog::encode(&self.points)?);
        commit.journal_trim(self.record.id, self.points[self.points.len() - 1].progress.step + 1);
        hold(&self.record, self.held(), &mut commit);
        let held = self.hold_tables(engine, sequence, &mut commit);
        if let Err(error) = held.and_then(|()| Ok(engine.store.commit(commit).wait()?)) {
            self.points = before;
            return Err(error);
        }
        if let Err(error) = self
            .files
            .sweep(self.points.iter().filter_map(|point| Some(&point.stored.as_ref()?.checkpoint)))
        {
            tracing::warn!(
                query = self.record.name,
                "old checkpoints stay until the next one: {error}"
            );
        }
        Ok(at)
    }

    /// Keeps the tables' changes from the first step that recovery may replay.
    fn hold_tables(&self, engine: &Engine, sequence: u64, commit: &mut Commit) -> Result<()> {
        if self.tables.is_empty() {
            return Ok(());
        }
        let first = engine
            .store
            .journal(self.record.id)
            .into_iter()
            .find(|(step, _)| *step > self.held().step);
        let first = first.map(|(_, bytes)| StepRecord::decode(&bytes)).transpose()?;
        let after = first.and_then(|step| step.tables_at).map_or(sequence, |at| at.min(sequence));
        for &table in &self.tables {
            let followed = self.held().tables.iter().find(|at| at.table == table && at.below > 0);
            commit.hold_table(
                table,
                self.record.id,
                followed.map_or(after, |at| at.commit.min(after)),
            );
        }
        Ok(())
    }
}
