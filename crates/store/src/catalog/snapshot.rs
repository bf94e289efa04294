use std::collections::BTreeMap;
use std::sync::Arc;

use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::{Catalog, Counters, Journal, TopicState};
use crate::envelope::{self, Kind, Payload};
use crate::objects::Objects;
use crate::segment::Segments;
use crate::topic::{Piece, TopicHead};
use crate::{Frontier, Result, Topic};

const PATH: &str = "catalog/snapshot";

/// The catalog as it stood at the start of a log file, tails included.
#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// The log file that follows.
    pub log_file: u64,
    counters: Counters,
    topics: Vec<StoredTopic>,
    records: BTreeMap<String, Payload>,
    journals: BTreeMap<u64, Journal>,
}

#[derive(Serialize, Deserialize)]
struct StoredTopic {
    head: TopicHead,
    pieces: Vec<Arc<Piece>>,
    holds: BTreeMap<u64, Vec<u64>>,
    producers: BTreeMap<u64, Frontier>,
}

impl Snapshot {
    /// Shares all payloads with `catalog`, so the slow part can be done without its lock.
    pub fn capture(catalog: &Catalog, log_file: u64) -> Self {
        let store = |state: &TopicState| StoredTopic {
            head: state.topic.head.clone(),
            pieces: state.topic.pieces(),
            holds: state.holds.clone(),
            producers: state.producers.clone(),
        };
        Self {
            log_file,
            counters: catalog.counters,
            topics: catalog.topics.values().map(store).collect(),
            records: catalog.records.clone(),
            journals: catalog.journals.clone(),
        }
    }

    /// Replaces the stored snapshot, atomically, and returns the size of the new one.
    pub fn save(&self, objects: &Objects) -> Result<u64> {
        let parts = envelope::seal_value(Kind::Snapshot, self)?;
        let size = envelope::total_len(&parts);
        objects.put(&Path::from(PATH), parts)?;
        Ok(size)
    }

    pub fn load(objects: &Objects) -> Result<Option<Self>> {
        let stored = objects.get(&Path::from(PATH))?;
        stored.map(|data| envelope::open_value(Kind::Snapshot, &PATH, &data)).transpose()
    }

    pub fn into_catalog(self, segments: &Arc<Segments>) -> Catalog {
        let mut catalog = Catalog {
            counters: self.counters,
            records: self.records,
            journals: self.journals,
            ..Catalog::new(segments.clone())
        };
        for stored in self.topics {
            catalog.insert(TopicState {
                holds: stored.holds,
                producers: stored.producers,
                ..TopicState::new(Topic::restore(stored.head, stored.pieces, segments.clone()))
            });
        }
        catalog
    }
}
