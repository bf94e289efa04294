//! Preparing changes to a table for a commit.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};

use super::file::FileRef;
use super::keys::Fingerprint;
use super::{Content, FILE_BYTES, FILE_ROWS, FileBuilder, RowSet, Table, TableId, TableSpec};
use crate::rows::{batch_of, conform_column};
use crate::segment::Uncommitted;
use crate::writer::{Reservation, Resources, TailMemory, Upload};
use crate::{Result, Rows, StoreOptions};

/// This many files are encoded side by side while the next is filled.
const UPLOADS: usize = 2;

/// What a row does to the row that has its key. Without a key, rows can only be inserted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// It is an error if there is one.
    Insert,
    /// It takes the place of any that there is.
    Upsert,
    /// It removes any that there is, and is not itself added.
    Delete,
}

/// What a write asks for. Its commit works out what that comes to.
#[derive(Default)]
pub(crate) struct Intent {
    /// Rows that must still be live, and go before the new ones come.
    pub removed: RowSet,
    pub removed_keys: Vec<Fingerprint>,
    /// One for each new row, if the table has a key.
    pub keys: Vec<Fingerprint>,
    pub actions: Vec<Action>,
    /// For the new rows that have one, counted from the first.
    pub sequences: Vec<(u64, Box<[u8]>)>,
}

/// Stages changes to one table. Memory is bounded, apart from 17 bytes for each key.
///
/// Nothing is visible until the result of [`finish`](Self::finish) is committed. Dropping the
/// writer deletes what it has written. After an error it must be dropped.
pub struct TableWriter {
    /// The table without its rows, which the writer must not keep from being deleted.
    table: Table,
    memory: Arc<TailMemory>,
    options: StoreOptions,
    rows: u64,
    intent: Intent,
    builder: FileBuilder,
    contents: Vec<Content>,
    /// Declared before `uncommitted`, so that a write ends before its file is deleted.
    uploads: VecDeque<Upload<FileRef>>,
    uncommitted: Uncommitted,
}

impl TableWriter {
    pub(crate) fn new(
        table: &Table,
        memory: Arc<TailMemory>,
        options: StoreOptions,
    ) -> Result<Self> {
        table.load_index()?;
        Ok(Self {
            table: table.without_rows(),
            memory,
            options,
            rows: 0,
            intent: Intent::default(),
            builder: FileBuilder::new(table.spec.clone()),
            contents: Vec::new(),
            uploads: VecDeque::new(),
            uncommitted: Uncommitted::new(table.segments.clone()),
        })
    }

    /// Adds rows, whose columns match the table's by position; those added to it last may be
    /// missing. `action` says what the row at each index does, and they take effect in order.
    pub fn write(&mut self, batch: &RecordBatch, action: impl Fn(usize) -> Action) -> Result<()> {
        let batch = self.conform(batch)?;
        let (Table { spec, keys, .. }, rows) = (&self.table, batch.num_rows());
        if spec.key.is_empty() {
            if (0..rows).any(|row| action(row) != Action::Insert) {
                return Err(spec.invalid("it has no primary key, so rows can only be inserted"));
            }
        } else {
            let key: Vec<_> = spec.key.iter().map(|&column| batch.column(column).clone()).collect();
            self.intent.keys.extend(keys.fingerprints(spec, &key)?);
            self.intent.actions.extend((0..rows).map(action));
            let sequences =
                spec.sequence_column.map(|column| batch.column(column).as_binary::<i32>());
            let sequences =
                sequences.filter(|values| values.null_count() < rows).into_iter().flatten();
            let sequences = (self.rows..).zip(sequences);
            self.intent
                .sequences
                .extend(sequences.filter_map(|(row, value)| Some((row, value?.into()))));
        }

        let (all, mut start) = (Rows::from(batch), 0);
        while start < rows {
            if self.builder.rows() >= FILE_ROWS || self.builder.bytes() >= FILE_BYTES {
                self.start_upload()?;
            }
            let room = (FILE_ROWS - self.builder.rows()) as usize;
            let count = all.fitting(start, room, FILE_BYTES - self.builder.bytes());
            let numbers = self.rows..self.rows + count as u64;
            self.rows = numbers.end;
            self.builder.push(all.slice(start..start + count).compact()?.batch, numbers);
            start += count;
        }
        Ok(())
    }

    /// Removes rows by number, before any new row is added. `keys` has their key columns. The
    /// commit is refused with [`Error::Conflict`](crate::Error::Conflict) if one of them has gone by then.
    ///
    /// Returns how many of them had been given before.
    pub fn remove(&mut self, rows: &[u64], keys: &[ArrayRef]) -> Result<usize> {
        let spec = &self.table.spec;
        if !spec.key.is_empty() {
            self.intent.removed_keys.extend(self.table.keys.fingerprints(spec, keys)?);
        }
        Ok(rows.iter().filter(|&&row| !self.intent.removed.insert(row)).count())
    }

    /// [`remove`](Self::remove) for a table that has no key.
    pub fn remove_all(&mut self, rows: &RowSet) -> Result<()> {
        if !self.table.spec.key.is_empty() {
            return Err(self.table.spec.invalid("its rows cannot be removed without their keys"));
        }
        self.intent.removed.add(rows);
        Ok(())
    }

    /// Ends the input. Any files are durable when this returns.
    pub fn finish(mut self) -> Result<StagedChanges> {
        let mut memory = None;
        let fits_log =
            self.builder.rows() == self.rows && self.builder.bytes() <= self.options.inline_bytes;
        if fits_log && self.rows > 0 {
            let inline = Content::inline(&self.table.codec, self.builder.to_batch()?)?;
            memory =
                Reservation::try_new(&self.memory, inline.log_bytes(), self.options.max_tail_bytes);
            self.contents.extend(memory.is_some().then_some(inline));
        }
        let last = (memory.is_none() && self.builder.rows() > 0).then(|| {
            let id = self.uncommitted.add_table_file();
            self.builder.write(id, &self.table.segments.objects)
        });
        for file in self.uploads.into_iter().map(Upload::wait).chain(last) {
            self.contents.push(Content::File(file?));
        }
        Ok(StagedChanges {
            table: self.table.id,
            spec: self.table.spec,
            rows: self.rows,
            intent: self.intent,
            contents: self.contents,
            resources: Resources::new(self.uncommitted, memory),
        })
    }

    fn start_upload(&mut self) -> Result<()> {
        if self.uploads.len() == UPLOADS {
            let done = self.uploads.pop_front().map(Upload::wait).transpose()?;
            self.contents.extend(done.map(Content::File));
        }
        let full = std::mem::replace(&mut self.builder, FileBuilder::new(self.table.spec.clone()));
        let (id, segments) = (self.uncommitted.add_table_file(), self.table.segments.clone());
        self.uploads.push_back(Upload::start(move || full.write(id, &segments.objects))?);
        Ok(())
    }

    fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let Table { spec, codec, segments, .. } = &self.table;
        segments.objects.check_writable()?;
        if batch.schema_ref() == &spec.schema {
            return Ok(batch.clone());
        }
        let (fields, rows) = (spec.schema.fields(), batch.num_rows());
        if batch.num_columns() > fields.len() {
            return Err(spec.invalid(format!(
                "it has {} columns, not {}",
                fields.len(),
                batch.num_columns()
            )));
        }
        let column = |(index, field): (usize, &Arc<_>)| match batch.columns().get(index) {
            Some(column) => conform_column(field, column).map_err(|reason| spec.invalid(reason)),
            None => spec.fill(codec, index, rows),
        };
        batch_of(&spec.schema, fields.iter().enumerate().map(column).collect::<Result<_>>()?, rows)
    }
}

impl Table {
    fn without_rows(&self) -> Self {
        Self {
            id: self.id,
            spec: self.spec.clone(),
            version: 0,
            next_row: 0,
            live: RowSet::default(),
            buried: RowSet::default(),
            parts: Vec::new(),
            tail_bytes: 0,
            holds: self.holds.clone(),
            history: None,
            keys: self.keys.detached(),
            codec: self.codec.clone(),
            segments: self.segments.clone(),
        }
    }
}

impl fmt::Debug for TableWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TableWriter({} rows for {})", self.rows, self.table.spec.name)
    }
}

/// Changes ready for [`Commit::write`](crate::Commit::write). Dropping them deletes their files.
pub struct StagedChanges {
    pub(crate) table: TableId,
    pub(crate) spec: Arc<TableSpec>,
    rows: u64,
    pub(crate) intent: Intent,
    pub(crate) contents: Vec<Content>,
    pub(crate) resources: Resources,
}

impl StagedChanges {
    /// The number of rows written, which leaves out those removed by number.
    pub fn rows(&self) -> u64 {
        self.rows
    }
}

impl fmt::Debug for StagedChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StagedChanges({} rows for {})", self.rows, self.spec.name)
    }
}
