//! Lengths of time, in ISO 8601 (`P1DT2H`) or in words (`1 day 2 hours`).

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::{IntervalMonthDayNano, TimeUnit};

use super::Flaw;
use super::number::parse_scaled;
use super::time::{Moment, SECONDS_PER_DAY, places};

pub(crate) fn parse_interval(text: &[u8]) -> Result<IntervalMonthDayNano, Flaw> {
    let text = str::from_utf8(text).map_err(|_| Flaw::NotAnInterval)?;
    // Arrow would take a number without a unit for months.
    if !text.ends_with(|c: char| c.is_ascii_alphabetic()) {
        return Err(Flaw::NotAnInterval);
    }
    let words = iso_to_words(text);
    parse_interval_month_day_nano(words.as_deref().map_or(text, str::trim_end))
        .map_err(|_| Flaw::NotAnInterval)
}

/// A fixed length of time, counted in `unit`. A day is 24 hours; a month has no fixed length.
pub(crate) fn parse_duration(text: &[u8], unit: TimeUnit) -> Result<i64, Flaw> {
    // Durations are written as seconds alone, of which an interval holds only 292 years.
    let (sign, unsigned) = text.strip_prefix(b"-").map_or((1, text), |unsigned| (-1, unsigned));
    if let [b'P', b'T', seconds @ .., b'S'] = unsigned
        && seconds.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.')
        && let Ok(count) = parse_scaled::<i128>(seconds, places(unit))
    {
        return i64::try_from(sign * count).map_err(|_| Flaw::OutOfRange);
    }
    let interval = parse_interval(text)?;
    if interval.months != 0 {
        return Err(Flaw::WrongKind);
    }
    let part_day = Moment::from_count(interval.nanoseconds, TimeUnit::Nanosecond);
    let seconds = part_day.seconds + i64::from(interval.days) * SECONDS_PER_DAY;
    Moment { seconds, ..part_day }.count(unit)
}

fn iso_to_words(text: &str) -> Option<String> {
    let (sign, text) = text.strip_prefix('-').map_or(("", text), |unsigned| ("-", unsigned));
    let mut words = String::new();
    let mut in_time = false;
    for part in text.strip_prefix('P')?.split_inclusive(|c: char| c.is_ascii_alphabetic()) {
        let unit = match (part.split_at_checked(part.len() - 1)?, in_time) {
            (("", "T"), false) => {
                in_time = true;
                continue;
            }
            ((_, "Y"), false) => "years",
            ((_, "M"), false) => "months",
            ((_, "W"), false) => "weeks",
            ((_, "D"), false) => "days",
            ((_, "H"), true) => "hours",
            ((_, "M"), true) => "minutes",
            ((_, "S"), true) => "seconds",
            _ => return None,
        };
        words.extend([sign, &part[..part.len() - 1], " ", unit, " "]);
    }
    (!words.is_empty()).then_some(words)
}
