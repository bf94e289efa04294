use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The watermarks that a query commits with its output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    /// The watermark of each event-time column.
    pub columns: BTreeMap<String, i64>,
    /// No more rows will come.
    pub finished: bool,
}

impl Frontier {
    /// The watermark of `column`, if there is one. Check [`finished`](Self::finished) as well.
    pub fn of(&self, column: &str) -> Option<i64> {
        self.columns.get(column).copied()
    }

    /// What all of `producers` promise: finished if there are some and all are, and otherwise the
    /// columns that every unfinished one has, each at its least.
    pub(crate) fn meet<'a>(producers: impl ExactSizeIterator<Item = &'a Self>) -> Self {
        let finished = producers.len() > 0;
        let mut running = producers.filter(|producer| !producer.finished);
        let Some(mut meet) = running.next().cloned() else {
            return Self { finished, ..Self::default() };
        };
        for producer in running {
            meet.columns.retain(|column, least| {
                let theirs = producer.of(column);
                theirs.inspect(|&time| *least = time.min(*least)).is_some()
            });
        }
        meet
    }
}
