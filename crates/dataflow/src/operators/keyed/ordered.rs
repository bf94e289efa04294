//! `OVER` in the order of event time: each row is emitted once, when the watermark has passed all
//! that it looks at.
//!
//! The first ledger has the rows that wait, and with tag 1 those earlier ones that later rows may
//! look at. The second has what functions over all earlier rows carry forward.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result as Computed;
use datafusion::physical_expr::window::WindowExpr;

use super::emitter::BATCH_ROWS;
use super::layout::require_times;
use super::over::concat_columns;
use super::{
    Call, Cell, Codec, Emitter, Encoded, Entry, LAST_MOMENT, Layout, Ledger, Logic, Rank, Turn,
};
use crate::arrays::evaluate_all;
use crate::error::Result;
use crate::windows::shift_watermark;
use crate::{Chunk, show_row};

#[derive(Debug)]
pub(crate) enum InOrder {
    /// It needs only the rows that the [`History`] keeps.
    Framed(Arc<dyn WindowExpr>),
    /// A rank among the new rows, plus what the earlier ones came to.
    Counted(Arc<dyn WindowExpr>, Rank),
    /// An aggregate of all rows up to this one, or up to its last peer.
    Running { call: Box<Call>, by_peers: bool },
}

/// The rows around a row that its results need.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct History {
    pub first_rows: usize,
    pub rows_back: usize,
    pub time_back: Option<i64>,
    pub rows_ahead: usize,
}

#[derive(Debug)]
pub(crate) struct OrderedOver {
    layouts: [Arc<Layout>; 2],
    functions: Vec<InOrder>,
    history: History,
}

/// The rows of one key that the watermark has passed.
struct Passed {
    key: Arc<[u8]>,
    rows: Vec<Entry>,
    /// Those that are to be emitted now.
    ready: Range<usize>,
    carried: Option<Entry>,
}

impl InOrder {
    fn carried_types(&self) -> Vec<DataType> {
        match self {
            Self::Framed(_) => Vec::new(),
            Self::Counted(..) => vec![DataType::UInt64],
            Self::Running { call, .. } => call.function.state_types.clone(),
        }
    }

    /// The results of the ready rows, and what to carry on from them.
    fn evaluate(
        &self,
        Passed { rows, ready, .. }: &Passed,
        all: &RecordBatch,
        carried: Option<&[ArrayRef]>,
    ) -> Computed<(ArrayRef, Vec<ArrayRef>)> {
        let new = all.slice(ready.start, ready.len());
        match self {
            Self::Framed(function) => {
                Ok((function.evaluate(all)?.slice(ready.start, ready.len()), Vec::new()))
            }
            Self::Counted(function, rank) => {
                let before =
                    carried.map_or(0, |state| state[0].as_primitive::<UInt64Type>().value(0));
                let ranks: UInt64Array = function
                    .evaluate(&new)?
                    .as_primitive::<UInt64Type>()
                    .unary(|rank| before + rank);
                let last = ranks.value(ready.len() - 1);
                let after = if *rank == Rank::Dense { last } else { before + ready.len() as u64 };
                Ok((Arc::new(ranks), vec![Arc::new(UInt64Array::from_value(after, 1))]))
            }
            Self::Running { call, by_peers } => {
                let input = call.input_of(new.columns(), ready.len())?;
                let (values, kept) =
                    (evaluate_all(&call.arguments.values, &input)?, call.kept(&input)?);
                let (mut accumulator, mut results) = (call.function.single()?, Vec::new());
                carried.iter().try_for_each(|state| accumulator.merge_batch(state))?;
                for frame in
                    rows[ready.clone()].chunk_by(|row, next| *by_peers && row.is_peer_of(next))
                {
                    let (start, len) = (results.len(), frame.len());
                    let values = values.iter().map(|values| match &kept {
                        Some(kept) => filter(&values.slice(start, len), &kept.slice(start, len)),
                        None => Ok(values.slice(start, len)),
                    });
                    accumulator.update_batch(&values.collect::<Result<Vec<_>, _>>()?)?;
                    results.resize(start + len, accumulator.evaluate()?);
                }
                let state = accumulator
                    .state()?
                    .iter()
                    .map(ScalarValue::to_array)
                    .collect::<Computed<_>>()?;
                Ok((ScalarValue::iter_to_array(results)?, state))
            }
        }
    }
}

impl OrderedOver {
    pub(crate) fn try_new(
        input: Layout,
        functions: Vec<InOrder>,
        history: History,
    ) -> Computed<Self> {
        let carried = Codec::of_types(functions.iter().flat_map(InOrder::carried_types))?;
        let carried = input.beside(carried, None)?;
        Ok(Self { layouts: [Arc::new(input), carried], functions, history })
    }

    /// Takes what has become ready of a key, and keeps only what later rows need.
    fn pass(&self, ledgers: &mut [Ledger], key: Arc<[u8]>, watermark: i64) -> Option<Passed> {
        let History { first_rows, rows_back, time_back, rows_ahead } = self.history;
        let carried = ledgers[1].get(&key).first().map(|(state, _)| state.clone());
        let mut stored = ledgers[0].edit(&key);
        let rows = stored.before(watermark).into_vec();
        let done = rows.partition_point(|(_, cell)| cell.tag == 1);
        let waiting = if watermark == i64::MAX { 0 } else { rows_ahead };
        let ready = done..rows.len().saturating_sub(waiting).max(done);
        let next = rows.get(ready.end).map_or(watermark, |(row, _)| row.time);
        let oldest = time_back.map_or(i64::MAX, |back| shift_watermark(next, -back));
        for (at, (row, _)) in rows[..ready.end].iter().enumerate() {
            let is_counted = at < first_rows || ready.end - at <= rows_back;
            if is_counted || row.time >= oldest {
                stored.set(row, Cell::tagged(1));
                time_back
                    .iter()
                    .filter(|_| !is_counted)
                    .for_each(|back| stored.wake(row.time.saturating_add(*back).max(watermark)));
            } else {
                stored.remove(row);
            }
        }
        let later = stored.during(watermark, i64::MAX).next().map(|(row, _)| row.time);
        later
            .or((ready.end < rows.len()).then_some(LAST_MOMENT))
            .into_iter()
            .for_each(|time| stored.wake(time));
        drop(stored);
        let rows = rows.into_iter().map(|(row, _)| row).collect();
        (!ready.is_empty()).then_some(Passed { key, rows, ready, carried })
    }

    /// The output columns of the ready rows, and what each key carries on.
    fn compute(&self, passed: &[Passed]) -> Computed<[Vec<ArrayRef>; 2]> {
        let all = passed.iter().flat_map(|passed| &passed.rows).map(Entry::value);
        let all = self.layouts[0].value.decode(all)?;
        let carried = passed.iter().filter_map(|passed| Some(passed.carried.as_ref()?.value()));
        let (carried, mut known) = (self.layouts[1].value.decode(carried)?, 0..);
        let (mut start, mut outputs, mut states) = (0, Vec::new(), Vec::new());
        for passed in passed {
            let rows = all.slice(start, passed.rows.len());
            start += passed.rows.len();
            let before =
                passed.carried.as_ref().and_then(|_| known.next()).map(|at| carried.slice(at, 1));
            let mut output = rows.slice(passed.ready.start, passed.ready.len()).into_parts().1;
            let mut state = Vec::new();
            for function in &self.functions {
                let before = before.as_ref().map(|before| {
                    &before.columns()[state.len()..][..function.carried_types().len()]
                });
                let (results, after) = function.evaluate(passed, &rows, before)?;
                output.push(results);
                state.extend(after);
            }
            outputs.push(output);
            states.push(state);
        }
        Ok([concat_columns(&outputs)?, concat_columns(&states)?])
    }

    fn emit(&self, passed: &[Passed], carried: &mut Ledger, out: &mut Emitter) -> Result<()> {
        let compute = |start, len| {
            Ok((&passed[start..start + len], self.compute(&passed[start..start + len])?))
        };
        let show = |at: usize| Ok(show_row(&self.layouts[0].key.decode([&*passed[at].key])?, 0));
        for (passed, [columns, states]) in out.passing(passed.len(), compute, show)?.0 {
            let encoded = self.layouts[1].value.encode(&states, passed.len())?;
            for (passed, state) in
                passed.iter().zip(encoded.iter().flatten()).filter(|_| !states.is_empty())
            {
                let mut carried = carried.edit(&passed.key);
                carried.clear();
                carried.set(&Entry::new(0, &[], 0, state), Cell::tagged(0));
            }
            out.emit(columns, vec![1; passed.iter().map(|passed| passed.ready.len()).sum()])?;
        }
        Ok(())
    }
}

impl Logic for OrderedOver {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        self.layouts.to_vec()
    }

    fn prepare(&self, _: usize, chunk: &Chunk) -> Computed<Vec<(usize, Encoded)>> {
        let encoded = self.layouts[0].encode(chunk)?;
        require_times(&encoded.times)?;
        Ok(vec![(0, encoded)])
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        for change in turn.lane(0) {
            let entry = change.entry(change.time.unwrap_or_default(), turn.arrival());
            ledgers[0].edit(change.key).set(&entry, Cell::tagged(0));
        }
        let (mut passed, mut rows) = (Vec::new(), 0);
        for key in ledgers[0].take_due(turn.watermark) {
            passed.extend(
                self.pass(ledgers, key, turn.watermark).inspect(|passed| rows += passed.rows.len()),
            );
            if rows >= BATCH_ROWS {
                self.emit(&std::mem::take(&mut passed), &mut ledgers[1], out)?;
                rows = 0;
            }
        }
        self.emit(&passed, &mut ledgers[1], out)
    }
}
