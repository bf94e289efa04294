//! Why the shell stops what it is doing.

use std::io;

use freshetdb::datafusion::arrow::error::ArrowError;
use freshetdb::datafusion::error::DataFusionError;
use rustyline::error::ReadlineError;

use crate::script::Entry;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] freshetdb::Error),
    #[error("cannot read {name}: {source}")]
    Read { name: String, source: io::Error },
    #[error("{name}, line {line}: the text is not UTF-8")]
    Encoding { name: String, line: u64 },
    #[error("cannot write the result: {0}")]
    Write(#[from] io::Error),
    #[error("cannot show a value: {0}")]
    Value(#[from] ArrowError),
    #[error(transparent)]
    Format(freshetdb_formats::Error),
    #[error("{0}")]
    Usage(String),
    #[error("cannot use the terminal: {0}")]
    Terminal(#[from] ReadlineError),
    #[error("cannot start: {0}")]
    Start(io::Error),
}

impl From<freshetdb_formats::Error> for Error {
    fn from(error: freshetdb_formats::Error) -> Self {
        match error {
            freshetdb_formats::Error::Output(error) => Self::Write(error),
            other => Self::Format(other),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::Database(error.into())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Database(error.into())
    }
}

/// An error, and the statement or command that met it.
#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    pub entry: Option<Entry>,
}

/// What ends a script early. A prompt outlives `Interrupted` and `Failed`.
#[derive(Debug)]
pub enum Stop {
    Quit,
    Interrupted,
    Terminated,
    OutputClosed,
    Failed(Box<Failure>),
}

impl Stop {
    /// Lays a failure at `entry`, unless it already belongs to one in an included file.
    pub fn at(mut self, entry: Entry) -> Self {
        if let Self::Failed(failure) = &mut self {
            failure.entry.get_or_insert(entry);
        }
        self
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Write(error) if error.kind() == io::ErrorKind::BrokenPipe => Self::OutputClosed,
            error => Self::Failed(Box::new(Failure { error, entry: None })),
        }
    }
}
