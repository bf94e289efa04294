//! YQL's `CAST`, which gives NULL for a value that does not convert.

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, StringArray};
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use freshetdb_formats::sql_name;

use super::kernel::{done, kernel};
use super::operations::Value;
use super::time::{self, TIMESTAMP, is_instant, is_time};

type Convert = fn(&ArrayRef, &DataType) -> Result<ArrayRef>;

pub(super) fn plan(value: &Value, to: &DataType) -> Result<Expr> {
    let from = &value.of;
    // A finer timestamp stays as it is, and so keeps its watermark.
    if *to == TIMESTAMP && matches!(from, DataType::Timestamp(TimeUnit::Nanosecond, _)) {
        return Ok(value.expr.clone());
    }
    if from == to || from.is_null() {
        return Ok(value.to(to));
    }
    let Some(convert) = conversion(from, to) else {
        return plan_err!("there is no conversion from {} to {}", sql_name(from), sql_name(to));
    };
    let (name, to) = (format!("cast<{}>", sql_name(to)), to.clone());
    Ok(kernel(name, to.clone(), vec![value.expr.clone()], move |arrays| convert(&arrays[0], &to)))
}

fn conversion(from: &DataType, to: &DataType) -> Option<Convert> {
    let is_number = |of: &DataType| of.is_numeric() || *of == DataType::Boolean;
    let is_string = |of: &DataType| of.is_string() || of.is_binary();
    let as_arrow: Convert = |values, to| Ok(cast(values, to)?);
    Some(match (is_string(from), is_string(to)) {
        (true, true) => as_arrow,
        (true, _) if is_number(to) || is_time(to) => from_text,
        (_, true) if is_number(from) || is_time(from) => |values, to| Ok(cast(&text(values)?, to)?),
        _ if is_number(from) && is_number(to) => as_arrow,
        _ if is_time(from) && to.is_numeric() => |times, to| Ok(cast(&time::numbers(times)?, to)?),
        _ if from.is_integer() && is_time(to) => |numbers, to| {
            let (numbers, unit) = (cast(numbers, &DataType::Int64)?, time::unit(to));
            let counts = numbers.as_primitive::<Int64Type>().unary_opt(|n| n.checked_mul(unit));
            time::from_microseconds(&counts, to)
        },
        _ if is_instant(from) && is_instant(to) => {
            |times, to| time::from_microseconds(&time::microseconds(times)?, to)
        }
        _ => return None,
    })
}

fn from_text(strings: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let texts = cast(strings, &DataType::Utf8)?;
    let truth = |text: &str| {
        let is = |word| text.eq_ignore_ascii_case(word);
        (is("true") || is("false")).then(|| is("true"))
    };
    match to {
        DataType::Boolean => {
            done(texts.as_string::<i32>().iter().map(|text| truth(text?)).collect::<BooleanArray>())
        }
        _ if is_time(to) => time::parse(texts.as_string(), to),
        _ => {
            // Arrow would pass over spaces around a number.
            let is_padded = |text: &str| text.trim_ascii().len() < text.len();
            let padded = BooleanArray::from_unary(texts.as_string::<i32>(), is_padded);
            Ok(nullif(&cast(&texts, to)?, &padded)?)
        }
    }
}

fn text(values: &ArrayRef) -> Result<ArrayRef> {
    if is_time(values.data_type()) {
        return time::format(values);
    }
    let texts = cast(values, &DataType::Utf8)?;
    if !values.data_type().is_floating() {
        return Ok(texts);
    }
    let floats = texts.as_string::<i32>().iter().map(|text| match text? {
        "NaN" => Some("nan"),
        text => Some(text.strip_suffix(".0").unwrap_or(text)),
    });
    done(floats.collect::<StringArray>())
}

/// A UUID is its text, in lower case.
pub(super) fn uuid(value: &Value) -> Result<Expr> {
    let is_uuid = |text: &&[u8]| {
        let fits = |(at, byte): (usize, &u8)| match at {
            8 | 13 | 18 | 23 => *byte == b'-',
            _ => byte.is_ascii_hexdigit(),
        };
        text.len() == 36 && text.iter().enumerate().all(fits)
    };
    Ok(kernel("cast<UUID>", DataType::Utf8, vec![value.bytes()?], move |arrays| {
        let texts = arrays[0].as_binary::<i32>().iter().map(|text| text.filter(is_uuid));
        let lower = texts.map(|text| Some(str::from_utf8(text?).ok()?.to_ascii_lowercase()));
        done(lower.collect::<StringArray>())
    }))
}
