//! Where a keyed operator puts its results, and the rows that it cannot compute.

use datafusion::arrow::array::{ArrayRef, UInt32Array};

use super::Keyed;
use crate::Chunk;
use crate::arrays::batch_of;
use crate::error::{Error, Result};
use crate::isolate::{Isolated, isolate};

/// Results are made and passed on this many at a time.
pub(super) const BATCH_ROWS: usize = 8192;

pub(crate) struct Emitter<'a> {
    operator: &'a Keyed,
    deliver: &'a mut dyn FnMut(Chunk) -> Result<()>,
    stop_at_bad_row: bool,
    /// The rows that were set aside, as JSON, each with the cause.
    pub bad: Vec<(String, String)>,
}

impl<'a> Emitter<'a> {
    pub(crate) fn new(
        operator: &'a Keyed,
        stop_at_bad_row: bool,
        deliver: &'a mut dyn FnMut(Chunk) -> Result<()>,
    ) -> Self {
        Self { operator, deliver, stop_at_bad_row, bad: Vec::new() }
    }

    /// Emits a row for each weight. Only an operator whose results change may give one below 0.
    pub(crate) fn emit(&mut self, columns: Vec<ArrayRef>, weights: Vec<i64>) -> Result<()> {
        let mut chunk = Chunk::new(batch_of(&self.operator.schema, columns, weights.len())?);
        if self.operator.traits.changes {
            chunk.weights = Some(weights.into());
        } else if weights.iter().any(|&weight| weight != 1) {
            let copies = |(row, weight)| std::iter::repeat_n(row, weight as usize);
            let mut rows = (0..).zip(weights).flat_map(copies).peekable();
            while rows.peek().is_some() {
                let rows: Vec<u32> = rows.by_ref().take(BATCH_ROWS).collect();
                (self.deliver)(chunk.take(&UInt32Array::from(rows))?)?;
            }
            return Ok(());
        }
        (0..chunk.len()).step_by(BATCH_ROWS).try_for_each(|start| {
            (self.deliver)(chunk.slice(start, BATCH_ROWS.min(chunk.len() - start)))
        })
    }

    /// Emits a row for each item, with its weight. `columns` makes the rows of some of them.
    pub(crate) fn emit_all<T>(
        &mut self,
        items: &[(T, i64)],
        columns: impl Fn(&[(T, i64)]) -> datafusion::error::Result<Vec<ArrayRef>>,
    ) -> Result<()> {
        items.chunks(BATCH_ROWS).try_for_each(|items| {
            self.emit(columns(items)?, items.iter().map(|(_, weight)| *weight).collect())
        })
    }

    /// Records a bad row, or fails if the query stops at one.
    pub(crate) fn set_aside(&mut self, row: String, cause: String) -> Result<()> {
        if self.stop_at_bad_row {
            return Err(Error::BadResult { row, cause });
        }
        self.bad.push((row, cause));
        Ok(())
    }

    /// Calls `run(start, len)` for `len` items, and sets aside those on which it fails. `show`
    /// describes one. Returns the results of the others, and their indexes.
    pub(crate) fn passing<T>(
        &mut self,
        len: usize,
        run: impl Fn(usize, usize) -> datafusion::error::Result<T>,
        show: impl Fn(usize) -> datafusion::error::Result<String>,
    ) -> Result<(Vec<T>, Vec<usize>)> {
        if len == 0 {
            return Ok(Default::default());
        }
        let Isolated { good, bad } = isolate(len, self.stop_at_bad_row, run);
        for (item, cause) in &bad {
            self.set_aside(show(*item)?, cause.clone())?;
        }
        let mut bad = bad.into_iter().map(|(item, _)| item).peekable();
        Ok((good, (0..len).filter(|item| bad.next_if_eq(item).is_none()).collect()))
    }
}
