//! `MATCH_RECOGNIZE` on a stream.
//!
//! A key's state is its rows from the earliest undecided start, and those before that `PREV` can
//! read. How far the search has come is only a note in the ledger: searching those rows again
//! gives the same.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Bound;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::error::Result as Computed;

use super::layout::require_times;
use super::{Cell, Codec, Emitter, Encoded, Entry, LAST_MOMENT, Layout, Ledger, Logic, Turn};
use crate::error::{Result, cause, guarded};
use crate::pattern::{Horizon, Match, Matcher, Partition, RowId, RowStore};
use crate::{Chunk, show_row};

/// The tag of a row that the search has not come to.
const WAITING: i64 = 0;
/// That of a row from the earliest undecided start on.
const SEARCHED: i64 = 1;
/// That of a row which is kept for `PREV` alone.
const PASSED: i64 = 2;

/// A row's id is the number of its key in the turn, and then this many bits for its index.
const INDEX_BITS: u32 = 40;

#[derive(Debug)]
pub(crate) struct Recognizer {
    /// Its lifetime is zero. Rows that go by arrival have [`LAST_MOMENT`] as their time.
    pub layout: Arc<Layout>,
    pub matcher: Matcher,
}

/// The search of one key, and the rows that it has been given.
type Note = (Partition, VecDeque<Entry>);

/// The rows of the keys in one turn.
struct Rows<'a> {
    codec: &'a Codec,
    by_key: Vec<VecDeque<Entry>>,
    /// Rows decode whole, and are mostly asked for one column after another.
    decoded: RefCell<Option<(Vec<RowId>, RecordBatch)>>,
}

impl Rows<'_> {
    fn decode(&self, ids: &[RowId]) -> Computed<RecordBatch> {
        let value = |id: &RowId| {
            self.by_key[(id >> INDEX_BITS) as usize][(id % (1 << INDEX_BITS)) as usize].value()
        };
        self.codec.decode(ids.iter().map(value))
    }
}

impl RowStore for Rows<'_> {
    fn take(&self, column: usize, rows: &[Option<RowId>]) -> Computed<ArrayRef> {
        let ids: Vec<_> = rows.iter().flatten().copied().collect();
        let batch = match self.decoded.take() {
            Some((known, batch)) if known == ids => batch,
            _ => self.decode(&ids)?,
        };
        let values = Arc::clone(batch.column(column));
        self.decoded.replace(Some((ids, batch)));
        if values.len() == rows.len() {
            return Ok(values);
        }
        let mut next = 0..;
        let indexes: UInt64Array = rows.iter().map(|row| row.and_then(|_| next.next())).collect();
        Ok(take(&values, &indexes, None)?)
    }
}

/// The work of one shard in one step. Its lists go by key.
struct Round<'a> {
    matcher: &'a Matcher,
    rows: Rows<'a>,
    partitions: Vec<Partition>,
    /// The rows that the watermark has let through.
    ready: Vec<Vec<Entry>>,
    /// How many rows were [`PASSED`] before the round, and how many were not [`WAITING`].
    tagged: Vec<(usize, usize)>,
    watermark: i64,
}

impl<'a> Round<'a> {
    /// Takes the notes of `keys`, and searches again where there are none.
    fn begin(
        logic: &'a Recognizer,
        ledger: &mut Ledger,
        keys: &[&[u8]],
        watermark: i64,
    ) -> Result<Self> {
        let (mut partitions, mut by_key) = (Vec::new(), Vec::new());
        let (mut ready, mut tagged) = (Vec::new(), Vec::new());
        for (number, key) in (0_u64..).zip(keys) {
            let mut stored = ledger.edit(key);
            let (mut partition, rows) = stored.take_note().unwrap_or_else(|| {
                let mut note = Note::default();
                for (row, cell) in stored.iter().take_while(|(_, cell)| cell.tag != WAITING) {
                    if cell.tag == PASSED {
                        note.0.push_passed()
                    } else {
                        note.0.push(row.time)
                    }
                    note.1.push_back(row.clone());
                }
                note
            });
            let after = rows.back().map_or(Bound::Unbounded, Bound::Excluded);
            let waiting = stored.range((after, Bound::Unbounded)).map(|(row, _)| row);
            let is_ready =
                |row: &&Entry| !logic.is_timed() || row.time.min(LAST_MOMENT) < watermark;
            ready.push(waiting.take_while(is_ready).cloned().collect());
            tagged.push((partition.passed(), rows.len()));
            partition.number_from(number << INDEX_BITS);
            partitions.push(partition);
            by_key.push(rows);
        }
        let rows = Rows { codec: &logic.layout.value, by_key, decoded: RefCell::default() };
        // What this finds was emitted when the rows were first searched.
        logic.matcher.search(&rows, &mut partitions, |_| Horizon::From(i64::MIN))?;
        Ok(Self { matcher: &logic.matcher, rows, partitions, ready, tagged, watermark })
    }

    fn search_to_watermark(&mut self) -> Computed<VecDeque<Match>> {
        let horizon =
            if self.watermark == i64::MAX { Horizon::End } else { Horizon::From(self.watermark) };
        self.matcher.search(&self.rows, &mut self.partitions, |_| horizon)
    }

    /// After an error, the round is of no more use.
    fn search_at_once(&mut self) -> Computed<VecDeque<Match>> {
        for (key, ready) in self.ready.iter_mut().enumerate() {
            ready.iter().for_each(|row| self.partitions[key].push(row.time));
            self.rows.by_key[key].extend(ready.drain(..));
        }
        self.search_to_watermark()
    }

    /// Sets aside the rows on which the search fails, and leaves them in `ready`.
    fn search_row_by_row(&mut self, out: &mut Emitter) -> Result<VecDeque<Match>> {
        let mut matches = VecDeque::new();
        for key in 0..self.partitions.len() {
            for row in std::mem::take(&mut self.ready[key]) {
                let (partition, now) = (&mut self.partitions[key..=key], Horizon::From(row.time));
                let mut found = self.matcher.search(&self.rows, partition, |_| now)?;
                partition[0].push(row.time);
                self.rows.by_key[key].push_back(row);
                match guarded(|| self.matcher.search(&self.rows, partition, |_| now)) {
                    Ok(more) => found.extend(more),
                    Err(error) => {
                        let bad = self.rows.by_key[key].pop_back();
                        let shown =
                            show_row(&self.rows.codec.decode(bad.iter().map(Entry::value))?, 0);
                        out.set_aside(shown, cause(&error))?;
                        partition[0].pop();
                        self.ready[key].extend(bad);
                        self.rows.decoded.take();
                    }
                }
                found.iter_mut().for_each(|found| found.partition = key);
                matches.extend(found);
            }
        }
        matches.extend(self.search_to_watermark()?);
        matches.make_contiguous().sort_by_key(|found| found.partition);
        Ok(matches)
    }

    fn emit(&self, mut matches: VecDeque<Match>, out: &mut Emitter) -> Result<()> {
        while !matches.is_empty() {
            let some = Matcher::next_batch(&mut matches);
            let measure = |start, len| {
                self.matcher.measure(&self.rows, &self.partitions, &some[start..start + len])
            };
            let show = |at: usize| {
                let first = some[at].first_row(&self.partitions);
                Ok(show_row(&self.rows.decode(first.as_slice())?, 0))
            };
            for batch in out.passing(some.len(), measure, show)?.0 {
                let (_, columns, rows) = batch.into_parts();
                out.emit(columns, vec![1; rows])?;
            }
        }
        Ok(())
    }

    /// Brings the ledger up to date, and leaves the notes in it.
    fn end(self, ledger: &mut Ledger, keys: &[&[u8]]) {
        let searches = self.partitions.into_iter().zip(self.rows.by_key);
        for (number, (mut partition, mut rows)) in searches.enumerate() {
            let mut stored = ledger.edit(keys[number]);
            if self.watermark == i64::MAX {
                stored.clear();
                continue;
            }
            let dropped = partition.trim(self.matcher);
            self.ready[number].iter().for_each(|bad| stored.remove(bad));
            rows.drain(..dropped).rev().for_each(|row| stored.remove(&row));
            let (was_passed, was_searched) = self.tagged[number];
            let passed = was_passed.saturating_sub(dropped)..partition.passed();
            let searched = was_searched.saturating_sub(dropped).max(passed.end)..;
            rows.range(passed).for_each(|row| stored.set(row, Cell::tagged(PASSED)));
            rows.range(searched).for_each(|row| stored.set(row, Cell::tagged(SEARCHED)));

            let after = rows.back().map_or(Bound::Unbounded, Bound::Excluded);
            let waiting = stored.range((after, Bound::Unbounded)).next().map(|(row, _)| row.time);
            let due = waiting.into_iter().chain(partition.last_moment(self.matcher)).min();
            stored.wake(due.unwrap_or(LAST_MOMENT));
            if !rows.is_empty() {
                let bytes = size_of::<Note>() + partition.bytes() + rows.len() * size_of::<Entry>();
                stored.leave_note::<Note>((partition, rows), bytes);
            }
        }
    }
}

impl Recognizer {
    fn is_timed(&self) -> bool {
        !self.matcher.shape.order.is_empty()
    }
}

impl Logic for Recognizer {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        vec![Arc::clone(&self.layout)]
    }

    fn prepare(&self, _: usize, chunk: &Chunk) -> Computed<Vec<(usize, Encoded)>> {
        let encoded = self.layout.encode(chunk)?;
        require_times(&encoded.times)?;
        Ok(vec![(0, encoded)])
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        let (ledger, mut keys) = (&mut ledgers[0], Vec::new());
        for change in turn.lane(0) {
            let time = change.time.filter(|_| self.is_timed()).unwrap_or(LAST_MOMENT);
            ledger.edit(change.key).set(&change.entry(time, turn.arrival()), Cell::tagged(WAITING));
            keys.extend((!self.is_timed()).then_some(change.key));
        }
        let due = ledger.take_due(turn.watermark);
        keys.extend(due.iter().map(|key| &**key));
        keys.sort_unstable();
        keys.dedup();

        let mut round = Round::begin(self, ledger, &keys, turn.watermark)?;
        let matches = match guarded(|| round.search_at_once()) {
            Ok(matches) => matches,
            Err(_) => {
                round = Round::begin(self, ledger, &keys, turn.watermark)?;
                round.search_row_by_row(out)?
            }
        };
        round.emit(matches, out)?;
        round.end(ledger, &keys);
        Ok(())
    }
}
