//! CSV and TSV. Unlike Arrow's writer, this takes nested values and shows text held as bytes.

use std::io::{self, Write};

use freshetdb::datafusion::arrow::array::RecordBatch;
use freshetdb::datafusion::arrow::datatypes::SchemaRef;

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
    /// would skip.
    fn field(&self, column: usize, text: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
        if column > 0 {
            out.write_all(&[self.delimiter])?;
        }
        let is_special = |byte| byte == self.delimiter || matches!(byte, b'"' | b'\n' | b'\r');
        match text {
            None if self.schema.fields().len() > 1 => Ok(()),
            Some(text) if !text.is_empty() && !text.bytes().any(is_special) => {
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
        let (columns, mut scratch) = (Cells::of(batch)?, String::new());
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
