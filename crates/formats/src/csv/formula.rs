//! Keeping text from being run as a formula by a spreadsheet, reversibly.
//!
//! Such text gets a `'` in front. So does such text that already has some, which means that the
//! reader can take one off wherever it sees the pattern, and need touch nothing else.

use crate::value::Flaw;
use crate::value::number::parse_scaled;

pub(super) const GUARD: u8 = b'\'';

/// Whether `text` is written with a [`GUARD`] before it. Its own leading guards play no part.
#[inline]
pub(super) fn needs_guard(text: &[u8]) -> bool {
    let text = &text[text.iter().take_while(|&&byte| byte == GUARD).count()..];
    match text.first() {
        Some(b'=' | b'@' | b'\t' | b'\r') => true,
        Some(b'+' | b'-') => parse_scaled::<i64>(text, 0) == Err(Flaw::NotANumber),
        _ => false,
    }
}

/// The text that was written as `cell`.
pub(super) fn unescape(cell: &[u8]) -> &[u8] {
    cell.strip_prefix(&[GUARD]).filter(|text| needs_guard(text)).unwrap_or(cell)
}
