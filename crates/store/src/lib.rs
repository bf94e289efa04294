//! Freshet's storage: one commit log that orders topics, tables, write streams, catalog records and
//! journals.
//!
//! ```text
//! TopicWriter ─► Staged ─► Commit ─► log (one fsync per group) ─► Topic snapshots
//!      └─ large payloads ─► segments ◄─ flush, merge, retention ─────┘
//! TableWriter ─► StagedChanges ─► Commit ─► log ─► Table snapshots
//!      └─ large payloads ─► Parquet files ◄─ flush, merge, purge ─┘
//! ```
//!
//! A [`Commit`] is atomic, and is durable and visible once it resolves. Readers work on immutable
//! [`Topic`] and [`Table`] snapshots. Times are nanoseconds since the Unix epoch. Calls block unless they return
//! a future, and may be made from any thread, inside or outside a tokio runtime.
//!
//! `docs/storage.md` describes the stored formats.

mod blocking;
mod catalog;
mod clock;
mod codec;
mod commit;
mod committer;
mod envelope;
mod error;
mod frontier;
mod hash;
mod lifecycle;
mod log;
mod maintenance;
mod objects;
mod options;
mod rows;
mod segment;
mod spec;
mod storage;
mod store;
mod stream;
mod table;
mod topic;
mod writer;

pub use clock::{Clock, ManualClock, SystemClock};
pub use commit::{Commit, Receipt};
pub use committer::PendingCommit;
pub use envelope::FORMAT_VERSION;
pub use error::{Error, Result};
pub use frontier::Frontier;
pub use hash::{HASH_VERSION, hash_rows};
pub use options::StoreOptions;
pub use rows::{Rows, canonical_floats};
pub use spec::{MAX_PARTITIONS, TopicId, TopicSpec};
pub use storage::{LogDevice, Owner, Storage};
pub use store::{Snapshot, Store};
pub use stream::{
    Stream, StreamCall, StreamPosition, StreamSpec, StreamState, StreamType, WriteCode,
};
pub use table::{
    Action, Change, ColumnStatistics, RowSet, Slice, StagedChanges, Table, TableId, TableSpec,
    TableWriter,
};
pub use topic::{Budget, Extent, Topic};
pub use writer::{Staged, TopicWriter};
