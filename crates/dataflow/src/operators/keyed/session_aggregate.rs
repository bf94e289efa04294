//! Aggregates over session windows, without keeping their rows.
//!
//! A key has a row for each open session: its time is the session's end, its tag the start, and its
//! value the state. Sessions that touch or overlap are merged.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result as Computed;

use super::aggregate::group_rows;
use super::emitter::BATCH_ROWS;
use super::layout::{require_times, times_of};
use super::{Cell, Emitter, Encoded, Entry, Layout, Ledger, Logic, Measures, Turn, by_key};
use crate::error::Result;
use crate::{Chunk, show_row};

/// Its results are the keys, the session's start and end, and the aggregates.
#[derive(Debug)]
pub(crate) struct SessionAggregate {
    pub input: Layout,
    pub gap: i64,
    /// All are merged, and none depends on the order of its rows.
    pub measures: Measures,
}

/// The end of a session whose last row has this time.
pub(super) fn session_end(time: i64, gap: i64) -> Computed<i64> {
    time.checked_add(gap).ok_or_else(|| {
        exec_datafusion_err!(
            "the event time is too near the end of the range of timestamps for this window"
        )
    })
}

impl SessionAggregate {
    /// Changes each row's entry in `groups` from its key to its session within the chunk. Returns
    /// the key and the first and last time of each such session.
    fn cut(&self, times: &[i64], groups: &mut [usize], keys: usize) -> Vec<(u32, i64, i64)> {
        let mut sessions: Vec<_> = (0..keys as u32).map(|key| (key, i64::MAX, i64::MIN)).collect();
        for (&key, &time) in groups.iter().zip(times) {
            let (_, first, last) = &mut sessions[key];
            (*first, *last) = (time.min(*first), time.max(*last));
        }
        // A key whose rows all lie within one gap needs no sorting.
        let is_spread = |&row: &usize| {
            let (_, first, last) = sessions[groups[row]];
            last.abs_diff(first) > self.gap as u64
        };
        let spread = (0..times.len()).filter(is_spread).map(|row| (groups[row], times[row], row));
        let mut spread: Vec<_> = spread.collect();
        spread.sort_unstable();
        let mut open = None;
        for (key, time, row) in spread {
            let session = match open {
                Some((of, session)) if of == key => {
                    let (_, _, last): (u32, i64, i64) = sessions[session];
                    if time.abs_diff(last) <= self.gap as u64 {
                        session
                    } else {
                        sessions.push((key as u32, time, time));
                        sessions.len() - 1
                    }
                }
                _ => key,
            };
            (sessions[session].2, groups[row], open) = (time, session, Some((key, session)));
        }
        sessions
    }

    fn update(&self, ledger: &mut Ledger, turn: &Turn) -> Result<()> {
        let (mut old, mut new, mut sessions) =
            (Vec::new(), Vec::new(), Vec::<(&[u8], i64, i64)>::new());
        let mut parts = Vec::new();
        by_key(turn.lane(0), |key, partials| {
            parts.extend(
                partials
                    .iter()
                    .map(|part| (part.tag, part.time.unwrap_or(part.tag), Ok(part.value))),
            );
            let (start, end) = parts.iter().fold((i64::MAX, i64::MIN), |(start, end), part| {
                (part.0.min(start), part.1.max(end))
            });
            let near =
                ledger.get(key).during(start, i64::MAX).take_while(|(_, cell)| cell.tag <= end);
            parts.extend(near.map(|(row, cell)| (cell.tag, row.time, Err(row.clone()))));
            parts.sort_by_key(|part| part.0);
            let first = sessions.len();
            for (start, end, state) in parts.drain(..) {
                match sessions[first..].last_mut().filter(|open| start <= open.2) {
                    Some(open) => open.2 = end.max(open.2),
                    None => sessions.push((key, start, end)),
                }
                match state {
                    Ok(state) => new.push((sessions.len() - 1, state)),
                    Err(row) => old.push((sessions.len() - 1, row)),
                }
            }
        });
        let all = old.iter().map(|(session, row)| (*session, row.value())).chain(new);
        let (groups, states): (Vec<_>, Vec<_>) = all.unzip();
        let merged = self.measures.merge(states, (&groups, sessions.len()), |_, _, _| Ok(()))?;
        let states = self.measures.states.encode(merged.columns(), sessions.len())?;
        let mut old = old.iter().peekable();
        for (session, &(key, start, end)) in sessions.iter().enumerate() {
            let mut rows = ledger.edit(key);
            while let Some((_, row)) = old.next_if(|(of, _)| *of == session) {
                rows.remove(row);
            }
            rows.set(&Entry::new(end, &[], 0, states.value(session)), Cell::tagged(start));
        }
        Ok(())
    }

    fn results(&self, closed: &[(Arc<[u8]>, Entry, Cell)]) -> Computed<Vec<ArrayRef>> {
        let mut columns = self.input.key.columns(closed.iter().map(|(key, ..)| &**key))?;
        columns.push(Arc::new(Int64Array::from_iter_values(closed.iter().map(|row| row.2.tag))));
        columns.push(Arc::new(Int64Array::from_iter_values(closed.iter().map(|row| row.1.time))));
        let states = self.measures.states.decode(closed.iter().map(|(_, row, _)| row.value()))?;
        for (call, state) in self.measures.each(&states) {
            columns.push(call.finish(state, closed.len())?);
        }
        Ok(columns)
    }
}

impl Logic for SessionAggregate {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        let (key, order) = (Arc::clone(&self.input.key), Arc::clone(&self.input.order));
        let value = Arc::clone(&self.measures.states);
        vec![Arc::new(Layout { key, order, value, lifetime: Some(0) })]
    }

    fn prepare(&self, _: usize, chunk: &Chunk) -> Computed<Vec<(usize, Encoded)>> {
        let parts = self.input.split(&chunk.batch);
        let times = times_of(parts.time)?;
        require_times(&times)?;
        let (mut groups, mut keys, total) = group_rows(&self.input, chunk)?;
        let sessions = self.cut(times.values(), &mut groups, total);
        if sessions.len() > total {
            let of = UInt32Array::from_iter_values(sessions.iter().map(|session| session.0));
            keys = take_arrays(&keys, &of, None)?;
        }
        let ends = sessions.iter().map(|session| session_end(session.2, self.gap));
        let encoded = Encoded {
            tags: Int64Array::from_iter_values(sessions.iter().map(|session| session.1)),
            values: self.measures.partial(parts.value, None, &groups, sessions.len())?,
            ..self.input.encode_keys(&keys, ends.collect::<Computed<Vec<_>>>()?.into())?
        };
        Ok(vec![(0, encoded)])
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        if !turn.lane(0).is_empty() {
            self.update(&mut ledgers[0], turn)?;
        }
        for closed in ledgers[0].expire(turn.watermark).chunks(BATCH_ROWS) {
            let compute = |start, len| Ok((self.results(&closed[start..start + len])?, len));
            let show = |at: usize| Ok(show_row(&self.input.key.decode([&*closed[at].0])?, 0));
            for (columns, rows) in out.passing(closed.len(), compute, show)?.0 {
                out.emit(columns, vec![1; rows])?;
            }
        }
        Ok(())
    }
}
