//! Lowers joins of two streams.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, JoinType, NullEquality, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Join, LogicalPlan, Operator, ident,
};
use datafusion::physical_expr::PhysicalExprRef;

use super::Lowering;
use super::branch::{Branch, column, positional_schema, substitute};
use super::changes::{column_behind, combinations};
use super::conditions::{comparison, terms};
use super::keyed::{Columns, LogicalKeyed, Rows, Time, fields_of, listed};
use super::time::peel;

use crate::operators::keyed::{Lone, StreamJoin};

/// The times of the two sides, and the least and the most by which the right is after the left.
struct Interval {
    times: [Expr; 2],
    span: (Option<i64>, Option<i64>),
}

/// An [`Interval`] that has both its ends.
type Bounds = ([Expr; 2], (i64, i64));

/// What the terms of `filter` say about the distance between a time of each side.
fn intervals(filter: &Expr, sides: &[Rows; 2], pair: &DFSchema) -> Vec<Interval> {
    let is_of = |expr: &Expr, side: &Rows| {
        expr.any_column_refs()
            && expr.column_refs().iter().all(|column| side.schema.has_column(column))
    };
    let mut found: Vec<Interval> = Vec::new();
    for term in terms(filter) {
        let Some((left, op, right, by)) = comparison(term) else { continue };
        let (left, op, right, mut theirs) = match op.swap() {
            Some(swapped) if is_of(right, &sides[0]) => (right, swapped, left, -by),
            _ => (left, op, right, by),
        };
        let mut ours = 0;
        let times =
            [peel(Expr::clone(left), pair, &mut ours), peel(Expr::clone(right), pair, &mut theirs)];
        let Some(by) = ours.checked_sub(theirs).filter(|by| by.unsigned_abs() < 1 << 62) else {
            continue;
        };
        if !(is_of(left, &sides[0]) && is_of(right, &sides[1])) {
            continue;
        }
        let at = super::intern(&mut found, Interval { times, span: (None, None) }, |a, b| {
            a.times == b.times
        });
        let (least, most) = &mut found[at].span;
        if matches!(op, Operator::Lt | Operator::LtEq | Operator::Eq) {
            *least = Some(by).max(*least);
        }
        if matches!(op, Operator::Gt | Operator::GtEq | Operator::Eq) {
            *most = Some(most.map_or(by, |most| most.min(by)));
        }
    }
    found
}

/// The condition of a join.
pub(super) struct Condition {
    pub keys: [Vec<Expr>; 2],
    pub filter: Option<PhysicalExprRef>,
    pub pair: DFSchemaRef,
    pub label: String,
}

impl Lowering<'_> {
    pub(super) fn condition(
        &self,
        sides: &[Rows; 2],
        on: &[(Expr, Expr)],
        filter: Option<&Expr>,
    ) -> Result<Condition> {
        if filter.is_some_and(Expr::is_volatile) {
            return plan_err!(
                "the condition of a JOIN of streams cannot depend on the clock or on chance; put that part in WHERE"
            );
        }
        let logical = sides[0].schema.join(&sides[1].schema)?;
        let pair = positional_schema(logical.as_arrow())?;
        let plan = |filter: &Expr| match substitute(
            filter.clone().unalias_nested().data,
            &logical,
            |at| Some(column(&pair, at)),
        )? {
            Some(filter) => self.physical(&filter, &pair),
            None => plan_err!("cannot resolve the condition of a JOIN on a stream"),
        };
        let mut keys = [Vec::new(), Vec::new()];
        for (ours, theirs) in on {
            keys[1]
                .push(theirs.clone().cast_to(&ours.get_type(&sides[0].schema)?, &sides[1].schema)?);
            keys[0].push(ours.clone());
        }
        let terms = on.iter().map(|(ours, theirs)| ours.clone().eq(theirs.clone()));
        let terms: Vec<_> =
            terms.chain(filter.into_iter().flat_map(self::terms).cloned()).collect();
        let filter = filter.map(plan).transpose()?;
        Ok(Condition { keys, filter, label: listed(&terms), pair })
    }

    /// Makes both sides go by times that the condition keeps close together, if there are any.
    fn bound_in_time(
        &mut self,
        sides: &mut [Rows; 2],
        on: &[(Expr, Expr)],
        filter: Option<&Expr>,
    ) -> Result<Option<Bounds>> {
        let pair = sides[0].schema.join(&sides[1].schema)?;
        let mut on = on.to_vec();
        on.sort_by_cached_key(|(time, _)| self.is_irregular_start(&sides[0], time));
        let equal =
            on.into_iter().map(|times| Interval { times: times.into(), span: (Some(0), Some(0)) });
        let near = filter.map(|filter| intervals(filter, sides, &pair)).unwrap_or_default();
        for Interval { times, span } in equal.chain(near) {
            if let Some(span) = span.0.zip(span.1)
                && let Some(left) = self.timed(&sides[0], &times[0], None)?
                && let Some(right) = self.timed(&sides[1], &times[1], None)?
            {
                *sides = [left, right];
                return Ok(Some((times, span)));
            }
        }
        Ok(None)
    }

    pub(super) fn stream_join(&mut self, join: &Join, sides: [Rows; 2]) -> Result<Branch> {
        self.join_of(join, sides, true)
    }

    fn join_of(&mut self, join: &Join, mut sides: [Rows; 2], may_use_time: bool) -> Result<Branch> {
        let (mut kind, mut on) = (join.join_type, join.on.clone());
        if matches!(kind, JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark) {
            sides.reverse();
            on.iter_mut().for_each(|(ours, theirs)| std::mem::swap(ours, theirs));
            kind = kind.swap();
        }
        let lone = match kind {
            JoinType::Inner => [Lone::None, Lone::None],
            JoinType::Left | JoinType::LeftAnti => [Lone::Unmatched, Lone::None],
            JoinType::Right => [Lone::None, Lone::Unmatched],
            JoinType::Full => [Lone::Unmatched, Lone::Unmatched],
            JoinType::LeftSemi | JoinType::RightSemi => [Lone::Matched, Lone::None],
            _ => [Lone::Marked, Lone::None],
        };
        let emits_pairs = kind == JoinType::Inner || kind.is_outer();
        let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
        let Condition { keys, filter, pair, label } =
            self.condition(&sides, &on, join.filter.as_ref())?;
        let unique = self.unique_in_join(kind, &sides, &keys);
        // A NULL time matches nothing, and so cannot be what NULL keys are matched by.
        let bounded = self.bound_in_time(
            &mut sides,
            if nulls_match || !may_use_time { &[] } else { &on },
            join.filter.as_ref(),
        )?;
        let (least, most) = bounded.as_ref().map_or((0, 0), |(_, span)| *span);
        let (mut ports, mut layouts, mut times) = (Vec::new(), Vec::new(), Vec::new());
        for (side, rows) in sides.iter().enumerate() {
            let (time, wait) =
                (bounded.as_ref().map(|(times, _)| &times[side]), [most, -least][side]);
            let is_read = side == 0 || emits_pairs || filter.is_some();
            let value = if is_read { rows.columns() } else { Vec::new() };
            let columns = Columns {
                time,
                key: &keys[side],
                value: &value,
                lifetime: time.map(|_| wait),
                order: &[],
            };
            let (port, layout) = self.port(rows, columns)?;
            if let Some(time) = time.filter(|_| side == 0 || emits_pairs) {
                times.extend(self.times(
                    rows,
                    &value,
                    time,
                    Time {
                        family: side,
                        shift: -wait.max(0),
                        is_padded: lone[1 - side] == Lone::Unmatched,
                    },
                )?);
            }
            ports.push(port);
            layouts.push(Arc::new(layout));
        }
        let name = match bounded {
            None => "Join".to_owned(),
            Some(_) if (least, most) == (0, 0) => "WindowJoin".to_owned(),
            Some(_) => {
                format!("IntervalJoin: within={:?}", Duration::from_nanos(most.abs_diff(least)))
            }
        };
        let label = format!(
            "{name}{} type={kind}, on=[{label}]",
            if name.contains(':') { "," } else { ":" }
        );
        let detail = format!("{nulls_match} {}", listed(filter.as_slice()));
        let logic = StreamJoin {
            sides: [Arc::clone(&layouts[0]), Arc::clone(&layouts[1])],
            span: (least, most),
            nulls_match,
            filter,
            pair_schema: Arc::clone(pair.inner()),
            emits_pairs,
            lone,
        };
        let mut keyed = LogicalKeyed::new(label, logic, ports, fields_of(&join.schema));
        (keyed.traits.is_unbounded, keyed.traits.ignores_order) = (bounded.is_none(), true);
        let shows_unmatched = !matches!(kind, JoinType::Inner | JoinType::LeftSemi);
        keyed.cause = (bounded.is_none() && shows_unmatched).then(|| {
            "an outer or anti join, or a subquery, whose condition does not bound both sides in time".to_owned()
        });
        self.add(LogicalKeyed { detail, times, unique, ..keyed })
    }

    /// `x NOT IN (rows)` holds if nothing matches, and either there are no rows or nothing is NULL.
    pub(super) fn not_in(&mut self, join: &Join, [values, members]: [Rows; 2]) -> Result<Branch> {
        const HAS_NULL: &str = "__has_null";
        let ([(value, member)], None) = (&join.on[..], &join.filter) else {
            return plan_err!("this NOT IN cannot run on a stream; write NOT EXISTS");
        };
        let nulls = Aggregate::try_new(
            Arc::clone(&join.right),
            vec![member.clone().is_null().alias(HAS_NULL)],
            Vec::new(),
        )?;
        let null_rows = Rows::new(vec![self.grouping(&nulls, members.clone())?], &nulls.schema);
        // Bounded in time, the first join would judge rows late that the second must see.
        let unmatched = self.join_of(join, [values, members], false)?;
        let filter = Some(ident(HAS_NULL).or(value.clone().is_null()));
        let doubtful = Join { on: Vec::new(), filter, ..join.clone() };
        self.stream_join(&doubtful, [Rows::new(vec![unmatched], &join.schema), null_rows])
    }

    fn unique_in_join(
        &self,
        kind: JoinType,
        sides: &[Rows; 2],
        keys: &[Vec<Expr>; 2],
    ) -> Vec<Vec<usize>> {
        let width = sides[0].schema.fields().len();
        let place = |side: usize, column: usize| column + side * width;
        let joined = [0, 1].map(|side| {
            let behind = |key| Some(place(side, column_behind(key, &sides[side].schema)?));
            keys[side].iter().map(behind).collect::<Vec<_>>()
        });
        let own = [0, 1].map(|side| {
            let mut keys = self.unique(&sides[side].branches);
            keys.iter_mut().flatten().for_each(|column| *column = place(side, *column));
            keys
        });
        let matches_once = |side: usize| {
            own[side]
                .iter()
                .any(|key| key.iter().all(|&column| joined[side].contains(&Some(column))))
        };
        let kept: &[usize] = match kind {
            JoinType::Inner => &[0, 1],
            JoinType::Left => &[0],
            JoinType::Right => &[1],
            // A padded row of each side could have nothing but NULL in its key.
            JoinType::Full => return Vec::new(),
            _ => return own[0].clone(),
        };
        let alone =
            kept.iter().filter(|&&side| matches_once(1 - side)).flat_map(|&side| own[side].clone());
        let unique: Vec<_> = alone.chain(combinations(own.clone())).collect();
        let equals = |&column: &usize| {
            let pairs = joined[0].iter().zip(&joined[1]).filter(|_| kind == JoinType::Inner);
            let pairs = pairs.filter_map(|(ours, theirs)| Some([(*ours)?, (*theirs)?]));
            let others = pairs
                .filter(|pair| pair.contains(&column))
                .flatten()
                .filter(|&other| other != column);
            [column].into_iter().chain(others).map(|column| vec![column]).collect()
        };
        unique.iter().flat_map(|key| combinations(key.iter().map(equals))).collect()
    }
}

/// Whether a plan scans anything.
pub(super) fn scans(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(|node| Ok(matches!(node, LogicalPlan::TableScan(_))))
}
