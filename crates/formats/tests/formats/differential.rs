//! The decoder against `serde_json`, on generated messages and on damaged copies of them.

use arrow::array::BinaryArray;
use arrow::datatypes::DataType::{self, *};
use freshetdb_formats::{DecodeOptions, JsonDecoder, encode_json};
use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::{decode, rows, schema, struct_of};

const KEYS: [&str; 5] = ["int", "text", "list", "nested", "undeclared"];

fn columns() -> [(&'static str, DataType); 4] {
    let nested = struct_of(&[("flag", Boolean)]);
    [("int", Int64), ("text", Utf8), ("list", DataType::new_list(Int64, true)), ("nested", nested)]
}

fn integer(rng: &mut StdRng) -> Value {
    json!(rng.random::<i64>() >> rng.random_range(0..64))
}

fn text(rng: &mut StdRng) -> String {
    let alphabet: Vec<_> =
        if rng.random() { "ab ,:{}" } else { "abcdefgh\"\\/\n\u{1}é漢😀" }.chars().collect();
    (0..rng.random_range(0..70)).map(|_| alphabet.choose(rng).unwrap()).collect()
}

fn anything(rng: &mut StdRng) -> Value {
    match rng.random_range(0..7) {
        0 => Value::Null,
        1 => json!(rng.random::<bool>()),
        2 => json!(rng.random::<f64>() * 10f64.powi(rng.random_range(-20..20))),
        3 => (0..rng.random_range(0..3)).map(|_| anything(rng)).collect(),
        4 => (0..rng.random_range(0..3)).map(|_| (text(rng), anything(rng))).collect(),
        _ => json!(text(rng)),
    }
}

/// Mostly in one layout, so that guesses are both made and missed.
fn message(rng: &mut StdRng) -> Vec<u8> {
    let list = (0..rng.random_range(0..4)).map(|_| integer(rng)).collect();
    let values = [
        integer(rng),
        json!(text(rng)),
        list,
        json!({"flag": rng.random::<bool>()}),
        anything(rng),
    ];
    let mut fields: Vec<_> = KEYS.iter().zip(values).filter(|_| rng.random_bool(0.9)).collect();
    if rng.random_bool(0.2) {
        fields.shuffle(rng);
    }
    let space = if rng.random_bool(0.2) { " " } else { "" };
    let fields: Vec<_> = fields
        .iter()
        .map(|(key, value)| format!("{space}\"{key}\":{space}{value}{space}"))
        .collect();
    let message = format!("{{{}}}", fields.join(","));
    let message = if rng.random() {
        message.replace('é', "\\u00e9").replace('😀', "\\uD83D\\ude00")
    } else {
        message
    };
    message.into_bytes()
}

fn damaged(rng: &mut StdRng) -> Vec<u8> {
    let mut message = message(rng);
    let at = rng.random_range(0..message.len());
    let byte = *b"{}[]\",:\\ \n-+.0e9ut\x00\x1F\x80\xC3\xFF".choose(rng).unwrap();
    match rng.random_range(0..5) {
        0 => message.truncate(at),
        1 => drop(message.remove(at)),
        2 => message.insert(at, byte),
        3 => message[at] = byte,
        _ => {}
    }
    message
}

#[test]
fn values_agree() {
    let mut rng = StdRng::seed_from_u64(1);
    let messages: Vec<_> = (0..2_000).map(|_| message(&mut rng)).collect();
    let decoded = decode(&schema(&columns()), &messages);
    assert_eq!(decoded.errors, []);
    for (message, row) in messages.iter().zip(&encode_json(&decoded.batch).unwrap()) {
        let [expected, found] =
            [message, row.unwrap()].map(|json| serde_json::from_slice::<Value>(json).unwrap());
        for key in &KEYS[..4] {
            assert_eq!(found[key], expected[key], "{}", message.escape_ascii());
        }
    }
}

#[test]
fn verdicts_agree_whether_fields_are_read_or_skipped() {
    let mut rng = StdRng::seed_from_u64(2);
    let messages: Vec<_> = (0..10_000).map(|_| damaged(&mut rng)).collect();
    // A float that is too large for `serde_json` is still valid JSON, and hides what follows it.
    let judged =
        messages.iter().filter_map(|message| match serde_json::from_slice::<Value>(message) {
            Err(error) if error.to_string().starts_with("number out of range") => None,
            parsed => Some((message, parsed.is_ok_and(|value| value.is_object()))),
        });
    let (messages, valid): (Vec<_>, Vec<_>) = judged.unzip();
    let invalid: Vec<_> = (0..messages.len()).filter(|&index| !valid[index]).collect();
    assert!((2_000..8_000).contains(&invalid.len()));

    let as_text = schema(&KEYS.map(|key| (key, Utf8)));
    for projection in [&[][..], &[0, 1, 2, 3, 4]] {
        let decoder =
            JsonDecoder::try_new(as_text.clone(), projection, &DecodeOptions::default()).unwrap();
        let errors = decoder.decode(&BinaryArray::from_iter_values(&messages)).errors;
        assert_eq!(errors.iter().map(|error| error.index).collect::<Vec<_>>(), invalid);
    }
    let typed = decode(&schema(&columns()), &messages).errors;
    assert!(
        invalid.iter().all(|index| typed.binary_search_by_key(index, |error| error.index).is_ok())
    );
}

#[test]
fn a_batch_gives_what_its_messages_give_alone() {
    let mut rng = StdRng::seed_from_u64(3);
    let messages: Vec<_> = (0..2_000).map(|_| damaged(&mut rng)).collect();
    let schema = schema(&columns());
    let together = decode(&schema, &messages);
    let alone: Vec<_> = messages.iter().map(|message| decode(&schema, &[message])).collect();
    assert_eq!(
        rows(&together.batch),
        alone.iter().flat_map(|one| rows(&one.batch)).collect::<Vec<_>>()
    );
    let causes: Vec<_> =
        alone.iter().flat_map(|one| &one.errors).map(|error| &error.cause).collect();
    assert_eq!(together.errors.iter().map(|error| &error.cause).collect::<Vec<_>>(), causes);
}
