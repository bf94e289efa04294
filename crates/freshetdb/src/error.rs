//! The errors of the public API.

use std::time::Duration;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use freshetdb_sql::sqlparser::tokenizer::{Location, Span};
use freshetdb_sql::{Name, ObjectKind};
use freshetdb_store::Error as StoreError;

use crate::{RowError, WriteCode, catalog};

/// The result of a call on a database.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A statement that fails has changed nothing, unless its error says so.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The statement or its options are wrong, or ask for something that is not supported.
    #[error(transparent)]
    Sql(#[from] freshetdb_sql::Error),
    /// No object has that name.
    #[error("{}{kind} `{name}` does not exist", if kind == catalog::WRITABLE { "TABLE_NOT_FOUND: " } else { "" })]
    NotFound {
        /// What was looked for.
        kind: String,
        /// Its name.
        name: String,
        /// Where the statement names it.
        span: Option<Span>,
    },
    /// The name is taken.
    #[error("{kind} `{name}` already exists")]
    AlreadyExists {
        /// What has the name.
        kind: String,
        /// The name.
        name: String,
    },
    /// The user lacks a right.
    #[error("permission denied: user `{user}` needs {needs}")]
    Denied {
        /// The user.
        user: String,
        /// The right, and what it is needed on.
        needs: String,
    },
    /// There is no such user, it has `NOLOGIN`, or the password is wrong.
    #[error("user `{user}` cannot log in")]
    Login {
        /// The name that was given.
        user: String,
    },
    /// A resource pool turned a query away.
    #[error("{code}: resource pool `{pool}` {reason}")]
    Pool {
        /// `OVERLOADED` if trying later may work, and otherwise `PRECONDITION_FAILED`.
        code: &'static str,
        /// The pool.
        pool: String,
        /// The limit that is in the way.
        reason: String,
    },
    /// The change would break a view or a streaming query. Drop that one first.
    #[error("`{name}` is used by {user_kind} `{user}`")]
    InUse {
        /// The object that was to change.
        name: String,
        /// The kind of object that needs it.
        user_kind: ObjectKind,
        /// That object's name.
        user: String,
    },
    /// A write, or a call to a write stream, was refused. It stored nothing.
    #[error("{code}: {message}")]
    Write {
        /// The kind of refusal.
        code: WriteCode,
        /// What is wrong.
        message: String,
        /// The bad rows, in order, if rows are to blame.
        rows: Vec<RowError>,
        /// The part of the statement that it is about.
        span: Option<Span>,
    },
    /// A line of a file, or a row appended to a topic, does not fit its target.
    #[error("{place}: {cause}")]
    BadRow {
        /// A file and line, or an index in a batch.
        place: String,
        /// What is wrong, and what became of the other rows.
        cause: String,
    },
    /// `WAIT FOR` cannot end, because a query is stopped or suspended.
    #[error("streaming query `{query}` {cause}")]
    NotRunning {
        /// The query.
        query: String,
        /// Its state, and the reason for it.
        cause: String,
    },
    /// `WAIT FOR` reached its `TIMEOUT`.
    #[error("streaming query `{query}` did not catch up within {timeout:?}")]
    Timeout {
        /// The query.
        query: String,
        /// The time that was allowed.
        timeout: Duration,
    },
    /// The database could not be opened with these settings, or a worker failed.
    #[error("{0}")]
    Runtime(String),
    /// Storage refused or failed, or the database is closed.
    #[error(transparent)]
    Store(StoreError),
    /// A file cannot be read or written.
    #[error(transparent)]
    Format(#[from] freshetdb_formats::Error),
    /// A stream failed.
    #[error(transparent)]
    Stream(#[from] freshetdb_dataflow::Error),
    /// DataFusion could not plan or run a query.
    #[error("{}", .0.find_root().message())]
    DataFusion(#[source] DataFusionError),
}

impl Error {
    /// The part of the statement that the error is about, if that is known.
    pub fn span(&self) -> Option<Span> {
        match self {
            Self::Sql(error) => error.span,
            Self::NotFound { span, .. } | Self::Write { span, .. } => *span,
            Self::DataFusion(error) => {
                let span = error.iter().next()?.diagnostic()?.span?;
                let location = |at: datafusion::common::Location| Location::new(at.line, at.column);
                Some(Span::new(location(span.start), location(span.end)))
            }
            _ => None,
        }
    }

    /// BigQuery's name for the refusal of a write, if this is one.
    pub fn code(&self) -> Option<WriteCode> {
        match self {
            Self::Write { code, .. } => Some(*code),
            Self::BadRow { .. } => Some(WriteCode::FieldsError),
            Self::NotFound { kind, .. } if kind == catalog::WRITABLE => {
                Some(WriteCode::TableNotFound)
            }
            Self::Store(StoreError::TableNotFound { .. } | StoreError::TopicNotFound { .. }) => {
                Some(WriteCode::TableNotFound)
            }
            _ => None,
        }
    }

    /// The rows for which a write was refused, each with its index in the write.
    pub fn row_errors(&self) -> &[RowError] {
        if let Self::Write { rows, .. } = self { rows } else { &[] }
    }

    pub(crate) fn refused(code: WriteCode, message: impl Into<String>) -> Self {
        Self::Write { code, message: message.into(), rows: Vec::new(), span: None }
    }

    pub(crate) fn bad_rows(rows: Vec<RowError>) -> Self {
        let first =
            rows.first().map(|row| format!("the row at index {}: {}", row.index, row.cause));
        let more = (rows.len() > 1).then(|| format!("; {} more row(s) are bad", rows.len() - 1));
        let message = first.into_iter().chain(more).collect();
        Self::Write { code: WriteCode::FieldsError, message, rows, span: None }
    }

    /// The same refusal, for rows that come after `earlier` others.
    pub(crate) fn after_rows(self, earlier: usize) -> Self {
        match self {
            Self::Write { mut rows, .. } if earlier > 0 && !rows.is_empty() => {
                rows.iter_mut().for_each(|row| row.index += earlier);
                Self::bad_rows(rows)
            }
            other => other,
        }
    }

    /// The same refusal, pointing at `place`.
    pub(crate) fn at(mut self, place: Span) -> Self {
        if let Self::Write { span, .. } = &mut self {
            *span = Some(place).filter(|place| *place != Span::empty());
        }
        self
    }

    pub(crate) fn sql(message: impl Into<String>, span: Span) -> Self {
        Self::Sql(freshetdb_sql::Error::new(message, span))
    }

    pub(crate) fn not_found(kind: impl ToString, name: &Name) -> Self {
        let span = Some(name.span).filter(|span| *span != Span::empty());
        Self::NotFound { kind: kind.to_string(), name: name.text.clone(), span }
    }

    /// The same message, pointing at `span` in place of text that the statement does not show.
    pub(crate) fn within(self, what: impl std::fmt::Display, span: Span) -> Self {
        if matches!(self, Self::Denied { .. }) {
            self
        } else {
            Self::sql(format!("in {what}: {self}"), span)
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Stream { code, stream, reason } => {
                Self::refused(code, format!("write stream `{stream}` {reason}"))
            }
            StoreError::DuplicateKeys { table, rows, key } => {
                let mut keys = [format!("the key {key}")].into_iter();
                let row = |index: u64| RowError {
                    index: index as usize,
                    cause: format!(
                        "table `{table}` already has a row with {}",
                        keys.next().as_deref().unwrap_or("its key")
                    ),
                };
                Self::bad_rows(rows.into_iter().map(row).collect())
            }
            other => Self::Store(other),
        }
    }
}

impl From<DataFusionError> for Error {
    /// A refusal keeps its type when it has passed through a plan.
    fn from(error: DataFusionError) -> Self {
        let inner = if let DataFusionError::External(inner) = error.find_root() {
            inner.downcast_ref()
        } else {
            None
        };
        match inner {
            Some(Self::Denied { user, needs }) => {
                Self::Denied { user: user.clone(), needs: needs.clone() }
            }
            Some(Self::Pool { code, pool, reason }) => {
                Self::Pool { code, pool: pool.clone(), reason: reason.clone() }
            }
            _ => Self::DataFusion(error),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::DataFusion(error.into())
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error {
            Error::DataFusion(error) => error,
            other => Self::External(Box::new(other)),
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        match error.is_cancelled() {
            true => freshetdb_store::Error::Closed.into(),
            false => Self::Runtime(error.to_string()),
        }
    }
}
