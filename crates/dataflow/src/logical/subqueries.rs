//! Rewrites the subqueries that DataFusion gets wrong, or cannot run, as ones that it gets right.
//!
//! It can be trusted with `EXISTS` in a filter, with `IN` and an uncorrelated `NOT IN` that are
//! whole terms of one, and with a scalar subquery that aggregates.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{
    DFSchema, ExprSchema, JoinType, ScalarValue, exec_err, internal_err, plan_err,
};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{array_agg, count};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::{merge_schema, split_conjunction};
use datafusion::logical_expr::{
    ColumnarValue, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Subquery, Volatility, exists, ident,
    lit, not_exists, scalar_subquery, when,
};
use datafusion::optimizer::AnalyzerRule;

use super::{is_stream, map_named};

/// The column of a subquery, under a name that no outer column has.
const VALUE: &str = "__value";

/// Runs before types are coerced.
#[derive(Debug)]
pub struct RewriteSubqueries;

impl AnalyzerRule for RewriteSubqueries {
    fn name(&self) -> &str {
        "rewrite_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let is_subquery = |expr: &Expr| {
                Ok(matches!(expr, Expr::InSubquery(_) | Expr::Exists(_) | Expr::ScalarSubquery(_)))
            };
            if node.apply_expressions(|expr| expr.exists(is_subquery).map(stop_if))?
                != TreeNodeRecursion::Stop
            {
                return Ok(Transformed::no(node));
            }
            let node = match node {
                // Only a filter can turn its subqueries into joins.
                LogicalPlan::Join(mut join) if join.join_type == JoinType::Inner => {
                    let on = join.filter.take().unwrap_or(lit(true));
                    LogicalPlanBuilder::from(LogicalPlan::Join(join)).filter(on)?.build()?
                }
                other => other,
            };
            let condition = match &node {
                LogicalPlan::Filter(filter) => Some(&filter.predicate),
                LogicalPlan::Join(join) => join.filter.as_ref(),
                _ => None,
            };
            let place = Place {
                schema: merge_schema(&node.inputs()),
                terms: condition.into_iter().flat_map(split_conjunction).cloned().collect(),
                is_condition: condition.is_some(),
                is_stream: is_stream(&node)?,
            };
            map_named(node, |expr| expr.transform_up(|expr| place.rewrite(expr)))
        })?;
        Ok(rewritten.data)
    }
}

fn stop_if(found: bool) -> TreeNodeRecursion {
    if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
}

/// The node that holds an expression.
struct Place {
    schema: DFSchema,
    /// The terms of its predicate, for which NULL and false are the same.
    terms: Vec<Expr>,
    is_condition: bool,
    is_stream: bool,
}

impl Place {
    fn rewrite(&self, expr: Expr) -> Result<Transformed<Expr>> {
        let is_inside =
            |term: &Expr| *term != expr && term.exists(|part| Ok(*part == expr)).unwrap_or(true);
        let is_term = matches!(expr, Expr::InSubquery(_))
            && self.terms.contains(&expr)
            && !self.terms.iter().any(is_inside);
        Ok(Transformed::yes(match expr {
            Expr::ScalarSubquery(scalar) => only_value(scalar)?,
            Expr::Exists(Exists { subquery, negated }) => {
                self.exists(without_distinct(&subquery), negated)?
            }
            Expr::InSubquery(within) if within.subquery.subquery.schema().fields().len() == 1 => {
                let InSubquery { expr: value, subquery, negated } = within;
                let rows = without_distinct(&subquery);
                let is_plain =
                    !negated || value.any_column_refs() && subquery.outer_ref_columns.is_empty();
                if is_term && is_plain && !is_correlated_total(&rows) {
                    Expr::InSubquery(InSubquery::new(
                        value,
                        subquery.with_plan(Arc::new(rows)),
                        negated,
                    ))
                } else {
                    let within = self.within(*value, rows)?;
                    if negated { !within } else { within }
                }
            }
            other => return Ok(Transformed::no(other)),
        }))
    }

    fn exists(&self, rows: LogicalPlan, negated: bool) -> Result<Expr> {
        if is_correlated_total(&rows) {
            let (_, has_row) = without_having(rows)?;
            return Ok(if negated { !has_row } else { has_row });
        }
        let is_alone = rows.all_out_ref_exprs().is_empty();
        let mut rows = LogicalPlanBuilder::from(rows);
        // Otherwise each outer row would be paired with every row.
        if is_alone && !self.is_stream {
            rows = rows.limit(0, Some(1))?;
        }
        if self.is_condition {
            return Ok(if negated { not_exists } else { exists }(Arc::new(rows.build()?)));
        }
        let found = scalar_subquery(Arc::new(
            rows.aggregate(Vec::<Expr>::new(), [count(lit(1))])?.build()?,
        ));
        Ok(if negated { found.eq(lit(0_i64)) } else { found.gt(lit(0_i64)) })
    }

    /// `value IN (rows)`, which is NULL if there is no match but a NULL leaves room for one.
    fn within(&self, value: Expr, rows: LogicalPlan) -> Result<Expr> {
        if is_correlated_total(&rows) {
            let (total, has_row) = without_having(rows)?;
            return Ok(has_row.and(value.eq(value_of(total))));
        }
        let outer = value.clone().transform_up(|part| match part {
            Expr::Column(column) => Ok(Transformed::yes(Expr::OuterReferenceColumn(Arc::clone(self.schema.field_from_column(&column)?), column))),
            Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_) => {
                plan_err!("the left side of this IN can use only the columns of its own query; write EXISTS instead")
            }
            other => Ok(Transformed::no(other)),
        })?;
        let (column, may_be_null) = (
            Expr::Column(rows.schema().qualified_field(0).into()),
            rows.schema().field(0).is_nullable(),
        );
        let rows = LogicalPlanBuilder::from(rows).project([column.alias(VALUE)])?;
        let any = |condition: Expr| self.exists(rows.clone().filter(condition)?.build()?, false);
        let mut unknown = if may_be_null { any(ident(VALUE).is_null())? } else { lit(false) };
        if value.nullable(&self.schema)? {
            unknown = unknown.or(value.is_null().and(any(lit(true))?));
        }
        Ok(any(ident(VALUE).eq(outer.data))?.or(unknown.and(lit(ScalarValue::Boolean(None)))))
    }
}

fn without_distinct(subquery: &Subquery) -> LogicalPlan {
    match subquery.subquery.as_ref() {
        LogicalPlan::Distinct(Distinct::All(rows)) => rows.as_ref().clone(),
        rows => rows.clone(),
    }
}

/// Whether the rows come from an aggregate with no groups, which has a result even for an outer
/// row that matches nothing. As a join, it would have none.
fn is_correlated_total(rows: &LogicalPlan) -> bool {
    match rows {
        LogicalPlan::Aggregate(aggregate) => {
            aggregate.group_expr.is_empty() && !rows.all_out_ref_exprs().is_empty()
        }
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            is_correlated_total(rows.inputs()[0])
        }
        _ => false,
    }
}

/// A [total](is_correlated_total) without the filters above its aggregate, and whether its row
/// passes them.
fn without_having(rows: LogicalPlan) -> Result<(LogicalPlan, Expr)> {
    let Some(input) = rows.inputs().pop().filter(|_| !matches!(rows, LogicalPlan::Aggregate(_)))
    else {
        return Ok((rows, lit(true)));
    };
    let (input, passes) = without_having(input.clone())?;
    let LogicalPlan::Filter(filter) = rows else {
        return Ok((rows.with_new_exprs(rows.expressions(), vec![input])?, passes));
    };
    let verdict =
        LogicalPlanBuilder::from(input.clone()).project([filter.predicate.alias(VALUE)])?;
    Ok((input, passes.and(value_of(verdict.build()?).is_true())))
}

/// The value of a total. DataFusion would make a constant NULL for a row that matches nothing.
fn value_of(total: LogicalPlan) -> Expr {
    match &total {
        LogicalPlan::Projection(select)
            if !select.expr[0].any_column_refs() && !select.expr[0].contains_outer() =>
        {
            select.expr[0].clone().unalias()
        }
        _ => scalar_subquery(Arc::new(total)),
    }
}

/// A correlated subquery that does not aggregate has its rows gathered in a list, and the outer
/// row that meets a list of several fails.
fn only_value(scalar: Subquery) -> Result<Expr> {
    let rows = &scalar.subquery;
    if is_correlated_total(rows) {
        let (total, has_row) = without_having(rows.as_ref().clone())?;
        return if has_row == lit(true) {
            Ok(value_of(total))
        } else {
            when(has_row, value_of(total)).end()
        };
    }
    if scalar.outer_ref_columns.is_empty()
        || rows.schema().fields().len() != 1
        || rows.max_rows().is_some_and(|rows| rows <= 1)
    {
        return Ok(Expr::ScalarSubquery(scalar));
    }
    let list = Expr::ScalarSubquery(scalar.with_plan(Arc::new(gathered(rows)?.build()?)));
    Ok(only_row(list))
}

fn gathered(rows: &Arc<LogicalPlan>) -> Result<LogicalPlanBuilder> {
    let value = Expr::Column(rows.schema().qualified_field(0).into());
    LogicalPlanBuilder::from(Arc::clone(rows)).aggregate(Vec::<Expr>::new(), [array_agg(value)])
}

fn only_row(list: Expr) -> Expr {
    ScalarUDF::from(OnlyRow(Signature::any(1, Volatility::Immutable))).call(vec![list])
}

/// An uncorrelated scalar subquery as a plan that always has one row, whose one column is `name`,
/// and the subquery's value in terms of that column.
pub(crate) fn exactly_one_row(rows: &Arc<LogicalPlan>, name: &str) -> Result<(LogicalPlan, Expr)> {
    let mut total = rows.as_ref();
    while let LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) = total {
        total = total.inputs()[0];
    }
    let (row, value) = match total {
        LogicalPlan::Aggregate(total) if total.group_expr.is_empty() => {
            (LogicalPlanBuilder::from(Arc::clone(rows)), ident(name))
        }
        _ => (gathered(rows)?, only_row(ident(name))),
    };
    let column = Expr::Column(row.schema().qualified_field(0).into());
    Ok((row.project([column.alias(name)])?.build()?, value))
}

/// Refuses an optimized plan with a subquery that the optimizer could not turn into a join.
pub fn check_subqueries(plan: &LogicalPlan) -> Result<()> {
    let check = |expr: &Expr| match expr {
        Expr::ScalarSubquery(scalar) if scalar.outer_ref_columns.is_empty() => {
            Ok(TreeNodeRecursion::Continue)
        }
        Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) => plan_err!(
            "this subquery is not supported: one that gives a value can refer to the outer row only by equalities in its \
             WHERE, and cannot then have a LIMIT; write it as a JOIN"
        ),
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(check))).map(drop)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OnlyRow(Signature);

impl ScalarUDFImpl for OnlyRow {
    fn name(&self) -> &str {
        "only_row"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        match arg_types {
            [DataType::List(item)] => Ok(item.data_type().clone()),
            other => internal_err!("only_row cannot take {other:?}"),
        }
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let lists = args.args[0].to_array(args.number_rows)?;
        let lists = lists.as_list::<i32>();
        let only = |row: usize| match if lists.is_valid(row) { lists.value_length(row) } else { 0 }
        {
            0 => Ok(None),
            1 => Ok(Some(lists.value_offsets()[row] as u32)),
            rows => exec_err!("a subquery that is used as a value gave {rows} rows"),
        };
        let places = (0..lists.len()).map(only).collect::<Result<UInt32Array>>()?;
        Ok(ColumnarValue::Array(take(lists.values(), &places, None)?))
    }
}
