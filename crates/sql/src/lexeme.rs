//! A scanner that accepts any text, finished or not, for splitting and highlighting.

use std::ops::Range;

use crate::Dialect;

/// What a stretch of text is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LexemeKind {
    /// Spaces and line breaks.
    Space,
    /// `-- ...`, or `/* ... */`, which nests.
    Comment,
    /// A `/*` that the text ends inside.
    OpenComment,
    /// A keyword, a bare identifier or a `$name`.
    Word,
    /// A run of digits.
    Number,
    /// Text in single quotes or dollar quotes; in YQL, in either quote or `@@`.
    String,
    /// An identifier in double quotes or backticks.
    QuotedName,
    /// Any other character.
    Symbol,
}

/// A stretch of text of one kind.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lexeme {
    /// What it is.
    pub kind: LexemeKind,
    /// Its bytes.
    pub range: Range<usize>,
}

/// Covers `text` with lexemes, in linear time. An unclosed quote runs to the end of the text.
pub fn lexemes(text: &str) -> impl Iterator<Item = Lexeme> + Clone + '_ {
    lexemes_in(Dialect::Standard, text)
}

pub(crate) fn lexemes_in(
    dialect: Dialect,
    text: &str,
) -> impl Iterator<Item = Lexeme> + Clone + '_ {
    let scan = if dialect == Dialect::Yql { scan_yql } else { scan };
    let mut start = 0;
    std::iter::from_fn(move || {
        let (kind, length) = scan(&text[start..])?;
        let range = start..start + length;
        start = range.end;
        Some(Lexeme { kind, range })
    })
}

fn scan(text: &str) -> Option<(LexemeKind, usize)> {
    let first = text.chars().next()?;
    Some(match text.as_bytes() {
        [b'-', b'-', ..] => (LexemeKind::Comment, run(text, |c| c != '\n')),
        [b'/', b'*', ..] => block_comment(text.as_bytes()),
        [b'\'', ..] => (LexemeKind::String, quoted(text.as_bytes(), false)),
        [b'e' | b'E' | b'x' | b'X', b'\'', ..] => {
            (LexemeKind::String, 1 + quoted(&text.as_bytes()[1..], true))
        }
        [b'"' | b'`', ..] => (LexemeKind::QuotedName, quoted(text.as_bytes(), false)),
        [b'$', ..] => dollar(text),
        [b'0'..=b'9', ..] => (LexemeKind::Number, run(text, |c| c.is_ascii_digit())),
        _ if first.is_whitespace() => (LexemeKind::Space, run(text, char::is_whitespace)),
        _ if first.is_alphabetic() || first == '_' => {
            (LexemeKind::Word, run(text, |c| c.is_alphanumeric() || "_$#@".contains(c)))
        }
        _ => (LexemeKind::Symbol, first.len_utf8()),
    })
}

fn scan_yql(text: &str) -> Option<(LexemeKind, usize)> {
    let word = |text| run(text, |c| c.is_alphanumeric() || c == '_');
    Some(match text.as_bytes() {
        [b'/', b'*', ..] => match text[2..].find("*/") {
            Some(at) => (LexemeKind::Comment, at + 4),
            None => (LexemeKind::OpenComment, text.len()),
        },
        [b'\'' | b'"', ..] | [b'@', b'@', ..] => {
            (LexemeKind::String, yql_quoted(text).unwrap_or(text.len()))
        }
        [b'`', ..] => (LexemeKind::QuotedName, yql_quoted(text).unwrap_or(text.len())),
        [b'$' | b'_' | b'a'..=b'z' | b'A'..=b'Z', ..] => (LexemeKind::Word, 1 + word(&text[1..])),
        _ => return scan(text),
    })
}

/// The length of the YQL string or quoted name that starts `text`, if it is closed.
pub(crate) fn yql_quoted(text: &str) -> Option<usize> {
    let text = text.as_bytes();
    let quote = text[0];
    let mut at = if quote == b'@' { 2 } else { 1 };
    loop {
        at += match (quote, text.get(at..)?) {
            (b'@', [b'@', b'@', b'@', b'@', ..]) => 4,
            (b'@', [b'@', b'@', b'@', ..]) => return Some(at + 3),
            (b'@', [b'@', b'@', ..]) => return Some(at + 2),
            (b'@', _) => 1,
            (b'`', [b'`', b'`', ..]) | (_, [b'\\', ..]) => 2,
            (_, [byte, ..]) if *byte == quote => return Some(at + 1),
            _ => 1,
        };
    }
}

fn run(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|c| !belongs(c)).unwrap_or(text.len())
}

fn quoted(text: &[u8], backslash_escapes: bool) -> usize {
    let quote = text[0];
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        let doubled = byte == quote && text.get(at + 1) == Some(&quote);
        if doubled || (backslash_escapes && byte == b'\\') {
            at += 2;
        } else if byte == quote {
            return at + 1;
        } else {
            at += 1;
        }
    }
    text.len()
}

fn block_comment(text: &[u8]) -> (LexemeKind, usize) {
    let (mut at, mut depth) = (2, 1_usize);
    while depth > 0 {
        match text[at..] {
            [] => return (LexemeKind::OpenComment, at),
            [b'/', b'*', ..] => (at, depth) = (at + 2, depth + 1),
            [b'*', b'/', ..] => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    (LexemeKind::Comment, at)
}

/// `$name`, or `$tag$ ... $tag$`.
fn dollar(text: &str) -> (LexemeKind, usize) {
    let name_end = 1 + run(&text[1..], |c| c.is_alphanumeric() || c == '_');
    if !text[name_end..].starts_with('$') {
        return (LexemeKind::Word, name_end);
    }
    let (tag, rest) = text.split_at(name_end + 1);
    (LexemeKind::String, rest.find(tag).map_or(text.len(), |at| at + 2 * tag.len()))
}
