//! `INSERT` and appends.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::DataFrame;
use freshetdb_dataflow::Target;
use freshetdb_dataflow::logical::stream_tables;
use freshetdb_formats::{DecodeOptions, conform};
use freshetdb_sql::{Insert, Name};
use freshetdb_store::{Commit, Rows, Staged, Topic, TopicWriter};
use futures::TryStreamExt;

use crate::engine::Engine;
use crate::planner::{Planner, literal_rows, runs_of_one_shape};
use crate::{Error, Result, Session, catalog};

/// A writer given less than this in all does no I/O, so it needs no thread of its own.
const INLINE_BYTES: usize = 128 << 10;

/// Where an append put its rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Appended {
    /// Each partition that took rows, with their offsets.
    pub offsets: Vec<(u32, Range<u64>)>,
    /// The rows' `_write_time`, in nanoseconds since 1970.
    pub write_time: i64,
}

/// Feeds a [`TopicWriter`] without blocking the calling task.
pub(super) struct Staging {
    writer: TopicWriter,
    bytes: usize,
}

impl Staging {
    pub(super) fn new(engine: &Engine, topic: &Arc<Topic>) -> Self {
        Self { writer: engine.store.writer(topic), bytes: 0 }
    }

    pub(super) async fn write(mut self, engine: &Engine, rows: Vec<Rows>) -> Result<Self> {
        let size = |rows: &Rows| {
            rows.batch
                .columns()
                .iter()
                .map(|column| column.to_data().get_slice_memory_size().unwrap_or(INLINE_BYTES))
                .sum::<usize>()
        };
        self.bytes += if self.bytes < INLINE_BYTES { rows.iter().map(size).sum() } else { 0 };
        let inline = self.bytes < INLINE_BYTES;
        let write = move || {
            rows.into_iter()
                .try_for_each(|rows| self.writer.write(rows))
                .map(|()| self)
                .map_err(Error::from)
        };
        if inline { write() } else { engine.blocking(write).await }
    }

    pub(super) async fn finish(self, engine: &Engine) -> Result<Staged> {
        let inline = self.bytes < INLINE_BYTES;
        let finish = move || Ok(self.writer.finish()?);
        if inline { finish() } else { engine.blocking(finish).await }
    }
}

/// Makes rows ready for a commit.
pub(crate) async fn stage(engine: &Engine, topic: &Arc<Topic>, rows: Vec<Rows>) -> Result<Staged> {
    Staging::new(engine, topic).write(engine, rows).await?.finish(engine).await
}

/// The topic of this name, unless it takes no more rows.
pub(super) fn writable(engine: &Arc<Engine>, name: &Name) -> Result<Arc<Topic>> {
    let topic = catalog::topic(engine, name)?;
    match topic.spec().sealed {
        true => {
            Err(freshetdb_store::Error::TopicSealed { topic: topic.spec().name.clone() }.into())
        }
        false => Ok(topic),
    }
}

pub(crate) async fn append(
    engine: &Arc<Engine>,
    name: &Name,
    batch: RecordBatch,
) -> Result<Appended> {
    let topic = writable(engine, name)?;
    let batch = if topic.spec().raw {
        Target::topic(&topic).encode(batch)?
    } else {
        let fitted = conform(
            &batch,
            &topic.spec().schema,
            &DecodeOptions { strict: true, ..DecodeOptions::default() },
        )?;
        if let Some(error) = fitted.errors.into_iter().next() {
            return Err(Error::BadRow {
                place: format!("row {} of the batch", error.index),
                cause: error.cause,
            });
        }
        fitted.batch
    };
    commit_batch(engine, &topic, batch).await
}

async fn commit_batch(engine: &Engine, topic: &Arc<Topic>, batch: RecordBatch) -> Result<Appended> {
    let mut commit = Commit::default();
    commit.append(stage(engine, topic, vec![batch.into()]).await?);
    let receipt = engine.store.commit(commit).await?;
    let offsets = receipt.appended.into_iter().map(|(_, partition, offsets)| (partition, offsets));
    Ok(Appended { offsets: offsets.collect(), write_time: receipt.write_time })
}

/// Runs an `INSERT` as one commit, and returns the number of rows.
pub(crate) async fn insert(session: &Session, insert: Insert) -> Result<u64> {
    let engine = &session.engine;
    if let Ok(topic) = writable(engine, &insert.target)
        && let Some(batch) = literal_rows(&insert, &topic.spec().schema)
    {
        let rows = batch.num_rows() as u64;
        return commit_batch(engine, &topic, batch).await.map(|_| rows);
    }
    if insert.target.text.eq_ignore_ascii_case(crate::sys::BLACKHOLE) {
        let (batches, _) = execute(session, &insert).await?;
        return Ok(batches
            .try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows() as u64) })
            .await?);
    }
    let topic = writable(engine, &insert.target)?;
    let mut staging = Staging::new(engine, &topic);
    for run in if topic.spec().raw { runs_of_one_shape(insert) } else { vec![insert] } {
        let (mut batches, target) = execute(session, &run).await?;
        while let Some(batch) = batches.try_next().await? {
            staging = staging.write(engine, vec![target.encode(batch)?.into()]).await?;
        }
    }
    let staged = staging.finish(engine).await?;
    let rows = staged.rows();
    let mut commit = Commit::default();
    commit.append(staged);
    engine.store.commit(commit).await?;
    Ok(rows)
}

async fn execute(session: &Session, insert: &Insert) -> Result<(SendableRecordBatchStream, Target)> {
    let state = session.state();
    let (plan, target) = Planner::finite(&session.engine, &state).insert(insert)?;
    if !stream_tables(&plan)?.is_empty() {
        let message = "an INSERT that reads WITH (STREAMING = TRUE) would never commit; use CREATE STREAMING QUERY";
        return Err(Error::sql(message, insert.target.span));
    }
    Ok((DataFrame::new(state, plan).execute_stream().await?, target))
}
