//! Takes a query's state from one plan to the next.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use freshetdb_store::TopicId;

use super::Snapshot;
use super::state::State;
use crate::error::Result;
use crate::operators::Aggregation;
use crate::operators::aggregate::{AggregateState, Run, Shard};
use crate::plan::{EventClock, Input, Operator};
use crate::snapshot::OperatorSnapshot;
use crate::{Dataflow, Progress};

impl Snapshot {
    /// This snapshot of `old` as one of `new`, and the operators whose state does not fit.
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
        let Self { mut progress, operators: mut stored } = self;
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

        let mut unclaimed = Vec::new();
        for window in old.iter().flat_map(|old| &old.operators).filter_map(Operator::window) {
            for state in stored.extract_if(.., |state| state.id == window.id) {
                unclaimed.push((window, state.into_state()?));
            }
        }
        let windows: Vec<_> = new.operators.iter().filter_map(Operator::window).collect();
        let mut claimed: Vec<Option<AggregateState>> = windows.iter().map(|_| None).collect();
        // Operators that differ only in their filters go by those, and else there is no telling.
        for by_filters in [true, false] {
            for index in 0..claimed.len() {
                let operator = windows[index];
                let fits = |old: &Aggregation, new: &Aggregation| {
                    columns_for(old, new).is_some() && (!by_filters || old.filters == new.filters)
                };
                let candidates: Vec<_> =
                    (0..unclaimed.len()).filter(|&at| fits(unclaimed[at].0, operator)).collect();
                let rivals = |old| {
                    let open = windows.iter().zip(&claimed).filter(|(_, state)| state.is_none());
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
        let operators = windows.iter().zip(claimed);
        let mut operators: Vec<_> = operators
            .map(|(operator, state)| OperatorSnapshot::of(operator, &state.unwrap_or_default()))
            .collect();
        unclaimed.retain(|(operator, state)| state.first_open(operator).is_some());
        let lost = unclaimed.into_iter().map(|(operator, _)| operator.label.clone());
        let mut lost: Vec<_> = lost.collect();
        // Whatever takes retractions must have seen every row that they name.
        let keeps_changes = old.is_some_and(|old| old.changing_paths == new.changing_paths);
        if !keeps_changes {
            let had_changes = old.is_some_and(|old| old.changing_paths != 0) && progress.step > 0;
            lost.extend(
                had_changes.then(|| "all that its changing results were made from".to_owned()),
            );
            progress.tables.clear();
        }
        lost.extend(carry_ledgers(old, new, keeps_changes, stored, &mut operators)?);
        Ok((Self { progress, operators }, lost))
    }
}

/// Adds to `carried` the ledgers of each keyed operator of `new`: those of its like in `old`, or
/// empty ones. Returns the operators of `old` whose rows are left over.
fn carry_ledgers(
    old: Option<&Dataflow>,
    new: &Dataflow,
    keeps_changes: bool,
    mut stored: Vec<OperatorSnapshot>,
    carried: &mut Vec<OperatorSnapshot>,
) -> Result<Vec<String>> {
    let mut unclaimed: Vec<_> =
        old.iter().flat_map(|old| &old.operators).filter_map(Operator::keyed).collect();
    for (index, operator) in new.operators.iter().enumerate() {
        let Operator::Keyed(keyed) = operator else { continue };
        let is_safe = keeps_changes || !new.is_on_changing_path(index);
        let Some(at) = unclaimed.iter().position(|old| is_safe && old.meaning == keyed.meaning)
        else {
            carried.extend(State::try_new(operator)?.snapshot(operator, true));
            continue;
        };
        for (old, id) in unclaimed.remove(at).ledger_ids().zip(keyed.ledger_ids()) {
            carried.extend(
                stored
                    .extract_if(.., |ledger| ledger.id == old)
                    .map(|ledger| OperatorSnapshot { id, ..ledger }),
            );
        }
    }
    unclaimed.retain(|old| {
        let has_rows =
            |id| stored.iter().any(|ledger| ledger.id == id && ledger.pieces().next().is_some());
        old.ledger_ids().any(has_rows)
    });
    Ok(unclaimed.into_iter().map(|old| old.label.clone()).collect())
}

impl Dataflow {
    /// Whether an operator gives retractions or takes them.
    fn is_on_changing_path(&self, operator: usize) -> bool {
        let changes =
            |index: usize| self.operators[index].keyed().is_some_and(|keyed| keyed.traits.changes);
        let mut feeders =
            self.pipelines.iter().filter(|pipeline| pipeline.end.operator() == Some(operator));
        changes(operator)
            || feeders.any(|pipeline| match pipeline.input {
                Input::Source { .. } => false,
                Input::Operator(index) => changes(index),
                Input::Table(_) => true,
            })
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
