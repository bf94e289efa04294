use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::catalog::Op;
use crate::envelope::Payload;
use crate::table::Outcome;
use crate::writer::Resources;
use crate::{
    Frontier, Staged, StagedChanges, StreamCall, StreamPosition, StreamSpec, TableId, TableSpec,
    TopicId, TopicSpec,
};

/// Changes that take effect in order, and all together or not at all.
#[derive(Default)]
pub struct Commit {
    pub(crate) ops: Vec<Op>,
    pub(crate) resources: Vec<Resources>,
}

/// What a commit was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// Its place among all commits, counted from 1 without gaps.
    pub sequence: u64,
    /// Its time, which is never before that of an earlier commit.
    pub write_time: i64,
    /// For each append in order, the offsets that it got in each partition that it wrote to.
    pub appended: Vec<(TopicId, u32, Range<u64>)>,
    /// For each call to a stream in order, where it left the stream.
    pub streams: Vec<StreamPosition>,
}

impl Commit {
    /// Whether there are no changes yet.
    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    /// Makes a topic. Its id and its name must be free.
    pub fn create_topic(&mut self, topic: TopicId, spec: TopicSpec) {
        let spec = Arc::new(spec);
        self.ops.push(Op::CreateTopic { topic, spec });
    }

    /// Redefines a topic. Its columns can only be added to, its partitions only grow, and sealing is for
    /// good.
    pub fn alter_topic(&mut self, topic: TopicId, spec: TopicSpec) {
        let spec = Arc::new(spec);
        self.ops.push(Op::AlterTopic { topic, spec });
    }

    /// Removes a topic with its rows, holds, producers and write streams.
    pub fn drop_topic(&mut self, topic: TopicId) {
        self.ops.push(Op::DropTopic { topic });
    }

    /// Adds rows to the topic that they were staged for, which must not be sealed.
    pub fn append(&mut self, staged: Staged) {
        self.ops.push(Op::Append {
            topic: staged.topic,
            contents: staged.contents,
            staged_for: Some(staged.spec),
        });
        self.resources.push(staged.resources);
    }

    /// Makes a table. Its id must be free.
    pub fn create_table(&mut self, table: TableId, spec: Arc<TableSpec>) {
        self.ops.push(Op::CreateTable { table, spec, keys: None });
    }

    /// Redefines a table. Only added columns and properties may differ.
    pub fn alter_table(&mut self, table: TableId, spec: TableSpec) {
        self.ops.push(Op::AlterTable { table, spec: Arc::new(spec) });
    }

    /// Removes a table with its rows, holds and write streams.
    pub fn drop_table(&mut self, table: TableId) {
        self.ops.push(Op::DropTable { table });
    }

    /// Makes `table` with the definition and rows that `source` has at this commit. They share
    /// their files.
    pub fn clone_table(&mut self, source: TableId, table: TableId, name: String) {
        self.ops.push(Op::CloneTable { source, table, name });
    }

    /// Removes all the rows that a table or a topic has at this commit. A topic's offsets go on.
    pub fn truncate(&mut self, id: u64) {
        self.ops.push(Op::Truncate { table: id, keys: None });
    }

    /// Makes the changes to the table that they were staged for.
    pub fn write(&mut self, changes: StagedChanges) {
        self.ops.push(Op::Write {
            table: changes.table,
            outcome: Box::new(Outcome { rows: changes.rows(), ..Outcome::default() }),
            contents: changes.contents,
            staged: Some((changes.spec, Arc::new(changes.intent))),
            keys: None,
        });
        self.resources.push(changes.resources);
    }

    /// Has a table keep the changes of the commits after `after`, with their old rows. This
    /// replaces the holder's earlier hold. It cannot reach back to changes that are not kept.
    pub fn hold_table(&mut self, table: TableId, holder: u64, after: u64) {
        self.ops.push(Op::HoldTable { table, holder, after: Some(after) });
    }

    /// Ends a hold, if the table and the hold exist.
    pub fn release_table(&mut self, table: TableId, holder: u64) {
        self.ops.push(Op::HoldTable { table, holder, after: None });
    }

    /// Makes a write stream. Its target must exist.
    pub fn create_stream(&mut self, stream: u64, spec: StreamSpec) {
        self.ops.push(Op::CreateStream { stream, spec: Arc::new(spec) });
    }

    /// Makes a call to a stream, as `writer` if it has opened the stream.
    pub fn call_stream(&mut self, stream: u64, call: StreamCall, writer: Option<u64>) {
        let position = StreamPosition::default();
        self.ops.push(Op::CallStream { stream, position, call: Some((call, writer)) });
    }

    /// Removes a stream, if it exists, with its hidden rows.
    pub fn drop_stream(&mut self, stream: u64) {
        self.ops.push(Op::DropStream { stream });
    }

    /// Sets a catalog record.
    pub fn put(&mut self, key: String, value: Bytes) {
        let value = Payload(value);
        self.ops.push(Op::Put { key, value });
    }

    /// Removes a catalog record, if there is one.
    pub fn delete(&mut self, key: String) {
        self.ops.push(Op::Delete { key });
    }

    /// Adds a record to a journal. `number` must exceed every number that the journal has had,
    /// trimmed or not, which fences a stale writer.
    pub fn journal_append(&mut self, journal: u64, number: u64, record: Bytes) {
        self.ops.push(Op::JournalAppend { journal, number, record: Payload(record) });
    }

    /// Removes a journal's records numbered below `below`.
    pub fn journal_trim(&mut self, journal: u64, below: u64) {
        self.ops.push(Op::JournalTrim { journal, below });
    }

    /// Removes a journal, and forgets its last number.
    pub fn journal_drop(&mut self, journal: u64) {
        self.ops.push(Op::JournalDrop { journal });
    }

    /// Keeps `retention_period` from removing anything at or after `offsets`, where a missing
    /// partition means 0. This replaces the holder's earlier hold.
    pub fn set_hold(&mut self, topic: TopicId, holder: u64, offsets: Vec<u64>) {
        self.ops.push(Op::SetHold { topic, holder, offsets });
    }

    /// Ends a hold, if the topic and the hold exist.
    pub fn release_hold(&mut self, topic: TopicId, holder: u64) {
        self.ops.push(Op::ReleaseHold { topic, holder });
    }

    /// Sets a producer's frontier. The topic may be sealed.
    pub fn set_producer(&mut self, topic: TopicId, producer: u64, frontier: Frontier) {
        self.ops.push(Op::SetProducer { topic, producer, frontier });
    }

    /// Leaves a producer out of the topic's frontier, if the topic and the producer exist.
    pub fn remove_producer(&mut self, topic: TopicId, producer: u64) {
        self.ops.push(Op::RemoveProducer { topic, producer });
    }

    /// Roughly the bytes that this adds to the log.
    pub(crate) fn size(&self) -> u64 {
        self.ops.iter().map(Op::size).sum()
    }
}

impl fmt::Debug for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Commit({} changes)", self.ops.len())
    }
}
