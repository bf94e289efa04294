//! Compares and sorts intervals by their length. Arrow goes field by field, so that a day would be
//! more than any number of hours.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{
    AggregateUDF, ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, WindowFunctionDefinition,
};
use datafusion::optimizer::AnalyzerRule;

use super::interval_extremes::extreme_by_length;
use super::{compared_operands, rewrite_expressions};

const DAY: i128 = 86_400_000_000_000;
const LENGTH: DataType = DataType::Decimal128(38, 0);

/// A month counts as 30 days and a day as 24 hours, as in PostgreSQL. It runs after type coercion.
#[derive(Debug)]
pub struct CompareIntervals;

impl AnalyzerRule for CompareIntervals {
    fn name(&self) -> &str {
        "compare_intervals"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = rewrite_expressions(plan, |mut expr, schema| {
            let changed = match &mut expr {
                Expr::AggregateFunction(call) => {
                    measure_extreme(&mut call.func, &call.params.args, schema)
                }
                Expr::WindowFunction(call) => {
                    let extreme = match &mut call.fun {
                        WindowFunctionDefinition::AggregateUDF(function) => {
                            measure_extreme(function, &call.params.args, schema)
                        }
                        WindowFunctionDefinition::WindowUDF(_) => false,
                    };
                    let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
                    measure(call.params.partition_by.iter_mut().chain(order), schema) || extreme
                }
                other => measure(compared_operands(other), schema),
            };
            Ok(Transformed::new_transformed(expr, changed))
        })?;
        let sorted = plan.transform_up_with_subqueries(|mut node| {
            let changed = match &mut node {
                LogicalPlan::Sort(sort) => {
                    measure(sort.expr.iter_mut().map(|key| &mut key.expr), sort.input.schema())
                }
                _ => false,
            };
            Ok(Transformed::new_transformed(node, changed))
        })?;
        Ok(sorted.data)
    }
}

/// Makes a `min` or `max` of intervals go by length. Returns whether it was one.
fn measure_extreme(function: &mut Arc<AggregateUDF>, args: &[Expr], schema: &DFSchema) -> bool {
    let interval = DataType::Interval(IntervalUnit::MonthDayNano);
    matches!(args, [value] if value.get_type(schema).is_ok_and(|found| found == interval))
        && extreme_by_length(function.name()).map(|extreme| *function = extreme).is_some()
}

/// The length of an interval.
pub(super) fn nanoseconds(interval: IntervalMonthDayNano) -> i128 {
    (i128::from(interval.months) * 30 + i128::from(interval.days)) * DAY
        + i128::from(interval.nanoseconds)
}

/// Replaces each operand that is an interval with its length. Returns whether there was one.
fn measure<'a>(operands: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let mut changed = false;
    for operand in operands {
        if matches!(operand.get_type(schema), Ok(DataType::Interval(_))) {
            let length = ScalarUDF::from(Length(Signature::any(1, Volatility::Immutable)));
            (*operand, changed) = (length.call(vec![std::mem::take(operand)]), true);
        }
    }
    changed
}

/// The interval that `expr` is the length of, in nanoseconds, if it is one.
pub(crate) fn measured_interval(expr: &Expr) -> Option<&Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.args.first().filter(|_| call.func.inner().is::<Length>())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Length(Signature);

impl ScalarUDFImpl for Length {
    fn name(&self) -> &str {
        "interval_nanoseconds"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _arg_types: &[DataType]) -> Result<DataType> {
        Ok(LENGTH)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let intervals = args.args[0].to_array(args.number_rows)?;
        let intervals = cast(&intervals, &DataType::Interval(IntervalUnit::MonthDayNano))?;
        let lengths = intervals
            .as_primitive::<IntervalMonthDayNanoType>()
            .unary::<_, Decimal128Type>(nanoseconds);
        Ok(ColumnarValue::Array(Arc::new(lengths.with_data_type(LENGTH))))
    }
}
