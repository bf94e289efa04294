//! What is committed with each step.

use freshetdb_store::{TableId, TopicId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The version of step records and checkpoints. It also covers all that decides their content:
/// the key hash, the layout of accumulator state and the rules for merging runs.
const FORMAT_VERSION: u32 = 2;
/// The version whose [`Progress`] has no tables, and no `quiet_until` in its clocks.
const WITHOUT_TABLES: u32 = 1;

/// Row counts since a query began. They are exact across restarts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Messages read, and rows that came to or left a followed table.
    pub input_rows: u64,
    /// Rows written, over all outputs.
    pub output_rows: u64,
    /// Rows that came too late for an event-time operator.
    pub late_rows: u64,
    /// Messages and result rows that were quarantined.
    pub rejected_rows: u64,
    /// Processor time of the committed steps.
    pub cpu_nanos: u64,
}

impl Counters {
    /// Moves `rows` from the output to the rejected.
    pub fn reject_output(&mut self, rows: u64) {
        self.output_rows -= rows;
        self.rejected_rows += rows;
    }
}

/// How far one topic has been read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceProgress {
    /// The topic.
    pub topic: TopicId,
    /// The next offset of each partition.
    pub offsets: Vec<u64>,
    /// Each partition's newest write time. Empty until a row is read, and without a watermark.
    pub(crate) last_writes: Vec<i64>,
    /// Whether a commit has been read only in part.
    pub(crate) inside_commit: bool,
    /// Whether all is read and no more is expected.
    pub(crate) ended: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClockProgress {
    /// Each partition's watermark.
    pub partitions: Vec<i64>,
    /// The largest event time that was too far ahead of its write time to count.
    pub skewed_time: Option<i64>,
    pub skewed_rows: u64,
    /// With `WATERMARK_IDLE_ADVANCE`, the time up to which silence has been added to the watermark,
    /// or since when a topic that has given no row is known to be silent.
    #[serde(default)]
    pub quiet_until: Option<i64>,
}

/// How far one table has been followed: the query has the rows that were there at `commit`, as
/// far as their numbers are `below` a bound.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableProgress {
    /// The table.
    pub table: TableId,
    /// The sequence number of a commit.
    pub commit: u64,
    /// 0 before it has taken any row.
    pub below: u64,
}

/// A query's position after a step: everything but its operators' state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The number of the last step; 0 before the first.
    pub step: u64,
    /// One entry for each topic that the query reads.
    pub sources: Vec<SourceProgress>,
    /// Row counts.
    pub counters: Counters,
    /// The least watermark: `i64::MIN` before there is one, `i64::MAX` once the input has ended.
    pub watermark: i64,
    pub(crate) clocks: Vec<ClockProgress>,
    /// One entry for each table that the query follows.
    #[serde(default)]
    pub tables: Vec<TableProgress>,
}

impl Progress {
    /// Whether every input is read to an end that is sealed, or that its writers have finished.
    pub fn has_ended(&self) -> bool {
        self.tables.is_empty() && self.sources.iter().all(|source| source.ended)
    }

    /// The position of a query that will start reading each topic at these offsets.
    pub fn starting_at(starts: impl IntoIterator<Item = (TopicId, Vec<u64>)>) -> Self {
        let source = |(topic, offsets)| SourceProgress {
            topic,
            offsets,
            last_writes: Vec::new(),
            inside_commit: false,
            ended: false,
        };
        Self {
            step: 0,
            sources: starts.into_iter().map(source).collect(),
            counters: Counters::default(),
            watermark: i64::MIN,
            clocks: Vec::new(),
            tables: Vec::new(),
        }
    }
}

/// All that is needed to run a step again with the same effect on state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepRecord {
    /// Where the step left the query. Its input lies between the previous offsets and these.
    pub after: Progress,
    /// What `now()` gave.
    pub(crate) now: i64,
    /// How the input was cut up, which fixes the order in which floats are added.
    pub(crate) morsels: Vec<MorselRecord>,
    /// The commit as of which tables were looked up. It is stored after the rest, and only if
    /// there are any.
    pub tables_at: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MorselRecord {
    pub source: usize,
    /// This many of the source's next messages, in the topic's order.
    pub rows: u64,
    /// Those that were quarantined.
    pub withheld: Vec<u32>,
}

impl StepRecord {
    /// The record as it is stored.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = encode_versioned(&self.after, &(self.now, &self.morsels))?;
        bytes.extend(self.tables_at.into_iter().flat_map(u64::to_le_bytes));
        Ok(bytes)
    }

    /// Reads a stored record.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (after, (now, morsels), rest) = decode_versioned(bytes)?;
        Ok(Self {
            after,
            now,
            morsels,
            tables_at: rest.first_chunk().copied().map(u64::from_le_bytes),
        })
    }
}

/// Step records and checkpoints both begin with a version and a position.
pub(crate) fn encode_versioned(progress: &Progress, rest: &impl Serialize) -> Result<Vec<u8>> {
    Ok(postcard::to_stdvec(&(FORMAT_VERSION, progress, rest))?)
}

/// Reads what [`encode_versioned`] wrote, and returns the bytes after it.
pub(crate) fn decode_versioned<T: DeserializeOwned>(bytes: &[u8]) -> Result<(Progress, T, &[u8])> {
    let (progress, rest) = match postcard::take_from_bytes::<u32>(bytes)? {
        (FORMAT_VERSION, rest) => postcard::take_from_bytes(rest)?,
        (WITHOUT_TABLES, rest) => {
            let ((step, sources, counters, watermark, clocks), rest) =
                postcard::take_from_bytes::<(_, _, _, _, Vec<_>)>(rest)?;
            let clock = |(partitions, skewed_time, skewed_rows)| ClockProgress {
                partitions,
                skewed_time,
                skewed_rows,
                quiet_until: None,
            };
            let clocks = clocks.into_iter().map(clock).collect();
            (Progress { step, sources, counters, watermark, clocks, tables: Vec::new() }, rest)
        }
        (version, _) => {
            return Err(Error::IncompatibleState(format!(
                "it has format version {version}, and this release reads up to version {FORMAT_VERSION}"
            )));
        }
    };
    let (value, rest) = postcard::take_from_bytes(rest)?;
    Ok((progress, value, rest))
}
