//! Incremental checkpoints.
//!
//! A checkpoint is one object: an index of every run in the state, followed by the runs that no
//! earlier object holds. docs/architecture.md describes the layout.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use freshetdb_store::Store;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::operators::aggregate::Run;
use crate::progress::{Progress, decode_versioned, encode_versioned};
use crate::snapshot::{OperatorSnapshot, Part, Piece, unwritten};
use crate::{OperatorId, Snapshot, ipc};

/// Past this many objects, the smaller half is folded into the next checkpoint.
const MAX_OBJECTS: usize = 32;

/// Names a checkpoint that is durable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The object with the index.
    pub object: u64,
    /// Every object that a restore reads.
    pub needs: BTreeSet<u64>,
}

/// One object, read.
struct Object {
    progress: Progress,
    operators: Vec<OperatorIndex>,
    streams: HashMap<OperatorId, (SchemaRef, Vec<RecordBatch>)>,
}

impl Object {
    fn batch(&self, operator: OperatorId, place: Place) -> Option<RecordBatch> {
        self.streams.get(&operator)?.1.get(place.batch).cloned()
    }
}

#[derive(Serialize, Deserialize)]
struct OperatorIndex {
    id: OperatorId,
    watermark: i64,
    shards: Vec<(Range<u16>, Vec<PaneIndex>)>,
    /// The length of this operator's Arrow stream, which follows those of the operators before it.
    stream_bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct PaneIndex {
    start: i64,
    merged: bool,
    runs: Vec<Place>,
}

/// An object, and a batch of the operator's stream in it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Place {
    object: u64,
    batch: usize,
}

/// Writes and reads one query's checkpoints, and remembers which runs are stored.
#[derive(Debug)]
pub struct Checkpointer {
    store: Store,
    prefix: String,
    /// Where each piece is, and how many rows it has there.
    places: HashMap<u64, (Place, usize)>,
    /// The rows in each object that `places` points into.
    object_rows: HashMap<u64, usize>,
}

impl Checkpointer {
    /// The folder of all checkpoints. Each query has a folder in it, named by its id.
    pub const FOLDER: &str = "checkpoints/";

    /// For the query with this id.
    pub fn new(store: Store, query: u64) -> Self {
        Self {
            store,
            prefix: format!("{}{query}/", Self::FOLDER),
            places: HashMap::new(),
            object_rows: HashMap::new(),
        }
    }

    fn path(&self, object: u64) -> String {
        format!("{}{object:020}", self.prefix)
    }

    /// Stores `snapshot`. The caller commits the result, and only then may [`Self::sweep`].
    pub fn write(&mut self, snapshot: Snapshot) -> Result<Checkpoint> {
        let object = self.store.new_id();
        let reusable = self.reusable_objects(&snapshot);
        let (mut places, mut written_rows) = (HashMap::new(), 0);
        let (mut operators, mut streams, mut earlier) = (Vec::new(), Vec::new(), HashMap::new());
        for operator in &snapshot.operators {
            let mut fresh = Vec::new();
            for piece in operator.pieces() {
                let stored = self.places.get(&piece.id()).copied();
                if let Some(stored) = stored.filter(|(place, _)| reusable.contains(&place.object)) {
                    places.insert(piece.id(), stored);
                    continue;
                }
                let rows = match (piece.rows()?, stored) {
                    (Some(rows), _) => rows,
                    (None, Some((place, _))) => {
                        let object = match earlier.entry(place.object) {
                            Entry::Occupied(read) => read.into_mut(),
                            Entry::Vacant(unread) => unread.insert(self.read(place.object)?),
                        };
                        object
                            .batch(operator.id, place)
                            .ok_or_else(|| self.incomplete(place.object))?
                    }
                    (None, None) => return Err(unwritten()),
                };
                places.insert(piece.id(), (Place { object, batch: fresh.len() }, rows.num_rows()));
                written_rows += rows.num_rows();
                fresh.push(rows);
            }
            let pane = |part: &Part| PaneIndex {
                start: part.start,
                merged: part.merged,
                runs: part.pieces.iter().map(|piece| places[&piece.id()].0).collect(),
            };
            let shards = operator
                .shards
                .iter()
                .map(|(key_groups, panes)| (key_groups.clone(), panes.iter().map(pane).collect()));
            let stream = ipc::encode(&operator.schema, &fresh)?;
            operators.push(OperatorIndex {
                id: operator.id,
                watermark: operator.watermark,
                shards: shards.collect(),
                stream_bytes: stream.len(),
            });
            streams.push(Bytes::from(stream));
        }
        streams.insert(0, encode_versioned(&snapshot.progress, &operators)?.into());
        self.store.put_blob(&self.path(object), streams)?;

        for piece in snapshot.operators.iter().flat_map(OperatorSnapshot::pieces) {
            if let Piece::Delta(delta) = piece {
                delta.release();
            }
        }
        self.places = places;
        self.object_rows.retain(|object, _| reusable.contains(object));
        self.object_rows.insert(object, written_rows);
        Ok(Checkpoint { object, needs: self.object_rows.keys().copied().collect() })
    }

    /// The objects worth pointing into: at least half of each is live, and they are few.
    fn reusable_objects(&self, snapshot: &Snapshot) -> BTreeSet<u64> {
        let mut live = HashMap::<u64, usize>::new();
        for piece in snapshot.operators.iter().flat_map(OperatorSnapshot::pieces) {
            if let Some((place, rows)) = self.places.get(&piece.id()) {
                *live.entry(place.object).or_default() += rows;
            }
        }
        let mut live: Vec<_> = live
            .into_iter()
            .filter(|(object, rows)| 2 * rows >= self.object_rows[object])
            .collect();
        if live.len() >= MAX_OBJECTS {
            live.sort_by_key(|&(object, rows)| std::cmp::Reverse((rows, object)));
            live.truncate(MAX_OBJECTS / 2);
        }
        live.into_iter().map(|(object, _)| object).collect()
    }

    fn read(&self, object: u64) -> Result<Object> {
        let bytes = self.store.get_blob(&self.path(object))?;
        let (progress, operators, mut rest): (_, Vec<OperatorIndex>, _) = decode_versioned(&bytes)?;
        let mut streams = HashMap::new();
        for operator in &operators {
            let stream;
            (stream, rest) = rest
                .split_at_checked(operator.stream_bytes)
                .ok_or_else(|| self.incomplete(object))?;
            streams.insert(operator.id, ipc::decode(stream)?);
        }
        Ok(Object { progress, operators, streams })
    }

    /// Loads a checkpoint. The next one that is written builds on it.
    pub fn restore(&mut self, checkpoint: &Checkpoint) -> Result<Snapshot> {
        let objects = checkpoint.needs.iter().map(|&object| Ok((object, self.read(object)?)));
        let objects = objects.collect::<Result<HashMap<_, _>>>()?;
        let newest =
            objects.get(&checkpoint.object).ok_or_else(|| self.incomplete(checkpoint.object))?;
        let (mut places, mut restored) = (HashMap::new(), Vec::new());
        for &OperatorIndex { id, watermark, ref shards, .. } in &newest.operators {
            let mut piece = |&place: &Place| {
                let rows = objects.get(&place.object).and_then(|object| object.batch(id, place));
                let run = Run::new(rows.ok_or_else(|| self.incomplete(place.object))?);
                places.insert(run.id, (place, run.rows.num_rows()));
                Ok(Piece::Run(run))
            };
            let mut part = |&PaneIndex { start, merged, ref runs }| {
                Ok(Part {
                    start,
                    merged,
                    pieces: runs.iter().map(&mut piece).collect::<Result<_>>()?,
                })
            };
            let shards = shards.iter().map(|(key_groups, parts)| {
                Ok((key_groups.clone(), parts.iter().map(&mut part).collect::<Result<_>>()?))
            });
            let schema = Arc::clone(&newest.streams[&id].0);
            restored.push(OperatorSnapshot {
                id,
                schema,
                watermark,
                shards: shards.collect::<Result<_>>()?,
            });
        }
        let rows = |read: &Object| {
            read.streams.values().flat_map(|(_, batches)| batches).map(RecordBatch::num_rows).sum()
        };
        self.object_rows = objects.iter().map(|(&object, read)| (object, rows(read))).collect();
        self.places = places;
        Ok(Snapshot { progress: newest.progress.clone(), operators: restored })
    }

    fn incomplete(&self, object: u64) -> Error {
        Error::IncompatibleState(format!(
            "{} lacks a part that the checkpoint names",
            self.path(object)
        ))
    }

    /// Deletes every object of the query that none of `kept` needs.
    pub fn sweep<'a>(&self, kept: impl IntoIterator<Item = &'a Checkpoint>) -> Result<()> {
        let needed: BTreeSet<_> = kept
            .into_iter()
            .flat_map(|checkpoint| &checkpoint.needs)
            .map(|&object| self.path(object))
            .collect();
        for path in self.store.list_blobs(&self.prefix)? {
            if !needed.contains(&path) {
                self.store.delete_blob(&path)?;
            }
        }
        Ok(())
    }
}
