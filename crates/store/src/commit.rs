use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::catalog::Op;
use crate::envelope::Payload;
use crate::writer::Resources;
use crate::{Frontier, Staged, TopicId, TopicSpec};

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

    /// Redefines a topic. Its columns cannot change, its partitions only grow, and sealing is for
    /// good.
    pub fn alter_topic(&mut self, topic: TopicId, spec: TopicSpec) {
        let spec = Arc::new(spec);
        self.ops.push(Op::AlterTopic { topic, spec });
    }

    /// Removes a topic with its rows, holds and producers.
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
