//! Fixed lengths of time, written as intervals or in ISO 8601.

use std::time::Duration;

use sqlparser::ast::{Expr, Interval, UnaryOperator};
use sqlparser::tokenizer::Span;

use crate::error::{Error, Result};
use crate::options::literal;

const SECOND: u128 = 1_000_000_000;
const MINUTE: u128 = 60 * SECOND;
const HOUR: u128 = 60 * MINUTE;
const DAY: u128 = 24 * HOUR;
const WEEK: u128 = 7 * DAY;

#[derive(Debug, Clone, Copy, thiserror::Error)]
enum Fault {
    #[error("write an interval, such as INTERVAL '10' SECOND, or ISO 8601, such as 'PT10S'")]
    Malformed,
    #[error("it cannot be negative")]
    Negative,
    #[error("months and years vary in length; write days, such as INTERVAL '30' DAY or 'P30D'")]
    Calendar,
    #[error("the longest is 106751 days")]
    TooLong,
    #[error("it must be a whole number of nanoseconds")]
    TooFine,
    #[error("a sign must apply to the whole of it, as in -INTERVAL '1 hour 30 minutes'")]
    PartSigned,
}

/// Reads `INTERVAL '2' HOUR`, `INTERVAL '1 hour 30 minutes'`, `'PT0.5S'`, `"P2W"` or
/// `Interval('P3D')`. The result may be zero, and fits in an `i64` of nanoseconds.
pub fn duration(expr: &Expr) -> Result<Duration> {
    let length = match nanoseconds(expr) {
        Ok((true, _)) | Err(Fault::PartSigned) => Err(Fault::Negative),
        other => other,
    };
    checked(expr, length).map(|nanos| Duration::from_nanos(nanos.unsigned_abs()))
}

/// Reads a [`duration`] that may be negative, as in `INTERVAL '-8' HOUR`, `-INTERVAL '8' HOUR` or
/// `'-PT8H'`. The result is in nanoseconds.
pub fn signed_duration(expr: &Expr) -> Result<i64> {
    checked(expr, nanoseconds(expr))
}

fn checked(expr: &Expr, length: Result<(bool, u128), Fault>) -> Result<i64> {
    let signed = |(is_negative, total): (bool, u128)| {
        let total = i64::try_from(total).map_err(|_| Fault::TooLong)?;
        Ok(if is_negative { -total } else { total })
    };
    length
        .and_then(signed)
        .map_err(|fault| Error::new(format!("{expr} is not a valid duration: {fault}"), span(expr)))
}

/// The text of `expr`, if it looks like a time zone, such as `'Europe/Berlin'` or `'+05:30'`, and
/// not like a duration.
pub fn zone_name(expr: &Expr) -> Option<String> {
    let text = literal(unparenthesised(expr))?;
    let is_zone = match text.to_lowercase().as_bytes() {
        [b'p', b't' | b'0'..=b'9' | b'.', ..] => false,
        [b'+' | b'-', rest @ ..] => rest.iter().all(|&byte| byte.is_ascii_digit() || byte == b':'),
        [first, ..] => first.is_ascii_alphabetic(),
        [] => false,
    };
    is_zone.then_some(text)
}

/// The length of ISO 8601 text such as `PT0.5S` or `-P2D`.
pub fn iso_nanoseconds(text: &str) -> Option<i64> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let total = iso(&text.starts_with('P').then(|| text.to_lowercase())?).ok()?;
    Some(sign * i64::try_from(total).ok()?)
}

/// Whether `interval` holds ISO 8601 text, which DataFusion does not read.
pub(crate) fn is_iso_interval(interval: &Interval) -> bool {
    interval.leading_field.is_none()
        && literal(unparenthesised(&interval.value))
            .is_some_and(|text| text.trim_start_matches('-').starts_with(['P', 'p']))
}

pub(crate) fn unparenthesised(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// The span of the leftmost literal. `Spanned` would recurse through the whole of a long chain.
pub(crate) fn span(mut expr: &Expr) -> Span {
    loop {
        expr = match expr {
            Expr::Value(value) => return value.span,
            Expr::Identifier(ident) => return ident.span,
            Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => inner,
            Expr::BinaryOp { left, .. } => left,
            Expr::Interval(interval) => &interval.value,
            _ => return Span::empty(),
        };
    }
}

/// Whether a length is negative, and its magnitude.
fn nanoseconds(expr: &Expr) -> Result<(bool, u128), Fault> {
    let (is_negated, expr) = without_minus(expr);
    let (is_negative, total) = match expr {
        Expr::Interval(interval) => {
            if interval.last_field.is_some()
                || interval.leading_precision.is_some()
                || interval.fractional_seconds_precision.is_some()
            {
                return Err(Fault::Malformed);
            }
            let (is_negative, text) = unsigned_text(&interval.value)?;
            let total = match &interval.leading_field {
                Some(field) => scale(&text, unit(&field.to_string().to_lowercase())?),
                None if text.starts_with('p') => iso(&text),
                // In SQL, the sign of `-1 hour 30 minutes` belongs to the hour alone.
                None if is_negative
                    && split_amount(&text).1.contains(|c: char| c.is_ascii_digit()) =>
                {
                    Err(Fault::PartSigned)
                }
                None => amounts_with_units(&text),
            };
            (is_negative, total?)
        }
        other => {
            let (is_negative, text) = unsigned_text(other)?;
            (is_negative, iso(&text)?)
        }
    };
    Ok((is_negated != is_negative, total))
}

fn without_minus(expr: &Expr) -> (bool, &Expr) {
    match unparenthesised(expr) {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => (true, unparenthesised(expr)),
        other => (false, other),
    }
}

/// Whether a literal is negative, and the rest of it in lower case.
fn unsigned_text(expr: &Expr) -> Result<(bool, String), Fault> {
    let (is_negated, expr) = without_minus(expr);
    let text = literal(expr).ok_or(Fault::Malformed)?.trim().to_lowercase();
    match text.strip_prefix('-') {
        _ if text.contains(" -") => Err(Fault::PartSigned),
        Some(rest) => Ok((!is_negated, rest.to_owned())),
        None => Ok((is_negated, text)),
    }
}

fn split_amount(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// `1 hour 30 minutes`.
fn amounts_with_units(mut text: &str) -> Result<u128, Fault> {
    let mut total = 0_u128;
    loop {
        let (amount, rest) = split_amount(text);
        let rest = rest.trim_start();
        let (name, rest) =
            rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
        total = total.saturating_add(scale(amount, unit(name)?)?);
        text = rest.trim_start();
        if text.is_empty() {
            return Ok(total);
        }
    }
}

fn unit(name: &str) -> Result<u128, Fault> {
    let singular = name.strip_suffix('s').filter(|stem| stem.len() > 1).unwrap_or(name);
    Ok(match singular {
        "nanosecond" | "ns" => 1,
        "microsecond" | "us" => 1_000,
        "millisecond" | "ms" => 1_000_000,
        "second" | "sec" | "s" => SECOND,
        "minute" | "min" | "m" => MINUTE,
        "hour" | "hr" | "h" => HOUR,
        "day" | "d" => DAY,
        "week" | "w" => WEEK,
        "month" | "mon" | "quarter" | "year" | "yr" | "y" | "decade" | "century" => {
            return Err(Fault::Calendar);
        }
        _ => return Err(Fault::Malformed),
    })
}

/// `p1dt6h`, in lower case.
fn iso(text: &str) -> Result<u128, Fault> {
    let text = text.strip_prefix('p').ok_or(Fault::Malformed)?;
    if text.is_empty() || text.ends_with('t') {
        return Err(Fault::Malformed);
    }
    let (date, time) = text.split_once('t').unwrap_or((text, ""));
    let days = iso_part(date, &[('y', None), ('m', None), ('w', Some(WEEK)), ('d', Some(DAY))])?;
    Ok(days + iso_part(time, &[('h', Some(HOUR)), ('m', Some(MINUTE)), ('s', Some(SECOND))])?)
}

/// Each designator may come once, in the order given. Those with no fixed length are refused.
fn iso_part(mut text: &str, designators: &[(char, Option<u128>)]) -> Result<u128, Fault> {
    let mut total = 0;
    for &(designator, unit) in designators {
        let (amount, rest) = split_amount(text);
        if !amount.is_empty()
            && let Some(rest) = rest.strip_prefix(designator)
        {
            total += scale(amount, unit.ok_or(Fault::Calendar)?)?;
            text = rest;
        }
    }
    if text.is_empty() { Ok(total) } else { Err(Fault::Malformed) }
}

/// Multiplies a decimal by `unit`, exactly.
fn scale(amount: &str, unit: u128) -> Result<u128, Fault> {
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
    if digits.peek().is_none() || !digits.all(|digit| digit.is_ascii_digit()) {
        return Err(Fault::Malformed);
    }
    let fraction = fraction.trim_end_matches('0');
    if fraction.len() > 18 {
        return Err(Fault::TooFine);
    }
    let number = |digits: &str| match digits {
        "" => Ok(0),
        _ => digits.parse::<u64>().map(u128::from).map_err(|_| Fault::TooLong),
    };
    let (part, divisor) = (number(fraction)? * unit, 10_u128.pow(fraction.len() as u32));
    if part % divisor != 0 {
        return Err(Fault::TooFine);
    }
    Ok(number(whole)? * unit + part / divisor)
}
