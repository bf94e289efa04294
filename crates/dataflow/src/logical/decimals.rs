//! Makes a `DECIMAL` equal to the number that spells it.
//!
//! DataFusion compares a decimal with a `DOUBLE`, which is what a literal with a point is, by
//! turning the `DOUBLE` into a decimal of 15 places. There 99999.99 is 99999.990000000008192.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, cast, lit};
use datafusion::optimizer::AnalyzerRule;

use super::{compared_operands, rewrite_expressions};

/// A literal that is compared with a decimal becomes one. Against any other float, the decimal
/// becomes a `DOUBLE`.
#[derive(Debug)]
pub struct CompareDecimals;

impl AnalyzerRule for CompareDecimals {
    fn name(&self) -> &str {
        "compare_decimals"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |mut expr, schema| {
            let changed = reconcile(compared_operands(&mut expr), schema);
            Ok(Transformed::new_transformed(expr, changed))
        })
    }
}

/// Keeps arithmetic on decimals and literals exact, for a value that is stored as a decimal.
pub fn exact_arithmetic(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let exact = expr.transform_up(|mut expr| {
        let changed = match &mut expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_numerical_operators() => {
                reconcile(vec![left, right], schema)
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    })?;
    Ok(exact.data)
}

/// Makes the operands all decimals or all floats, if there are some of each.
fn reconcile(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let typed = operands
        .into_iter()
        .map(|operand| (operand.get_type(schema).unwrap_or(DataType::Null), operand));
    let (decimals, mut floats): (Vec<_>, Vec<_>) = typed.partition(|(found, _)| found.is_decimal());
    floats.retain(|(found, _)| found.is_floating());
    if decimals.is_empty() || floats.is_empty() {
        return false;
    }
    match floats.iter().map(|(_, float)| as_decimal(float)).collect::<Option<Vec<_>>>() {
        Some(literals) => {
            floats.into_iter().zip(literals).for_each(|((_, float), literal)| *float = literal)
        }
        None => decimals
            .into_iter()
            .for_each(|(_, decimal)| *decimal = cast(std::mem::take(decimal), DataType::Float64)),
    }
    true
}

/// A float literal as the shortest decimal that reads as it.
fn as_decimal(float: &Expr) -> Option<Expr> {
    let ScalarValue::Float64(Some(value)) = float.as_literal()? else { return None };
    let text = value.to_string();
    let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let precision = text.bytes().filter(u8::is_ascii_digit).count();
    let digits = text.replace('.', "").parse().ok().filter(|_| precision <= 38)?;
    Some(lit(ScalarValue::Decimal128(Some(digits), precision as u8, scale as i8)))
}
