use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

const CHUNK_BITS: u32 = 16;
const CHUNK_ROWS: u64 = 1 << CHUNK_BITS;

/// A set of row numbers.
///
/// Clones share the chunks that neither has changed, so a change copies little, and comparing two
/// versions of one set costs in proportion to what differs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowSet {
    /// None is empty.
    chunks: BTreeMap<u64, Arc<RoaringBitmap>>,
}

fn split(row: u64) -> (u64, u32) {
    (row >> CHUNK_BITS, (row % CHUNK_ROWS) as u32)
}

/// The part of `rows` that lies in a chunk.
fn clip(rows: &Range<u64>, chunk: u64) -> Range<u32> {
    let within = |row: u64| row.saturating_sub(chunk << CHUNK_BITS).min(CHUNK_ROWS) as u32;
    within(rows.start)..within(rows.end)
}

fn chunks_of(rows: &Range<u64>) -> Range<u64> {
    match rows.is_empty() {
        true => 0..0,
        false => rows.start >> CHUNK_BITS..rows.end.div_ceil(CHUNK_ROWS),
    }
}

impl RowSet {
    /// The number of rows.
    pub fn len(&self) -> u64 {
        self.chunks.values().map(|chunk| chunk.len()).sum()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// Whether `row` is in the set.
    pub fn contains(&self, row: u64) -> bool {
        let (chunk, low) = split(row);
        self.chunks.get(&chunk).is_some_and(|chunk| chunk.contains(low))
    }

    /// Adds a row, and returns whether it is new.
    pub fn insert(&mut self, row: u64) -> bool {
        let (chunk, low) = split(row);
        Arc::make_mut(self.chunks.entry(chunk).or_default()).insert(low)
    }

    /// The rows, ascending.
    pub fn iter(&self) -> impl Iterator<Item = u64> + '_ {
        self.chunks.iter().flat_map(|(high, chunk)| {
            chunk.iter().map(move |low| high << CHUNK_BITS | u64::from(low))
        })
    }

    /// The rows that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        Self::of_chunks(self.chunks.iter().filter_map(
            |(high, chunk)| match other.chunks.get(high) {
                None => Some((*high, chunk.clone())),
                Some(theirs) if Arc::ptr_eq(chunk, theirs) => None,
                Some(theirs) => Some((*high, Arc::new(&**chunk - &**theirs))),
            },
        ))
    }

    /// The rows that `other` has too. It takes time for each chunk of `self`, not of `other`.
    pub(crate) fn among(&self, other: &Self) -> Self {
        Self::of_chunks(self.chunks.iter().filter_map(|(high, chunk)| {
            Some((*high, Arc::new(&**chunk & &**other.chunks.get(high)?)))
        }))
    }

    /// The rows that lie in `rows`.
    pub fn within(&self, rows: Range<u64>) -> Self {
        let span = self.span();
        Self::from(rows.start.max(span.start)..rows.end.min(span.end)).among(self)
    }

    /// From the first row to just after the last.
    pub fn span(&self) -> Range<u64> {
        let row = |high: &u64, low: Option<u32>| Some(high << CHUNK_BITS | u64::from(low?));
        let first = self.chunks.first_key_value().and_then(|(high, chunk)| row(high, chunk.min()));
        let last = self.chunks.last_key_value().and_then(|(high, chunk)| row(high, chunk.max()));
        first.zip(last).map_or(0..0, |(first, last)| first..last + 1)
    }

    pub(crate) fn count_within(&self, rows: &Range<u64>) -> u64 {
        let chunks = self.chunks.range(chunks_of(rows));
        chunks.map(|(high, chunk)| chunk.range_cardinality(clip(rows, *high))).sum()
    }

    pub(crate) fn insert_range(&mut self, rows: Range<u64>) {
        for high in chunks_of(&rows) {
            let (chunk, low) =
                (Arc::make_mut(self.chunks.entry(high).or_default()), clip(&rows, high));
            let fills = u64::from(low.end) == CHUNK_ROWS;
            chunk.insert_range(low);
            if fills {
                chunk.optimize();
            }
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (high, theirs) in &other.chunks {
            *Arc::make_mut(self.chunks.entry(*high).or_default()) |= &**theirs;
        }
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        for (high, theirs) in &other.chunks {
            let Some(chunk) = self.chunks.get_mut(high) else { continue };
            let chunk = Arc::make_mut(chunk);
            // Each hole in a run would move the runs after it.
            chunk.remove_run_compression();
            *chunk -= &**theirs;
            if chunk.is_empty() {
                self.chunks.remove(high);
            }
        }
    }

    /// The same rows, numbered `by` higher.
    pub(crate) fn shifted(self, by: u64) -> Self {
        let span = self.span();
        match self.len() == span.end - span.start {
            true => Self::from(span.start + by..span.end + by),
            false if by == 0 => self,
            false => self.iter().map(|row| row + by).collect(),
        }
    }

    fn of_chunks(chunks: impl Iterator<Item = (u64, Arc<RoaringBitmap>)>) -> Self {
        Self { chunks: chunks.filter(|(_, chunk)| !chunk.is_empty()).collect() }
    }
}

impl From<Range<u64>> for RowSet {
    fn from(rows: Range<u64>) -> Self {
        let mut set = Self::default();
        set.insert_range(rows);
        set
    }
}

impl FromIterator<u64> for RowSet {
    fn from_iter<I: IntoIterator<Item = u64>>(rows: I) -> Self {
        let mut rows: Vec<_> = rows.into_iter().collect();
        rows.sort_unstable();
        let chunks = rows.chunk_by(|left, right| split(*left).0 == split(*right).0).map(|rows| {
            let mut chunk: RoaringBitmap = rows.iter().map(|row| split(*row).1).collect();
            chunk.optimize();
            (split(rows[0]).0, Arc::new(chunk))
        });
        Self::of_chunks(chunks)
    }
}
