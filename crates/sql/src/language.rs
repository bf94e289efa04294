//! The dialects, and reading text in one of them.

use crate::lexeme::lexemes_in;
use crate::reader::read_all;
use crate::split::split_at_most;
use crate::{Body, Lexeme, Query, Result, Split, Statement};

/// A way of writing SQL.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    /// DataFusion's SQL, with Freshet's statements.
    #[default]
    Standard,
    /// YDB's SQL, with Freshet's statements.
    Yql,
}

impl Dialect {
    /// [`parse`](crate::parse) in this dialect.
    pub fn parse(self, sql: &str) -> Result<Statement> {
        Language::from(self).parse(sql)
    }

    /// [`parse_body`](crate::parse_body) in this dialect.
    pub fn parse_body(self, sql: &str) -> Result<Body> {
        Language::from(self).parse_body(sql)
    }

    /// [`lexemes`](crate::lexemes) in this dialect.
    pub fn lexemes(self, text: &str) -> impl Iterator<Item = Lexeme> + Clone + '_ {
        lexemes_in(self, text)
    }

    /// [`split_first`](crate::split_first) in this dialect.
    pub fn split_first(self, script: &str) -> Split {
        split_at_most(self, script, 1)
    }
}

/// All that the reading of a text depends on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Language {
    /// The dialect.
    pub dialect: Dialect,
    /// The `$name = ...` statements that came before, as written. Only YQL sees them.
    pub definitions: Vec<String>,
}

impl From<Dialect> for Language {
    fn from(dialect: Dialect) -> Self {
        Self { dialect, definitions: Vec::new() }
    }
}

impl Language {
    /// [`parse`](crate::parse) in this language.
    pub fn parse(&self, sql: &str) -> Result<Statement> {
        read_all(self, sql, |reader| reader.statement())
    }

    /// [`parse_query`](crate::parse_query) in this language.
    pub fn parse_query(&self, sql: &str) -> Result<Query> {
        read_all(self, sql, |reader| reader.query())
    }

    /// [`parse_body`](crate::parse_body) in this language.
    pub fn parse_body(&self, sql: &str) -> Result<Body> {
        read_all(self, sql, |reader| {
            let statements = reader.body_statements()?;
            Ok(Body { text: sql.to_owned(), statements })
        })
    }
}
