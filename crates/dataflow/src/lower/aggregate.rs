//! Lowers `GROUP BY` with a window among its keys.

use datafusion::arrow::datatypes::{DataType, SchemaRef, TimeUnit};

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr};

use super::branch::{Branch, Origin, Stage, positional_schema};
use super::keyed::Rows;
use super::time::Root;
use super::{LogicalOperator, Lowering, intern};
use crate::Windows;
use crate::logical::as_window_start;
use crate::operators::aggregate::{Bound, ignores_order};
use crate::plan::{TimeBase, Watermark};

#[derive(Debug, PartialEq)]
pub(super) struct LogicalAggregation {
    pub windows: Windows,
    /// For each key, the bound of the window that it is, if any.
    pub bounds: Vec<Option<Bound>>,
    pub schema: SchemaRef,
    pub feeds: Vec<Feed>,
}

/// One branch into an aggregate.
#[derive(Debug, PartialEq)]
pub(super) struct Feed {
    pub branch: Branch,
    /// A timestamp, and its distance from the start of the row's pane.
    pub pane: (Expr, i64),
    /// The keys that are not bounds.
    pub keys: Vec<Expr>,
    pub calls: Vec<Expr>,
    pub watermark: Watermark,
}

/// A feed before it is known whether every feed can use panes.
struct Candidate {
    feed: Feed,
    windows: Windows,
    bounds: Vec<Option<Bound>>,
    /// The stage that assigns the windows, unless they come from an operator.
    stage: Option<usize>,
    can_use_panes: bool,
}

/// Merging panes would give such an aggregate its rows by event time, not in commit order.
fn follows_order(aggregate: &Aggregate) -> Result<bool> {
    let is_ordered = |expr: &Expr| {
        Ok(matches!(expr, Expr::AggregateFunction(call) if !ignores_order(&call.func)))
    };
    aggregate.aggr_expr.iter().try_fold(false, |found, call| Ok(found || call.exists(is_ordered)?))
}

impl Lowering<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Vec<Branch>> {
        if let [Expr::GroupingSet(sets)] = &aggregate.group_expr[..] {
            return self.grouping_sets(aggregate, sets);
        }
        if let Some(sessions) = self.session_aggregate(aggregate)? {
            return Ok(vec![sessions]);
        }
        let rows = self.rows(&aggregate.input)?;
        let is_final = !self.emits_early && self.cause_of_change(&rows.branches).is_none();
        let windowed = if is_final { self.window_aggregate(aggregate, &rows)? } else { None };
        Ok(vec![windowed.map_or_else(|| self.grouping(aggregate, rows), Ok)?])
    }

    /// `None` unless every branch has the same windows among its keys.
    fn window_aggregate(&mut self, aggregate: &Aggregate, rows: &Rows) -> Result<Option<Branch>> {
        let candidates =
            rows.branches.iter().map(|branch| self.candidate(branch.clone(), aggregate));
        let candidates = candidates.collect::<Result<Option<Vec<_>>>>()?.unwrap_or_default();
        let Some(Candidate { windows, bounds, .. }) = candidates.first() else {
            return Ok(None);
        };
        let (assigned, bounds) = (*windows, bounds.clone());
        if candidates.iter().any(|other| (other.windows, &other.bounds) != (assigned, &bounds)) {
            return Ok(None);
        }
        // Without panes, a row is copied into each of its windows, which then close like tumbling
        // ones, a little later.
        let panes = candidates.iter().all(|candidate| candidate.can_use_panes)
            && !follows_order(aggregate)?;
        let windows = if panes { assigned } else { assigned.names() };
        let feeds = candidates.into_iter().map(|Candidate { mut feed, stage, .. }| {
            if let Some(Stage::Window { panes: by_pane, .. }) =
                stage.map(|stage| &mut feed.branch.stages[stage])
            {
                *by_pane = panes;
                feed.watermark.shift =
                    feed.watermark.shift.saturating_sub(assigned.reach() - windows.reach());
            }
            feed
        });
        let aggregation = LogicalAggregation {
            windows,
            bounds,
            schema: aggregate.schema.inner().clone(),
            feeds: feeds.collect(),
        };
        let index =
            intern(&mut self.operators, LogicalOperator::Window(aggregation), LogicalOperator::eq);
        Ok(Some(Branch::new(
            Origin::Operator(index),
            positional_schema(aggregate.schema.as_arrow())?,
        )))
    }

    fn candidate(
        &mut self,
        mut branch: Branch,
        aggregate: &Aggregate,
    ) -> Result<Option<Candidate>> {
        let exprs = aggregate.group_expr.iter().chain(&aggregate.aggr_expr);
        let mut keys = exprs
            .map(|expr| branch.adopt(expr, aggregate.input.schema()))
            .collect::<Result<Vec<_>>>()?;
        self.check_reproducible(&branch, &keys)?;
        branch.inline_projections(&mut keys)?;
        let calls = keys.split_off(aggregate.group_expr.len());

        let mut root = None;
        let mut bounds = Vec::new();
        for (key, field) in keys.iter().zip(aggregate.schema.fields()) {
            let traced = match field.data_type() {
                DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                    self.trace(&branch, branch.stages.len(), key.clone())?
                }
                _ => None,
            };
            let bound = traced.and_then(|(found, shift)| match found {
                Root::Start { name, shift: 0, windows } if shift == 0 => {
                    Some((*name, Bound::Start(windows)))
                }
                Root::Start { .. } => None,
                name => Some((name, Bound::Shift(shift))),
            });
            let bound =
                bound.filter(|(name, _)| matches!(name, Root::Window(_) | Root::Operator(_)));
            bounds.push(bound.and_then(|(name, bound)| {
                (*root.get_or_insert_with(|| name.clone()) == name).then_some(bound)
            }));
        }
        let pane = keys.iter().zip(&bounds).filter_map(|(key, bound)| {
            match bound.filter(|bound| bound.tells_windows_apart())? {
                Bound::Shift(shift) => Some((key.clone(), shift)),
                Bound::Start(_) => Some((as_window_start(key)?.1.clone(), 0)),
            }
        });
        let pane = pane.min_by_key(|(_, shift)| shift.unsigned_abs());
        let mut is_bound = bounds.iter().map(Option::is_some);
        keys.retain(|_| is_bound.next() == Some(false));

        let (pane, windows, watermark, stage) = match (pane, root) {
            (Some(pane), Some(Root::Operator(index)))
                if let LogicalOperator::Window(earlier) = &self.operators[index] =>
            {
                let watermark = Watermark { base: TimeBase::Operator(index), shift: 0 };
                (pane, earlier.windows.names(), watermark, None)
            }
            (Some(pane), Some(Root::Window(stage)))
                if let Stage::Window { time, windows, .. } = branch.stages[stage].clone() =>
            {
                (pane, windows, self.window_watermark(&mut branch, stage, &time)?, Some(stage))
            }
            _ => return Ok(None),
        };
        // A pane stands for several windows, so nothing but the keys may look at its start.
        let mut can_use_panes = stage.is_some_and(|stage| stage + 1 == branch.stages.len());
        for expr in keys.iter().chain(&calls) {
            can_use_panes =
                can_use_panes && branch.before(branch.stages.len() - 1, expr.clone())?.is_some();
        }
        Ok(Some(Candidate {
            feed: Feed { branch, pane, keys, calls, watermark },
            windows,
            bounds,
            stage,
            can_use_panes,
        }))
    }
}
