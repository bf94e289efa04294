//! Write streams: a count of rows, and the rules by which calls may move it.
//!
//! The rows themselves are ordinary writes in the same commit as the call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::nanos;
use crate::{Error, Result};

/// When a stream's rows become visible.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamType {
    /// As each append is acknowledged.
    Committed,
    /// All at once, when the stream is finalized and committed.
    Pending,
    /// Up to the offset that is flushed.
    Buffered,
}

/// What a stream still takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamState {
    /// It takes appends.
    #[default]
    Open,
    /// It takes no more appends or flushes.
    Finalized,
    /// It was pending, and its rows have been published.
    Committed,
}

/// Why a write was refused, under the name that BigQuery gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteCode {
    /// There is no such table or topic.
    TableNotFound,
    /// There is no such stream, or it has expired.
    StreamNotFound,
    /// The stream has been committed before.
    StreamAlreadyCommitted,
    /// The call is for another type of stream.
    InvalidStreamType,
    /// The stream has to be finalized first.
    InvalidStreamState,
    /// The stream has been finalized.
    StreamFinalized,
    /// The rows have a column that the target lacks.
    SchemaMismatchExtraFields,
    /// The rows at this offset are stored, or flushed, already.
    OffsetAlreadyExists,
    /// The offset is past the end of the stream.
    OffsetOutOfRange,
    /// Some rows have a bad value or key.
    FieldsError,
    /// The request as a whole is malformed.
    InvalidArgument,
    /// The stream has been opened by a later writer.
    Aborted,
}

macro_rules! display_in_capitals {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            /// The variant's name as `SCREAMING_SNAKE_CASE`.
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                format!("{self:?}").char_indices().try_for_each(|(index, letter)| {
                    let gap = if index > 0 && letter.is_uppercase() { "_" } else { "" };
                    write!(f, "{gap}{}", letter.to_ascii_uppercase())
                })
            }
        }
    )*};
}
display_in_capitals!(StreamType, StreamState, WriteCode);

/// The definition of a write stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamSpec {
    /// The caller keeps it unique among streams that have not expired, ignoring case.
    pub name: String,
    /// The id of its table or topic.
    pub target: u64,
    /// Its type.
    pub kind: StreamType,
    /// It is dropped once it has taken no call for this long.
    pub ttl: Option<Duration>,
}

/// How far a stream has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamPosition {
    /// What it still takes.
    pub state: StreamState,
    /// The number of rows accepted, visible or not.
    pub end_offset: u64,
    /// The number of rows published to the target.
    pub visible_rows: u64,
    /// The time of the last call.
    pub last_call: i64,
    /// No writer outlives its process, so this is not stored.
    #[serde(skip)]
    writer: u64,
}

/// A write stream as of one commit. If a table has the stream's id, it holds the hidden rows, and
/// is dropped with the stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    /// Its id, from [`Store::new_id`](crate::Store::new_id).
    pub id: u64,
    /// Its definition.
    pub spec: Arc<StreamSpec>,
    /// When it was made.
    pub created: i64,
    /// How far it has come.
    pub position: StreamPosition,
}

/// Something asked of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamCall {
    /// Makes this the only writer whose calls are taken. Calls that name no writer always are.
    Open {
        /// An id from [`Store::new_id`](crate::Store::new_id).
        writer: u64,
    },
    /// Counts rows in.
    Append {
        /// Where they must start.
        offset: Option<u64>,
        /// How many there are.
        rows: u64,
    },
    /// Counts the rows `from..=through` as visible. If `from` is not the first hidden row, another
    /// flush came between, and the commit is refused with [`Error::Conflict`].
    Flush {
        /// The first row that the commit publishes.
        from: u64,
        /// The last.
        through: u64,
    },
    /// Ends appends and flushes. It may be repeated.
    Finalize,
    /// Counts all rows as visible.
    Commit,
}

impl Stream {
    pub(crate) fn new(id: u64, spec: Arc<StreamSpec>, now: i64) -> Self {
        Self {
            id,
            spec,
            created: now,
            position: StreamPosition { last_call: now, ..Default::default() },
        }
    }

    pub(crate) fn expires_at(&self) -> Option<i64> {
        Some(self.position.last_call.saturating_add(nanos(self.spec.ttl?)))
    }

    /// Whether it had outlived its time to live by `now`.
    pub fn has_expired(&self, now: i64) -> bool {
        self.expires_at().is_some_and(|at| at <= now)
    }

    /// Where `call`, made by `writer` at `now`, would leave the stream, or why it is refused.
    pub fn after(&self, call: StreamCall, writer: Option<u64>, now: i64) -> Result<StreamPosition> {
        use WriteCode::*;
        let (kind, mut position) = (self.spec.kind, self.position);
        let StreamPosition { state, end_offset: end, visible_rows: visible, .. } = position;
        let refuse =
            |code, reason| Err(Error::Stream { code, stream: self.spec.name.clone(), reason });
        position.last_call = now;
        match call {
            _ if self.has_expired(now) => return refuse(StreamNotFound, "has expired".to_owned()),
            _ if writer.is_some_and(|writer| writer != position.writer) => {
                return refuse(Aborted, "has been opened by another writer".to_owned());
            }
            StreamCall::Open { writer } => position.writer = writer,
            StreamCall::Flush { .. } if kind != StreamType::Buffered => {
                return refuse(
                    InvalidStreamType,
                    format!("is {kind}, and only a BUFFERED stream is flushed"),
                );
            }
            StreamCall::Commit if kind != StreamType::Pending => {
                return refuse(
                    InvalidStreamType,
                    format!("is {kind}, and only a PENDING stream is committed"),
                );
            }
            StreamCall::Append { .. } | StreamCall::Flush { .. } if state != StreamState::Open => {
                return refuse(StreamFinalized, format!("was finalized with {end} row(s)"));
            }
            StreamCall::Append { offset: Some(offset), .. } if offset != end => {
                let code = if offset < end { OffsetAlreadyExists } else { OffsetOutOfRange };
                return refuse(code, format!("expects offset {end}, not {offset}"));
            }
            StreamCall::Append { rows, .. } => {
                position.end_offset += rows;
                position.visible_rows += if kind == StreamType::Committed { rows } else { 0 };
            }
            StreamCall::Flush { through, .. } if through >= end => {
                return refuse(
                    OffsetOutOfRange,
                    format!("has {end} row(s), so none at offset {through}"),
                );
            }
            StreamCall::Flush { through, .. } if through < visible => {
                return refuse(
                    OffsetAlreadyExists,
                    format!("is flushed to offset {} already", visible - 1),
                );
            }
            StreamCall::Flush { from, .. } if from != visible => {
                return Err(Error::Conflict { object: self.spec.name.clone() });
            }
            StreamCall::Flush { through, .. } => position.visible_rows = through + 1,
            StreamCall::Finalize if state == StreamState::Open => {
                position.state = StreamState::Finalized
            }
            StreamCall::Finalize => {}
            StreamCall::Commit => match state {
                StreamState::Open => {
                    return refuse(InvalidStreamState, "has to be finalized first".to_owned());
                }
                StreamState::Committed => {
                    return refuse(StreamAlreadyCommitted, "has been committed".to_owned());
                }
                StreamState::Finalized => {
                    (position.state, position.visible_rows) = (StreamState::Committed, end)
                }
            },
        }
        Ok(position)
    }
}
