//! Failures that concern a whole file, batch or statement.

use std::io;

use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

/// The result of anything in this crate that can fail as a whole.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an input cannot be used at all. Single bad rows are reported with the good ones instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An option has a bad value, or means nothing for the format.
    #[error("option {}: {cause}", key.to_uppercase())]
    InvalidOption {
        /// The option's name.
        key: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A column has a type that the format cannot hold.
    #[error("column \"{column}\" has type {data_type}, which {format} cannot hold")]
    UnsupportedType {
        /// The column's name.
        column: String,
        /// Its type.
        data_type: DataType,
        /// The format's name.
        format: &'static str,
    },
    /// The columns of a batch cannot be paired with the declared ones.
    #[error("{0}")]
    Columns(String),
    /// A column cannot be written as JSON.
    #[error("cannot write column \"{column}\" as JSON: {source}")]
    Encode {
        /// The column's name.
        column: String,
        /// What stood in the way.
        source: ArrowError,
    },
    /// A path or pattern names nothing that can be loaded, or a file is unusable as a whole.
    #[error("{file}: {cause}")]
    File {
        /// The path or pattern.
        file: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A line makes the rest of its file unreadable.
    #[error("{file}, line {line}: {cause}")]
    Line {
        /// The file's name.
        file: String,
        /// The line, counted from 1.
        line: u64,
        /// What is wrong with it.
        cause: String,
    },
    /// Reading or decompressing failed.
    #[error("cannot read {file}: {source}")]
    Io {
        /// The file's name.
        file: String,
        /// The failure.
        source: io::Error,
    },
    /// A file cannot be created or completed.
    #[error("cannot write {file}: {source}")]
    Write {
        /// The file's name.
        file: String,
        /// The failure.
        source: io::Error,
    },
    /// The file to be written is already there.
    #[error("{file} already exists; set OVERWRITE = TRUE to replace it")]
    Exists {
        /// The file's name.
        file: String,
    },
    /// A value cannot be written so that it reads back.
    #[error("cannot write column \"{column}\" as {format}: {cause}")]
    Unwritable {
        /// The column's name.
        column: String,
        /// The format's name.
        format: &'static str,
        /// What is wrong with the value.
        cause: String,
    },
    /// The stream that an encoder was given failed.
    #[error(transparent)]
    Output(io::Error),
    /// Arrow refused an operation.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl Error {
    pub(crate) fn file(file: &str, cause: impl ToString) -> Self {
        Self::File { file: file.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn line(file: &str, line: u64, cause: impl ToString) -> Self {
        Self::Line { file: file.to_owned(), line, cause: cause.to_string() }
    }

    pub(crate) fn io(file: &str, source: io::Error) -> Self {
        Self::Io { file: file.to_owned(), source }
    }

    pub(crate) fn write(file: &str, source: io::Error) -> Self {
        Self::Write { file: file.to_owned(), source }
    }

    pub(crate) fn unsupported(field: &Field, format: &'static str) -> Self {
        let (column, data_type) = (field.name().clone(), field.data_type().clone());
        Self::UnsupportedType { column, data_type, format }
    }
}

/// The start of `text`, short enough for a message and safe to print on one line.
pub(crate) fn excerpt(text: &[u8]) -> String {
    const MAX_CHARS: usize = 80;
    let text = String::from_utf8_lossy(&text[..text.len().min(4 * (MAX_CHARS + 1))]);
    let mut chars = text.chars();
    let mut shown = String::new();
    for c in chars.by_ref().take(MAX_CHARS) {
        if c.is_control() {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    if chars.next().is_some() {
        shown.push_str("...");
    }
    shown
}

/// The cause to report if `text` is not UTF-8.
pub(crate) fn check_utf8(text: &[u8]) -> Result<(), String> {
    simdutf8::compat::from_utf8(text).map(drop).map_err(|error| {
        let at = error.valid_up_to();
        format!(
            "byte {} (0x{:02X}) is not valid UTF-8; text must be saved as UTF-8",
            at + 1,
            text[at]
        )
    })
}
