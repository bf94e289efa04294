//! Windows written in `GROUP BY`, such as `GROUP BY k, HOP(ts, slide, size)`.
//!
//! The SQL planner sees them as calls of marker functions, which [`PlanGroupWindows`] replaces
//! with a [`WindowNode`] or a [`SessionNode`] under the aggregate.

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

use super::session_node::{SESSION_END, SESSION_START};
use super::window_node::{name_column, plus_nanos, window_type};
use super::window_start::window_start;
use super::{SessionNode, WindowNode, rewrite_expressions};
use crate::Windows;

/// `GROUP_WINDOW(time, literals...)` names a row's window; see [`window_literals`].
pub const GROUP_WINDOW: &str = "__group_window";

/// `GROUP_SESSION(time, gap)` is the end of a row's session among the rows with its other keys.
pub const GROUP_SESSION: &str = "__group_session";

/// `GROUP_START(time)` is the start of the window that another key names.
pub const GROUP_START: &str = "__group_start";

/// `WINDOW_BOUND(bound, nanoseconds)` is a window's bound plus an integer literal.
pub const WINDOW_BOUND: &str = "__window_bound";

/// The markers that are keys of a `GROUP BY`.
const KEYS: [&str; 3] = [GROUP_WINDOW, GROUP_SESSION, GROUP_START];

/// The marker functions.
pub fn window_markers() -> impl Iterator<Item = ScalarUDF> {
    KEYS.into_iter().chain([WINDOW_BOUND]).map(Marker::udf)
}

/// The word among the literals that marks cumulating windows. Any other word is a zone.
const CUMULATE: &str = "cumulate";

/// The arguments of [`GROUP_WINDOW`] after the time: slide, size, offset and any delay in
/// nanoseconds, then words.
pub fn window_literals(windows: Windows, delay: Option<Duration>) -> (Vec<i64>, Vec<String>) {
    let delay = delay.map(|delay| delay.as_nanos() as i64);
    let lengths = [windows.slide, windows.size, windows.offset].into_iter().chain(delay);
    let words =
        windows.cumulates.then(|| CUMULATE.to_owned()).into_iter().chain(windows.zone_name());
    (lengths.collect(), words.collect())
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

/// The time argument, the lengths and the words of a call of the marker `name`.
fn marker_call<'a>(expr: &'a Expr, name: &str) -> Option<(&'a Expr, Vec<i64>, Vec<&'a str>)> {
    let Expr::ScalarFunction(call) = expr else {
        return None;
    };
    let (time, literals) = call.args.split_first().filter(|_| call.name() == name)?;
    let (mut lengths, mut words) = (Vec::new(), Vec::new());
    for literal in literals {
        match literal.as_literal()? {
            ScalarValue::Int64(nanos) => lengths.push((*nanos)?),
            word => words.push(word.try_as_str()??),
        }
    }
    Some((time, lengths, words))
}

fn is_key(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if KEYS.contains(&call.name()))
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
            Some((bound, by, _)) if by.len() == 1 => {
                Ok(Transformed::yes(plus_nanos(bound.clone(), by[0])))
            }
            _ if is_key(&expr) => {
                plan_err!(
                    "a window's bounds can be used only after its GROUP BY, not in WHERE or inside an aggregate"
                )
            }
            _ => Ok(Transformed::no(expr)),
        })
    }
}

/// The input of `aggregate` with its windows assigned, the marker's value, and the windows' start.
fn assign(aggregate: &Aggregate) -> Result<Option<(LogicalPlan, Expr, Expr)>> {
    let find = |name| aggregate.group_expr.iter().find_map(|key| marker_call(key, name));
    let input = || aggregate.input.as_ref().clone();
    let duration = |nanos: i64| Duration::from_nanos(nanos as u64);
    if let Some((time, lengths, _)) = find(GROUP_SESSION)
        && let [gap] = lengths[..]
    {
        let mut keys = Vec::new();
        for key in &aggregate.group_expr {
            if !key.exists(|expr| Ok(is_key(expr)))? {
                keys.push(key.clone().unalias());
            }
        }
        let sessions = SessionNode::plan(input(), time.clone(), duration(gap), keys)?;
        return Ok(Some((sessions, ident(SESSION_END), ident(SESSION_START))));
    }
    let Some((time, lengths, words)) = find(GROUP_WINDOW) else { return Ok(None) };
    let [slide, size, offset, ref delay @ ..] = lengths[..] else {
        return plan_err!("a window needs a slide, a size and an offset");
    };
    let (windows, zone) = match &words[..] {
        [CUMULATE, zone @ ..] => (Windows::cumulating(duration(slide), duration(size))?, zone),
        zone => (Windows::hopping(duration(slide), duration(size))?, zone),
    };
    let windows =
        zone.first().map_or(Ok(windows), |zone| windows.in_zone(zone))?.with_offset(offset)?;
    let windowed = WindowNode::plan(input(), time.clone(), windows, delay.first().copied())?;
    let name = ident(name_column(windows));
    Ok(Some((windowed, name.clone(), window_start(windows, name))))
}

fn plan_window(aggregate: Aggregate) -> Result<Transformed<LogicalPlan>> {
    for key in aggregate.group_expr.iter().filter(|key| matches!(key, Expr::GroupingSet(_))) {
        if key.exists(|expr| Ok(is_key(expr)))? {
            return plan_err!(
                "a window in GROUP BY cannot go with GROUPING SETS, ROLLUP or CUBE; use its table function in FROM, and group by window_end"
            );
        }
    }
    let Some((input, marked, start)) = assign(&aggregate)? else {
        return Ok(Transformed::no(LogicalPlan::Aggregate(aggregate)));
    };
    let keys = aggregate.group_expr.iter().map(|key| {
        let replaced = key.clone().transform_down(|expr| {
            Ok(match marker_call(&expr, GROUP_START) {
                Some(_) => Transformed::yes(start.clone()),
                None if is_key(&expr) => Transformed::yes(marked.clone()),
                None => Transformed::no(expr),
            })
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
