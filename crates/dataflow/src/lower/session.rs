//! Lowers session windows.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::Lowering;
use super::branch::{Branch, Stage, column, column_index, substitute};
use super::keyed::{Columns, LogicalKeyed, Time, fields_of, listed};
use super::time::peel;
use crate::logical::SessionNode;
use crate::operators::keyed::{
    Codec, Emission, Measures, Method, Over, OverFunctions, Reach, SessionAggregate, SessionRows,
};

/// Sessions end in the order of time. They start in no order.
const END: Option<Time> = Some(Time::new(0, 0));

fn label(session: &SessionNode) -> String {
    let gap = Duration::from_nanos(session.gap as u64);
    format!("gap={gap:?}, time={}, keys=[{}]", session.time, listed(&session.keys))
}

/// The session that `plan` only projects, with `exprs` rewritten to be over it.
fn session_under<'p>(
    mut plan: &'p LogicalPlan,
    exprs: &mut [Expr],
) -> Result<Option<&'p SessionNode>> {
    loop {
        let below = |index: usize| match plan {
            LogicalPlan::Projection(select) => select.expr[index].clone().unalias_nested().data,
            _ => column(plan.inputs()[0].schema(), index),
        };
        match plan {
            LogicalPlan::Extension(extension) => return Ok(extension.node.as_any().downcast_ref()),
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {}
            _ => return Ok(None),
        }
        for expr in exprs.iter_mut() {
            match substitute(expr.clone().unalias_nested().data, plan.schema(), |index| {
                Some(below(index))
            })? {
                Some(rewritten) => *expr = rewritten,
                None => return Ok(None),
            }
        }
        plan = plan.inputs()[0];
    }
}

impl Lowering<'_> {
    /// Each row with the bounds of its session.
    pub(super) fn session(&mut self, session: &SessionNode) -> Result<Branch> {
        let (mut rows, fields) = (self.rows(&session.input)?, fields_of(session.schema()));
        let takes_changes = self.cause_of_change(&rows.branches).is_some();
        let (is_final, value, gap) =
            (!takes_changes && !self.emits_early, rows.columns(), session.gap);
        if is_final {
            rows = self.require_time(&rows, &session.time, "SESSION")?;
        }
        let lifetime = is_final.then_some(gap);
        let columns = Columns {
            time: Some(&session.time),
            key: &session.keys,
            value: &value,
            lifetime,
            order: &[],
        };
        let ((port, layout), label) =
            (self.port(&rows, columns)?, format!("Session: {}", label(session)));
        let unique = self.unique(&rows.branches);
        let keyed = if is_final {
            let times = [vec![None; value.len() + 1], vec![END]].concat();
            LogicalKeyed {
                times,
                ..LogicalKeyed::new(
                    label,
                    SessionRows { layout: Arc::new(layout), gap },
                    vec![port],
                    fields,
                )
            }
        } else {
            let (output, functions) =
                (Codec::try_new(fields.clone())?, (OverFunctions::Session { gap }, Reach::ALL));
            let logic = Over::new(layout, output, functions, Emission::Changes, takes_changes);
            LogicalKeyed::new(label, logic, vec![port], fields)
                .emitting(Emission::Changes, "EMIT CHANGES")
        };
        self.add(LogicalKeyed { unique, ..keyed })
    }

    /// An aggregate whose groups are the sessions under it, if it can do without their rows.
    pub(super) fn session_aggregate(&mut self, aggregate: &Aggregate) -> Result<Option<Branch>> {
        let mut exprs = [&aggregate.group_expr[..], &aggregate.aggr_expr].concat();
        let Some(session) =
            session_under(&aggregate.input, &mut exprs)?.filter(|_| !self.emits_early)
        else {
            return Ok(None);
        };
        let (schema, width): (&DFSchema, _) =
            (session.schema(), session.input.schema().fields().len());
        let (groups, calls) = exprs.split_at(aggregate.group_expr.len());
        let is_bound = |expr: &Expr| {
            column_index(&peel(expr.clone(), schema, &mut 0), schema).is_some_and(|at| at >= width)
        };
        let reads_bounds = |call: &Expr| {
            call.column_refs().iter().any(|column| !session.input.schema().has_column(column))
        };
        let is_by_session = groups.iter().any(is_bound)
            && groups.iter().all(|group| is_bound(group) || session.keys.contains(group))
            && session.keys.iter().all(|key| groups.contains(key));
        if !is_by_session || calls.iter().any(reads_bounds) {
            return Ok(None);
        }
        let (rows, mut value) = (self.rows(&session.input)?, Vec::new());
        let planned = calls
            .iter()
            .map(|call| self.call(call, &rows, &mut value))
            .collect::<Result<Vec<_>>>()?;
        let is_mergeable = planned
            .iter()
            .all(|call| call.method == Method::Merged && call.function.ignores_order());
        if !is_mergeable || self.cause_of_change(&rows.branches).is_some() {
            return Ok(None);
        }
        let (rows, keys) =
            (self.require_time(&rows, &session.time, "SESSION")?, session.keys.len());
        let columns = Columns {
            time: Some(&session.time),
            key: &session.keys,
            value: &value,
            ..Columns::default()
        };
        let (port, input) = self.port(&rows, columns)?;
        let logic =
            SessionAggregate { input, gap: session.gap, measures: Measures::try_new(planned)? };
        let results = &fields_of(&aggregate.schema)[groups.len()..];
        let fields = [&rows.fields(&session.keys)?, &fields_of(schema)[width..], results].concat();
        let label = format!("SessionAggregate: {}, aggregates=[{}]", label(session), listed(calls));
        let times = [vec![None; keys + 1], vec![END]].concat();
        let unique = [keys, keys + 1].map(|bound| (0..keys).chain([bound]).collect()).to_vec();
        let mut branch = self.add(LogicalKeyed {
            times,
            unique,
            ..LogicalKeyed::new(label, logic, vec![port], fields)
        })?;
        let mut columns = Vec::new();
        for group in groups {
            columns.extend(match session.keys.iter().position(|key| key == group) {
                Some(key) => Some(branch.column(key)),
                None => {
                    substitute(group.clone(), schema, |at| Some(branch.column(keys + at - width)))?
                }
            });
        }
        columns.extend((0..calls.len()).map(|call| branch.column(keys + 2 + call)));
        branch.push(Stage::Project(columns), aggregate.schema.as_arrow())?;
        Ok(Some(branch))
    }
}
