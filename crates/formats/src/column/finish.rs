//! Turning finished columns into Arrow arrays.

use std::iter;
use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BooleanBufferBuilder, GenericByteArray, RecordBatch, RecordBatchOptions,
    StructArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowNativeType, BinaryType, ByteArrayType, DataType, IntervalMonthDayNano, LargeBinaryType,
    LargeUtf8Type, SchemaRef, Utf8Type, i256,
};
use arrow::error::ArrowError;

use super::{Column, Kind};
use crate::simd::window;

/// The batch that `columns` hold, each of which has `rows` rows.
pub(crate) fn finish_batch(
    schema: &SchemaRef,
    columns: Vec<Column>,
    rows: usize,
) -> Result<RecordBatch, ArrowError> {
    let arrays = columns.into_iter().map(Column::finish).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::clone(schema), arrays, &options)
}

impl Column {
    /// The array of all rows. Fails only if their content is too large for the type's offsets.
    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let (rows, nulls) = (self.len(), self.null_buffer());
        let data_type = self.field.data_type().clone();
        let children = std::mem::take(&mut self.children).into_iter().map(Self::finish);
        let mut children = children.collect::<Result<Vec<_>, _>>()?;
        let buffer = match &data_type {
            DataType::Utf8 => return self.into_bytes::<Utf8Type>(nulls),
            DataType::LargeUtf8 => return self.into_bytes::<LargeUtf8Type>(nulls),
            DataType::Utf8View => return cast(&self.into_bytes::<Utf8Type>(nulls)?, &data_type),
            DataType::Binary => return self.into_bytes::<BinaryType>(nulls),
            DataType::LargeBinary => return self.into_bytes::<LargeBinaryType>(nulls),
            DataType::BinaryView => {
                return cast(&self.into_bytes::<BinaryType>(nulls)?, &data_type);
            }
            DataType::Struct(fields) => {
                return Ok(Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    children,
                    nulls,
                    rows,
                )?));
            }
            DataType::List(_) => Buffer::from_vec(self.offsets::<i32>()?),
            DataType::LargeList(_) => Buffer::from_vec(self.offsets::<i64>()?),
            DataType::Map(entries, _) => {
                let pair = children.iter().map(|child| child.to_data()).collect();
                let entries =
                    ArrayData::builder(entries.data_type().clone()).len(self.content_end());
                children = vec![make_array(entries.child_data(pair).build()?)];
                Buffer::from_vec(self.offsets::<i32>()?)
            }
            _ => self.into_fixed_width(),
        };
        let children = children.iter().map(|child| child.to_data()).collect();
        let data = ArrayData::builder(data_type)
            .len(rows)
            .nulls(nulls)
            .add_buffer(buffer)
            .child_data(children);
        Ok(make_array(data.build()?))
    }

    fn null_buffer(&self) -> Option<NullBuffer> {
        if self.nulls.is_empty() {
            return None;
        }
        let mut valid = BooleanBufferBuilder::new(self.len());
        valid.append_n(self.len(), true);
        self.nulls.iter().for_each(|&row| valid.set_bit(row, false));
        Some(valid.finish().into())
    }

    fn into_bytes<T: ByteArrayType>(
        mut self,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef, ArrowError> {
        let offsets = OffsetBuffer::new(self.offsets()?.into());
        self.bytes.shrink_to_fit();
        Ok(Arc::new(GenericByteArray::<T>::try_new(offsets, Buffer::from_vec(self.bytes), nulls)?))
    }

    fn offsets<O: ArrowNativeType>(&self) -> Result<Vec<O>, ArrowError> {
        O::from_usize(self.content_end())
            .ok_or(ArrowError::OffsetOverflowError(self.content_end()))?;
        Ok(iter::once(&0).chain(&self.words).map(|&end| O::usize_as(end as usize)).collect())
    }

    fn into_fixed_width(self) -> Buffer {
        let words = self.words.iter();
        match (self.kind, self.field.data_type().primitive_width()) {
            (Kind::Boolean, _) => {
                BooleanBuffer::collect_bool(self.len(), |row| self.words[row] != 0).into_inner()
            }
            (Kind::Decimal128 { .. }, _) => self.contents(i128::from_le_bytes),
            (Kind::Decimal256 { .. }, _) => self.contents(i256::from_le_bytes),
            (Kind::Interval, _) => self.contents(|parts: [u8; 16]| IntervalMonthDayNano {
                months: i32::from_le_bytes(window(&parts, 0)),
                days: i32::from_le_bytes(window(&parts, 4)),
                nanoseconds: i64::from_le_bytes(window(&parts, 8)),
            }),
            (_, Some(1)) => Buffer::from_vec(words.map(|&word| word as u8).collect()),
            (_, Some(2)) => Buffer::from_vec(words.map(|&word| word as u16).collect()),
            (_, Some(4)) => Buffer::from_vec(words.map(|&word| word as u32).collect()),
            _ => Buffer::from_vec(self.words),
        }
    }

    /// Reads the `N` bytes of each row. A NULL has none, and repeats its neighbour's or takes zeros.
    fn contents<const N: usize, T: ArrowNativeType>(&self, read: impl Fn([u8; N]) -> T) -> Buffer {
        let content =
            |&end: &i64| self.bytes[..end as usize].last_chunk().copied().unwrap_or([0; N]);
        Buffer::from_vec(self.words.iter().map(content).map(read).collect())
    }
}
