//! Checking a group of commits before any of them is durable or applied.

use std::collections::HashMap;
use std::sync::Arc;

use super::validate_tables::Draft;
use super::{Catalog, Op};
use crate::spec::folded;
use crate::table::Applied;
use crate::{Error, Result, Stream, TableId, TopicId, TopicSpec};

/// The changes on which the validity of later ones depends. `None` stands for a removal.
#[derive(Default)]
pub(super) struct Overlay {
    topics: HashMap<TopicId, Option<Arc<TopicSpec>>>,
    names: HashMap<String, Option<TopicId>>,
    journals: HashMap<u64, Option<u64>>,
    pub tables: HashMap<TableId, Option<Draft>>,
    pub streams: HashMap<u64, Option<Stream>>,
}

/// Sees the catalog as it will be after the commits accepted so far.
pub(crate) struct Validator<'a> {
    pub(super) catalog: &'a Catalog,
    /// The time that the commits will have.
    pub(super) now: i64,
    pub(super) accepted: Overlay,
    pub(super) current: Overlay,
    /// What the current commit has done to key indexes.
    pub(super) applied: Vec<Applied>,
}

impl<'a> Validator<'a> {
    pub fn new(catalog: &'a Catalog, now: i64) -> Self {
        Self {
            catalog,
            now,
            accepted: Overlay::default(),
            current: Overlay::default(),
            applied: Vec::new(),
        }
    }

    /// Checks the next commit. Later ones see it only after [`accept`](Self::accept).
    pub fn check(&mut self, ops: &mut [Op]) -> Result<()> {
        self.reject();
        ops.iter_mut().try_for_each(|op| self.check_op(op).and_then(|()| self.check_table_op(op)))
    }

    /// Takes back the last commit that was checked, unless it was accepted.
    fn reject(&mut self) {
        self.current = Overlay::default();
        self.applied.drain(..).rev().for_each(Applied::undo);
    }

    pub fn accept(&mut self) {
        self.accepted.topics.extend(self.current.topics.drain());
        self.accepted.names.extend(self.current.names.drain());
        self.accepted.journals.extend(self.current.journals.drain());
        self.accepted.tables.extend(self.current.tables.drain());
        self.accepted.streams.extend(self.current.streams.drain());
        self.applied.drain(..).for_each(Applied::settle);
    }

    fn check_op(&mut self, op: &Op) -> Result<()> {
        match op {
            Op::CreateTopic { topic, spec } => {
                spec.check()?;
                if let Some(existing) = self.spec(*topic) {
                    return Err(Error::TopicExists { topic: existing.name.clone() });
                }
                self.define(*topic, spec)?;
            }
            Op::AlterTopic { topic, spec } => {
                self.undefine(*topic)?.check_change_to(spec)?;
                self.define(*topic, spec)?;
            }
            Op::DropTopic { topic } => drop(self.undefine(*topic)?),
            Op::Append { topic, staged_for: Some(staged_for), .. } => {
                self.check_append(*topic, staged_for)?
            }
            &Op::JournalAppend { journal, number, .. } => {
                if let Some(last) = self.last_number(journal).filter(|&last| number <= last) {
                    return Err(Error::JournalFenced { journal, number, last });
                }
                self.current.journals.insert(journal, Some(number));
            }
            Op::JournalDrop { journal } => drop(self.current.journals.insert(*journal, None)),
            Op::SetHold { topic, .. } | Op::SetProducer { topic, .. } => {
                self.spec(*topic).ok_or_else(|| Error::no_topic(*topic))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn check_append(&self, topic: TopicId, staged_for: &TopicSpec) -> Result<()> {
        // Rows that do not fit were staged for a dropped topic whose id is in use again.
        let fits = |spec: &&Arc<TopicSpec>| {
            spec.schema.fields().starts_with(staged_for.schema.fields())
                && spec.partitions >= staged_for.partitions
        };
        match self.spec(topic).filter(fits) {
            None => Err(Error::TopicNotFound { topic: staged_for.name.clone() }),
            Some(spec) if spec.sealed => Err(Error::TopicSealed { topic: spec.name.clone() }),
            Some(_) => Ok(()),
        }
    }

    fn define(&mut self, topic: TopicId, spec: &Arc<TopicSpec>) -> Result<()> {
        let name = folded(&spec.name);
        if let Some(existing) = self.owner_of(&name).and_then(|owner| self.spec(owner)) {
            return Err(Error::TopicExists { topic: existing.name.clone() });
        }
        self.current.names.insert(name, Some(topic));
        self.current.topics.insert(topic, Some(spec.clone()));
        Ok(())
    }

    fn undefine(&mut self, topic: TopicId) -> Result<Arc<TopicSpec>> {
        let spec = self.spec(topic).cloned();
        let spec = spec.ok_or_else(|| Error::no_topic(topic))?;
        self.current.names.insert(folded(&spec.name), None);
        self.current.topics.insert(topic, None);
        Ok(spec)
    }

    pub(super) fn changed<'s, T>(&'s self, find: impl Fn(&'s Overlay) -> Option<T>) -> Option<T> {
        find(&self.current).or_else(|| find(&self.accepted))
    }

    pub(super) fn spec(&self, topic: TopicId) -> Option<&Arc<TopicSpec>> {
        self.changed(|overlay| overlay.topics.get(&topic).map(Option::as_ref))
            .unwrap_or_else(|| self.catalog.topic(topic).map(|topic| &topic.head.spec))
    }

    fn owner_of(&self, folded_name: &str) -> Option<TopicId> {
        self.changed(|overlay| overlay.names.get(folded_name).copied())
            .unwrap_or_else(|| self.catalog.names.get(folded_name).copied())
    }

    fn last_number(&self, journal: u64) -> Option<u64> {
        self.changed(|overlay| overlay.journals.get(&journal).copied())
            .unwrap_or_else(|| Some(self.catalog.journals.get(&journal)?.last))
    }
}

impl Drop for Validator<'_> {
    fn drop(&mut self) {
        self.reject();
    }
}
