use std::fmt;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use object_store::path::Path;
use parking_lot::RwLockReadGuard;
use tokio::sync::watch;

use crate::catalog::Catalog;
use crate::envelope::{self, Kind};
use crate::lifecycle::OpenStore;
use crate::objects::Objects;
use crate::table::Keys;
use crate::{
    Clock, Commit, Error, PendingCommit, Result, Storage, StoreOptions, Stream, Table, TableId,
    TableSpec, TableWriter, Topic, TopicId, TopicWriter,
};

const BLOBS: &str = "blobs/";

/// An open database. Clones share it, and dropping the last one closes it.
///
/// Every getter shows only durable commits, and all that have been acknowledged.
#[derive(Clone)]
pub struct Store {
    inner: Arc<OpenStore>,
}

/// Topics and tables as of one commit, in the order that they were asked for.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The sequence number of the commit.
    pub sequence: u64,
    /// The topics.
    pub topics: Vec<Arc<Topic>>,
    /// The tables.
    pub tables: Vec<Arc<Table>>,
}

impl Store {
    /// Opens the database in `storage`, or makes one if the storage is empty.
    ///
    /// If another owner has it, or it is damaged or of a newer format, nothing in it is changed.
    pub fn open(storage: Storage, clock: Arc<dyn Clock>, options: StoreOptions) -> Result<Self> {
        let inner = Arc::new(OpenStore::open(&storage, clock, options)?);
        Ok(Self { inner })
    }

    /// Finishes the queued commits, marks a clean end, waits for object operations under way and
    /// gives up ownership, which it does even if it fails. Closing again does nothing.
    ///
    /// Afterwards every fallible call on the store, its topics and its writers gives
    /// [`Error::Closed`]. The other getters keep showing the last state.
    pub fn close(&self) -> Result<()> {
        self.inner.close()
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.inner.committer.check_open().is_err()
    }

    /// An id that no commit has used, before or since the last restart. It is never 0.
    pub fn new_id(&self) -> u64 {
        self.inner.committer.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Queues `commit` without blocking. Commits take effect in the order of these calls.
    pub fn commit(&self, commit: Commit) -> PendingCommit {
        self.inner.committer.submit(commit)
    }

    /// Starts staging rows for `topic`. The writer does not hold on to the snapshot.
    pub fn writer(&self, topic: &Arc<Topic>) -> TopicWriter {
        let committer = &self.inner.committer;
        let memory = committer.tail_memory.clone();
        TopicWriter::new(topic, memory, committer.options.clone())
    }

    /// Starts staging changes to `table`, whose keys it reads first if they are not in memory. The
    /// writer does not hold on to the snapshot.
    pub fn table_writer(&self, table: &Table) -> Result<TableWriter> {
        let committer = &self.inner.committer;
        TableWriter::new(table, committer.tail_memory.clone(), committer.options.clone())
    }

    /// An empty table under a new id, to stage rows for the commit that creates it.
    pub fn draft_table(&self, spec: TableSpec) -> Result<Table> {
        spec.check()?;
        let segments = self.inner.committer.segments.clone();
        Ok(Table::create(self.new_id(), Arc::new(spec), Keys::empty(), segments))
    }

    /// An empty topic, to stage rows for the commit that creates it.
    pub fn draft_topic(&self, id: TopicId, spec: crate::TopicSpec) -> Topic {
        Topic::create(id, 0, Arc::new(spec), self.inner.committer.segments.clone())
    }

    /// The sequence number of the newest visible commit, or 0.
    pub fn sequence(&self) -> u64 {
        self.catalog().counters.sequence
    }

    /// Returns once every commit that will ever have a write time before `time` is visible, even if
    /// the clock goes back. It may wait for a sync. The next commit makes the promise durable.
    pub fn settle(&self, time: i64) {
        self.inner.committer.settle(time);
    }

    /// The catalog record at `key`.
    pub fn record(&self, key: &str) -> Option<Bytes> {
        self.catalog().records.get(key).map(|value| value.0.clone())
    }

    /// The catalog records whose keys start with `prefix`, by key.
    pub fn records(&self, prefix: &str) -> Vec<(String, Bytes)> {
        let from = (Bound::Included(prefix), Bound::Unbounded);
        (self.catalog().records.range::<str, _>(from))
            .take_while(|(key, _)| key.starts_with(prefix))
            .map(|(key, value)| (key.clone(), value.0.clone()))
            .collect()
    }

    /// The records of a journal, by number.
    pub fn journal(&self, journal: u64) -> Vec<(u64, Bytes)> {
        (self.catalog().journals.get(&journal).into_iter())
            .flat_map(|journal| &journal.records)
            .map(|(number, record)| (*number, record.0.clone()))
            .collect()
    }

    /// The topic as it is now.
    pub fn topic(&self, topic: TopicId) -> Option<Arc<Topic>> {
        self.catalog().topic(topic).cloned()
    }

    /// The topic with this name, ignoring case.
    pub fn topic_named(&self, name: &str) -> Option<Arc<Topic>> {
        self.catalog().topic_named(name).cloned()
    }

    /// All topics as of one commit, by id.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        (self.catalog().topics.values()).map(|state| state.topic.clone()).collect()
    }

    /// `topics` and `tables` as of the newest visible commit.
    pub fn snapshot(&self, topics: &[TopicId], tables: &[TableId]) -> Result<Snapshot> {
        self.objects().check_open()?;
        let catalog = self.catalog();
        let topics = (topics.iter())
            .map(|&id| catalog.topic(id).cloned().ok_or_else(|| Error::no_topic(id)))
            .collect::<Result<_>>()?;
        let tables = (tables.iter())
            .map(|&id| catalog.table(id).cloned().ok_or_else(|| Error::no_table(id)))
            .collect::<Result<_>>()?;
        Ok(Snapshot { sequence: catalog.counters.sequence, topics, tables })
    }

    /// The table as it is now.
    pub fn table(&self, table: TableId) -> Option<Arc<Table>> {
        self.catalog().table(table).cloned()
    }

    /// The table with this name, ignoring case.
    pub fn table_named(&self, name: &str) -> Option<Arc<Table>> {
        self.catalog().table_named(name).cloned()
    }

    /// All tables as of one commit, by id.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.catalog().tables.values().map(|state| state.table.clone()).collect()
    }

    /// The stream with this name, ignoring case. It may have expired without being removed yet.
    pub fn stream_named(&self, name: &str) -> Option<Stream> {
        self.catalog().stream_named(name).cloned()
    }

    /// The stream as it is now, and the table of its hidden rows if it has one.
    pub fn stream(&self, stream: u64) -> Option<(Stream, Option<Arc<Table>>)> {
        let catalog = self.catalog();
        Some((catalog.streams.get(&stream)?.clone(), catalog.table(stream).cloned()))
    }

    /// All streams as of one commit, by id.
    pub fn streams(&self) -> Vec<Stream> {
        self.catalog().streams.values().cloned().collect()
    }

    /// Signals the later changes to a topic, its frontier included, or to a table.
    ///
    /// When it is dropped or the store closes, it signals once more and then the channel
    /// closes. If that has happened already, so has the last signal.
    pub fn watch(&self, id: u64) -> watch::Receiver<()> {
        match self.catalog().watchers(id) {
            Some(watchers) => watchers.subscribe(),
            None => {
                let (_, mut ended) = watch::channel(());
                ended.mark_changed();
                ended
            }
        }
    }

    /// Stores `parts`, end to end, at `path`: atomically, durably and in place of any blob there.
    pub fn put_blob(&self, path: &str, parts: Vec<Bytes>) -> Result<()> {
        let sealed = envelope::seal(Kind::Blob, parts);
        self.objects().put(&blob_path(path)?, sealed)
    }

    /// The verified content of a blob. It starts 64 bytes into the buffer that it was read into.
    pub fn get_blob(&self, path: &str) -> Result<Bytes> {
        let location = blob_path(path)?;
        match self.objects().get(&location)? {
            Some(stored) => envelope::open(Kind::Blob, &location, &stored),
            None => Err(Error::BlobNotFound { path: path.to_owned() }),
        }
    }

    /// Removes a blob, if there is one.
    pub fn delete_blob(&self, path: &str) -> Result<()> {
        self.objects().delete(&blob_path(path)?)
    }

    /// The paths that start with `prefix`, compared as text, in order.
    pub fn list_blobs(&self, prefix: &str) -> Result<Vec<String>> {
        let directory = match prefix.rsplit_once('/') {
            Some((directory, _)) => blob_path(directory)?,
            None => Path::from(BLOBS),
        };
        let mut paths: Vec<_> = (self.objects().list(&directory)?.iter())
            .filter_map(|location| location.as_ref().strip_prefix(BLOBS))
            .filter(|path| path.starts_with(prefix))
            .map(str::to_owned)
            .collect();
        paths.sort_unstable();
        Ok(paths)
    }

    /// Applies retention, flushes every tail, merges, snapshots and deletes unused files, now.
    pub fn maintain(&self) -> Result<()> {
        self.inner.maintenance.pass(true).map(drop)
    }

    fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.inner.committer.catalog.read()
    }

    fn objects(&self) -> &Objects {
        &self.inner.committer.segments.objects
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("sequence", &self.sequence())
            .field("closed", &self.is_closed())
            .finish()
    }
}

fn blob_path(path: &str) -> Result<Path> {
    let invalid = |reason: &dyn fmt::Display| {
        Error::InvalidArgument(format!("{path:?} is not a valid blob path: {reason}"))
    };
    // A local listing hides some names with a `#`.
    if path.is_empty() || path.ends_with('/') || path.contains('#') {
        return Err(invalid(&"it is empty, ends with / or contains #"));
    }
    Path::parse(format!("{BLOBS}{path}")).map_err(|cause| invalid(&cause))
}
