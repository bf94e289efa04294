//! The state of one operator, of either kind.

use crate::error::Result;
use crate::operators::aggregate::AggregateState;
use crate::operators::keyed::KeyedState;
use crate::plan::Operator;
use crate::scheduler::Tasks;
use crate::snapshot::OperatorSnapshot;

#[derive(Debug)]
pub(super) enum State {
    Window(AggregateState),
    Keyed(KeyedState),
}

impl State {
    pub(super) fn try_new(operator: &Operator) -> Result<Self> {
        Ok(match operator {
            Operator::Window(_) => Self::Window(AggregateState::default()),
            Operator::Keyed(keyed) => Self::Keyed(KeyedState::try_new(keyed)?),
        })
    }

    /// Takes the operator's state out of `stored`, if that has one that fits.
    pub(super) fn restore(
        operator: &Operator,
        stored: &mut Vec<OperatorSnapshot>,
        tasks: &Tasks,
    ) -> Result<Option<Self>> {
        match operator {
            Operator::Window(aggregation) => {
                let fits = |other: &OperatorSnapshot| {
                    other.id == aggregation.id && other.schema == aggregation.run_schema
                };
                let found = stored.iter().position(fits);
                found.map(|at| stored.swap_remove(at).into_state().map(Self::Window)).transpose()
            }
            Operator::Keyed(keyed) => {
                Ok(KeyedState::restore(keyed, stored, tasks)?.map(Self::Keyed))
            }
        }
    }

    /// With `whole`, it relies on no earlier checkpoint.
    pub(super) fn snapshot(&mut self, operator: &Operator, whole: bool) -> Vec<OperatorSnapshot> {
        match (operator, self) {
            (Operator::Window(aggregation), Self::Window(state)) => {
                vec![OperatorSnapshot::of(aggregation, state)]
            }
            (Operator::Keyed(keyed), Self::Keyed(state)) => state.snapshot(keyed, whole),
            _ => Vec::new(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Window(state) => state.bytes(),
            Self::Keyed(state) => state.bytes(),
        }
    }

    /// What the watermarks of the operator's columns are counted from.
    pub(super) fn watermark(&self) -> i64 {
        match self {
            Self::Window(state) => state.next_start,
            Self::Keyed(state) => state.watermark,
        }
    }

    /// The first key group of each shard, where shards split as they grow.
    pub(super) fn routes(&self) -> Vec<u16> {
        match self {
            Self::Window(state) => state.routes(),
            Self::Keyed(_) => Vec::new(),
        }
    }
}
