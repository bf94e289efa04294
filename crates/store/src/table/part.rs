//! A table's rows are stored in parts: batches that still live in the log, and files.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::file::{FileRef, OpenFiles, TableFile};
use super::{Table, TableSpec, flat};
use crate::Result;
use crate::codec::Codec;
use crate::envelope::Payload;
use crate::rows::{batch_bytes, batch_of};
use crate::spec::BLOCK_ROWS;
use crate::topic::PIECE_OVERHEAD;

/// This many fresh parts of about one size are joined, so that a scan meets few.
const JOIN_FAN_IN: usize = 16;

/// A part as the log stores it. Its rows are numbered from a base that is stored beside it.
#[derive(Serialize, Deserialize)]
pub(crate) enum Content {
    Inline {
        columns: u32,
        data: Payload,
        /// Saves decoding what this process has just encoded.
        #[serde(skip)]
        decoded: Option<RecordBatch>,
    },
    File(FileRef),
}

impl Content {
    pub fn inline(codec: &Codec, batch: RecordBatch) -> Result<Self> {
        let data = Payload(Bytes::from(match flat::can_hold(batch.schema_ref().fields()) {
            true => flat::encode(&batch),
            false => {
                codec.whole_block(batch.num_columns(), false)?.encode(batch.columns())?.concat()
            }
        }));
        let columns = batch.num_columns() as u32;
        // Arrays that are slices of larger ones must not stay in the tail.
        let is_tight =
            batch.get_array_memory_size() <= 2 * data.0.len() + 2048 * batch.num_columns();
        Ok(Self::Inline { columns, data, decoded: is_tight.then_some(batch) })
    }

    pub fn log_bytes(&self) -> u64 {
        match self {
            Self::Inline { data, .. } => data.0.len() as u64,
            Self::File(_) => 64,
        }
    }
}

pub(crate) struct Part {
    /// The numbers of its rows lie here. A file need not have them all.
    pub span: Range<u64>,
    /// The number of rows stored, live or not.
    pub rows: u64,
    /// The size of their values in memory.
    pub bytes: u64,
    pub body: Body,
}

pub(crate) enum Body {
    /// It lacks the columns that were added after it was staged.
    Fresh(RecordBatch),
    File(Arc<TableFile>),
}

impl Part {
    pub fn restore(
        table: &Table,
        base: u64,
        content: Content,
        files: &mut OpenFiles,
    ) -> Result<Self> {
        Ok(match content {
            Content::Inline { decoded: Some(batch), .. } => Self::fresh(base, batch),
            Content::Inline { columns, data, .. } => {
                Self::fresh(base, decode(&table.spec, &table.codec, columns as usize, data)?)
            }
            Content::File(file) => Self {
                span: base + file.span.start..base + file.span.end,
                rows: file.rows,
                bytes: file.bytes,
                body: Body::File(files.open(file, base, &table.segments)),
            },
        })
    }

    pub fn store(&self, codec: &Codec) -> Result<(u64, Content)> {
        Ok(match &self.body {
            Body::Fresh(batch) => (self.span.start, Content::inline(codec, batch.clone())?),
            Body::File(file) => (file.base, Content::File(file.stored.clone())),
        })
    }

    fn fresh(first_row: u64, batch: RecordBatch) -> Self {
        let rows = batch.num_rows() as u64;
        let bytes = batch_bytes(&batch, 0..batch.num_rows());
        Self { span: first_row..first_row + rows, rows, bytes, body: Body::Fresh(batch) }
    }

    pub fn file(&self) -> Option<&Arc<TableFile>> {
        if let Body::File(file) = &self.body { Some(file) } else { None }
    }

    fn batch(&self) -> Option<&RecordBatch> {
        if let Body::Fresh(batch) = &self.body { Some(batch) } else { None }
    }

    pub fn tail_bytes(&self) -> u64 {
        self.batch().map_or(0, |_| self.bytes + PIECE_OVERHEAD)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.file().map_or(self.bytes, |file| file.stored.trailer.end)
    }

    /// The rows of a fresh part that lie in `span`, if it has any.
    pub fn clipped(&self, span: Range<u64>) -> Option<Self> {
        let (start, end) = (span.start.max(self.span.start), span.end.min(self.span.end));
        let batch = self.batch().filter(|_| start < end)?;
        Some(Self::fresh(
            start,
            batch.slice((start - self.span.start) as usize, (end - start) as usize),
        ))
    }
}

fn decode(spec: &TableSpec, codec: &Codec, width: usize, data: Payload) -> Result<RecordBatch> {
    let columns = match &spec.schema.fields()[..width] {
        fields if flat::can_hold(fields) => flat::decode(fields, &data.0)?,
        _ => codec.whole_block(width, false)?.decode(data.0, None)?,
    };
    let schema = match width == spec.schema.fields().len() {
        true => spec.schema.clone(),
        false => Arc::new(spec.schema.project(&(0..width).collect::<Vec<_>>())?),
    };
    let rows = columns[0].len();
    batch_of(&schema, columns, rows)
}

/// One part for the last few of `parts`, and how many those are, if it is time to join them. No
/// part may be most of the join, so a row is copied a logarithmic number of times.
pub(super) fn join_last(parts: &[Arc<Part>]) -> Option<(usize, Part)> {
    let last = parts.last()?.batch()?;
    let is_small = |part: &&Arc<Part>| {
        part.rows < BLOCK_ROWS as u64 / 16
            && part.batch().is_some_and(|batch| batch.num_columns() == last.num_columns())
    };
    let mut run = &parts[parts.len() - parts.iter().rev().take_while(is_small).count()..];
    let mut rows: u64 = run.iter().map(|part| part.rows).sum();
    while run.len() >= JOIN_FAN_IN && 4 * run[0].rows > rows {
        rows -= run[0].rows;
        run = &run[1..];
    }
    let span = run.first()?.span.start..run.last()?.span.end;
    if run.len() < JOIN_FAN_IN || span.end - span.start != rows {
        return None;
    }
    let joined = concat_batches(last.schema_ref(), run.iter().filter_map(|part| part.batch()));
    Some((run.len(), Part::fresh(span.start, joined.ok()?)))
}
