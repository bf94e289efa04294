//! A write stream in the Rust API.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use freshetdb_sql::Name;
use freshetdb_store::{Commit, PendingCommit, Stream, StreamCall};
use futures::FutureExt;

use super::{finalize, flush, named, no_offsets};
use crate::write::{self, Destination, StreamWrite};
use crate::{Error, Result, Session, WriteCode};

/// The writing end of a stream, from [`Session::write_stream`] or [`Session::default_stream`].
///
/// Dropping it changes nothing: a named stream and its hidden rows stay until they are dropped in SQL.
#[derive(Clone)]
pub struct WriteStream {
    session: Session,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    Default(Name),
    /// The stream as it was when `writer` opened it.
    Named {
        stream: Stream,
        writer: u64,
    },
}

/// An append that is durable.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Acknowledged {
    /// The offset of its first row. The default stream has no offsets.
    pub offset: Option<u64>,
    /// The time of its commit, in nanoseconds since 1970.
    pub write_time: i64,
}

/// An append that has its place in the order of commits. It resolves once it is durable, or is
/// refused. Dropping it does not cancel it.
#[derive(Debug)]
#[must_use = "only its result tells whether the rows were stored"]
pub struct PendingAppend {
    commit: PendingCommit,
    rows: u64,
}

impl Future for PendingAppend {
    type Output = Result<Acknowledged>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.commit.poll_unpin(context).map(|receipt| {
            let receipt = receipt?;
            let offset = receipt.streams.first().map(|position| position.end_offset - self.rows);
            Ok(Acknowledged { offset, write_time: receipt.write_time })
        })
    }
}

impl WriteStream {
    pub(crate) fn default_of(session: &Session, target: Name) -> Result<Self> {
        Destination::named(&session.engine, &target)?;
        Ok(Self { session: session.clone(), kind: Kind::Default(target) })
    }

    pub(crate) async fn open(session: &Session, name: &Name) -> Result<Self> {
        let engine = &session.engine;
        let (stream, writer, mut commit) =
            (named(engine, name)?, engine.store.new_id(), Commit::default());
        commit.call_stream(stream.id, StreamCall::Open { writer }, None);
        let position = engine.store.commit(commit).await?.streams[0];
        Ok(Self {
            session: session.clone(),
            kind: Kind::Named { stream: Stream { position, ..stream }, writer },
        })
    }

    /// The number of rows that the stream had accepted when it was opened, which is the offset to
    /// go on from. It is 0 for the default stream.
    pub fn end_offset(&self) -> u64 {
        self.named().map_or(0, |(stream, _)| stream.position.end_offset)
    }

    /// Appends rows, all or none, and waits until they are durable. With an `offset`, they are
    /// stored only if the stream has accepted exactly that many, so a retry cannot double them.
    ///
    /// Columns go by name, in any case. One that is missing takes its default, or NULL.
    pub async fn append(&self, rows: RecordBatch, offset: Option<u64>) -> Result<Acknowledged> {
        self.send(rows, offset).await?.await
    }

    /// Starts an [`append`](Self::append), and returns as soon as it has its place. Appends that
    /// are sent one after another are stored in that order, and share their syncs.
    pub async fn send(&self, rows: RecordBatch, offset: Option<u64>) -> Result<PendingAppend> {
        let engine = &self.session.engine;
        let (destination, stream) = match &self.kind {
            Kind::Default(_) if offset.is_some() => return Err(no_offsets()),
            Kind::Default(target) => (Destination::named(engine, target)?, None),
            Kind::Named { stream, writer } => {
                let gone = || freshetdb_store::Error::no_stream(&stream.spec.name);
                engine.store.stream(stream.id).ok_or_else(gone)?;
                let write = StreamWrite { stream: stream.id, offset, writer: Some(*writer) };
                (Destination::with_id(engine, stream.spec.target)?, Some(write))
            }
        };
        self.session.require_write(destination.name(), &rows)?;
        let count = rows.num_rows() as u64;
        Ok(PendingAppend {
            commit: write::send(engine, destination, stream, rows).await?,
            rows: count,
        })
    }

    /// Makes the rows of a `BUFFERED` stream visible, up to and including the one at `offset`,
    /// whose append must have been acknowledged.
    pub async fn flush(&self, offset: u64) -> Result<()> {
        let (stream, writer) = self.named()?;
        self.require_rights(stream)?;
        flush(&self.session, stream, Some(offset), Some(writer)).await.map(drop)
    }

    /// Ends the stream's appends, after those that have been sent, and returns its number of rows.
    pub async fn finalize(&self) -> Result<u64> {
        let (stream, writer) = self.named()?;
        self.require_rights(stream)?;
        finalize(&self.session, stream, Some(writer)).await
    }

    fn require_rights(&self, stream: &Stream) -> Result<()> {
        self.session.access()?.require_stream(&Name::new(&stream.spec.name, crate::Span::empty())?)
    }

    fn named(&self) -> Result<(&Stream, u64)> {
        match &self.kind {
            Kind::Named { stream, writer } => Ok((stream, *writer)),
            Kind::Default(_) => Err(Error::refused(
                WriteCode::InvalidStreamType,
                "the default stream is neither flushed nor finalized",
            )),
        }
    }
}

impl fmt::Debug for WriteStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WriteStream").field(&self.kind).finish()
    }
}
