//! Writing one line for each row.

use std::io::Write;

use arrow::array::RecordBatch;
use memchr::memchr2;

use super::columns::label;
use crate::cells::bytes_at;
use crate::file::is_signature;
use crate::json::row_encoder;
use crate::{Error, FileFormat, Result};

/// Lines are gathered up to this size, so that a large batch is never held twice.
const BUFFER_BYTES: usize = 64 << 10;

/// Writes what `push` appends for each row, and a line end. The lines before a failure are written.
pub(crate) fn write_lines(
    rows: usize,
    out: &mut dyn Write,
    mut push: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut buffer = Vec::new();
    for row in 0..rows {
        let start = buffer.len();
        if let Err(error) = push(row, &mut buffer) {
            out.write_all(&buffer[..start]).map_err(Error::Output)?;
            return Err(error);
        }
        buffer.push(b'\n');
        if buffer.len() >= BUFFER_BYTES || row + 1 == rows {
            out.write_all(&buffer).map_err(Error::Output)?;
            buffer.clear();
        }
    }
    Ok(())
}

pub(super) fn write_json(batch: &RecordBatch, out: &mut dyn Write) -> Result<()> {
    let mut encode = row_encoder(batch)?;
    write_lines(batch.num_rows(), out, |row, line| {
        encode(row, line);
        Ok(())
    })
}

/// Writes the only column of `batch`. Nothing can be escaped, so what would not read back is refused.
pub(super) fn write_raw(batch: &RecordBatch, rows_before: u64, out: &mut dyn Write) -> Result<()> {
    let array = batch.column(0).as_ref();
    write_lines(batch.num_rows(), out, |row, line| {
        let number = rows_before + row as u64 + 1;
        let value = bytes_at(array, row).expect("the type was checked");
        let flaw = match value {
            _ if array.is_null(row) => "is NULL",
            [] => "is empty, and empty lines are passed over",
            _ if memchr2(b'\n', b'\r', value).is_some() => "has a line break",
            _ if number == 1 && is_signature(value) => {
                "starts with a byte-order mark or the signature of another format"
            }
            _ => {
                line.extend_from_slice(value);
                return Ok(());
            }
        };
        Err(Error::Unwritable {
            column: batch.schema_ref().field(0).name().clone(),
            format: label(FileFormat::Raw),
            cause: format!("row {number} {flaw}; FORMAT = json_each_row can hold it"),
        })
    })
}
