//! The formats that have one record on each line: raw and JSON Lines.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BinaryBuilder, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use memchr::{memchr_iter, memchr2};

use super::blocks::Block;
use crate::json::keys_of;
use crate::names::{Names, list, list_fields};
use crate::{BadLine, Error, JsonDecoder, Loaded, Result};

pub(super) fn decode_raw(schema: SchemaRef, text: &[u8]) -> Result<Loaded> {
    let mut messages = BinaryBuilder::with_capacity(0, text.len());
    let mut start = 0;
    for end in memchr_iter(b'\n', text).chain([text.len()]) {
        let line = &text[start..end];
        let message = line.strip_suffix(b"\r").unwrap_or(line);
        if !message.is_empty() {
            messages.append_value(message);
        }
        start = end + 1;
    }
    let column = cast(&messages.finish(), schema.field(0).data_type())?;
    Ok(Loaded {
        batch: RecordBatch::try_new(Arc::clone(&schema), vec![column])?,
        rejected: Vec::new(),
    })
}

pub(super) fn decode_json(decoder: &JsonDecoder, block: &Block) -> Loaded {
    let lines: Vec<_> = filled_lines(block).collect();
    let decoded = decoder.decode_spans(&block.text, lines.iter().map(|(_, span)| span.clone()));
    let rejected = decoded.errors.into_iter().map(|error| {
        let (line, span) = lines[error.index].clone();
        BadLine::new(line, &block.text[span], error.cause)
    });
    Loaded { batch: decoded.batch, rejected: rejected.collect() }
}

/// Refuses a file that is not JSON Lines, or has nothing to do with `schema`, by its first block.
/// Returns `false` if the block has no field to judge by.
pub(super) fn check_json_start(file: &str, block: &Block, schema: &SchemaRef) -> Result<bool> {
    let mut lines =
        filled_lines(block).map(|(line, span)| (line, block.text[span].trim_ascii())).peekable();
    if let Some(&(line, first)) = lines.peek() {
        let layout = match first {
            [b'[', rest @ ..] if matches!(rest.trim_ascii(), [] | [b']'] | [b'{', ..]) => {
                Some(("one JSON array", ".[]"))
            }
            b"{" => Some(("JSON that is spread over several lines", ".")),
            _ => None,
        };
        if let Some((layout, filter)) = layout {
            let cause = format!(
                "the file holds {layout}, not one object on each line; `jq -c '{filter}'` converts it"
            );
            return Err(Error::line(file, line, cause));
        }
    }
    let names = Names::new(schema.fields());
    let mut first_stranger = None;
    for (line, keys) in lines
        .filter_map(|(line, text)| Some((line, keys_of(text).filter(|keys| !keys.is_empty())?)))
    {
        if keys.iter().any(|key| names.find(key).is_some()) {
            return Ok(true);
        }
        first_stranger.get_or_insert((line, keys));
    }
    let Some((line, keys)) = first_stranger else { return Ok(false) };
    let cause = format!(
        "none of the fields ({}) matches a column ({})",
        list(keys),
        list_fields(schema.fields())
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
