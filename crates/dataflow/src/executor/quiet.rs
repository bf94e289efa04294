//! Watermarks that follow the clock while their topics are quiet: those of write times, and those
//! with `WATERMARK_IDLE_ADVANCE`.
//!
//! They move at the end of a step, whose record holds the result, so a replay needs no clock.

use super::Executor;
use crate::Dataflow;
use crate::plan::{EventClock, Operator, TimeBase, Watermark};
use crate::progress::Progress;

/// How the watermark of a topic that is fully read goes on without input.
enum Drift {
    /// It is the settled time less this delay.
    WriteTime { delay: i64 },
    /// From the time `begins`, it is `base` plus the time that has passed `since`.
    Idle { begins: i64, since: i64, base: i64 },
    /// No row has given it a value, so from the time `begins` it keeps up with the query's others.
    Unwritten { begins: i64 },
}

impl Progress {
    fn last_write(&self, clock: &EventClock) -> Option<i64> {
        self.sources[clock.source].last_writes.iter().copied().max()
    }

    fn drift(&self, flow: &Dataflow, index: usize) -> Option<Drift> {
        let (clock, progress) = (&flow.clocks[index], &self.clocks[index]);
        if self.sources[clock.source].ended {
            return None;
        }
        if clock.is_write_time {
            return Some(Drift::WriteTime { delay: clock.delay.unwrap_or(0) });
        }
        let wait = i64::try_from(clock.options.idle_advance?.as_nanos()).unwrap_or(i64::MAX);
        let written = self.last_write(clock);
        let begins = written.or(progress.quiet_until)?.saturating_add(wait);
        // All partitions are idle, so none holds another back, whichever was written last.
        let base = progress.partitions.iter().copied().max().filter(|&base| base > i64::MIN);
        Some(match written.zip(base) {
            Some((written, base)) => Drift::Idle {
                begins,
                since: written.max(progress.quiet_until.unwrap_or(written)),
                base,
            },
            None => Drift::Unwritten { begins },
        })
    }

    /// The least of the watermarks that rows have set, and that have not ended.
    fn pace(&self, flow: &Dataflow) -> i64 {
        let clocks = flow.clocks.iter().zip(&self.clocks);
        let written = clocks.filter(|(clock, _)| self.last_write(clock).is_some());
        let watermarks = written.map(|(_, progress)| progress.watermark());
        watermarks.filter(|time| (i64::MIN + 1..i64::MAX).contains(time)).min().unwrap_or(i64::MIN)
    }

    /// Moves the watermarks that need no rows to move. `unread` has the write time of each source's
    /// next row, and every row that was written before `settled` is either read or that one.
    pub(super) fn follow_clock(
        &mut self,
        flow: &Dataflow,
        unread: &[Option<i64>],
        (now, settled): (i64, i64),
    ) {
        let mut unwritten = Vec::new();
        for (index, clock) in flow.clocks.iter().enumerate() {
            let (drift, written) = (self.drift(flow, index), self.last_write(clock));
            let progress = &mut self.clocks[index];
            match (drift, unread[clock.source]) {
                // Write times never fall, so no partition has to wait for a row of its own.
                (Some(Drift::WriteTime { delay }), next) => {
                    let reached = next.unwrap_or(settled.max(written.unwrap_or(settled)));
                    progress.raise_all(reached.saturating_sub(delay));
                }
                (Some(Drift::Idle { begins, since, base }), None) if now >= begins => {
                    progress.raise_all(base.saturating_add(now.saturating_sub(since).max(0)));
                    progress.quiet_until = Some(now.max(since));
                }
                (Some(Drift::Unwritten { begins }), None) if now >= begins => unwritten.push(index),
                (None, None) if clock.options.idle_advance.is_some() => {
                    // It was silent already when the other topics took the rows that were read.
                    let writes = flow.clocks.iter().filter_map(|other| self.last_write(other));
                    let since = writes.fold(now, i64::min);
                    self.clocks[index].quiet_until.get_or_insert(since);
                }
                _ => {}
            }
        }
        for index in unwritten {
            let pace = self.pace(flow);
            self.clocks[index].raise_all(pace);
        }
    }
}

impl Executor {
    /// The first time by the clock at which a watermark, without any input, reaches what an
    /// operator waits for.
    pub(super) fn next_drift(&self) -> Option<i64> {
        self.drifts().map(|(_, time)| time).min()
    }

    /// Lets write times move up to `now`, if anything waits for that. `settle` must make visible
    /// all that will ever be written before the time that it is given, and so must come before the
    /// next step's input is taken.
    pub fn settle(&mut self, now: i64, settle: impl FnOnce(i64)) {
        if self.drifts().any(|(clock, time)| clock.is_write_time && time <= now) {
            settle(now);
            self.settled = self.settled.max(now);
        }
    }

    /// Each clock that is waited for and will get there by itself, with the time when it does.
    fn drifts(&self) -> impl Iterator<Item = (&EventClock, i64)> {
        let (flow, progress) = (&*self.flow, &self.progress);
        let drifts =
            |clock: &EventClock| clock.is_write_time || clock.options.idle_advance.is_some();
        let awaited = if flow.clocks.iter().any(drifts) { self.awaited() } else { Vec::new() };
        awaited.into_iter().enumerate().filter_map(move |(index, awaited)| {
            let awaited = awaited?;
            let time = match progress.drift(flow, index)? {
                Drift::WriteTime { delay } => awaited.saturating_add(delay),
                Drift::Idle { begins, since, base } => {
                    begins.max(since.saturating_add(awaited.saturating_sub(base).max(0)))
                }
                Drift::Unwritten { begins } => {
                    (progress.pace(flow) > progress.clocks[index].watermark()).then_some(begins)?
                }
            };
            Some((&flow.clocks[index], time))
        })
    }

    /// For each clock, the least watermark above its own that an operator waits for.
    fn awaited(&self) -> Vec<Option<i64>> {
        let flow = &*self.flow;
        let lower = |least: &mut Option<i64>, time: i64| {
            *least = Some(least.map_or(time, |least| least.min(time)));
        };
        let mut clocks = vec![None; flow.clocks.len()];
        // A window closes when its end is reached, and a timer fires when its time is passed.
        let due = |(index, operator): (usize, &Operator)| {
            Some(self.first_end(index)? + i64::from(operator.keyed().is_some()))
        };
        let mut operators: Vec<_> = flow.operators.iter().enumerate().map(due).collect();
        // An operator comes after those that feed it.
        for index in (0..operators.len()).rev() {
            let Some(time) = operators[index] else { continue };
            let ends = flow.pipelines.iter().map(|pipeline| &pipeline.end);
            let inputs = ends.filter(|end| end.operator() == Some(index));
            let mut wanted: Vec<_> =
                inputs.filter_map(|end| Some((end.watermark()?, time))).collect();
            while let Some((column, time)) = wanted.pop() {
                if self.watermark(column) >= time {
                    continue;
                }
                let Watermark { base, shift } = column;
                let time = time.saturating_sub(shift);
                match base {
                    TimeBase::Clock(clock) => lower(&mut clocks[clock], time),
                    TimeBase::Starts(starts) => {
                        let (inner, windows) = flow.window_starts[starts];
                        let start = |watermark| windows.start(windows.first_open(watermark));
                        wanted.push((inner, least_reaching(time, start)));
                    }
                    TimeBase::Names(names) => {
                        let (inner, windows) = flow.window_starts[names];
                        wanted.push((inner, least_reaching(time, |at| windows.first_open(at))));
                    }
                    TimeBase::End(_) => {}
                    TimeBase::Operator(feeder) => {
                        let time = match &flow.operators[feeder] {
                            Operator::Window(window) => {
                                least_reaching(time, |at| window.windows.first_open(at))
                            }
                            Operator::Keyed(_) => time,
                        };
                        lower(&mut operators[feeder], time);
                    }
                }
            }
        }
        clocks
    }
}

/// The least watermark at which `rising`, which never falls, gives `wanted` or more.
fn least_reaching(wanted: i64, rising: impl Fn(i64) -> i64) -> i64 {
    let (mut short, mut enough) = (i64::MIN, i64::MAX);
    while short + 1 < enough {
        let middle = short.midpoint(enough);
        if rising(middle) >= wanted {
            enough = middle;
        } else {
            short = middle;
        }
    }
    enough
}
