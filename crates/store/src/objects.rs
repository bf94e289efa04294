//! Blocking access to the object store, which ends when the store closes.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::RwLock;

use crate::blocking::block_on;
use crate::{Error, Result};

pub(crate) struct Objects {
    store: Arc<dyn ObjectStore>,
    closed: AtomicBool,
    /// Shared by every operation, so that closing can wait for them.
    in_flight: RwLock<()>,
    log_failure: OnceLock<Error>,
}

impl Objects {
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self {
            store,
            closed: AtomicBool::new(false),
            in_flight: RwLock::new(()),
            log_failure: OnceLock::new(),
        }
    }

    /// Refuses new operations and waits for those under way.
    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        drop(self.in_flight.write());
    }

    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::SeqCst) {
            return Err(Error::Closed);
        }
        Ok(())
    }

    /// Refuses all writes from now on, and returns the error that they get.
    pub fn stop_writes(&self, cause: &Error) -> Error {
        let failure = self.log_failure.get_or_init(|| {
            tracing::error!(%cause, "the log failed; writes are stopped");
            Error::WritesStopped { cause: cause.to_string() }
        });
        failure.clone()
    }

    pub fn check_writable(&self) -> Result<()> {
        self.check_open()?;
        self.log_failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs one operation. `None` means that the object does not exist.
    fn run<T>(
        &self,
        action: &'static str,
        path: &Path,
        operation: impl Future<Output = object_store::Result<T>>,
    ) -> Result<Option<T>> {
        let _in_flight = self.in_flight.read();
        self.check_open()?;
        match block_on(operation) {
            Ok(value) => Ok(Some(value)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(Error::io(action, path, cause)),
        }
    }

    pub fn put(&self, path: &Path, parts: Vec<Bytes>) -> Result<()> {
        self.check_writable()?;
        let put = async { self.store.put(path, parts.into_iter().collect()).await };
        match self.run("write", path, put)? {
            Some(_) => Ok(()),
            None => Err(Error::io("write", path, "its directory or bucket is gone")),
        }
    }

    pub fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        self.run("read", path, async { self.store.get(path).await?.bytes().await })
    }

    /// Reads parts of an object that must exist and be long enough.
    pub fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let get = async { self.store.get_ranges(path, ranges).await };
        let parts = self.run("read", path, get)?;
        let parts = parts.ok_or_else(|| Error::damaged(path, "it is missing"))?;
        let lengths = parts.iter().map(|part| part.len() as u64);
        if !lengths.eq(ranges.iter().map(|range| range.end - range.start)) {
            return Err(Error::damaged(path, "it is cut short"));
        }
        Ok(parts)
    }

    /// Deletes an object. One that is already gone counts as deleted.
    pub fn delete(&self, path: &Path) -> Result<()> {
        self.check_writable()?;
        self.run("delete", path, async { self.store.delete(path).await }).map(drop)
    }

    /// Every object under `directory`, at any depth.
    pub fn list(&self, directory: &Path) -> Result<Vec<Path>> {
        let list = async {
            let objects = self.store.list(Some(directory));
            objects.map_ok(|meta| meta.location).try_collect().await
        };
        Ok(self.run("list", directory, list)?.unwrap_or_default())
    }
}
