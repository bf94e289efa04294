//! Column types and their values, which come from few enough for ties to be common.

use super::random::Random;

/// A family of SQL types that can be compared with each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Integer,
    /// Small multiples of a quarter, whose sums are exact in any order.
    Quarter,
    /// Any other `DOUBLE`. It is compared and grouped, but never aggregated.
    Float,
    Decimal,
    Text,
    Boolean,
    Date,
    Timestamp,
    Binary,
}

use Type::*;

/// Integers come up most, so that two relations usually have something to be joined on.
pub const TYPES: [Type; 12] = [
    Integer, Integer, Integer, Quarter, Float, Decimal, Text, Text, Boolean, Date, Timestamp,
    Binary,
];

impl Type {
    /// The widest type of the family.
    pub fn name(self) -> &'static str {
        match self {
            Integer => "BIGINT",
            Quarter | Float => "DOUBLE",
            Decimal => "DECIMAL(18, 2)",
            Text => "TEXT",
            Boolean => "BOOLEAN",
            Date => "DATE",
            Timestamp => "TIMESTAMP",
            Binary => "BYTEA",
        }
    }

    /// An ordinary value, for a query.
    pub fn literal(self, random: &Random) -> String {
        let value = self.ordinary(random, 1);
        match self {
            Integer | Quarter | Text | Boolean | Binary => value,
            _ => format!("CAST({value} AS {})", self.name()),
        }
    }

    /// `spread` multiplies the number of different integers.
    fn ordinary(self, random: &Random, spread: i64) -> String {
        let choices: &[&str] = match self {
            Integer => return random.among(-1..=3 * spread).to_string(),
            Quarter => &["0.0", "0.25", "1.0", "-1.5", "2.0", "1000.75"],
            Float => &["0.0", "0.1", "1.0", "-2.7", "1e10"],
            Decimal => &["'0'", "'0.01'", "'1.00'", "'-1.25'", "'19.99'"],
            Text => &["''", "'a'", "'A'", "'ab'", "'b'", "'longer than twelve bytes'"],
            Boolean => &["TRUE", "FALSE"],
            Date => &["'1969-12-31'", "'1970-01-01'", "'2024-02-29'", "'2025-01-01'"],
            Timestamp => &[
                "'1969-12-31T23:59:59.5'",
                "'1970-01-01T00:00:00'",
                "'2025-01-01T00:00:00'",
                "'2025-01-01T00:00:00.001'",
            ],
            Binary => &["X''", "X'00'", "X'61'", "X'6100'", "X'ff'"],
        };
        random.pick(choices).to_owned()
    }
}

/// A column of a topic or table.
#[derive(Debug, Clone)]
pub struct Column {
    pub family: Type,
    pub declared: &'static str,
    pub is_nullable: bool,
}

/// Which values a history draws on.
#[derive(Debug, Clone, Copy)]
pub struct Domain {
    pub has_extremes: bool,
    pub spread: i64,
}

impl Column {
    pub fn new(random: &Random, family: Type) -> Self {
        let declared = match family {
            Integer => random.pick(&["BIGINT", "BIGINT", "INT", "SMALLINT"]),
            Decimal => random.pick(&["DECIMAL(18, 2)", "DECIMAL(6, 3)"]),
            Timestamp => random.pick(&["TIMESTAMP", "TIMESTAMP", "TIMESTAMP(3)"]),
            _ => family.name(),
        };
        Self { family, declared, is_nullable: random.percent(85) }
    }

    /// A cell of `VALUES`.
    pub fn value(&self, random: &Random, domain: Domain) -> String {
        if self.is_nullable && random.percent(15) {
            return "NULL".into();
        }
        let extremes: &[&str] = match (self.family, self.declared) {
            _ if !domain.has_extremes || random.percent(70) => &[],
            (_, "BIGINT") => &["9223372036854775807", "-9223372036854775808", "9007199254740993"],
            (_, "INT") => &["2147483647", "-2147483648"],
            (_, "SMALLINT") => &["32767", "-32768"],
            (_, "DECIMAL(18, 2)") => &["'9999999999999999.99'", "'-9999999999999999.99'"],
            (_, "DECIMAL(6, 3)") => &["'999.999'", "'-999.999'"],
            (_, "TIMESTAMP") => &["'1678-01-01T00:00:00'", "'2261-12-31T23:59:59.999999999'"],
            (Float, _) => &["'NaN'", "'inf'", "'-inf'", "1.7976931348623157e308", "5e-324"],
            (Text, _) => &["' '", "'é'", "'𝄞'", "'it''s \"q\" \\'", "'null'"],
            (Date, _) => &["'0001-01-01'", "'9999-12-31'"],
            _ => &[],
        };
        match extremes {
            [] => self.family.ordinary(random, domain.spread),
            _ => random.pick(extremes).to_owned(),
        }
    }
}
