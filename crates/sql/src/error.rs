//! What is wrong with a statement, and where.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Span, TokenizerError};

/// The result of reading SQL.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// SQL that is malformed or not supported.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The cause, without the position.
    pub message: String,
    /// The text at fault. Its end is exclusive.
    pub span: Option<Span>,
}

impl Error {
    /// An error at `span`, or at no place in particular if that is [`Span::empty`].
    pub fn new(message: impl Into<String>, span: Span) -> Self {
        Self { message: message.into(), span: (span != Span::empty()).then_some(span) }
    }

    pub(crate) fn unsupported(what: &str, span: Span) -> Self {
        Self::new(format!("{what} is not supported"), span)
    }

    pub(crate) fn start(&self) -> Option<Location> {
        self.span.map(|span| span.start)
    }
}

impl From<TokenizerError> for Error {
    fn from(error: TokenizerError) -> Self {
        Self::new(reword(&error.message), error.location.span_to(error.location))
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                let (message, at) = split_location(&text).unwrap_or((&text, Location::empty()));
                Self::new(reword(message), at.span_to(at))
            }
            ParserError::RecursionLimitExceeded => {
                Self::new("the statement is nested too deeply", Span::empty())
            }
        }
    }
}

/// `sqlparser` gives a position only as the tail of its message.
fn split_location(text: &str) -> Option<(&str, Location)> {
    let (message, position) = text.rsplit_once(" at Line: ")?;
    let (line, column) = position.split_once(", Column: ")?;
    Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
}

/// Puts a message of `sqlparser` in the style of ours.
fn reword(message: &str) -> String {
    let Some(rest) = message.strip_prefix("Expected: ") else {
        return match message.as_bytes() {
            [first, second, ..] if first.is_ascii_uppercase() && second.is_ascii_lowercase() => {
                message[..1].to_ascii_lowercase() + &message[1..]
            }
            _ => message.to_owned(),
        };
    };
    match rest.split_once(", found: ") {
        Some((wanted, "EOF")) => format!("expected {wanted}, found the end of the statement"),
        Some((wanted, found)) => format!("expected {wanted}, found {found}"),
        None => format!("expected {rest}"),
    }
}
