//! YQL's arithmetic, and the common type of several values.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, Datum};
use datafusion::arrow::compute::{self, kernels::zip::zip};
use datafusion::arrow::datatypes::DataType::{
    self, Float32, Float64, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions::expr_fn::nullif;
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, ident, lit};
use freshetdb_formats::sql_name;

use super::kernel::kernel;
use super::operations::Value;
use super::time::{self, INTERVAL, TIMESTAMP, is_instant, is_interval};

/// An operation on two numbers has the type of the one that comes later here.
const WIDTHS: [DataType; 10] =
    [UInt8, Int8, UInt16, Int16, UInt32, Int32, UInt64, Int64, Float32, Float64];

fn width(of: &DataType) -> Option<usize> {
    WIDTHS.iter().position(|known| known == of)
}

pub(super) fn binary(left: &Value, op: Operator, right: &Value) -> Result<Expr> {
    use Operator::{Divide, Minus, Multiply, Plus};
    let (a, b) = (&left.of, &right.of);
    let plain = || binary_expr(left.expr.clone(), op, right.expr.clone());
    Ok(match (width(a), op, width(b)) {
        (Some(a), _, Some(b)) => in_type(left.to(&WIDTHS[a.max(b)]), op, right, &WIDTHS[a.max(b)])?,
        _ if a.is_null() || b.is_null() => {
            lit(ScalarValue::try_from(if a.is_null() { b } else { a })?)
        }
        _ if a.is_numeric() && b.is_numeric() => plain(),
        (_, Plus | Minus, _) if *a == DataType::Date32 && is_interval(b) => {
            cast(binary_expr(left.to(&TIMESTAMP), op, right.expr.clone()), DataType::Date32)
        }
        (_, Plus | Minus, _) if (is_instant(a) || is_interval(a)) && is_interval(b) => plain(),
        (_, Plus, _) if is_interval(a) && is_instant(b) => binary(right, op, left)?,
        (_, Minus, _) if is_instant(a) && is_instant(b) => {
            time::from_count(time::count(left) - time::count(right), &INTERVAL)
        }
        (_, Multiply | Divide, _) if is_interval(a) && b.is_integer() => {
            time::from_count(in_type(time::count(left), op, right, &Int64)?, &INTERVAL)
        }
        (_, Multiply, _) if a.is_integer() && is_interval(b) => binary(right, op, left)?,
        _ => return plan_err!("it does not apply to {} and {}", sql_name(a), sql_name(b)),
    })
}

/// An integer that is divided by zero gives NULL.
fn in_type(left: Expr, op: Operator, right: &Value, of: &DataType) -> Result<Expr> {
    let mut right = right.to(of);
    if of.is_integer() && matches!(op, Operator::Divide | Operator::Modulo) {
        right = nullif(right, lit(ScalarValue::new_zero(of)?));
    }
    Ok(binary_expr(left, op, right))
}

pub(super) fn negate(value: &Value) -> Result<Expr> {
    let signed = match width(&value.of) {
        Some(width) if value.of.is_unsigned_integer() => &WIDTHS[width + 1],
        _ => &value.of,
    };
    let has_sign = value.of.is_numeric() || is_interval(&value.of);
    value.checked(has_sign, "a number or an interval", signed).map(|value| -value)
}

/// The value that `beats` the others. Unlike DataFusion's, it is NULL if any of them is.
pub(super) fn extreme(
    name: &str,
    values: &[Value],
    beats: fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>,
) -> Result<Expr> {
    Ok(kernel(name, common_type(values)?, unify(values)?, move |arrays| {
        arrays[1..].iter().try_fold(Arc::clone(&arrays[0]), |best, next| {
            let wins = beats(next, &best)?;
            Ok(compute::nullif(&zip(&wins, next, &best)?, &compute::is_null(&wins)?)?)
        })
    }))
}

/// The values in one type.
pub(super) fn unify(values: &[Value]) -> Result<Vec<Expr>> {
    let common = common_type(values)?;
    Ok(values.iter().map(|value| value.to(&common)).collect())
}

/// The type that YQL gives to values of all these types.
pub(crate) fn common_type_of(types: impl Iterator<Item = DataType>) -> Result<DataType> {
    common_type(&types.map(|of| Value { expr: ident("value"), of }).collect::<Vec<_>>())
}

fn common_type(values: &[Value]) -> Result<DataType> {
    let known: Vec<_> = values.iter().filter(|value| !value.of.is_null()).collect();
    let Some(first) = known.first() else { return Ok(DataType::Null) };
    if known.iter().all(|value| value.of == first.of) {
        return Ok(first.of.clone());
    }
    if known.iter().all(|value| width(&value.of).is_some()) {
        // An integer literal takes the type of its neighbours, if it fits.
        let literal = |value: &Value| value.constant().filter(|_| value.of.is_integer());
        let others = known.iter().filter(|value| literal(value).is_none());
        let own = others.filter_map(|value| width(&value.of)).max();
        let fits = |value: &Value| {
            literal(value).zip(own).is_some_and(|(value, own)| value.cast_to(&WIDTHS[own]).is_ok())
        };
        let widths = known.iter().filter(|value| !fits(value)).filter_map(|value| width(&value.of));
        return Ok(WIDTHS[widths.max().unwrap_or_default()].clone());
    }
    if known.iter().all(|value| value.is_string()) {
        let has_bytes = known.iter().any(|value| value.of.is_binary());
        return Ok(if has_bytes { DataType::Binary } else { DataType::Utf8 });
    }
    let types: Vec<_> = known.iter().map(|value| value.of.clone()).collect();
    match type_union_resolution(&types).filter(|_| !known.iter().any(|value| value.is_string())) {
        Some(common) => Ok(common),
        None => {
            let names: Vec<_> = types.iter().map(sql_name).collect();
            plan_err!("{} have no common type", names.join(", "))
        }
    }
}
