//! Holds rows back until their session has ended, and then gives them its bounds.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::compute::max;

use super::layout::require_times;
use super::session_aggregate::session_end;
use super::{Bag, Cell, Emitter, Encoded, Layout, Ledger, Logic, Turn};
use crate::Chunk;
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct SessionRows {
    /// Its lifetime is the gap.
    pub layout: Arc<Layout>,
    pub gap: i64,
}

impl SessionRows {
    /// The start and the end of the first session.
    fn first_session(&self, rows: &Bag) -> Option<(i64, i64)> {
        let start = rows.first()?.0.time;
        let mut last = start;
        while let Some((next, _)) = rows.during(last + 1, last + self.gap).next_back() {
            last = next.time;
        }
        Some((start, last + self.gap))
    }
}

impl Logic for SessionRows {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        vec![Arc::clone(&self.layout)]
    }

    fn prepare(&self, _: usize, chunk: &Chunk) -> datafusion::error::Result<Vec<(usize, Encoded)>> {
        let encoded = self.layout.encode(chunk)?;
        require_times(&encoded.times)?;
        session_end(max(&encoded.times).unwrap_or_default(), self.gap)?;
        Ok(vec![(0, encoded)])
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        for change in turn.lane(0) {
            let entry = change.entry(change.time.unwrap_or_default(), turn.arrival());
            ledgers[0].edit(change.key).set(&entry, Cell::tagged(0));
        }
        let mut ended = Vec::new();
        for key in ledgers[0].take_due(turn.watermark) {
            let mut rows = ledgers[0].edit(&key);
            while let Some((start, end)) = self.first_session(&rows) {
                // A row at the very end would still belong to it.
                if end >= turn.watermark && turn.watermark < i64::MAX {
                    rows.wake(end);
                    break;
                }
                for (row, _) in rows.during(start, end).into_vec() {
                    rows.remove(&row);
                    ended.push(((row, [start, end]), 1));
                }
            }
        }
        ended.sort_by_key(|((row, _), _)| row.arrival);
        out.emit_all(&ended, |rows| {
            let mut columns =
                self.layout.value.columns(rows.iter().map(|((row, _), _)| row.value()))?;
            for bound in 0..2 {
                let bounds = rows.iter().map(|((_, bounds), _)| bounds[bound]);
                columns.push(Arc::new(Int64Array::from_iter_values(bounds)));
            }
            Ok(columns)
        })
    }
}
