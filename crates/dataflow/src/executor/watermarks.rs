//! How offsets and watermarks move as messages are read.
//!
//! Everything here follows from the stored rows and write times, taken in commit order. Where a
//! step happens to end makes no difference to which rows are late.

use std::ops::Range;

use datafusion::arrow::array::{Array, Int64Array};
use freshetdb_formats::RowMessages;
use freshetdb_store::{Extent, Topic};

use super::schedule::Morsel;
use crate::Dataflow;
use crate::plan::EventClock;
use crate::progress::{ClockProgress, Progress};

impl ClockProgress {
    /// Idle partitions are kept raised, so they never hold this back.
    pub(crate) fn watermark(&self) -> i64 {
        self.partitions.iter().copied().min().unwrap_or(i64::MIN)
    }
}

/// One clock's view of one morsel.
pub(super) struct EventTimes {
    pub clock: usize,
    /// For each decoded row. NULL if it has none.
    times: Int64Array,
    summaries: Vec<Summary>,
}

/// The event times of one extent.
struct Summary {
    /// The decoded rows of its messages.
    rows: Range<usize>,
    least: i64,
    /// The largest time that counts.
    most: i64,
    /// The largest time that may count.
    limit: i64,
    /// The watermark that the topic's writers had committed, which replaces the declared delay.
    fed: Option<i64>,
    skewed: Option<(i64, u64)>,
    /// The partition's watermark before the extent, once the morsel has had its turn.
    before: i64,
}

impl EventTimes {
    pub(super) fn new(
        index: usize,
        clock: &EventClock,
        times: Int64Array,
        messages: &RowMessages,
        extents: &[Extent],
    ) -> Self {
        let (mut message, mut start) = (0, 0);
        let summarize = |extent: &Extent| {
            message += extent.rows() as usize;
            let rows = start..messages.rows_before(message);
            start = rows.end;
            let times = times.slice(rows.start, rows.len());
            let range = |(least, most): (i64, i64), time: i64| (least.min(time), most.max(time));
            let (least, mut most) = match times.null_count() {
                0 => times.values().iter().copied().fold((i64::MAX, i64::MIN), range),
                _ => times.iter().flatten().fold((i64::MAX, i64::MIN), range),
            };
            let fed = fed_watermark(clock, &extent.frontier);
            let limit =
                extent.write_time.saturating_add(clock.options.max_clock_skew.as_nanos() as i64);
            let mut skewed = None;
            if most > limit && fed.is_none() && clock.delay.is_some() {
                skewed = Some((
                    most,
                    times.iter().flatten().filter(|&time| time > limit).count() as u64,
                ));
                most =
                    times.iter().flatten().filter(|&time| time <= limit).max().unwrap_or(i64::MIN);
            }
            Summary { rows, least, most, limit, fed, skewed, before: i64::MIN }
        };
        let summaries = extents.iter().map(summarize).collect();
        Self { clock: index, times, summaries }
    }

    /// How far each row was behind its partition's watermark, or `None` if none was. `stored` is
    /// how far behind each message already was in the query that wrote it.
    pub(super) fn lags(
        &self,
        clock: &EventClock,
        messages: &RowMessages,
        stored: Option<&Int64Array>,
    ) -> Option<Vec<i64>> {
        let mut lags: Option<Vec<i64>> = None;
        for summary in &self.summaries {
            let delay = clock.delay.filter(|_| summary.fed.is_none());
            let stored = stored.filter(|_| summary.fed.is_some());
            if stored.is_none() && summary.least >= summary.after(summary.before, delay) {
                continue;
            }
            let mut watermark = summary.before;
            for row in summary.rows.clone().filter(|&row| self.times.is_valid(row)) {
                let time = self.times.value(row);
                let inherited = stored.map_or(0, |stored| {
                    let message = messages.message_of(row);
                    if stored.is_valid(message) { stored.value(message) } else { 0 }
                });
                let lag = watermark.saturating_sub(time).max(inherited);
                if lag > 0 {
                    lags.get_or_insert_with(|| vec![0; self.times.len()])[row] = lag;
                }
                if let Some(delay) = delay.filter(|_| time <= summary.limit) {
                    watermark = watermark.max(time.saturating_sub(delay));
                }
            }
        }
        lags
    }
}

impl Summary {
    fn after(&self, before: i64, delay: Option<i64>) -> i64 {
        delay.map_or(before, |delay| before.max(self.most.saturating_sub(delay)))
    }
}

pub(super) fn fed_watermark(
    clock: &EventClock,
    frontier: &freshetdb_store::Frontier,
) -> Option<i64> {
    if frontier.finished { Some(i64::MAX) } else { frontier.of(clock.column.as_deref()?) }
}

impl Progress {
    /// Makes room for this many partitions in each source. A new one starts out idle.
    pub(super) fn fit_to(&mut self, flow: &Dataflow, partitions: impl Iterator<Item = usize>) {
        for (source, partitions) in self.sources.iter_mut().zip(partitions) {
            source.offsets.resize(partitions, 0);
            if !source.last_writes.is_empty() {
                source.last_writes.resize(source.offsets.len(), i64::MIN);
            }
        }
        for (progress, clock) in self.clocks.iter_mut().zip(&flow.clocks) {
            progress
                .partitions
                .resize(self.sources[clock.source].offsets.len(), progress.watermark());
        }
    }

    /// Moves past a morsel, and notes in `times` the watermarks that its extents met.
    pub(super) fn pass(&mut self, flow: &Dataflow, morsel: &Morsel, times: &mut [EventTimes]) {
        self.counters.input_rows += morsel.rows();
        for (index, extent) in morsel.extents.iter().enumerate() {
            let (source, partition) = (&mut self.sources[morsel.source], extent.partition as usize);
            source.offsets[partition] = extent.offsets.end;
            if times.is_empty() {
                continue;
            }
            source.last_writes.resize(source.offsets.len(), extent.write_time);
            source.last_writes[partition] = extent.write_time;
            source.inside_commit = morsel
                .extents
                .get(index + 1)
                .map_or(!morsel.ends_commit, |next| next.commit == extent.commit);
            for EventTimes { clock, summaries, .. } in times.iter_mut() {
                let (summary, progress) = (&mut summaries[index], &mut self.clocks[*clock]);
                if let Some(fed) = summary.fed {
                    progress.raise_all(fed);
                }
                summary.before = progress.partitions[partition];
                progress.partitions[partition] = summary.after(
                    summary.before,
                    flow.clocks[*clock].delay.filter(|_| summary.fed.is_none()),
                );
                if let Some((time, rows)) = summary.skewed {
                    progress.skewed_time = progress.skewed_time.max(Some(time));
                    progress.skewed_rows += rows;
                }
            }
            if !source.inside_commit {
                self.raise_idle(flow);
            }
        }
    }

    /// Applies what is known of a source beyond its rows: its writers' watermarks, and its end.
    /// `next` is its first unread extent.
    pub(super) fn look_ahead(
        &mut self,
        flow: &Dataflow,
        source: usize,
        topic: &Topic,
        next: Option<&Extent>,
    ) {
        let frontier = next.map_or_else(|| topic.frontier(), |next| next.frontier.clone());
        let ended = next.is_none() && (topic.spec().sealed || frontier.finished);
        self.sources[source].ended = ended;
        for (progress, clock) in
            self.clocks.iter_mut().zip(&flow.clocks).filter(|(_, clock)| clock.source == source)
        {
            if let Some(watermark) =
                if ended { Some(i64::MAX) } else { fed_watermark(clock, &frontier) }
            {
                progress.raise_all(watermark);
            }
        }
        self.raise_idle(flow);
    }

    /// Raises idle partitions to the watermark of the others, so that a partition that wakes is
    /// never behind the query.
    fn raise_idle(&mut self, flow: &Dataflow) {
        if self.sources.iter().all(|source| source.last_writes.len() <= 1) {
            return;
        }
        let idle: Vec<Vec<bool>> =
            flow.clocks.iter().map(|clock| self.idle_partitions(clock)).collect();
        let active = self.clocks.iter().zip(&idle).map(|(clock, idle)| {
            let active = clock.partitions.iter().zip(idle).filter(|(_, idle)| !**idle);
            active.map(|(&watermark, _)| watermark).min().unwrap_or(i64::MIN)
        });
        let active: Vec<i64> = active.collect();
        for ((progress, clock), idle) in self.clocks.iter_mut().zip(&flow.clocks).zip(idle) {
            let floor = clock.peers.iter().map(|&peer| active[peer]).min().unwrap_or(i64::MIN);
            for (watermark, _) in progress.partitions.iter_mut().zip(idle).filter(|(_, idle)| *idle)
            {
                *watermark = floor.max(*watermark);
            }
        }
    }

    /// None is idle within a commit, because the rest of the commit may be for it.
    fn idle_partitions(&self, clock: &EventClock) -> Vec<bool> {
        let source = &self.sources[clock.source];
        match source.last_writes.iter().max().filter(|_| !source.inside_commit) {
            Some(&newest) => {
                let timeout = (clock.options.idle_timeout.as_nanos() as i64).max(1);
                source
                    .last_writes
                    .iter()
                    .map(|&written| newest.saturating_sub(written) >= timeout)
                    .collect()
            }
            None => vec![false; source.offsets.len()],
        }
    }
}

impl ClockProgress {
    pub(super) fn raise_all(&mut self, to: i64) {
        self.partitions.iter_mut().for_each(|watermark| *watermark = to.max(*watermark));
    }
}
