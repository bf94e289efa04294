//! Opening and closing: ownership, recovery and the two background threads.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use object_store::path::Path;
use parking_lot::Mutex;

use crate::blocking::spawn;
use crate::catalog::{Catalog, Snapshot, Upkeep};
use crate::committer::Committer;
use crate::envelope::{self, Kind};
use crate::log::{self, Position};
use crate::maintenance::Maintenance;
use crate::objects::Objects;
use crate::segment::Segments;
use crate::storage::STAGING;
use crate::{Clock, Error, LogDevice, Owner, Result, Storage, StoreOptions};

/// Says where the log ended at the last clean close. It is kept outside the log, so that losing
/// the end of the log does not lose the evidence too.
const CLOSE_MARK: &str = "catalog/closed";

/// Ownership of a log device, given up on drop.
struct Ownership(Arc<dyn LogDevice>);

impl Drop for Ownership {
    fn drop(&mut self) {
        self.0.release();
    }
}

struct Running {
    threads: Vec<JoinHandle<()>>,
    _ownership: Ownership,
}

/// What the clones of a [`Store`](crate::Store) share. Dropping it closes the store.
pub(crate) struct OpenStore {
    pub committer: Arc<Committer>,
    pub maintenance: Arc<Maintenance>,
    /// Absent once closed.
    running: Mutex<Option<Running>>,
}

impl OpenStore {
    pub fn open(storage: &Storage, clock: Arc<dyn Clock>, options: StoreOptions) -> Result<Self> {
        storage.log().acquire(Owner { pid: std::process::id(), since: clock.now() })?;
        let ownership = Ownership(storage.log());
        let committer = Arc::new(recover(storage, clock, options)?);
        let store = Self {
            maintenance: Arc::new(Maintenance::new(committer.clone(), storage.log())),
            committer,
            running: Mutex::new(Some(Running { threads: Vec::new(), _ownership: ownership })),
        };

        let committer = store.committer.clone();
        store.start("freshet-commit", move || committer.run())?;
        if store.committer.options.background_maintenance {
            let maintenance = store.maintenance.clone();
            store.start("freshet-upkeep", move || {
                let mut timers = tokio::runtime::Builder::new_current_thread();
                match timers.enable_time().build() {
                    Ok(timers) => maintenance.run(&timers),
                    Err(error) => tracing::error!(%error, "storage maintenance cannot start"),
                }
            })?;
        }
        Ok(store)
    }

    fn start(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let thread = spawn(name, work)?;
        if let Some(running) = &mut *self.running.lock() {
            running.threads.push(thread);
        }
        Ok(())
    }

    pub fn close(&self) -> Result<()> {
        // Held throughout, so that a second caller also returns only when all is done.
        let mut slot = self.running.lock();
        let Some(mut running) = slot.take() else {
            return Ok(());
        };
        let segments = &self.committer.segments;
        self.committer.stop_admitting();
        self.committer.run();
        segments.upkeep.notify_one();
        for thread in running.threads.drain(..) {
            // A waker that the commit thread calls may drop the last clone of the store.
            if thread.thread().id() != thread::current().id() && thread.join().is_err() {
                tracing::error!("a storage thread had panicked");
            }
        }

        let paused = self.maintenance.pause();
        let marked = envelope::seal_value(Kind::CloseMark, &self.committer.log_end())
            .and_then(|mark| segments.objects.put(&Path::from(CLOSE_MARK), mark));
        if let Err(error) = segments.delete_discarded() {
            tracing::debug!(%error, "unused segments are left for the next open to delete");
        }
        segments.objects.close();
        drop(paused);
        drop(running);
        drop(slot);

        let watchers = self.committer.catalog.write().take_watchers();
        for watchers in watchers {
            watchers.send_replace(());
        }
        marked
    }
}

impl Drop for OpenStore {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(%error, "the database did not close cleanly");
        }
    }
}

/// Loads the snapshot, replays the log after it, and begins a new epoch.
fn recover(storage: &Storage, clock: Arc<dyn Clock>, options: StoreOptions) -> Result<Committer> {
    let objects = Objects::new(storage.objects());
    let segments = Arc::new(Segments::new(objects, options.footer_cache_bytes));
    let objects = &segments.objects;

    let closed_at: Option<Position> = (objects.get(&Path::from(CLOSE_MARK))?)
        .map(|mark| envelope::open_value(Kind::CloseMark, &CLOSE_MARK, &mark))
        .transpose()?;
    let (first_file, mut catalog) = match Snapshot::load(&segments)? {
        Some(loaded) => loaded,
        None => (log::FIRST_FILE, Catalog::new(segments.clone())),
    };
    let is_new = || Ok::<_, Error>(objects.list(&Path::default())?.is_empty());
    let replay = |entry| catalog.replay(entry);
    let now = clock.now();
    let log = log::recover(storage.log(), first_file, closed_at, is_new, now, replay)?;

    // What a crash left behind. Nothing can be writing there yet.
    log::remove_before(&*storage.log(), first_file)?;
    for unfinished in objects.list(&Path::from(STAGING))? {
        objects.delete(&unfinished)?;
    }

    let committer = Committer::new(catalog, log, segments.clone(), clock, options);
    committer.commit_upkeep(Upkeep::BeginEpoch)?;
    segments.begin_epoch(committer.catalog.read().counters.epoch);
    Ok(committer)
}
