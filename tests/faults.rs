//! Storage that a test can pause, or make fail, at checkpoints and log syncs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use freshetdb::runtime::{LogDevice, Owner, Storage, StoreResult};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::{Condvar, Mutex};

/// While it is shut, whatever passes through it waits.
#[derive(Debug, Default)]
pub struct Gate {
    is_shut: Mutex<bool>,
    opened: Condvar,
}

impl Gate {
    pub fn set_shut(&self, shut: bool) {
        *self.is_shut.lock() = shut;
        self.opened.notify_all();
    }

    fn pass(&self) {
        self.opened.wait_while(&mut self.is_shut.lock(), |is_shut| *is_shut);
    }
}

#[derive(Debug)]
pub struct Faults {
    inner: Storage,
    pub log_syncs: Gate,
    pub checkpoint_io: Gate,
    pub fail_checkpoint_writes: AtomicBool,
    pub fail_checkpoint_reads: AtomicBool,
    pub fail_deletes: AtomicBool,
    pub checkpoint_bytes_written: AtomicU64,
}

impl Faults {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            inner: Storage::memory(),
            log_syncs: Gate::default(),
            checkpoint_io: Gate::default(),
            fail_checkpoint_writes: AtomicBool::new(false),
            fail_checkpoint_reads: AtomicBool::new(false),
            fail_deletes: AtomicBool::new(false),
            checkpoint_bytes_written: AtomicU64::new(0),
        })
    }

    pub fn storage(self: &Arc<Self>) -> Storage {
        Storage::new(self.clone(), self.clone())
    }

    /// The checkpoint objects, oldest first.
    pub async fn checkpoints(&self) -> Vec<Path> {
        let mut paths: Vec<_> = ObjectStore::list(self, None)
            .map_ok(|object| object.location)
            .try_collect()
            .await
            .unwrap();
        paths.retain(is_checkpoint);
        paths.sort();
        paths
    }

    fn intercept(&self, path: &Path, fails: &AtomicBool) -> Result<()> {
        if is_checkpoint(path) {
            self.checkpoint_io.pass();
            if fails.load(Ordering::Relaxed) {
                return Err(fault());
            }
        }
        Ok(())
    }
}

fn fault() -> object_store::Error {
    object_store::Error::Generic { store: "test", source: "the disk is on fire".into() }
}

fn is_checkpoint(path: &Path) -> bool {
    path.as_ref().contains("checkpoints/")
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("faulty storage")
    }
}

#[async_trait]
impl ObjectStore for Faults {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.intercept(path, &self.fail_checkpoint_writes)?;
        if is_checkpoint(path) {
            self.checkpoint_bytes_written
                .fetch_add(payload.content_length() as u64, Ordering::Relaxed);
        }
        self.inner.objects().put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.objects().put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.intercept(path, &self.fail_checkpoint_reads)?;
        self.inner.objects().get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        if self.fail_deletes.load(Ordering::Relaxed) {
            return paths.map(|_| Err(fault())).boxed();
        }
        self.inner.objects().delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.objects().list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.objects().list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.objects().copy_opts(from, to, options).await
    }
}

impl LogDevice for Faults {
    fn acquire(&self, owner: Owner) -> StoreResult<()> {
        self.inner.log().acquire(owner)
    }

    fn release(&self) {
        self.inner.log().release();
    }

    fn list(&self) -> StoreResult<Vec<u64>> {
        self.inner.log().list()
    }

    fn read(&self, file: u64) -> StoreResult<Bytes> {
        self.inner.log().read(file)
    }

    fn write(&self, file: u64, offset: u64, data: &[u8]) -> StoreResult<()> {
        self.inner.log().write(file, offset, data)
    }

    fn sync(&self, file: u64) -> StoreResult<()> {
        self.log_syncs.pass();
        self.inner.log().sync(file)
    }

    fn truncate(&self, file: u64, len: u64) -> StoreResult<()> {
        self.inner.log().truncate(file, len)
    }

    fn remove(&self, file: u64) -> StoreResult<()> {
        self.inner.log().remove(file)
    }
}
