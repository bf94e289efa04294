//! The runs of one slice of event time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::error::Result;

use super::Aggregation;
use crate::arrays::extent;

/// Keys with accumulator state. It never changes, so a checkpoint needs to write it only once.
#[derive(Debug)]
pub(crate) struct Run {
    /// Unique within the process.
    pub id: u64,
    pub rows: RecordBatch,
    pub bytes: usize,
    extent: usize,
}

impl Run {
    pub(crate) fn new_id() -> u64 {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        NEXT_ID.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn new(rows: RecordBatch) -> Arc<Self> {
        let extent =
            rows.num_rows() + rows.columns().iter().map(|column| extent(column)).sum::<usize>();
        let bytes = datafusion::common::utils::memory::get_record_batch_memory_size(&rows);
        Arc::new(Self { id: Self::new_id(), rows, bytes, extent })
    }
}

/// Runs in commit order. A key may be in several.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pane {
    pub runs: Vec<Arc<Run>>,
    /// Whether the first run is the result of a merge.
    pub merged: bool,
}

impl Pane {
    /// Runs of less extent cost more in overhead than in content.
    const SMALL: usize = 8192;

    pub(super) fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.runs.iter().map(|run| &run.rows)
    }

    pub(super) fn rows(&self) -> usize {
        self.batches().map(RecordBatch::num_rows).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.runs.iter().map(|run| run.bytes).sum()
    }

    /// Leaves a single run, with a row for each key.
    pub(super) fn merge(&mut self, aggregation: &Aggregation) -> Result<()> {
        if !(self.merged && self.runs.len() == 1) {
            *self = Self { runs: vec![Run::new(aggregation.merge(self.batches())?)], merged: true };
        }
        Ok(())
    }

    /// Bounds the pane's size and its number of runs. Merging only once the newer runs are twice
    /// the merged one keeps the work, and the bytes checkpointed, in proportion to the input.
    pub(super) fn compact(&mut self, aggregation: &Aggregation) -> Result<()> {
        let (base, newer) = self.runs.split_at(usize::from(self.merged));
        let extent = |runs: &[Arc<Run>]| runs.iter().map(|run| run.extent).sum::<usize>();
        if extent(newer) >= Self::SMALL.max(2 * extent(base)) {
            return self.merge(aggregation);
        }
        // Small runs are joined like the digits of a binary counter.
        let mut joined = 0;
        let small = newer.iter().rev().take_while(|run| {
            let joins = run.extent < Self::SMALL && (joined == 0 || run.extent <= 2 * joined);
            joined += run.extent;
            joins
        });
        let first = self.runs.len() - small.count();
        if self.runs.len() - first > 1 {
            let rows = concat_batches(&aggregation.run_schema, self.batches().skip(first))?;
            self.runs.splice(first.., [Run::new(rows)]);
        }
        Ok(())
    }
}
