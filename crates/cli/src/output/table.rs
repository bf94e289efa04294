//! Aligned columns, for people to read.
//!
//! The first rows of a finite result are held back to size the columns. After that, and for an
//! endless result, rows go out as they come, and a wider one brings a new, wider heading.

use std::io::{self, Write};

use freshetdb::datafusion::arrow::array::RecordBatch;
use freshetdb::datafusion::arrow::datatypes::Schema;

use super::Layout;
use crate::error::Error;
use crate::text::{printable, width};
use freshetdb_formats::Cells;

const HELD_ROWS: usize = 10_000;
const HELD_BYTES: usize = 8 << 20;

/// A longer value overruns its column, so that it does not pad every other row.
const MAX_WIDTH: usize = 400;

/// The least width in an endless result, whose heading is written before any value is known.
const ENDLESS_WIDTH: usize = 10;

struct Column {
    width: usize,
    is_numeric: bool,
}

pub struct Table {
    heading: Vec<String>,
    columns: Vec<Column>,
    held: Vec<Vec<String>>,
    held_bytes: usize,
    is_holding: bool,
    needs_heading: bool,
    /// Whether rows have been written with no rule under them yet.
    is_open: bool,
}

impl Table {
    pub fn new(schema: &Schema, is_endless: bool) -> Self {
        let fields = schema.fields().iter();
        let width = if is_endless { ENDLESS_WIDTH } else { 0 };
        Self {
            heading: fields.clone().map(|field| printable(field.name()).into_owned()).collect(),
            columns: fields
                .map(|f| Column { width, is_numeric: f.data_type().is_numeric() })
                .collect(),
            held: Vec::new(),
            held_bytes: 0,
            is_holding: !is_endless,
            needs_heading: true,
            is_open: false,
        }
    }

    fn write_held(&mut self, out: &mut dyn Write) -> io::Result<()> {
        for row in self.held.iter().chain([&self.heading]) {
            for (column, cell) in self.columns.iter_mut().zip(row) {
                let needed = cell.lines().map(width).max().unwrap_or(0).min(MAX_WIDTH);
                self.needs_heading |= needed > column.width;
                column.width = column.width.max(needed);
            }
        }
        if std::mem::take(&mut self.needs_heading) {
            self.write_rule(out)?;
            self.write_row(&self.heading, out)?;
            self.write_rule(out)?;
        }
        self.is_open |= !self.held.is_empty();
        self.is_holding = false;
        std::mem::take(&mut self.held).iter().try_for_each(|row| self.write_row(row, out))
    }

    fn write_rule(&self, out: &mut dyn Write) -> io::Result<()> {
        for column in &self.columns {
            write!(out, "+{}", "-".repeat(column.width + 2))?;
        }
        out.write_all(b"+\n")
    }

    fn write_row(&self, row: &[String], out: &mut dyn Write) -> io::Result<()> {
        let height = row.iter().map(|cell| cell.lines().count()).max().unwrap_or(0).max(1);
        let mut cells: Vec<_> = row.iter().map(|cell| cell.lines()).collect();
        for _ in 0..height {
            for (column, lines) in self.columns.iter().zip(&mut cells) {
                let line = lines.next().unwrap_or_default();
                let padding = column.width.saturating_sub(width(line));
                let (left, right) = if column.is_numeric { (padding, 0) } else { (0, padding) };
                write!(out, "| {:left$}{line}{:right$} ", "", "")?;
            }
            out.write_all(b"|\n")?;
        }
        Ok(())
    }
}

impl Layout for Table {
    fn begin(&mut self, out: &mut dyn Write) -> Result<(), Error> {
        if !self.is_holding {
            self.write_held(out)?;
        }
        Ok(())
    }

    fn rows(&mut self, batch: &RecordBatch, out: &mut dyn Write) -> Result<(), Error> {
        let (columns, mut scratch) = (Cells::of(batch)?, String::new());
        for index in 0..batch.num_rows() {
            let mut row = Vec::with_capacity(columns.len());
            for cells in &columns {
                let text = cells.text(index, &mut scratch)?.unwrap_or("NULL");
                self.held_bytes += text.len();
                row.push(printable(text).into_owned());
            }
            self.held.push(row);
        }
        if !self.is_holding || self.held.len() >= HELD_ROWS || self.held_bytes >= HELD_BYTES {
            self.write_held(out)?;
        }
        Ok(())
    }

    fn end(&mut self, out: &mut dyn Write) -> Result<(), Error> {
        self.write_held(out)?;
        if self.is_open {
            self.write_rule(out)?;
        }
        Ok(())
    }
}
