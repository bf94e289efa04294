//! Takes conditions apart.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};

use crate::logical::measured_interval;

/// The terms of a condition, in the order in which they are tested. It sees through guards.
pub(super) fn terms(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            [terms(left), terms(right)].concat()
        }
        Expr::Case(case)
            if let [(when, then)] = &case.when_then_expr[..]
                && case.expr.as_deref() == Some(&lit(true))
                && case.else_expr.is_none() =>
        {
            [terms(when), terms(then)].concat()
        }
        Expr::Alias(alias) => terms(&alias.expr),
        other => vec![other],
    }
}

/// A term as `left op right + nanoseconds`. Those are not 0 only if it compares the difference of
/// two times with a constant.
pub(super) fn comparison(term: &Expr) -> Option<(&Expr, Operator, &Expr, i64)> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, Minus};
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Gt | GtEq | Lt | LtEq), right }) = term
    else {
        return None;
    };
    let (left, op, right) =
        if left.as_literal().is_some() { (right, op.swap()?, left) } else { (left, *op, right) };
    if let Some(Expr::Cast(interval)) = measured_interval(left)
        && let Expr::BinaryExpr(BinaryExpr { left: later, op: Minus, right: earlier }) =
            interval.expr.as_ref()
        && let Some(&ScalarValue::Decimal128(Some(by), ..)) = right.as_literal()
        && by.abs() < 1 << 62
    {
        return Some((later, op, earlier, by as i64));
    }
    Some((left, op, right, 0))
}
