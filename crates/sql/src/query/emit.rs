//! `EMIT`, which is not a reserved word.

use sqlparser::tokenizer::Token;

use crate::error::{Error, Result};
use crate::reader::{Reader, is_word};

/// When the results of a window are given out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Emit {
    /// `EMIT CHANGES` or `EMIT ON UPDATE`: whenever they change.
    Changes,
    /// `EMIT FINAL` or `EMIT ON WINDOW CLOSE`: once, when the window closes.
    Final,
}

const SPELLINGS: [(&str, Emit); 4] = [
    ("EMIT CHANGES", Emit::Changes),
    ("EMIT ON UPDATE", Emit::Changes),
    ("EMIT FINAL", Emit::Final),
    ("EMIT ON WINDOW CLOSE", Emit::Final),
];

/// Words that a name can follow, as `emit` does in `SELECT emit final FROM t`.
const BEFORE_A_NAME: [&str; 11] =
    ["SELECT", "DISTINCT", "ALL", "FROM", "JOIN", "AS", "AND", "OR", "NOT", "LIKE", "ILIKE"];

impl Reader<'_> {
    /// Whether the clause is next, as opposed to something named `emit`.
    pub(crate) fn at_emit(&self) -> bool {
        if !SPELLINGS.iter().any(|(phrase, _)| self.at(phrase)) {
            return false;
        }
        match &self.parser.get_current_token().token {
            word @ Token::Word(_) => !BEFORE_A_NAME.iter().any(|before| is_word(word, before)),
            Token::RParen | Token::RBracket | Token::RBrace | Token::Number(..) => true,
            // Any other literal ends with its quote; an operator does not.
            other => other.to_string().ends_with(['\'', '"']),
        }
    }

    /// Reads the clause, if it is next. It must end the statement.
    pub(super) fn emit(&mut self) -> Result<Option<Emit>> {
        if !self.at_emit() {
            return Ok(None);
        }
        let misplaced = self.misplaced_emit();
        let emit = SPELLINGS.iter().find(|(phrase, _)| self.eat(phrase)).map(|(_, emit)| *emit);
        let is_last = matches!(self.peek(0), Token::SemiColon | Token::EOF) || self.at("END DO");
        if is_last { Ok(emit) } else { Err(misplaced) }
    }

    pub(crate) fn refuse_emit(&self) -> Result<()> {
        if self.at_emit() { Err(self.misplaced_emit()) } else { Ok(()) }
    }

    fn misplaced_emit(&self) -> Error {
        let message = "EMIT can stand only at the very end of a SELECT, an INSERT or a view, \
            after its outermost query";
        Error::new(message, self.span())
    }
}
