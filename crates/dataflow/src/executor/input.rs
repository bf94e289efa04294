//! The first stage of a step: morsels are read, decoded and transformed side by side.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{
    Array, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, take};
use freshetdb_formats::DecodedMessages;
use freshetdb_store::Topic;
use parking_lot::{Condvar, Mutex};

use super::pipelines::{DecodedRows, Feed, Pipelines, Produced};
use super::schedule::Morsel;
use super::watermarks::EventTimes;
use crate::Chunk;
use crate::arrays::{evaluate, nanoseconds};
use crate::error::Result;
use crate::isolate::isolate;
use crate::operators::LateRow;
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
    let started = std::time::Instant::now();
    let stored = topic.read(&morsel.extents, &source.stored_columns)?;
    let len = stored.batch.num_rows();

    let mut bad = BTreeMap::new();
    let mut decoded = Vec::new();
    for reader in &source.readers {
        let DecodedMessages { batch, messages, errors } =
            reader.decode(&stored.batch, &morsel.extents)?;
        bad.extend(errors.into_iter().map(|error| (error.index, error.cause)));
        let share_messages = reader.decoding().bytes_per_row().is_some();
        decoded.push(DecodedRows { batch, messages, share_messages });
    }

    source.meter.add(len, started.elapsed());
    let mut times = Vec::new();
    for (index, clock) in
        flow.clocks.iter().enumerate().filter(|(_, clock)| clock.source == morsel.source)
    {
        let rows = &decoded[clock.reader];
        let row_times = event_times(&rows.batch, clock)?;
        times.push(EventTimes::new(index, clock, row_times, &rows.messages, &morsel.extents));
    }
    turn.take(|progress| progress.pass(flow, morsel, &mut times));
    let mut lags = vec![None; flow.clocks.len()];
    for times in &times {
        let clock = &flow.clocks[times.clock];
        lags[times.clock] = times.lags(clock, &decoded[clock.reader].messages, stored.lag.as_ref());
    }

    let withheld: Vec<_> = bad
        .keys()
        .copied()
        .chain(morsel.withheld.iter().map(|&message| message as usize))
        .collect();
    let alive = (!withheld.is_empty()).then(|| all_but(len, withheld));
    let tracks_origins = lags.iter().any(Option::is_some);
    let feeds = decoded.iter().enumerate().map(|(reader, rows)| {
        feed(Input::Source { source: morsel.source, reader }, rows, alive.as_ref(), tracks_origins)
    });

    let mut produced = pipelines.run(&feeds.collect::<Result<Vec<_>>>()?, len, &lags)?;
    bad.extend(produced.bad.drain(..));
    produced.bad = bad
        .into_iter()
        .filter(|(message, _)| morsel.withheld.binary_search(&(*message as u32)).is_err())
        .collect();

    let rows_of = |late: &LateRow| &decoded[flow.clocks[late.clock].reader];
    let place = |late: &LateRow| {
        let messages = &rows_of(late).messages;
        let message = messages.message_of(late.origin);
        (message, late.origin - messages.rows_before(message))
    };
    // A row that is late for several windows counts once.
    produced.late.sort_by_cached_key(place);
    produced.late.dedup_by_key(|late| place(late));
    for late in &produced.late {
        produced.late_among.entry(late.clock).or_insert_with(|| rows_of(late).clone());
    }
    Ok(produced)
}

/// The event time of each row. A time that cannot be computed is NULL here; it is an error only if
/// its row reaches a window.
fn event_times(batch: &RecordBatch, clock: &EventClock) -> Result<Int64Array> {
    let rows = batch.num_rows();
    let found = isolate(rows, false, |start, len| {
        nanoseconds(&evaluate(&clock.time, &batch.slice(start, len))?)
    });
    if let ([times], true) = (&found.good[..], found.bad.is_empty()) {
        return Ok(times.clone());
    }
    if found.good.is_empty() {
        return Ok(Int64Array::new_null(rows));
    }
    let times = concat(&found.good.iter().map(|times| times as &dyn Array).collect::<Vec<_>>())?;
    let mut places = vec![None; rows];
    let timed = all_but(rows, found.bad.into_iter().map(|(row, _)| row));
    for (place, row) in timed.values().set_indices().enumerate() {
        places[row] = Some(place as u32);
    }
    Ok(take(&times, &UInt32Array::from(places), None)?.as_primitive().clone())
}

/// The rows of the messages that are `alive`, as all are by default.
fn feed(
    input: Input,
    rows: &DecodedRows,
    alive: Option<&BooleanArray>,
    tracks_origins: bool,
) -> Result<Feed> {
    let len = rows.batch.num_rows();
    let origins = tracks_origins.then(|| UInt32Array::from_iter_values(0..len as u32));
    let chunk = Chunk { origins, ..Chunk::new(rows.batch.clone()) };
    let Some(alive) = alive else {
        return Ok(Feed { input, chunk, messages: rows.messages.clone() });
    };
    let message_of = |row| rows.messages.message_of(row);
    let keep = BooleanBuffer::collect_bool(len, |row| alive.value(message_of(row)));
    let messages = keep.set_indices().map(message_of).collect();
    Ok(Feed { input, chunk: chunk.filter(&keep.into())?, messages })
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
