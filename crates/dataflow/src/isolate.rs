//! Finds the rows that make a vectorized computation fail, by halving.

use datafusion::error::Result;

use crate::error::{cause, guarded};

/// What became of the rows `0..len`.
pub(crate) struct Isolated<T> {
    /// The results of the ranges that worked, in order.
    pub good: Vec<T>,
    /// Each row that fails on its own, with the cause.
    pub bad: Vec<(usize, String)>,
}

/// Calls `run(start, len)` on ever smaller ranges until each works or is one row. With
/// `first_only`, it gives up at the first bad row.
pub(crate) fn isolate<T>(
    len: usize,
    first_only: bool,
    run: impl Fn(usize, usize) -> Result<T>,
) -> Isolated<T> {
    let mut found = Isolated { good: Vec::new(), bad: Vec::new() };
    let mut ranges = vec![(0, len)];
    while let Some((start, len)) = ranges.pop() {
        match guarded(|| run(start, len)) {
            Ok(result) => found.good.push(result),
            Err(_) if len > 1 => {
                ranges.extend([(start + len / 2, len - len / 2), (start, len / 2)])
            }
            Err(error) if len == 1 => {
                found.bad.push((start, cause(&error)));
                if first_only {
                    break;
                }
            }
            Err(_) => {}
        }
    }
    found
}
