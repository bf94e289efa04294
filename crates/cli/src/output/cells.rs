//! Values as text, for every format but JSON.

use freshetdb::datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use freshetdb::datafusion::arrow::buffer::NullBuffer;
use freshetdb::datafusion::arrow::datatypes::DataType;
use freshetdb::datafusion::arrow::error::ArrowError;
use freshetdb::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

/// The null text shows only inside lists and structs.
const OPTIONS: FormatOptions = FormatOptions::new().with_null("NULL").with_display_error(false);

/// The values of one column.
pub struct Cells<'a> {
    array: &'a dyn Array,
    nulls: Option<NullBuffer>,
    formatter: ArrayFormatter<'a>,
}

impl<'a> Cells<'a> {
    pub fn of(batch: &'a RecordBatch) -> Result<Vec<Self>, ArrowError> {
        let cells = |array: &'a ArrayRef| {
            let formatter = ArrayFormatter::try_new(array, &OPTIONS)?;
            Ok(Self { array, nulls: array.logical_nulls(), formatter })
        };
        batch.columns().iter().map(cells).collect()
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
        match self.bytes(row).map(str::from_utf8) {
            Some(Ok(text)) => return Ok(Some(text)),
            Some(Err(_)) => scratch.push_str("\\x"),
            None => {}
        }
        self.formatter.value(row).write(scratch)?;
        Ok(Some(scratch))
    }

    fn bytes(&self, row: usize) -> Option<&[u8]> {
        Some(match self.array.data_type() {
            DataType::Binary => self.array.as_binary::<i32>().value(row),
            DataType::LargeBinary => self.array.as_binary::<i64>().value(row),
            DataType::BinaryView => self.array.as_binary_view().value(row),
            DataType::FixedSizeBinary(_) => self.array.as_fixed_size_binary().value(row),
            _ => return None,
        })
    }
}
