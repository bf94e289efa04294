//! Why a step, a replay or a checkpoint failed.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// The result of running a dataflow.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Where a row stands in a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Position {
    /// The topic's name.
    pub topic: String,
    /// The row's partition.
    pub partition: u32,
    /// The row's offset in that partition.
    pub offset: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic `{}`, partition {}, offset {}", self.topic, self.partition, self.offset)
    }
}

/// A failure of a dataflow. The executor that returned it must not be used again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An input row cannot be decoded or evaluated.
    #[error("bad row in {position}: {cause}")]
    BadInput {
        /// The row's place.
        position: Position,
        /// What is wrong with it.
        cause: String,
    },
    /// A row that a stateful operator produced cannot be evaluated or written.
    #[error("bad result row {row}: {cause}")]
    BadResult {
        /// The row, as JSON.
        row: String,
        /// What is wrong with it.
        cause: String,
    },
    /// Stored state does not fit the plan, or cannot be read. It is left as it is.
    #[error("the stored state cannot be restored: {0}")]
    IncompatibleState(String),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] freshetdb_store::Error),
    /// Evaluation failed, and no single row is to blame.
    #[error("{}", cause(.0))]
    Evaluation(#[from] DataFusionError),
}

/// A caught panic as an error.
pub fn panic_error(payload: Box<dyn Any + Send>) -> DataFusionError {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    DataFusionError::Execution(format!("a function panicked: {}", text.unwrap_or("no message")))
}

/// Runs `work`, and turns a panic in it into an error.
pub(crate) fn guarded<T, E: From<DataFusionError>>(
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(panic_error(payload).into()))
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Evaluation(error.into())
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::IncompatibleState(error.to_string())
    }
}

/// The innermost message of an error, without the layers that passed it on.
pub(crate) fn cause(error: &DataFusionError) -> String {
    error.find_root().message().into_owned()
}

/// Carries an error of another crate through DataFusion.
pub(crate) fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
