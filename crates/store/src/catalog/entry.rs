//! What the log stores. The order of variants and fields here is part of the stored format.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::envelope::Payload;
use crate::table::{self, Intent, Keys, Outcome};
use crate::topic::{Content, Cut, Piece};
use crate::{
    Frontier, StreamCall, StreamPosition, StreamSpec, TableId, TableSpec, TopicId, TopicSpec,
};

/// Generic so that it can be written from a reference.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry<C = CommitEntry, U = Upkeep> {
    Commit(C),
    Upkeep(U),
}

/// A commit that passed validation.
#[derive(Serialize, Deserialize)]
pub(crate) struct CommitEntry {
    pub sequence: u64,
    pub write_time: i64,
    /// No id from here on had been handed out.
    pub next_id: u64,
    pub ops: Vec<Op>,
}

/// One change of a commit; see the methods of [`Commit`](crate::Commit).
#[derive(Serialize, Deserialize)]
pub(crate) enum Op {
    CreateTopic {
        topic: TopicId,
        spec: Arc<TopicSpec>,
    },
    AlterTopic {
        topic: TopicId,
        spec: Arc<TopicSpec>,
    },
    DropTopic {
        topic: TopicId,
    },
    Append {
        topic: TopicId,
        contents: Vec<Content>,
        /// Only validation needs this.
        #[serde(skip)]
        staged_for: Option<Arc<TopicSpec>>,
    },
    Put {
        key: String,
        value: Payload,
    },
    Delete {
        key: String,
    },
    JournalAppend {
        journal: u64,
        number: u64,
        record: Payload,
    },
    JournalTrim {
        journal: u64,
        below: u64,
    },
    JournalDrop {
        journal: u64,
    },
    SetHold {
        topic: TopicId,
        holder: u64,
        offsets: Vec<u64>,
    },
    ReleaseHold {
        topic: TopicId,
        holder: u64,
    },
    SetProducer {
        topic: TopicId,
        producer: u64,
        frontier: Frontier,
    },
    RemoveProducer {
        topic: TopicId,
        producer: u64,
    },
    CreateTable {
        table: TableId,
        spec: Arc<TableSpec>,
        /// This and the like are set by validation. In recovery the index is left unloaded.
        #[serde(skip)]
        keys: Option<Keys>,
    },
    AlterTable {
        table: TableId,
        spec: Arc<TableSpec>,
    },
    DropTable {
        table: TableId,
    },
    CloneTable {
        source: TableId,
        table: TableId,
        name: String,
    },
    Truncate {
        table: TableId,
        #[serde(skip)]
        keys: Option<Keys>,
    },
    Write {
        table: TableId,
        contents: Vec<table::Content>,
        /// Validation completes it from `staged`.
        outcome: Box<Outcome>,
        #[serde(skip)]
        staged: Option<(Arc<TableSpec>, Arc<Intent>)>,
        #[serde(skip)]
        keys: Option<Keys>,
    },
    HoldTable {
        table: TableId,
        holder: u64,
        after: Option<u64>,
    },
    CreateStream {
        stream: u64,
        spec: Arc<StreamSpec>,
    },
    CallStream {
        stream: u64,
        /// Validation works it out from `call` and its writer.
        position: StreamPosition,
        #[serde(skip)]
        call: Option<(StreamCall, Option<u64>)>,
    },
    DropStream {
        stream: u64,
    },
}

impl Op {
    /// Roughly the bytes that this adds to the log.
    pub fn size(&self) -> u64 {
        let variable = match self {
            Self::Append { contents, .. } => {
                let size = |content: &Content| {
                    content.body.tail_bytes() as usize + 64 + 16 * content.rows.len()
                };
                contents.iter().map(size).sum()
            }
            Self::Put { key, value } => key.len() + value.0.len(),
            Self::Delete { key } => key.len(),
            Self::JournalAppend { record, .. } => record.0.len(),
            Self::SetHold { offsets, .. } => 8 * offsets.len(),
            Self::CreateTopic { spec, .. } | Self::AlterTopic { spec, .. } => {
                let properties = spec.properties.iter();
                let text: usize = properties.map(|(key, value)| key.len() + value.len()).sum();
                spec.name.len() + spec.schema.fields().size() + text
            }
            Self::Write { contents, staged, .. } => {
                let removed = staged.as_ref().map_or(0, |(_, intent)| intent.removed.len() / 8);
                (contents.iter().map(table::Content::log_bytes).sum::<u64>() + removed) as usize
            }
            _ => 0,
        };
        32 + variable as u64
    }

    /// The id that this brings into use, if any.
    pub fn introduced_id(&self) -> Option<u64> {
        match *self {
            Self::CreateTopic { topic: id, .. }
            | Self::JournalAppend { journal: id, .. }
            | Self::SetHold { holder: id, .. }
            | Self::SetProducer { producer: id, .. }
            | Self::CreateTable { table: id, .. }
            | Self::CloneTable { table: id, .. }
            | Self::HoldTable { holder: id, .. }
            | Self::CreateStream { stream: id, .. } => Some(id),
            _ => None,
        }
    }
}

/// A change that the store makes by itself. It takes no sequence number.
///
/// It was planned on a snapshot, so it does nothing if a commit has since taken away its grounds.
#[derive(Serialize, Deserialize)]
pub(crate) enum Upkeep {
    /// The store was opened.
    BeginEpoch,
    /// A new segment takes over a run of extents.
    Replace { topic: TopicId, created: u64, piece: Box<Piece> },
    /// Retention removes the oldest extents.
    Trim { topic: TopicId, created: u64, rule: Retention, cut: Cut },
    /// A new file, or none, takes over a run of a table's parts.
    ReplaceParts { table: TableId, span: Range<u64>, file: Option<table::Content> },
    /// A stream has outlived its time to live.
    ExpireStream { stream: u64, last_call: i64 },
}

/// The setting under which a trim was planned.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Retention {
    Period(Duration),
    Bytes(u64),
}
