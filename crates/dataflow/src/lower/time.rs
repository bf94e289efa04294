//! Finds the watermark of a timestamp, by following it back to where it came from.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use super::branch::{Branch, Origin, Stage, column, column_index};
use super::{LogicalOperator, Lowering, intern};
use crate::logical::{StreamTable, as_window_start};
use crate::operators::aggregate::Bound;
use crate::plan::{TimeBase, Watermark};
use crate::{Fact, TimeOptions, TopicRead, Windows};

const DAY: i64 = 86_400_000_000_000;

#[derive(Debug, PartialEq)]
pub(super) struct LogicalClock {
    pub source: usize,
    pub reader: usize,
    /// Over all the columns of the source's decoding.
    pub time: Expr,
    pub delay: Option<i64>,
    pub column: Option<String>,
    pub options: TimeOptions,
    pub is_write_time: bool,
}

/// What a timestamp is, up to a constant.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Root {
    /// An expression over the columns of the branch's source.
    Source(Expr),
    /// The window name that the branch's stage at this index adds.
    Window(usize),
    /// The window name of the window aggregate at this index.
    Operator(usize),
    /// A family of times of the keyed operator at this index.
    Keyed(usize, usize),
    /// The start of the window, among irregular ones, whose name is another root plus `shift`.
    Start { name: Box<Root>, shift: i64, windows: Windows },
}

impl Root {
    /// The root that this one is a function of.
    pub(super) fn origin(&self) -> &Self {
        if let Self::Start { name, .. } = self { name } else { self }
    }

    /// Whether rows that are alike in this root are alike in `other`.
    pub(super) fn determines(&self, other: &Self) -> bool {
        let is_period = matches!(self, Self::Start { windows, .. } if windows.cumulates);
        self == other || !is_period && self.origin() == other.origin()
    }
}

impl Lowering<'_> {
    /// Writes `expr`, over the input of the stage at `stage`, as a root plus nanoseconds.
    pub(super) fn trace(
        &self,
        branch: &Branch,
        mut stage: usize,
        mut expr: Expr,
    ) -> Result<Option<(Root, i64)>> {
        let mut shift = 0;
        loop {
            let schema = &branch.schemas[stage];
            expr = peel(expr, schema, &mut shift);
            if let Some((windows, name)) = as_window_start(&expr) {
                let start = |(name, by)| Root::Start { name: Box::new(name), shift: by, windows };
                return Ok(self
                    .trace(branch, stage, name.clone())?
                    .map(|name| (start(name), shift)));
            }
            let index = column_index(&expr, schema);
            let Some(previous) = stage.checked_sub(1) else {
                return Ok(match branch.origin {
                    Origin::Source { .. } => Some((Root::Source(expr), shift)),
                    Origin::Table | Origin::Followed(_) => None,
                    Origin::Operator(operator) => {
                        index.and_then(|index| match &self.operators[operator] {
                            LogicalOperator::Window(window) => {
                                let name = Root::Operator(operator);
                                Some(match (*window.bounds.get(index)?)? {
                                    Bound::Shift(by) => (name, shift.checked_add(by)?),
                                    Bound::Start(windows) => (
                                        Root::Start { name: Box::new(name), shift: 0, windows },
                                        shift,
                                    ),
                                })
                            }
                            LogicalOperator::Keyed(keyed) => {
                                let time = (*keyed.times.get(index)?)?;
                                Some((
                                    Root::Keyed(operator, time.family),
                                    shift.checked_add(time.shift)?,
                                ))
                            }
                        })
                    }
                });
            };
            if matches!(branch.stages[previous], Stage::Window { .. })
                && index == Some(schema.fields().len() - 1)
            {
                return Ok(Some((Root::Window(previous), shift)));
            }
            let Some(earlier) = branch.before(previous, expr)? else {
                return Ok(None);
            };
            (stage, expr) = (previous, earlier);
        }
    }

    /// The watermark of `time`, over the branch's output. If it has one, the branch is made to take
    /// out the rows that are late by it. `delay` declares one, where the source has none.
    pub(super) fn judge_by(
        &mut self,
        branch: &mut Branch,
        time: Expr,
        delay: Option<i64>,
    ) -> Result<Option<Watermark>> {
        let end = branch.stages.len();
        if let Some(watermark) = self.assigned_watermark(branch, end, time.clone())? {
            return Ok(Some(watermark));
        }
        let mut watermark = self.watermark(branch, end, time.clone(), None)?;
        if watermark.is_none() {
            watermark = self.watermark(branch, end, time.clone(), delay)?;
        }
        if let Some(Watermark { base: TimeBase::Clock(clock), .. }) = watermark {
            branch.thin(Stage::Punctual { time, clock });
        }
        Ok(watermark)
    }

    /// The watermark of the branch's output column at `index`, if it has one.
    pub(super) fn output_watermark(
        &mut self,
        branch: &Branch,
        index: usize,
    ) -> Result<Option<Watermark>> {
        let mut stage = branch.stages.len();
        let mut time = column(&branch.schemas[stage], index);
        // Windows end on whole milliseconds, so storing a time at that precision keeps its watermark.
        while stage > 0
            && time.try_as_col().is_some()
            && let Some(earlier) = branch.before(stage - 1, time.clone())?
        {
            (stage, time) = (stage - 1, earlier);
        }
        if let Expr::Cast(cast) = &time
            && let DataType::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, zone) =
                cast.field.data_type()
            && is_utc(zone)
            && matches!(cast.expr.get_type(&branch.schemas[stage])?, DataType::Timestamp(..))
        {
            time = cast.expr.as_ref().clone();
        }
        // Only an operator that waits for a write time has it follow the clock, so a query that
        // just passes one on has no watermark to give for it, unless it declares one.
        if let Origin::Source { read, .. } = &branch.origin
            && let Some((Root::Source(root), _)) = self.trace(branch, stage, time.clone())?
            && is_write_time(&root, branch)
            && self.declared_watermark(read)?.is_none_or(|(declared, _)| declared != root)
        {
            return Ok(None);
        }
        self.watermark(branch, stage, time, None)
    }

    /// Follows a source's declared watermark even if no window uses it, so that it can be shown.
    pub(super) fn follow_declared_watermark(&mut self, branch: &Branch) -> Result<()> {
        if let Origin::Source { read, .. } = &branch.origin
            && let Some((time, _)) = self.declared_watermark(read)?
        {
            self.clock(branch, time, None)?;
        }
        Ok(())
    }

    pub(super) fn watermark(
        &mut self,
        branch: &Branch,
        stage: usize,
        time: Expr,
        delay: Option<i64>,
    ) -> Result<Option<Watermark>> {
        Ok(match self.trace(branch, stage, time)? {
            Some((root, shift))
                if let &(Root::Operator(index) | Root::Keyed(index, _)) = root.origin() =>
            {
                Some(self.derived_watermark(&root, shift, TimeBase::Operator(index)))
            }
            Some((Root::Source(time), shift)) => self
                .clock(branch, time, delay)?
                .map(|clock| Watermark { base: TimeBase::Clock(clock), shift }),
            _ => None,
        })
    }

    /// The clock for `time` at the branch's source, if anything gives it a watermark.
    fn clock(&mut self, branch: &Branch, time: Expr, delay: Option<i64>) -> Result<Option<usize>> {
        let Origin::Source { source, reader, ref read } = branch.origin else {
            return Ok(None);
        };
        let declared = self.declared_watermark(read)?.filter(|(declared, _)| *declared == time);
        let is_write_time = is_write_time(&time, branch);
        let delay = delay.or(declared.map(|(_, delay)| delay)).or(is_write_time.then_some(0));
        let schema = &branch.schemas[0];
        let column = column_index(&time, schema)
            .and_then(|index| read.decoding.schema().fields().get(index));
        let column = column.map(|field| field.name().to_lowercase());
        if delay.is_none() && !column.as_ref().is_some_and(|name| read.fed_columns.contains(name)) {
            return Ok(None);
        }
        let needed = time
            .column_refs()
            .into_iter()
            .filter_map(|column| schema.maybe_index_of_column(column));
        self.sources[source].decodings[reader].1.extend(needed);
        let clock =
            LogicalClock { source, reader, time, delay, column, options: read.time, is_write_time };
        Ok(Some(intern(&mut self.clocks, clock, LogicalClock::eq)))
    }

    /// The time and the delay of a read's declared watermark. It goes through the optimizer, as
    /// the times of windows do, so that the two can be compared.
    pub(super) fn declared_watermark(&self, read: &TopicRead) -> Result<Option<(Expr, i64)>> {
        let Some(declared) = &read.watermark else {
            return Ok(None);
        };
        let is_used = |name| declared.column_refs().iter().any(|column| column.name == name);
        let mut unknown = read.decoding.metadata().filter(|column| column.fact == Fact::Unknown);
        if let Some(column) = unknown.find(|column| is_used(column.name)) {
            return plan_err!(
                "{} is always NULL, so a watermark on it would never move; use __ydb_write_time, or a time in the message",
                column.name
            );
        }
        let table = StreamTable { read: read.clone(), start: Vec::new() };
        let plan =
            self.state.optimize(&table.into_plan(None)?.project([declared.clone()])?.build()?)?;
        let is_timestamp = matches!(plan.schema().field(0).data_type(), DataType::Timestamp(..));
        let mut scratch = Lowering::new(self.state);
        if let [branch] = &scratch.branches(&plan)?[..]
            && is_timestamp
            && let Some((Root::Source(time), shift)) =
                scratch.trace(branch, branch.stages.len(), branch.column(0))?
            && shift <= 0
            && time.any_column_refs()
            && !time.is_volatile()
            && !matches!(time, Expr::BinaryExpr(BinaryExpr { op: Operator::Minus, .. }))
        {
            return Ok(Some((time, shift.saturating_neg())));
        }
        plan_err!(
            "a watermark must be a TIMESTAMP of the row less a fixed delay, such as t - INTERVAL '5' SECOND; \
             months and years are not fixed"
        )
    }
}

/// Whether `time`, over the columns of the branch's source, is the write time.
fn is_write_time(time: &Expr, branch: &Branch) -> bool {
    let Origin::Source { read, .. } = &branch.origin else { return false };
    column_index(time, &branch.schemas[0])
        .and_then(|index| index.checked_sub(read.decoding.schema().fields().len()))
        .and_then(|index| read.decoding.metadata().nth(index))
        .is_some_and(|column| column.fact == Fact::WriteTime)
}

/// Strips casts that keep the instant, and constant offsets, which it adds to `shift`.
pub(super) fn peel(mut expr: Expr, schema: &DFSchema, shift: &mut i64) -> Expr {
    let zone_of = |expr: &Expr| match expr.get_type(schema) {
        Ok(DataType::Timestamp(_, zone)) => Some(zone),
        _ => None,
    };
    loop {
        let (inner, by) = match &expr {
            Expr::Cast(cast) => match (zone_of(&cast.expr), cast.field.data_type()) {
                (Some(from), DataType::Timestamp(TimeUnit::Nanosecond, to))
                    if from.is_some() || is_utc(to) =>
                {
                    (&cast.expr, Some(0))
                }
                _ => return expr,
            },
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Plus | Operator::Minus),
                right,
            }) => {
                let by = zone_of(left).and_then(|zone| fixed_length(right, is_utc(&zone)));
                (left, if *op == Operator::Plus { by } else { by.and_then(i64::checked_neg) })
            }
            _ => return expr,
        };
        let Some(total) = by.and_then(|by| shift.checked_add(by)) else {
            return expr;
        };
        (*shift, expr) = (total, inner.as_ref().clone());
    }
}

pub(super) fn is_utc(zone: &Option<Arc<str>>) -> bool {
    matches!(zone.as_deref(), None | Some("+00:00" | "UTC"))
}

/// The length of a literal in nanoseconds, if it is the same on every date.
pub(super) fn fixed_length(expr: &Expr, days_are_fixed: bool) -> Option<i64> {
    match expr.as_literal()? {
        ScalarValue::DurationNanosecond(nanos) => *nanos,
        ScalarValue::IntervalMonthDayNano(Some(interval))
            if interval.months == 0 && (days_are_fixed || interval.days == 0) =>
        {
            i64::from(interval.days).checked_mul(DAY)?.checked_add(interval.nanoseconds)
        }
        _ => None,
    }
}
