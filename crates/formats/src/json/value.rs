//! Reading one JSON value into a column.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::fault::{Fault, Step};
use super::scan::{
    append_string, each_item, peek, plain_string, read_key, read_string, skip_space, skip_value,
};
use crate::column::{Column, Kind};
use crate::error::excerpt;
use crate::simd::window;
use crate::value::Flaw;
use crate::value::number::{integer_prefix, parse_float};
use crate::value::time::parse_iso;

/// Adds `text`, which must be one JSON value, to `column`. On failure adds nothing and gives the cause.
pub(crate) fn read_whole_value(column: &mut Column, text: &[u8]) -> Result<(), String> {
    let rows = column.len();
    let read = read_value(column, text, 0, 1).and_then(|end| match skip_space(text, end) {
        end if end == text.len() => Ok(()),
        extra => Err(Fault::syntax(extra, "nothing after the value")),
    });
    read.map_err(|fault| {
        column.truncate(rows);
        fault.within(column.field.name()).describe(text)
    })
}

/// Adds the value at `at` to `column`. On failure the caller truncates the column.
///
/// The commonest values take a short cut. It only ever accepts: all else, and so every refusal,
/// is left to the general path.
#[inline(always)]
pub(super) fn read_value(column: &mut Column, text: &[u8], at: usize, depth: usize) -> Step {
    match column.kind {
        Kind::Integer { .. } => {
            if let Some((value, end)) = integer_prefix(text, at)
                && !matches!(peek(text, end), b'.' | b'e' | b'E')
                && column.kind.holds_integer(value)
            {
                column.push_word(value);
                return Ok(end);
            }
        }
        Kind::Bytes if peek(text, at) == b'"' => {
            if let Some((content, end)) = plain_string(text, at) {
                column.push_bytes(content);
                return Ok(end);
            }
        }
        Kind::Timestamp(unit) if peek(text, at) == b'"' => {
            if let Some((content, end)) = plain_string(text, at)
                && let Some(Ok(count)) = parse_iso(content).map(|moment| moment.count(unit))
            {
                column.push_word(count);
                return Ok(end);
            }
        }
        Kind::Float64 => {
            if let b'0'..=b'9' | b'-' = peek(text, at)
                && let Ok(end) = skip_value(text, at, depth)
                && let Ok(value) = parse_float::<f64>(&text[at..end])
            {
                column.push_word(value.to_bits() as i64);
                return Ok(end);
            }
        }
        Kind::Boolean => {
            if let word @ ([b't', b'r', b'u', b'e', _] | [b'f', b'a', b'l', b's', b'e']) =
                window(text, at)
            {
                let value = word[0] == b't';
                column.push_word(value.into());
                return Ok(at + if value { 4 } else { 5 });
            }
        }
        _ => {}
    }
    read_any(column, text, skip_space(text, at), depth)
}

#[inline(never)]
fn read_any(column: &mut Column, text: &[u8], at: usize, depth: usize) -> Step {
    let (end, outcome) = match (peek(text, at), column.kind) {
        (b'n', _) => {
            let end = skip_value(text, at, depth)?;
            if !column.field.is_nullable() {
                return Err(Fault::field("it is null, but is declared NOT NULL"));
            }
            column.push_null();
            return Ok(end);
        }
        (b'"', Kind::Bytes) => {
            let end = append_string(text, at, &mut column.bytes)?;
            column.push_word(column.bytes.len() as i64);
            return Ok(end);
        }
        (b'[', Kind::List) => return read_list(column, text, at, depth),
        (b'{', Kind::Map) => return read_map(column, text, at, depth),
        (b'{', Kind::Struct) => return read_struct(column, text, at, depth),
        (b'"', _) => {
            let mut scratch = Vec::new();
            let (content, end) = read_string(text, at, &mut scratch)?;
            (end, column.push_text(content))
        }
        (first, kind) => {
            let end = skip_value(text, at, depth)?;
            let outcome = match (first, kind) {
                (_, Kind::Bytes) if column.is_binary() => push_base64(column, &text[at..end]),
                (b'[' | b'{', _) if kind != Kind::Bytes => Err(Flaw::WrongKind),
                _ => column.push_text(&text[at..end]),
            };
            (end, outcome)
        }
    };
    outcome
        .map(|()| end)
        .map_err(|flaw| Fault::field(column.misfit(&excerpt(&text[at..end]), flaw)))
}

fn read_list(column: &mut Column, text: &[u8], at: usize, depth: usize) -> Step {
    let items = &mut column.children[0];
    let end = each_item(text, at, depth, b']', |at| read_value(items, text, at, depth + 1))?;
    column.push_word(column.children[0].len() as i64);
    Ok(end)
}

fn read_map(column: &mut Column, text: &[u8], at: usize, depth: usize) -> Step {
    let mut scratch = Vec::new();
    let end = each_item(text, at, depth, b'}', |at| {
        let (key, value) = read_key(text, at, &mut scratch)?;
        let keys = &mut column.children[0];
        keys.push_text(key).map_err(|flaw| {
            Fault::field(keys.misfit(&format!("the key \"{}\"", excerpt(key)), flaw))
        })?;
        read_value(&mut column.children[1], text, value, depth + 1)
            .map_err(|fault| fault.within(&excerpt(key)))
    })?;
    column.push_word(column.children[0].len() as i64);
    Ok(end)
}

fn read_struct(column: &mut Column, text: &[u8], at: usize, depth: usize) -> Step {
    let row = column.len();
    let keys = column.keys.as_mut().expect("a struct column is made with keys");
    let end = keys.read(&mut column.children, row, text, at, depth)?;
    column.push_word(0);
    Ok(end)
}

/// Reads `{"base64": "..."}`, the form of bytes that are not text.
fn push_base64(column: &mut Column, json: &[u8]) -> Result<(), Flaw> {
    let object: serde_json::Map<_, _> =
        serde_json::from_slice(json).map_err(|_| Flaw::NotBinary)?;
    let encoded =
        object.get("base64").and_then(|value| value.as_str()).filter(|_| object.len() == 1);
    let bytes = encoded.and_then(|encoded| STANDARD.decode(encoded).ok()).ok_or(Flaw::NotBinary)?;
    column.push_bytes(&bytes);
    Ok(())
}
