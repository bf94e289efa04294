//! Puts rows into windows or panes, and takes out those that are late.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, UInt32Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use hashbrown::HashMap;

use crate::arrays::batch_of;
use crate::read::all_but;
use crate::windows::{event_times, out_of_range};
use crate::{Chunk, Windows};

/// For each clock, how far each decoded row was behind its partition's watermark: 0 if it was
/// not, and `None` if no row was.
pub(crate) type Lags = [Option<Vec<i64>>];

/// An input row that came after the watermark had passed it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LateRow {
    /// The clock that judged it.
    pub clock: usize,
    /// Its index among the decoded rows that the clock follows.
    pub origin: usize,
    /// The end of its first window, or else its own time.
    pub deadline: i64,
    pub has_window: bool,
    pub watermark: i64,
}

/// Adds a last column: the start of a row's pane, or the name of each of its windows in turn.
#[derive(Debug)]
pub(crate) struct AssignWindows {
    pub time: PhysicalExprRef,
    pub windows: Windows,
    pub panes: bool,
    /// The clock by which rows are judged late, if they are judged here.
    pub clock: Option<usize>,
    pub schema: SchemaRef,
}

impl AssignWindows {
    pub(crate) fn apply(
        &self,
        mut chunk: Chunk,
        lags: &Lags,
        late: &mut Vec<LateRow>,
    ) -> Result<Chunk> {
        let mut times = event_times(&self.time, &chunk.batch)?;
        let mut starts = self.slice_starts(&times)?;
        let lag = self.clock.and_then(|clock| Some((clock, lags.get(clock)?.as_ref()?)));
        if let (Some((clock, lag)), Some(origins)) = (lag, &chunk.origins) {
            let dropped = self.judge(&times, origins, clock, lag, late);
            if !dropped.is_empty() {
                let keep = all_but(times.len(), dropped);
                chunk = chunk.filter(&keep)?;
                times = keep.values().set_indices().map(|row| times[row]).collect();
                starts = keep.values().set_indices().map(|row| starts[row]).collect();
            }
        }
        if !self.panes && (self.windows.overlap() > 1 || !self.windows.is_regular()) {
            let (rows, names) = self.copies(&times, &starts);
            if rows.len() > times.len() {
                chunk = chunk.take(&rows.into())?;
            }
            starts = names;
        }
        let mut columns = chunk.batch.columns().to_vec();
        columns.push(Arc::new(Int64Array::from(starts)));
        let batch = batch_of(&self.schema, columns, chunk.len())?;
        Ok(chunk.with_batch(batch))
    }

    /// A row and a name for each window of each row, given what [`Self::slice_starts`] returned.
    fn copies(&self, times: &[i64], starts: &[i64]) -> (Vec<u32>, Vec<i64>) {
        let (windows, mut by_pane) = (&self.windows, HashMap::<_, Vec<_>>::new());
        let (mut rows, mut names) = (Vec::new(), Vec::new());
        for (row, (&time, &start)) in times.iter().zip(starts).enumerate() {
            if windows.is_regular() {
                names.extend((windows.first_holding(time)..=start).step_by(windows.slide as usize));
            } else {
                names.extend_from_slice(
                    by_pane.entry(start).or_insert_with(|| windows.holding(time).collect()),
                );
            }
            rows.resize(names.len(), row as u32);
        }
        (rows, names)
    }

    /// The start of each row's pane or, if it is copied into regular windows, of the last of them.
    fn slice_starts(&self, times: &[i64]) -> Result<Vec<i64>> {
        let by_slide = !self.panes && self.windows.is_regular();
        let step = if by_slide { self.windows.slide } else { self.windows.pane() };
        let (least, most) = times
            .iter()
            .fold((i64::MAX, i64::MIN), |(least, most), &time| (least.min(time), most.max(time)));
        if times.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(time) = [least, most].into_iter().find(|&time| !self.windows.covers(time)) {
            return Err(out_of_range(time));
        }
        // A chunk mostly lies in one or two slices, and then needs no division.
        let (first, last) = (self.windows.slice(least, step), self.windows.slice(most, step));
        Ok(if first == last {
            vec![first.start; times.len()]
        } else if first.end == last.start {
            times
                .iter()
                .map(|&time| if time < last.start { first.start } else { last.start })
                .collect()
        } else if self.windows.has_zone() {
            // Asking the zone is slow, so it is asked once for each slice.
            let mut ends = BTreeMap::new();
            let start_of = |&time: &i64| match ends.range(..=time).next_back() {
                Some((&start, &end)) if time < end => start,
                _ => {
                    let slice = self.windows.slice(time, step);
                    ends.insert(slice.start, slice.end);
                    slice.start
                }
            };
            times.iter().map(start_of).collect()
        } else {
            times.iter().map(|&time| self.windows.floor(time, step)).collect()
        })
    }

    /// Reports the late rows, and returns their indexes.
    fn judge(
        &self,
        times: &[i64],
        origins: &UInt32Array,
        clock: usize,
        lag: &[i64],
        late: &mut Vec<LateRow>,
    ) -> Vec<usize> {
        let mut dropped = Vec::new();
        for (row, (&time, &origin)) in times.iter().zip(origins.values()).enumerate() {
            let origin = origin as usize;
            if lag[origin] > 0 {
                let watermark = time.saturating_add(lag[origin]);
                let window_end = self.windows.end(self.windows.first_holding(time));
                if window_end <= watermark {
                    late.push(LateRow {
                        clock,
                        origin,
                        deadline: window_end,
                        has_window: true,
                        watermark,
                    });
                    dropped.push(row);
                }
            }
        }
        dropped
    }
}
