//! The arithmetic of tumbling and hopping windows, used both to assign rows and to close windows.

use std::fmt;
use std::time::Duration;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::common::{exec_datafusion_err, exec_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr::PhysicalExprRef;

use crate::arrays::{evaluate, nanoseconds};

pub(crate) const MILLISECOND: i64 = 1_000_000;
const LONGEST: Duration = Duration::from_secs(50 * 366 * 86_400);

/// The windows `[k * slide + offset, k * slide + offset + size)`, in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub struct Windows {
    pub(crate) slide: i64,
    pub(crate) size: i64,
    pub(crate) offset: i64,
}

impl Windows {
    /// Checks a window's arguments.
    pub fn try_new(slide: Duration, size: Duration, offset: Duration) -> Result<Self> {
        length("size", size)?;
        length("slide", slide)?;
        if !offset.is_zero() {
            length("offset", offset)?;
        }
        if size < slide {
            return plan_err!(
                "a window's size ({size:?}) is below its slide ({slide:?}), so some rows would be \
                 in no window; the slide comes first, then the size"
            );
        }
        let [slide, size, offset] = [slide, size, offset].map(|value| value.as_nanos() as i64);
        Ok(Self { slide, size, offset: offset % slide })
    }

    /// The length of each window.
    pub fn size(&self) -> Duration {
        Duration::from_nanos(self.size as u64)
    }

    /// Tumbling windows that start where these do.
    pub(crate) fn starts(&self) -> Self {
        Self { size: self.slide, ..*self }
    }

    /// The most windows that hold one row.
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
        (i64::MIN + 2 * self.size..=i64::MAX - 2 * self.size).contains(&time)
    }

    /// The start of the slice of length `step` that holds `time`, which must be covered.
    pub(crate) fn floor(&self, time: i64, step: i64) -> i64 {
        time - (time - self.offset).rem_euclid(step)
    }

    /// The start of the first window that ends after `time`: the first that holds a row of that
    /// time, and the first that a watermark of that time leaves open.
    pub(crate) fn first_start(&self, time: i64) -> i64 {
        match self.covers(time) {
            true => self.floor(time - self.size + self.slide, self.slide),
            false if time < 0 => i64::MIN,
            false => i64::MAX,
        }
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = |nanos: i64| Duration::from_nanos(nanos as u64);
        write!(f, "size={:?}", length(self.size))?;
        if self.slide != self.size {
            write!(f, ", slide={:?}", length(self.slide))?;
        }
        if self.offset != 0 {
            write!(f, ", offset={:?}", length(self.offset))?;
        }
        Ok(())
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
