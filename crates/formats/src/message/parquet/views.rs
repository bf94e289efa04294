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
        columns.push(match column.as_string_view_opt() {
            Some(text) => copy_text(text)?,
            None => cast(column, &data_type)?,
        });
        fields.push(Field::new(field.name(), data_type, true));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

/// Arrow's cast, for the commonest case and faster on short values.
fn copy_text(text: &StringViewArray) -> Result<ArrayRef> {
    // The view of a NULL may show anything.
    let length =
        |(row, &view): (usize, &u128)| if text.is_null(row) { 0 } else { view as u32 as usize };
    let offsets = OffsetBuffer::<i32>::from_lengths(text.views().iter().enumerate().map(length));
    let total = offsets[text.len()] as usize;
    let mut bytes = vec![0; total + SHORT_BYTES];
    for (&view, ends) in text.views().iter().zip(offsets.windows(2)) {
        let (length, place) = ((ends[1] - ends[0]) as usize, &mut bytes[ends[0] as usize..]);
        if length <= INLINE_BYTES {
            place[..INLINE_BYTES].copy_from_slice(&view.to_le_bytes()[4..]);
            continue;
        }
        let ByteView { buffer_index, offset, .. } = view.into();
        let source = &text.data_buffers()[buffer_index as usize][offset as usize..];
        match source.first_chunk::<SHORT_BYTES>() {
            Some(short) if length <= SHORT_BYTES => place[..SHORT_BYTES].copy_from_slice(short),
            _ => place[..length].copy_from_slice(&source[..length]),
        }
    }
    bytes.truncate(total);
    Ok(Arc::new(StringArray::try_new(offsets, bytes.into(), text.nulls().cloned())?))
}
