//! One shard's rows by key, with timers and with a log of what the next checkpoint must add.

use std::any::Any;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Deref;
use std::sync::Arc;

use datafusion::error::Result;
use hashbrown::hash_table::OccupiedEntry;
use hashbrown::{DefaultHashBuilder, HashMap, HashTable};

use super::log::{Log, Record};
use super::{Bag, Cell, Delta, Entry, Layout};
use crate::operators::aggregate::Run;

/// Only the end of the input passes this time.
pub(crate) const LAST_MOMENT: i64 = i64::MAX - 1;
const NEVER: i64 = i64::MAX;

type Note = Box<dyn Any + Send + Sync>;

#[derive(Debug)]
struct Group {
    key: Arc<[u8]>,
    bag: Bag,
    timer: i64,
}

impl Group {
    fn size(&self) -> usize {
        size_of::<Self>() + 2 * size_of::<usize>() + self.key.len()
    }
}

#[derive(Debug)]
pub(crate) struct Ledger {
    groups: HashTable<Group>,
    hasher: DefaultHashBuilder,
    books: Books,
}

/// All that changes with a group.
#[derive(Debug)]
struct Books {
    layout: Arc<Layout>,
    /// A key counts only at the time that its group names. Timers are not checkpointed, and may
    /// go off early. Keys are not listed under [`LAST_MOMENT`], where they would pile up.
    timers: BTreeMap<i64, Vec<Arc<[u8]>>>,
    /// What a logic has worked out from the rows of some keys, with its size. It is not
    /// checkpointed, and goes with the key's last row.
    notes: HashMap<Arc<[u8]>, (Note, usize)>,
    log: Log,
    rows: usize,
    bytes: usize,
}

impl Ledger {
    pub(super) fn new(layout: Arc<Layout>) -> Self {
        let books = Books {
            layout,
            timers: BTreeMap::new(),
            notes: HashMap::new(),
            log: Log::default(),
            rows: 0,
            bytes: 0,
        };
        Self { groups: HashTable::new(), hasher: DefaultHashBuilder::default(), books }
    }

    /// The ledger that these deltas, as a checkpoint holds them, add up to.
    pub(super) fn restore(layout: Arc<Layout>, runs: &[Arc<Run>]) -> Result<Self> {
        let mut ledger = Self::new(Arc::clone(&layout));
        for run in runs {
            Delta::read(&layout, &run.rows, |key, entry, cell| ledger.edit(key).set(&entry, cell))?;
        }
        // Rows that came and went have left timers.
        ledger.books.timers.clear();
        for group in &mut ledger.groups {
            group.timer = NEVER;
            ledger.books.wake_for_first(group);
        }
        ledger.books.log = Log::restored(runs);
        Ok(ledger)
    }

    pub(crate) fn layout(&self) -> &Arc<Layout> {
        &self.books.layout
    }

    pub(super) fn bytes(&self) -> usize {
        self.books.bytes + self.books.log.bytes()
    }

    pub(super) fn rows(&self) -> usize {
        self.books.rows
    }

    /// In no order.
    pub(super) fn keys(&self) -> impl Iterator<Item = &Arc<[u8]>> {
        self.groups.iter().map(|group| &group.key)
    }

    pub(crate) fn get(&self, key: &[u8]) -> &Bag {
        static EMPTY: Bag = Bag::new();
        let group = self.groups.find(self.hasher.hash_one(key), |group| *group.key == *key);
        group.map_or(&EMPTY, |group| &group.bag)
    }

    pub(crate) fn edit(&mut self, key: &[u8]) -> Editor<'_> {
        let hash = |key: &[u8]| self.hasher.hash_one(key);
        let slot =
            self.groups.entry(hash(key), |group| *group.key == *key, |group| hash(&group.key));
        let group = slot.or_insert_with(|| {
            let group = Group { key: key.into(), bag: Bag::new(), timer: NEVER };
            self.books.bytes += group.size();
            group
        });
        Editor { group: Some(group), books: &mut self.books }
    }

    /// No key falls due before this.
    pub(super) fn first_timer(&self) -> Option<i64> {
        self.books.timers.keys().next().copied()
    }

    /// The keys whose timers `watermark` has passed, in order. Each needs a new timer if it
    /// keeps rows that will fall due.
    pub(crate) fn take_due(&mut self, watermark: i64) -> Vec<Arc<[u8]>> {
        let mut due = Vec::new();
        while let Some(timer) = self.books.timers.first_entry().filter(|at| *at.key() < watermark) {
            let (time, mut keys) = timer.remove_entry();
            if time == LAST_MOMENT {
                keys.extend(self.keys().cloned());
            }
            for key in keys {
                let hash = self.hasher.hash_one(&*key);
                let group = self.groups.find_mut(hash, |group| group.key == key);
                if let Some(group) = group.filter(|group| group.timer == time) {
                    group.timer = NEVER;
                    due.push(key);
                }
            }
        }
        due.sort_unstable();
        due
    }

    /// Removes the rows whose lifetime `watermark` has passed, and returns them with their keys.
    pub(crate) fn expire(&mut self, watermark: i64) -> Vec<(Arc<[u8]>, Entry, Cell)> {
        let lifetime = self.books.layout.lifetime.unwrap_or_default();
        let passed = crate::windows::shift_watermark(watermark, lifetime.saturating_neg());
        let mut expired = Vec::new();
        for key in self.take_due(watermark) {
            let mut group = self.edit(&key);
            for (entry, cell) in group.before(passed).into_vec() {
                group.remove(&entry);
                expired.push((Arc::clone(&key), entry, cell));
            }
            group.wake_for_first();
        }
        if self.groups.capacity() > 4 * self.groups.len().max(1 << 14) {
            self.groups.shrink_to_fit(|group| self.hasher.hash_one(&*group.key));
        }
        expired
    }

    /// The deltas that add up to the ledger. With `whole`, none relies on an earlier checkpoint.
    pub(super) fn snapshot(&mut self, whole: bool) -> Vec<Arc<Delta>> {
        let records = self.groups.iter().flat_map(|group| {
            let record = |(entry, cell): (&Entry, _)| (Arc::clone(&group.key), entry.clone(), cell);
            group.bag.iter().map(record)
        });
        if whole {
            self.books.log = Log::default();
        }
        self.books.log.cut(&self.books.layout, records)
    }
}

impl Books {
    fn wake(&mut self, group: &mut Group, time: i64) {
        let time = time.min(LAST_MOMENT);
        if time < group.timer {
            group.timer = time;
            let keys = self.timers.entry(time).or_default();
            keys.extend((time < LAST_MOMENT).then(|| Arc::clone(&group.key)));
        }
    }

    fn take_note(&mut self, key: &[u8]) -> Option<Note> {
        let (note, bytes) = (!self.notes.is_empty()).then(|| self.notes.remove(key))??;
        self.bytes -= bytes;
        Some(note)
    }

    fn wake_for_first(&mut self, group: &mut Group) {
        if let Some((lifetime, (first, _))) = self.layout.lifetime.zip(group.bag.first()) {
            self.wake(group, first.time.saturating_add(lifetime));
        }
    }
}

/// Changes the rows of one key. A key without rows is forgotten.
pub(crate) struct Editor<'a> {
    /// Taken when the editor is dropped.
    group: Option<OccupiedEntry<'a, Group>>,
    books: &'a mut Books,
}

impl Editor<'_> {
    fn parts(&mut self) -> (&mut Group, &mut Books) {
        (self.group.as_mut().expect("the editor is in use").get_mut(), self.books)
    }

    /// Gives a row the cell that `change` makes of the one that it has. Returns both. A new row
    /// sets a timer for the end of its lifetime.
    pub(crate) fn update(&mut self, entry: &Entry, change: impl Fn(Cell) -> Cell) -> (Cell, Cell) {
        let (group, books) = self.parts();
        let (old, new) = group.bag.update(entry, change);
        if old == new {
            return (old, new);
        }
        if old.weight == 0 {
            (books.rows, books.bytes) = (books.rows + 1, books.bytes + entry.size());
            if let Some(lifetime) = books.layout.lifetime {
                books.wake(group, entry.time.saturating_add(lifetime));
            }
        } else if new.weight == 0 {
            (books.rows, books.bytes) = (books.rows - 1, books.bytes - entry.size());
        }
        books.log.push(books.rows, || -> Record { (Arc::clone(&group.key), entry.clone(), new) });
        (old, new)
    }

    pub(crate) fn set(&mut self, entry: &Entry, cell: Cell) {
        self.update(entry, |_| cell);
    }

    pub(crate) fn remove(&mut self, entry: &Entry) {
        self.set(entry, Cell::default());
    }

    /// Returns the weight that was added. A row that `STATE_TTL` has removed cannot be retracted.
    pub(crate) fn add(&mut self, entry: &Entry, weight: i64) -> i64 {
        let (old, new) = self.update(entry, |cell| Cell { weight: cell.weight + weight, ..cell });
        new.weight - old.weight
    }

    /// Removes all rows, and returns them.
    pub(crate) fn clear(&mut self) -> Vec<(Entry, Cell)> {
        let rows = self.iter().into_vec();
        rows.iter().rev().for_each(|(entry, _)| self.remove(entry));
        rows
    }

    /// Takes what [`leave_note`](Self::leave_note) was given, if it is still there.
    pub(crate) fn take_note<T: Any>(&mut self) -> Option<T> {
        let (group, books) = self.parts();
        books.take_note(&group.key)?.downcast().ok().map(|note| *note)
    }

    /// Keeps, for a key that has no note, something that can be worked out again from its rows.
    pub(crate) fn leave_note<T: Any + Send + Sync>(&mut self, note: T, bytes: usize) {
        let (group, books) = self.parts();
        books.bytes += bytes;
        books.notes.insert(Arc::clone(&group.key), (Box::new(note), bytes));
    }

    /// Makes the key due, at the latest, once the watermark has passed `time`.
    pub(crate) fn wake(&mut self, time: i64) {
        let (group, books) = self.parts();
        books.wake(group, time);
    }

    /// Makes the key due at the end of its first row's lifetime.
    pub(crate) fn wake_for_first(&mut self) {
        let (group, books) = self.parts();
        books.wake_for_first(group);
    }
}

impl Deref for Editor<'_> {
    type Target = Bag;

    fn deref(&self) -> &Bag {
        &self.group.as_ref().expect("the editor is in use").get().bag
    }
}

impl Drop for Editor<'_> {
    fn drop(&mut self) {
        if let Some(group) = self.group.take_if(|group| group.get().bag.is_empty()) {
            self.books.take_note(&group.get().key);
            self.books.bytes -= group.remove().0.size();
        }
    }
}
