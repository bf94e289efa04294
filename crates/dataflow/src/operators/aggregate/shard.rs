//! A window aggregate's state for one range of key groups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;

use super::partial::bucket_rows;
use super::{Aggregation, Pane, Run};
use crate::{Chunk, KEY_GROUPS};

/// Each level of merged blocks spans this many of the level below.
const FAN_OUT: i64 = 4;

#[derive(Debug)]
pub(crate) struct Shard {
    pub key_groups: Range<u16>,
    /// By start time.
    pub panes: BTreeMap<i64, Pane>,
    /// Merges of aligned blocks of complete panes, by start and length, which overlapping windows
    /// share. They are rebuilt on demand, so checkpoints leave them out.
    blocks: BTreeMap<(i64, i64), Arc<Run>>,
    /// The panes that took runs in this step.
    touched: BTreeSet<i64>,
    fullest_pane: usize,
    bytes: usize,
}

impl Shard {
    pub(crate) fn new(key_groups: Range<u16>, panes: BTreeMap<i64, Pane>) -> Self {
        let bytes = panes.values().map(Pane::bytes).sum();
        Self {
            key_groups,
            panes,
            blocks: BTreeMap::new(),
            touched: BTreeSet::new(),
            fullest_pane: 0,
            bytes,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    pub(super) fn add(&mut self, start: i64, rows: RecordBatch) {
        let (pane, run) = (self.panes.entry(start).or_default(), Run::new(rows));
        self.bytes += run.bytes;
        pane.runs.push(run);
        self.touched.insert(start);
    }

    /// Takes the runs that make up the window named `name`, and drops what no later window needs.
    /// Windows must be closed in order.
    pub(super) fn close(&mut self, aggregation: &Aggregation, name: i64) -> Result<Vec<Arc<Run>>> {
        let windows = aggregation.windows;
        let (pane, start, end) = (windows.pane(), windows.start(name), windows.end(name));
        let mut runs = Vec::new();
        if windows.overlap() == 1 {
            runs.extend(
                self.panes.get(&start).into_iter().flat_map(|pane| pane.runs.iter().cloned()),
            );
        } else if windows.cumulates {
            runs.extend(self.fold(aggregation, start..end)?);
        } else {
            let mut at = start;
            while let Some((&next, _)) = self.panes.range(at..end).next() {
                // The longest aligned block around `next` that fits, if enough windows will share it.
                let mut length = pane;
                while length <= windows.size / 3 * 2 / FAN_OUT {
                    let from = windows.floor(next, length * FAN_OUT);
                    if from < at || from + length * FAN_OUT > end {
                        break;
                    }
                    length *= FAN_OUT;
                }
                // In a zone, panes do not lie on the grid of blocks.
                let (from, length) =
                    if length == pane { (next, 1) } else { (windows.floor(next, length), length) };
                runs.extend(self.block(aggregation, from, length)?);
                at = from + length;
            }
        }
        let next_start = windows.start(windows.next(name));
        while let Some(entry) = self.panes.first_entry().filter(|entry| *entry.key() < next_start) {
            let pane = entry.remove();
            self.fullest_pane = self.fullest_pane.max(pane.rows());
            self.bytes -= pane.bytes();
        }
        while let Some(entry) = self.blocks.first_entry().filter(|entry| entry.key().0 < next_start)
        {
            self.bytes -= entry.remove().bytes;
        }
        Ok(runs)
    }

    /// Merges the panes of a cumulating window into its first. Every later window that holds one
    /// of them holds them all, so a period keeps one row for each key, however many steps it has.
    fn fold(&mut self, aggregation: &Aggregation, window: Range<i64>) -> Result<Option<Arc<Run>>> {
        let panes = self.panes.extract_if(window.clone(), |_, _| true).map(|(_, pane)| pane);
        let Some(mut total) = panes.reduce(|mut total, pane| {
            total.runs.extend(pane.runs);
            total
        }) else {
            return Ok(None);
        };
        self.bytes -= total.bytes();
        total.merge(aggregation)?;
        self.bytes += total.bytes();
        self.fullest_pane = self.fullest_pane.max(total.rows());
        Ok(self.panes.entry(window.start).or_insert(total).runs.first().cloned())
    }

    /// The merge of the panes in `from..from + length`. They lie in a window that is closing, so
    /// any further row for them would be late.
    fn block(
        &mut self,
        aggregation: &Aggregation,
        from: i64,
        length: i64,
    ) -> Result<Option<Arc<Run>>> {
        if let Some(run) = self.blocks.get(&(from, length)) {
            return Ok(Some(Arc::clone(run)));
        }
        let mut inside = self.panes.range_mut(from..from + length).map(|(_, pane)| pane);
        match (inside.next(), inside.next()) {
            (None, _) => return Ok(None),
            (Some(pane), None) => {
                self.bytes -= pane.bytes();
                pane.merge(aggregation)?;
                self.bytes += pane.bytes();
                return Ok(pane.runs.first().cloned());
            }
            _ => {}
        }
        let mut parts = Vec::new();
        for part in 0..FAN_OUT {
            parts.extend(self.block(
                aggregation,
                from + part * (length / FAN_OUT),
                length / FAN_OUT,
            )?);
        }
        let run = Run::new(aggregation.merge(parts.iter().map(|part| &part.rows))?);
        self.bytes += run.bytes;
        self.blocks.insert((from, length), Arc::clone(&run));
        Ok(Some(run))
    }

    /// Ends a step: compacts the panes that grew, and splits the shard if it has become too large.
    /// Returns the shards that were split off.
    pub(super) fn tidy(&mut self, aggregation: &Aggregation) -> Result<Vec<Self>> {
        for start in std::mem::take(&mut self.touched) {
            if let Some(pane) = self.panes.get_mut(&start) {
                self.bytes -= pane.bytes();
                pane.compact(aggregation)?;
                self.bytes += pane.bytes();
                self.fullest_pane = self.fullest_pane.max(pane.rows());
            }
        }
        let pane_rows = std::mem::take(&mut self.fullest_pane);
        self.split_to_fit(aggregation, pane_rows)
    }

    fn split_to_fit(&mut self, aggregation: &Aggregation, pane_rows: usize) -> Result<Vec<Self>> {
        // The first splits come early, to use the workers. Later ones keep hash tables in cache.
        let shards = usize::from(KEY_GROUPS) / self.key_groups.len();
        let fits = pane_rows <= (1024 * shards * shards).min(128 * 1024);
        if fits || self.key_groups.len() == 1 || aggregation.key_count() == 0 {
            return Ok(Vec::new());
        }
        let mut upper = self.split(aggregation)?;
        let mut others = self.split_to_fit(aggregation, pane_rows / 2)?;
        others.extend(upper.split_to_fit(aggregation, pane_rows / 2)?);
        others.push(upper);
        Ok(others)
    }

    fn split(&mut self, aggregation: &Aggregation) -> Result<Self> {
        let Range { start, end } = self.key_groups;
        let middle = start.midpoint(end);
        let mut halves = [BTreeMap::<i64, Pane>::new(), BTreeMap::new()];
        for (time, pane) in std::mem::take(&mut self.panes) {
            for (index, run) in pane.runs.iter().enumerate() {
                let keys = &run.rows.columns()[..aggregation.key_count()];
                let buckets = bucket_rows(keys, &vec![0; run.rows.num_rows()], 1, &[0, middle])?;
                for (half, rows) in
                    halves.iter_mut().zip(buckets).filter(|(_, rows)| !rows.is_empty())
                {
                    let half = half.entry(time).or_default();
                    half.merged |= pane.merged && index == 0;
                    half.runs
                        .push(Run::new(Chunk::new(run.rows.clone()).take(&rows.into())?.batch));
                }
            }
        }
        let [lower, upper] = halves;
        *self = Self::new(start..middle, lower);
        Ok(Self::new(middle..end, upper))
    }
}
