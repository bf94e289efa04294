//! Lowers a filter on a rank, and `ORDER BY` with `LIMIT`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, Expr, FetchType, Filter, Limit, LogicalPlan, Operator, SkipType, SortExpr, lit,
};

use super::Lowering;
use super::branch::{Branch, column_index};
use super::changes::column_behind;
use super::conditions::terms;
use super::keyed::{Columns, LogicalKeyed, Rows, listed};
use super::over::window_functions;
use crate::operators::keyed::{Rank, Top};

/// The column that a term keeps at or below some whole number, and that number.
fn upper_bound(term: &Expr, input: &LogicalPlan) -> Option<(usize, u64)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return None };
    let (column, op, bound) = match left.as_literal() {
        Some(bound) => (right, op.swap()?, bound),
        None => (left, *op, right.as_literal()?),
    };
    let Ok(ScalarValue::Float64(Some(bound))) = bound.cast_to(&DataType::Float64) else {
        return None;
    };
    let most = match op {
        Operator::LtEq | Operator::Eq => bound.floor(),
        Operator::Lt => bound.ceil() - 1.0,
        _ => return None,
    };
    Some((column_behind(column, input.schema())?, most as u64))
}

/// Whether the column of `plan` at `index` is the rank that a lone window function gives.
fn is_rank(plan: &LogicalPlan, index: usize) -> Result<bool> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => is_rank(&alias.input, index),
        LogicalPlan::Projection(select) => {
            column_index(&select.expr[index].clone().unalias(), select.input.schema())
                .map_or(Ok(false), |index| is_rank(&select.input, index))
        }
        LogicalPlan::Window(window) => Ok(matches!(&window_functions(window)?[..], [function]
            if index == window.input.schema().fields().len() && Rank::named(function.fun.name()).is_some())),
        _ => Ok(false),
    }
}

impl Lowering<'_> {
    /// The input of a filter, without rows whose rank it rules out.
    pub(super) fn filter_input(&mut self, filter: &Filter) -> Result<Vec<Branch>> {
        for term in terms(&filter.predicate) {
            if let Some((column, limit)) = upper_bound(term, &filter.input)
                && is_rank(&filter.input, column)?
            {
                return self.first_ranks(&filter.input, limit);
            }
        }
        self.branches(&filter.input)
    }

    fn first_ranks(&mut self, plan: &LogicalPlan, limit: u64) -> Result<Vec<Branch>> {
        let LogicalPlan::Window(window) = plan else {
            let branches = self.first_ranks(plan.inputs()[0], limit)?;
            return self.row_by_row(plan, branches);
        };
        let (mut rows, functions) = (self.rows(&window.input)?, window_functions(window)?);
        let (params, rank) = (&functions[0].params, Rank::named(functions[0].fun.name()));
        let closes = self.emission(&mut rows.clone(), &params.partition_by)?.1.is_some();
        match rank {
            Some(rank) if closes || self.in_time_order(&rows, &functions)?.is_none() => {
                Ok(vec![self.top(
                    &mut rows,
                    &params.partition_by,
                    &params.order_by,
                    rank,
                    limit,
                )?])
            }
            // The first rows in time are known for good once the watermark has passed them.
            _ => self.over(window, rows),
        }
    }

    /// The columns of `rows`, and then the rank.
    fn top(
        &mut self,
        rows: &mut Rows,
        key: &[Expr],
        order: &[SortExpr],
        rank: Rank,
        limit: u64,
    ) -> Result<Branch> {
        let ((emission, closing), value) = (self.emission(rows, key)?, rows.columns());
        let columns = Columns {
            time: closing.as_ref(),
            key,
            order,
            value: &value,
            lifetime: emission.lifetime(),
        };
        let (port, layout) = self.port(rows, columns)?;
        let takes_changes = self.cause_of_change(&rows.branches).is_some();
        let logic = Top { layout: Arc::new(layout), rank, limit, emission, takes_changes };
        let label = format!(
            "Top: {} <= {limit}, keys=[{}], order=[{}]",
            rank.name(),
            listed(key),
            listed(order)
        );
        let fields =
            [rows.fields(&value)?, vec![Field::new("rank", DataType::UInt64, true)]].concat();
        let mut keyed = LogicalKeyed::new(label, logic, vec![port], fields)
            .emitting(emission, "a top-N that is not partitioned by a window");
        keyed.traits.is_unbounded &= takes_changes || !key.is_empty();
        let partition: Option<Vec<_>> =
            key.iter().map(|key| column_index(key, &rows.schema)).collect();
        let partition = partition.filter(|_| rank == Rank::RowNumber);
        let by_rank = partition
            .map(|key| key.into_iter().chain((limit > 1).then_some(value.len())).collect());
        keyed.unique = by_rank.into_iter().chain(self.unique(&rows.branches)).collect();
        keyed.times = self.closing_times(rows, &value, closing.as_ref())?;
        self.add(keyed)
    }

    pub(super) fn limit(&mut self, limit: &Limit) -> Result<Vec<Branch>> {
        match (limit.get_skip_type()?, limit.get_fetch_type()?) {
            (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                self.sorted(&limit.input, skip, fetch)
            }
            _ => plan_err!("on a stream, LIMIT and OFFSET must be constants"),
        }
    }

    /// The rows of a sorted plan after the first `skip`, up to `fetch` of them.
    pub(super) fn sorted(
        &mut self,
        plan: &LogicalPlan,
        skip: usize,
        fetch: Option<usize>,
    ) -> Result<Vec<Branch>> {
        let sort = match plan {
            LogicalPlan::Sort(sort) => sort,
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
                let branches = self.sorted(plan.inputs()[0], skip, fetch)?;
                return self.row_by_row(plan, branches);
            }
            _ => {
                return plan_err!(
                    "LIMIT and OFFSET cannot run in a streaming query without an ORDER BY, which says what rows they keep"
                );
            }
        };
        let Some(limit) =
            fetch.map(|fetch| skip.saturating_add(fetch)).into_iter().chain(sort.fetch).min()
        else {
            return plan_err!(
                "ORDER BY cannot run on a stream, which never ends, unless it has a LIMIT; sort when you read the result"
            );
        };
        let (mut rows, width) = (self.rows(&sort.input)?, plan.schema().fields().len());
        let mut branch = self.top(&mut rows, &[], &sort.expr, Rank::RowNumber, limit as u64)?;
        if skip > 0 {
            branch.filter(branch.column(width).gt(lit(skip as u64)));
        }
        Ok(vec![branch.keeping(0..width, plan.schema())?])
    }
}
