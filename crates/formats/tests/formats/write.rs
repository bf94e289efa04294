//! What a written file holds, and what is left when writing fails.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Decimal128Type, Field, IntervalUnit, TimeUnit, UnionFields, UnionMode};
use freshetdb_formats::FileFormat::{self, Csv, JsonLines, Parquet, Raw, Tsv};
use freshetdb_formats::{DelimitedEncoder, Error, FileWriter, Result, WriteOptions};
use parquet::file::reader::{FileReader as _, SerializedFileReader};
use rand::prelude::*;

use crate::support::{
    assert_mentions, decode, load, options, rows, schema, struct_of, write_options,
};

fn column(name: &str, array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([(name, Arc::new(array) as ArrayRef, true)]).unwrap()
}

fn texts(values: &[&str]) -> RecordBatch {
    column("v", StringArray::from(values.to_vec()))
}

fn start(path: &Path, batch: &RecordBatch, settings: &[(&str, &str)]) -> Result<FileWriter> {
    let options = write_options(FileFormat::from_path(path).unwrap_or(Csv), settings);
    let mut writer = FileWriter::create(path, batch.schema(), &options)?;
    writer.write(batch)?;
    Ok(writer)
}

/// The file's text, and how many cells were escaped.
fn written(name: &str, batch: &RecordBatch, settings: &[(&str, &str)]) -> Result<(String, u64)> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    let writer = start(&path, batch, settings)?;
    let escaped = writer.escaped_cells();
    writer.finish()?;
    Ok((fs::read_to_string(path).unwrap(), escaped))
}

fn entries(directory: &Path) -> usize {
    fs::read_dir(directory).unwrap().count()
}

#[test]
fn nothing_changes_until_the_file_is_finished() {
    let directory = tempfile::tempdir().unwrap();
    let (path, overwrite) = (directory.path().join("a.csv"), [("overwrite", "true")]);
    let writer = start(&path, &texts(&["a"]), &[]).unwrap();
    assert!(!path.exists());
    std::thread::spawn(move || drop(writer)).join().unwrap();
    assert_eq!(entries(directory.path()), 0);

    let late = start(&path, &texts(&["a"]), &[]).unwrap();
    fs::write(&path, "old").unwrap();
    assert_mentions(late.finish().unwrap_err(), &["a.csv", "OVERWRITE = TRUE"]);
    assert_mentions(start(&path, &texts(&["a"]), &[]).unwrap_err(), &["OVERWRITE = TRUE"]);
    drop(start(&path, &texts(&["a"]), &overwrite).unwrap());
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");

    let usual = fs::metadata(&path).unwrap().permissions().mode();
    start(&path, &texts(&["a"]), &overwrite).unwrap().finish().unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "v\na\n");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode(), usual);
    assert_eq!(entries(directory.path()), 1);

    let link = directory.path().join("link.csv");
    symlink(&path, &link).unwrap();
    start(&link, &texts(&["b"]), &overwrite).unwrap().finish().unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "v\nb\n");
}

#[test]
fn a_failed_write_cannot_be_finished() {
    let directory = tempfile::tempdir().unwrap();
    for (bad, cause) in [
        (column("v", StringArray::from(vec![Some("b"), None])), "row 3 is NULL"),
        (texts(&["b\nc"]), "row 2 has a line break"),
        (texts(&["b\r"]), "row 2 has a line break"),
        (texts(&[""]), "row 2 is empty"),
        (column("v", Int32Array::from(vec![1])), "Int32"),
    ] {
        let mut writer = start(&directory.path().join("a.raw"), &texts(&["a"]), &[]).unwrap();
        assert_mentions(writer.write(&bad).unwrap_err(), &["\"v\"", cause]);
        assert_mentions(writer.finish().unwrap_err(), &["earlier write failed"]);
        assert_eq!(entries(directory.path()), 0);
    }
    assert_mentions(written("a.raw", &texts(&["\u{FEFF}a"]), &[]).unwrap_err(), &["byte-order"]);
    let beyond_midnight = column("v", Time32SecondArray::from(vec![86_400]));
    assert_mentions(
        written("a.csv", &beyond_midnight, &[]).unwrap_err(),
        &["\"v\"", "time of day"],
    );
}

#[test]
fn a_path_that_cannot_be_a_file_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("folder")).unwrap();
    let _socket = UnixListener::bind(directory.path().join("socket")).unwrap();
    for (name, cause) in [
        ("missing/a.csv", "missing does not exist"),
        ("folder", "is a directory"),
        ("new/", "names a directory"),
        ("socket", "not a regular file"),
        ("a.parquet.gz", "compressed within"),
    ] {
        let refusal = start(&directory.path().join(name), &texts(&["a"]), &[("overwrite", "true")]);
        assert_mentions(refusal.unwrap_err(), &[name, cause]);
    }
    assert_eq!(entries(directory.path()), 2);
}

#[test]
fn columns_that_a_format_cannot_hold_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let refusal = |format, columns: &[(&str, DataType)]| {
        let path = directory.path().join("a");
        FileWriter::create(&path, schema(columns), &WriteOptions::new(format)).unwrap_err()
    };
    let members = UnionFields::try_new([0], [Field::new("n", Int32, true)]).unwrap();
    let union = Union(members, UnionMode::Sparse);
    let twice = struct_of(&[("a", Int32), ("a", Utf8)]);
    for format in [JsonLines, Csv, Tsv, Parquet] {
        for data_type in [union.clone(), DataType::new_list(union.clone(), true), twice.clone()] {
            assert_mentions(refusal(format, &[("n", Int32), ("odd", data_type)]), &["\"odd\""]);
        }
        assert_mentions(refusal(format, &[("a", Int32), ("a", Utf8)]), &["two columns", "\"a\""]);
        assert_mentions(refusal(format, &[]), &["no columns"]);
    }
    let interval = Interval(IntervalUnit::MonthDayNano);
    for data_type in
        [struct_of(&[("i", interval.clone())]), interval, struct_of(&[]), Decimal128(5, -2)]
    {
        assert_mentions(refusal(Parquet, &[("odd", data_type)]), &["\"odd\"", "Parquet"]);
    }
    assert_mentions(refusal(Raw, &[("odd", Int32)]), &["\"odd\"", "raw"]);
    assert_mentions(refusal(Raw, &[("a", Utf8), ("b", Utf8)]), &["one text or binary", "\"b\""]);
    assert_eq!(entries(directory.path()), 0);
}

#[test]
fn an_option_for_writing_is_applied_or_refused() {
    let mut parquet = WriteOptions::new(Parquet);
    assert!(!parquet.set("colour", "red").unwrap());
    for key in WriteOptions::KEYS.iter().filter(|&&key| key != "overwrite") {
        assert_mentions(parquet.set(key, "true").unwrap_err(), &[&key.to_uppercase(), "parquet"]);
    }
    for marker in ["a,b", "\"", " a", "a\n"] {
        let refusal = written("a.csv", &texts(&["a"]), &[("null", marker)]).unwrap_err();
        assert_mentions(refusal, &["option NULL"]);
    }
    let batch = decode(&schema(&[("a", Utf8), ("b", Int32)]), &[r#"{"a":"NA"}"#]).batch;
    assert_eq!(written("a.tsv", &batch, &[]).unwrap().0, "a\tb\nNA\t\n");
    let settings = [("null", "NA"), ("header", "false"), ("delimiter", "|")];
    assert_eq!(written("a.csv", &batch, &settings).unwrap().0, "\"NA\"|NA\n");
}

#[test]
fn a_column_of_untyped_nulls_is_written() {
    let (directory, batch) = (tempfile::tempdir().unwrap(), column("v", NullArray::new(2)));
    for (name, format) in [("a.csv", Csv), ("a.jsonl", JsonLines), ("a.parquet", Parquet)] {
        let path = directory.path().join(name);
        start(&path, &batch, &[]).unwrap().finish().unwrap();
        let read = load(fs::read(path).unwrap(), &schema(&[("v", Int32)]), &options(format, &[]));
        assert_eq!(read.unwrap().0, ["NULL", "NULL"], "{name}");
    }
}

#[test]
fn the_name_chooses_the_compression() {
    let directory = tempfile::tempdir().unwrap();
    for (name, magic) in [("a.csv.GZ", &b"\x1F\x8B"[..]), ("a.jsonl.zst", b"\x28\xB5\x2F\xFD")] {
        let path = directory.path().join(name);
        start(&path, &texts(&["a"]), &[]).unwrap().finish().unwrap();
        assert!(fs::read(path).unwrap().starts_with(magic), "{name}");
    }
}

#[test]
fn text_stays_text_in_a_spreadsheet() {
    let values =
        ["=1+1", "+a", "-", "@a", "\ta", "\ra", "-5+1", "'=a", "-5", "+1.5e3", "'a", "a=b"];
    let lines = "'=v\n'=1+1\n'+a\n'-\n'@a\n'\ta\n\"'\ra\"\n'-5+1\n''=a\n-5\n+1.5e3\n'a\na=b\n";
    let plain = StringArray::from(values.to_vec());
    for data_type in [Utf8, Utf8View, Binary, Dictionary(Box::new(Int8), Box::new(Utf8))] {
        let batch = column("=v", cast(&plain, &data_type).unwrap());
        assert_eq!(written("a.csv", &batch, &[]).unwrap(), (lines.to_owned(), 9), "{data_type}");
    }
    let off = [("escape_formulas", "false")];
    assert_eq!(written("a.csv", &texts(&["=1"]), &off).unwrap(), ("v\n=1\n".to_owned(), 0));
    let numbers = column("v", Float64Array::from(vec![-5.0, f64::NEG_INFINITY]));
    assert_eq!(written("a.csv", &numbers, &[]).unwrap(), ("v\n-5.0\n-Infinity\n".to_owned(), 0));

    let read = |settings| load("v\n'=1\n'a\n", &texts(&[]).schema(), &options(Csv, settings));
    assert_eq!(read(&[]).unwrap().0, ["'=1", "'a"]);
    assert_eq!(read(&[("escape_formulas", "true")]).unwrap().0, ["=1", "'a"]);
}

#[test]
fn decimals_and_durations_are_spelt_as_arrow_shows_them() {
    let counts = Int64Array::from(vec![0, 5, -5, 1_500, -1_000, 123_456_789]);
    let decimals = |scale| {
        let values = counts.unary::<_, Decimal128Type>(i128::from);
        column("v", values.with_precision_and_scale(20, scale).unwrap())
    };
    let durations = column("v", cast(&counts, &Duration(TimeUnit::Millisecond)).unwrap());
    for batch in [decimals(0), decimals(3), durations] {
        let lines = written("a.csv", &batch, &[("header", "false")]).unwrap().0;
        assert_eq!(lines.lines().collect::<Vec<_>>(), rows(&batch));
    }
    let hundreds = written("a.jsonl", &decimals(-2).slice(0, 2), &[]).unwrap().0;
    assert_eq!(hundreds, "{\"v\":0}\n{\"v\":500}\n");
}

#[test]
fn parquet_does_not_hold_all_its_rows_in_memory() {
    let directory = tempfile::tempdir().unwrap();
    let (path, mut noise) = (directory.path().join("a.parquet"), vec![0; 4 << 20]);
    StdRng::seed_from_u64(1).fill_bytes(&mut noise);
    let batch = column("v", BinaryArray::from_iter_values(noise.chunks(16 << 10)));
    let mut writer = start(&path, &batch, &[]).unwrap();
    (0..17).for_each(|_| writer.write(&batch).unwrap());
    writer.finish().unwrap();
    let reader = SerializedFileReader::new(fs::File::open(path).unwrap()).unwrap();
    assert!(reader.num_row_groups() > 1);
}

#[test]
fn the_encoder_shows_values_for_people() {
    let show = |batch: &RecordBatch| {
        let (encoder, mut out) = (DelimitedEncoder::new(batch.schema(), b','), Vec::new());
        encoder.header(&mut out).unwrap();
        encoder.rows(batch, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    };
    let list = DataType::new_list(Utf8, true);
    let schema = schema(&[("=t", Utf8), ("b,", Binary), ("f", Float64), ("l", list)]);
    let messages = [
        r#"{"=t":"=\"a\"","b,":{"base64":"/wA="},"f":"-Infinity","l":["a",null]}"#,
        r#"{"=t":"","b,":"\\x41","l":[]}"#,
        r#"{"=t":" a"}"#,
    ];
    let expected = r#"=t,"b,",f,l
"=""a""",\xff00,-inf,"[""a"",null]"
"",\x41,,[]
" a",,,
"#;
    assert_eq!(show(&decode(&schema, &messages).batch), expected);
    assert_eq!(show(&column("v", StringArray::new_null(1))), "v\n\"\"\n");

    let (batch, mut full) = (texts(&["a"]), &mut [0_u8; 0][..]);
    let failure = DelimitedEncoder::new(batch.schema(), b',').rows(&batch, &mut full);
    assert!(matches!(failure, Err(Error::Output(_))));
}
