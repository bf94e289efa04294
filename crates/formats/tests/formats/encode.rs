//! How rows are written as JSON.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Int8Type, IntervalMonthDayNano, TimeUnit, i256};
use freshetdb_formats::{encode_json, with_distinct_names};
use rand::prelude::*;

use crate::support::{TIMESTAMP, assert_mentions, decode, map_of, schema, struct_of};

fn one_column(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([("v", Arc::new(array) as ArrayRef, true)]).unwrap()
}

fn written(batch: &RecordBatch) -> Vec<String> {
    let messages = encode_json(batch).unwrap();
    messages.iter().map(|message| String::from_utf8(message.unwrap().to_vec()).unwrap()).collect()
}

#[track_caller]
fn assert_round_trip(array: impl Array + 'static) {
    let batch = one_column(array);
    let decoded = decode(&batch.schema(), &written(&batch));
    assert_eq!(decoded.errors, []);
    assert_eq!(decoded.batch, batch);
}

#[test]
fn rows_are_compact_and_complete() {
    let schema = schema(&[
        ("a\"b", Decimal128(20, 2)),
        ("at", TIMESTAMP),
        ("zoned", Timestamp(TimeUnit::Second, Some("+08:00".into()))),
        ("floats", DataType::new_list(Float64, true)),
        ("bytes", map_of(Int32, Binary)),
        ("s", struct_of(&[("text", Utf8), ("none", Boolean)])),
    ]);
    let messages = [
        concat!(
            r#"{"a\"b":123456789012345678.90,"at":"2024-01-31T17:15:00.250","zoned":"2024-01-31T17:15:00Z","#,
            r#""floats":[0.1,"NaN","Infinity","-Infinity",null],"bytes":{"1":"é","2":{"base64":"/w=="}},"#,
            r#""s":{"text":"\n\u0001\\","none":null}}"#,
        ),
        r#"{"a\"b":null,"at":null,"zoned":null,"floats":null,"bytes":null,"s":null}"#,
    ];
    let batch = decode(&schema, &messages).batch;
    assert_eq!(written(&batch), messages);
    assert_eq!(written(&batch.slice(1, 1)), messages[1..]);
}

#[test]
fn values_come_back_exactly() {
    let mut rng = StdRng::seed_from_u64(4);
    let random = (0..300).map(|_| Some(rng.random::<i64>() >> rng.random_range(0..64)));
    let words: Int64Array = random.chain([None, Some(i64::MIN), Some(i64::MAX)]).collect();
    let each = || words.iter();
    for data_type in [Int64, TIMESTAMP, Decimal128(38, 10), Utf8View] {
        assert_round_trip(cast(&words, &data_type).unwrap());
    }
    assert_round_trip(each().map(|word| Some(word? >> 21)).collect::<TimestampSecondArray>());
    assert_round_trip(each().map(|word| Some((word? >> 37) as i32)).collect::<Date32Array>());
    assert_round_trip(
        each()
            .map(|word| Some(word?.rem_euclid(86_400_000_000)))
            .collect::<Time64MicrosecondArray>(),
    );
    assert_round_trip(each().map(|word| Some(word? >> 1)).collect::<DurationNanosecondArray>());
    assert_round_trip(each().map(|word| Some(word? as u64)).collect::<UInt64Array>());
    assert_round_trip(each().map(|word| Some(word?.to_le_bytes())).collect::<BinaryArray>());
    assert_round_trip(
        each().map(|word| Some(i256::from_parts(7, word?.into()))).collect::<Decimal256Array>(),
    );
    let floats: Float64Array =
        each().map(|word| Some(f64::from_bits(word? as u64)).filter(|f| !f.is_nan())).collect();
    assert_round_trip(cast(&floats, &Float32).unwrap());
    assert_round_trip(floats);
    let interval =
        |word: i64| IntervalMonthDayNano::new((word % 50) as i32, (word % 7) as i32, word >> 1);
    assert_round_trip(each().map(|word| word.map(interval)).collect::<IntervalMonthDayNanoArray>());
}

#[test]
fn a_null_inside_a_dictionary_is_null() {
    let values = Arc::new(StringArray::from(vec![Some("a"), None]));
    let batch = one_column(DictionaryArray::<Int8Type>::new(vec![1, 0].into(), values));
    assert_eq!(written(&batch), [r#"{"v":null}"#, r#"{"v":"a"}"#]);
}

#[test]
fn a_time_beyond_the_calendar_is_an_error() {
    let batch = one_column(TimestampSecondArray::from(vec![i64::MAX]));
    assert_mentions(encode_json(&batch).unwrap_err(), &["\"v\"", "calendar"]);
}

#[test]
fn no_name_is_written_twice() {
    let column = |(name, n)| (name, Arc::new(Int32Array::from(vec![n])) as ArrayRef);
    let batch =
        RecordBatch::try_from_iter([("a", 1), ("a", 2), ("a_2", 3), ("a", 4)].map(column)).unwrap();
    assert_mentions(encode_json(&batch).unwrap_err(), &["two columns", "\"a\""]);
    assert_eq!(written(&with_distinct_names(&batch)), [r#"{"a":1,"a_3":2,"a_2":3,"a_4":4}"#]);
    let nested = one_column(StructArray::from(batch));
    assert_mentions(encode_json(&nested).unwrap_err(), &["\"v\"", "two fields", "\"a\""]);
}
