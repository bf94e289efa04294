//! A filter on the present time: rows come and go as the clock moves.
//!
//! A row is its own key. The first ledger has those that are yet to come, by when they do and with
//! their end as the tag; the second has those that are shown, by when they go.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result as Computed;
use datafusion::physical_expr::PhysicalExprRef;

use super::layout::times_of;
use super::{Cell, Emitter, Encoded, Entry, Layout, Ledger, Logic, Net, Turn};
use crate::Chunk;
use crate::arrays::{batch_of, evaluate};
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct Present {
    /// A chunk has a value for each of `bounds`.
    pub input: Layout,
    pub stored: Arc<Layout>,
    pub bounds: Vec<Bound>,
}

/// The first moment at which a row passes, or else the first at which it no longer does.
#[derive(Debug)]
pub(crate) struct Bound {
    pub is_start: bool,
    pub moment: Moment,
}

/// How a [`Bound`] follows from a row's value.
#[derive(Debug)]
pub(crate) enum Moment {
    /// It is these nanoseconds after it.
    After(i64),
    /// It is where this test, of the value and a time, changes its answer, as it does only once.
    Searched(PhysicalExprRef, SchemaRef),
}

impl Bound {
    /// From 1970 to 2189. No clock is outside it, and there is room to add to its ends.
    const CLOCK_RANGE: (i64, i64) = (0, 3 << 61);

    fn moments(&self, values: &ArrayRef) -> Computed<Int64Array> {
        let (test, schema) = match &self.moment {
            Moment::After(shift) => {
                return Ok(times_of(values)?.unary(|time| time.saturating_add(*shift)));
            }
            Moment::Searched(test, schema) => (test, schema),
        };
        let mut ranges = vec![Self::CLOCK_RANGE; values.len()];
        for _ in 0..i64::BITS - 1 {
            let middles = ranges.iter().map(|(from, to)| from.midpoint(*to));
            let columns = vec![Arc::clone(values), Arc::new(Int64Array::from_iter_values(middles))];
            let passes = evaluate(test, &batch_of(schema, columns, values.len())?)?;
            for ((from, to), passes) in ranges.iter_mut().zip(as_boolean_array(&passes)?.values()) {
                let middle = from.midpoint(*to);
                if passes == self.is_start { *to = middle } else { *from = (middle + 1).min(*to) }
            }
        }
        let moment = |(_, to): (i64, i64)| if to == Self::CLOCK_RANGE.1 { i64::MAX } else { to };
        Ok(Int64Array::new(ranges.into_iter().map(moment).collect(), values.logical_nulls()))
    }
}

impl Present {
    /// When each row comes and when it goes. One with a NULL bound has gone before it comes.
    fn spans(&self, values: &[ArrayRef], rows: usize) -> Computed<(Vec<i64>, Vec<i64>)> {
        let (mut starts, mut ends) = (vec![i64::MIN; rows], vec![i64::MAX; rows]);
        for (values, bound) in values.iter().zip(&self.bounds) {
            for (row, time) in bound.moments(values)?.iter().enumerate() {
                match time {
                    Some(time) if bound.is_start => starts[row] = starts[row].max(time),
                    time => ends[row] = ends[row].min(time.unwrap_or(i64::MIN)),
                }
            }
        }
        Ok((starts, ends))
    }
}

impl Logic for Present {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        vec![Arc::clone(&self.stored); 2]
    }

    fn prepare(&self, _: usize, chunk: &Chunk) -> Computed<Vec<(usize, Encoded)>> {
        let parts = self.input.split(&chunk.batch);
        let (starts, ends) = self.spans(parts.value, chunk.len())?;
        let rows = Encoded::of_keys(&self.input.key, parts.key, starts.into())?;
        Ok(vec![(
            0,
            Encoded { tags: Int64Array::from(ends), weights: chunk.weights.clone(), ..rows },
        )])
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        let [waiting, shown] = ledgers else { return Ok(()) };
        let (at, passed, mut net) =
            (|time| Entry::new(time, &[], 0, &[]), turn.watermark, Net::default());
        for (row, _, cell) in shown.expire(passed) {
            net.add(row, -cell.weight);
        }
        let mut show = |row: Arc<[u8]>, end, weight| {
            if end >= passed {
                let weight = shown.edit(&row).add(&at(end), weight);
                net.add(row, weight);
            }
        };
        for (row, _, cell) in waiting.expire(passed) {
            show(row, cell.tag, cell.weight);
        }
        for change in turn.lane(0) {
            match (change.time.unwrap_or(i64::MIN), change.tag) {
                (start, end) if start >= end => {}
                (start, end) if start < passed => show(change.key.into(), end, change.weight),
                (start, tag) => {
                    let add = |cell: Cell| Cell { weight: cell.weight + change.weight, tag };
                    waiting.edit(change.key).update(&at(start), add);
                }
            }
        }
        out.emit_all(&net.finish(), |rows| {
            self.input.key.columns(rows.iter().map(|(row, _)| &**row))
        })
    }
}
