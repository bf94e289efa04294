//! Keeps an expression that may fail away from the rows that a condition rules out.
//!
//! DataFusion evaluates whole batches, so `WHERE x <> 0 AND 1 / x > 0` fails or not depending on
//! which rows share a batch. It is also free to turn a boolean `CASE WHEN` into `AND` and `OR`. It
//! does respect `CASE TRUE WHEN`, so every guard takes that form.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{merge_schema, split_binary};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, ExprSchemable, Extension, Filter, LogicalPlan, Operator, binary_expr,
    lit, not,
};
use datafusion::optimizer::AnalyzerRule;

use super::{AsOfNode, map_named, rewrite_expressions};

const MAX_GUARDED_TERMS: usize = 10_000;

/// Guards the branches of a boolean `CASE`, and the arguments of an aggregate with a `FILTER`.
#[derive(Debug)]
pub struct KeepGuards;

impl AnalyzerRule for KeepGuards {
    fn name(&self) -> &str {
        "keep_guards"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |mut expr, schema| {
            let is_boolean =
                |expr: &Expr| expr.get_type(schema).is_ok_and(|found| found == DataType::Boolean);
            match &mut expr {
                Expr::Case(case)
                    if case.expr.is_none()
                        && case.when_then_expr.iter().any(|(_, then)| is_boolean(then)) =>
                {
                    case.expr = Some(Box::new(lit(true)));
                }
                Expr::AggregateFunction(call) if let Some(filter) = call.params.filter.clone() => {
                    let order = call.params.order_by.iter_mut().map(|sort| &mut sort.expr);
                    guard_arguments(call.params.args.iter_mut().chain(order), &filter, schema);
                }
                Expr::WindowFunction(call) if let Some(filter) = call.params.filter.clone() => {
                    guard_arguments(&mut call.params.args, &filter, schema);
                }
                _ => return Ok(Transformed::no(expr)),
            }
            Ok(Transformed::yes(expr))
        })
    }
}

fn guard_arguments<'a>(
    arguments: impl IntoIterator<Item = &'a mut Expr>,
    filter: &Expr,
    schema: &DFSchema,
) {
    for argument in arguments.into_iter().filter(|argument| may_fail(argument, schema)) {
        *argument = only_if(filter.clone(), argument.clone());
    }
}

/// Makes each `AND` and `OR` of an optimized plan test first the conditions that cannot fail, and
/// then each of the others only on the rows that are still undecided. It must come after the
/// optimizer, which merges filters and reorders their conditions.
pub fn guard_filters(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        match node {
            LogicalPlan::Filter(Filter { predicate, input, .. }) => Ok(Transformed::yes(
                LogicalPlan::Filter(Filter::try_new(guard_condition(predicate, &schema)?, input)?),
            )),
            LogicalPlan::Join(mut join) => {
                join.filter = join.filter.map(|on| guard_condition(on, &schema)).transpose()?;
                Ok(Transformed::yes(LogicalPlan::Join(join)))
            }
            LogicalPlan::Extension(Extension { ref node })
                if let Some(join) = node.as_any().downcast_ref::<AsOfNode>() =>
            {
                let mut join = join.clone();
                join.filter = join.filter.map(|on| guard_condition(on, &schema)).transpose()?;
                Ok(Transformed::yes(LogicalPlan::Extension(Extension { node: Arc::new(join) })))
            }
            LogicalPlan::Projection(_)
            | LogicalPlan::Aggregate(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Sort(_) => map_named(node, |expr| guard_value(expr, &schema)),
            other => Ok(Transformed::no(other)),
        }
    })?;
    Ok(guarded.data)
}

/// The operator of a chain of `AND` or of `OR`, then its operands that cannot fail as one, then
/// the others. `None` if there is nothing to guard.
fn in_turn(expr: &Expr, schema: &DFSchema) -> Option<(Operator, Vec<Expr>)> {
    let &Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) = expr else {
        return None;
    };
    let (risky, safe): (Vec<_>, Vec<_>) =
        split_binary(expr, op).into_iter().cloned().partition(|part| may_fail(part, schema));
    let safe = safe.into_iter().reduce(|left, right| binary_expr(left, op, right));
    (!risky.is_empty()).then(|| (op, safe.into_iter().chain(risky).collect()))
}

/// Guards an expression for which NULL and FALSE mean the same.
pub(crate) fn guard_condition(condition: Expr, schema: &DFSchema) -> Result<Expr> {
    let Some((op, parts)) = in_turn(&condition, schema) else {
        return Ok(guard_value(condition, schema)?.data);
    };
    let parts = parts.into_iter().map(|part| guard_condition(part, schema));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    Ok(match op {
        Operator::And => parts.into_iter().reduce(only_if).unwrap_or(condition),
        _ => first_of(parts, true, lit(false)),
    })
}

/// Guards an expression whose NULLs show. A chain is evaluated again on the rows that none of its
/// operands decides, so it doubles in size, and is guarded only up to a limit.
fn guard_value(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_down(|expr| {
        let Some((op, parts)) = in_turn(&expr, schema) else {
            return Ok(Transformed::no(expr));
        };
        let parts = parts.into_iter().map(|part| Ok(guard_value(part, schema)?.data));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let whole = parts.iter().cloned().reduce(|left, right| binary_expr(left, op, right));
        let (whole, mut terms) = (whole.unwrap_or(expr), 0);
        whole.apply(|_| {
            terms += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        let guarded = match op {
            _ if terms > MAX_GUARDED_TERMS => whole,
            Operator::And => first_of(parts.into_iter().map(not), false, whole),
            _ => first_of(parts, true, whole),
        };
        Ok(Transformed::new(guarded, true, TreeNodeRecursion::Jump))
    })
}

/// `result` where one of `conditions` holds, which are tested in turn, and `otherwise` elsewhere.
fn first_of(conditions: impl IntoIterator<Item = Expr>, result: bool, otherwise: Expr) -> Expr {
    let branch = |condition| (Box::new(condition), Box::new(lit(result)));
    let branches = conditions.into_iter().map(branch).collect();
    Expr::Case(Case::new(Some(Box::new(lit(true))), branches, Some(Box::new(otherwise))))
}

/// `value` where `condition` holds, and NULL elsewhere.
fn only_if(condition: Expr, value: Expr) -> Expr {
    Expr::Case(Case::new(
        Some(Box::new(lit(true))),
        vec![(Box::new(condition), Box::new(value))],
        None,
    ))
}

fn may_fail(expr: &Expr, schema: &DFSchema) -> bool {
    let is_risky = |node: &Expr| {
        Ok(match node {
            Expr::BinaryExpr(BinaryExpr {
                op: Operator::Divide | Operator::Modulo, right, ..
            }) => right.as_literal().is_none(),
            Expr::Cast(cast) => {
                let widens = matches!(cast.field.data_type(), DataType::Int64 | DataType::Float64);
                !(widens && cast.expr.get_type(schema)?.is_signed_integer())
            }
            Expr::ScalarFunction(_) | Expr::HigherOrderFunction(_) => true,
            _ => false,
        })
    };
    expr.any_column_refs() && expr.exists(is_risky).unwrap_or(true)
}
