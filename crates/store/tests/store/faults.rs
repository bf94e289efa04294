//! Storage that counts what is done to it, and can stall or fail.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use async_trait::async_trait;
use bytes::Bytes;
use freshetdb_store::{Error, LogDevice, Owner, Result, Storage};
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use parking_lot::Mutex;

/// Counts one kind of call. A test stalls the calls by holding `gate`.
#[derive(Debug, Default)]
pub struct Point {
    calls: AtomicU64,
    failing: AtomicBool,
    pub gate: Mutex<()>,
}

impl Point {
    pub fn calls(&self) -> u64 {
        self.calls.load(SeqCst)
    }

    fn pass(&self) {
        self.calls.fetch_add(1, SeqCst);
        drop(self.gate.lock());
    }

    pub fn fail(&self, failing: bool) {
        self.failing.store(failing, SeqCst);
    }
}

#[derive(Debug, Default)]
pub struct Faults {
    pub log_write: Point,
    pub log_sync: Point,
    pub put: Point,
    pub get: Point,
    pub bytes_read: AtomicU64,
    /// How many more changes are let through; after that all fail, as if the process had died.
    changes_left: AtomicI64,
    /// The log file and offset from which nothing is synced yet.
    unsynced: Mutex<Vec<(u64, u64)>>,
}

impl Faults {
    /// Wraps `inner`.
    pub fn around(inner: &Storage) -> (Storage, Arc<Self>) {
        let faults = Arc::new(Self::default());
        faults.crash_after(i64::MAX);
        let faulty = Arc::new(Faulty { inner: inner.clone(), faults: faults.clone() });
        (Storage::new(faulty.clone(), faulty), faults)
    }

    pub fn crash_after(&self, changes: i64) {
        self.changes_left.store(changes, SeqCst);
    }

    pub fn has_crashed(&self) -> bool {
        self.changes_left.load(SeqCst) < 0
    }

    /// Does to `inner` what a power cut may do.
    pub fn lose_unsynced(&self, inner: &Storage) {
        for (file, offset) in self.unsynced.lock().drain(..).rev() {
            inner.log().truncate(file, offset).unwrap();
        }
    }

    fn change(&self, point: Option<&Point>) -> Result<()> {
        let failing = point.is_some_and(|point| {
            point.pass();
            point.failing.load(SeqCst)
        });
        if self.changes_left.fetch_sub(1, SeqCst) <= 0 || failing {
            return Err(Error::io("use", "the disk", "injected fault"));
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Faulty {
    inner: Storage,
    faults: Arc<Faults>,
}

impl LogDevice for Faulty {
    fn acquire(&self, owner: Owner) -> Result<()> {
        self.inner.log().acquire(owner)
    }

    fn release(&self) {
        self.inner.log().release();
    }

    fn list(&self) -> Result<Vec<u64>> {
        self.inner.log().list()
    }

    fn read(&self, file: u64) -> Result<Bytes> {
        self.inner.log().read(file)
    }

    fn write(&self, file: u64, offset: u64, data: &[u8]) -> Result<()> {
        self.faults.change(Some(&self.faults.log_write))?;
        self.faults.unsynced.lock().push((file, offset));
        self.inner.log().write(file, offset, data)
    }

    fn sync(&self, file: u64) -> Result<()> {
        self.faults.change(Some(&self.faults.log_sync))?;
        (self.faults.unsynced.lock()).retain(|(other, _)| *other != file);
        self.inner.log().sync(file)
    }

    fn truncate(&self, file: u64, len: u64) -> Result<()> {
        self.faults.change(None)?;
        self.inner.log().truncate(file, len)
    }

    fn remove(&self, file: u64) -> Result<()> {
        self.faults.change(None)?;
        self.inner.log().remove(file)
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Faulty")
    }
}

type Outcome<T> = object_store::Result<T>;

fn generic(error: Error) -> object_store::Error {
    object_store::Error::Generic { store: "Faulty", source: error.into() }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, at: &Path, data: PutPayload, how: PutOptions) -> Outcome<PutResult> {
        (self.faults.change(Some(&self.faults.put))).map_err(generic)?;
        self.inner.objects().put_opts(at, data, how).await
    }

    async fn put_multipart_opts(
        &self,
        at: &Path,
        how: PutMultipartOptions,
    ) -> Outcome<Box<dyn MultipartUpload>> {
        self.inner.objects().put_multipart_opts(at, how).await
    }

    async fn get_opts(&self, at: &Path, how: GetOptions) -> Outcome<GetResult> {
        self.inner.objects().get_opts(at, how).await
    }

    async fn get_ranges(&self, at: &Path, ranges: &[Range<u64>]) -> Outcome<Vec<Bytes>> {
        let bytes = ranges.iter().map(|range| range.end - range.start).sum();
        self.faults.get.pass();
        self.faults.bytes_read.fetch_add(bytes, SeqCst);
        self.inner.objects().get_ranges(at, ranges).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Outcome<Path>>,
    ) -> BoxStream<'static, Outcome<Path>> {
        let faults = self.faults.clone();
        let allowed = paths.map(move |path| faults.change(None).map_err(generic).and(path));
        self.inner.objects().delete_stream(allowed.boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Outcome<ObjectMeta>> {
        self.inner.objects().list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Outcome<ListResult> {
        self.inner.objects().list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Outcome<()> {
        self.inner.objects().copy_opts(from, to, how).await
    }
}
