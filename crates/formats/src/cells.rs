//! Values as text for people to read.

use std::fmt;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

/// The null text shows only inside lists and structs.
const OPTIONS: FormatOptions = FormatOptions::new().with_null("NULL").with_display_error(false);

/// The values of one column, as text.
pub struct Cells<'a> {
    array: &'a dyn Array,
    nulls: Option<NullBuffer>,
    formatter: ArrayFormatter<'a>,
}

impl<'a> Cells<'a> {
    /// The cells of each column of `batch`.
    pub fn of(batch: &'a RecordBatch) -> Result<Vec<Self>, ArrowError> {
        batch.columns().iter().map(|array| Self::new(array.as_ref())).collect()
    }

    pub(crate) fn new(array: &'a dyn Array) -> Result<Self, ArrowError> {
        let formatter = ArrayFormatter::try_new(array, &OPTIONS)?;
        Ok(Self { array, nulls: array.logical_nulls(), formatter })
    }

    /// The text of a value, which may be built in `scratch`, or `None` for NULL. Bytes show as
    /// text if they are UTF-8, and otherwise as `\x` and hex digits.
    pub fn text<'s>(
        &'s self,
        row: usize,
        scratch: &'s mut String,
    ) -> Result<Option<&'s str>, ArrowError> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        scratch.clear();
        match bytes_at(self.array, row).map(str::from_utf8) {
            Some(Ok(text)) => return Ok(Some(text)),
            Some(Err(_)) => scratch.push_str("\\x"),
            None => {}
        }
        self.formatter.value(row).write(scratch)?;
        Ok(Some(scratch))
    }
}

impl fmt::Debug for Cells<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Cells").field("array", &self.array).finish_non_exhaustive()
    }
}

/// The content of a value, or `None` if `array` is neither text nor binary.
pub(crate) fn bytes_at(array: &dyn Array, row: usize) -> Option<&[u8]> {
    Some(match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value(row).as_bytes(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).as_bytes(),
        DataType::Utf8View => array.as_string_view().value(row).as_bytes(),
        DataType::Binary => array.as_binary::<i32>().value(row),
        DataType::LargeBinary => array.as_binary::<i64>().value(row),
        DataType::BinaryView => array.as_binary_view().value(row),
        DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().value(row),
        _ => return None,
    })
}
