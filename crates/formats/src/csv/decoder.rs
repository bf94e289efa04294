//! Records to rows, once it is known which cell fills which column.

use arrow::datatypes::SchemaRef;

use super::split::{Cell, Damage, EmptyLines, Record, Splitter};
use super::{empty_columns, formula, hex};
use crate::absent;
use crate::column::{Column, Kind, finish_batch};
use crate::error::{check_utf8, excerpt};
use crate::json::read_whole_value;
use crate::value::grouping::DecimalMark;
use crate::value::number::integer_prefix;
use crate::{BadLine, Error, FileOptions, Loaded, Result};

#[derive(Clone, Debug)]
pub(crate) struct CsvDecoder {
    pub(super) schema: SchemaRef,
    pub(super) columns: Vec<Column>,
    /// For each column, the position of its cell, if the file has one.
    sources: Vec<Option<usize>>,
    /// How many cells a record has, not counting empty ones at its end.
    width: usize,
    pub delimiter: u8,
    null: Option<String>,
    pub(super) kept: EmptyLines,
    escape_formulas: bool,
}

impl CsvDecoder {
    /// A decoder of cells that go by position. `usual_mark` holds unless the options name one.
    pub(super) fn try_new(
        schema: &SchemaRef,
        delimiter: u8,
        usual_mark: DecimalMark,
        options: &FileOptions,
    ) -> Result<Self> {
        let mark = match options.decimal_comma {
            Some(true) => DecimalMark::Comma,
            Some(false) => DecimalMark::Point,
            None => usual_mark,
        };
        let mut columns = empty_columns(schema, options)?;
        columns.iter_mut().for_each(|column| column.conventions.decimal_mark = Some(mark));
        let width = columns.len();
        let decoder = Self {
            schema: absent::relax(schema),
            columns,
            sources: Vec::new(),
            width,
            delimiter,
            null: options.null.clone(),
            kept: EmptyLines::None,
            escape_formulas: options.escape_formulas,
        };
        Ok(decoder.with_cells((0..width).map(Some).collect(), width))
    }

    /// The same for records of `width` cells, of which those at `sources` fill the columns.
    pub(super) fn with_cells(self, sources: Vec<Option<usize>>, width: usize) -> Self {
        let fills_text = |(column, source): (&Column, &Option<usize>)| {
            column.kind == Kind::Bytes && source.is_some()
        };
        let kept = match self.null.as_deref() {
            None => EmptyLines::None,
            // `""` is empty text, so only a blank line is left to stand for NULL.
            Some("") if width == 1 && self.columns.iter().zip(&sources).any(fills_text) => {
                EmptyLines::All
            }
            Some(_) => EmptyLines::Delimited,
        };
        Self { sources, width, kept, ..self }
    }

    /// The same records, with only these columns.
    pub(super) fn project(self, projection: &[usize]) -> Result<Self> {
        Ok(Self {
            schema: self.schema.project(projection)?.into(),
            columns: projection.iter().map(|&column| self.columns[column].clone()).collect(),
            sources: projection.iter().map(|&column| self.sources[column]).collect(),
            ..self
        })
    }

    /// Decodes whole records, the first of which is on `first_line` of `file`.
    pub fn decode(&self, file: &str, text: &[u8], first_line: u64) -> Result<Loaded> {
        let all_utf8 = simdutf8::basic::from_utf8(text).is_ok();
        let mut columns = self.columns.clone();
        let mut splitter = Splitter::new(text, self.delimiter, self.kept, first_line);
        let (mut rows, mut rejected) = (0, Vec::new());
        while let Some(Record { span, line, damage }) = splitter.next_record() {
            let outcome = match damage {
                // It has swallowed the rest of the file, which is too much to pass over as one line.
                Some(damage @ Damage::UnclosedQuote) => {
                    return Err(Error::line(file, line, damage));
                }
                Some(damage) => Err(damage.to_string()),
                None if all_utf8 => Ok(()),
                None => check_utf8(&text[span.clone()]),
            };
            match outcome.and_then(|()| self.push_row(&mut columns, text, &splitter.cells)) {
                Ok(()) => rows += 1,
                Err(cause) => {
                    columns.iter_mut().for_each(|column| column.truncate(rows));
                    rejected.push(BadLine::new(line, &text[span], cause));
                }
            }
        }
        let absent = absent::without_source(&self.schema, &self.sources, rows);
        Ok(Loaded { batch: finish_batch(&self.schema, columns, rows)?, rejected, absent })
    }

    /// Adds a row. On failure the caller truncates `columns`.
    pub(super) fn push_row(
        &self,
        columns: &mut [Column],
        text: &[u8],
        cells: &[Cell],
    ) -> Result<(), String> {
        if !cells
            .get(self.width..)
            .is_some_and(|extra| extra.iter().all(|cell| cell.span.is_empty()))
        {
            let delimiter = self.delimiter.escape_ascii();
            return Err(format!(
                "expected {} cells separated by '{delimiter}', found {}",
                self.width,
                cells.len()
            ));
        }
        for (column, source) in columns.iter_mut().zip(&self.sources) {
            match source {
                Some(source) => self
                    .push_cell(column, text, &cells[*source])
                    .map_err(|cause| format!("column \"{}\": {cause}", column.field.name()))?,
                None => column.push_null(),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn push_cell(&self, column: &mut Column, text: &[u8], cell: &Cell) -> Result<(), String> {
        let written = &text[cell.span.clone()];
        let is_null = match &self.null {
            None => written.is_empty(),
            Some(null) if column.kind == Kind::Bytes => !cell.quoted && written == null.as_bytes(),
            Some(null) => written.is_empty() || written == null.as_bytes(),
        };
        if is_null {
            if !column.field.is_nullable() {
                return Err("it has no value, but is declared NOT NULL".to_owned());
            }
            column.push_null();
            return Ok(());
        }
        if matches!(column.kind, Kind::Integer { .. })
            && let Some((value, end)) = integer_prefix(text, cell.span.start)
            && end == cell.span.end
            && column.kind.holds_integer(value)
        {
            column.push_word(value);
            return Ok(());
        }
        let content = cell.content(text);
        match column.kind {
            Kind::Bytes => {
                self.push_bytes(column, &content);
                return Ok(());
            }
            Kind::List | Kind::Map | Kind::Struct => return read_whole_value(column, &content),
            _ => {}
        }
        column.push_text(&content).map_err(|flaw| {
            let shown = excerpt(written);
            let misfit = column.misfit(&format!("\"{shown}\""), flaw);
            match ["na", "n/a", "#n/a", "null", "none", "\\n", "-"]
                .iter()
                .any(|word| shown.eq_ignore_ascii_case(word))
            {
                true => format!("{misfit}; if it stands for a missing value, set NULL = '{shown}'"),
                false => misfit,
            }
        })
    }

    #[inline(always)]
    fn push_bytes(&self, column: &mut Column, content: &[u8]) {
        if column.is_binary()
            && let Some(bytes) = hex::decode(content)
        {
            column.bytes.extend(bytes);
            column.push_word(column.bytes.len() as i64);
        } else if self.escape_formulas {
            column.push_bytes(formula::unescape(content));
        } else {
            column.push_bytes(content);
        }
    }
}
