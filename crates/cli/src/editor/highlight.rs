//! Colours for SQL as it is typed.

use std::borrow::Cow;

use freshetdb_sql::{Dialect, LexemeKind};
use rustyline::highlight::{CmdKind, Highlighter};

use super::keywords::is_keyword;
use crate::text::styled;

#[derive(Default)]
pub struct Colors {
    pub dialect: Dialect,
}

impl Highlighter for Colors {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        if line.starts_with('\\') {
            return line.into();
        }
        let pieces = self.dialect.lexemes(line).map(|lexeme| {
            let text = &line[lexeme.range];
            let style = match lexeme.kind {
                LexemeKind::Word if is_keyword(text) => "1;34",
                LexemeKind::Word if text.starts_with('$') => "36",
                LexemeKind::String => "32",
                LexemeKind::Number => "35",
                LexemeKind::Comment | LexemeKind::OpenComment => "2",
                _ => return Cow::Borrowed(text),
            };
            styled(text, style).into()
        });
        pieces.collect::<String>().into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}
