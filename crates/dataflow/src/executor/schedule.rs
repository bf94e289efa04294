//! Chooses what a step reads, and cuts it into morsels.

use std::collections::VecDeque;
use std::sync::Arc;

use freshetdb_store::{Budget, Extent, Topic};

use crate::Dataflow;
use crate::error::{Error, Result};
use crate::plan::Operator;
use crate::plan::Source;
use crate::progress::{MorselRecord, Progress};

const STEP_BYTES: u64 = 32 << 20;
const STEP_ROWS: u64 = 1 << 20;
const STEP_MORSELS: usize = 512;
const MORSEL_BYTES: u64 = 2 << 20;
const MORSEL_ROWS: u64 = 8192;
/// A morsel this large ends with its stored block, so that reading it copies nothing.
const WHOLE_BLOCK_BYTES: u64 = 64 << 10;
/// The most rows that a morsel may become when rows are copied into windows.
const MORSEL_COPIES: u64 = 1 << 18;

const ONE_EXTENT: Budget = Budget { rows: 1, bytes: 1 };

/// Consecutive messages of one source, which one worker takes through the stateless operators.
#[derive(Debug)]
pub(super) struct Morsel {
    pub source: usize,
    pub extents: Vec<Extent>,
    /// Whether the last extent is the last of its commit.
    pub ends_commit: bool,
    /// The messages to leave out, when a step is replayed.
    pub withheld: Vec<u32>,
}

impl Morsel {
    pub(super) fn rows(&self) -> u64 {
        self.extents.iter().map(Extent::rows).sum()
    }

    /// Keeps the first `rows` messages.
    pub(super) fn truncate(&mut self, rows: u64) {
        let mut rest = VecDeque::from(std::mem::take(&mut self.extents));
        self.extents = take_rows(&mut rest, rows);
        if let Some(next) = rest.front() {
            self.ends_commit = self.extents.last().is_some_and(|last| last.commit != next.commit);
        }
    }
}

/// The extent that follows `offsets`, if there is one.
pub(super) fn peek(topic: &Topic, offsets: &[u64]) -> Result<Option<Extent>> {
    Ok(topic.extents(offsets, ONE_EXTENT)?.into_iter().next())
}

/// Takes up to `rows` messages from the front, cutting an extent if it has to.
fn take_rows(extents: &mut VecDeque<Extent>, mut rows: u64) -> Vec<Extent> {
    let mut taken = Vec::new();
    while rows > 0
        && let Some(mut extent) = extents.pop_front()
    {
        if extent.rows() > rows {
            let (cut, bytes) = (extent.offsets.start + rows, extent.bytes * rows / extent.rows());
            extents.push_front(Extent {
                offsets: cut..extent.offsets.end,
                bytes: extent.bytes - bytes,
                starts_block: false,
                ..extent.clone()
            });
            (extent.offsets.end, extent.bytes) = (cut, bytes);
        }
        rows -= extent.rows();
        taken.push(extent);
    }
    taken
}

/// The unread extents of one source that a step may use.
struct Backlog {
    source: usize,
    extents: VecDeque<Extent>,
    /// The commit of the extent after those.
    following: Option<u64>,
}

impl Backlog {
    fn fetch(source: usize, topic: &Topic, progress: &Progress, budget: Budget) -> Result<Self> {
        let mut offsets = progress.sources[source].offsets.clone();
        let extents = topic.extents(&offsets, budget)?;
        offsets.resize(topic.spec().partitions as usize, 0);
        extents.iter().for_each(|extent| offsets[extent.partition as usize] = extent.offsets.end);
        let following =
            if extents.is_empty() { None } else { peek(topic, &offsets)?.map(|next| next.commit) };
        Ok(Self { source, extents: extents.into(), following })
    }

    fn next_commit(&self) -> Option<u64> {
        self.extents.front().map(|extent| extent.commit).or(self.following)
    }

    fn morsel(&mut self, rows: u64) -> Morsel {
        let extents = take_rows(&mut self.extents, rows);
        let ends_commit = extents.last().map(|last| last.commit) != self.next_commit();
        Morsel { source: self.source, extents, ends_commit, withheld: Vec::new() }
    }

    /// How many of the next messages make a good morsel, going no further than `last_commit`.
    /// `row_bytes` is as [`bytes_per_row`] gives it.
    fn morsel_rows(&self, last_commit: u64, mut max_rows: u64, row_bytes: Option<u64>) -> u64 {
        let (mut rows, mut bytes, mut max_bytes) = (0, 0, MORSEL_BYTES);
        if let (Some(row_bytes), Some(first)) = (row_bytes, self.extents.front()) {
            max_bytes = max_rows * row_bytes;
            if first.bytes > max_bytes {
                max_rows = max_rows.min(first.rows() * max_bytes / first.bytes).max(1);
            }
        }
        for extent in self.extents.iter().take_while(|extent| extent.commit <= last_commit) {
            let full = rows + extent.rows() > max_rows || bytes + extent.bytes > max_bytes;
            if rows > 0 && (full || extent.starts_block && bytes >= WHOLE_BLOCK_BYTES) {
                break;
            }
            (rows, bytes) = (rows + extent.rows(), bytes + extent.bytes);
        }
        rows.min(max_rows)
    }
}

/// The input of the next step: a prefix of what is unread, in commit order.
pub(super) fn next_morsels(
    flow: &Dataflow,
    topics: &[Arc<Topic>],
    progress: &Progress,
) -> Result<Vec<Morsel>> {
    let copies = flow.pipelines.iter().map(|pipeline| pipeline.copies).max().unwrap_or(1);
    let mut backlogs = Vec::new();
    for (index, (source, topic)) in flow.sources.iter().zip(topics).enumerate() {
        // Only the columns in use are read, so a narrow read can take more rows.
        let narrowing =
            (topic.spec().schema.fields().len() / source.stored_columns.len().max(1)) as u64;
        let share = copies * topics.len() as u64;
        let bytes = bytes_per_row(source).map_or(u64::MAX, |row_bytes| STEP_ROWS * row_bytes);
        let budget = Budget {
            rows: (STEP_ROWS / share).max(1),
            bytes: (bytes.min(STEP_BYTES * narrowing) / share).max(1),
        };
        backlogs.push(Backlog::fetch(index, topic, progress, budget)?);
    }
    backlogs.retain(|backlog| backlog.next_commit().is_some());
    if backlogs.len() > 1 && interleaving_is_free(flow, topics) {
        // Reading the source that is furthest behind keeps the fewest windows open.
        let watermark = |backlog: &Backlog| {
            let clocks = flow
                .clocks
                .iter()
                .zip(&progress.clocks)
                .filter(|(clock, _)| clock.source == backlog.source);
            clocks.map(|(_, clock)| clock.watermark()).min()
        };
        backlogs.sort_by_key(watermark);
        backlogs.truncate(1);
    }

    let mut morsels = Vec::new();
    while morsels.len() < STEP_MORSELS {
        backlogs.retain(|backlog| backlog.next_commit().is_some());
        backlogs.sort_by_key(|backlog| (backlog.next_commit(), backlog.source));
        let Some((first, others)) =
            backlogs.split_first_mut().filter(|(first, _)| !first.extents.is_empty())
        else {
            break;
        };
        // Within one commit, sources go in order.
        let yields_at =
            |other: &Backlog| Some(other.next_commit()? - u64::from(other.source < first.source));
        let last_commit = others.iter().filter_map(yields_at).min().unwrap_or(u64::MAX);
        let row_bytes = bytes_per_row(&flow.sources[first.source]);
        let rows =
            first.morsel_rows(last_commit, MORSEL_ROWS.min(MORSEL_COPIES / copies), row_bytes);
        morsels.push(first.morsel(rows));
    }
    Ok(morsels)
}

/// Where a message may hold any number of rows, limits on rows are kept by way of bytes.
fn bytes_per_row(source: &Source) -> Option<u64> {
    source.readers.iter().filter_map(|reader| reader.decoding().bytes_per_row()).min()
}

/// Whether results are the same however the sources take turns: no partition can go idle, and no
/// operator looks at the order between them.
fn interleaving_is_free(flow: &Dataflow, topics: &[Arc<Topic>]) -> bool {
    flow.is_stateful()
        && topics.iter().all(|topic| topic.spec().partitions == 1)
        && (0..topics.len()).all(|source| flow.clocks.iter().any(|clock| clock.source == source))
        && flow.operators.iter().all(|operator| match operator {
            Operator::Window(window) => {
                window.functions.iter().all(|function| function.ignores_order())
            }
            Operator::Keyed(keyed) => keyed.traits.ignores_order,
        })
}

/// The morsels of a recorded step.
pub(super) fn recorded_morsels(
    records: &[MorselRecord],
    topics: &[Arc<Topic>],
    progress: &Progress,
) -> Result<Vec<Morsel>> {
    let mut backlogs = Vec::new();
    for (source, topic) in topics.iter().enumerate() {
        let rows =
            records.iter().filter(|record| record.source == source).map(|record| record.rows).sum();
        backlogs.push(
            (rows > 0)
                .then(|| Backlog::fetch(source, topic, progress, Budget { rows, bytes: u64::MAX }))
                .transpose()?,
        );
    }
    let morsel = |record: &MorselRecord| {
        let morsel = backlogs.get_mut(record.source)?.as_mut()?.morsel(record.rows);
        (morsel.rows() == record.rows)
            .then(|| Morsel { withheld: record.withheld.clone(), ..morsel })
    };
    let morsels: Option<_> = records.iter().map(morsel).collect();
    morsels.ok_or_else(|| {
        Error::IncompatibleState("a recorded step read rows that its topic does not have".into())
    })
}
