//! One query's memory, as a part of its pool's and of the database's.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use super::{Limit, Pool};

#[derive(Debug)]
struct QueryMemory {
    pool: Arc<Pool>,
    reserved: AtomicUsize,
}

impl Pool {
    /// The memory for one query. It follows changes to the pool's limits.
    pub(crate) fn query_memory(self: &Arc<Self>) -> Arc<dyn MemoryPool> {
        Arc::new(QueryMemory { pool: Arc::clone(self), reserved: AtomicUsize::new(0) })
    }

    /// The bytes that all its queries may hold, and that one may.
    fn memory_limits(&self) -> [Option<usize>; 2] {
        let node = || {
            if let MemoryLimit::Finite(bytes) = self.memory.memory_limit() {
                Some(bytes)
            } else {
                machine_memory()
            }
        };
        let (total, query) = self.record().fractions(Limit::TotalMemory, Limit::QueryMemory);
        [total, query].map(|fraction| Some((fraction? * node()? as f64) as usize))
    }
}

/// That of the machine, or of the control group if that is less.
fn machine_memory() -> Option<usize> {
    static BYTES: OnceLock<Option<usize>> = OnceLock::new();
    let read = |path: &str, word: usize| {
        std::fs::read_to_string(path).ok()?.split_whitespace().nth(word)?.parse::<usize>().ok()
    };
    *BYTES.get_or_init(|| {
        [read("/proc/meminfo", 1).map(|kib| kib << 10), read("/sys/fs/cgroup/memory.max", 0)]
            .into_iter()
            .flatten()
            .min()
    })
}

impl QueryMemory {
    fn counters(&self) -> [&AtomicUsize; 2] {
        [&self.pool.reserved, &self.reserved]
    }

    fn release(&self, bytes: usize) {
        for counter in self.counters() {
            counter.fetch_sub(bytes, Relaxed);
        }
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "resource pool `{}`", self.pool.record().name)
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "resource_pool"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.memory.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.memory.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        for counter in self.counters() {
            counter.fetch_add(additional, Relaxed);
        }
        self.pool.memory.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.release(shrink);
        self.pool.memory.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let needs =
            self.counters().map(|counter| counter.fetch_add(additional, Relaxed) + additional);
        let mut checks = needs
            .into_iter()
            .zip(self.pool.memory_limits())
            .zip([Limit::TotalMemory, Limit::QueryMemory]);
        let grown =
            match checks.find(|((needs, limit), _)| limit.is_some_and(|limit| *needs > limit)) {
                Some(((needs, Some(limit)), option)) => {
                    resources_err!(
                        "OVERLOADED: {needs} bytes are needed, and the {} of {self} allows {limit}",
                        option.key()
                    )
                }
                _ => self.pool.memory.try_grow(reservation, additional),
            };
        grown.inspect_err(|_| self.release(additional))
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool
            .memory_limits()
            .into_iter()
            .flatten()
            .min()
            .map_or_else(|| self.pool.memory.memory_limit(), MemoryLimit::Finite)
    }
}
