//! What checkpoints hold of a ledger: deltas, each of which sets the cells of some rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::error::Result;
use hashbrown::HashSet;
use parking_lot::Mutex;

use super::{Cell, Entry, Layout};
use crate::arrays::batch_of;
use crate::operators::aggregate::Run;

/// A key, one of its rows, and that row's cell from then on.
pub(super) type Record = (Arc<[u8]>, Entry, Cell);

const DELTA_ROWS: usize = 1 << 16;
const DELTA_BYTES: usize = 64 << 20;
/// A ledger is written whole again once this many checkpoints have added to it.
const MOST_ADDITIONS: usize = 256;
/// The columns after those of the layout.
const NUMBERS: [&str; 4] = ["time", "arrival", "weight", "tag"];

/// Records that are turned into columns when a checkpoint is written, off the query's path.
#[derive(Debug)]
pub(crate) struct Delta {
    /// From the same series as the ids of runs.
    pub id: u64,

    /// Let go of once a checkpoint has it.
    content: Mutex<Option<(Arc<Layout>, Vec<Record>)>>,
}

impl Delta {
    pub(super) fn schema(layout: &Layout) -> SchemaRef {
        let parts = [&layout.key, &layout.order, &layout.value];
        let types = parts.iter().flat_map(|part| part.schema().fields().iter());
        let types = types.map(|field| field.data_type().clone()).enumerate();
        let fields = types.map(|(index, data_type)| Field::new(index.to_string(), data_type, true));
        let numbers = NUMBERS.map(|name| Field::new(name, DataType::Int64, true));
        Arc::new(Schema::new(fields.chain(numbers).collect::<Vec<_>>()))
    }

    /// The last record of each row, unless the delta has been [released](Self::release).
    pub(crate) fn to_batch(&self) -> Result<Option<RecordBatch>> {
        let Some((layout, records)) = &*self.content.lock() else { return Ok(None) };
        let mut seen = HashSet::with_capacity(records.len());
        let last: Vec<_> =
            records.iter().rev().filter(|(key, entry, _)| seen.insert((key, entry))).collect();
        let mut columns = layout.key.columns(last.iter().map(|(key, ..)| &**key))?;
        columns.extend(layout.order.columns(last.iter().map(|(_, entry, _)| entry.order()))?);
        columns.extend(layout.value.columns(last.iter().map(|(_, entry, _)| entry.value()))?);
        columns.extend((0..NUMBERS.len()).map(|number| {
            let of = |(_, entry, cell): &&Record| {
                [entry.time, entry.arrival as i64, cell.weight, cell.tag][number]
            };
            Arc::new(Int64Array::from_iter_values(last.iter().map(of))) as ArrayRef
        }));
        batch_of(&Self::schema(layout), columns, last.len()).map(Some)
    }

    pub(crate) fn release(&self) {
        *self.content.lock() = None;
    }

    /// Calls `take` with each record of what [`to_batch`](Self::to_batch) gave.
    pub(super) fn read(
        layout: &Layout,
        batch: &RecordBatch,
        mut take: impl FnMut(&[u8], Entry, Cell),
    ) -> Result<()> {
        let (mut rest, rows) = (batch.columns(), batch.num_rows());
        let [keys, orders, values] = [&layout.key, &layout.order, &layout.value].map(|part| {
            let columns;
            (columns, rest) = rest.split_at(part.width());
            part.encode(columns, rows)
        });
        let (keys, orders, values) = (keys?, orders?, values?);
        let numbers = [0, 1, 2, 3].map(|at| rest[at].as_primitive::<Int64Type>());
        for row in 0..rows {
            let [time, arrival, weight, tag] = numbers.map(|numbers| numbers.value(row));
            let entry = Entry::new(time, orders.value(row), arrival as u64, values.value(row));
            take(keys.value(row), entry, Cell { weight, tag });
        }
        Ok(())
    }
}

/// While it has no deltas it records nothing, as the next checkpoint takes the whole ledger.
#[derive(Debug, Default)]
pub(super) struct Log {
    deltas: Vec<Arc<Delta>>,
    delta_rows: usize,
    additions: usize,
    fresh: Vec<Record>,
}

impl Log {
    pub(super) fn restored(runs: &[Arc<Run>]) -> Self {
        let stored = |run: &Arc<Run>| Arc::new(Delta { id: run.id, content: Mutex::new(None) });
        let deltas: Vec<_> = runs.iter().map(stored).collect();
        let delta_rows = runs.iter().map(|run| run.rows.num_rows()).sum::<usize>();
        let additions = deltas.len().saturating_sub(delta_rows / DELTA_ROWS);
        Self { deltas, delta_rows, additions, fresh: Vec::new() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.fresh.capacity() * size_of::<Record>()
    }

    /// Starting over at twice the ledger's `rows` keeps the bytes written in proportion to the
    /// changes, and those restored in proportion to the state.
    pub(super) fn push(&mut self, rows: usize, record: impl FnOnce() -> Record) {
        if self.deltas.is_empty() {
            return;
        }
        self.fresh.push(record());
        if self.delta_rows + self.fresh.len() > 2 * rows || self.additions >= MOST_ADDITIONS {
            *self = Self::default();
        }
    }

    /// The deltas for a checkpoint. `whole` gives the ledger's rows.
    pub(super) fn cut(
        &mut self,
        layout: &Arc<Layout>,
        whole: impl Iterator<Item = Record>,
    ) -> Vec<Arc<Delta>> {
        let fresh =
            if self.deltas.is_empty() { whole.collect() } else { std::mem::take(&mut self.fresh) };
        self.delta_rows += fresh.len();
        self.additions += usize::from(!fresh.is_empty());
        let mut fresh = fresh.into_iter().peekable();
        while fresh.peek().is_some() {
            let (mut records, mut bytes) = (Vec::new(), 0);
            while let Some(record) =
                fresh.next_if(|_| records.len() < DELTA_ROWS && bytes < DELTA_BYTES)
            {
                bytes += record.0.len() + record.1.size();
                records.push(record);
            }

            let content = Mutex::new(Some((Arc::clone(layout), records)));
            self.deltas.push(Arc::new(Delta { id: Run::new_id(), content }));
        }
        self.deltas.clone()
    }
}
