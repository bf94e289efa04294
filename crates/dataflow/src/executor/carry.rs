//! Takes a query's state from one plan to the next.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use freshetdb_store::TopicId;

use super::Snapshot;
use crate::checkpoint::OperatorSnapshot;
use crate::error::Result;
use crate::operators::Aggregation;
use crate::operators::aggregate::{AggregateState, Run, Shard};
use crate::plan::EventClock;
use crate::{Dataflow, Progress};

impl Snapshot {
    /// This snapshot of `old` as one of `new`, and the operators whose open windows do not fit.
    ///
    /// A topic keeps its offsets, an event time its watermark, and an operator its state if its
    /// inputs, windows and keys are the same and no aggregate is new. `starts` has the offsets of the topics
    /// that only `new` reads. Without `old`, only offsets and counts are kept.
    pub fn carry_over(
        self,
        old: Option<&Dataflow>,
        new: &Dataflow,
        starts: Vec<(TopicId, Vec<u64>)>,
    ) -> Result<(Self, Vec<String>)> {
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
                let fits = |old: &Aggregation, new: &Aggregation| {
                    columns_for(old, new).is_some() && (!by_filters || old.filters == new.filters)
                };
                let candidates: Vec<_> =
                    (0..unclaimed.len()).filter(|&at| fits(unclaimed[at].0, operator)).collect();
                let rivals = |old| {
                    let open =
                        new.operators.iter().zip(&claimed).filter(|(_, state)| state.is_none());
                    open.filter(|(other, _)| fits(old, other)).count()
                };
                if let (None, [at, rest @ ..]) = (&claimed[index], &candidates[..])
                    && (by_filters || rest.is_empty() && rivals(unclaimed[*at].0) == 1)
                {
                    let (old, state) = unclaimed.remove(*at);
                    claimed[index] = Some(convert(state, old, operator)?);
                }
            }
        }
        let operators = new.operators.iter().zip(claimed);
        let operators = operators
            .map(|(operator, state)| OperatorSnapshot::of(operator, &state.unwrap_or_default()))
            .collect();
        unclaimed.retain(|(operator, state)| state.first_open(operator).is_some());
        let lost = unclaimed.into_iter().map(|(operator, _)| operator.label.clone());
        Ok((Self { progress, operators }, lost.collect()))
    }
}

/// The columns of `old`'s runs that make those of `new`, if it has them all.
fn columns_for(old: &Aggregation, new: &Aggregation) -> Option<Vec<usize>> {
    let mut columns: Vec<_> = (0..old.key_count()).collect();
    let widths = || old.functions.iter().map(|function| function.state_types.len());
    for call in &new.calls {
        let index = old.calls.iter().position(|other| other == call)?;
        let first = old.key_count() + widths().take(index).sum::<usize>();
        columns.extend(first..first + widths().nth(index)?);
    }
    let types = columns.iter().map(|&column| old.run_schema.field(column).data_type());
    let fits = old.meaning == new.meaning
        && types.eq(new.run_schema.fields().iter().map(|field| field.data_type()));
    fits.then_some(columns)
}

/// The `state` of `old`, which fits `new`, with the columns of `new`.
fn convert(state: AggregateState, old: &Aggregation, new: &Aggregation) -> Result<AggregateState> {
    let columns = columns_for(old, new).unwrap_or_default();
    let mut shards = Vec::new();
    for Shard { key_groups, mut panes, .. } in state.shards {
        for run in panes.values_mut().flat_map(|pane| &mut pane.runs) {
            let kept = columns.iter().map(|&column| Arc::clone(run.rows.column(column))).collect();
            let rows = RecordBatchOptions::new().with_row_count(Some(run.rows.num_rows()));
            *run = Run::new(RecordBatch::try_new_with_options(
                Arc::clone(&new.run_schema),
                kept,
                &rows,
            )?);
        }
        shards.push(Shard::new(key_groups, panes));
    }
    Ok(AggregateState { shards, next_start: state.next_start })
}
