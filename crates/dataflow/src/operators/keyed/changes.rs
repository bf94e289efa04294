//! The input of a keyed operator, on its way to a shard and once it is there.

use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, UInt16Array, UInt32Array,
};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt16Type};
use datafusion::error::Result;
use hashbrown::HashMap;

use super::{Codec, Entry};
use crate::Chunk;
use crate::arrays::batch_of;
use crate::exchange::key_groups;

/// Rows in the form that ledgers hold them in.
#[derive(Debug)]
pub(crate) struct Encoded {
    pub key_groups: UInt16Array,
    pub keys: BinaryArray,
    pub times: Int64Array,
    pub tags: Int64Array,
    pub orders: BinaryArray,
    pub values: BinaryArray,
    pub weights: Option<Int64Array>,
}

impl Encoded {
    /// Rows that have only a key, bit for bit, and a time.
    pub(crate) fn of_keys(codec: &Codec, keys: &[ArrayRef], times: Int64Array) -> Result<Self> {
        let rows = times.len();
        let nothing = codec.encode(&[], rows)?;
        Ok(Self {
            key_groups: key_groups(keys, rows)?.into(),
            keys: codec.encode(keys, rows)?,
            times,
            tags: Int64Array::from_value(0, rows),
            orders: nothing.clone(),
            values: nothing,
            weights: None,
        })
    }

    /// Rows with these values, and the keys of the rows at `indexes`.
    pub(super) fn with_values(&self, indexes: &UInt32Array, values: BinaryArray) -> Result<Self> {
        let pick = |array: &dyn Array| take(array, indexes, None);
        Ok(Self {
            key_groups: pick(&self.key_groups)?.as_primitive::<UInt16Type>().clone(),
            keys: pick(&self.keys)?.as_binary().clone(),
            times: Int64Array::from_value(0, indexes.len()),
            tags: Int64Array::from_value(0, indexes.len()),
            orders: pick(&self.orders)?.as_binary().clone(),
            values,
            weights: None,
        })
    }

    pub(super) fn into_chunk(self) -> Result<Chunk> {
        static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
            let bytes = ["key", "order", "value"].map(|name| (name, DataType::Binary));
            let fields =
                bytes.into_iter().chain(["time", "tag"].map(|name| (name, DataType::Int64)));
            let fields = fields.map(|(name, data_type)| Field::new(name, data_type, true));
            Arc::new(Schema::new(fields.collect::<Vec<_>>()))
        });
        let rows = self.keys.len();
        let bytes = [self.keys, self.orders, self.values].map(|part| Arc::new(part) as ArrayRef);
        let numbers = [self.times, self.tags].map(|part| Arc::new(part) as ArrayRef);
        let batch = batch_of(&SCHEMA, bytes.into_iter().chain(numbers).collect(), rows)?;
        Ok(Chunk { weights: self.weights, ..Chunk::new(batch) })
    }
}

/// One row of [`Encoded`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Change<'a> {
    pub key: &'a [u8],
    pub time: Option<i64>,
    pub tag: i64,
    pub order: &'a [u8],
    pub value: &'a [u8],
    pub weight: i64,
}

impl<'a> Change<'a> {
    /// The rows of chunks that [`Encoded::into_chunk`] made, netted if any has weights.
    pub(super) fn all_of(chunks: &'a [Chunk]) -> Vec<Self> {
        let mut changes = Vec::with_capacity(chunks.iter().map(Chunk::len).sum());
        for Chunk { batch, weights, .. } in chunks {
            let [keys, orders, values] = [0, 1, 2].map(|at| batch.column(at).as_binary::<i32>());
            let [times, tags] = [3, 4].map(|at| batch.column(at).as_primitive::<Int64Type>());
            changes.extend(times.iter().enumerate().map(|(row, time)| Self {
                key: keys.value(row),
                time,
                tag: tags.value(row),
                order: orders.value(row),
                value: values.value(row),
                weight: weights.as_ref().map_or(1, |weights| weights.value(row)),
            }));
        }
        if chunks.iter().all(|chunk| chunk.weights.is_none()) {
            return changes;
        }
        let mut net = Net::default();
        for Self { key, time, tag, order, value, weight } in changes {
            net.add((key, time, tag, order, value), weight);
        }
        let change = |((key, time, tag, order, value), weight)| Self {
            key,
            time,
            tag,
            order,
            value,
            weight,
        };
        net.finish().into_iter().map(change).collect()
    }

    pub(crate) fn entry(&self, time: i64, arrival: u64) -> Entry {
        Entry::new(time, self.order, arrival, self.value)
    }
}

/// Numbers distinct items in order of appearance.
pub(crate) struct Numbering<T> {
    numbers: HashMap<T, usize>,
    pub items: Vec<T>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { numbers: HashMap::new(), items: Vec::new() }
    }
}

impl<T: Hash + Eq + Clone> Numbering<T> {
    pub(crate) fn of(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}

/// Adds up the weights of equal items, and keeps their order of appearance.
pub(crate) struct Net<T> {
    numbering: Numbering<T>,
    weights: Vec<i64>,
}

impl<T> Default for Net<T> {
    fn default() -> Self {
        Self { numbering: Numbering::default(), weights: Vec::new() }
    }
}

impl<T: Hash + Eq + Clone> Net<T> {
    pub(crate) fn add(&mut self, item: T, weight: i64) {
        match self.weights.get_mut(self.numbering.of(item)) {
            Some(sum) => *sum += weight,
            None => self.weights.push(weight),
        }
    }

    /// Those that did not cancel out.
    pub(crate) fn finish(self) -> Vec<(T, i64)> {
        let weighted = self.numbering.items.into_iter().zip(self.weights);
        weighted.filter(|(_, weight)| *weight != 0).collect()
    }
}

/// The indexes of `groups`, each below `total`, by group and then in order; and where each group
/// starts among them, followed by their end.
pub(super) fn gather(groups: &[usize], total: usize) -> (Vec<u32>, Vec<usize>) {
    let mut starts = vec![0; total + 1];
    groups.iter().for_each(|&group| starts[group + 1] += 1);
    (0..total).for_each(|group| starts[group + 1] += starts[group]);
    let (mut next, mut rows) = (starts.clone(), vec![0; groups.len()]);
    for (row, &group) in groups.iter().enumerate() {
        rows[next[group]] = row as u32;
        next[group] += 1;
    }
    (rows, starts)
}

/// Calls `take` with each key and its changes, in order.
pub(crate) fn by_key<'a>(changes: &[Change<'a>], mut take: impl FnMut(&'a [u8], &[Change<'a>])) {
    let mut keys = Numbering::default();
    let groups: Vec<_> = changes.iter().map(|change| keys.of(change.key)).collect();
    let (rows, starts) = gather(&groups, keys.items.len());
    let gathered: Vec<_> = rows.into_iter().map(|row| changes[row as usize]).collect();
    for (key, bounds) in keys.items.into_iter().zip(starts.windows(2)) {
        take(key, &gathered[bounds[0]..bounds[1]]);
    }
}
