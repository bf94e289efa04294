//! Group commit: queue, validate, write, sync, apply, answer.
//!
//! Whoever holds the log's lock takes all that is queued as one group. That is usually the commit
//! thread, but a caller that waits and finds the log free does the work itself, which spares a
//! lone commit two thread switches. The catalog changes only under that lock, after the sync.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use crate::blocking::block_on;
use crate::catalog::{Catalog, CommitEntry, Effects, Entry, Op, Snapshot, Upkeep, Validator};
use crate::log::{Frame, Log, Position};
use crate::segment::Segments;
use crate::writer::TailMemory;
use crate::{Clock, Commit, Error, Receipt, Result, StoreOptions, maintenance};

/// A group takes no more commits once it is this large.
const GROUP_BYTES: u64 = 8 << 20;
/// While commits follow each other this closely, the commit thread polls for the next, as waking
/// it would take a good part of that time.
const LINGER: Duration = Duration::from_micros(100);
const MAX_COMMIT_BYTES: u64 = 1 << 30;

struct Request {
    commit: Commit,
    size: u64,
    reply: oneshot::Sender<Result<Receipt>>,
}

pub(crate) struct Committer {
    pub catalog: RwLock<Catalog>,
    pub segments: Arc<Segments>,
    pub clock: Arc<dyn Clock>,
    pub options: StoreOptions,
    pub tail_memory: Arc<TailMemory>,
    pub next_id: AtomicU64,
    /// The size of the last snapshot written since the open.
    pub snapshot_bytes: AtomicU64,
    log: Mutex<Log>,
    /// No later commit is stamped before this. It is used under the log's lock.
    settled_time: AtomicI64,
    queue: Mutex<VecDeque<Request>>,
    queued: Condvar,
    /// Set under the queue's lock.
    closing: AtomicBool,
}

impl Committer {
    pub fn new(
        catalog: Catalog,
        log: Log,
        segments: Arc<Segments>,
        clock: Arc<dyn Clock>,
        options: StoreOptions,
    ) -> Self {
        Self {
            next_id: AtomicU64::new(catalog.counters.next_id),
            catalog: RwLock::new(catalog),
            segments,
            clock,
            options,
            tail_memory: Arc::default(),
            snapshot_bytes: AtomicU64::new(0),
            log: Mutex::new(log),
            settled_time: AtomicI64::new(i64::MIN),
            queue: Mutex::default(),
            queued: Condvar::new(),
            closing: AtomicBool::new(false),
        }
    }

    pub fn submit(self: &Arc<Self>, commit: Commit) -> PendingCommit {
        let (reply, outcome) = oneshot::channel();
        let size = commit.size();
        let mut queue = self.queue.lock();
        match self.admit(&commit, size) {
            Ok(()) => {
                queue.push_back(Request { commit, size, reply });
                drop(queue);
                self.queued.notify_one();
            }
            Err(error) => {
                drop(queue);
                drop(reply.send(Err(error)));
            }
        }
        PendingCommit { committer: self.clone(), outcome }
    }

    fn admit(&self, commit: &Commit, size: u64) -> Result<()> {
        self.check_open()?;
        if size > MAX_COMMIT_BYTES {
            return Err(Error::InvalidArgument(format!(
                "a commit of {size} bytes exceeds the limit of {MAX_COMMIT_BYTES}"
            )));
        }
        let mut origins = (commit.resources.iter()).map(|staged| &staged.segments.segments);
        if !origins.all(|origin| Arc::ptr_eq(origin, &self.segments)) {
            return Err(Error::InvalidArgument(
                "rows must be committed to the open store that they were staged for".to_owned(),
            ));
        }
        Ok(())
    }

    pub fn check_open(&self) -> Result<()> {
        if self.closing.load(Ordering::SeqCst) {
            return Err(Error::Closed);
        }
        Ok(())
    }

    /// Refuses new commits. [`run`](Self::run) ends once those already queued are answered.
    pub fn stop_admitting(&self) {
        let _queue = self.queue.lock();
        self.closing.store(true, Ordering::SeqCst);
        self.queued.notify_all();
    }

    /// The work of the commit thread.
    pub fn run(&self) {
        let mut last_pause = Duration::MAX;
        loop {
            let paused = Instant::now();
            while last_pause < LINGER && self.queue.lock().is_empty() && paused.elapsed() < LINGER {
                std::thread::yield_now();
            }
            let mut queue = self.queue.lock();
            while queue.is_empty() {
                if self.check_open().is_err() {
                    return;
                }
                self.queued.wait(&mut queue);
            }
            drop(queue);
            last_pause = paused.elapsed();
            self.commit_group(self.log.lock());
        }
    }

    fn take_group(&self) -> Vec<Request> {
        let mut queue = self.queue.lock();
        let (mut group, mut size) = (Vec::new(), 0);
        while size < GROUP_BYTES
            && let Some(request) = queue.pop_front()
        {
            size += request.size;
            group.push(request);
        }
        group
    }

    fn commit_group(&self, mut log: MutexGuard<'_, Log>) {
        let mut group = self.take_group();
        if group.is_empty() {
            return;
        }
        let mut frame = Frame::new();
        let entries = self.prepare(&mut group, &mut frame);
        let written = match frame.entries() {
            0 => Ok(()),
            _ => self.write(|| log.append(frame)),
        };

        let mut effects = Effects::default();
        let mut catalog = self.catalog.write();
        let outcomes: Vec<_> = (entries.into_iter())
            .map(|entry| {
                // Even a refusal may rest on an earlier commit of the group, so it shares its fate.
                written.clone()?;
                let applied = catalog.apply(entry?, &mut effects);
                applied.map_err(|cause| self.segments.objects.stop_writes(&cause))
            })
            .collect();
        self.publish_tail_bytes(&catalog);
        let upkeep_is_due = effects.expiry_moved
            || self.is_snapshot_due(&log)
            || maintenance::are_tails_crowded(catalog.tail_bytes, &self.options)
            || effects
                .changed
                .keys()
                .any(|(id, _)| maintenance::is_due(&catalog, *id, &self.options));
        drop(catalog);
        drop(log);

        if upkeep_is_due {
            self.segments.upkeep.notify_one();
        }
        for watchers in effects.changed.into_values() {
            watchers.send_replace(());
        }
        for (Request { commit, reply, .. }, outcome) in group.into_iter().zip(outcomes) {
            // A refused commit's segments are gone by the time that its caller hears.
            drop(commit);
            drop(reply.send(outcome));
        }
    }

    /// Numbers the valid commits of `group` and adds them to `frame`.
    fn prepare(&self, group: &mut [Request], frame: &mut Frame) -> Vec<Result<CommitEntry>> {
        let now = self.clock.now().max(self.settled_time.load(Ordering::Relaxed));
        let catalog = self.catalog.read();
        let write_time = catalog.counters.write_time.max(now);
        let mut validator = Validator::new(&catalog, write_time);
        let prepare = |Request { commit, .. }: &mut Request| {
            self.segments.objects.check_writable()?;
            validator.check(&mut commit.ops)?;
            let entry = CommitEntry {
                sequence: catalog.counters.sequence + frame.entries() + 1,
                write_time,
                next_id: self.reserve_ids(&commit.ops),
                ops: std::mem::take(&mut commit.ops),
            };
            frame.push(&Entry::<_, Upkeep>::Commit(&entry))?;
            validator.accept();
            for staged in &mut commit.resources {
                staged.segments.keep();
            }
            Ok(entry)
        };
        group.iter_mut().map(prepare).collect()
    }

    /// Moves the id counter past any id that the caller chose itself, and returns the counter.
    fn reserve_ids(&self, ops: &[Op]) -> u64 {
        // Counting never reaches the upper half, and following a caller there could overflow.
        let ids = ops.iter().filter_map(Op::introduced_id);
        let next = ids.filter(|id| *id < 1 << 63).max().map_or(0, |id| id + 1);
        self.next_id.fetch_max(next, Ordering::Relaxed).max(next)
    }

    /// After a failed write or sync the file's state is unknown, so nothing is tried again.
    fn write<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let objects = &self.segments.objects;
        objects.check_writable()?;
        operation().map_err(|cause| objects.stop_writes(&cause))
    }

    fn publish_tail_bytes(&self, catalog: &Catalog) {
        (self.tail_memory.committed).store(catalog.tail_bytes, Ordering::Relaxed);
    }

    /// Makes `upkeep` durable and visible, ahead of whatever is queued.
    pub fn commit_upkeep(&self, upkeep: Upkeep) -> Result<()> {
        let mut frame = Frame::new();
        frame.push(&Entry::<CommitEntry, _>::Upkeep(&upkeep))?;
        let mut log = self.log.lock();
        self.write(|| log.append(frame))?;
        let mut catalog = self.catalog.write();
        let applied = catalog.apply_upkeep(upkeep);
        self.publish_tail_bytes(&catalog);
        applied.map_err(|cause| self.segments.objects.stop_writes(&cause))
    }

    /// A large catalog waits for as much log, which keeps snapshots a fixed share of the writing.
    fn is_snapshot_due(&self, log: &Log) -> bool {
        let last = self.snapshot_bytes.load(Ordering::Relaxed);
        log.replay_cost() >= self.options.snapshot_log_bytes.max(last)
    }

    pub fn wants_snapshot(&self) -> bool {
        self.is_snapshot_due(&self.log.lock())
    }

    /// Starts a new log file, and captures the catalog as of that point.
    pub fn begin_snapshot(&self) -> Result<Snapshot> {
        let mut log = self.log.lock();
        let file = self.write(|| log.roll(self.clock.now()))?;
        Ok(Snapshot::capture(&self.catalog.read(), file))
    }

    /// Waits for any group under way, and keeps later ones from being stamped before `time`.
    pub fn settle(&self, time: i64) {
        let _log = self.log.lock();
        self.settled_time.fetch_max(time, Ordering::Relaxed);
    }

    /// Where the log ends, once any group under way is done.
    pub fn log_end(&self) -> Position {
        self.log.lock().end()
    }
}

/// A commit that is queued. It resolves once it is durable and visible, or refused.
///
/// Dropping it does not cancel the commit.
#[must_use = "only its result tells whether the commit happened"]
pub struct PendingCommit {
    committer: Arc<Committer>,
    outcome: oneshot::Receiver<Result<Receipt>>,
}

impl PendingCommit {
    /// Blocks until the commit resolves.
    pub fn wait(mut self) -> Result<Receipt> {
        if let Ok(Some(outcome)) = self.outcome.try_recv() {
            return outcome;
        }
        if let Some(log) = self.committer.log.try_lock() {
            self.committer.commit_group(log);
        }
        block_on(self)
    }
}

impl Future for PendingCommit {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        (self.outcome.poll_unpin(context)).map(|outcome| outcome.unwrap_or(Err(Error::Closed)))
    }
}

impl fmt::Debug for PendingCommit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PendingCommit")
    }
}
