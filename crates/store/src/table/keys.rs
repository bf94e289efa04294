//! The index from primary keys to rows. It lives in memory, and is read from the rows on first use.
//!
//! Commits change it as they are validated, so it is ahead of every snapshot. The rows that it
//! lets go of are noted in a chain, in which each snapshot has a place. A key's row in a snapshot
//! is therefore in the index, or in the chain after that place.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::UInt64Type;
use arrow::row::{RowConverter, SortField};
use hashbrown::hash_table::Entry as Slot;
use hashbrown::{HashMap, HashSet, HashTable};
use parking_lot::{Mutex, RwLock};
use twox_hash::XxHash3_64;

use super::{Action, Intent, Outcome, Table, TableSpec};
use crate::{Result, canonical_floats};

/// A key's 128-bit hash, under seeds that differ in each process. It stands for the key.
pub(crate) type Fingerprint = [u64; 2];

/// Growing one shard holds up commits for less time than growing one table would.
const SHARDS: usize = 64;
/// Set in an entry's row if that row is buried.
const BURIED: u64 = 1 << 63;

#[derive(Clone, Copy)]
struct Entry {
    key: Fingerprint,
    row: u64,
}

/// A snapshot's view of its table's index.
#[derive(Clone)]
pub(crate) struct Keys {
    index: Arc<Index>,
    place: Arc<Link>,
}

#[derive(Default)]
struct Index {
    map: OnceLock<RwLock<Map>>,
    loading: Mutex<()>,
    converter: OnceLock<Result<RowConverter>>,
}

struct Map {
    shards: Vec<HashTable<Entry>>,
    /// By row, for those that have one.
    sequences: HashMap<u64, Box<[u8]>>,
    last: Arc<Link>,
}

/// The entries that the next write displaced, and the link after it.
#[derive(Default)]
struct Link(OnceLock<(Vec<Entry>, Arc<Link>)>);

impl Drop for Link {
    /// Without recursion, as the chain may be long.
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some(mut link) = next.and_then(|(_, link)| Arc::into_inner(link)) {
            next = link.0.take();
        }
    }
}

impl Map {
    fn new(last: Arc<Link>, keys: usize) -> Self {
        let shards = (0..SHARDS).map(|_| HashTable::with_capacity(keys / SHARDS)).collect();
        Self { shards, sequences: HashMap::new(), last }
    }

    fn slot(&mut self, key: Fingerprint) -> Slot<'_, Entry> {
        self.shards[key[1] as usize % SHARDS].entry(
            key[0],
            |entry| entry.key == key,
            |entry| entry.key[0],
        )
    }

    fn get(&self, key: Fingerprint) -> Option<Entry> {
        self.shards[key[1] as usize % SHARDS].find(key[0], |entry| entry.key == key).copied()
    }

    fn set(&mut self, entry: Entry) {
        self.slot(entry.key).insert(entry);
    }

    fn remove(&mut self, key: Fingerprint) -> Option<Entry> {
        match self.slot(key) {
            Slot::Occupied(slot) => Some(slot.remove().0),
            Slot::Vacant(_) => None,
        }
    }
}

/// A write that the index has taken. It must be [settled](Self::settle) or [undone](Self::undo).
pub(crate) struct Applied {
    /// The view of the snapshot that the write makes.
    pub keys: Keys,
    /// The rows, counted from the write's first, that insert a key which is there.
    pub duplicates: Vec<u64>,
    /// Where the displaced entries are noted, if there are any.
    displaced: Option<Arc<Link>>,
    intent: Arc<Intent>,
    first_row: u64,
}

impl Keys {
    pub fn unloaded() -> Self {
        Self { index: Arc::default(), place: Arc::default() }
    }

    /// The index of a table that has no rows.
    pub fn empty() -> Self {
        let keys = Self::unloaded();
        keys.index.map.get_or_init(|| RwLock::new(Map::new(keys.place.clone(), 0)));
        keys
    }

    /// The same index, in a view that keeps no displaced entry alive, and so cannot find rows.
    pub(super) fn detached(&self) -> Self {
        Self { index: self.index.clone(), place: Arc::default() }
    }

    pub fn is_loaded(&self) -> bool {
        self.index.map.get().is_some()
    }

    /// Writers load the index first, so every snapshot that has it unloaded has the same rows.
    pub(super) fn load(&self, table: &Table) -> Result<()> {
        let _loading = self.index.loading.lock();
        if self.is_loaded() {
            return Ok(());
        }
        let spec = &table.spec;
        let mut rows = table.live.clone();
        rows.add(&table.buried);
        let mut map = Map::new(self.place.clone(), rows.len() as usize);
        let columns = [table.row_number_column()].into_iter().chain(spec.key.iter().copied());
        let columns: Vec<_> = columns.chain(spec.sequence_column).collect();
        for slice in table.slices(&rows)? {
            for batch in table.read(&slice, &columns)? {
                let numbers = batch.column(0).as_primitive::<UInt64Type>().values();
                let (keys, sequences) = batch.columns()[1..].split_at(spec.key.len());
                for (key, &row) in self.fingerprints(spec, keys)?.into_iter().zip(numbers) {
                    map.set(Entry {
                        key,
                        row: if table.buried.contains(row) { row | BURIED } else { row },
                    });
                }
                let sequences = sequences.iter().flat_map(|values| values.as_binary::<i32>());
                let sequences = numbers.iter().zip(sequences);
                map.sequences
                    .extend(sequences.filter_map(|(row, value)| Some((*row, value?.into()))));
            }
        }
        self.index.map.get_or_init(|| RwLock::new(map));
        Ok(())
    }

    /// `columns` are those of the key, in its order.
    pub(super) fn fingerprints(
        &self,
        spec: &TableSpec,
        columns: &[ArrayRef],
    ) -> Result<Vec<Fingerprint>> {
        static SEEDS: OnceLock<[u64; 2]> = OnceLock::new();
        let seeds = SEEDS.get_or_init(|| [0, 1].map(|index| RandomState::new().hash_one(index)));
        let converter = self.index.converter.get_or_init(|| {
            let types =
                spec.key.iter().map(|&column| spec.schema.field(column).data_type().clone());
            Ok(RowConverter::new(types.map(SortField::new).collect())?)
        });
        let columns: Vec<_> = columns.iter().map(canonical_floats).collect();
        let rows = converter.as_ref().map_err(Clone::clone)?.convert_columns(&columns)?;
        let hash = |key: &[u8]| seeds.map(|seed| XxHash3_64::oneshot_with_seed(seed, key));
        Ok(rows.iter().map(|row| hash(row.data())).collect())
    }

    /// Rows that have had one of `keys`, among which are all that have one in the snapshot.
    pub(super) fn candidates(&self, keys: &[Fingerprint]) -> Vec<u64> {
        let Some(map) = self.index.map.get() else { return Vec::new() };
        let mut found: Vec<_> = {
            let map = map.read();
            keys.iter().filter_map(|key| map.get(*key)).collect()
        };
        // After the index, so that an entry that moves from there to the chain is not missed.
        let (mut link, mut wanted) = (&self.place, None);
        while let Some((displaced, next)) = link.0.get() {
            let wanted = wanted.get_or_insert_with(|| keys.iter().collect::<HashSet<_>>());
            found.extend(displaced.iter().filter(|entry| wanted.contains(&entry.key)));
            link = next;
        }
        found.into_iter().map(|entry| entry.row).filter(|row| row & BURIED == 0).collect()
    }

    /// Takes a write whose rows are numbered from `first_row`, and completes its `outcome`.
    /// `None` if the index is not loaded.
    pub fn apply(
        &self,
        intent: &Arc<Intent>,
        first_row: u64,
        outcome: &mut Outcome,
    ) -> Option<Applied> {
        let mut map = self.index.map.get()?.write();
        let mut displaced: Vec<_> =
            intent.removed_keys.iter().filter_map(|key| map.remove(*key)).collect();
        let (mut duplicates, mut void, mut buried) = (Vec::new(), Vec::new(), Vec::new());
        let mut sequences = intent.sequences.iter().peekable();
        for ((row, &key), &action) in (first_row..).zip(&intent.keys).zip(&intent.actions) {
            let sequence =
                sequences.next_if(|(at, _)| first_row + at == row).map(|(_, value)| value);
            let is_stale = |value| {
                // To insert a key that is there is an error, however old the row.
                let last =
                    map.get(key).filter(|last| action != Action::Insert || last.row & BURIED != 0);
                last.and_then(|last| map.sequences.get(&(last.row & !BURIED)))
                    .is_some_and(|last| value < last)
            };
            if sequence.is_some_and(is_stale) {
                void.push(row);
                continue;
            }
            let new = match (action, sequence) {
                (Action::Delete, None) => None,
                (Action::Delete, Some(_)) => Some(row | BURIED),
                _ => Some(row),
            };
            match (map.slot(key), new) {
                (Slot::Occupied(old), _)
                    if action == Action::Insert && old.get().row & BURIED == 0 =>
                {
                    duplicates.push(row - first_row);
                    continue;
                }
                (Slot::Occupied(mut old), Some(row)) => {
                    displaced.push(std::mem::replace(old.get_mut(), Entry { key, row }));
                }
                (Slot::Occupied(old), None) => displaced.push(old.remove().0),
                (Slot::Vacant(free), Some(row)) => drop(free.insert(Entry { key, row })),
                (Slot::Vacant(_), None) => {}
            }
            void.extend((action == Action::Delete).then_some(row));
            buried.extend((new == Some(row | BURIED)).then_some(row));
            map.sequences.extend(sequence.map(|value| (row, value.clone())));
        }

        let rows = displaced.iter().map(|entry| entry.row & !BURIED);
        let (own, earlier): (Vec<_>, Vec<_>) = rows.partition(|row| *row >= first_row);
        let own = own.into_iter().collect();
        outcome.removed.add(&earlier.into_iter().collect());
        outcome.buried = buried.into_iter().collect::<super::RowSet>().without(&own);
        outcome.void = void.into_iter().collect();
        outcome.void.add(&own);

        let displaced = (!displaced.is_empty()).then(|| {
            let noted = std::mem::take(&mut map.last);
            noted.0.get_or_init(|| (displaced, map.last.clone()));
            noted
        });
        let keys = Self { index: self.index.clone(), place: map.last.clone() };
        Some(Applied { keys, duplicates, displaced, intent: intent.clone(), first_row })
    }
}

impl Applied {
    fn displaced(&self) -> impl Iterator<Item = &Entry> {
        self.displaced.iter().filter_map(|link| link.0.get()).flat_map(|(entries, _)| entries)
    }

    pub fn settle(self) {
        if let Some(map) = self.keys.index.map.get().filter(|_| self.displaced.is_some()) {
            let sequences = &mut map.write().sequences;
            self.displaced().for_each(|entry| drop(sequences.remove(&(entry.row & !BURIED))));
        }
    }

    /// Later writes must have been undone first.
    pub fn undo(self) {
        let Some(map) = self.keys.index.map.get() else { return };
        let (mut map, is_own) =
            (map.write(), |entry: &Entry| entry.row & !BURIED >= self.first_row);
        for &key in &self.intent.keys {
            if map.get(key).as_ref().is_some_and(is_own) {
                map.remove(key);
            }
        }
        for (at, _) in &self.intent.sequences {
            map.sequences.remove(&(self.first_row + at));
        }
        self.displaced().filter(|entry| !is_own(entry)).for_each(|entry| map.set(*entry));
    }
}
