//! Windows written in `GROUP BY`, such as `GROUP BY k, HOP(ts, slide, size)`.
//!
//! The SQL planner sees them as calls of two marker functions, which [`PlanGroupWindows`] replaces
//! with a [`WindowNode`] under the aggregate.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, ident,
};
use datafusion::optimizer::AnalyzerRule;

use super::window_node::{START, plus_nanos, window_type};
use super::{WindowNode, rewrite_expressions};
use crate::Windows;

/// `GROUP_WINDOW(time, slide, size, offset [, delay])` is the start of a row's window. Lengths
/// are integer literals, in nanoseconds.
pub const GROUP_WINDOW: &str = "__group_window";

/// `WINDOW_BOUND(start, nanoseconds)` is a window's start plus an integer literal.
pub const WINDOW_BOUND: &str = "__window_bound";

/// The function named [`GROUP_WINDOW`].
pub fn group_window_udf() -> ScalarUDF {
    Marker::udf(GROUP_WINDOW)
}

/// The function named [`WINDOW_BOUND`].
pub fn window_bound_udf() -> ScalarUDF {
    Marker::udf(WINDOW_BOUND)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Marker {
    name: &'static str,
    signature: Signature,
}

impl Marker {
    fn udf(name: &'static str) -> ScalarUDF {
        Self { name, signature: Signature::variadic_any(Volatility::Immutable) }.into()
    }
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        window_type(arg_types.first().unwrap_or(&DataType::Null))
    }

    fn invoke_with_args(&self, _args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!("a window's bounds can be used only after its GROUP BY")
    }
}

/// The time argument and the lengths of a call of the marker `name`.
fn marker_call<'a>(expr: &'a Expr, name: &str) -> Option<(&'a Expr, Vec<i64>)> {
    let Expr::ScalarFunction(call) = expr else {
        return None;
    };
    let (time, lengths) = call.args.split_first().filter(|_| call.name() == name)?;
    let length = |expr: &Expr| match expr {
        Expr::Literal(ScalarValue::Int64(nanos), _) => nanos.filter(|&nanos| nanos >= 0),
        _ => None,
    };
    Some((time, lengths.iter().map(length).collect::<Option<_>>()?))
}

/// Replaces the window markers. It runs before type coercion.
#[derive(Debug)]
pub struct PlanGroupWindows;

impl AnalyzerRule for PlanGroupWindows {
    fn name(&self) -> &str {
        "plan_group_windows"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Aggregate(aggregate) => plan_window(aggregate),
            other => Ok(Transformed::no(other)),
        })?;
        if !plan.transformed {
            return Ok(plan.data);
        }
        rewrite_expressions(plan.data, |expr, _| match marker_call(&expr, WINDOW_BOUND) {
            Some((start, by)) if by.len() == 1 => {
                Ok(Transformed::yes(plus_nanos(start.clone(), by[0])))
            }
            _ if marker_call(&expr, GROUP_WINDOW).is_some() => {
                plan_err!(
                    "a window's bounds can be used only after its GROUP BY, not in WHERE or inside an aggregate"
                )
            }
            _ => Ok(Transformed::no(expr)),
        })
    }
}

fn plan_window(aggregate: Aggregate) -> Result<Transformed<LogicalPlan>> {
    let found =
        aggregate.group_expr.iter().find_map(|key| Some((key, marker_call(key, GROUP_WINDOW)?)));
    let Some((marker, (time, lengths))) = found else {
        return Ok(Transformed::no(LogicalPlan::Aggregate(aggregate)));
    };
    let [slide, size, offset, ref delay @ ..] = lengths[..] else {
        return plan_err!("a window needs a slide, a size and an offset");
    };
    let [slide, size, offset] =
        [slide, size, offset].map(|nanos| Duration::from_nanos(nanos as u64));
    let windows = Windows::try_new(slide, size, offset)?;
    let input = WindowNode::plan(
        aggregate.input.as_ref().clone(),
        time.clone(),
        windows,
        delay.first().copied(),
    )?;
    let keys = aggregate.group_expr.iter().map(|key| {
        let replaced = key.clone().transform_down(|expr| {
            Ok(if &expr == marker { Transformed::yes(ident(START)) } else { Transformed::no(expr) })
        })?;
        Ok(if replaced.transformed {
            replaced.data.alias(key.schema_name().to_string())
        } else {
            replaced.data
        })
    });
    let windowed =
        Aggregate::try_new(Arc::new(input), keys.collect::<Result<_>>()?, aggregate.aggr_expr)?;
    Ok(Transformed::yes(LogicalPlan::Aggregate(windowed)))
}
