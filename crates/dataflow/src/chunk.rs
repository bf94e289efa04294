//! The unit of data that flows between operators.

use datafusion::arrow::array::{
    Array, AsArray, BooleanArray, Int64Array, PrimitiveArray, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::{FilterBuilder, concat, concat_batches, take};
use datafusion::arrow::datatypes::ArrowPrimitiveType;
use datafusion::error::Result;

use crate::arrays::batch_of;

/// Rows, with what travels beside them.
#[derive(Debug, Clone, PartialEq)]
pub struct Chunk {
    /// The rows.
    pub batch: RecordBatch,
    /// How often each row is added (positive) or retracted (negative). `None` adds each once.
    pub weights: Option<Int64Array>,
    /// For each row, the index of the decoded row that it came from. It is tracked only when
    /// some row is behind its watermark.
    pub(crate) origins: Option<UInt32Array>,
}

impl Chunk {
    /// Rows that are each added once.
    pub fn new(batch: RecordBatch) -> Self {
        Self { batch, weights: None, origins: None }
    }

    pub(crate) fn len(&self) -> usize {
        self.batch.num_rows()
    }

    /// The same rows with other columns.
    pub(crate) fn with_batch(self, batch: RecordBatch) -> Self {
        Self { batch, ..self }
    }

    pub(crate) fn slice(&self, start: usize, len: usize) -> Self {
        Self {
            batch: self.batch.slice(start, len),
            weights: self.weights.as_ref().map(|weights| weights.slice(start, len)),
            origins: self.origins.as_ref().map(|origins| origins.slice(start, len)),
        }
    }

    pub(crate) fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let keep = FilterBuilder::new(keep).optimize().build();
        self.select(keep.count(), |array| Ok(keep.filter(array)?))
    }

    pub(crate) fn take(&self, indices: &UInt32Array) -> Result<Self> {
        self.select(indices.len(), |array| Ok(take(array, indices, None)?))
    }

    fn select(
        &self,
        rows: usize,
        pick: impl Fn(&dyn Array) -> Result<datafusion::arrow::array::ArrayRef>,
    ) -> Result<Self> {
        let columns = self.batch.columns().iter().map(|column| pick(column));
        let weights = self.weights.as_ref().map(|weights| pick(weights)).transpose()?;
        let origins = self.origins.as_ref().map(|origins| pick(origins)).transpose()?;
        Ok(Self {
            batch: batch_of(self.batch.schema_ref(), columns.collect::<Result<_>>()?, rows)?,
            weights: weights.map(|weights| weights.as_primitive().clone()),
            origins: origins.map(|origins| origins.as_primitive().clone()),
        })
    }

    /// Joins pieces of one chunk. `None` if there are none.
    pub(crate) fn concat(pieces: &[Self]) -> Result<Option<Self>> {
        let Some(first) = pieces.first() else {
            return Ok(None);
        };
        Ok(Some(Self {
            batch: concat_batches(
                first.batch.schema_ref(),
                pieces.iter().map(|piece| &piece.batch),
            )?,
            weights: concat_present(pieces.iter().map(|piece| piece.weights.as_ref()))?,
            origins: concat_present(pieces.iter().map(|piece| piece.origins.as_ref()))?,
        }))
    }
}

fn concat_present<'a, T: ArrowPrimitiveType>(
    pieces: impl Iterator<Item = Option<&'a PrimitiveArray<T>>>,
) -> Result<Option<PrimitiveArray<T>>> {
    let pieces: Option<Vec<&dyn Array>> = pieces.map(|piece| Some(piece? as &dyn Array)).collect();
    pieces.map(|pieces| Ok(concat(&pieces)?.as_primitive().clone())).transpose()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::ArrayRef;

    use super::*;
    use crate::{Exchange, OperatorId, Parcel, SerializedExchange};

    fn weighted(values: &[i64], weights: &[i64]) -> Chunk {
        let values: ArrayRef = Arc::new(Int64Array::from(values.to_vec()));
        let batch = RecordBatch::try_from_iter([("v", values)]).unwrap();
        Chunk { weights: Some(weights.to_vec().into()), ..Chunk::new(batch) }
    }

    #[test]
    fn weights_stay_with_their_rows() {
        let chunk = weighted(&[10, 20, 30], &[1, -1, 2]);
        let kept = chunk.filter(&vec![false, true, true].into()).unwrap();
        let repeated = kept.take(&vec![0, 0, 1].into()).unwrap();
        let rows = Chunk::concat(&[repeated, chunk.slice(0, 1)]).unwrap().unwrap();
        let parcel = Parcel { operator: OperatorId(7), key_group: 128, pane: -5, rows };

        let arrived = SerializedExchange.exchange(vec![parcel.clone()]).unwrap();

        assert_eq!(arrived, [parcel]);
        assert_eq!(arrived[0].rows, weighted(&[20, 20, 30, 10], &[-1, -1, 2, 1]));
    }
}
