//! Lets `bool_and` and `bool_or` follow a sliding frame, as the `min` and `max` that they are.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::functions_aggregate::bool_and_or::{BoolAnd, BoolOr};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::{Expr, LogicalPlan, WindowFunctionDefinition};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;

/// It runs after type coercion.
#[derive(Debug)]
pub struct SlideBooleans;

impl AnalyzerRule for SlideBooleans {
    fn name(&self) -> &str {
        "slide_booleans"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |mut expr, _| {
            if let Expr::WindowFunction(call) = &mut expr
                && !call.params.window_frame.start_bound.is_unbounded()
                && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
                && let is_all = function.inner().is::<BoolAnd>()
                && (is_all || function.inner().is::<BoolOr>())
            {
                *function = if is_all { min_udaf() } else { max_udaf() };
                return Ok(Transformed::yes(expr));
            }
            Ok(Transformed::no(expr))
        })
    }
}
