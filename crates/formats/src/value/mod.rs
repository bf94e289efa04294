//! Text to single values. Every format converts through these functions.

pub(crate) mod grouping;
pub(crate) mod interval;
pub(crate) mod number;
pub(crate) mod time;

use arrow::datatypes::TimeUnit;

use self::grouping::DecimalMark;
pub use self::time::parse_timestamp;
use crate::{DateOrder, DecodeOptions};

/// Everything that settles how an input is read, beyond its syntax.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conventions {
    pub strict: bool,
    pub timestamp_unit: Option<TimeUnit>,
    pub date_order: Option<DateOrder>,
    /// `None` allows plain numbers only, with a point and no thousands separators.
    pub decimal_mark: Option<DecimalMark>,
}

impl Conventions {
    pub fn new(options: &DecodeOptions, date_order: Option<DateOrder>) -> Self {
        Self {
            strict: options.strict,
            timestamp_unit: options.timestamp_unit,
            date_order,
            decimal_mark: None,
        }
    }
}

/// Why a value does not fit its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("it is not a number")]
    NotANumber,
    #[error("it is out of range")]
    OutOfRange,
    #[error("part of its fraction would be lost")]
    LostFraction,
    #[error("its separator could mark thousands or a fraction; set DECIMAL_SEPARATOR = '.' or ','")]
    AmbiguousNumber,
    #[error("it is written with a decimal comma; set DECIMAL_SEPARATOR = ','")]
    DecimalComma,
    #[error("it is written with a decimal point, but DECIMAL_SEPARATOR is ','")]
    DecimalPoint,
    #[error("expected true or false, yes or no, or 1 or 0")]
    NotABoolean,
    #[error("expected a date such as 2024-01-31, or one with a time such as 2024-01-31 17:15:00")]
    NotADate,
    #[error("the calendar has no such day")]
    NoSuchDay,
    #[error(
        "a date that ends with the year can have its day first or second; write it as YYYY-MM-DD, or set DATE_ORDER = dmy or mdy in COPY or a read of a raw topic"
    )]
    AmbiguousDate,
    #[error("its time of day would be lost")]
    LostTime,
    #[error("a number needs TIMESTAMP_UNIT = s, ms, us or ns to be read as a time since 1970")]
    NoTimestampUnit,
    #[error("expected a time such as 17:15:00")]
    NotATime,
    #[error("expected a length of time such as PT1H30M or 90 minutes")]
    NotAnInterval,
    #[error("expected a string, or {{\"base64\": \"...\"}}")]
    NotBinary,
    #[error("it is a different kind of value")]
    WrongKind,
}

pub(crate) fn parse_boolean(text: &[u8]) -> Result<bool, Flaw> {
    let any_of =
        |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    if any_of(["true", "1", "t", "yes", "y", "on"]) {
        Ok(true)
    } else if any_of(["false", "0", "f", "no", "n", "off"]) {
        Ok(false)
    } else {
        Err(Flaw::NotABoolean)
    }
}
