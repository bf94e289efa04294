//! Cutting a script into statements without parsing them.

use std::ops::Range;

use crate::Dialect;
use crate::lexeme::LexemeKind;

/// The statements of a script, as byte ranges that start and end at a token.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Split {
    /// Each statement that a `;` ends, without the `;`. Empty statements are left out.
    pub statements: Vec<Range<usize>>,
    /// What follows the last of them, if that is more than finished comments.
    pub rest: Option<Range<usize>>,
}

/// Splits `script` at each `;` outside quotes, comments and `DO BEGIN ... END DO`, in linear time.
pub fn split(script: &str) -> Split {
    split_at_most(Dialect::Standard, script, usize::MAX)
}

/// Like [`split`], but reads no further than the first complete statement.
pub fn split_first(script: &str) -> Split {
    Dialect::Standard.split_first(script)
}

pub(crate) fn split_at_most(dialect: Dialect, script: &str, limit: usize) -> Split {
    let mut statements = Vec::new();
    let mut current: Option<Range<usize>> = None;
    let mut block = Block::default();
    // The body of a YQL lambda holds statements.
    let mut braces = 0_usize;
    for lexeme in dialect.lexemes(script) {
        if matches!(lexeme.kind, LexemeKind::Space | LexemeKind::Comment) {
            continue;
        }
        let text = &script[lexeme.range.clone()];
        block.advance(text);
        match text {
            "{" if dialect == Dialect::Yql => braces += 1,
            "}" => braces = braces.saturating_sub(1),
            _ => {}
        }
        if text == ";" && !block.is_open && braces == 0 {
            statements.extend(current.take());
            if statements.len() == limit {
                break;
            }
        } else {
            let start = current.map_or(lexeme.range.start, |range| range.start);
            current = Some(start..lexeme.range.end);
        }
    }
    Split { statements, rest: current }
}

/// Follows `DO BEGIN ... END DO` through a sequence of tokens.
#[derive(Default)]
struct Block<'a> {
    is_open: bool,
    open_cases: usize,
    /// Whether the latest `END` belonged to a `CASE`, so that a `do` after it may be an alias.
    ended_case: bool,
    previous: [&'a str; 2],
}

impl<'a> Block<'a> {
    fn advance(&mut self, token: &'a str) {
        let is = str::eq_ignore_ascii_case;
        let [before_last, last] = self.previous;
        self.previous = [last, token];
        if last == "." {
            return;
        }
        if is(last, "DO") && is(token, "BEGIN") {
            self.is_open = true;
        } else if is(token, "CASE") {
            self.open_cases += 1;
        } else if is(token, "END") {
            self.ended_case = self.open_cases > 0;
            self.open_cases = self.open_cases.saturating_sub(1);
        } else if is(last, "END") && is(token, "DO") && !self.ended_case {
            self.is_open = false;
        } else if token == ";" {
            // `END DO;` always ends the block: a CASE left open must not swallow the script.
            self.is_open &= !(is(before_last, "END") && is(last, "DO"));
            self.open_cases = 0;
        }
    }
}
