//! Runs the matcher over finite input that comes sorted, one partition after another.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::{HashMap, exec_err};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::{Horizon, Match, Matcher, Partition, RowId, RowStore};
use crate::arrays::nanoseconds;

/// The batches that hold a row which is still needed. Rows are numbered as they come.
struct Batches {
    schema: SchemaRef,
    /// Each with the id after its last row.
    held: VecDeque<(RowId, RecordBatch)>,
    next: RowId,
    memory: MemoryReservation,
}

impl Batches {
    /// A batch's own size, and about that of what the matcher keeps for its rows.
    fn size(batch: &RecordBatch) -> usize {
        batch.get_array_memory_size() + 64 * batch.num_rows()
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        // The sort below may hold all the memory, so the two batches that any input needs are free.
        if self.held.len() >= 2 {
            self.memory.try_grow(Self::size(&batch))?;
        }
        self.next += batch.num_rows() as u64;
        self.held.push_back((self.next, batch));
        Ok(())
    }

    fn release_before(&mut self, row: RowId) {
        while let Some((_, batch)) = self.held.pop_front_if(|(end, _)| *end <= row) {
            self.memory.shrink(Self::size(&batch).min(self.memory.size()));
        }
    }
}

impl RowStore for Batches {
    fn take(&self, column: usize, rows: &[Option<RowId>]) -> Result<ArrayRef> {
        let null = new_null_array(self.schema.field(column).data_type(), 1);
        let (mut arrays, mut slots) = (vec![null.as_ref()], HashMap::new());
        let (mut ids, mut slot) = (0..0, 0);
        let indices = rows.iter().map(|&row| {
            let Some(row) = row else { return (0, 0) };
            if !ids.contains(&row) {
                let (end, batch) = &self.held[self.held.partition_point(|(end, _)| *end <= row)];
                ids = end - batch.num_rows() as u64..*end;
                slot = *slots.entry(*end).or_insert_with(|| {
                    arrays.push(batch.column(column).as_ref());
                    arrays.len() - 1
                });
            }
            (slot, (row - ids.start) as usize)
        });
        let indices: Vec<_> = indices.collect();
        Ok(interleave(&arrays, &indices)?)
    }
}

pub(crate) struct SortedScan {
    matcher: Arc<Matcher>,
    /// `None` once it has ended.
    input: Option<SendableRecordBatchStream>,
    batches: Batches,
    keys: RowConverter,
    /// Those of the latest batch. Only the last can get more rows.
    partitions: Vec<Partition>,
    last_key: Option<OwnedRow>,
    unmeasured: VecDeque<Match>,
}

impl SortedScan {
    pub(crate) fn try_new(
        matcher: Arc<Matcher>,
        input: SendableRecordBatchStream,
        memory: MemoryReservation,
    ) -> Result<Self> {
        let schema = input.schema();
        let keys = schema.fields()[..matcher.shape.keys].iter();
        let keys = keys.map(|field| SortField::new(field.data_type().clone())).collect();
        Ok(Self {
            matcher,
            input: Some(input),
            keys: RowConverter::new(keys)?,
            batches: Batches { schema, held: VecDeque::new(), next: 0, memory },
            partitions: vec![Partition::default()],
            last_key: None,
            unmeasured: VecDeque::new(),
        })
    }

    pub(crate) async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.unmeasured.is_empty() {
            let Some(input) = &mut self.input else { return Ok(None) };
            let batch = input.try_next().await?;
            self.partitions.drain(..self.partitions.len() - 1);
            let open = &mut self.partitions[0];
            open.trim(&self.matcher);
            self.batches.release_before(open.rows.first_id);
            match batch {
                Some(batch) => self.add(batch)?,
                None => self.input = None,
            }
            let open = self.input.as_ref().map(|_| self.partitions.len() - 1);
            let horizon =
                |index| if Some(index) == open { Horizon::From(i64::MIN) } else { Horizon::End };
            self.unmeasured = self.matcher.search(&self.batches, &mut self.partitions, horizon)?;
        }
        let matches = Matcher::next_batch(&mut self.unmeasured);
        self.matcher.measure(&self.batches, &self.partitions, &matches).map(Some)
    }

    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let shape = &self.matcher.shape;
        let times =
            shape.rules.within.map(|_| nanoseconds(batch.column(shape.keys))).transpose()?;
        if times.as_ref().is_some_and(|times| times.null_count() > 0) {
            return exec_err!(
                "the ORDER BY time of a row is NULL, so WITHIN cannot judge it; a WHERE clause \
                 in the input can leave such rows out"
            );
        }
        let keys =
            (shape.keys > 0).then(|| self.keys.convert_columns(&batch.columns()[..shape.keys]));
        let keys = keys.transpose()?;
        let mut last_key = self.last_key.as_ref().map(OwnedRow::row);
        for row in 0..batch.num_rows() {
            let key = keys.as_ref().map(|keys| keys.row(row));
            if std::mem::replace(&mut last_key, key) != key {
                let mut partition = Partition::default();
                partition.number_from(self.batches.next + row as u64);
                self.partitions.push(partition);
            }
            let open = self.partitions.len() - 1;
            let time = times.as_ref().map_or(0, |times| times.value(row));
            self.partitions[open].push(time);
        }
        self.last_key = last_key.map(|key| key.owned());
        self.batches.push(batch)
    }
}
