//! An operator's state as a checkpoint takes it: lists of rows that never change.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;

use crate::OperatorId;
use crate::error::{Error, Result};
use crate::operators::Aggregation;
use crate::operators::aggregate::{AggregateState, Pane, Run, Shard};
use crate::operators::keyed::Delta;

/// The state of a window aggregate, or one ledger of a keyed operator.
#[derive(Debug)]
pub(crate) struct OperatorSnapshot {
    pub id: OperatorId,
    pub schema: SchemaRef,
    pub watermark: i64,
    pub shards: Vec<(Range<u16>, Vec<Part>)>,
}

/// A pane, or all that a shard has in a ledger.
#[derive(Debug)]
pub(crate) struct Part {
    /// The pane's start, or the last number that the shard gave to a row.
    pub start: i64,
    pub merged: bool,
    pub pieces: Vec<Piece>,
}

/// Rows that never change, and so are written once.
#[derive(Debug)]
pub(crate) enum Piece {
    Run(Arc<Run>),
    Delta(Arc<Delta>),
}

impl Piece {
    pub(crate) fn id(&self) -> u64 {
        match self {
            Self::Run(run) => run.id,
            Self::Delta(delta) => delta.id,
        }
    }

    /// `None` if only a checkpoint has them.
    pub(crate) fn rows(&self) -> Result<Option<RecordBatch>> {
        match self {
            Self::Run(run) => Ok(Some(run.rows.clone())),
            Self::Delta(delta) => Ok(delta.to_batch()?),
        }
    }
}

impl Part {
    pub(crate) fn runs(&self) -> Result<Vec<Arc<Run>>> {
        let run = |piece: &Piece| match piece {
            Piece::Run(run) => Ok(Arc::clone(run)),
            Piece::Delta(_) => piece.rows()?.map(Run::new).ok_or_else(unwritten),
        };
        self.pieces.iter().map(run).collect()
    }
}

pub(crate) fn unwritten() -> Error {
    Error::IncompatibleState("a snapshot relies on a checkpoint that is not at hand".into())
}

impl OperatorSnapshot {
    pub(crate) fn of(aggregation: &Aggregation, state: &AggregateState) -> Self {
        let part = |(&start, pane): (&i64, &Pane)| Part {
            start,
            merged: pane.merged,
            pieces: pane.runs.iter().cloned().map(Piece::Run).collect(),
        };
        let shards = state
            .shards
            .iter()
            .map(|shard| (shard.key_groups.clone(), shard.panes.iter().map(part).collect()));
        Self {
            id: aggregation.id,
            schema: Arc::clone(&aggregation.run_schema),
            watermark: state.next_start,
            shards: shards.collect(),
        }
    }

    pub(crate) fn into_state(self) -> Result<AggregateState> {
        let pane = |part: Part| Ok((part.start, Pane { runs: part.runs()?, merged: part.merged }));
        let shards = self.shards.into_iter().map(|(key_groups, parts)| {
            Ok(Shard::new(key_groups, parts.into_iter().map(pane).collect::<Result<_>>()?))
        });
        Ok(AggregateState { shards: shards.collect::<Result<_>>()?, next_start: self.watermark })
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.shards.iter().flat_map(|(_, parts)| parts).flat_map(|part| &part.pieces)
    }
}
