//! The messages of raw topics.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray,
    new_null_array,
};
use arrow::datatypes::DataType::{self, Binary, Date32, Decimal128, Float64, Int8, Int64, Utf8};
use arrow::datatypes::SchemaRef;
use freshetdb_formats::MessageFormat::{
    self, Csv, CsvWithNames, JsonAsString, JsonEachRow, JsonList, Parquet, Raw, TsvWithNames,
};
use freshetdb_formats::{DecodedMessages, MessageDecoder, MessageOptions, encode_messages};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{self, TIMESTAMP, assert_mentions, map_of, rows, schema, struct_of};

fn options(format: MessageFormat, settings: &[(&str, &str)]) -> MessageOptions {
    let mut options = MessageOptions::new(format);
    settings.iter().for_each(|(key, value)| options.set(key, value).unwrap());
    options
}

fn decode(options: &MessageOptions, schema: &SchemaRef, messages: &BinaryArray) -> DecodedMessages {
    let all: Vec<_> = (0..schema.fields().len()).collect();
    MessageDecoder::try_new(schema, &all, options).unwrap().decode(messages).unwrap()
}

/// Each row as `message: values`, and then each error as `message! cause`.
fn show(decoded: &DecodedMessages) -> Vec<String> {
    let good = rows(&decoded.batch).into_iter().enumerate();
    let good = good.map(|(row, values)| format!("{}: {values}", decoded.messages.message_of(row)));
    good.chain(decoded.errors.iter().map(|error| format!("{}! {}", error.index, error.cause)))
        .collect()
}

/// Requires lines that start as `expected` do, and the same outcome for each message on its own.
#[track_caller]
fn check(
    options: &MessageOptions,
    schema: &SchemaRef,
    messages: &[impl AsRef<[u8]>],
    expected: &[&str],
) {
    let messages = BinaryArray::from_iter_values(messages);
    let together = decode(options, schema, &messages);
    let shown = show(&together);
    let fits = |(line, start): (&String, &&str)| line.starts_with(start);
    assert!(shown.len() == expected.len() && shown.iter().zip(expected).all(fits), "{shown:#?}");

    let alone =
        (0..messages.offsets().len() - 1).map(|at| decode(options, schema, &messages.slice(at, 1)));
    let (good, bad): (Vec<_>, Vec<_>) = alone.map(|one| (rows(&one.batch), one.errors)).unzip();
    assert_eq!(good.concat(), rows(&together.batch));
    assert!(
        bad.concat()
            .iter()
            .map(|error| &error.cause)
            .eq(together.errors.iter().map(|error| &error.cause))
    );
}

fn pairs() -> SchemaRef {
    schema(&[("n", Int8), ("s", Utf8)])
}

fn parquet(columns: Vec<(&str, ArrayRef)>, compression: Compression) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_compression(compression).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn parquet_pairs(numbers: &[i64]) -> Vec<u8> {
    let texts = StringArray::from_iter_values(numbers.iter().map(|number| format!("#{number}")));
    let numbers = Int64Array::from(numbers.to_vec());
    parquet(vec![("S", Arc::new(texts)), ("n", Arc::new(numbers))], Compression::SNAPPY)
}

#[test]
fn a_list_gives_all_its_rows_or_none() {
    check(
        &options(JsonList, &[]),
        &pairs(),
        &[
            r#"[{"n":1,"s":"a"}, {}]"#,
            " [ ] ",
            r#"[{"n":2},{"n":300}]"#,
            r#"{"n":3}"#,
            "[4]",
            r#"[{"n":5}"#,
            r#"[{"N":6}]"#,
            "[] []",
            "",
        ],
        &[
            "0: 1|a",
            "0: NULL|NULL",
            "6: 6|NULL",
            "2! row 2: field \"n\": cannot read 300",
            "3! invalid JSON at byte 1: expected an array of objects",
            "4! invalid JSON at byte 2: expected an object",
            "5! invalid JSON: it ends after 8 bytes",
            "7! invalid JSON at byte 4: expected nothing after the array",
            "8! the message is empty",
        ],
    );
}

#[test]
fn objects_are_kept_as_they_are_written() {
    check(
        &options(JsonAsString, &[]),
        &schema(&[("j", Utf8)]),
        &["{ \"a\": 1 }\n\n{\"b\":\n[]}\n", "[{}, {\"c\":null}]", "[]", "{} 1", "{\"a\":}", " "],
        &[
            "0: { \"a\": 1 }",
            "0: {\"b\":\n[]}",
            "1: {}",
            "1: {\"c\":null}",
            "3! invalid JSON",
            "4! invalid JSON",
            "5! the message is empty",
        ],
    );
}

#[test]
fn a_csv_message_is_one_record() {
    check(
        &options(Csv, &[]),
        &pairs(),
        &["1,a", "2,\"b\n,c\"\r\n", ",", "3,\"\"", "4,d\n5,e", "6", "", "7,\"f", "8,g,h"],
        &[
            "0: 1|a",
            "1: 2|b\n,c",
            "2: NULL|NULL",
            "3: 3|",
            "4! it has more than one line",
            "5! expected 2 cells",
            "6! expected 2 cells",
            "7! a quote opens here",
            "8! expected 2 cells",
        ],
    );
}

#[test]
fn each_message_has_its_own_header() {
    check(
        &options(CsvWithNames, &[]),
        &pairs(),
        &[
            "n,s\n1,a\n\n2,b",
            "\u{FEFF}S,extra,N\r\nc,x,3\r\n",
            "n,s",
            "n,s\n4,d\nx,e",
            "n\n5",
            "n;s\n6;f",
            "n,t\n7,g",
            "",
            "n,s\n8,h",
        ],
        &[
            "0: 1|a",
            "0: 2|b",
            "1: 3|c",
            "4: 5|NULL",
            "8: 8|h",
            "3! line 3: column \"n\": cannot read \"x\"",
            "5! its first line, `n;s`, is not a header",
            "6! the header lacks \"s\"",
            "7! its first line, ``, is not a header",
        ],
    );
    check(&options(TsvWithNames, &[]), &pairs(), &["s\tn\na,b\t1"], &["0: 1|a,b"]);
}

#[test]
fn a_character_cannot_span_two_messages() {
    let halves: [&[u8]; 3] = [b"1,\xC3", b"\xA9", b"2,\xC3\xA9"];
    check(&options(Csv, &[]), &pairs(), &halves, &["2: 2|é", "0! byte 3", "1! byte 1"]);
}

#[test]
fn options_are_those_of_files() {
    let columns = schema(&[("d", Date32), ("x", Float64), ("t", TIMESTAMP)]);
    let settings = [
        ("csv_delimiter", ";"),
        ("date_order", "mdy"),
        ("decimal_separator", ","),
        ("timestamp_unit", "s"),
        ("null", "NA"),
    ];
    let expected = ["0: 2024-01-02|1.5|1970-01-01T00:01:00", "1: NULL|NULL|NULL"];
    check(&options(Csv, &settings), &columns, &["1/2/2024;1,5;60", "NA;NA;NA"], &expected);

    for (format, key) in [
        (Raw, "strict"),
        (JsonAsString, "date_order"),
        (JsonList, "null"),
        (Csv, "strict"),
        (CsvWithNames, "header"),
        (Parquet, "csv_delimiter"),
    ] {
        let error = MessageOptions::new(format).set(key, "true").unwrap_err();
        assert_mentions(error, &[&key.to_uppercase(), format.name()]);
    }
    assert_mentions(
        options(Csv, &[("delimiter", ";")]).set("csv_delimiter", "|").unwrap_err(),
        &["not both"],
    );
}

#[test]
fn unused_columns_are_not_converted() {
    for (format, message) in [
        (JsonList, br##"[{"n":300,"s":"#300"}]"##.to_vec()),
        (Csv, b"300,#300".to_vec()),
        (CsvWithNames, b"s,n\n#300,300".to_vec()),
        (Parquet, parquet_pairs(&[300])),
    ] {
        let messages = BinaryArray::from_iter_values([message]);
        for (projection, expected) in [(&[1][..], "0: #300"), (&[], "0: ")] {
            let decoder = MessageDecoder::try_new(&pairs(), projection, &options(format, &[]));
            assert_eq!(show(&decoder.unwrap().decode(&messages).unwrap()), [expected]);
        }
    }
}

#[test]
fn a_parquet_message_is_a_whole_file() {
    let other =
        parquet(vec![("x", Arc::new(Int64Array::from(vec![1])))], Compression::UNCOMPRESSED);
    let messages = [
        parquet_pairs(&[1, 2]),
        parquet_pairs(&[]),
        parquet_pairs(&[3, 300]),
        b"PAR1".to_vec(),
        other,
        parquet_pairs(&[4]),
    ];
    check(
        &options(Parquet, &[]),
        &pairs(),
        &messages,
        &[
            "0: 1|#1",
            "0: 2|#2",
            "5: 4|#4",
            "2! row 2: field \"n\"",
            "3! it is not a Parquet file",
            "4! none of the given columns",
        ],
    );
}

#[test]
fn parquet_cannot_unpack_to_any_size() {
    let long_text = Arc::new(StringArray::from(vec!["x".repeat(50_000)]));
    let repeated = DictionaryArray::new(Int32Array::from(vec![0; 20_000]), long_text);
    let one_row = || vec![("n", Arc::new(Int64Array::from(vec![1])) as ArrayRef)];
    let messages = [
        parquet(vec![("s", Arc::new(repeated))], Compression::SNAPPY),
        parquet(vec![("n", new_null_array(&Int8, 1_000_000))], Compression::SNAPPY),
        parquet(one_row(), Compression::BROTLI(Default::default())),
        // A footer that claims two thousand million row groups.
        b"PAR1\x49\xFC\xFF\xFF\xFF\xFF\x07\x07\0\0\0PAR1".to_vec(),
    ];
    let expected = [
        "0! it unpacks to over",
        "1! it unpacks to over",
        "2! it is compressed with Brotli",
        "3! it is not a Parquet file",
    ];
    check(&options(Parquet, &[]), &pairs(), &messages, &expected);
}

#[test]
fn damage_costs_no_other_message() {
    let mut random = StdRng::seed_from_u64(7);
    for (format, good) in [
        (JsonList, br#"[{"n":1,"s":"a\n"},{"n":2,"s":"b"}]"#.to_vec()),
        (CsvWithNames, b"n,\"s\"\n1,\"a\"\"\"\n2,b".to_vec()),
        (Parquet, parquet_pairs(&[1, 2])),
    ] {
        let options = options(format, &[]);
        let expected = rows(&decode(&options, &pairs(), &BinaryArray::from_vec(vec![&good])).batch);
        assert_eq!(expected.len(), 2);
        for _ in 0..3000 {
            let (mut damaged, at) = (good.clone(), random.random_range(0..good.len()));
            match random.random_range(0..4) {
                0 => damaged.truncate(at),
                1 => damaged.iter_mut().skip(at).take(4).for_each(|byte| *byte = 0xFF),
                _ => damaged[at] = random.random(),
            }
            let decoded = decode(&options, &pairs(), &BinaryArray::from_vec(vec![&damaged, &good]));
            let first = decoded.messages.rows_before(1);
            assert_eq!(rows(&decoded.batch)[first..], expected);
            assert!(decoded.errors.is_empty() || first == 0);
        }
    }
}

#[test]
fn what_is_written_reads_back() {
    let wide = schema(&[
        ("s", Utf8),
        ("x", Float64),
        ("t", TIMESTAMP),
        ("d", Decimal128(6, 2)),
        ("b", Binary),
        ("l", DataType::new_list(Utf8, true)),
        ("r", struct_of(&[("t", TIMESTAMP), ("s", Utf8)])),
        ("m", map_of(Utf8, Int64)),
    ]);
    let json = [
        r#"{"s":"=a,\"b\"\t;\n","x":1.234,"t":"2024-01-31T17:15:00.123456789","d":"1.50","b":{"base64":"/w=="},"l":["a",null],"r":{"t":"2024-01-01","s":"z"},"m":{"k":1}}"#,
        r#"{"s":"","l":[],"b":""}"#,
        "{}",
    ];
    let written = support::decode(&wide, &json).batch;
    assert_eq!(written.num_rows(), 3);
    let formats = [JsonEachRow, JsonList, Csv, CsvWithNames, TsvWithNames, Parquet];
    let tuned = [("csv_delimiter", ";"), ("null", "NA"), ("escape_formulas", "true")];
    let all = formats
        .map(|format| options(format, &[]))
        .into_iter()
        .chain([options(CsvWithNames, &tuned)]);
    for options in all {
        for columns in [&[0, 1, 2, 3, 4, 5, 6, 7][..], &[0], &[1]] {
            let written = written.project(columns).unwrap();
            let messages = encode_messages(&written, &options).unwrap();
            let decoded = decode(&options, written.schema_ref(), &messages);
            assert_eq!((decoded.errors, decoded.batch), (vec![], written), "{options:?}");
        }
    }
}
