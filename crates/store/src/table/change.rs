//! How one snapshot of a table becomes the next. Only the catalog calls these.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use serde::{Deserialize, Serialize};

use super::part::join_last;
use super::{Change, Content, History, Keys, OpenFiles, Part, RowSet, Table, TableId, TableSpec};
use crate::Result;
use crate::codec::Codec;
use crate::segment::Segments;

/// What a write comes to, once its keys have been looked up.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// How many row numbers it takes.
    pub rows: u64,
    /// Its own rows that are not live: deletions, stale changes, and those that it replaced itself.
    pub void: RowSet,
    /// Those of `void` that are kept for their sequence value.
    pub buried: RowSet,
    /// Earlier rows, live or buried, that go.
    pub removed: RowSet,
}

/// A table as a catalog snapshot stores it.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredTable {
    id: TableId,
    spec: Arc<TableSpec>,
    version: u64,
    next_row: u64,
    live: RowSet,
    buried: RowSet,
    /// Each with the base of its row numbers.
    parts: Vec<(u64, Content)>,
    holds: Arc<BTreeMap<u64, u64>>,
    history: Option<(u64, Vec<Change>)>,
}

impl Table {
    pub(crate) fn create(
        id: TableId,
        spec: Arc<TableSpec>,
        keys: Keys,
        segments: Arc<Segments>,
    ) -> Self {
        Self {
            id,
            codec: Arc::new(Codec::new(&spec.schema)),
            spec,
            version: 0,
            next_row: 0,
            live: RowSet::default(),
            buried: RowSet::default(),
            parts: Vec::new(),
            tail_bytes: 0,
            holds: Arc::default(),
            history: None,
            keys,
            segments,
        }
    }

    pub(crate) fn store(&self) -> Result<StoredTable> {
        Ok(StoredTable {
            id: self.id,
            spec: self.spec.clone(),
            version: self.version,
            next_row: self.next_row,
            live: self.live.clone(),
            buried: self.buried.clone(),
            parts: self.parts.iter().map(|part| part.store(&self.codec)).collect::<Result<_>>()?,
            holds: self.holds.clone(),
            history: (self.history.as_ref()).map(|kept| (kept.after, kept.between(0, u64::MAX))),
        })
    }

    pub(crate) fn restore(
        stored: StoredTable,
        files: &mut OpenFiles,
        segments: Arc<Segments>,
    ) -> Result<Self> {
        let StoredTable { id, spec, version, next_row, live, buried, parts, holds, history } =
            stored;
        let history = history.map(|(after, changes)| History::new(after, changes));
        let empty = Self::create(id, spec, Keys::unloaded(), segments);
        let mut table = Self { version, next_row, live, buried, holds, history, ..empty };
        for (base, content) in parts {
            table.push(Part::restore(&table, base, content, files)?);
        }
        Ok(table)
    }

    /// A table with the same rows, in the same files.
    pub(crate) fn copy(&self, id: TableId, name: String, commit: u64, keys: Keys) -> Self {
        let mut spec = TableSpec::clone(&self.spec);
        spec.name = name;
        let (spec, holds) = (Arc::new(spec), Arc::default());
        Self { id, spec, version: commit, holds, history: None, keys, ..self.clone() }
    }

    /// The key of a row of a write that was refused, as `(name = value, ...)`.
    pub(crate) fn refused_key(
        mut self,
        contents: Vec<Content>,
        rows: u64,
        row: u64,
    ) -> Result<String> {
        self.write(contents, Outcome { rows, ..Outcome::default() }, (0, 0))?;
        let mut named = Vec::new();
        for slice in self.slices(&RowSet::from(row..row + 1))? {
            for batch in self.read(&slice, &self.spec.key)? {
                for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                    named.push(format!("{} = {}", field.name(), array_value_to_string(column, 0)?));
                }
            }
        }
        Ok(format!("({})", named.join(", ")))
    }

    pub(crate) fn alter(&mut self, spec: Arc<TableSpec>) {
        self.codec = Arc::new(Codec::new(&spec.schema));
        self.spec = spec;
    }

    /// `stamp` is the sequence number and time of the commit.
    pub(crate) fn write(
        &mut self,
        contents: Vec<Content>,
        outcome: Outcome,
        stamp: (u64, i64),
    ) -> Result<()> {
        let Outcome { rows, void, buried, removed } = outcome;
        let written = self.next_row..self.next_row + rows;
        for content in contents {
            self.push(Part::restore(self, written.start, content, &mut OpenFiles::default())?);
        }
        if let Some((count, joined)) = join_last(&self.parts) {
            let first = self.parts.len() - count;
            self.tail_bytes -= self.parts.drain(first..).map(|part| part.tail_bytes()).sum::<u64>();
            self.push(joined);
        }
        if let Some(history) = &mut self.history {
            let (removed, written, void) =
                (removed.among(&self.live), written.clone(), void.clone());
            history.push(Change { commit: stamp.0, write_time: stamp.1, removed, written, void });
        }
        (self.version, self.next_row) = (stamp.0, written.end);
        self.live.insert_range(written);
        self.live.subtract(&void);
        self.live.subtract(&removed);
        self.buried.subtract(&removed);
        self.buried.add(&buried);
        Ok(())
    }

    pub(crate) fn truncate(&mut self, stamp: (u64, i64)) -> Result<()> {
        self.buried = RowSet::default();
        self.write(Vec::new(), Outcome { removed: self.live.clone(), ..Outcome::default() }, stamp)
    }

    /// A hold cannot reach back past what is kept, nor, if it is the first, past `commit`, its own.
    pub(crate) fn set_hold(&mut self, holder: u64, after: Option<u64>, commit: u64) {
        let holds = Arc::make_mut(&mut self.holds);
        let kept = self.history.as_ref().map_or(commit, |history| history.after);
        match after {
            Some(after) => holds.insert(holder, after.clamp(kept, commit)),
            None => holds.remove(&holder),
        };
        self.history = holds.values().min().map(|&after| match self.history.take() {
            Some(history) if history.after == after => history,
            Some(history) => History::new(after, history.between(after, u64::MAX)),
            None => History::new(after, Vec::new()),
        });
    }

    /// Puts `file`, or nothing, in the place of the parts in `span`. Fresh parts may have been
    /// joined across its ends since it was planned.
    pub(crate) fn replace(&mut self, span: Range<u64>, file: Option<Content>) -> Result<()> {
        let file = file.map(|file| Part::restore(self, 0, file, &mut OpenFiles::default()));
        let first = self.parts.partition_point(|part| part.span.end <= span.start);
        let end = self.parts.partition_point(|part| part.span.start < span.end);
        let old = &self.parts[first..end];
        let before = old.first().and_then(|part| part.clipped(0..span.start));
        let after = old.last().and_then(|part| part.clipped(span.end..u64::MAX));
        let new = [before, file.transpose()?, after].into_iter().flatten().map(Arc::new);
        self.parts.splice(first..end, new);
        self.tail_bytes = self.parts.iter().map(|part| part.tail_bytes()).sum();
        Ok(())
    }

    fn push(&mut self, part: Part) {
        self.tail_bytes += part.tail_bytes();
        self.parts.push(Arc::new(part));
    }
}
