//! `DATE(x)`, and arithmetic on dates that keeps the time of day.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast,
};
use freshetdb_sql::sqlparser::ast::BinaryOperator;

/// Makes a date a timestamp before an interval that may hold hours is added to it or taken from
/// it. DataFusion would drop them.
#[derive(Debug)]
pub(crate) struct DateArithmetic;

impl ExprPlanner for DateArithmetic {
    fn plan_binary_op(
        &self,
        mut call: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let has_time = |expr: &Expr| match expr.as_literal() {
            Some(ScalarValue::IntervalMonthDayNano(Some(length))) => length.nanoseconds != 0,
            Some(_) => false,
            None => matches!(expr.get_type(schema), Ok(DataType::Interval(_))),
        };
        let is_date = |expr: &Expr| matches!(expr.get_type(schema), Ok(DataType::Date32));
        let date = match call.op {
            BinaryOperator::Plus | BinaryOperator::Minus if has_time(&call.right) => &mut call.left,
            BinaryOperator::Plus if is_date(&call.right) && has_time(&call.left) => &mut call.right,
            _ => return Ok(PlannerResult::Original(call)),
        };
        if is_date(date) {
            *date = cast(date.clone(), DataType::Timestamp(TimeUnit::Nanosecond, None));
        }
        Ok(PlannerResult::Original(call))
    }
}

/// `DATE(x)`, which is `CAST(x AS DATE)`.
pub(crate) fn date_udf() -> ScalarUDF {
    DateOf(Signature::any(1, Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateOf(Signature);

impl ScalarUDFImpl for DateOf {
    fn name(&self) -> &str {
        "date"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::Date32)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        call.args[0].cast_to(&DataType::Date32, None)
    }

    fn simplify(
        &self,
        mut arguments: Vec<Expr>,
        _: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(cast(arguments.remove(0), DataType::Date32)))
    }
}
