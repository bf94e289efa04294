//! The workers that run steps.

use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// Runs work on a fixed set of workers.
pub trait Scheduler: Debug + Send + Sync {
    /// How many jobs can run at once.
    fn workers(&self) -> usize;

    /// Runs `job` on a worker, some time from now.
    fn spawn(&self, job: Box<dyn FnOnce() + Send>);

    /// Calls `task` with each index below `count`, and returns when all calls have. Indexes must
    /// be started in order, because a task may wait for those before it.
    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync));
}

/// A pool of worker threads.
#[derive(Debug)]
pub struct WorkerPool(rayon::ThreadPool);

impl WorkerPool {
    /// Starts `workers` threads.
    pub fn try_new(workers: usize) -> std::io::Result<Self> {
        rayon::ThreadPoolBuilder::new()
            .num_threads(workers)
            .stack_size(16 << 20)
            .thread_name(|index| format!("freshet-worker-{index}"))
            // The job's own channel reports the failure; without a handler the process aborts.
            .panic_handler(|_| tracing::error!("a job panicked"))
            .build()
            .map(Self)
            .map_err(std::io::Error::other)
    }
}

impl Scheduler for WorkerPool {
    fn workers(&self) -> usize {
        self.0.current_num_threads()
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        self.0.spawn_fifo(job);
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let next = AtomicUsize::new(0);
        let drain = || {
            let claim =
                || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < count);
            std::iter::from_fn(claim).for_each(task);
        };
        if count <= 1 {
            return drain();
        }
        self.0.scope(|scope| {
            (1..count.min(self.workers())).for_each(|_| scope.spawn(|_| drain()));
            drain();
        });
    }
}

/// Runs everything at once on the calling thread, for tests that must repeat exactly.
#[derive(Debug)]
pub struct SerialScheduler;

impl Scheduler for SerialScheduler {
    fn workers(&self) -> usize {
        1
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..count).for_each(task);
    }
}

/// Spreads the tasks of one step over the workers and adds up their processor time.
pub(crate) struct Tasks<'a> {
    scheduler: &'a dyn Scheduler,
    cpu_nanos: AtomicU64,
}

impl<'a> Tasks<'a> {
    pub(crate) fn new(scheduler: &'a dyn Scheduler) -> Self {
        Self { scheduler, cpu_nanos: AtomicU64::new(0) }
    }

    /// Applies `task` to each item and its index, and returns the results in order.
    pub(crate) fn map<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        task: impl Fn(usize, T) -> R + Sync,
    ) -> Vec<R> {
        let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
        self.scheduler.for_each(slots.len(), &|index| {
            let started = thread_cpu_nanos();
            let (item, result) = &mut *slots[index].lock();
            *result = item.take().map(|item| task(index, item));
            self.cpu_nanos.fetch_add(thread_cpu_nanos() - started, Ordering::Relaxed);
        });
        slots.into_iter().filter_map(|slot| slot.into_inner().1).collect()
    }

    /// Like [`map`](Self::map), but as one task unless the items are `worth_sharing`.
    pub(crate) fn map_if<T: Send, R: Send>(
        &self,
        worth_sharing: bool,
        items: Vec<T>,
        task: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        if worth_sharing || items.is_empty() {
            return self.map(items, |_, item| task(item));
        }
        let all = self.map([items], |_, items| items.into_iter().map(&task).collect::<Vec<_>>());
        all.into_iter().flatten().collect()
    }

    pub(crate) fn cpu_nanos(&self) -> u64 {
        self.cpu_nanos.load(Ordering::Relaxed)
    }
}

/// The processor time that this thread has used.
pub fn thread_cpu_nanos() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
