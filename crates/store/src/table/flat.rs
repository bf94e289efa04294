//! Columns of plain types as their bare buffers. For a few rows, this is several times smaller and
//! faster than Arrow IPC, whose header describes what the table's schema already says.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, FieldRef};

use crate::{Error, Result};

pub(super) fn can_hold(fields: &[FieldRef]) -> bool {
    let is_plain = |data_type: &DataType| {
        data_type.is_primitive()
            || matches!(data_type, DataType::Boolean | DataType::Utf8 | DataType::Binary)
    };
    fields.iter().all(|field| is_plain(field.data_type()))
}

/// The row count, then each column: whether it has NULLs, their bitmap if so, and its values. Text
/// and bytes have the end of each value first.
pub(super) fn encode(batch: &RecordBatch) -> Vec<u8> {
    let (rows, mut out) = (batch.num_rows(), Vec::with_capacity(128));
    out.extend((rows as u32).to_le_bytes());
    for column in batch.columns() {
        let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
        out.push(u8::from(nulls.is_some()));
        if let Some(nulls) = nulls {
            out.extend(&nulls.inner().sliced()[..rows.div_ceil(8)]);
        }
        let (offsets, bytes) = match column.data_type() {
            DataType::Utf8 => {
                (column.as_string::<i32>().value_offsets(), column.as_string::<i32>().value_data())
            }
            DataType::Binary => {
                (column.as_binary::<i32>().value_offsets(), column.as_binary::<i32>().value_data())
            }
            DataType::Boolean => {
                out.extend(&column.as_boolean().values().sliced()[..rows.div_ceil(8)]);
                continue;
            }
            primitive => {
                let (data, width) = (column.to_data(), primitive.primitive_width().unwrap_or(0));
                out.extend(&data.buffers()[0][data.offset() * width..][..rows * width]);
                continue;
            }
        };
        out.extend(offsets[1..].iter().flat_map(|end| (end - offsets[0]).to_le_bytes()));
        out.extend(&bytes[offsets[0] as usize..offsets[rows] as usize]);
    }
    out
}

pub(super) fn decode(fields: &[FieldRef], mut data: &[u8]) -> Result<Vec<ArrayRef>> {
    let mut take = |len: usize| {
        data.split_off(..len).ok_or_else(|| Error::Arrow("a block is cut short".to_owned()))
    };
    let rows = crate::envelope::u32_at(take(4)?, 0) as usize;
    let column = |field: &FieldRef| {
        let nulls =
            if take(1)? == [0] { None } else { Some(Buffer::from(take(rows.div_ceil(8))?)) };
        let buffers = match (field.data_type(), field.data_type().primitive_width()) {
            (_, Some(width)) => vec![Buffer::from(take(rows * width)?)],
            (DataType::Boolean, _) => vec![Buffer::from(take(rows.div_ceil(8))?)],
            _ => {
                let ends = take(4 * rows)?.as_chunks().0.iter().map(|end| i32::from_le_bytes(*end));
                let offsets: Vec<_> = [0].into_iter().chain(ends).collect();
                let bytes = Buffer::from(take(offsets[rows] as usize)?);
                vec![Buffer::from_vec(offsets), bytes]
            }
        };
        let data = ArrayData::builder(field.data_type().clone()).len(rows).null_bit_buffer(nulls);
        Ok(make_array(data.buffers(buffers).align_buffers(true).build()?))
    };
    fields.iter().map(column).collect()
}
