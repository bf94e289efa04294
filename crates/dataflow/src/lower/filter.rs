//! Lowers `WHERE`, whose comparisons with the present time may make rows come and go.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Filter, Operator};

use super::Lowering;
use super::branch::Branch;
use super::join::terms;
use super::keyed::{Columns, LogicalKeyed, Rows, fields_of, listed};
use super::time::peel;
use crate::logical::is_clock;
use crate::operators::keyed::{Codec, Emission, Present, Timing};

/// If `term` compares a time with the present: that time, and one of [`Present::bounds`].
fn present_bound(term: &Expr, schema: &DFSchema) -> Option<(Expr, (bool, i64))> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return None };
    let (time, op, now) =
        if left.is_volatile() { (right, op.swap()?, left) } else { (left, *op, right) };
    let mut shift = 0;
    let is_present = is_clock(&peel(Expr::clone(now), schema, &mut shift)) && !time.is_volatile();
    let is_fine = matches!(time.get_type(schema), Ok(DataType::Timestamp(TimeUnit::Nanosecond, _)));
    let (is_start, after) = match op {
        Operator::Gt => (false, 0_i64),
        Operator::GtEq => (false, 1),
        Operator::Lt => (true, 1),
        Operator::LtEq => (true, 0),
        _ => return None,
    };
    (is_present && is_fine).then(|| (Expr::clone(time), (is_start, after.saturating_sub(shift))))
}

impl Lowering<'_> {
    pub(super) fn filter(&mut self, filter: &Filter) -> Result<Vec<Branch>> {
        let mut rows = Rows::new(self.filter_input(filter)?, filter.input.schema());
        let (mut timely, mut others): (Vec<_>, Vec<_>) = terms(&filter.predicate)
            .into_iter()
            .partition(|term| present_bound(term, &rows.schema).is_some());
        // Where nothing can be taken back, a row is judged once, as it arrives.
        if timely.is_empty()
            || !self.follows_clock && self.cause_of_change(&rows.branches).is_none()
        {
            (timely, others) = (Vec::new(), vec![&filter.predicate]);
        }
        for branch in &mut rows.branches {
            for term in &others {
                branch.filter(branch.adopt(term, &rows.schema)?);
            }
        }
        if timely.is_empty() {
            return Ok(rows.branches);
        }
        let (value, bounds): (Vec<_>, _) =
            timely.iter().filter_map(|term| present_bound(term, &rows.schema)).unzip();
        let (port, input) = self
            .port(&rows, Columns { key: &rows.columns(), value: &value, ..Columns::default() })?;
        let stored = input.beside(Codec::empty()?, Some(0))?;
        let logic = Present { input, stored, bounds };
        let label = format!("Present: {}", listed(&timely));
        let mut keyed = LogicalKeyed::new(label, logic, vec![port], fields_of(&rows.schema))
            .emitting(Emission::Changes, "a comparison with now()");
        (keyed.traits.timing, keyed.traits.is_unbounded) = (Timing::Clock, false);
        keyed.unique = self.unique(&rows.branches);
        Ok(vec![self.add(keyed)?])
    }
}
