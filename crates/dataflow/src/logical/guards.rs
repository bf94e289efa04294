//! Keeps an expression that may fail away from the rows that a condition rules out.
//!
//! DataFusion evaluates whole batches, so `WHERE x <> 0 AND 1 / x > 0` fails or not depending on
//! which rows share a batch. It is also free to turn a boolean `CASE WHEN` into `AND` and `OR`. It
//! does respect `CASE TRUE WHEN`, so every guard takes that form.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, ExprSchemable, Filter, LogicalPlan, Operator, lit,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;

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
                    for argument in
                        call.params.args.iter_mut().filter(|argument| may_fail(argument, schema))
                    {
                        *argument = only_if(filter.as_ref().clone(), argument.clone());
                    }
                }
                _ => return Ok(Transformed::no(expr)),
            }
            Ok(Transformed::yes(expr))
        })
    }
}

/// Makes each filter of an optimized plan test first the conditions that cannot fail, and then each
/// of the others only on the rows that are left. It must come after the optimizer, which merges
/// filters and reorders their conditions.
pub fn guard_filters(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Filter(filter) = &node else { return Ok(Transformed::no(node)) };
        let conditions = split_conjunction(&filter.predicate).into_iter().cloned();
        let (risky, safe): (Vec<_>, Vec<_>) =
            conditions.partition(|condition| may_fail(condition, filter.input.schema()));
        let in_turn = conjunction(safe).into_iter().chain(risky).reduce(only_if);
        match in_turn.filter(|predicate| *predicate != filter.predicate) {
            Some(predicate) => Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(
                predicate,
                filter.input.clone(),
            )?))),
            None => Ok(Transformed::no(node)),
        }
    })?;
    Ok(guarded.data)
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
