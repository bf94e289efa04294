//! Rows as bytes that compare as their values do. They live in memory alone: checkpoints hold
//! Arrow columns, so the encoding is free to change.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, new_null_array,
};
use datafusion::arrow::buffer::{Buffer, OffsetBuffer};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::exec_err;
use datafusion::error::Result;
use freshetdb_store::canonical_floats;

use super::{Encoded, LAST_MOMENT};
use crate::Chunk;
use crate::arrays::{batch_of, nanoseconds};

/// Turns some columns into bytes and back.
#[derive(Debug)]
pub(crate) struct Codec {
    converter: RowConverter,
    schema: SchemaRef,
}

impl Codec {
    pub(crate) fn try_new(fields: impl IntoIterator<Item = Field>) -> Result<Self> {
        Self::sorted(fields.into_iter().map(|field| (field, SortOptions::default())))
    }

    pub(crate) fn of_types(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        let field = |(index, data_type)| Field::new(format!("column{index}"), data_type, true);
        Self::try_new((1..).zip(types).map(field))
    }

    pub(crate) fn sorted(fields: impl IntoIterator<Item = (Field, SortOptions)>) -> Result<Self> {
        let split = |(field, options): (Field, _)| {
            let sorted = SortField::new_with_options(field.data_type().clone(), options);
            (field.with_nullable(true), sorted)
        };
        let (fields, sorted): (Vec<_>, _) = fields.into_iter().map(split).unzip();
        Ok(Self { converter: RowConverter::new(sorted)?, schema: Arc::new(Schema::new(fields)) })
    }

    pub(crate) fn empty() -> Result<Self> {
        Self::try_new([])
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(crate) fn width(&self) -> usize {
        self.schema.fields().len()
    }

    pub(crate) fn encode(&self, columns: &[ArrayRef], rows: usize) -> Result<BinaryArray> {
        if columns.is_empty() {
            return Ok(BinaryArray::new(OffsetBuffer::new_zeroed(rows), Buffer::default(), None));
        }
        let typed = batch_of(&self.schema, columns.to_vec(), rows)?;
        Ok(self.converter.convert_columns(typed.columns())?.try_into_binary()?)
    }

    pub(crate) fn decode<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<RecordBatch> {
        let (parser, mut count) = (self.converter.parser(), 0);
        let rows = rows.into_iter().inspect(|_| count += 1).map(|row| parser.parse(row));
        let columns = self.converter.convert_rows(rows)?;
        batch_of(&self.schema, columns, count)
    }

    /// The columns of [`decode`](Self::decode).
    pub(crate) fn columns<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(self.decode(rows)?.into_parts().1)
    }

    pub(crate) fn nulls(&self, rows: usize) -> Vec<ArrayRef> {
        self.schema.fields().iter().map(|field| new_null_array(field.data_type(), rows)).collect()
    }
}

/// The parts of a ledger's rows. A chunk for it has a time column, then those of each part.
#[derive(Debug)]
pub(crate) struct Layout {
    pub key: Arc<Codec>,
    /// Orders the rows of a key that have the same time.
    pub order: Arc<Codec>,
    pub value: Arc<Codec>,
    /// How long after a row's time its key falls due, if it ever does.
    pub lifetime: Option<i64>,
}

/// The columns of a chunk, by their part in a [`Layout`].
pub(crate) struct Parts<'a> {
    pub time: &'a ArrayRef,
    pub key: &'a [ArrayRef],
    pub order: &'a [ArrayRef],
    pub value: &'a [ArrayRef],
}

impl Layout {
    /// A layout with the same key, and no order.
    pub(crate) fn beside(&self, value: Codec, lifetime: Option<i64>) -> Result<Arc<Self>> {
        let (key, order) = (Arc::clone(&self.key), Arc::new(Codec::empty()?));
        Ok(Arc::new(Self { key, order, value: Arc::new(value), lifetime }))
    }

    pub(crate) fn split<'a>(&self, batch: &'a RecordBatch) -> Parts<'a> {
        let (key, rest) = batch.columns()[1..].split_at(self.key.width());
        let (order, value) = rest.split_at(self.order.width());
        Parts { time: batch.column(0), key, order, value }
    }

    /// Keys that SQL takes for equal get the same bytes.
    pub(crate) fn encode_keys(&self, keys: &[ArrayRef], times: Int64Array) -> Result<Encoded> {
        let keys: Vec<_> = keys.iter().map(canonical_floats).collect();
        Encoded::of_keys(&self.key, &keys, times)
    }

    pub(crate) fn encode(&self, chunk: &Chunk) -> Result<Encoded> {
        let (Parts { time, key, order, value }, rows) = (self.split(&chunk.batch), chunk.len());
        Ok(Encoded {
            orders: self.order.encode(order, rows)?,
            values: self.value.encode(value, rows)?,
            weights: chunk.weights.clone(),
            ..self.encode_keys(key, times_of(time)?)?
        })
    }
}

/// A time column in nanoseconds.
pub(crate) fn times_of(column: &ArrayRef) -> Result<Int64Array> {
    if let Some(times) = column.as_primitive_opt() {
        return Ok(times.clone());
    }
    let times = nanoseconds(column)?;
    if times.null_count() > column.null_count() {
        return exec_err!("an event time must lie between the years 1678 and 2261");
    }
    Ok(times)
}

/// Refuses the rows that cannot be put in the order of their times.
pub(crate) fn require_times(times: &Int64Array) -> Result<()> {
    match times.null_count() {
        0 => Ok(()),
        _ => exec_err!(
            "the event time is NULL, so the row has no place in time; a WHERE clause can leave such rows out"
        ),
    }
}

/// When a key with this time closes. Nothing rules out another NULL before the input ends.
pub(crate) fn closing_time(time: Option<i64>) -> i64 {
    time.unwrap_or(LAST_MOMENT)
}
