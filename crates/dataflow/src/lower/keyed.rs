//! What the lowering of every keyed operator has in common.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, DFSchemaRef, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, SortExpr, lit};
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};

use super::branch::{Branch, Origin, Stage, positional_schema};
use super::time::{Root, peel};
use super::{LogicalOperator, Lowering, intern};
use crate::arrays::nullable;
use crate::operators::keyed::{Codec, Emission, Layout, Logic, Timing, Traits};
use crate::plan::Watermark;

/// The rows of a logical plan.
#[derive(Debug, Clone)]
pub(super) struct Rows {
    pub branches: Vec<Branch>,
    /// What expressions over them refer to.
    pub schema: DFSchemaRef,
    /// Once they go by an event time, its watermark in each branch.
    pub watermarks: Vec<Watermark>,
}

impl Rows {
    pub(super) fn new(branches: Vec<Branch>, schema: &DFSchemaRef) -> Self {
        Self { branches, schema: Arc::clone(schema), watermarks: Vec::new() }
    }

    pub(super) fn columns(&self) -> Vec<Expr> {
        self.schema.columns().into_iter().map(Expr::Column).collect()
    }

    pub(super) fn field(&self, expr: &Expr) -> Result<Field> {
        let field = expr.to_field(&self.schema)?.1;
        Ok(Field::new(field.name(), field.data_type().clone(), true))
    }

    pub(super) fn fields(&self, exprs: &[Expr]) -> Result<Vec<Field>> {
        exprs.iter().map(|expr| self.field(expr)).collect()
    }
}

/// What an operator is given of each row; see [`Layout`].
#[derive(Debug, Default)]
pub(super) struct Columns<'a> {
    pub time: Option<&'a Expr>,
    pub key: &'a [Expr],
    pub order: &'a [SortExpr],
    pub value: &'a [Expr],
    pub lifetime: Option<i64>,
}

/// One input of a keyed operator.
#[derive(Debug, PartialEq)]
pub(super) struct Port(pub Vec<(Branch, Option<Watermark>)>);

/// A timestamp column with a watermark: the operator's, plus `shift`. The columns of one family
/// differ by just as much as their shifts do.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Time {
    pub family: usize,
    pub shift: i64,
    /// Whether an outer join may have made it NULL.
    pub is_padded: bool,
}

impl Time {
    pub(super) const fn new(family: usize, shift: i64) -> Self {
        Self { family, shift, is_padded: false }
    }
}

#[derive(Debug)]
pub(super) struct LogicalKeyed {
    pub label: String,
    /// With the label and the ports, it tells apart any two operators that differ.
    pub detail: String,
    pub logic: Arc<dyn Logic>,
    pub ports: Vec<Port>,
    pub schema: SchemaRef,
    pub traits: Traits,
    /// For each of the first columns.
    pub times: Vec<Option<Time>>,
    /// Sets of columns in which no two results are alike.
    pub unique: Vec<Vec<usize>>,
    /// The clause that makes its results change, if they do.
    pub cause: Option<String>,
}

impl LogicalKeyed {
    /// An operator whose results never change, and whose state is bounded.
    pub(super) fn new(
        label: String,
        logic: impl Logic + 'static,
        ports: Vec<Port>,
        fields: Vec<Field>,
    ) -> Self {
        let is_timed =
            ports.iter().flat_map(|port| &port.0).any(|(_, watermark)| watermark.is_some());
        let traits = Traits {
            timing: if is_timed { Timing::EventTime } else { Timing::None },
            ignores_order: ports.iter().all(|port| port.0.len() <= 1),
            ..Traits::default()
        };
        Self {
            label,
            detail: String::new(),
            logic: Arc::new(logic),
            ports,
            schema: nullable(&Schema::new(fields)),
            traits,
            times: Vec::new(),
            unique: Vec::new(),
            cause: None,
        }
    }

    /// Says that its results change because of `clause`, unless they are emitted once.
    pub(super) fn emitting(mut self, emission: Emission, clause: &str) -> Self {
        self.traits.is_unbounded = emission == Emission::Changes;
        self.cause = match emission {
            Emission::Changes => Some(clause.to_owned()),
            Emission::Early => Some("EMIT CHANGES".to_owned()),
            Emission::Final => None,
        };
        self
    }
}

impl PartialEq for LogicalKeyed {
    fn eq(&self, other: &Self) -> bool {
        (&self.label, &self.detail, &self.ports, self.traits)
            == (&other.label, &other.detail, &other.ports, other.traits)
    }
}

/// Expressions as a label shows them.
pub(super) fn listed<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

pub(super) fn fields_of(schema: &DFSchema) -> Vec<Field> {
    schema.fields().iter().map(|field| Field::clone(field)).collect()
}

impl Lowering<'_> {
    pub(super) fn rows(&mut self, plan: &LogicalPlan) -> Result<Rows> {
        Ok(Rows::new(self.branches(plan)?, plan.schema()))
    }

    pub(super) fn physical(&self, expr: &Expr, schema: &DFSchema) -> Result<PhysicalExprRef> {
        create_physical_expr(
            expr,
            schema,
            self.state.execution_props(),
            &PhysicalPlanningContext::default(),
        )
    }

    /// Ends each branch of `rows` with `columns`.
    pub(super) fn port(&self, rows: &Rows, columns: Columns) -> Result<(Port, Layout)> {
        let Columns { time, key, order, value, lifetime } = columns;
        let time = [time.cloned().unwrap_or(lit(0_i64))];
        let sorted: Vec<_> = order.iter().map(|sort| sort.expr.clone()).collect();
        let exprs = [&time, key, &sorted, value].concat();
        let schema = Schema::new(rows.fields(&exprs)?);
        let mut feeds = Vec::new();
        for (index, mut branch) in rows.branches.iter().cloned().enumerate() {
            let exprs = exprs.iter().map(|expr| branch.adopt(expr, &rows.schema));
            branch.push(Stage::Project(exprs.collect::<Result<_>>()?), &schema)?;
            feeds.push((branch, rows.watermarks.get(index).copied()));
        }
        let options = |sort: &SortExpr| SortOptions::new(!sort.asc, sort.nulls_first);
        let layout = Layout {
            key: Arc::new(Codec::try_new(rows.fields(key)?)?),
            order: Arc::new(Codec::sorted(
                rows.fields(&sorted)?.into_iter().zip(order.iter().map(options)),
            )?),
            value: Arc::new(Codec::try_new(rows.fields(value)?)?),
            lifetime,
        };
        Ok((Port(feeds), layout))
    }

    /// Adds an operator, whose results change also if its input does, and returns them.
    pub(super) fn add(&mut self, mut keyed: LogicalKeyed) -> Result<Branch> {
        let inputs = || keyed.ports.iter().flat_map(|port| &port.0).map(|(branch, _)| branch);
        inputs().try_for_each(|branch| self.check_retractable(branch, 0))?;
        keyed.cause = self.cause_of_change(inputs()).map(str::to_owned).or(keyed.cause);
        self.add_as_is(keyed)
    }

    pub(super) fn add_as_is(&mut self, mut keyed: LogicalKeyed) -> Result<Branch> {
        for (branch, _) in keyed.ports.iter().flat_map(|port| &port.0) {
            self.check_reproducible(branch, &[])?;
        }
        keyed.traits.changes = keyed.cause.is_some();
        if keyed.traits.changes {
            keyed.times.clear();
        }
        let schema = positional_schema(&keyed.schema)?;
        let index = intern(&mut self.operators, LogicalOperator::Keyed(keyed), LogicalOperator::eq);
        Ok(Branch::new(Origin::Operator(index), schema))
    }

    /// What `expr` is in each branch, up to a constant, if it is a timestamp.
    fn roots(&self, rows: &Rows, expr: &Expr) -> Result<Option<Vec<(Root, i64)>>> {
        if !matches!(expr.get_type(&rows.schema)?, DataType::Timestamp(..)) {
            return Ok(None);
        }
        let trace = |branch: &Branch| {
            self.trace(branch, branch.stages.len(), branch.adopt(expr, &rows.schema)?)
        };
        rows.branches.iter().map(trace).collect()
    }

    /// See [`Time::is_padded`].
    pub(super) fn is_padded(&self, rows: &Rows, time: &Expr) -> Result<bool> {
        Ok(self.roots(rows, time)?.into_iter().flatten().any(|(root, _)| {
   matches!(root, Root::Keyed(operator, family) if self.operators[operator].keyed().is_some_and(|keyed| keyed.times.iter().flatten().any(|time| time.family == family && time.is_padded)))
 }))
    }

    /// By how much `expr` is after `time`, if that is the same in every row.
    pub(super) fn distance(&self, rows: &Rows, expr: &Expr, time: &Expr) -> Result<Option<i64>> {
        let Some((ours, theirs)) = self.roots(rows, expr)?.zip(self.roots(rows, time)?) else {
            return Ok(None);
        };
        let mut distances = ours.into_iter().zip(theirs).map(|((root, shift), (other, base))| {
            shift.checked_sub(base).filter(|_| root == other)
        });
        let first = distances.next().unwrap_or(Some(0));
        Ok(first.filter(|_| distances.all(|distance| distance == first)))
    }

    /// Whether `time` and `other` are timestamps, and rows that are alike in one are in the other.
    pub(super) fn determines(&self, rows: &Rows, time: &Expr, other: &Expr) -> Result<bool> {
        Ok(match (self.roots(rows, time)?.as_deref(), self.roots(rows, other)?.as_deref()) {
            (Some([(ours, _)]), Some([(theirs, _)])) => ours.determines(theirs),
            _ => self.distance(rows, time, other)?.is_some(),
        })
    }

    /// Whether `expr` is the start of irregular windows. Any other bound is a better time to go by:
    /// it passes no later, and the others follow from it.
    pub(super) fn is_irregular_start(&self, rows: &Rows, expr: &Expr) -> bool {
        let roots = self.roots(rows, expr).ok().flatten().unwrap_or_default();
        roots.iter().any(|(root, _)| matches!(root, Root::Start { .. }))
    }

    /// The [`Time`] of each of `exprs`, given that of `time`.
    pub(super) fn times(
        &self,
        rows: &Rows,
        exprs: &[Expr],
        time: &Expr,
        of_time: Time,
    ) -> Result<Vec<Option<Time>>> {
        let is_padded = of_time.is_padded || self.is_padded(rows, time)?;
        let shifted =
            |by: i64| Time { shift: of_time.shift.saturating_add(by), is_padded, ..of_time };
        exprs.iter().map(|expr| Ok(self.distance(rows, expr, time)?.map(shifted))).collect()
    }

    /// `rows` without those that are late by `time`, if they never change and it has a watermark.
    /// `delay` declares one, where the source has none.
    pub(super) fn timed(
        &mut self,
        rows: &Rows,
        time: &Expr,
        delay: Option<i64>,
    ) -> Result<Option<Rows>> {
        if self.cause_of_change(&rows.branches).is_some()
            || !matches!(time.get_type(&rows.schema)?, DataType::Timestamp(..))
        {
            return Ok(None);
        }
        let mut timed = Rows::new(rows.branches.clone(), &rows.schema);
        for branch in &mut timed.branches {
            let time = branch.adopt(time, &rows.schema)?;
            let Some(watermark) = self.judge_by(branch, time, delay)? else { return Ok(None) };
            timed.watermarks.push(watermark);
        }
        Ok(Some(timed))
    }

    /// [`timed`](Self::timed), for a clause that cannot do without.
    pub(super) fn require_time(&mut self, rows: &Rows, time: &Expr, clause: &str) -> Result<Rows> {
        if let Some(cause) = self.cause_of_change(&rows.branches) {
            return plan_err!(
                "{clause} needs rows that never change, and {cause} makes these change"
            );
        }
        self.timed(rows, time, None)?.map_or_else(
            || plan_err!(
                "{clause} needs a watermark for its time, {}. Declare one for that very expression, as in \
                 WATERMARK FOR t AS t - INTERVAL '5' SECOND in CREATE TOPIC",
                peel(time.clone(), &rows.schema, &mut 0)
            ),
            Ok,
        )
    }

    /// When results that are grouped by `keys` are emitted. If a key is a window's bound, or
    /// another time that an operator has a watermark for, `rows` go by it, and it is returned.
    pub(super) fn emission(
        &mut self,
        rows: &mut Rows,
        keys: &[Expr],
    ) -> Result<(Emission, Option<Expr>)> {
        let mut keys: Vec<_> = keys.iter().collect();
        keys.sort_by_cached_key(|key| self.is_irregular_start(rows, key));
        for key in keys {
            let is_derived = |roots: Vec<(Root, _)>| {
                roots.iter().all(|(root, _)| !matches!(root, Root::Source(_)))
            };
            if self.roots(rows, key)?.is_some_and(is_derived)
                && let Some(timed) = self.timed(rows, key, None)?
            {
                *rows = timed;
                return Ok((
                    if self.emits_early { Emission::Early } else { Emission::Final },
                    Some(key.clone()),
                ));
            }
        }
        Ok((Emission::Changes, None))
    }

    /// The [`Time`] of each of `exprs` in results that close by the key `closing`.
    pub(super) fn closing_times(
        &self,
        rows: &Rows,
        exprs: &[Expr],
        closing: Option<&Expr>,
    ) -> Result<Vec<Option<Time>>> {
        closing.map_or(Ok(Vec::new()), |key| self.times(rows, exprs, key, Time::new(0, 0)))
    }
}

impl Branch {
    /// Keeps the columns at `kept`, as those of `schema`.
    pub(super) fn keeping(
        mut self,
        kept: impl IntoIterator<Item = usize>,
        schema: &DFSchema,
    ) -> Result<Self> {
        let columns = kept.into_iter().map(|index| self.column(index)).collect();
        self.push(Stage::Project(columns), schema.as_arrow())?;
        Ok(self)
    }
}
