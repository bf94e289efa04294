//! How single values convert.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{IntervalUnit, TimeUnit};
use freshetdb_formats::{DecodeOptions, parse_timestamp};

use crate::support::{TIMESTAMP, assert_mentions, decode_with, rows, schema};

/// Each case is a JSON value, and how it is displayed or, after `!`, part of the error.
#[track_caller]
fn check_with(data_type: DataType, timestamp_unit: Option<TimeUnit>, cases: &[(&str, &str)]) {
    let (schema, options) =
        (schema(&[("v", data_type)]), DecodeOptions { timestamp_unit, strict: false });
    for (json, expected) in cases {
        let decoded = decode_with(&schema, &options, &[format!("{{\"v\":{json}}}")]);
        match (expected.strip_prefix('!'), decoded.errors.first()) {
            (Some(cause), Some(error)) => {
                assert_mentions(&error.cause, &["field \"v\"", json, cause])
            }
            (_, error) => assert_eq!(rows(&decoded.batch), [*expected], "{json}: {error:?}"),
        }
    }
}

#[track_caller]
fn check(data_type: DataType, cases: &[(&str, &str)]) {
    check_with(data_type, None, cases);
}

#[test]
fn integers_are_exact() {
    check(
        Int64,
        &[
            ("9007199254740993", "9007199254740993"),
            ("9223372036854775807", "9223372036854775807"),
            ("-9223372036854775808", "-9223372036854775808"),
            ("9223372036854775808", "!out of range"),
            ("9007199254740993.0", "9007199254740993"),
            ("1e3", "1000"),
            ("1200e-2", "12"),
            ("0e99999999999999999999", "0"),
            ("1e99999999999999999999", "!out of range"),
            ("1.5", "!fraction"),
            (r#"" +007 ""#, "7"),
            (r#""1,234""#, "!not a number"),
            (r#""""#, "!not a number"),
            ("true", "!not a number"),
            ("[1]", "!different kind"),
        ],
    );
    check(Int8, &[("-128", "-128"), ("128", "!TINYINT"), ("-129", "!out of range")]);
    check(UInt16, &[("65535", "65535"), ("-1", "!out of range"), ("-0", "0")]);
    check(
        UInt64,
        &[
            ("18446744073709551615", "18446744073709551615"),
            ("18446744073709551616", "!out of range"),
        ],
    );
}

#[test]
fn decimals_are_exact() {
    check(
        Decimal128(5, 2),
        &[
            ("-999.99", "-999.99"),
            ("1.500", "1.50"),
            ("15e-1", "1.50"),
            ("1000", "!out of range"),
            ("0.001", "!fraction"),
        ],
    );
    let long = "1234567890123456789012345678901234567890123456789.0123456789";
    check(Decimal256(60, 10), &[(long, long), ("1e50", "!out of range")]);
}

#[test]
fn floats_overflow_only_when_told_to() {
    check(
        Float64,
        &[
            ("0.1", "0.1"),
            (r#""-Infinity""#, "-inf"),
            (r#""NaN""#, "NaN"),
            ("1e999", "!out of range"),
        ],
    );
    check(Float32, &[("-2.5", "-2.5"), ("1e39", "!out of range")]);
}

#[test]
fn booleans_take_the_usual_spellings() {
    check(
        Boolean,
        &[("true", "true"), (r#""No""#, "false"), ("1", "true"), ("2", "!true or false")],
    );
}

#[test]
fn text_takes_any_value() {
    for text in [Utf8, LargeUtf8, Utf8View] {
        check(
            text,
            &[
                (r#"" a\"\\\/\n\u00e9\ud83d\ude00""#, " a\"\\/\né😀"),
                ("1.50", "1.50"),
                ("false", "false"),
                (r#"{"a": [1, null]}"#, r#"{"a": [1, null]}"#),
                ("null", "NULL"),
            ],
        );
    }
    check(Binary, &[(r#""ab""#, "6162"), (r#"{"base64":"/wA="}"#, "ff00"), ("12", "!base64")]);
}

#[test]
fn timestamps_become_utc() {
    let expected = "2013-01-31T17:15:00";
    for text in [
        "2013-01-31 17:15:00",
        "2013-01-31T17:15:00.000000000000Z",
        "2013-02-01T01:15:00+08:00",
        "2013-01-31 11:45:00 -0530",
        "2013-01-31t18:15+01",
        "2013-01-31 17:15:00 UTC",
        "2013/1/31 17:15",
        "31.01.2013 17:15",
        "2013/1/31 5:15:00 pm",
        "31-Jan-2013 17:15",
        "Jan 31 2013 5:15 PM",
        "January 31, 2013, 5:15\u{202F}PM",
        "Thu, 31 Jan 2013 17:15:00 GMT",
    ] {
        check(TIMESTAMP, &[(&format!("\"{text}\""), expected)]);
        assert_eq!(parse_timestamp(text), Some(1_359_652_500_000_000_000), "{text}");
    }
    check(
        TIMESTAMP,
        &[
            (r#""1969-12-31 23:59:59.999999999""#, "1969-12-31T23:59:59.999999999"),
            (r#""2013-01-31""#, "2013-01-31T00:00:00"),
            (r#""2013-01-31 12:05 AM""#, "2013-01-31T00:05:00"),
            (r#""2016-12-31 23:59:60""#, "2017-01-01T00:00:00"),
            (r#""01/02/2024""#, "!DATE_ORDER"),
            (r#""01/02/24""#, "!expected a date"),
            (r#""2023-02-29 00:00:00""#, "!no such day"),
            (r#""2013-01-31 24:00:00""#, "!expected a date"),
            (r#""2013-01-31 17:15:00 EST""#, "!expected a date"),
            (r#""2263-01-01 00:00:00""#, "!out of range"),
        ],
    );
    check(
        Timestamp(TimeUnit::Millisecond, Some("+02:00".into())),
        &[
            (r#""2013-01-31 17:15:00.25""#, "2013-01-31T19:15:00.250+02:00"),
            (r#""2013-01-31 17:15:00.0001""#, "!fraction"),
        ],
    );
}

#[test]
fn the_unit_of_a_numeric_timestamp_is_never_guessed() {
    check(TIMESTAMP, &[("1700000000", "!TIMESTAMP_UNIT"), (r#""1700000000""#, "!TIMESTAMP_UNIT")]);
    check_with(
        TIMESTAMP,
        Some(TimeUnit::Second),
        &[
            ("1700000000.123456789", "2023-11-14T22:13:20.123456789"),
            ("-1", "1969-12-31T23:59:59"),
            ("1700000000000", "!out of range"),
            (r#""2013-01-31""#, "2013-01-31T00:00:00"),
        ],
    );
    check_with(
        Timestamp(TimeUnit::Second, None),
        Some(TimeUnit::Millisecond),
        &[("2000", "1970-01-01T00:00:02"), ("2001", "!fraction")],
    );
}

#[test]
fn dates_times_and_intervals() {
    check(
        Date32,
        &[
            (r#""1969-12-31""#, "1969-12-31"),
            (r#""2013-01-31 00:00:00""#, "2013-01-31"),
            (r#""2013-01-31 00:00:01""#, "!time of day"),
            ("41305", "!expected a date"),
        ],
    );
    check(
        Time64(TimeUnit::Nanosecond),
        &[(r#""5:15:00.5 PM""#, "17:15:00.500"), (r#""25:00""#, "!a time")],
    );
    check(Time32(TimeUnit::Second), &[(r#""00:01""#, "00:01:00")]);
    check(
        Interval(IntervalUnit::MonthDayNano),
        &[
            (r#""P1Y2M3DT4M""#, "14 mons 3 days 4 mins"),
            (r#""90 minutes""#, "1 hours 30 mins"),
            ("5", "!length of time"),
        ],
    );
    check(
        Duration(TimeUnit::Millisecond),
        &[(r#""-PT1.5S""#, "-PT1.5S"), (r#""1 month""#, "!different kind")],
    );
}
