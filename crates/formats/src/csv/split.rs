//! Cutting text into records and cells.
//!
//! A quote opens a quoted cell only where it is the first thing in the cell, padding aside.
//! Elsewhere it is an ordinary character.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memrchr2};

use crate::file::count_line_ends;
use crate::simd::find_cell_end;

/// A cell's place in the text, without its padding and quotes.
#[derive(Clone, Debug)]
pub(super) struct Cell {
    pub span: Range<usize>,
    pub quoted: bool,
}

impl Cell {
    #[inline]
    pub fn content<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let written = &text[self.span.clone()];
        if !self.quoted || memchr(b'"', written).is_none() {
            return Cow::Borrowed(written);
        }
        // Every quote within a quoted cell is one of a pair.
        let mut second = true;
        let single = written.iter().filter(|&&byte| {
            second ^= byte == b'"';
            byte != b'"' || second
        });
        Cow::Owned(single.copied().collect())
    }
}

/// A record that is not blank. Its cells are in [`Splitter::cells`].
#[derive(Clone, Debug)]
pub(super) struct Record {
    /// Its place in the text, without the line end.
    pub span: Range<usize>,
    /// The line on which it starts.
    pub line: u64,
    pub damage: Option<Damage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Damage {
    #[error(
        "a quoted cell has more text after its closing quote; a quote within one is written \"\""
    )]
    TextAfterQuote,
    #[error("a quote opens here and is never closed")]
    UnclosedQuote,
}

/// Which lines with nothing in their cells are records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EmptyLines {
    None,
    /// Those that have a delimiter.
    Delimited,
    All,
}

pub(super) struct Splitter<'a> {
    pub text: &'a [u8],
    delimiter: u8,
    pub kept: EmptyLines,
    /// Where the next record starts.
    pub at: usize,
    line: u64,
    /// The cells of the latest record.
    pub cells: Vec<Cell>,
}

impl<'a> Splitter<'a> {
    pub fn new(text: &'a [u8], delimiter: u8, kept: EmptyLines, first_line: u64) -> Self {
        Self { text, delimiter, kept, at: 0, line: first_line, cells: Vec::new() }
    }

    /// Turns to another text, from its first line.
    pub fn restart(&mut self, text: &'a [u8]) {
        (self.text, self.at, self.line) = (text, 0, 1);
    }

    /// The next record, passing over blank lines. A quoted cell, even `""`, is not blank.
    pub fn next_record(&mut self) -> Option<Record> {
        while self.at < self.text.len() {
            let record = self.split_record();
            let is_kept = match self.kept {
                EmptyLines::None => false,
                EmptyLines::Delimited => self.cells.len() > 1,
                EmptyLines::All => true,
            };
            let is_blank = self.cells.iter().all(|cell| cell.span.is_empty() && !cell.quoted)
                && !is_kept
                && record.damage.is_none();
            if !is_blank {
                return Some(record);
            }
        }
        None
    }

    /// The next record, even if it is blank or the text has ended.
    pub fn split_record(&mut self) -> Record {
        let (text, delimiter) = (self.text, self.delimiter);
        let mut record = Record { span: self.at..self.at, line: self.line, damage: None };
        let mut at = self.at;
        self.cells.clear();
        let end = loop {
            while text.get(at).is_some_and(|&byte| is_padding(byte, delimiter)) {
                at += 1;
            }
            let end = if text.get(at) == Some(&b'"') {
                self.split_quoted(at, &mut record.damage)
            } else {
                let end = find_cell_end(text, at, delimiter);
                let padding = text[at..end]
                    .iter()
                    .rev()
                    .take_while(|&&byte| is_padding(byte, delimiter))
                    .count();
                self.cells.push(Cell { span: at..end - padding, quoted: false });
                end
            };
            if text.get(end) != Some(&delimiter) {
                break end;
            }
            at = end + 1;
        };
        record.span.end = end;
        self.at = text.len().min(end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 });
        self.line += 1;
        record
    }

    /// Adds the cell whose quote opens at `open`, and returns where it ends.
    fn split_quoted(&mut self, open: usize, damage: &mut Option<Damage>) -> usize {
        let Some(close) = closing_quote(self.text, open) else {
            *damage = Some(Damage::UnclosedQuote);
            return self.text.len();
        };
        self.cells.push(Cell { span: open + 1..close, quoted: true });
        self.line += count_line_ends(&self.text[open..close]);
        let end = find_cell_end(self.text, close + 1, self.delimiter);
        if !self.text[close + 1..end].iter().all(|&byte| is_padding(byte, self.delimiter)) {
            *damage = Some(Damage::TextAfterQuote);
        }
        end
    }
}

/// Where the last whole record of `text` ends. Only quotes are looked at, not cells.
pub(crate) fn end_of_records(text: &[u8], delimiter: u8) -> Option<usize> {
    let mut end = None;
    let mut at = 0;
    loop {
        let quote = memchr(b'"', &text[at..]).map_or(text.len(), |found| at + found);
        end = memrchr2(b'\n', b'\r', &text[at..quote]).map(|found| at + found + 1).or(end);
        if quote == text.len() {
            return end;
        }
        let before = text[..quote].iter().rfind(|&&byte| !is_padding(byte, delimiter));
        let opens = before.is_none_or(|&byte| byte == delimiter || byte == b'\n' || byte == b'\r');
        match if opens { closing_quote(text, quote) } else { Some(quote) } {
            Some(last) => at = last + 1,
            None => return end,
        }
    }
}

fn closing_quote(text: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        let quote = at + memchr(b'"', &text[at..])?;
        if text.get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        at = quote + 2;
    }
}

#[inline(always)]
fn is_padding(byte: u8, delimiter: u8) -> bool {
    matches!(byte, b' ' | b'\t') && byte != delimiter
}
