//! Lowers `FOR SYSTEM_TIME AS OF`.

use std::sync::Arc;

use datafusion::common::{DFSchema, JoinType};
use datafusion::error::Result;

use super::Lowering;
use super::branch::Branch;
use super::join::Condition;
use super::keyed::{Columns, LogicalKeyed, fields_of, listed};
use crate::logical::AsOfNode;
use crate::operators::keyed::AsOfJoin;

impl Lowering<'_> {
    pub(super) fn as_of_join(&mut self, join: &AsOfNode, schema: &DFSchema) -> Result<Branch> {
        let (times, mut sides) = ([&join.left_time, &join.right_time], Vec::new());
        for (plan, time) in [&join.left, &join.right].into_iter().zip(times) {
            let rows = self.rows(plan)?;
            sides.push(self.require_time(&rows, time, "FOR SYSTEM_TIME AS OF")?);
        }
        let sides = [sides.remove(0), sides.remove(0)];
        let Condition { keys, filter, pair, label } =
            self.condition(&sides, &join.on, join.filter.as_ref())?;
        let [left, right] = [0, 1].map(|side| {
            let (key, value) = (&keys[side], &sides[side].columns());
            self.port(
                &sides[side],
                Columns { time: Some(times[side]), key, value, lifetime: Some(0), order: &[] },
            )
        });
        let ((left_port, left), (right_port, right)) = (left?, right?);
        let kind = if join.keeps_unmatched { JoinType::Left } else { JoinType::Inner };
        let label = format!("AsOfJoin: type={kind}, time={}, on=[{label}]", join.left_time);
        let detail = listed(filter.as_slice());
        let logic = AsOfJoin {
            sides: [Arc::new(left), Arc::new(right)],
            filter,
            pair_schema: Arc::clone(pair.inner()),
            keeps_unmatched: join.keeps_unmatched,
        };
        let mut keyed =
            LogicalKeyed::new(label, logic, vec![left_port, right_port], fields_of(schema));
        keyed.traits.is_unbounded = !join.on.is_empty();
        let times = self.closing_times(&sides[0], &sides[0].columns(), Some(&join.left_time))?;
        self.add(LogicalKeyed { detail, times, ..keyed })
    }
}
