//! Upkeep: retention, flushes, merges, snapshots and the removal of files.

mod compact;
mod retention;
mod rewrite;

use std::collections::HashSet;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::select;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::catalog::{Catalog, Retention, Upkeep};
use crate::committer::Committer;
use crate::segment::{SegmentId, Uncommitted};
use crate::topic::{Cut, Piece};
use crate::{Error, LogDevice, Result, StoreOptions, Stream, Table, TableId, Topic, TopicId, log};

/// A tail below this size goes into a snapshot as it is, instead of making a tiny segment.
const SNAPSHOT_TAIL_BYTES: u64 = 64 << 10;

/// Rows expire in batches at least this many nanoseconds apart.
const EXPIRY_INTERVAL: i64 = 1_000_000_000;

/// The pause after a failed pass doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Whether a topic or table that has just changed needs upkeep.
pub(crate) fn is_due(catalog: &Catalog, id: u64, options: &StoreOptions) -> bool {
    let Some(topic) = catalog.topic(id) else {
        return catalog.table(id).is_some_and(|table| compact::is_due(table, options.flush_bytes));
    };
    topic.tail_bytes >= options.flush_bytes
        || topic.small_segments >= rewrite::MERGE_FAN_IN
        || (topic.spec().retention_bytes).is_some_and(|cap| topic.stored_bytes() > cap)
}

pub(crate) fn are_tails_crowded(tail_bytes: u64, options: &StoreOptions) -> bool {
    tail_bytes > options.max_tail_bytes / 2
}

/// What one pass leaves for the next. Its lock keeps passes apart, so the pieces that a pass has
/// planned with can change only by appends, truncations and drops.
pub(crate) struct Progress {
    /// Present until the orphans of earlier epochs have been swept.
    live_at_open: Option<HashSet<SegmentId>>,
    /// A snapshot was begun but not stored.
    snapshot_owed: bool,
    next_expiry: Option<i64>,
}

pub(crate) struct Maintenance {
    committer: Arc<Committer>,
    device: Arc<dyn LogDevice>,
    progress: Mutex<Progress>,
}

impl Maintenance {
    pub fn new(committer: Arc<Committer>, device: Arc<dyn LogDevice>) -> Self {
        let progress = Progress {
            live_at_open: Some(committer.catalog.read().live_segments()),
            snapshot_owed: false,
            next_expiry: None,
        };
        Self { committer, device, progress: Mutex::new(progress) }
    }

    /// The work of the maintenance thread. `timers` is only ever used for sleeping.
    pub fn run(&self, timers: &Runtime) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            match self.pass(false) {
                Ok(expiry) => {
                    pause = SHORTEST_PAUSE;
                    timers.block_on(self.work_or(expiry));
                }
                Err(Error::Closed | Error::WritesStopped { .. }) => return,
                Err(error) => {
                    if pause == SHORTEST_PAUSE {
                        tracing::warn!(%error, "storage maintenance failed and will be retried");
                    }
                    timers.block_on(async { timeout(pause, self.closing()).await.ok() });
                    pause = LONGEST_PAUSE.min(2 * pause);
                }
            }
        }
    }

    /// Resolves when there may be work, or at `expiry`.
    async fn work_or(&self, expiry: Option<i64>) {
        let woken = pin!(self.committer.segments.upkeep.notified());
        match expiry {
            Some(at) => drop(select(woken, self.committer.clock.sleep_until(at)).await),
            None => woken.await,
        }
    }

    async fn closing(&self) {
        while self.committer.check_open().is_ok() {
            self.work_or(None).await;
        }
    }

    /// Waits for a pass under way, and holds off others.
    pub fn pause(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    /// Does what is due, or with `everything` all that can be done. Returns when rows next expire.
    ///
    /// One step's failure does not hold up the others; the first is reported at the end.
    pub fn pass(&self, everything: bool) -> Result<Option<i64>> {
        let mut progress = self.progress.lock();
        let Committer { catalog, segments, options, .. } = &*self.committer;
        self.committer.check_open()?;
        segments.objects.check_writable()?;

        let snapshot = everything || progress.snapshot_owed || self.committer.wants_snapshot();
        let flush_from = if everything || are_tails_crowded(catalog.read().tail_bytes, options) {
            1
        } else if snapshot {
            SNAPSHOT_TAIL_BYTES.min(options.flush_bytes)
        } else {
            options.flush_bytes
        };
        let topics: Vec<_> = catalog.read().topics.keys().copied().collect();

        let mut outcome = Ok(());
        progress.next_expiry = None;
        for &topic in &topics {
            outcome = outcome.and(self.enforce_cap(topic));
            outcome = outcome.and(self.expire(topic, &mut progress));
        }
        for &topic in &topics {
            outcome = outcome.and(self.rewrite(topic, |topic| {
                let due = everything || topic.tail_bytes >= flush_from;
                due.then(|| rewrite::plan_flush(topic))
            }));
            outcome = outcome.and(self.rewrite(topic, |topic| {
                let due = snapshot || topic.small_segments >= rewrite::MERGE_FAN_IN;
                due.then(|| rewrite::plan_merge(topic))
            }));
        }
        outcome = outcome.and(self.expire_streams(&mut progress));
        let tables: Vec<_> = catalog.read().tables.keys().copied().collect();
        for table in tables {
            outcome =
                outcome.and(self.compact(table, |table| match table.tail_bytes >= flush_from {
                    true => compact::plan_flush(table),
                    false => Vec::new(),
                }));
            outcome = outcome.and(self.compact(table, compact::plan_merge));
            outcome =
                outcome.and(self.compact(table, |table| compact::plan_purge(table, everything)));
        }
        if snapshot {
            outcome = outcome.and(self.snapshot(&mut progress));
        }
        outcome = outcome.and(self.sweep(&mut progress));
        outcome.and(segments.delete_discarded())?;
        Ok(progress.next_expiry)
    }

    fn topic(&self, topic: TopicId) -> Option<Arc<Topic>> {
        self.committer.catalog.read().topic(topic).cloned()
    }

    fn enforce_cap(&self, topic: TopicId) -> Result<()> {
        if let Some(topic) = self.topic(topic)
            && let Some(cap) = topic.spec().retention_bytes
        {
            let cut = retention::by_size(&topic, cap)?;
            self.trim(&topic, Retention::Bytes(cap), cut)?;
        }
        Ok(())
    }

    fn expire(&self, topic: TopicId, progress: &mut Progress) -> Result<()> {
        let catalog = self.committer.catalog.read();
        let subject = catalog.topics.get(&topic).and_then(|state| {
            let period = state.topic.spec().retention_period?;
            Some((state.topic.clone(), period, state.held_from()))
        });
        drop(catalog);
        let Some((topic, period, held_from)) = subject else {
            return Ok(());
        };
        let now = self.committer.clock.now();
        let (cut, mut expiry) = retention::by_age(&topic, period, &held_from, now)?;
        if let Some(cut) = &cut {
            // An append made since the plan saw a topic that was not empty, and woke nobody.
            let emptied = cut.first_extent == topic.head.extents.end;
            let soonest = now.saturating_add(EXPIRY_INTERVAL);
            expiry = expiry.or(emptied.then_some(now)).map(|at| at.max(soonest));
        }
        progress.next_expiry = progress.next_expiry.into_iter().chain(expiry).min();
        self.trim(&topic, Retention::Period(period), cut)
    }

    fn trim(&self, topic: &Topic, rule: Retention, cut: Option<Cut>) -> Result<()> {
        let Some(cut) = cut else { return Ok(()) };
        self.committer.commit_upkeep(Upkeep::Trim {
            topic: topic.id(),
            created: topic.head.created,
            rule,
            cut,
        })
    }

    fn rewrite(
        &self,
        topic: TopicId,
        plan: impl FnOnce(&Topic) -> Option<Vec<Vec<Arc<Piece>>>>,
    ) -> Result<()> {
        let Some(topic) = self.topic(topic) else {
            return Ok(());
        };
        for run in plan(&topic).unwrap_or_default() {
            self.committer.check_open()?;
            let mut uncommitted = Uncommitted::new(topic.segments.clone());
            let piece = rewrite::rewrite(&topic, &run, uncommitted.add())?;
            uncommitted.keep();
            self.committer.commit_upkeep(Upkeep::Replace {
                topic: topic.id(),
                created: topic.head.created,
                piece: Box::new(piece),
            })?;
        }
        Ok(())
    }

    fn compact(&self, id: TableId, plan: impl FnOnce(&Table) -> Vec<Range<u64>>) -> Result<()> {
        let Some(table) = self.committer.catalog.read().table(id).cloned() else {
            return Ok(());
        };
        let mut needed = None;
        for span in plan(&table) {
            self.committer.check_open()?;
            let needed = needed.get_or_insert_with(|| table.needed_rows());
            let mut uncommitted = Uncommitted::new(table.segments.clone());
            let file = compact::rewrite(&table, span.clone(), needed, &mut uncommitted)?;
            uncommitted.keep();
            self.committer.commit_upkeep(Upkeep::ReplaceParts { table: id, span, file })?;
        }
        Ok(())
    }

    fn expire_streams(&self, progress: &mut Progress) -> Result<()> {
        let mortal =
            |stream: &Stream| Some((stream.id, stream.position.last_call, stream.expires_at()?));
        let mortal: Vec<_> =
            self.committer.catalog.read().streams.values().filter_map(mortal).collect();
        let now = self.committer.clock.now();
        for (stream, last_call, at) in mortal {
            if at <= now {
                self.committer.commit_upkeep(Upkeep::ExpireStream { stream, last_call })?;
            } else {
                progress.next_expiry = Some(progress.next_expiry.map_or(at, |next| next.min(at)));
            }
        }
        Ok(())
    }

    fn snapshot(&self, progress: &mut Progress) -> Result<()> {
        self.committer.check_open()?;
        progress.snapshot_owed = true;
        let snapshot = self.committer.begin_snapshot()?;
        let log_file = snapshot.log_file();
        let size = snapshot.save(&self.committer.segments.objects)?;
        progress.snapshot_owed = false;
        self.committer.snapshot_bytes.store(size, Ordering::Relaxed);
        log::remove_before(&*self.device, log_file)
    }

    fn sweep(&self, progress: &mut Progress) -> Result<()> {
        if let Some(live) = &progress.live_at_open {
            self.committer.segments.discard_orphans(live)?;
            progress.live_at_open = None;
        }
        Ok(())
    }
}
