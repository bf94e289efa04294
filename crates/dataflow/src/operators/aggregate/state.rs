//! The stateful half of a window aggregate: takes runs, and closes windows as time passes.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::error::Result;

use super::{Aggregation, Run, Shard};
use crate::scheduler::Tasks;
use crate::{KEY_GROUPS, Parcel};

/// A step stops closing windows once it has merged this many rows, and leaves the rest to the next.
const ROWS_PER_STEP: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct AggregateState {
    /// In order, covering every key group.
    pub shards: Vec<Shard>,
    /// Every window with an earlier name is closed. It is the watermark of the names.
    pub next_start: i64,
}

impl Default for AggregateState {
    fn default() -> Self {
        Self { shards: vec![Shard::new(0..KEY_GROUPS, BTreeMap::new())], next_start: i64::MIN }
    }
}

impl AggregateState {
    /// The first key group of each shard.
    pub(crate) fn routes(&self) -> Vec<u16> {
        self.shards.iter().map(|shard| shard.key_groups.start).collect()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.shards.iter().map(Shard::bytes).sum()
    }

    /// The name of the first open window that holds a row.
    pub(crate) fn first_open(&self, aggregation: &Aggregation) -> Option<i64> {
        self.first_filled(aggregation, self.next_start)
    }

    fn first_filled(&self, aggregation: &Aggregation, from: i64) -> Option<i64> {
        let start = aggregation.windows.start(from);
        let pane = self
            .shards
            .iter()
            .filter_map(|shard| shard.panes.range(start..).next())
            .map(|(&start, _)| start)
            .min()?;
        Some(from.max(aggregation.windows.first_holding(pane)))
    }

    /// Whether windows that `watermark` has passed are still to be closed.
    pub(crate) fn is_behind(&self, aggregation: &Aggregation, watermark: i64) -> bool {
        self.next_start < aggregation.windows.first_open(watermark)
    }

    /// Adds a step's runs, then hands `emit` each shard's part of each window that `watermark`
    /// closes. Returns what `emit` made, by window and then by shard.
    pub(crate) fn advance<T: Send>(
        &mut self,
        aggregation: &Aggregation,
        parcels: Vec<Parcel>,
        watermark: i64,
        tasks: &Tasks,
        emit: impl Fn(i64, &[Arc<Run>]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        for Parcel { key_group, pane, rows, .. } in parcels {
            if aggregation.windows.first_holding(pane) < self.next_start {
                return internal_err!("a row reached a closed window without being found late");
            }
            let shard =
                self.shards.partition_point(|shard| shard.key_groups.start <= key_group) - 1;
            self.shards[shard].add(pane, rows.batch);
        }

        let still_open = aggregation.windows.first_open(watermark);
        let (mut emitted, mut merged_rows, mut at_once) = (Vec::new(), 0, 1);
        loop {
            let following =
                |&name: &i64| self.first_filled(aggregation, aggregation.windows.next(name));
            let due = std::iter::successors(self.first_open(aggregation), following);
            let due: Vec<i64> = due.take_while(|&name| name < still_open).take(at_once).collect();
            let Some(&last) = due.last() else {
                self.next_start = self.next_start.max(still_open);
                break;
            };
            if merged_rows >= ROWS_PER_STEP {
                break;
            }
            let mut round = Vec::new();
            for closed in
                tasks.map(&mut self.shards, |_, shard| close_all(shard, aggregation, &due, &emit))
            {
                round.extend(closed?);
            }
            round.sort_by_key(|&(name, ..)| name);
            let round_rows = round.iter().map(|&(_, rows, _)| rows).sum::<usize>();
            merged_rows += round_rows;
            // Aims at the rest of the budget, going by the windows just closed.
            at_once = (ROWS_PER_STEP.saturating_sub(merged_rows) * due.len() / round_rows.max(1))
                .clamp(1, 16 * due.len());
            emitted.extend(round.into_iter().map(|(.., output)| output));
            self.next_start = aggregation.windows.next(last);
        }

        let touched = self.shards.iter_mut().filter(|shard| shard.is_touched());
        for split_off in tasks.map(touched, |_, shard| shard.tidy(aggregation)) {
            self.shards.extend(split_off?);
        }
        self.shards.sort_by_key(|shard| shard.key_groups.start);
        Ok(emitted)
    }
}

/// Closes windows in one shard. Returns the name, cost in rows and output of those with rows.
fn close_all<T>(
    shard: &mut Shard,
    aggregation: &Aggregation,
    names: &[i64],
    emit: impl Fn(i64, &[Arc<Run>]) -> Result<T>,
) -> Result<Vec<(i64, usize, T)>> {
    /// What emitting a batch costs, however small it is.
    const OVERHEAD_ROWS: usize = 128;
    let mut closed = Vec::new();
    for &name in names {
        let runs = shard.close(aggregation, name)?;
        if !runs.is_empty() {
            let rows = runs.iter().map(|run| run.rows.num_rows()).sum::<usize>();
            closed.push((name, rows + OVERHEAD_ROWS, emit(name, &runs)?));
        }
    }
    Ok(closed)
}
