//! The formats that have one record on each line: raw and JSON Lines.

use std::iter;
use std::ops::Range;

use arrow::array::{BinaryBuilder, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use memchr::{memchr_iter, memchr2};

use super::blocks::Block;
use crate::absent;
use crate::error::check_utf8;
use crate::json::{Extent, extent_of_value, keys_of};
use crate::names::{Names, list, list_fields};
use crate::{BadLine, Error, JsonDecoder, Loaded, Result};

pub(super) fn decode_raw(schema: SchemaRef, block: &Block) -> Result<Loaded> {
    let (text, data_type) = (&block.text[..], schema.field(0).data_type());
    let may_misfit = data_type.is_string() && check_utf8(text).is_err();
    let mut rejected = Vec::new();
    let mut messages = BinaryBuilder::with_capacity(0, text.len());
    let mut start = 0;
    for (number, end) in (block.first_line..).zip(memchr_iter(b'\n', text).chain([text.len()])) {
        let line = &text[start..end];
        let message = line.strip_suffix(b"\r").unwrap_or(line);
        if may_misfit && let Err(cause) = check_utf8(message) {
            rejected.push(BadLine::new(number, message, cause));
        } else if !message.is_empty() {
            messages.append_value(message);
        }
        start = end + 1;
    }
    let column = cast(&messages.finish(), data_type)?;
    let batch = RecordBatch::try_new(absent::relax(&schema), vec![column])?;
    Ok(Loaded { batch, rejected, absent: Vec::new() })
}

/// Decodes the lines of `block`, other than those in `rejected`, which ascend.
pub(super) fn decode_json(
    decoder: &JsonDecoder,
    block: &Block,
    mut rejected: Vec<BadLine>,
) -> Loaded {
    let mut lines: Vec<_> = filled_lines(block).collect();
    if !rejected.is_empty() {
        lines.retain(|(line, _)| rejected.binary_search_by_key(line, |bad| bad.line).is_err());
    }
    let (decoded, absent) =
        decoder.decode_spans(&block.text, lines.iter().map(|(_, span)| span.clone()));
    rejected.extend(decoded.errors.into_iter().map(|error| {
        let (line, span) = lines[error.index].clone();
        BadLine::new(line, &block.text[span], error.cause)
    }));
    rejected.sort_by_key(|bad| bad.line);
    Loaded { batch: decoded.batch, rejected, absent }
}

/// Watches JSON Lines until one has a field that matches a column.
pub(super) struct JsonStart {
    follow: bool,
    has_lines: bool,
    has_matched: bool,
}

impl JsonStart {
    pub fn new(follow: bool) -> Self {
        Self { follow, has_lines: false, has_matched: false }
    }

    /// Refuses a file that is not JSON Lines, or has nothing to do with `schema`.
    ///
    /// What a followed block holds is an accident of timing, and says nothing of the whole. There,
    /// the lines that would be all NULL before the first match are returned as bad ones instead.
    pub fn check(&mut self, file: &str, block: &Block, schema: &SchemaRef) -> Result<Vec<BadLine>> {
        let mut strangers = Vec::new();
        if self.has_matched {
            return Ok(strangers);
        }
        if !self.follow && !self.has_lines {
            self.has_lines = filled_lines(block).next().is_some();
            check_layout(file, block)?;
        }
        let names = Names::new(schema.fields());
        for (line, span) in filled_lines(block) {
            let text = &block.text[span];
            let Some(keys) = keys_of(text).filter(|keys| !keys.is_empty()) else { continue };
            if keys.iter().any(|key| names.find(key).is_some()) {
                self.has_matched = true;
                break;
            }
            if self.follow || strangers.is_empty() {
                let (keys, columns) = (list(keys), list_fields(schema.fields()));
                let cause = format!("none of the fields ({keys}) matches a column ({columns})");
                strangers.push(BadLine::new(line, text, cause));
            }
        }
        match strangers.first() {
            _ if self.follow => Ok(strangers),
            Some(first) if !self.has_matched => Err(Error::line(file, first.line, &first.cause)),
            _ => Ok(Vec::new()),
        }
    }
}

/// Refuses a file whose first value parses across lines, or is an array with nothing after it.
fn check_layout(file: &str, block: &Block) -> Result<()> {
    let Some((line, first)) = filled_lines(block).next() else { return Ok(()) };
    let text = &block.text[first.start..];
    let is_array = text.trim_ascii_start().starts_with(b"[");
    let is_other_json = match extent_of_value(text) {
        Extent::Ends(end) => end > first.len() || (is_array && text[end..].trim_ascii().is_empty()),
        // A line that is cut short can take the next for its missing value, but not two.
        Extent::Unfinished => filled_lines(block).nth(2).is_some(),
        Extent::Invalid => false,
    };
    if !is_other_json {
        return Ok(());
    }
    let (layout, filter) = match is_array {
        true => ("one JSON array", ".[]"),
        false => ("JSON that is spread over several lines", "."),
    };
    let cause = format!(
        "the file holds {layout}, not one object on each line; `jq -c '{filter}'` converts it"
    );
    Err(Error::line(file, line, cause))
}

/// The number and place of each line that is not blank.
fn filled_lines(block: &Block) -> impl Iterator<Item = (u64, Range<usize>)> {
    let text = &block.text[..];
    let mut start = 0;
    let spans = iter::from_fn(move || {
        let rest = text.get(start..)?;
        let span = start..start + memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        start = span.end + if text[span.end..].starts_with(b"\r\n") { 2 } else { 1 };
        Some(span)
    });
    (block.first_line..)
        .zip(spans)
        .filter(|(_, span)| !text[span.clone()].trim_ascii_start().is_empty())
}
