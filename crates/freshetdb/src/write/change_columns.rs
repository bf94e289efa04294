//! `_CHANGE_TYPE` and `_CHANGE_SEQUENCE_NUMBER`, from the text that writers give to what is stored.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use freshetdb_store::Action;

use super::layout::Causes;
use crate::Result;

/// Stored as a `BOOLEAN`: true to upsert, false to delete, NULL to insert.
pub(crate) const CHANGE_TYPE: &str = "_CHANGE_TYPE";
/// Stored as bytes that sort as the numbers do.
pub(crate) const CHANGE_SEQUENCE: &str = "_CHANGE_SEQUENCE_NUMBER";

pub(super) fn action(stored: &ArrayRef, row: usize) -> Action {
    match stored.is_valid(row).then(|| stored.as_boolean().value(row)) {
        None => Action::Insert,
        Some(true) => Action::Upsert,
        Some(false) => Action::Delete,
    }
}

pub(super) fn actions(
    given: Option<&ArrayRef>,
    upserts: bool,
    rows: usize,
    causes: &mut Causes,
) -> Result<ArrayRef> {
    let Some(given) = given else {
        return Ok(Arc::new(match upserts {
            true => BooleanArray::from(BooleanBuffer::new_set(rows)),
            false => BooleanArray::new_null(rows),
        }));
    };
    let read = |(row, text): (usize, Option<&str>)| match text {
        None => upserts.then_some(true),
        Some(text) if text.eq_ignore_ascii_case("UPSERT") => Some(true),
        Some(text) if text.eq_ignore_ascii_case("DELETE") => Some(false),
        Some(text) => {
            causes
                .entry(row)
                .or_insert(format!("{CHANGE_TYPE} must be UPSERT or DELETE, not {text:?}"));
            None
        }
    };
    let given = cast(given, &DataType::Utf8)?;
    Ok(Arc::new(given.as_string::<i32>().iter().enumerate().map(read).collect::<BooleanArray>()))
}

/// Values that are bytes already, as those of a row that is updated, stay as they are.
pub(super) fn sequences(given: ArrayRef, causes: &mut Causes) -> Result<ArrayRef> {
    if given.data_type() == &DataType::Binary {
        return Ok(given);
    }
    let read = |(row, text): (usize, Option<&str>)| {
        let text = text?;
        sequence(text).or_else(|| {
            let rule = "1 to 4 parts of up to 16 hexadecimal digits, with / between them";
            causes.entry(row).or_insert(format!("{CHANGE_SEQUENCE} must be {rule}, not {text:?}"));
            None
        })
    };
    let given = cast(&given, &DataType::Utf8)?;
    Ok(Arc::new(given.as_string::<i32>().iter().enumerate().map(read).collect::<BinaryArray>()))
}

/// A missing part counts as 0, so trailing zeros are left out.
fn sequence(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for (index, part) in text.split('/').enumerate() {
        let is_valid = index < 4 && part.len() <= 16 && !part.starts_with('+');
        bytes.extend(u64::from_str_radix(part, 16).ok().filter(|_| is_valid)?.to_be_bytes());
    }
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    Some(bytes)
}
