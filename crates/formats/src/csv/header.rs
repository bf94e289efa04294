//! Working out a file's delimiter, and which cell fills which column, from its first lines.

use std::sync::Arc;

use arrow::datatypes::{Fields, SchemaRef};

use super::decoder::CsvDecoder;
use super::formula;
use super::split::{EmptyLines, Record, Splitter};
use crate::absent::has_default;
use crate::column::{Column, Kind};
use crate::error::{check_utf8, excerpt};
use crate::names::{Names, list, list_fields};
use crate::value::Conventions;
use crate::value::grouping::DecimalMark;
use crate::{Error, FileFormat, FileOptions, Result};

/// How many records from the top the header may be.
const SEARCHED_RECORDS: usize = 50;

const USUAL_DELIMITERS: &[u8] = b",;\t|";

/// An empty column for each field, or an error if one has a type that cannot be read.
pub(crate) fn empty_columns(schema: &SchemaRef, options: &FileOptions) -> Result<Vec<Column>> {
    let conventions = Conventions::new(&options.decode, options.date_order);
    schema.fields().iter().map(|field| Column::try_new(field, conventions, "CSV")).collect()
}

/// A decoder for the file that starts with the whole lines in `text`, and where its rows start.
/// `None` if those lines are all blank.
pub(crate) fn read_header(
    file: &str,
    text: &[u8],
    schema: &SchemaRef,
    options: &FileOptions,
) -> Result<Option<(CsvDecoder, usize)>> {
    let (announced, start) = match text {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r', b'\n', ..] => {
            (Some(*delimiter), 7)
        }
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r' | b'\n', ..] => {
            (Some(*delimiter), 6)
        }
        _ => (None, 0),
    };
    let delimiters = match options
        .delimiter
        .or(announced.filter(|&byte| byte.is_ascii() && !b"\"\r\n".contains(&byte)))
    {
        Some(delimiter) => vec![delimiter],
        None if options.format == FileFormat::Tsv => b"\t,;|".to_vec(),
        None => USUAL_DELIMITERS.to_vec(),
    };
    let (text, first_line) = (&text[start..], 1 + u64::from(start > 0));
    let names = Names::new(schema.fields());
    // Bare delimiters can be a row only where rows have begun.
    let keeps_bare = options.header == Some(false) && options.null.is_some();
    let kept = if keeps_bare { EmptyLines::Delimited } else { EmptyLines::None };
    let as_name = |cell: &[u8]| name_in(cell, &names, options);
    let records = |delimiter, count| {
        Candidate::first_records(text, delimiter, kept, first_line, count, as_name)
    };
    let decoder = |sources, width, delimiter| -> Result<_> {
        // Spreadsheets turn to semicolons where the comma is taken by numbers.
        let mark = if delimiter == b';' { DecimalMark::Either } else { DecimalMark::AssumedPoint };
        Ok(CsvDecoder::try_new(schema, delimiter, mark, options)?.with_cells(sources, width))
    };
    let firsts: Vec<_> =
        delimiters.iter().filter_map(|&delimiter| records(delimiter, 1).pop()).collect();
    if firsts.is_empty() && keeps_bare && schema.fields().len() == 1 {
        // Blank lines may be the NULLs of the only column.
        return Ok(Some((decoder(vec![Some(0)], 1, delimiters[0])?, start)));
    }
    if firsts.is_empty() || (firsts.len() < delimiters.len() && !keeps_bare) {
        return Ok(None);
    }

    if options.header == Some(false) {
        let width = schema.fields().len();
        let fitting =
            firsts.iter().find(|first| (first.cells.len()..=first.cell_count).contains(&width));
        let delimiter = fitting.unwrap_or(&firsts[0]).delimiter;
        return Ok(Some((decoder((0..width).map(Some).collect(), width, delimiter)?, start)));
    }

    // The header is the record that names the most columns; of equals, the first.
    let candidates = delimiters.iter().flat_map(|&delimiter| records(delimiter, SEARCHED_RECORDS));
    let scored = candidates
        .map(|candidate| (candidate.columns_named(&names), candidate))
        .filter(|(named, _)| *named > 0);
    let Some((_, header)) =
        scored.min_by_key(|(named, candidate)| (usize::MAX - named, candidate.record.line))
    else {
        let Record { span, line, .. } = firsts[0].record.clone();
        let cause = check_utf8(&text[span.clone()]).err().unwrap_or_else(|| {
            format!(
                "found no header that names any of the columns {}; the file starts with `{}`. \
                 Set HEADER = FALSE if it has no header, or DELIMITER if it has an unusual one",
                list_fields(schema.fields()),
                excerpt(&text[span]),
            )
        });
        return Err(Error::line(file, line, cause));
    };
    let sources = check_utf8(&text[header.record.span.clone()])
        .and_then(|()| header.sources(schema.fields(), &names, options))
        .map_err(|cause| Error::line(file, header.record.line, cause))?;

    let mut columns = empty_columns(schema, options)?;
    let stray = records(header.delimiter, SEARCHED_RECORDS)
        .into_iter()
        .take_while(|above| above.record.line < header.record.line)
        .find(|above| !above.is_title(&header, &sources, &names, &mut columns));
    if let Some(Candidate { record, .. }) = stray {
        let cause = format!(
            "this looks like the header, but there may be data above it, or another header: line \
             {} is `{}`. Remove what is above, or set HEADER = FALSE if the file has no header",
            record.line,
            excerpt(&text[record.span]),
        );
        return Err(Error::line(file, header.record.line, cause));
    }
    let decoder = decoder(sources, header.cells.len(), header.delimiter)?;
    Ok(Some((decoder, start + header.next_record)))
}

/// Takes the first record of a message for its header. Returns the position of each column's cell,
/// and the number of cells.
pub(super) fn read_first_record(
    text: &[u8],
    delimiter: u8,
    schema: &SchemaRef,
    options: &FileOptions,
) -> Result<(Vec<Option<usize>>, usize), String> {
    let names = Names::new(schema.fields());
    let as_name = |cell: &[u8]| name_in(cell, &names, options);
    let first = Candidate::first_records(text, delimiter, EmptyLines::All, 1, 1, as_name).pop();
    let Some(header) = first.filter(|header| header.columns_named(&names) > 0) else {
        return Err(format!(
            "its first line, `{}`, is not a header that names any of the columns {}; set \
             CSV_DELIMITER if cells are not separated by '{}', or FORMAT = csv if there is no header",
            excerpt(text),
            list_fields(schema.fields()),
            delimiter.escape_ascii(),
        ));
    };
    Ok((header.sources(schema.fields(), &names, options)?, header.cells.len()))
}

/// The name that a cell of a header gives.
fn name_in(cell: &[u8], names: &Names, options: &FileOptions) -> String {
    let cell = if options.escape_formulas { formula::unescape(cell) } else { cell };
    let name = String::from_utf8_lossy(cell);
    // Padding counts only if a column is declared with it.
    if names.find(cell).is_some() { name.into_owned() } else { name.trim().to_owned() }
}

/// A record that may be the header, as one delimiter splits it.
struct Candidate {
    delimiter: u8,
    record: Record,
    /// The trimmed cells, without the empty ones at the end.
    cells: Vec<String>,
    cell_count: usize,
    next_record: usize,
}

impl Candidate {
    fn first_records(
        text: &[u8],
        delimiter: u8,
        kept: EmptyLines,
        first_line: u64,
        count: usize,
        as_name: impl Fn(&[u8]) -> String,
    ) -> Vec<Self> {
        let mut splitter = Splitter::new(text, delimiter, kept, first_line);
        let next = || {
            let record = splitter.next_record()?;
            let cells = splitter.cells.iter().map(|cell| as_name(&cell.content(text)));
            let mut cells: Vec<_> = cells.collect();
            while cells.pop_if(|cell| cell.is_empty()).is_some() {}
            Some(Self {
                delimiter,
                record,
                cells,
                cell_count: splitter.cells.len(),
                next_record: splitter.at,
            })
        };
        std::iter::from_fn(next).take(count).collect()
    }

    fn columns_named(&self, names: &Names) -> usize {
        if self.record.damage.is_some() {
            return 0;
        }
        let mut named: Vec<_> =
            self.cells.iter().filter_map(|cell| names.find(cell.as_bytes())).collect();
        named.sort_unstable();
        named.dedup();
        named.len()
    }

    /// Whether this record, above `header`, is plainly a title: one cell of words that could be
    /// neither a header nor a row, good or bad. Nothing else may be passed over.
    fn is_title(
        &self,
        header: &Self,
        sources: &[Option<usize>],
        names: &Names,
        columns: &mut [Column],
    ) -> bool {
        let mut filled = self.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
        let (Some((position, cell)), None) = (filled.next(), filled.next()) else { return false };
        let has_word = cell.split(|c: char| !c.is_alphabetic()).any(|run| run.chars().count() > 1);
        let is_typed = |column: &Column| column.kind != Kind::Bytes;
        // Padded to the header's width, words make a row unless their column cannot hold them.
        let is_out_of_place = self.cell_count < header.cells.len()
            || columns
                .iter()
                .zip(sources)
                .any(|(column, &at)| at == Some(position) && is_typed(column));
        let is_value = columns
            .iter_mut()
            .any(|column| is_typed(column) && column.push_text(cell.as_bytes()).is_ok());
        self.record.damage.is_none()
            && header.cells.len() > 1
            && has_word
            && is_out_of_place
            && !is_value
            && names.find(cell.as_bytes()).is_none()
            && !cell.bytes().any(|byte| byte != self.delimiter && USUAL_DELIMITERS.contains(&byte))
    }

    /// For each of `fields`, the position of the cell that names it.
    fn sources(
        &self,
        fields: &Fields,
        names: &Names,
        options: &FileOptions,
    ) -> Result<Vec<Option<usize>>, String> {
        let mut sources = vec![None; fields.len()];
        let mut unknown = Vec::new();
        for (position, cell) in self.cells.iter().enumerate() {
            match names.find(cell.as_bytes()) {
                Some(field) if sources[field].is_some() => {
                    return Err(format!("the header names \"{cell}\" twice"));
                }
                Some(field) => sources[field] = Some(position),
                None => unknown.push(cell),
            }
        }
        let missing = fields
            .iter()
            .zip(&sources)
            .filter(|(field, source)| source.is_none() && !has_default(field));
        let missing: Fields = missing.map(|(field, _)| Arc::clone(field)).collect();
        if options.decode.strict && !unknown.is_empty() {
            return Err(format!(
                "the header has the undeclared {}, and STRICT is set",
                list(unknown)
            ));
        }
        if let Some(required) = missing.iter().find(|field| !field.is_nullable()) {
            let found = list(&self.cells);
            return Err(format!(
                "the header ({found}) lacks \"{}\", which is declared NOT NULL",
                required.name()
            ));
        }
        if !missing.is_empty() && !unknown.is_empty() && !options.ignore_unknown_columns {
            return Err(format!(
                "the header lacks {} and has the undeclared {}; correct the spelling, or set \
                 IGNORE_UNKNOWN_COLUMNS = TRUE to load NULL for what is missing",
                list_fields(&missing),
                list(unknown),
            ));
        }
        Ok(sources)
    }
}
