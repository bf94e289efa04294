//! Statements and commands, taken from text as it arrives.

use std::sync::Arc;

use freshetdb_sql::sqlparser::tokenizer::Location;
use freshetdb_sql::{Dialect, LexemeKind};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::args::Source;
use crate::error::Error;

const READ_BYTES: usize = 256 << 10;

/// One SQL statement without its `;`, or one line that starts with a backslash.
#[derive(Debug)]
pub struct Entry {
    pub text: String,
    /// The name of its input, unless it was typed.
    pub origin: Option<Arc<str>>,
    /// Where in that input it starts.
    pub start: Location,
}

/// Text that has arrived and not yet been taken.
pub struct Script {
    origin: Option<Arc<str>>,
    dialect: Dialect,
    text: String,
    taken: usize,
    /// The position of `text[taken..]` in the whole input.
    position: Location,
    /// Spares a long statement from being scanned again for each piece of it.
    awaits_semicolon: bool,
}

impl Script {
    pub fn new(origin: Option<&str>, text: String) -> Self {
        let (origin, position) = (origin.map(Arc::from), Location::new(1, 1));
        Self {
            origin,
            dialect: Dialect::default(),
            text,
            taken: 0,
            position,
            awaits_semicolon: false,
        }
    }

    /// Whether `text` stops inside a statement.
    pub fn is_unfinished(text: &str, dialect: Dialect) -> bool {
        let mut script = Self { dialect, ..Self::new(None, format!("{text}\n")) };
        while script.take(false).is_some() {}
        script.take(true).is_some()
    }

    fn push(&mut self, text: &str) {
        self.text.drain(..std::mem::take(&mut self.taken));
        self.text.push_str(text);
        self.awaits_semicolon &= !text.contains(';');
    }

    /// The next entry that is known to be whole. At the end of the input, every entry is.
    fn take(&mut self, is_at_end: bool) -> Option<Entry> {
        if self.awaits_semicolon && !is_at_end {
            return None;
        }
        let text = &self.text[self.taken..];
        let first = self.dialect.lexemes(text).find(|lexeme| {
            !matches!(lexeme.kind, LexemeKind::Space | LexemeKind::Comment)
                && !matches!(&text[lexeme.range.clone()], ";" | "\u{feff}")
        });
        let start = first?.range.start;
        let text = &text[start..];
        let length = if text.starts_with('\\') {
            text.find('\n').or(is_at_end.then_some(text.len()))?
        } else {
            let mut split = self.dialect.split_first(text);
            let whole = split.statements.pop().or(split.rest.filter(|_| is_at_end));
            // A lone `-` or an open `/*` may yet turn out to be a comment before a command.
            self.awaits_semicolon = whole.is_none() && text.starts_with(char::is_alphabetic);
            whole?.end
        };
        let text = text[..length].to_owned();
        self.advance(start);
        let entry = Entry { text, origin: self.origin.clone(), start: self.position };
        self.advance(length);
        Some(entry)
    }

    fn advance(&mut self, bytes: usize) {
        for character in self.text[self.taken..][..bytes].chars() {
            let Location { line, column } = self.position;
            self.position = match character {
                '\n' => Location::new(line + 1, 1),
                '\u{feff}' => self.position,
                _ => Location::new(line, column + 1),
            };
        }
        self.taken += bytes;
    }
}

/// A script, and what is left to read of it.
pub struct Input {
    script: Script,
    reader: Option<Box<dyn AsyncRead + Unpin>>,
    /// Bytes that end in the middle of a character, or that are not UTF-8.
    undecoded: Vec<u8>,
}

impl Input {
    pub fn typed(text: String) -> Self {
        Self { script: Script::new(None, text), reader: None, undecoded: Vec::new() }
    }

    pub fn open(source: Source) -> Result<Self, Error> {
        let (name, text, reader): (_, _, Option<Box<dyn AsyncRead + Unpin>>) = match source {
            Source::Command(text) => ("<command>".to_owned(), text, None),
            Source::Stdin => ("<stdin>".into(), String::new(), Some(Box::new(tokio::io::stdin()))),
            Source::File(path) => {
                let name = path.display().to_string();
                match std::fs::File::open(path) {
                    Ok(file) => (name, String::new(), Some(Box::new(tokio::fs::File::from(file)))),
                    Err(source) => return Err(Error::Read { name, source }),
                }
            }
        };
        Ok(Self { script: Script::new(Some(&name), text), reader, undecoded: Vec::new() })
    }

    /// Sets the dialect of what has not been taken yet, which decides where its strings end.
    pub fn set_dialect(&mut self, dialect: Dialect) {
        self.script.dialect = dialect;
    }

    /// The next entry, as soon as its last byte has arrived.
    pub async fn next(&mut self) -> Result<Option<Entry>, Error> {
        loop {
            let entry = self.script.take(self.reader.is_none());
            let Some(reader) = self.reader.as_mut().filter(|_| entry.is_none()) else {
                return Ok(entry);
            };
            if str::from_utf8(&self.undecoded).is_err_and(|error| error.error_len().is_some()) {
                return Err(self.encoding_error());
            }
            self.undecoded.reserve(READ_BYTES);
            match reader.read_buf(&mut self.undecoded).await {
                Ok(0) if self.undecoded.is_empty() => self.reader = None,
                Ok(0) => return Err(self.encoding_error()),
                Ok(_) => {
                    let text =
                        self.undecoded.utf8_chunks().next().map_or("", |chunk| chunk.valid());
                    self.script.push(text);
                    self.undecoded.drain(..text.len());
                }
                Err(source) => return Err(Error::Read { name: self.name(), source }),
            }
        }
    }

    fn name(&self) -> String {
        self.script.origin.as_deref().unwrap_or_default().to_owned()
    }

    fn encoding_error(&mut self) -> Error {
        self.script.advance(self.script.text.len() - self.script.taken);
        Error::Encoding { name: self.name(), line: self.script.position.line }
    }
}
