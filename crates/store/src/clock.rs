use std::fmt::Debug;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::future::BoxFuture;
use tokio::sync::watch;

/// The only source of the times that the store records or acts on.
pub trait Clock: Debug + Send + Sync {
    /// Nanoseconds since the Unix epoch. It may go back.
    fn now(&self) -> i64;

    /// Resolves once [`now`](Self::now) has reached `at`.
    fn sleep_until(&self, at: i64) -> BoxFuture<'static, ()>;
}

/// The machine's clock. Its sleeps must be polled inside a tokio runtime.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> i64 {
        match SystemTime::now().duration_since(UNIX_EPOCH) {
            Ok(after) => nanos(after),
            Err(before) => -nanos(before.duration()),
        }
    }

    fn sleep_until(&self, at: i64) -> BoxFuture<'static, ()> {
        // Timers run on monotonic time, so look up now and then in case the wall clock jumped.
        const LONGEST_NAP: Duration = Duration::from_secs(60);
        Box::pin(async move {
            while let left @ 1.. = at.saturating_sub(Self.now()) {
                tokio::time::sleep(Duration::from_nanos(left as u64).min(LONGEST_NAP)).await;
            }
        })
    }
}

/// A clock that moves only when told to. Clones share one time.
#[derive(Clone, Debug)]
pub struct ManualClock {
    now: watch::Sender<i64>,
}

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn new(now: i64) -> Self {
        Self { now: watch::Sender::new(now) }
    }

    /// Moves the clock on, and wakes the sleepers whose time has come.
    pub fn advance(&self, by: Duration) {
        self.now.send_modify(|now| *now = now.saturating_add(nanos(by)));
    }

    /// Makes the clock jump, in either direction.
    pub fn set(&self, now: i64) {
        self.now.send_replace(now);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> i64 {
        *self.now.borrow()
    }

    fn sleep_until(&self, at: i64) -> BoxFuture<'static, ()> {
        let time = self.now.clone();
        Box::pin(async move {
            // `time` keeps the channel open, so waiting cannot fail.
            let _ = time.subscribe().wait_for(|now| *now >= at).await;
        })
    }
}

/// The duration in nanoseconds, saturating at about 292 years.
pub(crate) fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}
