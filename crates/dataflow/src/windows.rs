//! The arithmetic of tumbling, hopping and cumulating windows, used both to assign rows and to
//! close windows.
//!
//! A window goes by its *name*, a time that no other window has, and that lies a fixed time before
//! its end. For *regular* windows, which all have one length, that is the start. For those that
//! cumulate or follow a time zone it is the last millisecond.

mod zone;

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::common::{exec_datafusion_err, exec_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr::PhysicalExprRef;

use crate::arrays::{evaluate, nanoseconds};
use zone::{DAY, Zone};

pub(crate) const MILLISECOND: i64 = 1_000_000;
const LONGEST: Duration = Duration::from_secs(50 * 366 * 86_400);

/// The windows `[k * slide + offset, k * slide + offset + size)`, in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub struct Windows {
    pub(crate) slide: i64,
    pub(crate) size: i64,
    pub(crate) offset: i64,
    /// Whether each window is cut off at the start of the *period*, of length `size`, that it ends in.
    pub(crate) cumulates: bool,
    /// Where whole days are counted by the clocks.
    zone: Option<Zone>,
}

impl Windows {
    /// Windows of length `size` that start every `slide`.
    pub fn hopping(slide: Duration, size: Duration) -> Result<Self> {
        let nanos = (length("size", size)?, length("slide", slide)?);
        if size < slide {
            return plan_err!(
                "a window's size ({size:?}) is below its slide ({slide:?}), so some rows would be \
                 in no window; the slide comes first, then the size"
            );
        }
        Ok(Self { slide: nanos.1, size: nanos.0, offset: 0, cumulates: false, zone: None })
    }

    /// Windows that start every `size`, and end after each `step` up to that size.
    pub fn cumulating(step: Duration, size: Duration) -> Result<Self> {
        if length("size", size)? % length("step", step)? != 0 {
            return plan_err!(
                "the size of CUMULATE ({size:?}) must be a multiple of its step ({step:?}); the \
                 step comes first, then the size"
            );
        }
        Ok(Self { cumulates: step < size, ..Self::hopping(step, size)? })
    }

    /// Moves the windows by `nanos`, which may be negative.
    pub fn with_offset(self, nanos: i64) -> Result<Self> {
        if nanos != 0 {
            length("offset", Duration::from_nanos(nanos.unsigned_abs()))?;
        }
        let period = if self.cumulates { self.size } else { self.slide };
        Ok(Self { offset: nanos.rem_euclid(period), ..self })
    }

    /// Counts days from midnight in the zone with this name.
    pub fn in_zone(self, name: &str) -> Result<Self> {
        let zone = Some(Zone::named(name)?);
        if self.size % DAY != 0 {
            return plan_err!(
                "with a time zone, a window's size must be whole days; give a shorter window an offset"
            );
        }
        match (self.slide % DAY, self.cumulates) {
            (0, _) => Ok(Self { zone, ..self }),
            (_, true) if DAY % self.slide == 0 => Ok(Self { zone, ..self }),
            (_, true) => plan_err!(
                "with a time zone, the step of CUMULATE must be whole days, or divide a day"
            ),
            (_, false) => plan_err!("with a time zone, the slide of HOP must be whole days"),
        }
    }

    pub(crate) fn has_zone(&self) -> bool {
        self.zone.is_some()
    }

    pub(crate) fn zone_name(&self) -> Option<String> {
        self.zone.map(|zone| zone.to_string())
    }

    /// Whether all windows have one length, and so are named by their start.
    pub fn is_regular(&self) -> bool {
        !self.cumulates && self.zone.is_none()
    }

    /// The nanoseconds from a window's name to its end.
    pub fn reach(&self) -> i64 {
        if self.is_regular() { self.size } else { MILLISECOND }
    }

    /// Tumbling windows that include one with each of these windows' names.
    pub(crate) fn names(&self) -> Self {
        let (slide, offset) =
            if self.is_regular() { (self.slide, self.offset) } else { (MILLISECOND, 0) };
        Self { slide, size: slide, offset, cumulates: false, zone: None }
    }

    /// The most windows that hold one row, on days of 24 hours.
    pub(crate) fn overlap(&self) -> i64 {
        (self.size + self.slide - 1) / self.slide
    }

    /// The length of a pane: the longest slice of time that no window boundary cuts.
    pub(crate) fn pane(&self) -> i64 {
        let (mut a, mut b) = (self.size, self.slide);
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    }

    /// Whether every window around `time` has bounds that fit a timestamp.
    pub(crate) fn covers(&self, time: i64) -> bool {
        let margin = if self.is_regular() { 2 * self.size } else { 3 * self.size + 8 * DAY };
        (i64::MIN + margin..=i64::MAX - margin).contains(&time)
    }

    /// The start of the slice of length `step` that holds `time`, whatever the zone.
    pub(crate) fn floor(&self, time: i64, step: i64) -> i64 {
        time - (time - self.offset).rem_euclid(step)
    }

    /// The slice of length `step` that holds `time`, which must be covered. In a zone, slices
    /// shorter than a day count from its start, and the last is cut off at its end.
    pub(crate) fn slice(&self, time: i64, step: i64) -> Range<i64> {
        let Some(zone) = self.zone else {
            let start = self.floor(time, step);
            return start..start + step;
        };
        let day = zone.day(time, self.offset);
        if step >= DAY {
            let start = self.floor(day, step);
            return zone.instant(start)..zone.instant(start + step);
        }
        let start = time - (time - zone.instant(day)) % step;
        start..zone.instant(day + DAY).min(start + step)
    }

    /// The start of the first window that holds `time`, whatever the zone.
    fn first_start(&self, time: i64) -> i64 {
        self.floor(time - self.size + self.slide, self.slide)
    }

    /// The wall time that starts the first hopping window that holds `time`. Where the zone skipped
    /// a whole day, two windows would share a start, and the earlier is left out.
    fn first_day(&self, zone: Zone, time: i64) -> i64 {
        let start = self.first_start(zone.day(time, self.offset));
        if zone.instant(start) == zone.instant(start + self.slide) {
            start + self.slide
        } else {
            start
        }
    }

    /// The name of the first window that holds `time`, which must be covered.
    pub(crate) fn first_holding(&self, time: i64) -> i64 {
        match self.zone {
            _ if self.cumulates => self.slice(time, self.slide).end - MILLISECOND,
            Some(zone) => zone.instant(self.first_day(zone, time) + self.size) - MILLISECOND,
            None => self.first_start(time),
        }
    }

    /// The name of the first window that `watermark` leaves open.
    pub(crate) fn first_open(&self, watermark: i64) -> i64 {
        match self.covers(watermark) {
            true => self.first_holding(watermark),
            false if watermark < 0 => i64::MIN,
            false => i64::MAX,
        }
    }

    /// The names of the windows that hold `time`, which must be covered.
    pub(crate) fn holding(&self, time: i64) -> impl Iterator<Item = i64> {
        std::iter::successors(Some(self.first_holding(time)), |&name| Some(self.next(name)))
            .take_while(move |&name| self.start(name) <= time)
    }

    /// The name of the window after the one named `name`.
    pub(crate) fn next(&self, name: i64) -> i64 {
        if self.is_regular() { name + self.slide } else { self.first_holding(self.end(name)) }
    }

    /// The start of the window named `name`. The two ends of time stay where they are.
    pub(crate) fn start(&self, name: i64) -> i64 {
        match self.zone {
            _ if matches!(name, i64::MIN | i64::MAX) => name,
            _ if self.cumulates => self.slice(name, self.size).start,
            Some(zone) => zone.instant(self.first_day(zone, name)),
            None => name,
        }
    }

    pub(crate) fn end(&self, name: i64) -> i64 {
        name + self.reach()
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = |nanos: i64| Duration::from_nanos(nanos as u64);
        write!(f, "size={:?}", length(self.size))?;
        if self.slide != self.size {
            let name = if self.cumulates { "step" } else { "slide" };
            write!(f, ", {name}={:?}", length(self.slide))?;
        }
        if self.offset != 0 {
            write!(f, ", offset={:?}", length(self.offset))?;
        }
        self.zone.map_or(Ok(()), |zone| write!(f, ", zone={zone}"))
    }
}

/// Checks the length that a window calls `name`, and returns it in nanoseconds.
pub(crate) fn length(name: &str, value: Duration) -> Result<i64> {
    if value.is_zero() {
        return plan_err!("a window's {name} must be above zero");
    }
    if value > LONGEST {
        return plan_err!("a window's {name} must be at most 50 years");
    }
    if !value.as_nanos().is_multiple_of(MILLISECOND as u128) {
        return plan_err!("a window's {name} must be a whole number of milliseconds");
    }
    Ok(value.as_nanos() as i64)
}

/// The times by which rows are put into windows, in nanoseconds.
pub(crate) fn event_times(time: &PhysicalExprRef, rows: &RecordBatch) -> Result<ScalarBuffer<i64>> {
    let times = nanoseconds(&evaluate(time, rows)?)?;
    if times.null_count() > 0 {
        return exec_err!(
            "the event time is NULL, so the row is in no window; a WHERE clause can leave such rows out"
        );
    }
    Ok(times.values().clone())
}

/// The error for a row whose window has a bound that does not fit a timestamp.
pub(crate) fn out_of_range(time: i64) -> DataFusionError {
    exec_datafusion_err!(
        "the event time {} is too near the end of the range of timestamps for this window",
        show_time(time)
    )
}

/// Moves a watermark. The two ends of time, "nothing seen" and "input ended", stay where they are.
pub(crate) fn shift_watermark(watermark: i64, by: i64) -> i64 {
    match watermark {
        i64::MIN | i64::MAX => watermark,
        _ => watermark.saturating_add(by).min(i64::MAX - 1),
    }
}

/// A time as ISO 8601 text, for messages.
pub(crate) fn show_time(nanos: i64) -> String {
    let time = datafusion::arrow::temporal_conversions::timestamp_ns_to_datetime(nanos);
    time.map_or_else(|| nanos.to_string(), |time| format!("{time:?}"))
}
