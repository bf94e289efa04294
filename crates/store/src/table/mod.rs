//! Immutable snapshots of tables.
//!
//! Every row that is written gets the next number, for good, and is never changed: an update is a
//! removal and a new row. A table is the *parts* that store rows, and the set of numbers that are
//! live. Upkeep rewrites parts but keeps the numbers, so readers and writers cannot observe it.

mod change;
mod file;
mod flat;
mod history;
mod keys;
mod part;
mod read;
mod row_set;
mod spec;
mod writer;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;

pub(crate) use self::change::{Outcome, StoredTable};
pub(crate) use self::file::{FILE_BYTES, FILE_ROWS, FileBuilder, FileFooter, OpenFiles};
pub use self::history::Change;
use self::history::History;
pub(crate) use self::keys::{Applied, Keys};
pub(crate) use self::part::{Content, Part};
pub use self::read::{ColumnStatistics, Slice};
pub use self::row_set::RowSet;
pub use self::spec::{TableId, TableSpec};
pub(crate) use self::writer::Intent;
pub use self::writer::{Action, StagedChanges, TableWriter};
use crate::Result;
use crate::codec::Codec;
use crate::segment::Segments;

/// A table as of one commit.
///
/// It stays readable until the store closes, whatever is changed or dropped meanwhile. The files
/// that it needs are kept for as long as it is, so do not hold one while idle.
#[derive(Clone)]
pub struct Table {
    id: TableId,
    pub(crate) spec: Arc<TableSpec>,
    /// The commit that last changed its rows.
    version: u64,
    pub(crate) next_row: u64,
    live: RowSet,
    /// Rows that are not live, but remember the sequence value with which their key was deleted.
    buried: RowSet,
    /// By row number; their spans do not overlap.
    pub(crate) parts: Vec<Arc<Part>>,
    /// The memory taken by the parts that are not yet files.
    pub(crate) tail_bytes: u64,
    /// For each holder, the commit after which it needs the changes.
    holds: Arc<BTreeMap<u64, u64>>,
    history: Option<History>,
    pub(crate) keys: Keys,
    pub(crate) codec: Arc<Codec>,
    pub(crate) segments: Arc<Segments>,
}

impl Table {
    /// The table's id.
    pub fn id(&self) -> TableId {
        self.id
    }

    /// The table's definition. Snapshots share it until it is altered.
    pub fn spec(&self) -> &Arc<TableSpec> {
        &self.spec
    }

    /// The sequence number of the commit that last changed the rows.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The numbers of the rows that the table has.
    pub fn rows(&self) -> &RowSet {
        &self.live
    }

    /// The size of the files, and of the rows that are not yet in one.
    pub fn stored_bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.stored_bytes()).sum()
    }

    /// The number of files.
    pub fn file_count(&self) -> usize {
        self.parts.iter().filter(|part| part.file().is_some()).count()
    }

    /// The commit after which `holder` has the table keep its changes, if it has a hold.
    pub fn hold(&self, holder: u64) -> Option<u64> {
        self.holds.get(&holder).copied()
    }

    /// Whether [`find`](Self::find) and writers can go ahead without first reading every key.
    pub fn is_indexed(&self) -> bool {
        self.spec.key.is_empty() || self.keys.is_loaded()
    }

    /// Reads the keys into memory, unless that has been done since the store was opened.
    pub fn load_index(&self) -> Result<()> {
        if self.is_indexed() { Ok(()) } else { self.keys.load(self) }
    }

    /// The rows that have these primary keys, given as one array for each key column.
    pub fn find(&self, keys: &[ArrayRef]) -> Result<RowSet> {
        if self.spec.key.is_empty() {
            return Err(self.spec.invalid("it has no primary key"));
        }
        self.load_index()?;
        let candidates = self.keys.candidates(&self.keys.fingerprints(&self.spec, keys)?);
        Ok(candidates.into_iter().filter(|row| self.live.contains(*row)).collect())
    }

    /// The rows that upkeep must not drop.
    pub(crate) fn needed_rows(&self) -> RowSet {
        let mut needed = self.live.clone();
        needed.add(&self.buried);
        if let Some(history) = &self.history {
            needed.add(&history.removed);
        }
        needed
    }

    /// The number of [`needed_rows`](Self::needed_rows), which are disjoint sets.
    pub(crate) fn needed_count(&self) -> u64 {
        let kept = self.history.as_ref().map_or(0, |history| history.removed.len());
        self.live.len() + self.buried.len() + kept
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("id", &self.id)
            .field("name", &self.spec.name)
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}
