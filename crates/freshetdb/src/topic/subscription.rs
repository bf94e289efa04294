//! Following a topic from Rust.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use freshetdb_sql::Name;
use freshetdb_store::TopicId;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use tokio::sync::watch;

use super::scan::BATCH;
use crate::access::{Access, Rights, Space};
use crate::engine::Engine;
use crate::{ReadFrom, Result, Session, catalog};

/// A topic's rows in commit order, as a [`Stream`] of batches. It ends when the topic is sealed
/// and all is read, or after an error. It reads only when polled, so a slow reader costs no memory.
pub struct Subscription {
    schema: SchemaRef,
    offsets: Vec<u64>,
    batches: BoxStream<'static, Result<(RecordBatch, Vec<u64>)>>,
}

impl Subscription {
    pub(crate) fn start(session: &Session, name: &Name, from: &ReadFrom) -> Result<Self> {
        let engine = &session.engine;
        session.access()?.require(Space::Object, &name.text, Rights::SELECT_ROW)?;
        let topic = catalog::topic(engine, name)?;
        let offsets = from.resolve(&topic)?;
        let cursor = Cursor {
            engine: Arc::clone(engine),
            user: session.user().to_owned(),
            topic: topic.id(),
            changes: engine.store.watch(topic.id()),
            offsets: offsets.clone(),
        };
        let batches = futures::stream::try_unfold(cursor, |mut cursor| async move {
            Ok(cursor.next().await?.map(|batch| ((batch, cursor.offsets.clone()), cursor)))
        });
        Ok(Self {
            schema: Arc::clone(&topic.spec().schema),
            offsets,
            batches: batches.fuse().boxed(),
        })
    }

    /// The topic's columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// For each partition, the offset after the rows delivered so far. Pass them to
    /// [`ReadFrom::Offsets`] to resume.
    pub fn offsets(&self) -> &[u64] {
        &self.offsets
    }
}

impl Stream for Subscription {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(self.batches.poll_next_unpin(context));
        Poll::Ready(next.map(|next| {
            let batch;
            (batch, self.offsets) = next?;
            Ok(batch)
        }))
    }
}

impl std::fmt::Debug for Subscription {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Subscription").field("offsets", &self.offsets).finish_non_exhaustive()
    }
}

struct Cursor {
    engine: Arc<Engine>,
    user: String,
    topic: TopicId,
    changes: watch::Receiver<()>,
    offsets: Vec<u64>,
}

impl Cursor {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            self.changes.mark_unchanged();
            let topic = self.engine.store.snapshot(&[self.topic], &[])?.topics.remove(0);
            Access::connected(&self.engine, &self.user)?.require_reading([self.topic])?;
            self.offsets.resize(topic.spec().partitions as usize, 0);
            if self.offsets != topic.end_offsets() {
                let mut offsets = self.offsets.clone();
                let read = self.engine.compute(move || {
                    let extents = topic.extents(&offsets, BATCH)?;
                    extents
                        .iter()
                        .for_each(|extent| offsets[extent.partition as usize] = extent.offsets.end);
                    let columns: Vec<_> = (0..topic.spec().schema.fields().len()).collect();
                    Ok((topic.read(&extents, &columns)?.batch, offsets))
                });
                let batch;
                (batch, self.offsets) = read.await?;
                return Ok(Some(batch));
            }
            if topic.spec().sealed {
                return Ok(None);
            }
            drop(topic);
            // The sender goes when the topic or the database does, which the next snapshot reports.
            let _ = self.changes.changed().await;
        }
    }
}
