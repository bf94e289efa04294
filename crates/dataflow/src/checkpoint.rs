//! Incremental checkpoints.
//!
//! A checkpoint is one object: an index of every run in the state, followed by the runs that no
//! earlier object holds. docs/architecture.md describes the layout.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use freshetdb_store::Store;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::operators::Aggregation;
use crate::operators::aggregate::{AggregateState, Pane, Run, Shard};
use crate::progress::{Progress, decode_versioned, encode_versioned};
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

#[derive(Debug)]
pub(crate) struct OperatorSnapshot {
    pub id: OperatorId,
    pub schema: SchemaRef,
    next_start: i64,
    shards: Vec<(Range<u16>, BTreeMap<i64, Pane>)>,
}

impl OperatorSnapshot {
    pub(crate) fn of(aggregation: &Aggregation, state: &AggregateState) -> Self {
        let shards =
            state.shards.iter().map(|shard| (shard.key_groups.clone(), shard.panes.clone()));
        Self {
            id: aggregation.id,
            schema: Arc::clone(&aggregation.run_schema),
            next_start: state.next_start,
            shards: shards.collect(),
        }
    }

    pub(crate) fn into_state(self) -> AggregateState {
        let shards =
            self.shards.into_iter().map(|(key_groups, panes)| Shard::new(key_groups, panes));
        AggregateState { shards: shards.collect(), next_start: self.next_start }
    }

    fn runs(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.shards.iter().flat_map(|(_, panes)| panes.values()).flat_map(|pane| &pane.runs)
    }
}

#[derive(Serialize, Deserialize)]
struct Index {
    progress: Progress,
    operators: Vec<OperatorIndex>,
}

#[derive(Serialize, Deserialize)]
struct OperatorIndex {
    id: OperatorId,
    next_start: i64,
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
    places: HashMap<u64, Place>,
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
        let (mut operators, mut streams) = (Vec::new(), Vec::new());
        for operator in &snapshot.operators {
            let mut fresh = Vec::new();
            for run in operator.runs() {
                let stored =
                    self.places.get(&run.id).filter(|place| reusable.contains(&place.object));
                places.insert(
                    run.id,
                    stored.copied().unwrap_or(Place { object, batch: fresh.len() }),
                );
                if stored.is_none() {
                    written_rows += run.rows.num_rows();
                    fresh.push(&run.rows);
                }
            }
            let pane = |(&start, pane): (&i64, &Pane)| PaneIndex {
                start,
                merged: pane.merged,
                runs: pane.runs.iter().map(|run| places[&run.id]).collect(),
            };
            let shards = operator
                .shards
                .iter()
                .map(|(key_groups, panes)| (key_groups.clone(), panes.iter().map(pane).collect()));
            let stream = ipc::encode(&operator.schema, fresh)?;
            operators.push(OperatorIndex {
                id: operator.id,
                next_start: operator.next_start,
                shards: shards.collect(),
                stream_bytes: stream.len(),
            });
            streams.push(Bytes::from(stream));
        }
        streams
            .insert(0, encode_versioned(&Index { progress: snapshot.progress, operators })?.into());
        self.store.put_blob(&self.path(object), streams)?;

        self.places = places;
        self.object_rows.retain(|object, _| reusable.contains(object));
        self.object_rows.insert(object, written_rows);
        Ok(Checkpoint { object, needs: self.object_rows.keys().copied().collect() })
    }

    /// The objects worth pointing into: at least half of each is live, and they are few.
    fn reusable_objects(&self, snapshot: &Snapshot) -> BTreeSet<u64> {
        let mut live = HashMap::<u64, usize>::new();
        for run in snapshot.operators.iter().flat_map(OperatorSnapshot::runs) {
            if let Some(place) = self.places.get(&run.id) {
                *live.entry(place.object).or_default() += run.rows.num_rows();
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

    /// Loads a checkpoint. The next one that is written builds on it.
    pub fn restore(&mut self, checkpoint: &Checkpoint) -> Result<Snapshot> {
        let (mut newest, mut streams, mut object_rows) = (None, HashMap::new(), HashMap::new());
        for &object in &checkpoint.needs {
            let bytes = self.store.get_blob(&self.path(object))?;
            let (index, mut rest): (Index, _) = decode_versioned(&bytes)?;
            for operator in &index.operators {
                let stream;
                (stream, rest) = rest
                    .split_at_checked(operator.stream_bytes)
                    .ok_or_else(|| self.incomplete(object))?;
                let (schema, batches) = ipc::decode(stream)?;
                *object_rows.entry(object).or_default() +=
                    batches.iter().map(RecordBatch::num_rows).sum::<usize>();
                streams.insert((object, operator.id), (schema, batches));
            }
            newest = newest.or((object == checkpoint.object).then_some(index));
        }
        let Index { progress, operators } =
            newest.ok_or_else(|| self.incomplete(checkpoint.object))?;

        let (mut places, mut restored) = (HashMap::new(), Vec::new());
        for OperatorIndex { id, next_start, shards, .. } in operators {
            let mut run = |place: Place| {
                let rows = streams
                    .get(&(place.object, id))
                    .and_then(|(_, batches)| batches.get(place.batch));
                let run = Run::new(rows.ok_or_else(|| self.incomplete(place.object))?.clone());
                places.insert(run.id, place);
                Ok(run)
            };
            let mut pane = |PaneIndex { start, merged, runs }| {
                Ok((
                    start,
                    Pane { merged, runs: runs.into_iter().map(&mut run).collect::<Result<_>>()? },
                ))
            };
            let shards = shards.into_iter().map(|(key_groups, panes)| {
                Ok((key_groups, panes.into_iter().map(&mut pane).collect::<Result<_>>()?))
            });
            let schema = Arc::clone(&streams[&(checkpoint.object, id)].0);
            restored.push(OperatorSnapshot {
                id,
                schema,
                next_start,
                shards: shards.collect::<Result<_>>()?,
            });
        }
        (self.places, self.object_rows) = (places, object_rows);
        Ok(Snapshot { progress, operators: restored })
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
