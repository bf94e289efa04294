//! Lowers `GROUPING SETS`, `ROLLUP` and `CUBE` as one `GROUP BY` for each set.

use std::sync::Arc;

use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::powerset;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, lit};

use super::Lowering;
use super::branch::{Branch, Stage};

const MOST_SETS: usize = 64;

fn sets_of(grouping: &GroupingSet) -> Result<Vec<Vec<&Expr>>> {
    let count = match grouping {
        GroupingSet::Rollup(keys) => keys.len() + 1,
        GroupingSet::Cube(keys) => 2_usize.saturating_pow(keys.len() as u32),
        GroupingSet::GroupingSets(sets) => sets.len(),
    };
    if count > MOST_SETS {
        return plan_err!(
            "on a stream, GROUPING SETS, ROLLUP and CUBE can make at most {MOST_SETS} sets of keys"
        );
    }
    match grouping {
        GroupingSet::Rollup(keys) => {
            Ok((0..count).map(|len| keys[..len].iter().collect()).collect())
        }
        GroupingSet::Cube(keys) => powerset(keys),
        GroupingSet::GroupingSets(sets) => {
            Ok(sets.iter().map(|set| set.iter().collect()).collect())
        }
    }
}

impl Lowering<'_> {
    pub(super) fn grouping_sets(
        &mut self,
        aggregate: &Aggregate,
        grouping: &GroupingSet,
    ) -> Result<Vec<Branch>> {
        let (keys, fields, mut branches) =
            (grouping.distinct_expr(), aggregate.schema.fields(), Vec::new());
        for set in sets_of(grouping)? {
            let own: Vec<Expr> =
                keys.iter().filter(|key| set.contains(key)).map(|&key| key.clone()).collect();
            // The bits of the keys that the set leaves out, which is what `grouping()` reads.
            let id = keys.iter().fold(0_u64, |id, key| id << 1 | u64::from(!set.contains(key)));
            let one = Aggregate::try_new(
                Arc::clone(&aggregate.input),
                own.clone(),
                aggregate.aggr_expr.clone(),
            )?;
            for mut branch in self.aggregate(&one)? {
                let mut columns = Vec::new();
                for (&key, field) in keys.iter().zip(fields) {
                    columns.push(match own.iter().position(|own| own == key) {
                        Some(at) => branch.column(at),
                        None => lit(ScalarValue::try_from(field.data_type())?),
                    });
                }
                columns.push(lit(ScalarValue::from(id).cast_to(fields[keys.len()].data_type())?));
                columns.extend((own.len()..one.schema.fields().len()).map(|at| branch.column(at)));
                branch.push(Stage::Project(columns), aggregate.schema.as_arrow())?;
                branches.push(branch);
            }
        }
        Ok(branches)
    }
}
