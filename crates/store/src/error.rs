use std::fmt::Display;
use std::ops::Range;

use arrow::error::ArrowError;
use parquet::errors::ParquetError;

use crate::{Owner, WriteCode};

/// The result of a call to the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to the store failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store was closed. Open it again.
    #[error("the database is closed")]
    Closed,

    /// Another owner has the database open.
    #[error("the database at {location} is in use by {}", describe(.owner))]
    Locked {
        /// Where the database is.
        location: String,
        /// Who has it, unless the lock's note could not be read.
        owner: Option<Owner>,
    },

    /// The directory holds something else, and was left as it is.
    #[error("{path} is not empty and is not a Freshet database")]
    NotADatabase {
        /// The directory.
        path: String,
    },

    /// A stored object fails its checks or is missing. Restore it from a backup.
    #[error("{object} is damaged: {reason}")]
    Damaged {
        /// The object or log file.
        object: String,
        /// The check that failed.
        reason: String,
    },

    /// A later release wrote this object. Upgrade.
    #[error(
        "{object} has format version {found}, and this release reads up to version {supported}: \
         use a newer release of Freshet"
    )]
    NewerVersion {
        /// The object or log file.
        object: String,
        /// The version that it has.
        found: u32,
        /// The newest version that this release reads.
        supported: u32,
    },

    /// The storage refused an operation, which may succeed if tried again.
    #[error("cannot {action} {object}: {cause}")]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file or object.
        object: String,
        /// What the storage said.
        cause: String,
    },

    /// Writing or syncing the log failed. Only a reopen tells whether the commits in that write
    /// were stored, so nothing more is written until then.
    #[error("writes are stopped until the database is reopened, because the log failed: {cause}")]
    WritesStopped {
        /// The first failure.
        cause: String,
    },

    /// No blob has this path.
    #[error("blob {path} does not exist")]
    BlobNotFound {
        /// The path asked for.
        path: String,
    },

    /// The topic was dropped or never made.
    #[error("topic {topic} does not exist")]
    TopicNotFound {
        /// Its name, or `#id` where the name is not known.
        topic: String,
    },

    /// A topic has this name or id already.
    #[error("topic {topic} already exists")]
    TopicExists {
        /// The name of the existing topic.
        topic: String,
    },

    /// The topic takes no more rows.
    #[error("topic {topic} is sealed and takes no more rows")]
    TopicSealed {
        /// Its name.
        topic: String,
    },

    /// A topic's definition, or a change to it, is not allowed.
    #[error("topic {topic}: {reason}")]
    InvalidTopic {
        /// Its name.
        topic: String,
        /// The rule that it breaks.
        reason: String,
    },

    /// Rows do not have the topic's columns.
    #[error("rows do not fit topic {topic}: {reason}")]
    SchemaMismatch {
        /// Its name.
        topic: String,
        /// The difference.
        reason: String,
    },

    /// A `NOT NULL` column was given a NULL.
    #[error("column {column} of topic {topic} is NOT NULL, but is NULL at row index {row}")]
    NullValue {
        /// The topic's name.
        topic: String,
        /// The column's name.
        column: String,
        /// Counted from 0 over all the rows given to the writer.
        row: u64,
    },

    /// The table was dropped or never made.
    #[error("table {table} does not exist")]
    TableNotFound {
        /// Its name, or `#id` where the name is not known.
        table: String,
    },

    /// A table's definition, a change to it, or a write to it is not allowed.
    #[error("table {table}: {reason}")]
    InvalidTable {
        /// Its name.
        table: String,
        /// The rule that it breaks.
        reason: String,
    },

    /// Rows were inserted with a primary key that is taken.
    #[error("table {table} already has a row with the key {key}, which the row at index {} repeats", .rows[0])]
    DuplicateKeys {
        /// Its name.
        table: String,
        /// The rows, counted from 0 over all that the writer was given. There is at least one.
        rows: Vec<u64>,
        /// The key of the first of them.
        key: String,
    },

    /// Another commit changed what this one was planned on. Plan it again.
    #[error("{object} was changed by another write meanwhile")]
    Conflict {
        /// The table or stream.
        object: String,
    },

    /// A write stream refused a call.
    #[error("{code}: write stream {stream} {reason}")]
    Stream {
        /// The kind of refusal.
        code: WriteCode,
        /// Its name, or `#id` where the name is not known.
        stream: String,
        /// What is wrong.
        reason: String,
    },

    /// Retention removed rows that the reader asked for.
    #[error(
        "retention removed offsets {} to {} of partition {partition} of topic {topic}",
        .missing.start, .missing.end.saturating_sub(1)
    )]
    OffsetsRemoved {
        /// The topic's name.
        topic: String,
        /// The partition.
        partition: u32,
        /// From the offset asked for up to the first that is stored.
        missing: Range<u64>,
    },

    /// The journal has moved past this writer, which should stop.
    #[error("journal {journal} is at record {last}, so record {number} is refused")]
    JournalFenced {
        /// The journal.
        journal: u64,
        /// The number offered.
        number: u64,
        /// The journal's last number.
        last: u64,
    },

    /// An argument is out of range or malformed.
    #[error("{0}")]
    InvalidArgument(String),

    /// Arrow could not copy, encode or decode rows.
    #[error("cannot process rows: {0}")]
    Arrow(String),
}

impl Error {
    /// A failure of the storage, for implementers of [`LogDevice`](crate::LogDevice).
    pub fn io(action: &'static str, object: impl Display, cause: impl Display) -> Self {
        Self::Io { action, object: object.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn damaged(object: impl Display, reason: impl Display) -> Self {
        Self::Damaged { object: object.to_string(), reason: reason.to_string() }
    }

    pub(crate) fn no_table(id: crate::TableId) -> Self {
        Self::TableNotFound { table: format!("#{id}") }
    }

    /// The refusal of a call to a write stream that is not there.
    pub fn no_stream(name: impl Display) -> Self {
        let (code, reason) = (WriteCode::StreamNotFound, "does not exist".to_owned());
        Self::Stream { code, stream: name.to_string(), reason }
    }

    pub(crate) fn no_topic(id: crate::TopicId) -> Self {
        Self::TopicNotFound { topic: format!("#{id}") }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Arrow(error.to_string())
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        Self::Arrow(error.to_string())
    }
}

fn describe(owner: &Option<Owner>) -> String {
    owner.map_or_else(|| "another process".to_owned(), |owner| owner.to_string())
}
