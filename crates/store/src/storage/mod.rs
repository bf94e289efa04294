//! Where a store keeps its bytes: a log device and an object store.

mod local_log;
mod local_objects;
mod memory_log;

use std::fmt::{self, Debug, Display};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use arrow::temporal_conversions::timestamp_ns_to_datetime;
use bytes::Bytes;
use object_store::ObjectStore;
use object_store::memory::InMemory;

use self::local_log::LocalLog;
use self::local_objects::LocalObjects;
pub(crate) use self::local_objects::STAGING;
use self::memory_log::MemoryLog;
use crate::{Error, Result};

/// Who has a database open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The process.
    pub pid: u32,
    /// When it opened the database.
    pub since: i64,
}

impl Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let since = timestamp_ns_to_datetime(self.since).unwrap_or_default();
        let since = since.format("%Y-%m-%d %H:%M:%S");
        write!(f, "process {}, since {since} UTC", self.pid)
    }
}

/// Numbered, append-only files with one owner.
///
/// Only the owner calls anything but [`acquire`](Self::acquire). Until a file is synced, a crash
/// may keep any part of what was written to it since the last sync.
pub trait LogDevice: Debug + Send + Sync {
    /// Takes ownership, or fails with [`Error::Locked`].
    fn acquire(&self, owner: Owner) -> Result<()>;

    /// Gives ownership up.
    fn release(&self);

    /// The numbers of the files, in any order.
    fn list(&self) -> Result<Vec<u64>>;

    /// The content of a file, perhaps followed by zeros.
    fn read(&self, file: u64) -> Result<Bytes>;

    /// Writes `data` at `offset`, the end of the file's content. Makes the file if there is none.
    fn write(&self, file: u64, offset: u64, data: &[u8]) -> Result<()>;

    /// Makes the file's existence and content durable.
    fn sync(&self, file: u64) -> Result<()>;

    /// Cuts the file to `len` bytes.
    fn truncate(&self, file: u64, len: u64) -> Result<()>;

    /// Removes a file.
    fn remove(&self, file: u64) -> Result<()>;
}

/// The log device and object store of one database. Clones share them.
#[derive(Clone, Debug)]
pub struct Storage {
    log: Arc<dyn LogDevice>,
    objects: Arc<dyn ObjectStore>,
}

impl Storage {
    /// Storage made of the given parts. A put to `objects` must be atomic, and durable once done.
    pub fn new(log: Arc<dyn LogDevice>, objects: Arc<dyn ObjectStore>) -> Self {
        Self { log, objects }
    }

    /// Storage that lasts as long as any of its clones.
    pub fn memory() -> Self {
        Self::new(Arc::new(MemoryLog::default()), Arc::new(InMemory::new()))
    }

    /// Storage in a directory, which must be absent, empty or a Freshet database.
    pub fn local(path: &Path) -> Result<Self> {
        let failed = |cause| Error::io("open the directory", path.display(), cause);
        let root = std::path::absolute(path).map_err(failed)?;
        create_directories(&root).map_err(failed)?;
        // In this order, so that a database being made by another process is seen as one.
        if !is_empty(&root).map_err(failed)? && !LocalLog::exists_in(&root) {
            return Err(Error::NotADatabase { path: path.display().to_string() });
        }
        let log = LocalLog::new(&root).map_err(failed)?;
        let objects = LocalObjects::new(root.join("objects")).map_err(failed)?;
        Ok(Self::new(Arc::new(log), Arc::new(objects)))
    }

    /// The log device.
    pub fn log(&self) -> Arc<dyn LogDevice> {
        self.log.clone()
    }

    /// The object store.
    pub fn objects(&self) -> Arc<dyn ObjectStore> {
        self.objects.clone()
    }
}

/// The root of a fresh file system counts as empty.
fn is_empty(directory: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(directory)? {
        if entry?.file_name() != "lost+found" {
            return Ok(false);
        }
    }
    Ok(true)
}

fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

/// Makes `directory` and its missing ancestors, durably.
fn create_directories(directory: &Path) -> io::Result<()> {
    let Some(parent) = directory.parent().filter(|_| !directory.exists()) else {
        return Ok(());
    };
    create_directories(parent)?;
    match fs::create_dir(directory) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => sync_directory(parent),
    }
}
