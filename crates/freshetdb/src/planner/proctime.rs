//! `PROCTIME()`, which is the write time of the topic's row that a row comes from.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TableScan, Volatility, ident,
};
use freshetdb_dataflow::logical::StreamTable;

use super::carry::{carry, restore};
use crate::topic::topic_of;

const WRITE_TIME: &str = "_write_time";
const CARRIED: &str = "__proctime";

/// `PROCTIME()`, as it is written.
pub(super) fn udf() -> ScalarUDF {
    ProcTime(Signature::nullary(Volatility::Immutable)).into()
}

/// Once resolved it takes the write time as an argument, which its column's name does not show.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ProcTime(Signature);

impl ScalarUDFImpl for ProcTime {
    fn name(&self) -> &str {
        "proctime"
    }

    fn schema_name(&self, _arguments: &[Expr]) -> Result<String> {
        Ok("proctime()".to_owned())
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::Timestamp(TimeUnit::Nanosecond, None))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        call.args.pop().ok_or_else(no_one_topic)
    }

    fn simplify(
        &self,
        mut arguments: Vec<Expr>,
        _: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        arguments.pop().map(ExprSimplifyResult::Simplified).ok_or_else(no_one_topic)
    }
}

fn no_one_topic() -> DataFusionError {
    plan_datafusion_err!(
        "PROCTIME() is the write time of a row, so it needs the rows of exactly one topic. With \
         several topics write t._write_time, after GROUP BY max(PROCTIME()), and for the clock now()"
    )
}

fn is_unresolved(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call)
        if call.func.inner().is::<ProcTime>() && call.args.is_empty())
}

pub(super) fn is_topic(scan: &TableScan) -> bool {
    topic_of(scan).is_some() || StreamTable::of(scan).is_some()
}

/// `plan` with the write time of its rows, if they come from one topic.
fn with_write_time(plan: LogicalPlan) -> Result<Option<(LogicalPlan, Expr)>> {
    use LogicalPlan as P;
    let keeps_rows = |node: &P| {
        matches!(
            node,
            P::Projection(_)
                | P::SubqueryAlias(_)
                | P::Filter(_)
                | P::Join(_)
                | P::Window(_)
                | P::Sort(_)
                | P::Limit(_)
                | P::Unnest(_)
                | P::Extension(_)
        )
    };
    carry(plan, CARRIED, keeps_rows, |scan| {
        let has_one = is_topic(scan) && scan.source.schema().index_of(WRITE_TIME).is_ok();
        has_one.then(|| ident(WRITE_TIME))
    })
}

fn fill_in(expr: Expr, write_time: &Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        if !is_unresolved(&expr) {
            return Ok(Transformed::no(expr));
        }
        let resolved = ScalarUDF::from(ProcTime(Signature::any(1, Volatility::Immutable)));
        Ok(Transformed::yes(resolved.call(vec![write_time.clone()])))
    })
}

/// Resolves the calls in `expr` against `input`, which may gain a column.
pub(super) fn resolve_over(input: LogicalPlan, expr: Expr) -> Result<(LogicalPlan, Expr)> {
    if !expr.exists(|expr| Ok(is_unresolved(expr)))? {
        return Ok((input, expr));
    }
    let (input, write_time) = with_write_time(input)?.ok_or_else(no_one_topic)?;
    Ok((input, fill_in(expr, &write_time)?.data))
}

/// Resolves the calls in the expressions of one node.
pub(super) fn resolve(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let found = node.apply_expressions(|expr| {
        let is_found = expr.exists(|expr| Ok(is_unresolved(expr)))?;
        Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if found != TreeNodeRecursion::Stop {
        return Ok(Transformed::no(node));
    }
    if matches!(node, LogicalPlan::Limit(_)) {
        return plan_err!("PROCTIME() cannot be used in LIMIT or OFFSET");
    }
    let (columns, mut write_times) = (node.schema().columns(), Vec::new());
    let node = node.map_children(|input| {
        let Some((input, write_time)) = with_write_time(input.clone())? else {
            return Ok(Transformed::no(input));
        };
        write_times.push(write_time);
        Ok(Transformed::yes(input))
    })?;
    let [write_time] = &write_times[..] else { return Err(no_one_topic()) };
    let node = node.data.map_expressions(|expr| fill_in(expr, write_time))?.data;
    restore(node.recompute_schema()?, columns).map(Transformed::yes)
}

/// Whether `time`, over the columns of `plan`, is `PROCTIME()`, `now()` or a topic's write time.
pub(super) fn is_processing_time(plan: &LogicalPlan, time: &Expr) -> bool {
    let mut pending = vec![(plan, time.clone())];
    while let Some((plan, time)) = pending.pop() {
        let column = match time.unalias() {
            Expr::Column(column) => column,
            Expr::ScalarFunction(call) if ["proctime", "now"].contains(&call.name()) => continue,
            _ => return false,
        };
        let Some(index) = plan.schema().maybe_index_of_column(&column) else { return false };
        match plan {
            LogicalPlan::TableScan(scan) if is_topic(scan) && column.name == WRITE_TIME => {}
            LogicalPlan::Projection(select) => {
                pending.push((&select.input, select.expr[index].clone()));
            }
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                let inputs = plan.inputs().into_iter();
                pending.extend(
                    inputs.map(|input| (input, input.schema().qualified_field(index).into())),
                );
            }
            _ => match plan.inputs().into_iter().find(|input| input.schema().has_column(&column)) {
                Some(input) => pending.push((input, Expr::Column(column))),
                None => return false,
            },
        }
    }
    true
}
