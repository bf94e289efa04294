use std::collections::BTreeMap;
use std::sync::Arc;

use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::{Catalog, Counters, Journal, TopicState};
use crate::envelope::{self, Kind, Payload};
use crate::objects::Objects;
use crate::segment::Segments;
use crate::table::{OpenFiles, StoredTable};
use crate::topic::{Piece, TopicHead};
use crate::{Error, Frontier, Result, Stream, Table, Topic};

const PATH: &str = "catalog/snapshot";

/// The catalog as it stood at the start of a log file, tails included.
pub(crate) struct Snapshot {
    base: Base,
    tables: Vec<Arc<Table>>,
    streams: Vec<Stream>,
    first_columns: Vec<usize>,
}

/// All that format version 1 stores.
#[derive(Serialize, Deserialize)]
struct Base {
    /// The log file that follows.
    log_file: u64,
    counters: Counters,
    topics: Vec<StoredTopic>,
    records: BTreeMap<String, Payload>,
    journals: BTreeMap<u64, Journal>,
}

/// What follows the base from version 2 on.
#[derive(Default, Serialize, Deserialize)]
struct Extension {
    tables: Vec<StoredTable>,
    streams: Vec<Stream>,
    /// For each topic of the base.
    first_columns: Vec<usize>,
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
        let base = Base {
            log_file,
            counters: catalog.counters,
            topics: catalog.topics.values().map(store).collect(),
            records: catalog.records.clone(),
            journals: catalog.journals.clone(),
        };
        Self {
            base,
            tables: catalog.tables.values().map(|state| state.table.clone()).collect(),
            streams: catalog.streams.values().cloned().collect(),
            first_columns: catalog.topics.values().map(|state| state.topic.first_columns).collect(),
        }
    }

    /// The log file that follows.
    pub fn log_file(&self) -> u64 {
        self.base.log_file
    }

    /// Replaces the stored snapshot, atomically, and returns the size of the new one.
    pub fn save(self, objects: &Objects) -> Result<u64> {
        let Self { base, tables, streams, first_columns } = self;
        let tables = tables.iter().map(|table| table.store()).collect::<Result<_>>()?;
        let extension = Extension { tables, streams, first_columns };
        let parts = envelope::seal_value(Kind::Snapshot, &(base, extension))?;
        let size = envelope::total_len(&parts);
        objects.put(&Path::from(PATH), parts)?;
        Ok(size)
    }

    /// The stored catalog, if there is one, and the log file that follows it.
    pub fn load(segments: &Arc<Segments>) -> Result<Option<(u64, Catalog)>> {
        let Some(stored) = segments.objects.get(&Path::from(PATH))? else {
            return Ok(None);
        };
        let payload = envelope::open(Kind::Snapshot, &PATH, &stored)?;
        let decoded = match envelope::version(&stored) {
            1 => postcard::from_bytes(&payload).map(|base| (base, Extension::default())),
            _ => postcard::from_bytes::<(Base, _)>(&payload),
        };
        let (base, extension) = decoded.map_err(|cause| Error::damaged(PATH, cause))?;

        let mut catalog = Catalog {
            counters: base.counters,
            records: base.records,
            journals: base.journals,
            ..Catalog::new(segments.clone())
        };
        let mut first_columns = extension.first_columns.into_iter();
        for stored in base.topics {
            let mut topic = Topic::restore(stored.head, stored.pieces, segments.clone());
            topic.first_columns = first_columns.next().unwrap_or(topic.first_columns);
            catalog.insert(TopicState {
                holds: stored.holds,
                producers: stored.producers,
                ..TopicState::new(topic)
            });
        }
        let mut files = OpenFiles::default();
        for stored in extension.tables {
            catalog.insert_table(Table::restore(stored, &mut files, segments.clone())?);
        }
        extension.streams.into_iter().for_each(|stream| catalog.insert_stream(stream));
        Ok(Some((base.log_file, catalog)))
    }
}
