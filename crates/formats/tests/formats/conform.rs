//! Fitting Arrow batches to a schema.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Int8Type, TimeUnit};
use freshetdb_formats::{DecodeOptions, conform};

use crate::support::{TIMESTAMP, assert_mentions, decode, rows, schema, struct_of};

/// Each row as displayed or, if it is expected to fail, `!` and part of the cause.
#[track_caller]
fn check_with(
    array: impl Array + 'static,
    target: (&str, DataType),
    options: &DecodeOptions,
    expected: &[&str],
) {
    let batch = RecordBatch::try_from_iter([("V", Arc::new(array) as ArrayRef)]).unwrap();
    let decoded = conform(&batch, &schema(&[target]), options).unwrap();
    let good: Vec<_> = expected.iter().copied().filter(|row| !row.starts_with('!')).collect();
    assert_eq!(rows(&decoded.batch), good);
    for error in decoded.errors {
        assert_mentions(error.cause, &["\"v", &expected[error.index][1..]]);
    }
}

#[track_caller]
fn check(array: impl Array + 'static, target: DataType, expected: &[&str]) {
    check_with(array, ("v", target), &DecodeOptions::default(), expected);
}

#[test]
fn no_value_is_lost_silently() {
    check(
        Int64Array::from(vec![Some(1), Some(300), None]),
        Int8,
        &["1", "!300 as TINYINT", "NULL"],
    );
    check(Int8Array::from(vec![1, -1]), UInt64, &["1", "!out of range"]);
    check(Float64Array::from(vec![2.0, 2.5, f64::NAN]), Int32, &["2", "!fraction", "!NaN"]);
    check(Float64Array::from(vec![0.1, 0.125]), Decimal128(5, 2), &["0.10", "!fraction"]);
    check(Float64Array::from(vec![0.5, 1e300]), Float32, &["0.5", "!out of range"]);
    let decimals =
        Decimal128Array::from(vec![1_500, 1_505]).with_precision_and_scale(9, 3).unwrap();
    check(decimals, Decimal128(5, 2), &["1.50", "!fraction"]);
    check(StringArray::from(vec!["12", "twelve"]), Int64, &["12", "!twelve"]);
    check(BinaryArray::from_iter_values([&b"a"[..], b"\xFF"]), Utf8, &["a", "!UTF-8"]);
    check(DictionaryArray::<Int8Type>::from_iter(["a", "a"]), Utf8View, &["a", "a"]);
    check(NullArray::new(1), Int64, &["NULL"]);
    check_with(
        Int64Array::from(vec![None, Some(1)]),
        ("v!", Int64),
        &DecodeOptions::default(),
        &["!NOT NULL", "1"],
    );
}

#[test]
fn timestamps_keep_their_instant() {
    let zoned = TimestampSecondArray::from(vec![0]).with_timezone("+08:00");
    check(zoned, TIMESTAMP, &["1970-01-01T00:00:00"]);
    let eastern = Timestamp(TimeUnit::Second, Some("+08:00".into()));
    check(
        TimestampMillisecondArray::from(vec![0]),
        eastern.clone(),
        &["1970-01-01T08:00:00+08:00"],
    );
    check(TimestampMillisecondArray::from(vec![1]), eastern, &["!fraction"]);
    check(
        TimestampSecondArray::from(vec![1 << 40, i64::MAX, 0]),
        TIMESTAMP,
        &["!range", "!range", "1970-01-01T00:00:00"],
    );
    check(Date32Array::from(vec![1]), TIMESTAMP, &["1970-01-02T00:00:00"]);
    check(Int64Array::from(vec![1]), TIMESTAMP, &["!TIMESTAMP_UNIT"]);
    let millis = DecodeOptions { timestamp_unit: Some(TimeUnit::Millisecond), strict: false };
    check_with(Int32Array::from(vec![-1]), ("v", TIMESTAMP), &millis, &["1969-12-31T23:59:59.999"]);
}

#[test]
fn struct_fields_match_by_name() {
    let given = schema(&[("v", struct_of(&[("B", Int64), ("a", Int64)]))]);
    let array =
        decode(&given, &[r#"{"v":{"a":1,"B":2}}"#, r#"{"v":{"a":300}}"#]).batch.column(0).clone();
    check(array, struct_of(&[("a", Int8), ("b", Utf8)]), &["{a: 1, b: 2}", "!v.a"]);
}

#[test]
fn columns_match_by_name_and_are_not_copied() {
    let batch = decode(&schema(&[("extra", Int64), ("A", Int64)]), &[r#"{"extra":1,"A":2}"#]).batch;
    let fit = |columns: &[_], strict| {
        conform(&batch, &schema(columns), &DecodeOptions { strict, timestamp_unit: None })
    };
    let fitted = fit(&[("a", Int64), ("b", Utf8)], false).unwrap().batch;
    assert_eq!(rows(&fitted), ["2|NULL"]);
    assert!(Arc::ptr_eq(fitted.column(0), batch.column(1)));
    assert_mentions(fit(&[("a", Int64)], true).unwrap_err(), &["\"extra\"", "STRICT"]);
    assert_mentions(fit(&[("a", Int64), ("b!", Utf8)], false).unwrap_err(), &["\"b\"", "NOT NULL"]);
    assert_mentions(fit(&[("b", Utf8)], false).unwrap_err(), &["none of", "\"extra\"", "\"b\""]);
}
