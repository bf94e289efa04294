//! Aggregates one chunk on its own, into runs addressed to the shards that own their keys.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{SortColumn, lexsort_to_indices, take_arrays, take_record_batch};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{HashMap, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::GroupsAccumulator;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};

use super::{Aggregation, Keys};
use crate::arrays::{batch_of, evaluate, evaluate_all, nanoseconds};
use crate::exchange::key_groups;
use crate::{Chunk, Parcel};

/// What one aggregate function is given.
#[derive(Debug)]
pub(crate) struct Arguments {
    pub values: Vec<PhysicalExprRef>,
    pub filter: Option<PhysicalExprRef>,
    pub order_by: Vec<PhysicalSortExpr>,
}

impl Arguments {
    pub(crate) fn update(
        &self,
        accumulator: &mut dyn GroupsAccumulator,
        batch: &RecordBatch,
        groups: &[usize],
        total: usize,
    ) -> Result<()> {
        let sorted = (!self.order_by.is_empty()).then(|| self.sort(batch, groups)).transpose()?;
        let (batch, groups) =
            sorted.as_ref().map_or((batch, groups), |(batch, groups)| (batch, groups));
        let filter = self.filter.as_ref().map(|filter| evaluate(filter, batch)).transpose()?;
        let filter = filter.as_deref().map(as_boolean_array).transpose()?;
        let values = self.values.iter().chain(self.order_by.iter().map(|sort| &sort.expr));
        let values = values.map(|value| evaluate(value, batch)).collect::<Result<Vec<_>>>()?;
        accumulator.update_batch(&values, groups, filter, total)
    }

    /// Ordered accumulators expect each batch sorted. Ties keep their order of arrival.
    fn sort(&self, batch: &RecordBatch, groups: &[usize]) -> Result<(RecordBatch, Vec<usize>)> {
        let columns = self.order_by.iter().map(|sort| sort.evaluate_to_sort_column(batch));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        let arrival = UInt32Array::from_iter_values(0..batch.num_rows() as u32);
        columns.push(SortColumn { values: Arc::new(arrival), options: None });
        let order = lexsort_to_indices(&columns, None)?;
        let groups = order.values().iter().map(|&row| groups[row as usize]).collect();
        Ok((take_record_batch(batch, &order)?, groups))
    }
}

/// The stateless half of a window aggregate, at the end of one pipeline.
#[derive(Debug)]
pub(crate) struct PartialAggregate {
    /// A timestamp that is `pane_shift` after the start of each row's pane.
    pub pane: PhysicalExprRef,
    pub pane_shift: i64,
    pub keys: Vec<PhysicalExprRef>,
    pub arguments: Vec<Arguments>,
}

impl PartialAggregate {
    /// `shards` holds the first key group of each shard, ascending.
    pub(crate) fn apply(
        &self,
        aggregation: &Aggregation,
        chunk: &Chunk,
        shards: &[u16],
    ) -> Result<Vec<Parcel>> {
        if chunk.weights.is_some() {
            return internal_err!("a window aggregate cannot take retractions");
        }
        let batch = &chunk.batch;
        let key_columns =
            batch_of(&aggregation.key_schema, evaluate_all(&self.keys, batch)?, chunk.len())?;
        let mut keys = Keys::try_new(&aggregation.key_schema)?;
        let mut groups = Vec::with_capacity(chunk.len());
        keys.intern(key_columns.columns(), chunk.len(), &mut groups)?;
        let cells = Cells::split_by_pane(
            nanoseconds(&evaluate(&self.pane, batch)?)?.values(),
            &mut groups,
            keys.len(),
        );
        let mut key_columns = keys.finish()?;
        if cells.panes.len() > 1 {
            key_columns = take_arrays(&key_columns, &UInt32Array::from(cells.key_of), None)?;
        }

        let total = cells.pane_of.len();
        let mut accumulators = Vec::with_capacity(self.arguments.len());
        for (function, arguments) in aggregation.functions.iter().zip(&self.arguments) {
            let mut accumulator = function.accumulator()?;
            arguments.update(accumulator.as_mut(), batch, &groups, total)?;
            accumulators.push(accumulator);
        }
        let run = aggregation.run_of(key_columns, accumulators, total)?;

        let buckets = bucket_rows(
            &run.columns()[..self.keys.len()],
            &cells.pane_of,
            cells.panes.len(),
            shards,
        )?;
        let filled = buckets.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
        let run = Chunk::new(run);
        filled
            .map(|(bucket, rows)| {
                Ok(Parcel {
                    operator: aggregation.id,
                    key_group: shards[bucket % shards.len()],
                    pane: cells.panes[bucket / shards.len()] - self.pane_shift,
                    rows: if rows.len() == total { run.clone() } else { run.take(&rows.into())? },
                })
            })
            .collect()
    }
}

/// The rows for each pane and shard, at `pane * shards.len() + shard`.
pub(super) fn bucket_rows(
    keys: &[ArrayRef],
    pane_of: &[u32],
    panes: usize,
    shards: &[u16],
) -> Result<Vec<Vec<u32>>> {
    let mut buckets = vec![Vec::new(); panes * shards.len()];
    let key_groups = key_groups(if shards.len() > 1 { keys } else { &[] }, pane_of.len())?;
    for (row, (&pane, group)) in pane_of.iter().zip(key_groups).enumerate() {
        let shard = shards.partition_point(|&first| first <= group) - 1;
        buckets[pane as usize * shards.len() + shard].push(row as u32);
    }
    Ok(buckets)
}

/// The distinct (pane, key) pairs of a chunk, in order of appearance.
struct Cells {
    panes: Vec<i64>,
    pane_of: Vec<u32>,
    /// Empty if there is one pane, as each key is then its own cell.
    key_of: Vec<u32>,
}

impl Cells {
    /// A table of every pair is used while it has at most this many entries for each row.
    const DENSE_ENTRIES_PER_ROW: usize = 8;

    /// Changes each row's entry in `groups` from its key to its cell.
    fn split_by_pane(times: &[i64], groups: &mut [usize], keys: usize) -> Self {
        if times.iter().fold(true, |same, &time| same & (time == times[0])) {
            return Self { panes: times[..1].to_vec(), pane_of: vec![0; keys], key_of: Vec::new() };
        }
        let (panes, row_panes) = number_panes(times);
        let mut cells = Self { panes, pane_of: Vec::new(), key_of: Vec::new() };
        let entries = cells.panes.len() * keys;
        let mut dense =
            vec![
                u32::MAX;
                if entries <= Self::DENSE_ENTRIES_PER_ROW * times.len() { entries } else { 0 }
            ];
        let mut sparse = HashMap::new();
        for (group, pane) in groups.iter_mut().zip(row_panes) {
            let entry = pane as usize * keys + *group;
            let cell = match dense.get_mut(entry) {
                Some(cell) => cell,
                None => sparse.entry(entry).or_insert(u32::MAX),
            };
            if *cell == u32::MAX {
                *cell = cells.pane_of.len() as u32;
                cells.pane_of.push(pane);
                cells.key_of.push(*group as u32);
            }
            *group = *cell as usize;
        }
        cells
    }
}

/// The distinct times in order of appearance, and each row's index among them.
fn number_panes(times: &[i64]) -> (Vec<i64>, Vec<u32>) {
    let mut panes = Vec::new();
    let mut numbers = HashMap::new();
    let mut number_of = |time: i64| {
        *numbers.entry(time).or_insert_with(|| {
            panes.push(time);
            panes.len() as u32 - 1
        })
    };
    let mut last = (times[0], number_of(times[0]));
    let rows = times.iter().map(|&time| {
        if time != last.0 {
            last = (time, number_of(time));
        }
        last.1
    });
    let rows = rows.collect();
    (panes, rows)
}
