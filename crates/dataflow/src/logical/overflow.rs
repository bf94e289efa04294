//! Makes integer overflow an error. DataFusion's own arithmetic wraps round.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, WindowFunctionDefinition,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum::apply;

use super::checked_sum::checked_sum;
use super::rewrite_expressions;

/// Replaces integer `+`, `-`, `*` and `sum` with checked forms. It runs after type coercion, and
/// before constants are folded.
#[derive(Debug)]
pub struct CheckOverflow;

impl AnalyzerRule for CheckOverflow {
    fn name(&self) -> &str {
        "check_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, check)
    }
}

fn check(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_integer =
        |expr: &Expr| expr.get_type(schema).is_ok_and(|data_type| data_type.is_integer());
    let sum_of = |args: &[Expr]| checked_sum(&args.first()?.get_type(schema).ok()?);
    let (func, args) = match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) if is_integer(&right) && is_integer(&left) => {
            return Ok(Transformed::yes(Checked::call(op, vec![*left, *right])));
        }
        Expr::Negative(value) if is_integer(&value) => {
            return Ok(Transformed::yes(Checked::call(Operator::Minus, vec![*value])));
        }
        Expr::AggregateFunction(ref mut call) => (&mut call.func, &call.params.args),
        Expr::WindowFunction(ref mut call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(func) => (func, &call.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return Ok(Transformed::no(expr)),
        },
        other => return Ok(Transformed::no(other)),
    };
    let is_sum = func.inner().is::<datafusion::functions_aggregate::sum::Sum>();
    match is_sum.then(|| sum_of(args)).flatten() {
        Some(checked) => *func = Arc::new(checked),
        None => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

/// One arithmetic operator on integers of one type. With one argument, it negates.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    op: Operator,
    signature: Signature,
}

impl Checked {
    fn call(op: Operator, args: Vec<Expr>) -> Expr {
        ScalarUDF::from(Self { op, signature: Signature::variadic_any(Volatility::Immutable) })
            .call(args)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.op {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            _ => "checked_multiply",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(arg_types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), args.arg_fields[0].data_type().clone(), nullable)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match (self.op, &args.args[..]) {
            (Operator::Plus, [left, right]) => apply(left, right, numeric::add),
            (Operator::Minus, [left, right]) => apply(left, right, numeric::sub),
            (Operator::Multiply, [left, right]) => apply(left, right, numeric::mul),
            (Operator::Minus, [value]) => {
                apply(value, value, |value, _| numeric::neg(value.get().0))
            }
            _ => internal_err!("{} has the wrong arguments", self.name()),
        }
    }
}
