//! Keeps `CASE` from evaluating a branch for rows that its condition rules out.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;

/// DataFusion turns a boolean `CASE WHEN x <> 0 THEN 1 / x > 0 END` into `AND` and `OR`, which then
/// divide by zero. It leaves the equivalent `CASE TRUE WHEN ...` alone.
#[derive(Debug)]
pub struct KeepGuards;

impl AnalyzerRule for KeepGuards {
    fn name(&self) -> &str {
        "keep_guards"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |expr, schema| match expr {
            Expr::Case(case @ Case { expr: None, .. })
                if case.when_then_expr.iter().any(|(_, then)| {
                    then.get_type(schema).is_ok_and(|found| found == DataType::Boolean)
                }) =>
            {
                Ok(Transformed::yes(Expr::Case(Case { expr: Some(Box::new(lit(true))), ..case })))
            }
            other => Ok(Transformed::no(other)),
        })
    }
}
