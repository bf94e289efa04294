//! CSV and TSV. Unlike Arrow's writer, this writes nested values, as JSON, and shows text held as bytes.

use std::io::{self, Write};
use std::sync::Arc;

use freshetdb::datafusion::arrow::array::{BinaryArray, RecordBatch};
use freshetdb::datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use freshetdb_formats::encode_json_values;

use super::Layout;
use super::cells::Cells;
use crate::error::Error;

pub struct Delimited {
    schema: SchemaRef,
    delimiter: u8,
}

impl Delimited {
    pub fn new(schema: SchemaRef, delimiter: u8) -> Self {
        Self { schema, delimiter }
    }

    /// NULL is an empty field and empty text is `""`. A row is never a blank line, which readers
    /// would skip, and blanks at either end are quoted, as readers would trim them.
    fn field(&self, column: usize, text: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
        if column > 0 {
            out.write_all(&[self.delimiter])?;
        }
        let is_special = |byte| byte == self.delimiter || matches!(byte, b'"' | b'\n' | b'\r');
        let is_padded = |text: &str| text.starts_with([' ', '\t']) || text.ends_with([' ', '\t']);
        match text {
            None if self.schema.fields().len() > 1 => Ok(()),
            Some(text) if !text.is_empty() && !is_padded(text) && !text.bytes().any(is_special) => {
                out.write_all(text.as_bytes())
            }
            _ => write!(out, "\"{}\"", text.unwrap_or_default().replace('"', "\"\"")),
        }
    }
}

impl Layout for Delimited {
    fn begin(&mut self, out: &mut dyn Write) -> Result<(), Error> {
        for (column, field) in self.schema.fields().iter().enumerate() {
            self.field(column, Some(field.name()), out)?;
        }
        Ok(out.write_all(b"\n")?)
    }

    fn rows(&mut self, batch: &RecordBatch, out: &mut dyn Write) -> Result<(), Error> {
        let batch = nested_as_json(batch)?;
        let (columns, mut scratch) = (Cells::of(&batch)?, String::new());
        for row in 0..batch.num_rows() {
            for (column, cells) in columns.iter().enumerate() {
                self.field(column, cells.text(row, &mut scratch)?, out)?;
            }
            out.write_all(b"\n")?;
        }
        Ok(())
    }

    fn end(&mut self, _: &mut dyn Write) -> Result<(), Error> {
        Ok(())
    }
}

/// Arrow's own text for a list or struct does not show where one string ends, nor which are NULL.
fn nested_as_json(batch: &RecordBatch) -> Result<RecordBatch, Error> {
    let (mut fields, mut columns) =
        (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
    if columns.is_empty() {
        return Ok(batch.clone());
    }
    for (field, column) in fields.iter_mut().zip(&mut columns) {
        if field.data_type().is_nested() && !matches!(field.data_type(), DataType::Union(..)) {
            let (offsets, json, _) = encode_json_values(field, column)?.into_parts();
            *column = Arc::new(BinaryArray::new(offsets, json, column.logical_nulls()));
            *field = Arc::new(Field::new(field.name(), DataType::Binary, true));
        }
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}
