//! Operators whose state is rows by key: joins, changing aggregates, sessions, top-N and `OVER`.
//!
//! Each is a [`Logic`] in two halves. The stateless half runs in the pipelines that feed it, and
//! turns a chunk into [`Encoded`] rows. The stateful half takes one shard's rows of a step, and
//! keeps all that it must remember in [`Ledger`]s, which is what gets checkpointed.
//!
//! A logic must emit in an order that follows from its input and its ledgers' content, and never
//! from a hash table, so that a replay repeats what was emitted.

mod aggregate;
mod as_of;
mod bag;
mod changes;
mod constant;
mod emitter;
mod exact;
mod join;
mod layout;
mod ledger;
mod log;
mod measures;
mod ordered;
mod over;
mod pattern;
mod present;
mod publish;
mod session;
mod session_aggregate;
mod state;
mod top;

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;

pub(crate) use self::aggregate::Grouping;
pub(crate) use self::as_of::AsOfJoin;
pub(crate) use self::bag::{Bag, Cell, Entry};
pub(crate) use self::changes::{Change, Encoded, Net, Numbering, by_key};
pub(crate) use self::constant::Constant;
pub(crate) use self::emitter::Emitter;
pub(crate) use self::exact::Exact;
pub(crate) use self::join::{Lone, StreamJoin};
pub(crate) use self::layout::{Codec, Layout};
pub(crate) use self::ledger::{LAST_MOMENT, Ledger};
pub(crate) use self::log::Delta;
pub(crate) use self::measures::{Call, Measures, Method};
pub(crate) use self::ordered::{History, InOrder, OrderedOver};
pub(crate) use self::over::{Over, OverFunctions, Reach};
pub(crate) use self::pattern::Recognizer;
pub(crate) use self::present::{Bound, Moment, Present};
pub(crate) use self::publish::{Form, Publish};
pub(crate) use self::session::SessionRows;
pub(crate) use self::session_aggregate::SessionAggregate;
pub(crate) use self::state::KeyedState;
pub(crate) use self::top::{Rank, Top};
use crate::error::Result;
use crate::{Chunk, OperatorId};

/// What one kind of keyed operator does.
pub(crate) trait Logic: Debug + Send + Sync {
    /// One for each ledger. All have the same key.
    fn layouts(&self) -> Vec<Arc<Layout>>;

    /// Encodes a chunk that comes in by `port`. Each result goes into the *lane* of its number.
    fn prepare(
        &self,
        port: usize,
        chunk: &Chunk,
    ) -> datafusion::error::Result<Vec<(usize, Encoded)>>;

    /// Takes one shard's input of a step, and then does all that the time makes due.
    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()>;
}

/// What a shard is given in one step.
pub(crate) struct Turn<'a> {
    lanes: &'a [Vec<Change<'a>>],
    /// No later row has an earlier time. For an operator that follows the clock, it is just
    /// after the present.
    pub watermark: i64,
    /// Whether this is the first turn of an operator that has results without any input.
    pub begins: bool,
    arrivals: &'a mut u64,
}

impl<'a> Turn<'a> {
    /// The rows of one lane in commit order. Where they carry weights, they are netted.
    pub(crate) fn lane(&self, lane: usize) -> &'a [Change<'a>] {
        self.lanes.get(lane).map_or(&[], Vec::as_slice)
    }

    /// A number above all that the shard has given out, and that no other shard gives.
    pub(crate) fn arrival(&mut self) -> u64 {
        *self.arrivals += state::SHARDS as u64;
        *self.arrivals
    }
}

/// When the results of a key are emitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Emission {
    /// Whenever they change.
    Changes,
    /// Likewise, until the watermark passes the key's time and its state is dropped.
    Early,
    /// Once, when the watermark passes the key's time.
    Final,
}

impl Emission {
    pub(crate) fn is_changing(self) -> bool {
        self != Self::Final
    }

    /// The [`Layout::lifetime`] of such state.
    pub(crate) fn lifetime(self) -> Option<i64> {
        (self != Self::Changes).then_some(0)
    }
}

/// What moves an operator's watermark.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Timing {
    #[default]
    None,
    EventTime,
    Clock,
}

/// What the executor and the planner need to know of a logic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Traits {
    /// Whether it may retract its results.
    pub changes: bool,
    pub timing: Timing,
    /// Whether it keeps keys for ever, unless there is a `STATE_TTL`.
    pub is_unbounded: bool,
    /// Whether it has results without any input.
    pub begins: bool,
    /// Whether its results are the same in whatever order rows arrive.
    pub ignores_order: bool,
}

#[derive(Debug)]
pub(crate) struct Keyed {
    pub id: OperatorId,
    pub label: String,
    /// A hash of all that decides its state. An edit keeps the state if this stays the same.
    pub meaning: u64,
    pub logic: Arc<dyn Logic>,
    pub schema: SchemaRef,
    pub traits: Traits,
    /// How long a key is kept after its last row, in nanoseconds by the clock.
    pub ttl: Option<i64>,
}
