//! A streaming query, ready to run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use datafusion::physical_expr::PhysicalExprRef;
use freshetdb_store::{TableId, TopicId};
use serde::{Deserialize, Serialize};

use crate::logical::StepClock;
use crate::operators::{Aggregation, Lookup, PartialAggregate, Target, Transform};
use crate::{Reader, TimeOptions};

/// Names an operator's state. It comes from what the operator reads and computes, not from its
/// place in the plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OperatorId(pub u64);

impl fmt::Display for OperatorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Linear pipelines between sources, stateful operators and sinks. `UNION ALL` is two pipelines
/// with one end. Its `Display` is the text of `EXPLAIN STREAMING QUERY`.
#[derive(Debug)]
pub struct Dataflow {
    pub(crate) sources: Vec<Source>,
    pub(crate) clocks: Vec<EventClock>,
    pub(crate) pipelines: Vec<Pipeline>,
    /// An operator comes after those that feed it.
    pub(crate) operators: Vec<Aggregation>,
    pub(crate) sinks: Vec<Target>,
    pub(crate) lookups: Vec<Lookup>,
    pub(crate) tables: Vec<TableInput>,
    pub(crate) step_clock: StepClock,
}

impl Dataflow {
    /// The topics that are read, each once.
    pub fn inputs(&self) -> Vec<TopicId> {
        self.sources.iter().map(|source| source.topic).collect()
    }

    /// The tables that are looked up, each once.
    pub fn tables(&self) -> Vec<TableId> {
        self.tables.iter().map(|input| input.table).collect()
    }

    /// The tables whose earlier rows recovery needs.
    pub fn replayed_tables(&self) -> Vec<TableId> {
        self.tables.iter().filter(|input| input.feeds_state).map(|input| input.table).collect()
    }

    /// The topics and tables that are written, each once.
    pub fn outputs(&self) -> Vec<u64> {
        self.sinks.iter().filter_map(Target::id).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether recovery has to replay input.
    pub fn is_stateful(&self) -> bool {
        !self.operators.is_empty()
    }

    /// Whether any event time is followed.
    pub fn has_watermark(&self) -> bool {
        !self.clocks.is_empty()
    }
}

/// A topic, read once for all that use it.
#[derive(Debug)]
pub(crate) struct Source {
    pub topic: TopicId,
    pub name: String,
    /// One for each way in which the topic is decoded.
    pub readers: Vec<Reader>,
    pub stored_columns: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct TableInput {
    pub table: TableId,
    pub feeds_state: bool,
}

/// An event time of a source, with a watermark for each partition.
#[derive(Debug)]
pub(crate) struct EventClock {
    pub source: usize,
    pub reader: usize,
    pub time: PhysicalExprRef,
    pub label: String,
    /// `None` if only the queries that write the topic move the watermark.
    pub delay: Option<i64>,
    /// The time's name in the watermarks that such queries commit, if it is a plain column.
    pub column: Option<String>,
    pub options: TimeOptions,
    /// The clocks that feed the same operators, this one included.
    pub peers: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    Source { source: usize, reader: usize },
    Operator(usize),
}

/// The watermark of a column: that of a clock, or the start of an operator's first open window,
/// plus a constant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Watermark {
    pub base: TimeBase,
    pub shift: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TimeBase {
    Clock(usize),
    Operator(usize),
}

/// Stateless work, fused over one chunk at a time.
#[derive(Debug)]
pub(crate) struct Pipeline {
    pub input: Input,
    pub transforms: Vec<Transform>,
    /// What each transform does, for `EXPLAIN`.
    pub labels: Vec<String>,
    /// The most windows that the transforms copy one row into.
    pub copies: u64,
    pub end: End,
}

#[derive(Debug)]
pub(crate) enum End {
    Operator {
        index: usize,
        partial: PartialAggregate,
        watermark: Watermark,
    },
    /// `watermarks` holds the output columns that have one, by name in lower case.
    Sink {
        index: usize,
        watermarks: BTreeMap<String, Watermark>,
    },
}
