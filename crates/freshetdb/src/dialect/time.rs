//! Dates, times and intervals as YQL counts and writes them.

use std::fmt::Write;

use chrono::{DateTime, Datelike, Timelike};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray, StringBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use freshetdb_formats::parse_timestamp;
use freshetdb_sql::iso_nanoseconds;

use super::kernel::{done, kernel};
use super::operations::Value;

pub(super) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
/// YQL's times end with 2105.
const END: i64 = 49_673 * DAY;

pub(super) fn is_instant(of: &DataType) -> bool {
    matches!(of, DataType::Timestamp(..) | DataType::Date32)
}

pub(super) fn is_interval(of: &DataType) -> bool {
    matches!(of, DataType::Interval(_) | DataType::Duration(_))
}

pub(super) fn is_time(of: &DataType) -> bool {
    is_instant(of) || is_interval(of)
}

/// The microseconds that 1 stands for, when a value of this type is a number.
pub(super) fn unit(of: &DataType) -> i64 {
    match of {
        DataType::Date32 => DAY,
        DataType::Timestamp(TimeUnit::Second, _) => SECOND,
        _ => 1,
    }
}

/// A time in microseconds.
pub(super) fn count(value: &Value) -> Expr {
    let arguments = vec![value.expr.clone()];
    kernel("microseconds", DataType::Int64, arguments, |arrays| done(microseconds(&arrays[0])?))
}

pub(super) fn from_count(count: Expr, to: &DataType) -> Expr {
    let to = to.clone();
    kernel("from_microseconds", to.clone(), vec![count], move |arrays| {
        from_microseconds(arrays[0].as_primitive(), &to)
    })
}

pub(super) fn microseconds(times: &dyn Array) -> Result<Int64Array> {
    if is_interval(times.data_type()) {
        let intervals = cast(times, &INTERVAL)?;
        return Ok(intervals.as_primitive::<IntervalMonthDayNanoType>().unary_opt(|length| {
            let days = i64::from(length.days).checked_mul(DAY).filter(|_| length.months == 0)?;
            days.checked_add(length.nanoseconds / 1000)
        }));
    }
    Ok(cast(&cast(times, &TIMESTAMP)?, &DataType::Int64)?.as_primitive().clone())
}

/// Times as numbers, in their [`unit`].
pub(super) fn numbers(times: &dyn Array) -> Result<Int64Array> {
    let unit = unit(times.data_type());
    Ok(microseconds(times)?.unary(|count| count / unit))
}

/// NULL for an instant outside YQL's range.
pub(super) fn from_microseconds(counts: &Int64Array, to: &DataType) -> Result<ArrayRef> {
    if is_interval(to) {
        return done(counts.unary_opt::<_, IntervalMonthDayNanoType>(|count| {
            Some(IntervalMonthDayNano::new(0, 0, count.checked_mul(1000)?))
        }));
    }
    let counts =
        counts.unary_opt::<_, Int64Type>(|count| (0..END).contains(&count).then_some(count));
    Ok(cast(&cast(&counts, &TIMESTAMP)?, to)?)
}

/// Reads ISO 8601. A time of day needs its `T` and its zone.
pub(super) fn parse(texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
    let read = |text: &str| match to {
        DataType::Interval(_) => iso_nanoseconds(text),
        DataType::Date32 => (text.len() == 10).then(|| parse_timestamp(text))?,
        _ => {
            let zone = text.get(19..).filter(|_| text.as_bytes()[10] == b'T')?;
            (zone.ends_with('Z') || zone.contains(['+', '-'])).then(|| parse_timestamp(text))?
        }
    };
    from_microseconds(&texts.iter().map(|text| Some(read(text?)?.div_euclid(1000))).collect(), to)
}

/// Writes ISO 8601, with a fraction only where it is not zero.
pub(super) fn format(times: &dyn Array) -> Result<ArrayRef> {
    let mut texts = StringBuilder::with_capacity(times.len(), times.len() * 20);
    for count in &microseconds(times)? {
        let written = count.and_then(|count| match times.data_type() {
            DataType::Date32 => write_instant(count, false, &mut texts),
            DataType::Timestamp(..) => write_instant(count, true, &mut texts),
            _ => write_interval(count, &mut texts).ok(),
        });
        texts.append_option(written.map(|()| ""));
    }
    done(texts.finish())
}

fn write_instant(count: i64, has_time: bool, out: &mut impl Write) -> Option<()> {
    let at = DateTime::from_timestamp_micros(count)?;
    write!(out, "{:04}-{:02}-{:02}", at.year(), at.month(), at.day()).ok()?;
    if !has_time {
        return Some(());
    }
    write!(out, "T{:02}:{:02}:{:02}", at.hour(), at.minute(), at.second()).ok()?;
    match at.timestamp_subsec_micros() {
        0 => out.write_char('Z').ok(),
        fraction => write!(out, ".{fraction:06}Z").ok(),
    }
}

fn write_interval(count: i64, out: &mut impl Write) -> std::fmt::Result {
    out.write_str(if count < 0 { "-P" } else { "P" })?;
    let (days, rest) = ((count / DAY).abs(), (count % DAY).abs());
    if days > 0 {
        write!(out, "{days}D")?;
        if rest == 0 {
            return Ok(());
        }
    }
    out.write_char('T')?;
    let seconds = rest / SECOND;
    for (number, unit) in [(seconds / 3600, 'H'), (seconds / 60 % 60, 'M')] {
        if number > 0 {
            write!(out, "{number}{unit}")?;
        }
    }
    match (seconds % 60, rest % SECOND) {
        (0, 0) if rest > 0 => Ok(()),
        (seconds, 0) => write!(out, "{seconds}S"),
        (seconds, fraction) => {
            write!(out, "{seconds}.{}S", format!("{fraction:06}").trim_end_matches('0'))
        }
    }
}
