//! A session's dialect.

use freshetdb_sql::{BodyStatement, Statement};

use crate::{Error, Result, Session, Span};

/// Reads a statement in the session's dialect.
pub(crate) fn parse(_session: &Session, sql: &str) -> Result<Statement> {
    Ok(freshetdb_sql::Dialect::Standard.parse(sql)?)
}

/// The error of the statement `sql`, with any advice on dialects.
pub(crate) fn advise(_session: &Session, _sql: &str, error: Error) -> Error {
    error
}

/// Runs a definition or a `PRAGMA` that stands on its own, and returns its tag.
pub(crate) fn define(_session: &Session, _statement: BodyStatement) -> Result<&'static str> {
    Err(Error::sql("this can stand only in the body of a streaming query", Span::empty()))
}
