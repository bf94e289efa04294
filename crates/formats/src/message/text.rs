//! What the text formats share: each message adds all of its rows to a batch, or leaves no trace.

use arrow::array::{Array, BinaryArray};
use arrow::datatypes::SchemaRef;

use crate::column::{Column, finish_batch};
use crate::error::check_utf8;
use crate::{DecodedMessages, Result, RowError};

/// A batch under construction.
pub(crate) struct PartialBatch {
    pub columns: Vec<Column>,
    /// How many rows are complete.
    pub rows: usize,
}

/// Has `read` add the rows of each message that is UTF-8 to copies of the empty `columns`.
#[inline(always)]
pub(crate) fn decode_each<'a>(
    messages: &'a BinaryArray,
    schema: &SchemaRef,
    columns: &[Column],
    mut read: impl FnMut(&'a [u8], &mut PartialBatch) -> Result<(), String>,
) -> Result<DecodedMessages> {
    let offsets = messages.value_offsets();
    let first = offsets[0] as usize;
    let all = &messages.value_data()[first..offsets[messages.len()] as usize];
    // One check of all the bytes costs far less than one for each short message.
    let text = simdutf8::basic::from_utf8(all).ok();
    let mut batch = PartialBatch { columns: Column::start_batch(columns, messages.len()), rows: 0 };
    let (mut origins, mut errors) = (Vec::with_capacity(messages.len()), Vec::new());
    for (index, ends) in offsets.windows(2).enumerate() {
        let span = ends[0] as usize - first..ends[1] as usize - first;
        let is_utf8 = text.is_some_and(|text| text.get(span.clone()).is_some());
        let message = &all[span];
        let checked = if is_utf8 { Ok(()) } else { check_utf8(message) };
        match checked.and_then(|()| read(message, &mut batch)) {
            Ok(()) => origins.resize(batch.rows, index as u32),
            Err(cause) => {
                batch.rows = origins.len();
                batch.columns.iter_mut().for_each(|column| column.truncate(origins.len()));
                errors.push(RowError { index, cause });
            }
        }
    }
    let batch = finish_batch(schema, batch.columns, batch.rows)?;
    Ok(DecodedMessages { batch, messages: origins.into(), errors })
}
