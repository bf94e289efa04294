//! `OVER` whose rows do not arrive in its order: results near a change are computed again.
//!
//! The first ledger has the input. The second has what was emitted, so that a retraction names
//! that to the last bit.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::compute::concat;
use datafusion::error::Result as Computed;
use datafusion::physical_expr::window::WindowExpr;

use super::emitter::BATCH_ROWS;
use super::layout::{closing_time, require_times};
use super::session_aggregate::session_end;
use super::{
    Bag, Codec, Emission, Emitter, Encoded, Entry, Layout, Ledger, Logic, Net, Turn, by_key,
};
use crate::error::Result;
use crate::{Chunk, show_row};

#[derive(Debug)]
pub(crate) enum OverFunctions {
    Window(Vec<Arc<dyn WindowExpr>>),
    /// The start and the end of each row's session. Rows have their event time as their time.
    Session {
        gap: i64,
    },
}

/// How many rows before and after a row can bear on its results. `usize::MAX` stands for all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Reach {
    pub back: usize,
    pub ahead: usize,
}

impl Reach {
    pub(crate) const ALL: Self = Self { back: usize::MAX, ahead: usize::MAX };
}

#[derive(Debug)]
pub(crate) struct Over {
    input: Arc<Layout>,
    output: Arc<Layout>,
    functions: OverFunctions,
    reach: Reach,
    emission: Emission,
    takes_changes: bool,
}

/// Consecutive rows of one key, with a copy for each of their weight.
struct Stretch {
    key: Arc<[u8]>,
    rows: Vec<Entry>,
    /// Those whose results are wanted. The others are there for them to look at.
    wanted: Range<usize>,
    /// Bounds on the rows that those replace. `None` is no bound.
    bounds: (Option<Entry>, Option<Entry>),
}

/// Joins the columns of several partitions.
pub(super) fn concat_columns(parts: &[Vec<ArrayRef>]) -> Computed<Vec<ArrayRef>> {
    let column =
        |at: usize| concat(&parts.iter().map(|part| &part[at] as &dyn Array).collect::<Vec<_>>());
    Ok((0..parts.first().map_or(0, Vec::len)).map(column).collect::<Result<_, _>>()?)
}

fn copies<'a>(
    rows: impl DoubleEndedIterator<Item = (&'a Entry, super::Cell)>,
) -> impl DoubleEndedIterator<Item = &'a Entry> {
    rows.flat_map(|(row, cell)| std::iter::repeat_n(row, cell.weight as usize))
}

fn between<'a>(rows: &'a Bag, bounds: &(Option<Entry>, Option<Entry>)) -> super::bag::Iter<'a> {
    use std::ops::Bound::{Included, Unbounded};
    rows.range((
        bounds.0.as_ref().map_or(Unbounded, Included),
        bounds.1.as_ref().map_or(Unbounded, Included),
    ))
}

impl Over {
    /// `output` has the input's values, and then the results.
    pub(crate) fn new(
        input: Layout,
        output: Codec,
        (functions, reach): (OverFunctions, Reach),
        emission: Emission,
        takes_changes: bool,
    ) -> Self {
        let (key, order) = (Arc::clone(&input.key), Arc::clone(&input.order));
        let output = Arc::new(Layout { key, order, value: Arc::new(output), lifetime: None });
        Self { input: Arc::new(input), output, functions, reach, emission, takes_changes }
    }

    /// The rows whose results may depend on those from `first` to `last`.
    fn stretch(&self, key: &[u8], rows: &Bag, changed: Option<(&Entry, &Entry)>) -> Stretch {
        let Reach { back, ahead } = self.reach;
        let bounds = changed.map_or((None, None), |(first, last)| {
            let (first, last) = (first.peers().0, last.peers().1);
            let before = std::iter::once(&first).chain(copies(rows.range(..&first)).rev());
            let after = std::iter::once(&last).chain(copies(rows.range(&last..)));
            let end = |mut rows: Box<dyn Iterator<Item = &Entry> + '_>, reach| {
                (reach < usize::MAX).then(|| rows.nth(reach).map(Entry::peers)).flatten()
            };
            (
                end(Box::new(before), ahead).map(|peers| peers.0),
                end(Box::new(after), back).map(|peers| peers.1),
            )
        });
        let before = bounds.0.iter().flat_map(|first| copies(rows.range(..first)).rev().take(back));
        let mut stretch: Vec<_> = before.cloned().collect();
        stretch.reverse();
        let start = stretch.len();
        stretch.extend(copies(between(rows, &bounds)).cloned());
        let wanted = start..stretch.len();
        stretch.extend(
            bounds.1.iter().flat_map(|last| copies(rows.range(last..)).take(ahead)).cloned(),
        );
        Stretch { key: key.into(), rows: stretch, wanted, bounds }
    }

    fn evaluate(&self, rows: &[Entry], batch: &RecordBatch) -> Computed<Vec<ArrayRef>> {
        match &self.functions {
            OverFunctions::Window(functions) => {
                functions.iter().map(|function| function.evaluate(batch)).collect()
            }
            &OverFunctions::Session { gap } => {
                let (mut starts, mut ends) = (Vec::new(), Vec::new());
                for session in rows.chunk_by(|row, next| next.time.abs_diff(row.time) <= gap as u64)
                {
                    starts.resize(starts.len() + session.len(), session[0].time);
                    ends.resize(starts.len(), session_end(session[session.len() - 1].time, gap)?);
                }
                Ok([starts, ends].map(|bounds| Arc::new(Int64Array::from(bounds)) as _).to_vec())
            }
        }
    }

    /// The output columns of the wanted rows, which every stretch has.
    fn compute(&self, stretches: &[&Stretch]) -> Computed<Vec<ArrayRef>> {
        let all = stretches.iter().flat_map(|stretch| &stretch.rows).map(Entry::value);
        let (all, mut start, mut parts) = (self.input.value.decode(all)?, 0, Vec::new());
        for Stretch { rows, wanted, .. } in stretches {
            let batch = all.slice(start, rows.len());
            let columns = batch.columns().iter().cloned().chain(self.evaluate(rows, &batch)?);
            parts.push(columns.map(|column| column.slice(wanted.start, wanted.len())).collect());
            start += rows.len();
        }
        concat_columns(&parts)
    }

    fn emit(&self, stretches: &[Stretch], emitted: &mut Ledger, out: &mut Emitter) -> Result<()> {
        let filled: Vec<_> =
            stretches.iter().filter(|stretch| !stretch.wanted.is_empty()).collect();
        let show = |at: usize| Ok(show_row(&self.input.key.decode([&*filled[at].key])?, 0));
        let compute = |start, len| self.compute(&filled[start..start + len]);
        let (parts, passed) = out.passing(filled.len(), compute, show)?;
        let columns = concat_columns(&parts)?;
        let rows = columns.first().map_or(0, |column| column.len());
        if !self.emission.is_changing() {
            return if rows > 0 { out.emit(columns, vec![1; rows]) } else { Ok(()) };
        }
        let (values, mut net) = (self.output.value.encode(&columns, rows)?, Net::default());
        for Stretch { key, bounds, .. } in stretches {
            between(emitted.get(key), bounds)
                .for_each(|(row, cell)| net.add((key, row.clone()), -cell.weight));
        }
        let wanted = passed.into_iter().map(|at| filled[at]).flat_map(|stretch| {
            stretch.rows[stretch.wanted.clone()].iter().map(|row| (&stretch.key, row))
        });
        for ((key, row), value) in wanted.zip(values.iter().flatten()) {
            net.add((key, Entry::new(row.time, row.order(), row.arrival, value)), 1);
        }
        let changes = net.finish();
        for ((key, row), weight) in &changes {
            emitted.edit(key).add(row, *weight);
        }
        out.emit_all(&changes, |rows| {
            self.output.value.columns(rows.iter().map(|((_, row), _)| row.value()))
        })
    }
}

impl Logic for Over {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        vec![Arc::clone(&self.input), Arc::clone(&self.output)]
    }

    fn prepare(&self, _: usize, chunk: &Chunk) -> Computed<Vec<(usize, Encoded)>> {
        let encoded = self.input.encode(chunk)?;
        if matches!(self.functions, OverFunctions::Session { .. }) {
            require_times(&encoded.times)?;
        }
        Ok(vec![(0, encoded)])
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        let mut stretches = Vec::new();
        by_key(turn.lane(0), |key, changes| {
            let (mut rows, mut changed) = (ledgers[0].edit(key), Vec::new());
            for change in changes {
                let arrival = if self.takes_changes { 0 } else { turn.arrival() };
                let row = change.entry(closing_time(change.time), arrival);
                rows.add(&row, change.weight);
                changed.push(row);
            }
            if self.emission.is_changing() {
                stretches.push(self.stretch(
                    key,
                    &rows,
                    changed.iter().min().zip(changed.iter().max()),
                ));
            }
        });
        let closed = ledgers[0].take_due(turn.watermark);
        if self.emission == Emission::Final {
            stretches.extend(closed.iter().map(|key| self.stretch(key, ledgers[0].get(key), None)));
        }
        let mut rows = 0;
        let is_room = |stretch: &Stretch, _: &Stretch| {
            rows = if rows >= BATCH_ROWS { 0 } else { rows + stretch.rows.len() + 1 };
            rows > 0
        };
        for stretches in stretches.chunk_by(is_room) {
            self.emit(stretches, &mut ledgers[1], out)?;
        }
        for ledger in ledgers {
            closed.iter().for_each(|key| drop(ledger.edit(key).clear()));
        }
        Ok(())
    }
}
