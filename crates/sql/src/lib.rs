//! Freshet's SQL statements: text in, syntax trees out. Nothing here plans or executes.
//!
//! [`split`] cuts a script into statements and [`parse`] reads one. Queries are `sqlparser` trees
//! in a normal form that [`Query`] describes. A clause that would parse and then have no effect is
//! an error. Spans count lines and characters from 1, in the text that was passed in.

pub mod admin;
mod body;
mod change;
mod column;
mod ddl;
mod dialect;
mod duration;
mod error;
mod grammar;
mod lambda;
mod language;
mod lexeme;
mod limits;
mod name;
mod options;
pub mod pattern;
mod query;
mod reader;
mod split;
mod statement;
mod table;
pub mod yql;

pub use sqlparser;

pub use body::{Body, BodyStatement, Definition, Insert};
pub use change::{Change, Clause, Effect, Match};
pub use column::Column;
pub use duration::{duration, iso_nanoseconds, signed_duration, zone_name};
pub use error::{Error, Result};
pub use language::{Dialect, Language};
pub use lexeme::{Lexeme, LexemeKind, lexemes};
pub use limits::{MAX_NESTING, MAX_OPERATORS};
pub use name::Name;
pub use options::{OptionValue, Options, Setting};
pub use query::{AS_OF, Emit, Query, named_table, read_index};
pub use split::{Split, split, split_first};
pub use statement::{CopySource, ObjectKind, Statement};
pub use table::TableDefinition;

/// Parses exactly one statement, with or without a final `;`.
pub fn parse(sql: &str) -> Result<Statement> {
    Dialect::Standard.parse(sql)
}

/// Parses a query, such as a stored [`Query::text`].
pub fn parse_query(sql: &str) -> Result<Query> {
    Language::default().parse_query(sql)
}

/// Parses the statements of a streaming query, such as a stored [`Body::text`].
pub fn parse_body(sql: &str) -> Result<Body> {
    Dialect::Standard.parse_body(sql)
}

/// Parses one expression.
pub fn parse_expr(sql: &str) -> Result<sqlparser::ast::Expr> {
    reader::read_all(&Language::default(), sql, |reader| reader.expr())
}
