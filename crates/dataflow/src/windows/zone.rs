//! Days in a time zone. A *wall time* is what the zone's clocks show, counted like an instant.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::TimestampSecondType;
use datafusion::arrow::temporal_conversions::as_datetime_with_timezone;
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;

const SECOND: i64 = 1_000_000_000;
pub(super) const DAY: i64 = 86_400 * SECOND;

/// Zones are compared by name.
#[derive(Debug, Clone, Copy)]
pub(super) struct Zone(Tz);

impl Zone {
    pub(super) fn named(name: &str) -> Result<Self> {
        name.parse().map(Self).map_err(|_| {
            plan_datafusion_err!(
                "'{name}' is not a time zone; write one such as 'Europe/Berlin' (case matters) or '+05:30'"
            )
        })
    }

    /// How far the clocks are ahead of UTC at `time`.
    fn lead(self, time: i64) -> i64 {
        let seconds = time.div_euclid(SECOND);
        let local = as_datetime_with_timezone::<TimestampSecondType>(seconds, self.0);
        local.map_or(0, |local| (local.naive_local().and_utc().timestamp() - seconds) * SECOND)
    }

    /// The first instant at which the clocks show `wall` or later. That is the earlier instant of
    /// a time that is repeated, and the end of the jump for one that is skipped.
    pub(super) fn instant(self, wall: i64) -> i64 {
        let (before, after) = (self.lead(wall - DAY), self.lead(wall + DAY));
        let has_come = |time: i64| time + self.lead(time) >= wall;
        let (mut early, mut late) = (wall - before.max(after), wall - before.min(after));
        if has_come(early) {
            return early;
        }
        while late - early > 1 {
            let middle = early.midpoint(late);
            *(if has_come(middle) { &mut late } else { &mut early }) = middle;
        }
        late
    }

    /// The wall time that starts the day of `time`, if days start `offset` after midnight. A day
    /// that has started goes on even if the clocks are set back to the day before.
    pub(super) fn day(self, time: i64, offset: i64) -> i64 {
        let wall = time + self.lead(time);
        let day = wall - (wall - offset).rem_euclid(DAY);
        if self.instant(day + DAY) <= time { day + DAY } else { day }
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Zone {}

impl PartialOrd for Zone {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.to_string().partial_cmp(&other.to_string())
    }
}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_string().hash(state);
    }
}
