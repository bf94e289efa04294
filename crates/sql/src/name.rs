//! Names of topics, views and queries.

use std::fmt;

use sqlparser::ast::Ident;
use sqlparser::tokenizer::{Span, Token};

use crate::error::{Error, Result};
use crate::reader::{Reader, bare_word, is_variable};

/// The path of an object, such as `billing/fares`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    /// The path as written, without quotes or a leading `/`.
    pub text: String,
    /// Where it was written.
    pub span: Span,
}

impl Name {
    /// Checks a path and drops its leading `/`.
    pub fn new(path: &str, span: Span) -> Result<Self> {
        let text = path.strip_prefix('/').unwrap_or(path);
        let fault = if text.is_empty() {
            "it is empty"
        } else if text.contains(char::is_control) {
            "it has a control character"
        } else if text.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            "a segment of a path cannot be empty, `.` or `..`"
        } else {
            return Ok(Self { text: text.to_owned(), span });
        };
        Err(Error::new(format!("{path:?} is not a valid name: {fault}"), span))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Reader<'_> {
    /// A word, bare or quoted, whether or not it is a keyword.
    pub(crate) fn identifier(&mut self, what: &str) -> Result<Ident> {
        match self.peek(0) {
            token @ Token::Word(word) if !bare_word(token).is_some_and(is_variable) => {
                let ident = word.clone().into_ident(self.span());
                self.parser.advance_token();
                Ok(ident)
            }
            _ => Err(self.expected(what)),
        }
    }

    /// Identifiers with dots between them, as one string.
    pub(crate) fn dotted(&mut self, what: &str) -> Result<String> {
        let mut text = self.identifier(what)?.value;
        while self.parser.consume_token(&Token::Period) {
            text.push('.');
            text.push_str(&self.identifier(what)?.value);
        }
        Ok(text)
    }

    pub(crate) fn name(&mut self) -> Result<Name> {
        let ident = self.identifier("a name")?;
        if let symbol @ (Token::Period | Token::Div | Token::Minus) = self.peek(0) {
            let message = format!("a name with `{symbol}` in it must be written in backticks");
            return Err(Error::new(message, ident.span.union(&self.span())));
        }
        Name::new(&ident.value, ident.span)
    }
}
