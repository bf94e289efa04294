//! Where event time stands: at each operator, at each output, and as users see it.

use freshetdb_store::Frontier;

use super::Executor;
use super::state::State;
use crate::operators::keyed::{LAST_MOMENT, Timing};
use crate::plan::{End, Operator, TimeBase, Watermark};
use crate::windows::{MILLISECOND, shift_watermark, show_time};
use crate::{Dataflow, Target};

/// What users need to know when results do not come.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimeStatus {
    /// Says which rows wait in open windows, and which partition holds time back.
    pub open_windows: Option<String>,
    /// Says what keeps a watermark from moving as it should.
    pub warnings: Vec<String>,
}

impl Dataflow {
    /// The watermarks to commit for `target`, given those of the columns. A column has one only if
    /// every pipeline to the target gives it one.
    fn frontier(&self, target: &Target, watermark: impl Fn(Watermark) -> i64) -> Frontier {
        // A column may be stored in milliseconds, and no time that is cut to those may be late.
        let watermark = |column| match watermark(column) {
            i64::MAX => i64::MAX,
            time => time.saturating_sub(time.rem_euclid(MILLISECOND)),
        };
        let mut feeders = self.pipelines.iter().filter_map(|pipeline| match &pipeline.end {
            End::Sink { index, watermarks } if self.sinks[*index] == *target => Some(watermarks),
            _ => None,
        });
        let mut frontier = Frontier::default();
        frontier.columns.extend(
            feeders
                .next()
                .into_iter()
                .flatten()
                .map(|(name, column)| (name.clone(), watermark(*column))),
        );
        for other in feeders {
            frontier.columns.retain(|name, least| {
                other.get(name).inspect(|column| *least = watermark(**column).min(*least)).is_some()
            });
        }
        frontier
    }

    /// Each topic that is written, with the watermarks that hold before the first step.
    pub fn initial_frontiers(&self) -> Vec<(freshetdb_store::TopicId, Frontier)> {
        let mut frontiers = std::collections::BTreeMap::new();
        for target in &self.sinks {
            if let Target::Topic { id, .. } = target {
                frontiers.insert(*id, self.frontier(target, |_| i64::MIN));
            }
        }
        frontiers.into_iter().collect()
    }
}

impl Executor {
    pub(super) fn watermark(&self, column: Watermark) -> i64 {
        let base = match column.base {
            TimeBase::Clock(clock) => self.progress.clocks[clock].watermark(),
            TimeBase::Operator(operator) => self.states[operator].watermark(),
            TimeBase::Names(index) => {
                let (time, windows) = self.flow.window_starts[index];
                windows.first_open(self.watermark(time))
            }
            TimeBase::Starts(index) => {
                let (time, windows) = self.flow.window_starts[index];
                windows.start(windows.first_open(self.watermark(time)))
            }
            TimeBase::End(operators) if self.has_drained(operators) => i64::MAX,
            TimeBase::End(_) => i64::MIN,
        };
        shift_watermark(base, column.shift)
    }

    /// Whether the input has ended, and the first `operators` have no more rows to give.
    fn has_drained(&self, operators: usize) -> bool {
        let mut pairs = self.flow.operators.iter().zip(&self.states).enumerate().take(operators);
        self.progress.has_ended()
            && pairs.all(|(index, pair)| match pair {
                (Operator::Window(aggregation), State::Window(state)) => {
                    !state.is_behind(aggregation, self.operator_watermark(index))
                }
                (Operator::Keyed(keyed), State::Keyed(state)) => {
                    keyed.traits.timing != Timing::Clock || state.next_wake(keyed).is_none()
                }
                _ => true,
            })
    }

    pub(super) fn operator_watermark(&self, operator: usize) -> i64 {
        let ends = self.flow.pipelines.iter().map(|pipeline| &pipeline.end);
        let ends = ends.filter(|end| end.operator() == Some(operator));
        let inputs =
            ends.map(|end| end.watermark().map_or(i64::MIN, |column| self.watermark(column)));
        inputs.min().unwrap_or(i64::MAX)
    }

    /// Whether an operator has windows to close that did not fit in the last step.
    pub(super) fn is_behind(&self) -> bool {
        let mut operators = self.flow.operators.iter().zip(&self.states).enumerate();
        operators.any(|(index, pair)| match pair {
            (Operator::Window(aggregation), State::Window(state)) => {
                state.is_behind(aggregation, self.operator_watermark(index))
            }
            _ => false,
        })
    }

    /// The time by the clock at which a step has work to do even without any input.
    pub fn next_wake(&self) -> Option<i64> {
        let wakes = self.flow.operators.iter().zip(&self.states).filter_map(|pair| match pair {
            (Operator::Keyed(keyed), State::Keyed(state)) => state.next_wake(keyed),
            _ => None,
        });
        wakes.chain(self.next_drift()).min()
    }

    /// The first event time that an operator waits for.
    pub(super) fn first_end(&self, operator: usize) -> Option<i64> {
        match (&self.flow.operators[operator], &self.states[operator]) {
            (Operator::Window(aggregation), State::Window(state)) => {
                Some(aggregation.windows.end(state.first_open(aggregation)?))
            }
            (Operator::Keyed(keyed), State::Keyed(state))
                if keyed.traits.timing == Timing::EventTime =>
            {
                state.first_timer().filter(|&time| time < LAST_MOMENT)
            }
            _ => None,
        }
    }

    pub(super) fn frontier(&self, target: &Target) -> Frontier {
        let follows_clock = self
            .flow
            .operators
            .iter()
            .filter_map(Operator::keyed)
            .any(|keyed| keyed.traits.timing == Timing::Clock);
        let finished = self.progress.has_ended()
            && !self.is_behind()
            && !(follows_clock && self.next_wake().is_some());
        Frontier { finished, ..self.flow.frontier(target, |column| self.watermark(column)) }
    }

    /// Describes open windows and stuck watermarks, as of the time `now`.
    pub fn time_status(&self, now: i64) -> TimeStatus {
        let clocks = || self.flow.clocks.iter().zip(&self.progress.clocks);
        let ends = (0..self.states.len()).filter_map(|index| {
            Some((self.flow.operators[index].keyed().is_some(), self.first_end(index)?))
        });
        // A keyed operator's timer may be on any bound of a window, and may go off early.
        let waiting = ends.min().map(|(is_keyed, end)| match is_keyed {
            true => "rows wait for the watermark".to_owned(),
            false => {
                format!("rows wait in open windows, the first of which ends at {}", show_time(end))
            }
        });
        let partitions = clocks().flat_map(|(clock, progress)| {
            progress
                .partitions
                .iter()
                .enumerate()
                .map(|(partition, &watermark)| (watermark, clock.source, partition))
        });
        let open_windows =
            waiting.zip(partitions.min()).map(|(waiting, (watermark, source, partition))| {
                let stands = if watermark == i64::MIN {
                    "has no watermark yet".to_owned()
                } else {
                    format!("holds the watermark at {}", show_time(watermark))
                };
                format!(
                    "{waiting}; partition {partition} of `{}` {stands}",
                    self.flow.sources[source].name
                )
            });
        let skewed_rows = clocks().find_map(|(clock, progress)| {
            let skew = clock.options.max_clock_skew;
            let time = progress.skewed_time.filter(|&time| time > progress.watermark().max(now.saturating_add(skew.as_nanos() as i64)))?;
            Some(format!(
                "{} row(s) of `{}` did not move the watermark, as their time (up to {}) is more than MAX_CLOCK_SKEW ({skew:?}) ahead of their write time",
                progress.skewed_rows,
                self.flow.sources[clock.source].name,
                show_time(time)
            ))
        });
        let unfed = self.unfed_clock.map(|clock| {
            let clock = &self.flow.clocks[clock];
            let topic = &self.flow.sources[clock.source].name;
            format!("{} has no watermark any more: `{topic}` has no writing query, or one that gives it none", clock.label)
        });
        TimeStatus { open_windows, warnings: skewed_rows.into_iter().chain(unfed).collect() }
    }
}
