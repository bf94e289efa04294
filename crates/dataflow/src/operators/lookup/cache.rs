//! A table's rows in memory, by join key. It follows the table by the rows that come and go.

use std::hash::BuildHasher;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::{concat_batches, interleave, take};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use freshetdb_store::{RowSet, Table};
use hashbrown::{DefaultHashBuilder, HashTable};

use super::{Lookup, LookupRows};
use crate::Chunk;
use crate::arrays::{batch_of, evaluate_all};
use crate::error::external;
use crate::operators::apply_all;

/// Stands for no entry.
pub(super) const NONE: u32 = u32::MAX;
/// Batches are joined up to this size, so that a probe gathers from few.
const BATCH_BYTES: usize = 64 << 20;
/// Fewer dead entries than this are not worth reading the table again.
const LEAST_WASTE: usize = 4096;

/// A row's place among those of its key, which are linked in the order of their numbers.
#[derive(Clone, Copy, Debug)]
struct Entry {
    key: u32,
    previous: u32,
    next: u32,
}

#[derive(Debug)]
pub(crate) struct Cache {
    /// The table's rows that have been taken in, whether or not they passed its filters.
    seen: RowSet,
    /// The values of the entries, end to end, and where each batch starts.
    batches: Vec<RecordBatch>,
    starts: Vec<u32>,
    entries: Vec<Entry>,
    /// Each entry's row number, ascending.
    numbers: Vec<u64>,
    dead: usize,
    converter: RowConverter,
    hasher: DefaultHashBuilder,
    /// Each distinct key, its first and last entry, and its index by hash.
    keys: Rows,
    ends: Vec<(u32, u32)>,
    by_hash: HashTable<u32>,
}

impl Cache {
    pub(crate) fn try_new(lookup: &Lookup) -> Result<Self> {
        let converter =
            RowConverter::new(lookup.key_types.iter().cloned().map(SortField::new).collect())?;
        let mut cache = Self {
            seen: RowSet::default(),
            batches: Vec::new(),
            starts: Vec::new(),
            entries: Vec::new(),
            numbers: Vec::new(),
            dead: 0,
            keys: converter.empty_rows(0, 0),
            converter,
            hasher: DefaultHashBuilder::default(),
            ends: Vec::new(),
            by_hash: HashTable::new(),
        };
        if let LookupRows::Constant(rows) = &lookup.rows {
            cache.add(lookup, rows.clone(), &(0..rows.num_rows() as u64).collect::<Vec<_>>())?;
        }
        Ok(cache)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>()
            + self.entries.capacity() * (size_of::<Entry>() + size_of::<u64>())
            + self.keys.size()
            + self.ends.capacity() * size_of::<(u32, u32)>()
            + self.by_hash.allocation_size()
    }

    /// Makes this the cache of `rows`, which are those of a later commit than before.
    pub(crate) fn follow(
        &mut self,
        lookup: &Lookup,
        table: &Table,
        columns: &[usize],
        rows: &RowSet,
    ) -> Result<()> {
        for number in self.seen.without(rows).iter() {
            if let Ok(entry) = self.numbers.binary_search(&number) {
                self.unlink(entry);
            }
        }
        if self.dead >= LEAST_WASTE.max(self.entries.len() / 2) {
            *self = Self::try_new(lookup)?;
        }
        let mut slices = table.slices(&rows.without(&self.seen)).map_err(external)?;
        slices.sort_by_key(|slice| slice.rows().span().start);
        // The partitions of a file overlap in their numbers, so they are put in order together.
        let mut end = 0;
        let groups = slices.chunk_by(|before, slice| {
            end = before.rows().span().end.max(end);
            slice.rows().span().start < end
        });
        for slices in groups {
            let batches = slices.iter().map(|slice| table.read(slice, columns));
            let batches = batches.collect::<Result<Vec<_>, _>>().map_err(external)?.concat();
            let mut chunk = Chunk::new(concat_batches(batches[0].schema_ref(), &batches)?);
            let mut numbers: Vec<_> = slices.iter().flat_map(|slice| slice.rows().iter()).collect();
            if slices.len() > 1 {
                let mut order: Vec<_> = (0..numbers.len() as u32).collect();
                order.sort_by_key(|&row| numbers[row as usize]);
                chunk = chunk.take(&order.into())?;
                numbers.sort_unstable();
            }
            self.add(lookup, chunk.batch, &numbers)?;
        }
        self.seen = rows.clone();
        Ok(())
    }

    fn add(&mut self, lookup: &Lookup, rows: RecordBatch, numbers: &[u64]) -> Result<()> {
        let origins = Some(UInt32Array::from_iter_values(0..rows.num_rows() as u32));
        let Chunk { batch, origins, .. } =
            apply_all(&lookup.transforms, Chunk { origins, ..Chunk::new(rows) })?;
        let first = self.entries.len();
        let entries = u32::try_from(first + batch.num_rows())
            .ok()
            .filter(|&end| end < NONE)
            .map(|end| first as u32..end);
        let entries = entries.ok_or_else(|| {
            exec_datafusion_err!("a table that is looked up has over {NONE} rows")
        })?;
        if entries.is_empty() {
            return Ok(());
        }
        self.numbers.extend(
            origins.iter().flat_map(|rows| rows.values()).map(|&row| numbers[row as usize]),
        );
        for (entry, key) in entries.zip(&self.convert(&evaluate_all(&lookup.keys, &batch)?)?) {
            let (keys, hash) = (&self.keys, |key: &[u8]| self.hasher.hash_one(key));
            let slot = self.by_hash.entry(
                hash(key.data()),
                |&at| keys.row(at as usize) == key,
                |&at| hash(keys.row(at as usize).data()),
            );
            let at = *slot.or_insert(self.ends.len() as u32).get();
            if at as usize == self.ends.len() {
                self.keys.push(key);
                self.ends.push((NONE, NONE));
            }
            let (first, last) = &mut self.ends[at as usize];
            let previous = std::mem::replace(last, entry);
            *self.entries.get_mut(previous as usize).map_or(first, |before| &mut before.next) =
                entry;
            self.entries.push(Entry { key: at, previous, next: NONE });
        }

        self.starts.push(first as u32);
        self.batches.push(batch);
        while let [.., before, last] = &self.batches[..]
            && before.num_rows() <= 2 * last.num_rows()
            && before.get_array_memory_size() + last.get_array_memory_size() <= BATCH_BYTES
        {
            let joined = concat_batches(last.schema_ref(), [before, last])?;
            self.starts.pop();
            self.batches.splice(self.batches.len() - 2.., [joined]);
        }
        Ok(())
    }

    fn unlink(&mut self, entry: usize) {
        let Entry { key, previous, next } = self.entries[entry];
        let (first, last) = &mut self.ends[key as usize];
        *self.entries.get_mut(previous as usize).map_or(first, |before| &mut before.next) = next;
        *self.entries.get_mut(next as usize).map_or(last, |after| &mut after.previous) = previous;
        self.dead += 1;
    }

    fn convert(&self, keys: &[ArrayRef]) -> Result<Rows> {
        let keys: Vec<_> = keys.iter().map(freshetdb_store::canonical_floats).collect();
        Ok(self.converter.convert_columns(&keys)?)
    }

    /// For each row of `keys`, the first entry that has its key, or [`NONE`]. NULL is a value here.
    pub(super) fn first_entries(&self, keys: &[ArrayRef]) -> Result<Vec<u32>> {
        let keys = self.convert(keys)?;
        let found = keys.iter().map(|key| {
            self.by_hash
                .find(self.hasher.hash_one(key.data()), |&at| self.keys.row(at as usize) == key)
        });
        Ok(found.map(|at| at.map_or(NONE, |&at| self.ends[at as usize].0)).collect())
    }

    /// `first`, and the later entries of its key.
    pub(super) fn chain(&self, first: u32) -> impl Iterator<Item = u32> {
        let some = |entry: u32| (entry != NONE).then_some(entry);
        std::iter::successors(some(first), move |&entry| some(self.entries[entry as usize].next))
    }

    /// The entries of all keys.
    pub(super) fn all(&self) -> impl Iterator<Item = u32> {
        self.ends.iter().flat_map(|&(first, _)| self.chain(first))
    }

    /// The values of `entries`, of which there are some.
    pub(super) fn gather(&self, entries: &[u32]) -> Result<RecordBatch> {
        let schema = self.batches[0].schema_ref();
        let columns: Result<Vec<_>, _> = if let [only] = &self.batches[..] {
            let entries = UInt32Array::from(entries.to_vec());
            only.columns().iter().map(|column| take(column, &entries, None)).collect()
        } else {
            let place = |entry: &u32| {
                let batch = self.starts.partition_point(|start| start <= entry) - 1;
                (batch, (entry - self.starts[batch]) as usize)
            };
            let places: Vec<_> = entries.iter().map(place).collect();
            let column = |index| {
                self.batches
                    .iter()
                    .map(|batch| batch.column(index) as &dyn Array)
                    .collect::<Vec<_>>()
            };
            (0..schema.fields().len()).map(|index| interleave(&column(index), &places)).collect()
        };
        batch_of(schema, columns?, entries.len())
    }

    /// The first entry whose only key is NULL.
    pub(super) fn first_null(&self, key: &ArrayRef) -> Result<u32> {
        Ok(self.first_entries(&[new_null_array(key.data_type(), 1)])?[0])
    }
}
