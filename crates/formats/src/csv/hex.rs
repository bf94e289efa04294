//! Bytes in a cell as `\x` and pairs of hex digits, as PostgreSQL writes them.

const PREFIX: &[u8] = b"\\x";

/// Whether `bytes`, written as they are, would be refused or read as other bytes.
pub(super) fn is_needed(bytes: &[u8]) -> bool {
    simdutf8::basic::from_utf8(bytes).is_err() || decode(bytes).is_some()
}

pub(super) fn encode(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
    out.extend_from_slice(PREFIX);
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 0xF)]));
}

/// The bytes that `cell` spells, if all of it has this form.
pub(super) fn decode(cell: &[u8]) -> Option<impl Iterator<Item = u8>> {
    let digits = cell.strip_prefix(PREFIX)?;
    let (pairs, []) = digits.as_chunks::<2>() else { return None };
    let value = |digit: u8| (digit & 0xF) + if digit.is_ascii_digit() { 0 } else { 9 };
    let bytes = pairs.iter().map(move |&[high, low]| value(high) << 4 | value(low));
    digits.iter().all(u8::is_ascii_hexdigit).then_some(bytes)
}
