//! What `EXPLAIN ANALYZE` shows of each part of a dataflow.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Counts since the dataflow was started, replayed steps included.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    rows: AtomicU64,
    nanos: AtomicU64,
    pub state_bytes: AtomicU64,
    pub expired_keys: AtomicU64,
}

impl Meter {
    /// Counts rows that it has given, and the time that it took.
    pub(crate) fn add(&self, rows: usize, time: Duration) {
        self.rows.fetch_add(rows as u64, Relaxed);
        self.nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// Counts the time of `work`.
    pub(crate) fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let (started, outcome) = (Instant::now(), work());
        self.add(0, started.elapsed());
        outcome
    }
}

impl fmt::Display for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = Duration::from_nanos(self.nanos.load(Relaxed));
        write!(f, "rows={}, time={time:.1?}", self.rows.load(Relaxed))
    }
}
