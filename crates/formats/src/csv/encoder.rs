//! Writing CSV and TSV. Unlike Arrow's writer, this writes nested values, as JSON, and shows text
//! held as bytes.

use std::io::Write;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use memchr::{memchr_iter, memrchr};

use super::{formula, hex};
use crate::cells::{Cells, bytes_at};
use crate::column::is_binary;
use crate::file::is_signature;
use crate::json::value_encoder;
use crate::options::invalid;
use crate::write::write_lines;
use crate::{Error, Result, WriteOptions};

/// Writes batches as delimited text, quoted as in RFC 4180, with LF after each record.
///
/// NULL is an empty cell and empty text is `""`. A row is never a blank line, which readers would
/// skip, and blanks at either end are quoted, as readers would trim them. A failure of the stream is
/// [`Error::Output`].
#[derive(Clone, Debug)]
pub struct DelimitedEncoder {
    schema: SchemaRef,
    delimiter: u8,
    null: String,
    /// Whether every value has to read back. If not, values are shown as [`Cells`] shows them.
    exact: bool,
    escape_formulas: bool,
}

impl DelimitedEncoder {
    /// An encoder that shows values as [`Cells`] does, and nested ones as JSON.
    pub fn new(schema: SchemaRef, delimiter: u8) -> Self {
        Self { schema, delimiter, null: String::new(), exact: false, escape_formulas: false }
    }

    /// An encoder whose output reads back exactly. No column may be a dictionary.
    pub(crate) fn exact(schema: SchemaRef, options: &WriteOptions) -> Result<Self> {
        let WriteOptions { delimiter, escape_formulas, ref null, .. } = *options;
        let encoder = Self { schema, delimiter, null: null.clone(), exact: true, escape_formulas };
        if encoder.needs_quotes(0, null.as_bytes()) {
            let cause = format!(
                "'{}' would need quotes, which make it text; choose a marker with no delimiter, \
                 quote, line end or padding",
                null.escape_debug()
            );
            return Err(invalid("null", cause));
        }
        Ok(encoder)
    }

    /// Writes the line that names the columns.
    pub fn header(&self, out: &mut dyn Write) -> Result<()> {
        self.header_counting(out, &mut 0)
    }

    /// Writes one record for each row of `batch`.
    pub fn rows(&self, batch: &RecordBatch, out: &mut dyn Write) -> Result<()> {
        self.rows_counting(batch, out, &mut 0)
    }

    /// As [`header`](Self::header), adding to `escaped` for each cell that gets a guard.
    pub(crate) fn header_counting(&self, out: &mut dyn Write, escaped: &mut u64) -> Result<()> {
        write_lines(1, out, |_, line| {
            for (column, field) in self.schema.fields().iter().enumerate() {
                let start = self.open_cell(column, line);
                self.push_text(field.name().as_bytes(), line, escaped);
                self.close_cell(column, start, line);
            }
            Ok(())
        })
    }

    /// As [`rows`](Self::rows), adding to `escaped` for each cell that gets a guard.
    pub(crate) fn rows_counting(
        &self,
        batch: &RecordBatch,
        out: &mut dyn Write,
        escaped: &mut u64,
    ) -> Result<()> {
        let mut encode = self.row_encoder(batch)?;
        write_lines(batch.num_rows(), out, |row, line| encode(row, line, escaped))
    }

    /// A function that appends the record for one row of `batch`, and counts its guarded cells.
    pub(crate) fn row_encoder<'a>(
        &'a self,
        batch: &'a RecordBatch,
    ) -> Result<impl FnMut(usize, &mut Vec<u8>, &mut u64) -> Result<()> + 'a> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, array)| Source::new(field, array, self.exact));
        let (mut columns, mut scratch) = (columns.collect::<Result<Vec<_>>>()?, String::new());
        Ok(move |row, line: &mut Vec<u8>, escaped: &mut u64| {
            for (column, Source { nulls, values }) in columns.iter_mut().enumerate() {
                let start = self.open_cell(column, line);
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    self.push_null(values, line);
                    continue;
                }
                match values {
                    Values::Bytes { array, binary } => {
                        let bytes = bytes_at(*array, row).expect("the type was checked");
                        if *binary && hex::is_needed(bytes) {
                            hex::encode(bytes, line);
                        } else {
                            self.push_text(bytes, line, escaped);
                        }
                    }
                    Values::Shown(cells) => {
                        let text = cells.text(row, &mut scratch)?.unwrap_or_default();
                        line.extend_from_slice(text.as_bytes());
                    }
                    Values::Json(encode) => {
                        encode(row, line);
                        // Only dates, times and the like are strings here, and have no escapes.
                        if line[start] == b'"' {
                            line.pop();
                            line.remove(start);
                        }
                        // Outside text, the marker is NULL even in quotes, but padding is ignored.
                        if line[start..] == *self.null.as_bytes() {
                            line.push(b' ');
                        }
                    }
                }
                self.close_cell(column, start, line);
            }
            Ok(())
        })
    }

    /// Returns where the cell starts.
    fn open_cell(&self, column: usize, line: &mut Vec<u8>) -> usize {
        if column > 0 {
            line.push(self.delimiter);
        }
        line.len()
    }

    fn push_text(&self, text: &[u8], line: &mut Vec<u8>, escaped: &mut u64) {
        if self.escape_formulas && formula::needs_guard(text) {
            line.push(formula::GUARD);
            *escaped += 1;
        }
        line.extend_from_slice(text);
    }

    fn push_null(&self, values: &Values, line: &mut Vec<u8>) {
        let would_be_blank = self.null.is_empty() && self.schema.fields().len() == 1;
        // Where `""` has to mean empty text, the blank line stays, and the reader knows it.
        if would_be_blank && !(self.exact && matches!(values, Values::Bytes { .. })) {
            line.extend_from_slice(b"\"\"");
        } else {
            line.extend_from_slice(self.null.as_bytes());
        }
    }

    /// Quotes the cell that runs from `start` to the end of `line`, if it needs that.
    fn close_cell(&self, column: usize, start: usize, line: &mut Vec<u8>) {
        let cell = &line[start..];
        if cell.is_empty() || cell == self.null.as_bytes() || self.needs_quotes(column, cell) {
            quote_from(start, line);
        }
    }

    fn needs_quotes(&self, column: usize, cell: &[u8]) -> bool {
        let is_special = |byte| byte == self.delimiter || matches!(byte, b'"' | b'\n' | b'\r');
        // With no early exit, this loop is vectorised.
        cell.iter().fold(false, |found, &byte| found | is_special(byte))
            || matches!(cell, [b' ' | b'\t', ..] | [.., b' ' | b'\t'])
            || (self.exact && column == 0 && self.could_mislead(cell))
    }

    /// Whether a file that starts with `cell` could be taken to announce its delimiter or encoding.
    fn could_mislead(&self, cell: &[u8]) -> bool {
        let announces = cell.split_at_checked(3).is_some_and(|(word, rest)| {
            word.eq_ignore_ascii_case(b"sep") && *rest.first().unwrap_or(&self.delimiter) == b'='
        });
        announces || is_signature(cell)
    }
}

/// Puts quotes around what follows `start`, and doubles those within, in place.
fn quote_from(start: usize, line: &mut Vec<u8>) {
    let mut end = line.len();
    let mut shift = 1 + memchr_iter(b'"', &line[start..]).count();
    line.resize(end + shift + 1, b'"');
    // Each piece moves with the quote that starts it, and a second quote goes before that.
    while shift > 0 {
        let piece = match memrchr(b'"', &line[start..end]) {
            Some(quote) => start + quote,
            None => start,
        };
        line.copy_within(piece..end, piece + shift);
        shift -= 1;
        line[piece + shift] = b'"';
        end = piece;
    }
}

/// One column of a batch, with the way to write it chosen once.
struct Source<'a> {
    nulls: Option<NullBuffer>,
    values: Values<'a>,
}

type Encode<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) + 'a>;

enum Values<'a> {
    Bytes { array: &'a dyn Array, binary: bool },
    Shown(Cells<'a>),
    Json(Encode<'a>),
}

impl<'a> Source<'a> {
    fn new(field: &'a FieldRef, array: &'a ArrayRef, exact: bool) -> Result<Self> {
        let (array, data_type) = (array.as_ref(), array.data_type());
        let binary = is_binary(data_type);
        // Arrow's own text for a list or struct does not show where one string ends, nor which are
        // NULL.
        let is_nested = data_type.is_nested() && !matches!(data_type, DataType::Union(..));
        let values = if data_type.is_string() || (exact && binary) {
            Values::Bytes { array, binary }
        } else if exact || is_nested {
            let encode = value_encoder(field, array).map_err(|error| match error {
                Error::Encode { column, source } if !is_nested => {
                    Error::Unwritable { column, format: "CSV", cause: source.to_string() }
                }
                other => other,
            })?;
            Values::Json(Box::new(encode))
        } else {
            Values::Shown(Cells::new(array)?)
        };
        Ok(Self { nulls: array.logical_nulls(), values })
    }
}
