//! Takes a query's state from one plan to the next.

use freshetdb_store::TopicId;

use super::Snapshot;
use crate::checkpoint::OperatorSnapshot;
use crate::operators::Aggregation;
use crate::operators::aggregate::AggregateState;
use crate::plan::EventClock;
use crate::{Dataflow, Progress};

impl Snapshot {
    /// This snapshot of `old` as one of `new`, and the operators whose open windows do not fit.
    ///
    /// A topic keeps its offsets, an event time its watermark, and an operator its state if its
    /// inputs, windows, keys and aggregates are the same. `starts` has the offsets of the topics
    /// that only `new` reads. Without `old`, only offsets and counts are kept.
    pub fn carry_over(
        self,
        old: Option<&Dataflow>,
        new: &Dataflow,
        starts: Vec<(TopicId, Vec<u64>)>,
    ) -> (Self, Vec<String>) {
        let Self { mut progress, operators } = self;
        progress.sources.extend(Progress::starting_at(starts).sources);
        progress.sources.retain(|source| new.inputs().contains(&source.topic));
        progress
            .sources
            .sort_by_key(|source| new.inputs().iter().position(|topic| *topic == source.topic));
        // So that a step commits the new plan's watermarks even if no more input comes.
        progress.sources.iter_mut().for_each(|source| source.ended = false);

        let carry_clock = |clock: &EventClock| {
            let old = old?;
            let is_same = |earlier: &EventClock| {
                (old.sources[earlier.source].topic, &earlier.label)
                    == (new.sources[clock.source].topic, &clock.label)
            };
            let same =
                old.clocks.iter().zip(&progress.clocks).filter(|(earlier, _)| is_same(earlier));
            same.max_by_key(|(earlier, known)| (earlier.delay == clock.delay, known.watermark()))
                .map(|(_, known)| known.clone())
        };
        progress.clocks =
            new.clocks.iter().map(|clock| carry_clock(clock).unwrap_or_default()).collect();

        let states = operators.into_iter().map(OperatorSnapshot::into_state);
        let mut unclaimed: Vec<_> =
            old.into_iter().flat_map(|old| &old.operators).zip(states).collect();
        let mut claimed: Vec<Option<AggregateState>> = new.operators.iter().map(|_| None).collect();
        // Operators that differ only in their filters go by those, and else there is no telling.
        for by_filters in [true, false] {
            for index in 0..claimed.len() {
                let operator = &new.operators[index];
                let fits = |other: &Aggregation| {
                    (&other.meaning, &other.run_schema) == (&operator.meaning, &operator.run_schema)
                        && (!by_filters || other.filters == operator.filters)
                };
                let rivals = new
                    .operators
                    .iter()
                    .zip(&claimed)
                    .filter(|(other, state)| state.is_none() && fits(other))
                    .count();
                let candidates: Vec<_> =
                    (0..unclaimed.len()).filter(|&at| fits(unclaimed[at].0)).collect();
                if let (None, [at, rest @ ..]) = (&claimed[index], &candidates[..])
                    && (by_filters || rest.is_empty() && rivals == 1)
                {
                    claimed[index] = Some(unclaimed.remove(*at).1);
                }
            }
        }
        let operators = new.operators.iter().zip(claimed);
        let operators = operators
            .map(|(operator, state)| OperatorSnapshot::of(operator, &state.unwrap_or_default()))
            .collect();
        unclaimed.retain(|(operator, state)| state.first_open(operator).is_some());
        (
            Self { progress, operators },
            unclaimed.into_iter().map(|(operator, _)| operator.label.clone()).collect(),
        )
    }
}
