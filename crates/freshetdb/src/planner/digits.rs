//! Keeps the digits of a compared literal that has more than a `DOUBLE` holds.

use freshetdb_sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, DataType, ExactNumberInfo, Value,
};

use super::walk::walk_exprs;
use crate::Result;

pub(super) fn keep(query: &mut ast::Query) -> Result<()> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    walk_exprs(query, |expr| {
        match expr {
            ast::Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } => {
                [left, right].into_iter().for_each(|side| as_decimal(side))
            }
            ast::Expr::Between { low, high, .. } => {
                [low, high].into_iter().for_each(|bound| as_decimal(bound))
            }
            ast::Expr::InList { list, .. } => list.iter_mut().for_each(as_decimal),
            _ => {}
        }
        Ok(())
    })
}

fn as_decimal(operand: &mut ast::Expr) {
    match operand {
        ast::Expr::UnaryOp { expr, .. } => as_decimal(expr),
        ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(text, _), .. })
            if let Some((_, fraction)) = text.split_once('.')
                && (17..=39).contains(&text.len())
                && !text.contains(['e', 'E'])
                && text.parse::<f64>().is_ok_and(|float| {
                    float.to_string() != text.trim_end_matches('0').trim_end_matches('.')
                }) =>
        {
            let data_type = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(
                text.len() as u64 - 1,
                fraction.len() as i64,
            ));
            let expr = Box::new(ast::Expr::value(Value::SingleQuotedString(text.clone())));
            *operand = ast::Expr::Cast {
                kind: CastKind::Cast,
                expr,
                data_type,
                array: false,
                format: None,
            };
        }
        _ => {}
    }
}
