//! Dates, times of day and timestamps. The host's time zone and locale play no part.

use arrow::datatypes::TimeUnit;
use chrono::NaiveDate;
use wide::u8x16;

use super::number::{parse_scaled, split_digits, split_sign};
use super::{Conventions, Flaw};
use crate::DateOrder;
use crate::simd::{at_most, window};

pub(crate) const SECONDS_PER_DAY: i64 = 86_400;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Nanoseconds since 1970 in UTC, for any spelling of a timestamp that needs no option to be read.
pub fn parse_timestamp(text: &str) -> Option<i64> {
    parse_moment(text.trim().as_bytes(), None).ok()?.count(TimeUnit::Nanosecond).ok()
}

/// The time since some origin, with a wider range than any one unit has.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    pub seconds: i64,
    pub nanos: u32,
}

impl Moment {
    pub fn from_count(count: i64, unit: TimeUnit) -> Self {
        let split = |per_second: i64| Self {
            seconds: count.div_euclid(per_second),
            nanos: (count.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32,
        };
        match unit {
            TimeUnit::Second => split(1),
            TimeUnit::Millisecond => split(1_000),
            TimeUnit::Microsecond => split(1_000_000),
            TimeUnit::Nanosecond => split(1_000_000_000),
        }
    }

    #[inline(always)]
    pub fn count(self, unit: TimeUnit) -> Result<i64, Flaw> {
        let join = |per_second: u32| {
            let tick = 1_000_000_000 / per_second;
            if !self.nanos.is_multiple_of(tick) {
                return Err(Flaw::LostFraction);
            }
            let count =
                i128::from(self.seconds) * i128::from(per_second) + i128::from(self.nanos / tick);
            i64::try_from(count).map_err(|_| Flaw::OutOfRange)
        };
        match unit {
            TimeUnit::Second => join(1),
            TimeUnit::Millisecond => join(1_000),
            TimeUnit::Microsecond => join(1_000_000),
            TimeUnit::Nanosecond => join(1_000_000_000),
        }
    }
}

/// How many digits of a second's fraction `unit` counts.
pub(crate) fn places(unit: TimeUnit) -> i8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// A timestamp, written out or as a number of `TIMESTAMP_UNIT`s, counted in `unit`.
pub(crate) fn parse_timestamp_in(
    text: &[u8],
    unit: TimeUnit,
    conventions: &Conventions,
) -> Result<i64, Flaw> {
    if let Some(moment) = parse_iso(text) {
        return moment.count(unit);
    }
    match parse_scaled(text, places(unit) - places(conventions.timestamp_unit.unwrap_or(unit))) {
        Err(Flaw::NotANumber) => parse_moment(text, conventions.date_order)?.count(unit),
        _ if conventions.timestamp_unit.is_none() => Err(Flaw::NoTimestampUnit),
        count => count,
    }
}

/// Days since 1970. A time may follow the date only if it is midnight in UTC.
pub(crate) fn parse_date(text: &[u8], order: Option<DateOrder>) -> Result<i64, Flaw> {
    let Moment { seconds, nanos } = parse_moment(text, order)?;
    if nanos != 0 || seconds % SECONDS_PER_DAY != 0 {
        return Err(Flaw::LostTime);
    }
    Ok(seconds / SECONDS_PER_DAY)
}

/// The time since midnight, counted in `unit`.
pub(crate) fn parse_time(text: &[u8], unit: TimeUnit) -> Result<i64, Flaw> {
    let mut rest = Rest(text);
    match rest.time_of_day() {
        Some(time) if rest.0.is_empty() && time.seconds < SECONDS_PER_DAY => time.count(unit),
        _ => Err(Flaw::NotATime),
    }
}

/// A short cut for `YYYY-MM-DD HH:MM:SS`, with any fraction and offset. `None` is no verdict.
#[inline(always)]
pub(crate) fn parse_iso(text: &[u8]) -> Option<Moment> {
    const LAYOUT: u8x16 = u8x16::from_array(*b"0000-00-00 00:00");
    const LIMITS: u8x16 = u8x16::from_array([9, 9, 9, 9, 0, 9, 9, 0, 9, 9, 255, 9, 9, 0, 5, 9]);
    let (head, tail) = text.split_first_chunk::<19>()?;
    let [.., b' ' | b'T', _, _, _, _, _, b':', b'0'..=b'5', b'0'..=b'9'] = head else {
        return None;
    };
    if at_most(u8x16::from_array(window(head, 0)) - LAYOUT, LIMITS).to_bitmask() != 0xFFFF {
        return None;
    }
    let pair = |at: usize| u32::from(head[at] & 0xF) * 10 + u32::from(head[at + 1] & 0xF);
    let days = epoch_days((pair(0) * 100 + pair(2)) as i32, pair(5), pair(8)).ok()?;
    let hour = Some(pair(11)).filter(|&hour| hour < 24)?;
    let mut rest = Rest(tail);
    let nanos = rest.fraction()?;
    let offset = if matches!(rest.0, [] | [b'Z']) { 0 } else { rest.final_offset()? };
    let seconds =
        days * SECONDS_PER_DAY + i64::from(hour * 3600 + pair(14) * 60 + pair(17)) - offset;
    Some(Moment { seconds, nanos })
}

fn parse_moment(text: &[u8], order: Option<DateOrder>) -> Result<Moment, Flaw> {
    let mut rest = Rest(text);
    let midnight = rest.date(order).ok_or(Flaw::NotADate)?;
    let time = if rest.0.is_empty() {
        Moment::default()
    } else {
        rest.time_in_utc().ok_or(Flaw::NotADate)?
    };
    Ok(Moment { seconds: midnight? * SECONDS_PER_DAY + time.seconds, ..time })
}

#[inline(always)]
fn epoch_days(year: i32, month: u32, day: u32) -> Result<i64, Flaw> {
    let date = NaiveDate::from_ymd_opt(year, month, day).ok_or(Flaw::NoSuchDay)?;
    Ok(date.to_epoch_days().into())
}

/// The text that is still to be parsed. Its methods take what they recognise from the front.
struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    /// `None` if no date is written here; an error if one is, but names no single day.
    fn date(&mut self, order: Option<DateOrder>) -> Option<Result<i64, Flaw>> {
        if self.name(&WEEKDAYS).is_some() {
            self.skip(b", ");
        }
        if let Some(month) = self.name(&MONTHS) {
            self.skip(b" .-/");
            let day = self.number(1, 2)?;
            self.skip(b" ,-/");
            return Some(epoch_days(self.number(4, 4)? as i32, month, day));
        }
        let (negative, unsigned) = split_sign(self.0);
        let signed = unsigned.len() < self.0.len();
        if signed || split_digits(unsigned).0.len() == 4 {
            self.0 = unsigned;
            let year = self.number(4, 6)? as i32;
            let separator = self.one_of(b"-/.")?;
            let month = self.number(1, 2).or_else(|| self.name(&MONTHS))?;
            self.one_of(&[separator])?;
            return Some(epoch_days(
                if negative { -year } else { year },
                month,
                self.number(1, 2)?,
            ));
        }
        let first = self.number(1, 2)?;
        let separator = self.one_of(b"-/. ")?;
        self.skip(b" ");
        if let Some(month) = self.name(&MONTHS) {
            self.skip(b" .,-/");
            return Some(epoch_days(self.number(4, 4)? as i32, month, first));
        }
        let second = self.number(1, 2)?;
        self.one_of(&[separator])?;
        let year = self.number(4, 4)? as i32;
        Some(match order {
            Some(DateOrder::Dmy) => epoch_days(year, second, first),
            Some(DateOrder::Mdy) => epoch_days(year, first, second),
            // The countries that write dates with points put the day first.
            None if separator == b'.' => epoch_days(year, second, first),
            // Going by which number exceeds 12 would let one column mix both orders.
            None => Err(Flaw::AmbiguousDate),
        })
    }

    /// All that follows a date, as the time since that date's midnight in UTC.
    fn time_in_utc(&mut self) -> Option<Moment> {
        self.one_of(b"Tt ,")?;
        self.skip(b" ");
        let time = self.time_of_day()?;
        Some(Moment { seconds: time.seconds - self.final_offset()?, ..time })
    }

    fn time_of_day(&mut self) -> Option<Moment> {
        let hour = self.number(1, 2)?;
        self.one_of(b":")?;
        let minute = self.number(2, 2)?;
        let (second, nanos) = match self.one_of(b":") {
            Some(_) => (self.number(2, 2)?, self.fraction()?),
            None => (0, 0),
        };
        self.skip(b" ");
        // Some locales put a narrow no-break space before AM and PM.
        self.word("\u{202F}");
        let hour = match ["am", "pm"].iter().position(|half| self.word(half)) {
            Some(half) if (1..=12).contains(&hour) => hour % 12 + 12 * half as u32,
            Some(_) => return None,
            None => hour,
        };
        let is_leap_second = minute == 59 && second == 60;
        (hour < 24 && minute < 60 && (second < 60 || is_leap_second))
            .then(|| Moment { seconds: (hour * 3600 + minute * 60 + second).into(), nanos })
    }

    /// The nanoseconds of a fraction of a second, if one follows. `None` if it is finer than that.
    #[inline(always)]
    fn fraction(&mut self) -> Option<u32> {
        const PLACE_VALUES: [u32; 9] =
            [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1];
        let [b'.' | b',', b'0'..=b'9', ..] = self.0 else { return Some(0) };
        self.0 = &self.0[1..];
        let mut nanos = 0;
        for place_value in PLACE_VALUES {
            let [digit @ b'0'..=b'9', rest @ ..] = self.0 else { return Some(nanos) };
            nanos += u32::from(digit - b'0') * place_value;
            self.0 = rest;
        }
        self.skip(b"0");
        (!self.0.first().is_some_and(u8::is_ascii_digit)).then_some(nanos)
    }

    /// Seconds ahead of UTC, provided that nothing else is left.
    fn final_offset(&mut self) -> Option<i64> {
        self.skip(b" ");
        let _ = self.word("z") || self.word("utc") || self.word("gmt");
        let Some(sign) = self.one_of(b"+-") else {
            return self.0.is_empty().then_some(0);
        };
        let (hours, minutes) = match self.number(4, 4) {
            Some(both) => (both / 100, both % 100),
            None => (self.number(1, 2)?, self.one_of(b":").map_or(Some(0), |_| self.number(2, 2))?),
        };
        let offset = i64::from(hours * 3600 + minutes * 60);
        (self.0.is_empty() && hours < 24 && minutes < 60).then_some(if sign == b'-' {
            -offset
        } else {
            offset
        })
    }

    fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<u32> {
        let (digits, rest) = split_digits(self.0);
        (min_digits..=max_digits).contains(&digits.len()).then(|| {
            self.0 = rest;
            digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
        })
    }

    /// Which of `names` follows, in full or cut to three or more letters, counting from 1.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let length = self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word @ [_, _, _, ..], rest) = self.0.split_at(length) else { return None };
        let starts = |name: &&str| {
            name.as_bytes().get(..length).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let position = names.iter().position(starts)?;
        self.0 = rest;
        Some(position as u32 + 1)
    }

    fn word(&mut self, word: &str) -> bool {
        let found = self
            .0
            .get(..word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| bytes.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn skip(&mut self, bytes: &[u8]) {
        while self.one_of(bytes).is_some() {}
    }
}
