//! What staged rows hold: memory, files, and writes that are under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

use crate::blocking::spawn;
use crate::segment::Uncommitted;
use crate::{Error, Result};

/// The memory held by rows that have no segment yet.
#[derive(Default)]
pub(crate) struct TailMemory {
    /// In the tails of topics and tables.
    pub committed: AtomicU64,
    /// On their way there.
    staged: AtomicU64,
}

/// A share of [`TailMemory`], given back on drop.
pub(crate) struct Reservation {
    memory: Arc<TailMemory>,
    bytes: u64,
}

impl Reservation {
    pub fn try_new(memory: &Arc<TailMemory>, bytes: u64, limit: u64) -> Option<Self> {
        let staged = memory.staged.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let reservation = Self { memory: memory.clone(), bytes };
        (staged + memory.committed.load(Ordering::Relaxed) <= limit).then_some(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.staged.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// What staged rows hold until their commit is decided.
pub(crate) struct Resources {
    pub segments: Uncommitted,
    _memory: Option<Reservation>,
}

impl Resources {
    pub fn new(segments: Uncommitted, memory: Option<Reservation>) -> Self {
        Self { segments, _memory: memory }
    }
}

/// A file being written while the next is filled. Dropping this waits for it.
pub(crate) struct Upload<T>(Option<JoinHandle<Result<T>>>);

impl<T: Send + 'static> Upload<T> {
    pub fn start(write: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        Ok(Self(Some(spawn("freshet-upload", write)?)))
    }

    pub fn wait(mut self) -> Result<T> {
        let outcome = self.0.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or_else(|| Err(Error::io("write", "a file", "its writer panicked")))
    }
}

impl<T> Drop for Upload<T> {
    fn drop(&mut self) {
        // The file is about to be deleted, so how its write ended does not matter.
        drop(self.0.take().map(JoinHandle::join));
    }
}
