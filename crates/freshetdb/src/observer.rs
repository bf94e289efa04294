//! What a session reports beside its results.

use std::sync::Arc;

use parking_lot::RwLock;

/// Receives a session's notices and the progress of its long statements.
pub trait Observer: Send + Sync {
    /// Something that is not an error, but that the user should know.
    fn notice(&self, message: &str);

    /// How far a `COPY` or a `WAIT FOR` has come.
    fn progress(&self, _progress: Progress) {}
}

/// The work that a statement has done so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// The amount done.
    pub done: u64,
    /// The whole amount, if it is known.
    pub total: Option<u64>,
    /// What is counted.
    pub unit: ProgressUnit,
}

/// What [`Progress`] counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProgressUnit {
    /// Bytes of input.
    Bytes,
    /// Rows.
    Rows,
}

/// A session's observer. Without one, notices are logged.
#[derive(Default)]
pub(crate) struct Reporter(RwLock<Option<Arc<dyn Observer>>>);

impl Reporter {
    pub(crate) fn set(&self, observer: Arc<dyn Observer>) {
        *self.0.write() = Some(observer);
    }

    pub(crate) fn notice(&self, message: impl AsRef<str>) {
        match &*self.0.read() {
            Some(observer) => observer.notice(message.as_ref()),
            None => tracing::warn!("{}", message.as_ref()),
        }
    }

    pub(crate) fn progress(&self, done: u64, total: Option<u64>, unit: ProgressUnit) {
        if let Some(observer) = &*self.0.read() {
            observer.progress(Progress { done, total, unit });
        }
    }
}
