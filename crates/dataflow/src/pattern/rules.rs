//! What a `MATCH_RECOGNIZE` looks for.

use std::fmt;
use std::time::Duration;

use datafusion::common::plan_err;
use datafusion::error::Result;

/// The most terms that a pattern may have, with `A{3}` written out as `A A A`.
const MAX_TERMS: u64 = 1000;

/// A regular expression over rows.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// One row that meets a variable's condition.
    Row {
        /// An index of [`Rules::variables`].
        variable: usize,
        /// Whether `ALL ROWS PER MATCH` leaves the row out.
        is_excluded: bool,
    },
    /// Each in turn.
    Sequence(Vec<Pattern>),
    /// Any one, and for choice the earliest.
    Choice(Vec<Pattern>),
    /// A pattern, for choice as often as it can be.
    Repeat {
        /// What is repeated.
        pattern: Box<Pattern>,
        /// The fewest times.
        least: u32,
        /// The most times, if there is a limit.
        most: Option<u32>,
    },
}

impl Pattern {
    fn terms(&self) -> u64 {
        match self {
            Self::Row { .. } => 1,
            Self::Sequence(parts) | Self::Choice(parts) => {
                parts.iter().map(Self::terms).fold(0, u64::saturating_add)
            }
            Self::Repeat { pattern, least, most } => {
                pattern.terms().saturating_mul(most.unwrap_or(*least).max(1).into())
            }
        }
    }

    fn show(&self, names: &[String]) -> String {
        let join = |parts: &[Self], by| {
            parts.iter().map(|part| part.show(names)).collect::<Vec<_>>().join(by)
        };
        match self {
            Self::Row { variable, is_excluded: false } => names[*variable].clone(),
            Self::Row { variable, is_excluded: true } => format!("{{- {} -}}", names[*variable]),
            Self::Sequence(parts) => join(parts, " "),
            Self::Choice(parts) => format!("({})", join(parts, " | ")),
            Self::Repeat { pattern, least, most } => {
                let quantifier = match (least, most) {
                    (0, None) => "*".to_owned(),
                    (1, None) => "+".to_owned(),
                    (0, Some(1)) => "?".to_owned(),
                    (_, None) => format!("{{{least},}}"),
                    (_, Some(most)) => format!("{{{least},{most}}}"),
                };
                pattern.show(names) + &quantifier
            }
        }
    }
}

/// A pattern, and which of its matches count.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Rules {
    /// The names of the pattern's variables. There are fewer than 64.
    pub variables: Vec<String>,
    /// `PATTERN`.
    pub pattern: Pattern,
    /// `ALL ROWS PER MATCH`.
    pub gives_all_rows: bool,
    /// `AFTER MATCH SKIP TO NEXT ROW`.
    pub overlaps: bool,
    /// `WITHIN`, in nanoseconds.
    pub within: Option<i64>,
}

impl Rules {
    pub(crate) fn check(&self) -> Result<()> {
        if self.pattern.terms() > MAX_TERMS {
            return plan_err!(
                "PATTERN has over {MAX_TERMS} terms once its quantifiers are written out; \
                 use + or *, and count the rows in MEASURES"
            );
        }
        match self.within {
            Some(..=0) => plan_err!("WITHIN must be longer than zero"),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "pattern={}", self.pattern.show(&self.variables))?;
        if let Some(within) = self.within {
            write!(f, ", within={:?}", Duration::from_nanos(within.unsigned_abs()))?;
        }
        let flags = [(self.gives_all_rows, "all rows"), (self.overlaps, "skip to next row")];
        flags.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, flag)| write!(f, ", {flag}"))
    }
}
