//! The changes that a table keeps while it is held. Old values are the removed rows themselves,
//! which upkeep leaves in place.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{RowSet, Table};
use crate::Result;

/// What one write did to a table. Both its old and its new rows can be read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// The sequence number of the commit.
    pub commit: u64,
    /// The time of the commit.
    pub write_time: i64,
    /// The rows that were live before it, and are not after.
    pub removed: RowSet,
    pub(super) written: Range<u64>,
    /// Those of `written` that were never live.
    pub(super) void: RowSet,
}

impl Change {
    /// The rows that it made live.
    pub fn added(&self) -> RowSet {
        RowSet::from(self.written.clone()).without(&self.void)
    }
}

/// Every change after one commit. Snapshots share one list that only grows, and each sees a prefix.
#[derive(Clone)]
pub(super) struct History {
    pub after: u64,
    /// The rows that any of the changes removed.
    pub removed: RowSet,
    shared: Arc<RwLock<Vec<Change>>>,
    len: usize,
}

impl History {
    pub fn new(after: u64, changes: Vec<Change>) -> Self {
        let mut removed = RowSet::default();
        changes.iter().for_each(|change| removed.add(&change.removed));
        Self { after, removed, len: changes.len(), shared: Arc::new(RwLock::new(changes)) }
    }

    /// Only the newest snapshot of a table may push.
    pub fn push(&mut self, change: Change) {
        self.removed.add(&change.removed);
        self.shared.write().push(change);
        self.len += 1;
    }

    pub fn between(&self, after: u64, through: u64) -> Vec<Change> {
        let changes = &self.shared.read()[..self.len];
        let end_of = |commit| changes.partition_point(|change| change.commit <= commit);
        changes[end_of(after)..end_of(through.max(after))].to_vec()
    }
}

impl Table {
    /// The changes of the commits after `after`, up to and including `through`, in order. Only a
    /// [hold](crate::Commit::hold_table) keeps them.
    pub fn changes(&self, after: u64, through: u64) -> Result<Vec<Change>> {
        match &self.history {
            _ if after >= self.version.min(through) => Ok(Vec::new()),
            Some(history) if history.after <= after => Ok(history.between(after, through)),
            _ => Err(self.spec.invalid(format!("its changes after commit {after} are not kept"))),
        }
    }

    /// The rows that were live after `commit`. `known`, an earlier commit with its rows, is the
    /// place to start from; without it the changes since are undone.
    pub fn rows_at(&self, commit: u64, known: Option<(u64, &RowSet)>) -> Result<RowSet> {
        if commit >= self.version {
            return Ok(self.live.clone());
        }
        let Some((earlier, rows)) = known.filter(|(earlier, _)| *earlier <= commit) else {
            let mut rows = self.live.clone();
            for change in self.changes(commit, u64::MAX)?.iter().rev() {
                rows.subtract(&change.added());
                rows.add(&change.removed);
            }
            return Ok(rows);
        };
        let mut rows = rows.clone();
        for change in self.changes(earlier, commit)? {
            rows.subtract(&change.removed);
            rows.add(&change.added());
        }
        Ok(rows)
    }
}
