//! Everything that the log determines, as of its last durable entry.

mod apply;
mod apply_tables;
mod entry;
mod snapshot;
mod validate;
mod validate_tables;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub(crate) use self::apply::Effects;
pub(crate) use self::entry::{CommitEntry, Entry, Op, Retention, Upkeep};
pub(crate) use self::snapshot::Snapshot;
pub(crate) use self::validate::Validator;
use crate::envelope::Payload;
use crate::segment::{SegmentId, Segments};
use crate::spec::folded;
use crate::{Frontier, Stream, Table, TableId, Topic, TopicId};

pub(crate) struct Catalog {
    pub counters: Counters,
    pub topics: BTreeMap<TopicId, TopicState>,
    pub tables: BTreeMap<TableId, TableState>,
    pub streams: BTreeMap<u64, Stream>,
    pub records: BTreeMap<String, Payload>,
    pub journals: BTreeMap<u64, Journal>,
    /// The sum over all topics and tables.
    pub tail_bytes: u64,
    /// Topics by folded name.
    names: HashMap<String, TopicId>,
    table_names: HashMap<String, TableId>,
    stream_names: HashMap<String, u64>,
    segments: Arc<Segments>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Counters {
    /// Of the newest commit.
    pub sequence: u64,
    /// Of the newest commit.
    pub write_time: i64,
    pub next_id: u64,
    /// How many times the store has been opened.
    pub epoch: u64,
}

pub(crate) struct TopicState {
    pub topic: Arc<Topic>,
    pub holds: BTreeMap<u64, Vec<u64>>,
    pub producers: BTreeMap<u64, Frontier>,
    /// Absent once the store has closed.
    pub watchers: Option<watch::Sender<()>>,
}

impl TopicState {
    fn new(topic: Topic) -> Self {
        Self {
            topic: Arc::new(topic),
            holds: BTreeMap::new(),
            producers: BTreeMap::new(),
            watchers: Some(watch::Sender::new(())),
        }
    }

    /// For each partition, the least offset that is held, or `u64::MAX`.
    pub fn held_from(&self) -> Vec<u64> {
        let least = |partition| {
            let offsets = self.holds.values();
            let offsets = offsets.map(|hold| hold.get(partition).copied().unwrap_or(0));
            offsets.min().unwrap_or(u64::MAX)
        };
        let partitions = self.topic.spec().partitions as usize;
        (0..partitions).map(least).collect()
    }
}

pub(crate) struct TableState {
    pub table: Arc<Table>,
    /// Absent once the store has closed.
    pub watchers: Option<watch::Sender<()>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Journal {
    /// The highest number so far, which outlives trimming.
    pub last: u64,
    pub records: VecDeque<(u64, Payload)>,
}

impl Catalog {
    pub fn new(segments: Arc<Segments>) -> Self {
        Self {
            counters: Counters { sequence: 0, write_time: i64::MIN, next_id: 1, epoch: 0 },
            topics: BTreeMap::new(),
            tables: BTreeMap::new(),
            streams: BTreeMap::new(),
            records: BTreeMap::new(),
            journals: BTreeMap::new(),
            tail_bytes: 0,
            names: HashMap::new(),
            table_names: HashMap::new(),
            stream_names: HashMap::new(),
            segments,
        }
    }

    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id).map(|state| &state.topic)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic(*self.names.get(&folded(name))?)
    }

    pub fn table(&self, id: TableId) -> Option<&Arc<Table>> {
        self.tables.get(&id).map(|state| &state.table)
    }

    pub fn table_named(&self, name: &str) -> Option<&Arc<Table>> {
        self.table(*self.table_names.get(&folded(name))?)
    }

    pub fn stream_named(&self, name: &str) -> Option<&Stream> {
        self.streams.get(self.stream_names.get(&folded(name))?)
    }

    /// Those of the topic or table with this id.
    pub fn watchers(&self, id: u64) -> Option<&watch::Sender<()>> {
        let of_topic = self.topics.get(&id).map(|state| &state.watchers);
        of_topic.or(self.tables.get(&id).map(|state| &state.watchers))?.as_ref()
    }

    pub fn take_watchers(&mut self) -> Vec<watch::Sender<()>> {
        let of_topics = self.topics.values_mut().map(|state| &mut state.watchers);
        let of_tables = self.tables.values_mut().map(|state| &mut state.watchers);
        of_topics.chain(of_tables).filter_map(Option::take).collect()
    }

    pub fn live_segments(&self) -> HashSet<SegmentId> {
        let pieces = self.topics.values().flat_map(|state| state.topic.pieces());
        let segments = pieces.filter_map(|piece| piece.segment().map(|segment| segment.id));
        let parts = self.tables.values().flat_map(|state| &state.table.parts);
        segments.chain(parts.filter_map(|part| Some(part.file()?.stored.id))).collect()
    }

    fn insert(&mut self, state: TopicState) {
        let topic = &state.topic;
        self.tail_bytes += topic.tail_bytes;
        self.names.insert(folded(&topic.spec().name), topic.id());
        self.topics.insert(topic.id(), state);
    }
}
