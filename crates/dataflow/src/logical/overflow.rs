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
            return Ok(Transformed::yes(Checked::chain(*left, op, *right)));
        }
        Expr::Negative(value) if is_integer(&value) => {
            return Ok(Transformed::yes(Checked::call(vec![Operator::Minus], vec![*value])));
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

/// Arithmetic on integers of one type: the first argument, then each operator with the next. A
/// chain is one call, because DataFusion's work on nested calls is cubic in their depth. A lone
/// argument is negated.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    name: String,
    ops: Vec<Operator>,
    signature: Signature,
}

impl Checked {
    fn call(ops: Vec<Operator>, args: Vec<Expr>) -> Expr {
        let name = format!("checked[{}]", ops.iter().map(Operator::to_string).collect::<String>());
        ScalarUDF::from(Self {
            name,
            ops,
            signature: Signature::variadic_any(Volatility::Immutable),
        })
        .call(args)
    }

    fn chain(left: Expr, op: Operator, right: Expr) -> Expr {
        let (mut ops, mut args) = match &left {
            Expr::ScalarFunction(call)
                if call.args.len() > 1
                    && let Some(chain) = call.func.inner().downcast_ref::<Self>() =>
            {
                (chain.ops.clone(), call.args.clone())
            }
            _ => (Vec::new(), vec![left]),
        };
        ops.push(op);
        args.push(right);
        Self::call(ops, args)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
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
        match &args.args[..] {
            [] => internal_err!("{} has no arguments", self.name),
            [value] => apply(value, value, |value, _| numeric::neg(value.get().0)),
            [first, rest @ ..] => {
                self.ops.iter().zip(rest).try_fold(first.clone(), |left, (op, right)| match op {
                    Operator::Plus => apply(&left, right, numeric::add),
                    Operator::Minus => apply(&left, right, numeric::sub),
                    _ => apply(&left, right, numeric::mul),
                })
            }
        }
    }
}
