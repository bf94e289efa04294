//! Takes out the rows that are late for an event-time operator other than a window.

use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;

use super::{Lags, LateRow};
use crate::Chunk;
use crate::arrays::{evaluate, nanoseconds};
use crate::read::all_but;

/// A row is late if its time is before the watermark that its partition had just before it.
#[derive(Debug)]
pub(crate) struct Punctual {
    /// The clock's time, plus a constant.
    pub time: PhysicalExprRef,
    pub clock: usize,
}

impl Punctual {
    pub(crate) fn apply(
        &self,
        chunk: Chunk,
        lags: &Lags,
        late: &mut Vec<LateRow>,
    ) -> Result<Chunk> {
        let (Some(Some(lag)), Some(origins)) = (lags.get(self.clock), &chunk.origins) else {
            return Ok(chunk);
        };
        let times = nanoseconds(&evaluate(&self.time, &chunk.batch)?)?;
        let origins = origins.values().iter().map(|&origin| origin as usize).enumerate();
        let dropped = origins.filter(|&(_, origin)| lag[origin] > 0).map(|(row, origin)| {
            let (clock, time) = (self.clock, times.value(row));
            let watermark = time.saturating_add(lag[origin]);
            late.push(LateRow { clock, origin, deadline: time, has_window: false, watermark });
            row
        });
        chunk.filter(&all_but(chunk.len(), dropped))
    }
}
