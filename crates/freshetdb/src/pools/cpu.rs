//! Shares out processor time.
//!
//! Work is *metered*: the CPU time of its thread is charged to the [`Share`] of its query, which
//! passes to any work that it starts. Between pieces of work a query *pauses* until its caps have
//! paid for what it used, and while a pool that has had less for its weight wants the workers.
//! No thread ever blocks for this. It goes by real time, whatever the database's clock says.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::ready;
use std::time::{Duration, Instant};

use freshetdb_dataflow::{Scheduler, thread_cpu_nanos};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::{Limit, PoolRecord};

/// A cap's unused time is saved up for this long. It is also how far back the load looks.
const WINDOW: Duration = Duration::from_millis(100);
/// A pool gives way only while the workers are this busy, so that it still gets what others leave.
const SATURATED_PERCENT: f64 = 75.0;
/// The most CPU seconds by which a pool can be ahead, so that an idle one saves up no claim.
const MOST_LEAD: f64 = 0.2;
const GIVE_WAY: Duration = Duration::from_millis(2);

thread_local! {
    static CURRENT: RefCell<Option<Arc<Share>>> = const { RefCell::new(None) };
    /// The thread's CPU time up to which it has been charged.
    static CHARGED: Cell<u64> = const { Cell::new(0) };
}

#[derive(Debug)]
pub(super) struct Governor {
    workers: f64,
    runtime: Handle,
    is_active: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// The cores in use, as a moving average, and when that was.
    load: (f64, Instant),
    accounts: HashMap<u64, Account>,
}

#[derive(Debug)]
struct Account {
    record: PoolRecord,
    /// Relative to the mean of those that are set.
    weight: f64,
    paid_until: Instant,
    /// CPU seconds over weight.
    served: f64,
    seconds: f64,
    last_charge: Instant,
    /// How many of its queries have work waiting.
    busy: usize,
}

impl State {
    fn cores(&self, now: Instant) -> f64 {
        self.load.0 * (-now.duration_since(self.load.1).div_duration_f64(WINDOW)).exp()
    }
}

impl Governor {
    pub(super) fn new(workers: usize, runtime: Handle) -> Self {
        let state = Mutex::new(State { load: (0.0, Instant::now()), accounts: HashMap::new() });
        Self { workers: workers as f64, runtime, is_active: AtomicBool::new(false), state }
    }

    pub(super) fn set(&self, record: &PoolRecord) {
        let now = Instant::now();
        self.change(|accounts| {
            let new = || Account {
                record: record.clone(),
                weight: 1.0,
                paid_until: now,
                served: 0.0,
                seconds: 0.0,
                last_charge: now,
                busy: 0,
            };
            let account = accounts.entry(record.id).or_insert_with(new);
            (account.record, account.paid_until) = (record.clone(), now);
        });
    }

    pub(super) fn remove(&self, pool: u64) {
        self.change(|accounts| accounts.retain(|id, _| *id != pool));
    }

    fn change(&self, change: impl FnOnce(&mut HashMap<u64, Account>)) {
        let accounts = &mut self.state.lock().accounts;
        change(accounts);
        let weights: Vec<_> =
            accounts.values().filter_map(|account| account.record.limit(Limit::Weight)).collect();
        let mean = weights.iter().sum::<f64>() / weights.len() as f64;
        for account in accounts.values_mut() {
            account.weight = account
                .record
                .limit(Limit::Weight)
                .map_or(1.0, |weight| (weight / mean).max(0.001));
            account.served = 0.0;
        }
        self.is_active.store(
            accounts.len() > 1
                || accounts.values().any(|account| !account.record.limits.is_empty()),
            Relaxed,
        );
    }

    pub(super) fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    pub(super) fn load_percent(&self) -> f64 {
        (100.0 * self.state.lock().cores(Instant::now()) / self.workers).floor().min(100.0)
    }

    pub(super) fn seconds(&self, pool: u64) -> f64 {
        self.state.lock().accounts.get(&pool).map_or(0.0, |account| account.seconds)
    }

    /// On the database's runtime, as the caller's may have no timers. It fails once that has gone.
    pub(super) fn sleep(&self, duration: Duration) -> JoinHandle<()> {
        self.runtime.spawn(async move { tokio::time::sleep(duration).await })
    }
}

/// One query's claim on its pool.
#[derive(Debug)]
pub(crate) struct Share {
    governor: Arc<Governor>,
    pool: u64,
    paid_until: Mutex<Instant>,
    is_busy: AtomicBool,
}

impl Share {
    pub(super) fn new(governor: Arc<Governor>, pool: u64) -> Arc<Self> {
        Arc::new(Self {
            governor,
            pool,
            paid_until: Mutex::new(Instant::now()),
            is_busy: AtomicBool::new(false),
        })
    }

    /// The share that this thread is working for.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Runs `work`, and charges it to `share`.
    pub(crate) fn meter<T>(share: Option<&Arc<Self>>, work: impl FnOnce() -> T) -> T {
        /// Charges the thread's time so far to its present share, and makes `next` the present one.
        fn switch(next: Option<Arc<Share>>) -> Option<Arc<Share>> {
            let now = thread_cpu_nanos();
            let used = now - CHARGED.replace(now);
            CURRENT.replace(next).inspect(|share| share.charge(used as f64 / 1e9))
        }
        struct Restore(Option<Arc<Share>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                switch(self.0.take());
            }
        }
        let _restore = share
            .filter(|share| share.governor.is_active())
            .map(|share| Restore(switch(Some(Arc::clone(share)))));
        work()
    }

    /// Says whether its query has work waiting, which other pools then make room for.
    pub(crate) fn set_busy(&self, is_busy: bool) {
        if self.is_busy.swap(is_busy, Relaxed) != is_busy
            && let Some(account) = self.governor.state.lock().accounts.get_mut(&self.pool)
        {
            account.busy = if is_busy { account.busy + 1 } else { account.busy - 1 };
        }
    }

    fn charge(&self, seconds: f64) {
        let (now, mut state) = (Instant::now(), self.governor.state.lock());
        state.load = (state.cores(now) + seconds / WINDOW.as_secs_f64(), now);
        let Some(account) = state.accounts.get_mut(&self.pool) else { return };
        let (total, query) = account.record.fractions(Limit::TotalCpu, Limit::QueryCpu);
        for (paid_until, fraction) in
            [(&mut account.paid_until, total), (&mut *self.paid_until.lock(), query)]
        {
            if let Some(fraction) = fraction {
                let cost = Duration::from_secs_f64(
                    seconds / (fraction.max(0.001) * self.governor.workers),
                );
                *paid_until = now.checked_sub(WINDOW).unwrap_or(now).max(*paid_until) + cost;
            }
        }
        account.served += seconds / account.weight;
        (account.seconds, account.last_charge) = (account.seconds + seconds, now);
        let least = account.served - MOST_LEAD / account.weight;
        state.accounts.values_mut().for_each(|other| other.served = other.served.max(least));
    }

    /// How long its query should pause before it looks again, if it may not go on now.
    fn pause(&self) -> Option<Duration> {
        if !self.governor.is_active() {
            return None;
        }
        let (now, state) = (Instant::now(), self.governor.state.lock());
        let account = state.accounts.get(&self.pool)?;
        let own = account.record.limit(Limit::QueryCpu).map_or(now, |_| *self.paid_until.lock());
        let owed = account.paid_until.max(own).saturating_duration_since(now);
        if !owed.is_zero() {
            return Some(owed.min(WINDOW));
        }
        let is_owed = |other: &Account| {
            other.busy > 0
                && other.served < account.served
                && other.paid_until <= now
                && now.duration_since(other.last_charge) < WINDOW
        };
        let is_saturated = 100.0 * state.cores(now) >= SATURATED_PERCENT * self.governor.workers;
        (is_saturated && state.accounts.values().any(is_owed)).then_some(GIVE_WAY)
    }

    /// Meters `work`. With `pauses`, it is polled only when the share allows.
    pub(crate) async fn run<T>(self: &Arc<Self>, pauses: bool, work: impl Future<Output = T>) -> T {
        let (mut work, mut sleep) = (pin!(work), None::<JoinHandle<()>>);
        std::future::poll_fn(|context| {
            loop {
                let is_alive = match &mut sleep {
                    Some(sleep) => ready!(sleep.poll_unpin(context)).is_ok(),
                    None => true,
                };
                sleep = (pauses && is_alive)
                    .then(|| self.pause())
                    .flatten()
                    .map(|pause| self.governor.sleep(pause));
                if sleep.is_none() {
                    return Self::meter(Some(self), || work.as_mut().poll(context));
                }
            }
        })
        .await
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set_busy(false);
    }
}

/// Charges each job and task to the share of the thread that starts it.
#[derive(Debug)]
pub(crate) struct MeteredScheduler(pub Arc<dyn Scheduler>);

impl Scheduler for MeteredScheduler {
    fn workers(&self) -> usize {
        self.0.workers()
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        match Share::current() {
            Some(share) => self.0.spawn(Box::new(move || Share::meter(Some(&share), job))),
            None => self.0.spawn(job),
        }
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let share = Share::current();
        self.0.for_each(count, &|index| Share::meter(share.as_ref(), || task(index)));
    }
}
