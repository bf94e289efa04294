//! How messages become rows.

use arrow::array::BinaryArray;
use arrow::datatypes::DataType::{self, *};
use freshetdb_formats::{DecodeOptions, JsonDecoder, MAX_NESTING};

use crate::support::{
    TIMESTAMP, assert_mentions, decode, decode_with, map_of, rows, schema, struct_of,
};

#[test]
fn a_bad_message_costs_only_itself() {
    let schema = schema(&[("name", Utf8), ("n", Int32)]);
    let cases: [(&[u8], &str); 9] = [
        (br#"{"name":"cut"#, "closing quote"),
        (br#"{"name":"half","n":"x"}"#, "cannot read \"x\" as INT"),
        (b"{\"other\":\"\xFF\"}", "byte 11 (0xFF) is not valid UTF-8"),
        (b"", "empty"),
        (b"[1]", "expected an object"),
        (br#"{"n":1}{"n":2}"#, "nothing after the object"),
        (br#"{"n":1,}"#, "byte 8"),
        (br#"{"n":1,"N":2}"#, "given twice"),
        (br#"{"other":"\ud800"}"#, "Unicode"),
    ];
    for (bad, cause) in cases {
        let decoded = decode(&schema, &[br#"{"name":"a","n":1}"#, bad, br#"{"name":"b"}"#]);
        assert_eq!(rows(&decoded.batch), ["a|1", "b|NULL"]);
        assert_eq!(decoded.errors[0].index, 1);
        assert_mentions(&decoded.errors[0].cause, &[cause]);
    }
}

#[test]
fn a_message_is_not_completed_by_the_next() {
    let halves: [&[u8]; 4] = [br#"{"s":"a"#, br#""}"#, b"{\"s\":\"\xC3", b"\xA9\"}"];
    assert_eq!(decode(&schema(&[("s", Utf8)]), &halves).errors.len(), 4);
}

#[test]
fn fields_match_in_any_case_order_and_spacing() {
    let long = "a_name_that_is_longer_than_any_vector_register";
    let schema = schema(&[("Id", Int64), ("größe", Int64), (long, Int64)]);
    let messages = [
        format!(r#"{{"Id":1,"größe":2,"{long}":3}}"#),
        format!(r#"{{"Id":1,"größe":2,"{long}s":3}}"#),
        " {\n \"GRÖßE\" : 2 ,\t\"x\":{\"Id\":9}, \"\\u0069d\":  1 } ".to_owned(),
        "{ }".to_owned(),
    ];
    assert_eq!(
        rows(&decode(&schema, &messages).batch),
        ["1|2|3", "1|2|NULL", "1|2|NULL", "NULL|NULL|NULL"]
    );
}

#[test]
fn not_null_refuses_null_and_absence() {
    let decoded =
        decode(&schema(&[("at!", TIMESTAMP)]), &[r#"{"at":null}"#, r#"{"ts":"2024-01-01"}"#]);
    assert_mentions(&decoded.errors[0].cause, &["\"at\"", "null", "NOT NULL"]);
    assert_mentions(&decoded.errors[1].cause, &["\"at\"", "missing", "NOT NULL"]);
}

#[test]
fn strict_refuses_undeclared_fields_at_any_depth() {
    let schema = schema(&[("s", struct_of(&[("a", Int64)]))]);
    let strict = DecodeOptions { strict: true, ..DecodeOptions::default() };
    let decoded =
        decode_with(&schema, &strict, &[r#"{"S":{"A":1}}"#, r#"{"t":1}"#, r#"{"s":{"b":1}}"#]);
    assert_eq!(rows(&decoded.batch), ["{a: 1}"]);
    assert_mentions(&decoded.errors[0].cause, &["\"t\"", "STRICT"]);
    assert_mentions(&decoded.errors[1].cause, &["\"s.b\"", "STRICT"]);
}

#[test]
fn only_projected_fields_are_converted() {
    let schema = schema(&[("a", Int64), ("b", Int8), ("c", Int64)]);
    let messages =
        BinaryArray::from_iter_values(["skipped", r#"{"a":1,"b":1e999,"c":3}"#, r#"{"b":01}"#])
            .slice(1, 2);
    for (projection, expected) in [(&[2, 0][..], "3|1"), (&[], "")] {
        let decoder =
            JsonDecoder::try_new(schema.clone(), projection, &DecodeOptions::default()).unwrap();
        let decoded = decoder.decode(&messages);
        assert_eq!(rows(&decoded.batch), [expected]);
        assert_eq!(decoded.errors[0].index, 1);
    }
}

#[test]
fn a_failed_nested_value_leaves_nothing_behind() {
    let item = struct_of(&[("n!", Int64), ("tags", map_of(Utf8, Decimal128(3, 1)))]);
    let schema = schema(&[("items", DataType::new_list(item, true))]);
    let decoded = decode(
        &schema,
        &[
            r#"{"items":[{"n":1,"tags":{"a":1}},null]}"#,
            r#"{"items":[{"n":2},{"n":3,"tags":{"b":2,"c":"x"}}]}"#,
            r#"{"items":[{"tags":{"d":null},"n":4}]}"#,
            r#"{"items":[]}"#,
            "{}",
        ],
    );
    assert_eq!(
        rows(&decoded.batch),
        ["[{n: 1, tags: {a: 1.0}}, NULL]", "[{n: 4, tags: {d: NULL}}]", "[]", "NULL"]
    );
    assert_mentions(&decoded.errors[0].cause, &["\"items.tags.c\"", "\"x\""]);
}

#[test]
fn nesting_is_limited() {
    let nested =
        |levels: usize| format!("{{\"x\":{}{}}}", "[".repeat(levels - 1), "]".repeat(levels - 1));
    let decoded =
        decode(&schema(&[("a", Int64)]), &[MAX_NESTING, MAX_NESTING + 1, 1_000_000].map(nested));
    assert_eq!(decoded.errors.iter().map(|error| error.index).collect::<Vec<_>>(), [1, 2]);
    assert_mentions(&decoded.errors[1].cause, &["128 levels"]);
}

#[test]
fn an_unreadable_type_is_refused_by_column() {
    let schema = schema(&[("id", FixedSizeBinary(16))]);
    assert_mentions(
        JsonDecoder::try_new(schema, &[0], &DecodeOptions::default()).unwrap_err(),
        &["\"id\""],
    );
}
