//! Lowers `MATCH_RECOGNIZE`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, UserDefinedLogicalNodeCore};

use super::Lowering;
use super::branch::Branch;
use super::keyed::{Columns, LogicalKeyed, Rows, Time, fields_of, listed};
use crate::logical::{PatternNode, Shape};
use crate::operators::keyed::Recognizer;
use crate::pattern::{Matcher, Read};
use crate::plan::{TimeBase, Watermark};

/// The watermark delay that `ORDER BY` declares for a time that has none, as in YDB.
const DEFAULT_DELAY: i64 = 10_000_000_000;

impl Lowering<'_> {
    pub(super) fn pattern(&mut self, node: &PatternNode) -> Result<Branch> {
        let (mut rows, Shape { keys, order, names, rules, .. }) =
            (self.rows(&node.input)?, node.shape.as_ref());
        if let Some(cause) = self.cause_of_change(&rows.branches) {
            return plan_err!(
                "MATCH_RECOGNIZE needs rows that never change, and {cause} makes these change"
            );
        }
        if node.expressions().iter().any(Expr::is_volatile) {
            return plan_err!(
                "on a stream, MATCH_RECOGNIZE cannot use now() or random() in an aggregate, or in \
                 a condition that reads other rows; make the value a column of its input"
            );
        }
        let columns = rows.columns();
        let sorted = columns[*keys..].iter().zip(order);
        let sorted: Vec<_> =
            sorted.map(|(key, how)| key.clone().sort(!how.descending, how.nulls_first)).collect();
        let time = sorted.first().map(|first| &first.expr);
        if let Some(first) = sorted.first() {
            rows = self.in_order_of(&rows, &first.expr, first.asc, &names[*keys])?;
        } else {
            let end = Watermark { base: TimeBase::End(self.operators.len()), shift: 0 };
            rows.watermarks = vec![end; rows.branches.len()];
        }

        let value: Vec<_> =
            columns.iter().zip(names).map(|(column, name)| column.clone().alias(name)).collect();
        let (key, order) = (&columns[..*keys], sorted.get(1..).unwrap_or_default());
        let (port, layout) =
            self.port(&rows, Columns { time, key, order, value: &value, lifetime: Some(0) })?;
        let matcher = Matcher::try_new(node, self.state.execution_props())?;
        // PREV keeps the last rows of every key.
        let is_unbounded = rules.within.is_none() || (matcher.reach > 0 && *keys > 0);
        let label = format!(
            "MatchRecognize: {rules}, keys=[{}], order=[{}]",
            listed(&names[..*keys]),
            listed(&names[*keys..][..sorted.len()])
        );
        let logic = Recognizer { layout: Arc::new(layout), matcher };
        let mut keyed = LogicalKeyed::new(label, logic, vec![port], fields_of(node.schema()));
        let Shape { order, aggregated, .. } = node.shape.as_ref();
        keyed.detail = format!("{} {order:?} {aggregated:?}", listed(&node.expressions()));
        keyed.traits.is_unbounded = is_unbounded;
        if let Some((time, within)) = time.zip(rules.within) {
            keyed.times = self.times_in_matches(&rows, &node.values, time, within)?;
        }
        self.add(keyed)
    }

    fn in_order_of(&mut self, rows: &Rows, time: &Expr, ascends: bool, name: &str) -> Result<Rows> {
        if !ascends || !matches!(time.get_type(&rows.schema)?, DataType::Timestamp(..)) {
            return plan_err!(
                "on a stream, the ORDER BY of MATCH_RECOGNIZE must start with an ascending \
                 TIMESTAMP; without ORDER BY, rows are taken as they arrive"
            );
        }
        match self.timed(rows, time, Some(DEFAULT_DELAY))? {
            Some(rows) => Ok(rows),
            None => plan_err!(
                "MATCH_RECOGNIZE needs a watermark for its time, {name}: that must come from a \
                 topic's row, or be a time that an earlier operator keeps, such as window_time"
            ),
        }
    }

    /// No row of a match that is still to come is `within` or more behind the watermark.
    fn times_in_matches(
        &self,
        rows: &Rows,
        values: &[Expr],
        time: &Expr,
        within: i64,
    ) -> Result<Vec<Option<Time>>> {
        let time_of = |(family, value)| match Read::in_expr(value) {
            Some((Read { back: 0, .. }, column)) => {
                let of_time = Time::new(family, -within);
                Ok(self.times(rows, std::slice::from_ref(column), time, of_time)?[0])
            }
            _ => Ok(None),
        };
        values.iter().enumerate().map(time_of).collect()
    }
}
