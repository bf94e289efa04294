//! Adding rows through the default stream or a named one.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use freshetdb_sql::{Name, ObjectKind, Options};
use freshetdb_store::{PendingCommit, StreamCall};

use super::{Changes, Destination, Given, Layout, Staging};
use crate::engine::Engine;
use crate::{Error, Result, WriteCode, write_stream};

/// Where an append put its rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Appended {
    /// Each partition of a topic that took rows, with their offsets. A table has none.
    pub offsets: Vec<(u32, Range<u64>)>,
    /// The time of the commit, which is a topic's `_write_time`, in nanoseconds since 1970.
    pub write_time: i64,
}

/// The named stream that a write goes through.
#[derive(Clone, Copy)]
pub(crate) struct StreamWrite {
    pub stream: u64,
    pub offset: Option<u64>,
    pub writer: Option<u64>,
}

impl StreamWrite {
    pub(crate) const KEYS: [&str; 2] = ["stream", "offset"];

    /// Takes a statement's `STREAM` and `OFFSET`, and refuses now what the commit would.
    pub(crate) fn take(
        engine: &Engine,
        destination: &Destination,
        options: &mut Options,
    ) -> Result<Option<Self>> {
        let (name, offset) = (options.take("stream"), options.take("offset"));
        let name = name.map(|name| Name::new(&name.text()?, name.span)).transpose()?;
        let Some(name) = name.filter(|name| !write_stream::is_default(name)) else {
            return offset
                .map_or(Ok(None), |offset| Err(write_stream::no_offsets().at(offset.span)));
        };
        let (stream, offset) = (
            write_stream::named(engine, &name)?,
            offset.map(|offset| offset.integer()).transpose()?,
        );
        if stream.spec.target != destination.id() {
            let message = format!("write stream {name} is not on `{}`", destination.name());
            return Err(Error::refused(WriteCode::InvalidArgument, message).at(name.span));
        }
        stream.after(StreamCall::Append { offset, rows: 0 }, None, engine.clock.now())?;
        Ok(Some(Self { stream: stream.id, offset, writer: None }))
    }
}

/// The rows of one write.
pub(crate) struct Append {
    pub layout: Arc<Layout>,
    staging: Staging,
    stream: Option<StreamWrite>,
    pub rows: u64,
}

impl Append {
    /// `layout` is that of `destination`, now or earlier.
    pub(crate) async fn begin(
        engine: &Engine,
        destination: &Destination,
        layout: Arc<Layout>,
        stream: Option<StreamWrite>,
    ) -> Result<Self> {
        destination.check_not_sealed()?;
        let hidden =
            stream.and_then(|write| engine.store.table(write.stream)).map(Destination::Table);
        let staging = Staging::new(engine, hidden.as_ref().unwrap_or(destination)).await?;
        Ok(Self { layout, staging, stream, rows: 0 })
    }

    pub(crate) async fn write(self, engine: &Engine, given: Given<'_>) -> Result<Self> {
        let stored = self.layout.complete(given, engine.clock.now());
        let stored = stored.map_err(|error| error.after_rows(self.rows as usize))?;
        self.write_stored(engine, stored).await
    }

    async fn write_stored(mut self, engine: &Engine, stored: RecordBatch) -> Result<Self> {
        self.rows += stored.num_rows() as u64;
        self.staging = self.staging.write(engine, vec![stored.into()]).await?;
        Ok(self)
    }

    /// Adds the rows to `changes`, after the call that counts them, whose refusal comes first.
    pub(crate) async fn finish(self, engine: &Engine, mut changes: Changes) -> Result<Changes> {
        if let Some(StreamWrite { stream, offset, writer }) = self.stream {
            changes.commit.call_stream(
                stream,
                StreamCall::Append { offset, rows: self.rows },
                writer,
            );
        }
        self.staging.finish(engine, changes).await
    }
}

/// Queues the commit of a batch whose columns go by name.
pub(crate) async fn send(
    engine: &Engine,
    destination: Destination,
    stream: Option<StreamWrite>,
    batch: RecordBatch,
) -> Result<PendingCommit> {
    let layout = destination.layout(engine)?;
    let stored = layout.fit(batch, engine.clock.now())?;
    let append = Append::begin(engine, &destination, layout, stream).await?;
    // While a snapshot is held, the next commit has to copy the list of its parts.
    drop(destination);
    let changes =
        append.write_stored(engine, stored).await?.finish(engine, Changes::default()).await?;
    Ok(changes.submit(engine).await)
}

pub(crate) async fn append(
    engine: &Arc<Engine>,
    name: &Name,
    batch: RecordBatch,
) -> Result<Appended> {
    let destination = Destination::named(engine, name)?;
    let is_topic = destination.kind() == ObjectKind::Topic;
    let sent =
        send(engine, destination, None, batch).await.map_err(|error| match error.row_errors() {
            [first, ..] if is_topic => Error::BadRow {
                place: format!("row {} of the batch", first.index),
                cause: first.cause.clone(),
            },
            _ => error,
        });
    let receipt = sent?.await?;
    let offsets = receipt.appended.into_iter().map(|(_, partition, offsets)| (partition, offsets));
    Ok(Appended { offsets: offsets.collect(), write_time: receipt.write_time })
}
