//! Numbers, intervals and typed literals.

use sqlparser::ast::{self, CastKind, DataType, Expr, UnaryOperator, Value};
use sqlparser::tokenizer::Span;

use super::tree::{cast, number, text, text_of, typed};
use super::types::{INTERVAL, Type};
use crate::{Error, Result, iso_nanoseconds};

/// A number as written, with its suffix.
pub(super) fn numeric(written: &str, is_negative: bool, span: Span) -> Result<Expr> {
    let lower = written.to_lowercase();
    let signed = |digits: String| {
        let value = Expr::Value(Value::Number(digits, false).with_span(span));
        match is_negative {
            true => Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(value) },
            false => value,
        }
    };
    let invalid = || Error::new(format!("{written} is not a valid number of its type"), span);
    let (radix, rest) = [(16, "0x"), (8, "0o"), (2, "0b")]
        .into_iter()
        .find_map(|(radix, prefix)| Some((radix, lower.strip_prefix(prefix)?)))
        .unwrap_or((10, &lower));
    if radix == 10 && rest.contains(['.', 'e', 'f']) {
        let digits = rest.strip_suffix('f');
        digits.unwrap_or(rest).parse::<f64>().map_err(|_| invalid())?;
        return Ok(match digits {
            Some(digits) => cast(signed(digits.to_owned()), DataType::Real),
            None => signed(rest.to_owned()),
        });
    }
    let (digits, suffix) = rest.split_at(rest.find(['u', 'l', 's', 't']).unwrap_or(rest.len()));
    let size = u64::from_str_radix(digits, radix).map_err(|_| invalid())?;
    let value = if is_negative { -i128::from(size) } else { i128::from(size) };
    let (data_type, fits) = match suffix {
        "" if i32::try_from(value).is_ok() => (DataType::Int(None), true),
        "" if value >= i128::from(i64::MIN) => return Ok(signed(size.to_string())),
        "l" => (DataType::BigInt(None), i64::try_from(value).is_ok()),
        "s" => (DataType::SmallInt(None), i16::try_from(value).is_ok()),
        "t" => (DataType::TinyInt(None), i8::try_from(value).is_ok()),
        "u" if u32::try_from(value).is_ok() => (DataType::IntUnsigned(None), true),
        "u" | "ul" => (DataType::BigIntUnsigned(None), value >= 0),
        "us" => (DataType::SmallIntUnsigned(None), u16::try_from(value).is_ok()),
        "ut" => (DataType::TinyIntUnsigned(None), u8::try_from(value).is_ok()),
        _ => return Err(invalid()),
    };
    fits.then(|| cast(signed(size.to_string()), data_type)).ok_or_else(invalid)
}

/// An integer without its type, for a place that gives it one.
pub(super) fn untyped(expr: Expr) -> Expr {
    match expr {
        Expr::Cast { kind: CastKind::Cast, expr, data_type: DataType::Int(None), .. }
            if text_of(&expr).is_none() =>
        {
            *expr
        }
        other => other,
    }
}

pub(super) fn interval(nanoseconds: i64) -> Expr {
    let (sign, length) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.unsigned_abs());
    let value = text(match (length / 1_000_000_000, length % 1_000_000_000) {
        (seconds, 0) => format!("{sign}{seconds} seconds"),
        (seconds, fraction) => format!("{sign}{seconds}.{fraction:09} seconds"),
    });
    Expr::Interval(ast::Interval {
        value: Box::new(value),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    })
}

/// `count` units of `nanoseconds` each. It is a literal if `count` is, as a window's length must be.
pub(super) fn interval_of(count: Expr, nanoseconds: i64) -> Expr {
    let constant = crate::options::literal(&untyped(count.clone()))
        .filter(|_| matches!(count, Expr::Cast { .. }))
        .and_then(|digits| digits.parse::<i64>().ok()?.checked_mul(nanoseconds));
    constant.map_or_else(
        || {
            let microseconds = typed("*", [count, number(nanoseconds / 1000)]);
            converted(microseconds, &Type::Plain(INTERVAL))
        },
        interval,
    )
}

/// `Timestamp("...")` and its kin.
pub(super) fn typed_literal(of: &Type, value: Expr, span: Span) -> Result<Expr> {
    match (of, text_of(&value)) {
        (Type::Plain(DataType::Interval { .. }), Some(written)) => {
            iso_nanoseconds(written).map(interval).ok_or_else(|| {
                let message = format!(
                    "{value} is not a valid interval: write ISO 8601 without months or years, such as \"PT10S\""
                );
                Error::new(message, span)
            })
        }
        (Type::String | Type::Uuid | Type::Plain(DataType::Text), Some(_)) => Ok(value),
        (Type::Json, Some(_)) => Ok(typed("Json", [value])),
        (_, Some(_)) => Ok(cast(value, of.sql())),
        // As in `PARTITION BY DATE(at)`.
        (Type::Plain(DataType::Date), None) => Ok(super::tree::call("date", [value])),
        (_, None) => Err(Error::new("a typed literal takes a string; for a value, use CAST", span)),
    }
}

/// YQL's `CAST`.
pub(super) fn converted(value: Expr, to: &Type) -> Expr {
    match to {
        Type::Optional(inner) => converted(value, inner),
        Type::String => typed("CAST AS String", [value]),
        Type::Json => typed("CAST AS Json", [value]),
        Type::Uuid => typed("CAST AS Uuid", [value]),
        _ => typed("CAST", [value, null_of(to)]),
    }
}

/// How a type is passed as an argument.
pub(super) fn null_of(data_type: &Type) -> Expr {
    cast(super::tree::null(), data_type.sql())
}
