//! Applying durable entries. The same code runs after a sync and in recovery. It fails only if
//! rows that it has verified cannot be decoded.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::watch;

use super::{Catalog, CommitEntry, Entry, Op, Retention, TopicState, Upkeep};
use crate::spec::folded;
use crate::topic::{Content, Cut, Stamp};
use crate::{Frontier, Receipt, Result, Topic, TopicId};

/// What remains to be done for applied entries once the locks are released.
#[derive(Default)]
pub(crate) struct Effects {
    /// The watchers to wake.
    pub changed: BTreeMap<(TopicId, u64), watch::Sender<()>>,
    /// The time at which rows or a stream next expire may have moved.
    pub expiry_moved: bool,
}

impl Effects {
    fn wake_watchers(&mut self, state: &TopicState) {
        let head = &state.topic.head;
        if let Some(watchers) = &state.watchers {
            (self.changed.entry((head.id, head.created))).or_insert_with(|| watchers.clone());
        }
    }

    fn reconsider_expiry(&mut self, state: &TopicState) {
        self.expiry_moved |= state.topic.spec().retention_period.is_some();
    }
}

impl Catalog {
    pub fn replay(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Commit(commit) => self.apply(commit, &mut Effects::default()).map(drop),
            Entry::Upkeep(upkeep) => self.apply_upkeep(upkeep),
        }
    }

    pub fn apply(&mut self, commit: CommitEntry, effects: &mut Effects) -> Result<Receipt> {
        self.counters.sequence = commit.sequence;
        self.counters.write_time = commit.write_time;
        self.counters.next_id = commit.next_id;
        let (sequence, write_time) = (commit.sequence, commit.write_time);
        let mut receipt =
            Receipt { sequence, write_time, appended: Vec::new(), streams: Vec::new() };
        let mut new_producers = BTreeSet::new();
        for op in commit.ops {
            if let Op::SetProducer { topic, .. } | Op::RemoveProducer { topic, .. } = op {
                new_producers.insert(topic);
            }
            if let Some(op) = self.apply_table_op(op, &mut receipt, effects)? {
                self.apply_op(op, &mut receipt, effects);
            }
        }
        // Last, so that the commit's extents carry the frontier from before it.
        for topic in new_producers {
            self.update_frontier(topic, effects);
        }
        Ok(receipt)
    }

    /// Gives `None` if the op names something that does not exist, and so does nothing.
    fn apply_op(&mut self, op: Op, receipt: &mut Receipt, effects: &mut Effects) -> Option<()> {
        match op {
            Op::CreateTopic { topic, spec } => {
                let (created, segments) = (self.counters.sequence, self.segments.clone());
                let topic = Topic::create(topic, created, spec, segments);
                self.insert(TopicState::new(topic));
            }
            Op::AlterTopic { topic, spec } => {
                let state = self.topics.get_mut(&topic)?;
                self.names.remove(&folded(&state.topic.spec().name));
                self.names.insert(folded(&spec.name), topic);
                Arc::make_mut(&mut state.topic).alter(spec);
                effects.wake_watchers(state);
                effects.reconsider_expiry(state);
            }
            Op::DropTopic { topic } => {
                let state = self.topics.remove(&topic)?;
                self.names.remove(&folded(&state.topic.spec().name));
                self.tail_bytes -= state.topic.tail_bytes;
                state.topic.retire();
                self.drop_streams_on(topic, effects);
                effects.wake_watchers(&state);
            }
            Op::Append { topic, contents, .. } => {
                let spans = self.append(topic, contents, effects)?.into_iter();
                receipt
                    .appended
                    .extend(spans.map(|(partition, offsets)| (topic, partition, offsets)));
            }
            Op::Put { key, value } => drop(self.records.insert(key, value)),
            Op::Delete { key } => drop(self.records.remove(&key)),
            Op::JournalAppend { journal, number, record } => {
                let journal = self.journals.entry(journal).or_default();
                journal.last = number;
                journal.records.push_back((number, record));
            }
            Op::JournalTrim { journal, below } => {
                let records = &mut self.journals.get_mut(&journal)?.records;
                records.drain(..records.partition_point(|(number, _)| *number < below));
            }
            Op::JournalDrop { journal } => drop(self.journals.remove(&journal)),
            Op::SetHold { topic, holder, offsets } => {
                let state = self.topics.get_mut(&topic)?;
                state.holds.insert(holder, offsets);
                effects.reconsider_expiry(state);
            }
            Op::ReleaseHold { topic, holder } => {
                let state = self.topics.get_mut(&topic)?;
                state.holds.remove(&holder);
                effects.reconsider_expiry(state);
            }
            Op::SetProducer { topic, producer, frontier } => {
                let state = self.topics.get_mut(&topic)?;
                state.producers.insert(producer, frontier);
            }
            Op::RemoveProducer { topic, producer } => {
                self.topics.get_mut(&topic)?.producers.remove(&producer);
            }
            Op::Truncate { table: topic, .. } => {
                effects.wake_watchers(self.topics.get(&topic)?);
                self.reshape(topic, Topic::truncate);
            }
            _ => {}
        }
        Some(())
    }

    fn append(
        &mut self,
        topic: TopicId,
        contents: Vec<Content>,
        effects: &mut Effects,
    ) -> Option<BTreeMap<u32, Range<u64>>> {
        let state = (self.topics.get_mut(&topic)).filter(|_| !contents.is_empty())?;
        effects.wake_watchers(state);
        if state.topic.head.extents.is_empty() {
            effects.reconsider_expiry(state);
        }
        let topic = Arc::make_mut(&mut state.topic);
        let stamp = Stamp {
            commit: self.counters.sequence,
            write_time: self.counters.write_time,
            frontier: topic.frontier(),
        };
        let mut spans = BTreeMap::new();
        for content in contents {
            self.tail_bytes += content.body.tail_bytes();
            for (partition, offsets) in topic.append(content, stamp.clone()) {
                spans.entry(partition).or_insert(offsets.clone()).end = offsets.end;
            }
        }
        Some(spans)
    }

    fn update_frontier(&mut self, topic: TopicId, effects: &mut Effects) {
        let Some(state) = self.topics.get_mut(&topic) else {
            return;
        };
        let frontier = Frontier::meet(state.producers.values());
        if frontier != *state.topic.head.frontier {
            Arc::make_mut(&mut state.topic).head.frontier = Arc::new(frontier);
            effects.wake_watchers(state);
        }
    }

    pub fn apply_upkeep(&mut self, upkeep: Upkeep) -> Result<()> {
        match upkeep {
            Upkeep::BeginEpoch => self.counters.epoch += 1,
            Upkeep::Replace { topic, created, piece } => match self.incarnation(topic, created) {
                Some(state) if state.topic.head.extents.start < piece.extents.end => {
                    self.reshape(topic, |topic| topic.replace(*piece))
                }
                _ => piece.retire(&self.segments),
            },
            Upkeep::Trim { topic, created, rule, cut } => {
                let state = self.incarnation(topic, created);
                if state.is_some_and(|state| still_allows(state, rule, &cut)) {
                    self.reshape(topic, |topic| topic.trim(cut));
                }
            }
            Upkeep::ReplaceParts { table, span, file } => self.replace_parts(table, span, file)?,
            Upkeep::ExpireStream { stream, last_call } => {
                if self
                    .streams
                    .get(&stream)
                    .is_some_and(|found| found.position.last_call == last_call)
                {
                    self.drop_stream(stream, &mut Effects::default());
                }
            }
        }
        Ok(())
    }

    /// The topic, unless it was dropped since, even if its id is in use again.
    fn incarnation(&self, topic: TopicId, created: u64) -> Option<&TopicState> {
        (self.topics.get(&topic)).filter(|state| state.topic.head.created == created)
    }

    fn reshape(&mut self, topic: TopicId, change: impl FnOnce(&mut Topic)) {
        if let Some(state) = self.topics.get_mut(&topic) {
            self.tail_bytes -= state.topic.tail_bytes;
            change(Arc::make_mut(&mut state.topic));
            self.tail_bytes += state.topic.tail_bytes;
        }
    }
}

fn still_allows(state: &TopicState, rule: Retention, cut: &Cut) -> bool {
    let spec = state.topic.spec();
    match rule {
        _ if cut.first_extent <= state.topic.head.extents.start => false,
        Retention::Bytes(cap) => spec.retention_bytes == Some(cap),
        Retention::Period(period) => {
            let moves = (state.topic.head.start_offsets.iter()).zip(&cut.start_offsets);
            let mut moves = moves.zip(state.held_from());
            spec.retention_period == Some(period)
                && moves.all(|((old, new), held)| new == old || *new <= held)
        }
    }
}
