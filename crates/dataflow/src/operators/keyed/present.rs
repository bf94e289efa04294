//! A filter on the present time: rows come and go as the clock moves.
//!
//! A row is its own key. The first ledger has those that are yet to come, by when they do and with
//! their end as the tag; the second has those that are shown, by when they go.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::error::Result as Computed;

use super::layout::times_of;
use super::{Cell, Emitter, Encoded, Entry, Layout, Ledger, Logic, Net, Turn};
use crate::Chunk;
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct Present {
    /// A chunk has a value for each of `bounds`.
    pub input: Layout,
    pub stored: Arc<Layout>,
    /// Whether the value, plus these nanoseconds, is the first moment at which a row passes, or
    /// else the first at which it no longer does.
    pub bounds: Vec<(bool, i64)>,
}

impl Present {
    /// When each row comes and when it goes. One with a NULL bound has gone before it comes.
    fn spans(&self, values: &[ArrayRef], rows: usize) -> Computed<(Vec<i64>, Vec<i64>)> {
        let (mut starts, mut ends) = (vec![i64::MIN; rows], vec![i64::MAX; rows]);
        for (values, &(is_start, shift)) in values.iter().zip(&self.bounds) {
            for (row, time) in times_of(values)?.iter().enumerate() {
                match time.map(|time| time.saturating_add(shift)) {
                    Some(time) if is_start => starts[row] = starts[row].max(time),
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
