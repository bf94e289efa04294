//! Text and bytes are read as views, which share a dictionary's values. So they can be measured
//! before they are copied into every row.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, ByteView, RecordBatch, RecordBatchOptions, StringArray,
    StringViewArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};

use crate::Result;
use crate::file::map_leaves;

/// A view holds a value of up to this many bytes itself, after its length.
const INLINE_BYTES: usize = 12;

/// Copying this many bytes and then dropping some is faster than copying an unknown number.
const SHORT_BYTES: usize = 32;

pub(super) fn as_view(leaf: &DataType) -> DataType {
    match leaf {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        other => other.clone(),
    }
}

fn as_plain(leaf: &DataType) -> DataType {
    match leaf {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        other => other.clone(),
    }
}

/// The length of all that the views in `data` show, at any depth.
pub(super) fn viewed_bytes(data: &ArrayData) -> u64 {
    match data.data_type() {
        DataType::Utf8View | DataType::BinaryView => {
            data.buffer::<u128>(0)[..data.len()].iter().map(|&view| u64::from(view as u32)).sum()
        }
        _ => data.child_data().iter().map(viewed_bytes).sum(),
    }
}

/// `batch`, whose views show less than 2 GiB, with each row's own copy of its values.
pub(super) fn without_views(batch: &RecordBatch) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let data_type = map_leaves(field.data_type(), &mut as_plain);
        columns.push(match column.as_string_view_opt().filter(|text| text.null_count() == 0) {
            Some(text) => copy_text(text)?,
            None => cast(column, &data_type)?,
        });
        fields.push(Field::new(field.name(), data_type, true));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

/// Arrow's cast for text with no NULLs, but faster on short values.
fn copy_text(text: &StringViewArray) -> Result<ArrayRef> {
    let mut bytes = vec![0; viewed_bytes(&text.to_data()) as usize + SHORT_BYTES];
    let (mut offsets, mut end) = (vec![0; text.len() + 1], 0);
    let buffers: Vec<&[u8]> = text.data_buffers().iter().map(|buffer| &buffer[..]).collect();
    for (&view, offset) in text.views().iter().zip(&mut offsets[1..]) {
        let (ByteView { length, buffer_index, offset: start, .. }, place) =
            (view.into(), &mut bytes[end..]);
        let length = length as usize;
        if length <= INLINE_BYTES {
            place[..16].copy_from_slice(&(view >> 32).to_le_bytes());
        } else {
            let source = &buffers[buffer_index as usize][start as usize..];
            match source.first_chunk::<SHORT_BYTES>() {
                Some(short) if length <= SHORT_BYTES => place[..SHORT_BYTES].copy_from_slice(short),
                _ => place[..length].copy_from_slice(&source[..length]),
            }
        }
        end += length;
        *offset = end as i32;
    }
    bytes.truncate(end);
    let offsets = OffsetBuffer::new(offsets.into());
    Ok(Arc::new(StringArray::try_new(offsets, bytes.into(), text.nulls().cloned())?))
}
