//! Lowers `WHERE`, whose comparisons with the present time may make rows come and go.

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, Operator, binary_expr, ident,
};

use super::Lowering;
use super::branch::Branch;
use super::changes::CLOCK_USES;
use super::conditions::{comparison, terms};
use super::keyed::{Columns, LogicalKeyed, Rows, fields_of, listed};
use super::time::{is_utc, peel};
use crate::logical::is_clock;
use crate::operators::keyed::{Bound, Codec, Emission, Moment, Present, Timing};

/// Refuses an expression that would have to be computed again as the clock moves.
pub(super) fn refuse_clock(expr: &Expr) -> Result<()> {
    match expr.exists(|node| Ok(is_clock(node)))? {
        true => plan_err!(
            "this use of now() would go stale in a result that is kept up to date. {CLOCK_USES}. \
             PROCTIME() is the time when a row was written, and EMIT FINAL judges each row once"
        ),
        false => Ok(()),
    }
}

/// Whether `expr` is a function of the clock alone that never falls as the clock goes on.
fn rises_with_clock(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::Cast(cast) => {
            let is_instant =
                matches!(cast.expr.get_type(schema), Ok(DataType::Timestamp(_, Some(_))));
            let keeps_order = match cast.field.data_type() {
                DataType::Timestamp(_, zone) => is_instant || is_utc(zone),
                other => matches!(other, DataType::Date32 | DataType::Date64),
            };
            keeps_order && rises_with_clock(&cast.expr, schema)
        }
        // A month before the 31st may be earlier than a month before the 30th.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
            let is_fixed = |by: &ScalarValue| match by {
                ScalarValue::IntervalMonthDayNano(by) => by.is_some_and(|by| by.months == 0),
                other => {
                    matches!(other.data_type(), DataType::Duration(_))
                        || other.data_type().is_integer()
                }
            };
            right.as_literal().is_some_and(is_fixed) && rises_with_clock(left, schema)
        }
        Expr::ScalarFunction(call)
            if let ("date_trunc", [Expr::Literal(..), time]) = (call.name(), &call.args[..]) =>
        {
            rises_with_clock(time, schema)
        }
        other => is_clock(other),
    }
}

impl Lowering<'_> {
    /// If `term` compares a value with the present: when that holds, with the value for each bound.
    fn present_bounds(&self, term: &Expr, rows: &Rows) -> Result<Option<Vec<(Expr, Bound)>>> {
        let Some((left, op, right, by)) = comparison(term) else { return Ok(None) };
        let (value, op, now, by) = match op.swap() {
            Some(swapped) if left.is_volatile() => (right, swapped, left, -by),
            _ => (left, op, right, by),
        };
        let ops = if op == Operator::Eq { vec![Operator::GtEq, Operator::LtEq] } else { vec![op] };
        let mut shift = by;
        let is_plain = is_clock(&peel(now.clone(), &rows.schema, &mut shift))
            && matches!(
                value.get_type(&rows.schema)?,
                DataType::Timestamp(TimeUnit::Nanosecond, _)
            );
        if value.is_volatile() || !(is_plain || by == 0 && rises_with_clock(now, &rows.schema)) {
            return Ok(None);
        }
        let bound = |op: Operator| {
            let is_start = matches!(op, Operator::Lt | Operator::LtEq);
            let moment = if is_plain {
                Moment::After(
                    i64::from(matches!(op, Operator::GtEq | Operator::Lt)).saturating_sub(shift),
                )
            } else {
                let clock = DataType::Timestamp(TimeUnit::Nanosecond, Some("+00:00".into()));
                let fields =
                    vec![rows.field(value)?.with_name("value"), Field::new("now", clock, true)];
                let schema = DFSchema::try_from(Schema::new(fields))?;
                let now = now.clone().transform_up(|node| {
                    Ok(if is_clock(&node) {
                        Transformed::yes(ident("now"))
                    } else {
                        Transformed::no(node)
                    })
                })?;
                let test = self.physical(&binary_expr(ident("value"), op, now.data), &schema)?;
                Moment::Searched(test, schema.inner().clone())
            };
            Ok((value.clone(), Bound { is_start, moment }))
        };
        ops.into_iter().map(bound).collect::<Result<_>>().map(Some)
    }

    pub(super) fn filter(&mut self, filter: &Filter) -> Result<Vec<Branch>> {
        let mut rows = Rows::new(self.filter_input(filter)?, filter.input.schema());
        let (mut timely, mut bounds, mut others) = (Vec::new(), Vec::new(), Vec::new());
        // Where nothing can be taken back, a row is judged once, as it arrives.
        if self.follows_clock || self.cause_of_change(&rows.branches).is_some() {
            for term in terms(&filter.predicate) {
                match self.present_bounds(term, &rows)? {
                    Some(found) => {
                        timely.push(term);
                        bounds.extend(found);
                    }
                    None => others.push(term),
                }
            }
            others.iter().filter(|_| self.follows_clock).try_for_each(|term| refuse_clock(term))?;
        }
        if timely.is_empty() {
            others = vec![&filter.predicate];
        }
        for branch in &mut rows.branches {
            for term in &others {
                branch.filter(branch.adopt(term, &rows.schema)?);
            }
        }
        if timely.is_empty() {
            return Ok(rows.branches);
        }
        let (value, bounds): (Vec<_>, _) = bounds.into_iter().unzip();
        let (port, input) = self
            .port(&rows, Columns { key: &rows.columns(), value: &value, ..Columns::default() })?;
        let stored = input.beside(Codec::empty()?, Some(0))?;
        let label = format!("Present: {}", listed(&timely));
        let mut keyed = LogicalKeyed::new(
            label,
            Present { input, stored, bounds },
            vec![port],
            fields_of(&rows.schema),
        )
        .emitting(Emission::Changes, "a comparison with now()");
        (keyed.traits.timing, keyed.traits.is_unbounded) = (Timing::Clock, false);
        keyed.unique = self.unique(&rows.branches);
        Ok(vec![self.add(keyed)?])
    }
}
