use sqlparser::ast::Ident;

use sqlparser::tokenizer::Token;

use crate::reader::{Reader, bare_word, is_word};
use crate::{Options, Result};

/// The types that are one word.
const TYPES: &str = "BIGINT BINARY BLOB BOOL BOOLEAN BYTEA BYTES CHAR DATE DATETIME DECIMAL DOUBLE FLOAT FLOAT4 FLOAT8 \
    INT INT2 INT4 INT8 INT16 INT32 INT64 INTEGER INTERVAL JSON NUMERIC REAL SMALLINT STRING TEXT TIME TIMESTAMP \
    TIMESTAMPTZ TINYINT UINT8 UINT16 UINT32 UINT64 UTF8 VARBINARY VARCHAR";

/// What `CREATE TOPIC` or `ALTER TOPIC` does to one consumer.
#[derive(Debug, Clone)]
pub enum ConsumerAction {
    /// `[ADD] CONSUMER name [WITH (...)]`
    Add(Ident, Options),
    /// `ALTER CONSUMER name SET (...)`
    Set(Ident, Options),
    /// `ALTER CONSUMER name RESET (...)`
    Reset(Ident, Vec<Ident>),
    /// `DROP CONSUMER name`
    Drop(Ident),
}

impl Reader<'_> {
    /// Tells `CONSUMER name` from a column that is called `consumer`.
    pub(crate) fn at_consumer(&self) -> bool {
        let is_options = is_word(self.peek(2), "WITH") && *self.peek(3) == Token::LParen;
        let is_type = bare_word(self.peek(1))
            .is_some_and(|word| TYPES.split(' ').any(|name| name.eq_ignore_ascii_case(word)));
        self.at("CONSUMER")
            && (is_options || !is_type && matches!(self.peek(2), Token::Comma | Token::RParen))
    }

    /// From just after `CONSUMER`.
    pub(crate) fn new_consumer(&mut self) -> Result<ConsumerAction> {
        Ok(ConsumerAction::Add(self.identifier("a consumer's name")?, self.final_options()?))
    }

    /// An action of `ALTER TOPIC`, if one on a consumer is next.
    pub(crate) fn consumer_action(&mut self) -> Result<Option<ConsumerAction>> {
        if self.eat("ADD CONSUMER") {
            return self.new_consumer().map(Some);
        }
        if self.eat("DROP CONSUMER") {
            return Ok(Some(ConsumerAction::Drop(self.identifier("a consumer's name")?)));
        }
        if !self.eat("ALTER CONSUMER") {
            return Ok(None);
        }
        let name = self.identifier("a consumer's name")?;
        if self.eat("RESET") {
            return Ok(Some(ConsumerAction::Reset(name, self.option_names()?)));
        }
        self.expect("SET")?;
        Ok(Some(ConsumerAction::Set(name, self.options()?)))
    }
}
