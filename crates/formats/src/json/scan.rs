//! The grammar of JSON. Values that are skipped are checked as strictly as those that are read.

use super::fault::{Fault, Step};
use crate::simd::{find_json_special, skip_digits};

/// How many objects and arrays may enclose a JSON value, the message itself included.
pub const MAX_NESTING: usize = 128;

/// The byte at `at`. Past the end it is zero, which no rule of the grammar accepts.
#[inline(always)]
pub(super) fn peek(text: &[u8], at: usize) -> u8 {
    text.get(at).copied().unwrap_or(0)
}

#[inline(always)]
pub(super) fn skip_space(text: &[u8], mut at: usize) -> usize {
    while matches!(peek(text, at), b' ' | b'\t' | b'\n' | b'\r') {
        at += 1;
    }
    at
}

/// Passes over the value at `at`, which lies within `depth` objects and arrays.
#[inline(always)]
pub(super) fn skip_value(text: &[u8], at: usize, depth: usize) -> Step {
    match peek(text, at) {
        b'"' => skip_string(text, at),
        b'0'..=b'9' | b'-' => skip_number(text, at),
        _ => skip_other(text, at, depth),
    }
}

fn skip_other(text: &[u8], at: usize, depth: usize) -> Step {
    let word = |word: &[u8]| match text[at..].starts_with(word) {
        true => Ok(at + word.len()),
        false => Err(Fault::syntax(at, "a value")),
    };
    match peek(text, at) {
        b't' => word(b"true"),
        b'f' => word(b"false"),
        b'n' => word(b"null"),
        b'[' => each_item(text, at, depth, b']', |at| skip_value(text, at, depth + 1)),
        b'{' => each_item(text, at, depth, b'}', |at| {
            let value = skip_colon(text, skip_string(text, expect_key(text, at)?)?)?;
            skip_value(text, value, depth + 1)
        }),
        b' ' | b'\t' | b'\n' | b'\r' => skip_value(text, skip_space(text, at), depth),
        _ => Err(Fault::syntax(at, "a value")),
    }
}

/// Calls `read` at the start of each item of the array or object that opens at `at`.
#[inline(always)]
pub(super) fn each_item(
    text: &[u8],
    at: usize,
    depth: usize,
    close: u8,
    mut read: impl FnMut(usize) -> Step,
) -> Step {
    check_depth(depth)?;
    let mut at = skip_space(text, at + 1);
    if peek(text, at) == close {
        return Ok(at + 1);
    }
    loop {
        at = skip_space(text, read(at)?);
        match peek(text, at) {
            b',' => at = skip_space(text, at + 1),
            byte if byte == close => return Ok(at + 1),
            _ => {
                return Err(Fault::syntax(
                    at,
                    if close == b']' { "`,` or `]`" } else { "`,` or `}`" },
                ));
            }
        }
    }
}

#[inline(always)]
pub(super) fn check_depth(depth: usize) -> Step<()> {
    if depth < MAX_NESTING { Ok(()) } else { Err(Box::new(Fault::TooDeep)) }
}

#[inline(always)]
fn expect_key(text: &[u8], at: usize) -> Step {
    match peek(text, at) {
        b'"' => Ok(at),
        _ => Err(Fault::syntax(at, "a field name in double quotes")),
    }
}

#[inline(always)]
fn skip_colon(text: &[u8], at: usize) -> Step {
    let at = skip_space(text, at);
    match peek(text, at) {
        b':' => Ok(skip_space(text, at + 1)),
        _ => Err(Fault::syntax(at, "`:`")),
    }
}

/// The key at `at`, and where its value starts.
#[inline(always)]
pub(super) fn read_key<'a>(
    text: &'a [u8],
    at: usize,
    scratch: &'a mut Vec<u8>,
) -> Step<(&'a [u8], usize)> {
    let (key, end) = read_string(text, expect_key(text, at)?, scratch)?;
    Ok((key, skip_colon(text, end)?))
}

#[inline(always)]
fn skip_number(text: &[u8], mut at: usize) -> Step {
    let digits = |at| match skip_digits(text, at) {
        end if end > at => Ok(end),
        _ => Err(Fault::syntax(at, "a digit")),
    };
    if peek(text, at) == b'-' {
        at += 1;
    }
    at = if peek(text, at) == b'0' { at + 1 } else { digits(at)? };
    if peek(text, at) == b'.' {
        at = digits(at + 1)?;
    }
    if matches!(peek(text, at), b'e' | b'E') {
        at = digits(at + 1 + usize::from(matches!(peek(text, at + 1), b'+' | b'-')))?;
    }
    Ok(at)
}

/// The content and the end of the string that opens at `at`, if it has no escapes and is valid.
#[inline(always)]
pub(super) fn plain_string(text: &[u8], at: usize) -> Option<(&[u8], usize)> {
    let stop = find_json_special(text, at + 1);
    (peek(text, stop) == b'"').then(|| (&text[at + 1..stop], stop + 1))
}

#[inline(always)]
fn skip_string(text: &[u8], at: usize) -> Step {
    let stop = find_json_special(text, at + 1);
    if peek(text, stop) == b'"' { Ok(stop + 1) } else { unescape(text, stop, |_| ()) }
}

/// The content and the end of the string that opens at `at`. Only escapes make it use `scratch`.
#[inline(always)]
pub(super) fn read_string<'a>(
    text: &'a [u8],
    at: usize,
    scratch: &'a mut Vec<u8>,
) -> Step<(&'a [u8], usize)> {
    if let Some(found) = plain_string(text, at) {
        return Ok(found);
    }
    scratch.clear();
    let end = append_string(text, at, scratch)?;
    Ok((scratch, end))
}

/// Appends the content of the string that opens at `at`.
pub(super) fn append_string(text: &[u8], at: usize, content: &mut Vec<u8>) -> Step {
    unescape(text, at + 1, |piece| content.extend_from_slice(piece))
}

/// Hands `emit` the content of a string from `at`, which is inside it, to its end.
#[inline(never)]
fn unescape(text: &[u8], mut at: usize, mut emit: impl FnMut(&[u8])) -> Step {
    loop {
        let stop = find_json_special(text, at);
        emit(&text[at..stop]);
        match text.get(stop) {
            Some(b'"') => return Ok(stop + 1),
            Some(b'\\') => {}
            Some(_) => {
                return Err(Fault::syntax(stop, "an escape in place of a control character"));
            }
            None => return Err(Fault::syntax(stop, "a closing quote")),
        }
        let byte = match peek(text, stop + 1) {
            byte @ (b'"' | b'\\' | b'/') => byte,
            b'b' => 0x08,
            b'f' => 0x0C,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'u' => {
                let c = unicode_escape(text, stop)
                    .ok_or_else(|| Fault::syntax(stop, "a whole Unicode character"))?;
                emit(c.encode_utf8(&mut [0; 4]).as_bytes());
                at = stop + 6 * c.len_utf16();
                continue;
            }
            _ => return Err(Fault::syntax(stop, "a valid escape")),
        };
        emit(&[byte]);
        at = stop + 2;
    }
}

/// The character written at `at` as `\uXXXX`, or as two of those that form a surrogate pair.
fn unicode_escape(text: &[u8], at: usize) -> Option<char> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits
            .iter()
            .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let first = unit(at)?;
    char::from_u32(first.into()).or_else(|| char::decode_utf16([first, unit(at + 6)?]).next()?.ok())
}

/// How far the JSON value at the start of some lines reaches.
pub(crate) enum Extent {
    Ends(usize),
    /// It is valid for as long as the lines last.
    Unfinished,
    Invalid,
}

pub(crate) fn extent_of_value(lines: &[u8]) -> Extent {
    match skip_value(lines, skip_space(lines, 0), 0).map_err(|fault| *fault) {
        Ok(end) => Extent::Ends(end),
        Err(Fault::Syntax { at, .. }) if at >= lines.len() => Extent::Unfinished,
        Err(_) => Extent::Invalid,
    }
}
