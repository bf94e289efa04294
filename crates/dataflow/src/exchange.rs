//! How rows reach the worker that owns their key.

use std::fmt::Debug;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::compute::concat_batches;
use serde::{Deserialize, Serialize};

use crate::error::{Result, external};
use crate::{Chunk, OperatorId, ipc};

/// The fixed number of groups that keys are hashed into. State moves in whole groups.
pub const KEY_GROUPS: u16 = 256;

/// The key group of each row. Without keys, every row is in group 0.
pub(crate) fn key_groups(keys: &[ArrayRef], rows: usize) -> datafusion::error::Result<Vec<u16>> {
    if keys.is_empty() {
        return Ok(vec![0; rows]);
    }
    let hashes = freshetdb_store::hash_rows(keys, rows).map_err(external)?;
    // Partitions use the high bits, so the two choices are independent.
    Ok(hashes.into_iter().map(|hash| hash as u16 % KEY_GROUPS).collect())
}

/// Rows on their way to one part of an operator's state.
#[derive(Debug, Clone, PartialEq)]
pub struct Parcel {
    /// The receiving operator.
    pub operator: OperatorId,
    /// The first key group of the range that owns the rows.
    pub key_group: u16,
    /// The start of the slice of event time that the rows belong to, or for a keyed operator
    /// which of its inputs they are.
    pub pane: i64,
    /// The rows.
    pub rows: Chunk,
}

/// Moves parcels between workers.
pub trait Exchange: Debug + Send + Sync {
    /// Sends one step's parcels for one operator and returns those that arrive here. Parcels for
    /// the same key group must arrive in the order given.
    fn exchange(&self, parcels: Vec<Parcel>) -> Result<Vec<Parcel>>;
}

/// The exchange of workers that share memory.
#[derive(Debug)]
pub struct LocalExchange;

impl Exchange for LocalExchange {
    fn exchange(&self, parcels: Vec<Parcel>) -> Result<Vec<Parcel>> {
        Ok(parcels)
    }
}

/// An exchange that turns every parcel into bytes and back, as a network would.
#[derive(Debug)]
pub struct SerializedExchange;

impl Exchange for SerializedExchange {
    fn exchange(&self, parcels: Vec<Parcel>) -> Result<Vec<Parcel>> {
        parcels.iter().map(|parcel| Parcel::decode(&parcel.encode()?)).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Label {
    operator: OperatorId,
    key_group: u16,
    pane: i64,
    weights: Option<Vec<i64>>,
}

impl Parcel {
    /// The parcel as bytes.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let Chunk { batch, weights, .. } = &self.rows;
        let mut bytes = postcard::to_stdvec(&Label {
            operator: self.operator,
            key_group: self.key_group,
            pane: self.pane,
            weights: weights.as_ref().map(|weights| weights.values().to_vec()),
        })?;
        bytes.extend(ipc::encode(batch.schema_ref(), [batch])?);
        Ok(bytes)
    }

    /// Reads what [`Parcel::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (label, rest): (Label, _) = postcard::take_from_bytes(bytes)?;
        let (schema, batches) = ipc::decode(rest)?;
        let mut rows = Chunk::new(concat_batches(&schema, &batches)?);
        rows.weights = label.weights.map(Int64Array::from);
        Ok(Self { operator: label.operator, key_group: label.key_group, pane: label.pane, rows })
    }
}
