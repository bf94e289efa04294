//! Plans `JOIN ... FOR SYSTEM_TIME AS OF`, which DataFusion has read as a join whose condition
//! calls [`AS_OF`].

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Join, JoinType, LogicalPlan, Operator, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, TableScan, Volatility,
};
use freshetdb_dataflow::logical::{StreamTable, as_of_join};
use freshetdb_sql::AS_OF;

use super::carry::{carry, restore};
use super::proctime::{self, is_processing_time, is_topic};
use crate::topic::watermark_of;

const EVENT_TIME: &str = "__event_time";

/// The function named [`AS_OF`].
pub(super) fn udf() -> ScalarUDF {
    AsOf(Signature::any(1, Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct AsOf(Signature);

impl ScalarUDFImpl for AsOf {
    fn name(&self) -> &str {
        AS_OF
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!("FOR SYSTEM_TIME AS OF cannot be used here")
    }
}

/// Replaces `node` if it is an as-of join.
pub(super) fn plan(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Join(join @ Join { filter: Some(condition), .. }) = &node
        && let [Expr::ScalarFunction(marker), terms @ ..] = &split_conjunction(condition)[..]
        && let (AS_OF, [time]) = (marker.name(), &marker.args[..])
    {
        let terms = terms.iter().copied().cloned().collect();
        let reads_topic =
            |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::TableScan(scan) if is_topic(scan)));
        let plan = if join.right.exists(reads_topic)? { by_event_time } else { lookup };
        return plan(join, time, terms).map(Transformed::yes);
    }
    Ok(Transformed::no(node))
}

fn lookup(join: &Join, time: &Expr, terms: Vec<Expr>) -> Result<LogicalPlan> {
    if !is_processing_time(&join.left, time) {
        return plan_err!(
            "a table keeps no earlier versions, so it can be joined only FOR SYSTEM_TIME AS OF \
             PROCTIME(), which is the plain JOIN. To join as of {time}, write the versions to a \
             topic that has a WATERMARK"
        );
    }
    Ok(LogicalPlan::Join(Join { filter: conjunction(terms), ..join.clone() }))
}

fn by_event_time(join: &Join, time: &Expr, terms: Vec<Expr>) -> Result<LogicalPlan> {
    if !time.column_refs().iter().all(|column| join.left.schema().has_column(column)) {
        return plan_err!(
            "the time of FOR SYSTEM_TIME AS OF, {time}, can use only the left side of the join"
        );
    }
    let is_subquery = |expr: &Expr| {
        use Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
        Ok(matches!(expr, Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_)))
    };
    for expr in terms.iter().chain([time]) {
        if expr.exists(is_subquery)? {
            return plan_err!(
                "a join FOR SYSTEM_TIME AS OF cannot have a subquery in its time or in ON; \
                 select it on the left side, or move it to WHERE"
            );
        }
    }
    let left = proctime::resolve_over(join.left.as_ref().clone(), time.clone())?;
    let right = with_event_time(join.right.as_ref().clone())?;
    let joined = as_of_join(left, right, terms, join.join_type == JoinType::Left)?;
    restore(proctime::resolve(joined)?.data, join.schema.columns())
}

fn with_event_time(plan: LogicalPlan) -> Result<(LogicalPlan, Expr)> {
    use LogicalPlan::{Filter, Projection, SubqueryAlias};
    let keeps_order = |node: &_| matches!(node, Projection(_) | SubqueryAlias(_) | Filter(_));
    carry(plan, EVENT_TIME, keeps_order, event_time)?.ok_or_else(|| {
        plan_datafusion_err!(
            "the right side of FOR SYSTEM_TIME AS OF must be a topic with a watermark, or a view \
             that only filters one and selects from it. Declare the watermark as in WATERMARK FOR \
             t AS t - INTERVAL '5' SECOND in CREATE TOPIC, or topic WITH (WATERMARK = t - INTERVAL \
             '5' SECOND) FOR SYSTEM_TIME AS OF ..."
        )
    })
}

/// The declared watermark of a scan, without its delay.
fn event_time(scan: &TableScan) -> Option<Expr> {
    let mut time =
        StreamTable::of(scan).map_or_else(|| watermark_of(scan), |table| table.read.watermark)?;
    while let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus | Operator::Plus, right }) =
        &time
        && !right.any_column_refs()
    {
        time = left.as_ref().clone();
    }
    Some(time)
}
