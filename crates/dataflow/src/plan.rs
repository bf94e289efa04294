//! A streaming query, ready to run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use datafusion::physical_expr::PhysicalExprRef;
use freshetdb_store::{TableId, TopicId};
use serde::{Deserialize, Serialize};

use crate::Windows;
use crate::logical::StepClock;
use crate::meter::Meter;
use crate::operators::keyed::Keyed;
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
    pub(crate) operators: Vec<Operator>,
    /// One for each operator.
    pub(crate) meters: Vec<Meter>,
    /// For [`TimeBase::Names`] and [`TimeBase::Starts`]: a watermark, and the windows it closes.
    pub(crate) window_starts: Vec<(Watermark, Windows)>,
    pub(crate) followed: Vec<FollowedInput>,
    /// A hash of every path that carries retractions, or 0 if there is none.
    pub(crate) changing_paths: u64,
    /// The tables from which a changing result deletes rows.
    pub(crate) changed_tables: Vec<TableId>,
    pub(crate) changelogs: Vec<TopicId>,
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

    /// The tables that are looked up or followed, each once.
    pub fn tables(&self) -> Vec<TableId> {
        self.tables.iter().map(|input| input.table).collect()
    }

    /// The tables whose earlier rows recovery needs.
    pub fn replayed_tables(&self) -> Vec<TableId> {
        self.tables.iter().filter(|input| input.feeds_state).map(|input| input.table).collect()
    }

    /// The tables whose changes are its input, each once.
    pub fn followed_tables(&self) -> Vec<TableId> {
        self.followed.iter().map(|input| input.table).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The tables from which it deletes rows, as its result changes.
    pub fn changed_tables(&self) -> &[TableId] {
        &self.changed_tables
    }

    /// The topics that it writes as changelogs, whose order matters.
    pub fn changelogs(&self) -> &[TopicId] {
        &self.changelogs
    }

    /// The operators that keep every key for ever, as `EXPLAIN` names them.
    pub fn unbounded_operators(&self) -> Vec<&str> {
        let keyed = self.operators.iter().filter_map(Operator::keyed);
        keyed
            .filter(|keyed| keyed.traits.is_unbounded && keyed.ttl.is_none())
            .map(|keyed| keyed.label.as_str())
            .collect()
    }

    /// Whether `STATE_TTL` applies to any operator.
    pub fn expires_state(&self) -> bool {
        self.operators.iter().filter_map(Operator::keyed).any(|keyed| keyed.ttl.is_some())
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

#[derive(Debug)]
pub(crate) enum Operator {
    Window(Aggregation),
    Keyed(Keyed),
}

impl Operator {
    pub(crate) fn id(&self) -> OperatorId {
        match self {
            Self::Window(aggregation) => aggregation.id,
            Self::Keyed(keyed) => keyed.id,
        }
    }

    pub(crate) fn label(&self) -> String {
        match self {
            Self::Window(aggregation) => format!("WindowAggregate: {}", aggregation.label),
            Self::Keyed(keyed) => keyed.label.clone(),
        }
    }

    pub(crate) fn window(&self) -> Option<&Aggregation> {
        if let Self::Window(aggregation) = self { Some(aggregation) } else { None }
    }

    pub(crate) fn keyed(&self) -> Option<&Keyed> {
        if let Self::Keyed(keyed) = self { Some(keyed) } else { None }
    }
}

/// Some stored columns of a table, as its rows come and go.
#[derive(Debug)]
pub(crate) struct FollowedInput {
    pub table: TableId,
    pub label: String,
    pub columns: Vec<usize>,
    pub meter: Meter,
}

/// A topic, read once for all that use it.
#[derive(Debug)]
pub(crate) struct Source {
    pub topic: TopicId,
    pub name: String,
    /// One for each way in which the topic is decoded.
    pub readers: Vec<Reader>,
    pub stored_columns: Vec<usize>,
    pub meter: Meter,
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
    /// Whether the time is the row's write time, whose watermark follows the clock.
    pub is_write_time: bool,
    /// The clocks that feed the same operators, this one included.
    pub peers: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    Source {
        source: usize,
        reader: usize,
    },
    Operator(usize),
    /// By its index among the followed inputs.
    Table(usize),
}

/// The watermark of a column: a base plus a constant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Watermark {
    pub base: TimeBase,
    pub shift: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TimeBase {
    Clock(usize),
    /// A keyed operator's own watermark, or the name of a window aggregate's first open window.
    Operator(usize),
    /// The name of the first open window of those at this index.
    Names(usize),
    /// The start of the first open window of those at this index.
    Starts(usize),
    /// No time passes until the input has ended, and this many operators have given all their rows.
    End(usize),
}

/// Stateless work, fused over one chunk at a time.
#[derive(Debug)]
pub(crate) struct Pipeline {
    pub input: Input,
    pub transforms: Vec<Transform>,
    /// What each transform does, if it is worth showing.
    pub labels: Vec<Option<String>>,
    /// One for each transform.
    pub meters: Vec<Meter>,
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
    Keyed {
        index: usize,
        port: usize,
        watermark: Option<Watermark>,
    },
    /// `watermarks` holds the output columns that have one, by name in lower case.
    Sink {
        index: usize,
        watermarks: BTreeMap<String, Watermark>,
    },
}

impl End {
    /// The operator that it feeds, if it feeds one.
    pub(crate) fn operator(&self) -> Option<usize> {
        match *self {
            Self::Operator { index, .. } | Self::Keyed { index, .. } => Some(index),
            Self::Sink { .. } => None,
        }
    }

    /// The watermark of the time that its operator goes by.
    pub(crate) fn watermark(&self) -> Option<Watermark> {
        match *self {
            Self::Operator { watermark, .. } => Some(watermark),
            Self::Keyed { watermark, .. } => watermark,
            Self::Sink { .. } => None,
        }
    }
}
