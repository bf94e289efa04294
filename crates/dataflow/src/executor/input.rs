//! The first stage of a step: morsels are read, decoded and transformed side by side.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{Array, AsArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, filter_record_batch, take};
use freshetdb_store::Topic;
use parking_lot::{Condvar, Mutex};

use super::isolate::isolate;
use super::pipelines::{Pipelines, Produced};
use super::schedule::Morsel;
use super::watermarks::EventTimes;
use crate::Chunk;
use crate::arrays::{evaluate, nanoseconds};
use crate::error::Result;
use crate::plan::{EventClock, Input};
use crate::progress::Progress;
use crate::read::all_but;
use crate::scheduler::Tasks;

/// Runs `morsels` from the position `start`. Returns the position after them and what each made,
/// with `bad` indexed by message. When a bad row stops the step, later morsels may be missing.
pub(super) fn read_morsels(
    pipelines: &Pipelines,
    topics: &[Arc<Topic>],
    morsels: &[Morsel],
    start: Progress,
    tasks: &Tasks,
) -> Result<(Progress, Vec<Produced>)> {
    let turns = Turns { state: Mutex::new((0, start)), changed: Condvar::new() };
    let first_stop = AtomicUsize::new(usize::MAX);
    let results = tasks.map(morsels, |index, morsel| {
        let turn = Turn { turns: &turns, index };
        if first_stop.load(Ordering::Relaxed) < index {
            return Ok(Produced::default());
        }
        let produced = read_morsel(pipelines, &topics[morsel.source], morsel, turn);
        if produced
            .as_ref()
            .map_or(true, |produced| pipelines.stop_at_bad_row && !produced.bad.is_empty())
        {
            first_stop.fetch_min(index, Ordering::Relaxed);
        }
        produced
    });
    let kept = first_stop.into_inner().saturating_add(1);
    Ok((turns.state.into_inner().1, results.into_iter().take(kept).collect::<Result<_>>()?))
}

fn read_morsel(
    pipelines: &Pipelines,
    topic: &Topic,
    morsel: &Morsel,
    turn: Turn,
) -> Result<Produced> {
    let flow = pipelines.flow;
    let source = &flow.sources[morsel.source];
    let stored = topic.read(&morsel.extents, &source.stored_columns)?;
    let len = stored.batch.num_rows();

    let mut bad = BTreeMap::new();
    let mut decoded = Vec::new();
    for reader in &source.readers {
        let rows = reader.decode(&stored.batch, &morsel.extents)?;
        let failed: Vec<_> = rows.errors.iter().map(|error| error.index).collect();
        bad.extend(rows.errors.into_iter().map(|error| (error.index, error.cause)));
        decoded.push(Decoded {
            batch: rows.batch,
            messages: (!failed.is_empty()).then(|| survivors(len, failed)),
        });
    }

    let mut times = Vec::new();
    for (index, clock) in
        flow.clocks.iter().enumerate().filter(|(_, clock)| clock.source == morsel.source)
    {
        times.push(EventTimes::new(
            index,
            clock,
            decoded[clock.reader].event_times(clock, len)?,
            &morsel.extents,
        ));
    }
    turn.take(|progress| progress.pass(flow, morsel, &mut times));
    let mut lags = vec![None; flow.clocks.len()];
    for times in &times {
        lags[times.clock] =
            times.lags(&flow.clocks[times.clock], &morsel.extents, stored.lag.as_ref());
    }

    let withheld: Vec<_> = bad
        .keys()
        .copied()
        .chain(morsel.withheld.iter().map(|&message| message as usize))
        .collect();
    let alive = (!withheld.is_empty()).then(|| survivors(len, withheld));
    let origins = lags
        .iter()
        .any(Option::is_some)
        .then(|| alive.clone().unwrap_or_else(|| (0..len as u32).collect()));
    let origins = origins.map(UInt32Array::from);
    let mut inputs = Vec::new();
    for (reader, decoded) in decoded.into_iter().enumerate() {
        let chunk =
            Chunk { origins: origins.clone(), ..Chunk::new(decoded.only(alive.as_deref())?) };
        inputs.push((Input::Source { source: morsel.source, reader }, chunk));
    }

    let mut produced = pipelines.run(&inputs, alive.as_ref().map_or(len, Vec::len), &lags)?;
    let message_of = |row: usize| alive.as_ref().map_or(row, |alive| alive[row] as usize);
    bad.extend(produced.bad.drain(..).map(|(row, cause)| (message_of(row), cause)));
    produced.bad = bad
        .into_iter()
        .filter(|(message, _)| morsel.withheld.binary_search(&(*message as u32)).is_err())
        .collect();
    // A message that is late for several windows counts once.
    produced.late.sort_by_key(|late| late.message);
    produced.late.dedup_by_key(|late| late.message);
    Ok(produced)
}

fn survivors(len: usize, dropped: Vec<usize>) -> Vec<u32> {
    all_but(len, dropped).values().set_indices_u32().collect()
}

/// One reader's rows of a morsel.
struct Decoded {
    batch: RecordBatch,
    /// The message of each row, unless every message gave one.
    messages: Option<Vec<u32>>,
}

impl Decoded {
    /// The event time of each of the `len` messages. A time that cannot be computed is NULL here;
    /// it is an error only if its row reaches a window.
    fn event_times(&self, clock: &EventClock, len: usize) -> Result<Int64Array> {
        let rows = self.batch.num_rows();
        let found = isolate(rows, false, |start, len| {
            nanoseconds(&evaluate(&clock.time, &self.batch.slice(start, len))?)
        });
        if let ([times], true) = (&found.good[..], rows == len && found.bad.is_empty()) {
            return Ok(times.clone());
        }
        if found.good.is_empty() {
            return Ok(Int64Array::new_null(len));
        }
        let times =
            concat(&found.good.iter().map(|times| times as &dyn Array).collect::<Vec<_>>())?;
        let mut places = vec![None; len];
        for (place, row) in survivors(rows, found.bad.into_iter().map(|(row, _)| row).collect())
            .into_iter()
            .enumerate()
        {
            places
                [self.messages.as_ref().map_or(row, |messages| messages[row as usize]) as usize] =
                Some(place as u32);
        }
        Ok(take(&times, &UInt32Array::from(places), None)?.as_primitive().clone())
    }

    /// The rows of the messages in `alive`, all of which decoded.
    fn only(self, alive: Option<&[u32]>) -> Result<RecordBatch> {
        let Some(alive) = alive.filter(|alive| alive.len() < self.batch.num_rows()) else {
            return Ok(self.batch);
        };
        let message_of =
            |row: usize| self.messages.as_ref().map_or(row as u32, |messages| messages[row]);
        let keep: Vec<bool> = (0..self.batch.num_rows())
            .map(|row| alive.binary_search(&message_of(row)).is_ok())
            .collect();
        Ok(filter_record_batch(&self.batch, &keep.into())?)
    }
}

/// Lets morsels that decode side by side move the watermarks one after the other.
struct Turns {
    /// The morsel whose turn it is, and the position before it.
    state: Mutex<(usize, Progress)>,
    changed: Condvar,
}

/// One morsel's turn. Dropping it passes the turn on, so a failure cannot leave others waiting.
struct Turn<'a> {
    turns: &'a Turns,
    index: usize,
}

impl Turn<'_> {
    fn take(self, advance: impl FnOnce(&mut Progress)) {
        advance(&mut self.wait().1);
    }

    fn wait(&self) -> parking_lot::MutexGuard<'_, (usize, Progress)> {
        let mut state = self.turns.state.lock();
        self.turns.changed.wait_while(&mut state, |(next, _)| *next != self.index);
        state
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.wait().0 += 1;
        self.turns.changed.notify_all();
    }
}
