//! A database on a manual clock, and shorthand for filling and reading it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use bytes::Bytes;
use freshetdb_store::*;
use futures::TryStreamExt;
use futures::executor::block_on;

use crate::faults::Faults;

pub const SECOND: Duration = Duration::from_secs(1);

/// 2024-01-01 00:00:00 UTC.
pub const START: i64 = 1_704_067_200_000_000_000;

/// Options under which nothing happens unless the test asks for it.
pub fn manual() -> StoreOptions {
    StoreOptions { background_maintenance: false, ..StoreOptions::default() }
}

pub fn open(storage: &Storage) -> Result<Store> {
    Store::open(storage.clone(), Arc::new(ManualClock::new(START)), manual())
}

pub struct Db {
    pub store: Store,
    pub storage: Storage,
    pub clock: ManualClock,
    options: StoreOptions,
}

impl Db {
    pub fn memory() -> Self {
        Self::new(Storage::memory(), manual())
    }

    pub fn faulty(options: StoreOptions) -> (Self, Arc<Faults>) {
        let (storage, faults) = Faults::around(&Storage::memory());
        (Self::new(storage, options), faults)
    }

    pub fn local(directory: &Path) -> Self {
        Self::new(Storage::local(directory).unwrap(), manual())
    }

    pub fn new(storage: Storage, options: StoreOptions) -> Self {
        let clock = ManualClock::new(START);
        Self {
            store: Store::open(storage.clone(), Arc::new(clock.clone()), options.clone()).unwrap(),
            storage,
            clock,
            options,
        }
    }

    pub fn reopen(&mut self) {
        self.store.close().unwrap();
        self.open_again();
    }

    pub fn open_again(&mut self) {
        let clock = Arc::new(self.clock.clone());
        self.store = Store::open(self.storage.clone(), clock, self.options.clone()).unwrap();
    }

    pub fn submit(&self, build: impl FnOnce(&mut Commit)) -> PendingCommit {
        let mut commit = Commit::default();
        build(&mut commit);
        self.store.commit(commit)
    }

    pub fn try_commit(&self, build: impl FnOnce(&mut Commit)) -> Result<Receipt> {
        self.submit(build).wait()
    }

    pub fn commit(&self, build: impl FnOnce(&mut Commit)) -> Receipt {
        self.try_commit(build).unwrap()
    }

    pub fn put(&self, key: &str) -> PendingCommit {
        self.submit(|commit| commit.put(key.to_owned(), Bytes::from(key.repeat(3))))
    }

    pub fn create(&self, spec: TopicSpec) -> TopicId {
        let id = self.store.new_id();
        self.commit(|commit| commit.create_topic(id, spec));
        id
    }

    pub fn alter(&self, id: TopicId, change: impl FnOnce(&mut TopicSpec)) -> Result<Receipt> {
        let mut spec = self.topic(id).spec().clone();
        change(&mut spec);
        self.try_commit(|commit| commit.alter_topic(id, spec))
    }

    pub fn topic(&self, id: TopicId) -> Arc<Topic> {
        self.store.topic(id).unwrap()
    }

    pub fn stage(&self, id: TopicId, rows: impl Into<Rows>) -> Staged {
        let mut writer = self.store.writer(&self.topic(id));
        writer.write(rows.into()).unwrap();
        writer.finish().unwrap()
    }

    pub fn append_rows(&self, id: TopicId, rows: impl Into<Rows>) -> Receipt {
        let staged = self.stage(id, rows);
        self.commit(|commit| commit.append(staged))
    }

    pub fn append(&self, id: TopicId, numbers: impl IntoIterator<Item = i64>) -> Receipt {
        self.append_rows(id, events(numbers))
    }

    pub fn numbers(&self, id: TopicId) -> Vec<i64> {
        let topic = self.topic(id);
        numbers(&topic, &all_extents(&topic))
    }

    pub fn segments(&self) -> Vec<String> {
        let listing = self.storage.objects().list(Some(&"segments".into()));
        block_on(listing.map_ok(|meta| meta.location.to_string()).try_collect()).unwrap()
    }
}

/// A topic with a number `n`, and a `text` that is derived from it.
pub fn spec(name: &str, partitions: u32) -> TopicSpec {
    let fields =
        vec![Field::new("n", DataType::Int64, false), Field::new("text", DataType::Utf8, true)];
    TopicSpec { partitions, ..TopicSpec::typed(name, Arc::new(Schema::new(fields))) }
}

pub fn events(numbers: impl IntoIterator<Item = i64>) -> RecordBatch {
    let numbers = Int64Array::from_iter_values(numbers);
    let text = |n: &i64| (n % 10 != 9).then(|| format!("k{}", n % 10));
    let texts = StringArray::from_iter(numbers.values().iter().map(text));
    batch(vec![Arc::new(numbers), Arc::new(texts)])
}

pub fn batch(columns: Vec<ArrayRef>) -> RecordBatch {
    let named = columns.into_iter().enumerate();
    let named = named.map(|(index, column)| (format!("c{index}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

pub fn all_extents(topic: &Topic) -> Vec<Extent> {
    (topic.extents(&topic.start_offsets(), Budget::UNLIMITED)).unwrap()
}

/// The extents without their one field that may change.
pub fn stable(mut extents: Vec<Extent>) -> Vec<Extent> {
    for extent in &mut extents {
        extent.starts_block = false;
    }
    extents
}

/// The `n` of each row, after checking that its `text` belongs to it.
pub fn numbers(topic: &Topic, extents: &[Extent]) -> Vec<i64> {
    let read = topic.read(extents, &[0, 1]).unwrap().batch;
    let numbers = read.column(0).as_primitive::<Int64Type>().values().to_vec();
    assert_eq!(read.columns(), events(numbers.iter().copied()).columns());
    numbers
}

pub fn keys(store: &Store) -> Vec<String> {
    store.records("").into_iter().map(|(key, _)| key).collect()
}

pub fn frontier(columns: &[(&str, i64)]) -> Frontier {
    let columns = columns.iter().map(|&(name, time)| (name.to_owned(), time));
    Frontier { columns: columns.collect(), finished: false }
}

/// Every file under `directory`, in order.
pub fn files(directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        found.extend(if path.is_dir() { files(&path) } else { vec![path] });
    }
    found.sort();
    found
}

/// Waits for a background thread. The deadline only keeps a failure from hanging.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + 120 * SECOND;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(2));
    }
}
