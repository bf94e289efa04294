//! The types that can be decoded, grouped by how their values are read.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Boolean,
    Integer {
        min: i64,
        max: u64,
    },
    Float32,
    Float64,
    Decimal128 {
        precision: u8,
        scale: i8,
    },
    Decimal256 {
        precision: u8,
        scale: i8,
    },
    /// Text or binary.
    Bytes,
    Date,
    Time(TimeUnit),
    Timestamp(TimeUnit),
    Duration(TimeUnit),
    Interval,
    List,
    Map,
    Struct,
}

impl Kind {
    pub fn of(data_type: &DataType) -> Option<Self> {
        let signed = |max: i64| Self::Integer { min: -max - 1, max: max as u64 };
        let unsigned = |max: u64| Self::Integer { min: 0, max };
        Some(match *data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Int8 => signed(i8::MAX.into()),
            DataType::Int16 => signed(i16::MAX.into()),
            DataType::Int32 => signed(i32::MAX.into()),
            DataType::Int64 => signed(i64::MAX),
            DataType::UInt8 => unsigned(u8::MAX.into()),
            DataType::UInt16 => unsigned(u16::MAX.into()),
            DataType::UInt32 => unsigned(u32::MAX.into()),
            DataType::UInt64 => unsigned(u64::MAX),
            DataType::Float32 => Self::Float32,
            DataType::Float64 => Self::Float64,
            DataType::Decimal128(precision, scale) => Self::Decimal128 { precision, scale },
            DataType::Decimal256(precision, scale) => Self::Decimal256 { precision, scale },
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Bytes,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Self::Bytes,
            DataType::Date32 => Self::Date,
            DataType::Time32(unit @ (TimeUnit::Second | TimeUnit::Millisecond))
            | DataType::Time64(unit @ (TimeUnit::Microsecond | TimeUnit::Nanosecond)) => {
                Self::Time(unit)
            }
            DataType::Timestamp(unit, _) => Self::Timestamp(unit),
            DataType::Duration(unit) => Self::Duration(unit),
            DataType::Interval(IntervalUnit::MonthDayNano) => Self::Interval,
            DataType::List(_) | DataType::LargeList(_) => Self::List,
            DataType::Map(_, false) => Self::Map,
            DataType::Struct(_) => Self::Struct,
            _ => return None,
        })
    }

    /// Whether a value is too large for one word, and lies in a column's bytes or children.
    pub fn has_content(self) -> bool {
        matches!(
            self,
            Self::Decimal128 { .. }
                | Self::Decimal256 { .. }
                | Self::Bytes
                | Self::Interval
                | Self::List
                | Self::Map
        )
    }

    /// Whether this is a kind of integer that can hold `value`.
    #[inline(always)]
    pub fn holds_integer(self, value: i64) -> bool {
        matches!(self, Self::Integer { min, max } if value >= min && value.max(0) as u64 <= max)
    }
}

/// Whether values of this type are bytes that need not be text.
pub(crate) fn is_binary(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Binary
            | DataType::LargeBinary
            | DataType::BinaryView
            | DataType::FixedSizeBinary(_)
    )
}

/// The type as a user would have declared it, without its zone or the types inside it.
pub fn sql_name(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Boolean => "BOOLEAN",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::UInt8 => "TINYINT UNSIGNED",
        DataType::UInt16 => "SMALLINT UNSIGNED",
        DataType::UInt32 => "INT UNSIGNED",
        DataType::UInt64 => "BIGINT UNSIGNED",
        DataType::Float32 => "REAL",
        DataType::Float64 => "DOUBLE",
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            return format!("DECIMAL({precision}, {scale})");
        }
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "TEXT",
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "BYTEA",
        DataType::Date32 => "DATE",
        DataType::Time32(_) | DataType::Time64(_) => "TIME",
        DataType::Timestamp(TimeUnit::Second, _) => "TIMESTAMP(0)",
        DataType::Timestamp(TimeUnit::Millisecond, _) => "TIMESTAMP(3)",
        DataType::Timestamp(TimeUnit::Microsecond, _) => "TIMESTAMP(6)",
        DataType::Timestamp(TimeUnit::Nanosecond, _) => "TIMESTAMP",
        DataType::Interval(_) => "INTERVAL",
        DataType::List(_) | DataType::LargeList(_) => "ARRAY",
        DataType::Map(..) => "MAP",
        DataType::Struct(_) => "STRUCT",
        other => return other.to_string(),
    };
    name.to_owned()
}
