//! The first rows of each key, with their ranks.

use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::error::Result as Computed;

use super::aggregate::group_rows;
use super::changes::gather;
use super::layout::closing_time;
use super::{Bag, Emission, Emitter, Encoded, Entry, Layout, Ledger, Logic, Net, Turn, by_key};
use crate::Chunk;
use crate::error::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rank {
    RowNumber,
    Sparse,
    Dense,
}

impl Rank {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::RowNumber => "row_number",
            Self::Sparse => "rank",
            Self::Dense => "dense_rank",
        }
    }

    pub(crate) fn named(function: &str) -> Option<Self> {
        [Self::RowNumber, Self::Sparse, Self::Dense]
            .into_iter()
            .find(|rank| rank.name() == function)
    }
}

#[derive(Debug)]
pub(crate) struct Top {
    pub layout: Arc<Layout>,
    pub rank: Rank,
    /// The greatest rank that is emitted.
    pub limit: u64,
    pub emission: Emission,
    /// If so, every row is kept, as any may come to be among the first.
    pub takes_changes: bool,
}

/// A row and its rank, with the number of copies that have that rank.
type Ranked = ((Entry, u64), i64);

impl Top {
    fn ranked(&self, rows: &Bag) -> Vec<Ranked> {
        let (mut ranked, mut before, mut rank, mut previous) = (Vec::new(), 0, 0, None);
        for (row, cell) in rows.iter() {
            rank = match self.rank {
                Rank::RowNumber => before + 1,
                _ if previous.is_some_and(|previous| row.is_peer_of(previous)) => rank,
                Rank::Sparse => before + 1,
                Rank::Dense => rank + 1,
            };
            if rank > self.limit {
                break;
            }
            (before, previous) = (before + cell.weight as u64, Some(row));
            match self.rank {
                Rank::RowNumber => ranked
                    .extend((rank..=before.min(self.limit)).map(|rank| ((row.clone(), rank), 1))),
                _ => ranked.push(((row.clone(), rank), cell.weight)),
            }
        }
        ranked
    }

    /// The rows of a chunk that fewer than `limit` others in it come before.
    fn contenders(&self, chunk: &Chunk) -> Computed<Chunk> {
        let (groups, _, total) = group_rows(&self.layout, chunk)?;
        if self.limit == 0 || total as u64 >= chunk.len() as u64 / self.limit {
            return Ok(chunk.clone());
        }
        let orders =
            self.layout.order.encode(self.layout.split(&chunk.batch).order, chunk.len())?;
        let ((mut rows, starts), mut keep) = (gather(&groups, total), vec![false; chunk.len()]);
        // Of rows that tie, the earlier ones have the lower numbers.
        let place = |&row: &u32| {
            (orders.value(row as usize), if self.rank == Rank::RowNumber { row } else { 0 })
        };
        for bounds in starts.windows(2) {
            let rows = &mut rows[bounds[0]..bounds[1]];
            let last = rows.len().min(self.limit as usize) - 1;
            let (first, last, rest) = rows.select_nth_unstable_by_key(last, place);
            let tied =
                rest.iter().filter(|row| self.rank == Rank::Sparse && place(row) == place(last));
            first.iter().chain([&*last]).chain(tied).for_each(|&row| keep[row as usize] = true);
        }
        chunk.filter(&keep.into())
    }
}

impl Logic for Top {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        vec![Arc::clone(&self.layout)]
    }

    fn prepare(&self, _: usize, chunk: &Chunk) -> Computed<Vec<(usize, Encoded)>> {
        let encoded = match self.takes_changes || self.rank == Rank::Dense {
            true => self.layout.encode(chunk)?,
            false => self.layout.encode(&self.contenders(chunk)?)?,
        };
        Ok(vec![(0, encoded)])
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        let (ledger, mut emitted) = (&mut ledgers[0], Vec::new());
        by_key(turn.lane(0), |key, changes| {
            let mut rows = ledger.edit(key);
            let old = if self.emission.is_changing() { self.ranked(&rows) } else { Vec::new() };
            for change in changes {
                let arrival = if self.takes_changes { 0 } else { turn.arrival() };
                rows.add(&change.entry(closing_time(change.time), arrival), change.weight);
            }
            let new = self.ranked(&rows);
            if !self.takes_changes {
                let beaten: Vec<_> =
                    rows.iter().skip(new.len()).map(|(row, _)| row.clone()).collect();
                beaten.iter().rev().for_each(|row| rows.remove(row));
            }
            if self.emission.is_changing() {
                emitted.extend(difference(old, new));
            }
        });
        for key in ledger.take_due(turn.watermark) {
            let mut rows = ledger.edit(&key);
            if self.emission == Emission::Final {
                emitted.extend(self.ranked(&rows));
            }
            rows.clear();
        }
        out.emit_all(&emitted, |rows| {
            let mut columns =
                self.layout.value.columns(rows.iter().map(|((row, _), _)| row.value()))?;
            let ranks = rows.iter().map(|((_, rank), _)| *rank);
            columns.push(Arc::new(UInt64Array::from_iter_values(ranks)));
            Ok(columns)
        })
    }
}

fn difference(old: Vec<Ranked>, new: Vec<Ranked>) -> Vec<Ranked> {
    let (same, mut net) =
        (old.iter().zip(&new).take_while(|(old, new)| old == new).count(), Net::default());
    old.into_iter().skip(same).for_each(|(row, copies)| net.add(row, -copies));
    new.into_iter().skip(same).for_each(|(row, copies)| net.add(row, copies));
    net.finish()
}
