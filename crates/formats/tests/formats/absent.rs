//! Telling a column that was left out from one that is NULL.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType::{Int32, Struct};
use arrow::datatypes::{Field, Schema, SchemaRef};
use freshetdb_formats::{
    DecodeOptions, FileFormat, FileOptions, FileReader, HAS_DEFAULT, JsonDecoder, Loaded, conform,
};
use parquet::arrow::ArrowWriter;

use crate::support::{assert_mentions, decode, rows, schema};

fn flagged(name: &str, nullable: bool) -> Field {
    Field::new(name, Int32, nullable).with_metadata([(HAS_DEFAULT.into(), "true".into())].into())
}

fn table() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("id", Int32, true),
        flagged("a", false),
        flagged("b", true),
    ]))
}

/// Such as `1:01` for column 1, absent in the second of two rows.
fn shown(absent: &[(usize, BooleanBuffer)]) -> Vec<String> {
    let digits = |bits: &BooleanBuffer| -> String {
        bits.iter().map(|bit| if bit { '1' } else { '0' }).collect()
    };
    absent.iter().map(|(column, bits)| format!("{column}:{}", digits(bits))).collect()
}

fn load(bytes: impl Into<Vec<u8>>, format: FileFormat) -> Loaded {
    let input = Box::new(Cursor::new(bytes.into()));
    let reader = FileReader::from_reader("input", input, table(), &FileOptions::new(format), false);
    let loaded = reader.unwrap().next_chunk().unwrap().unwrap().decode().unwrap();
    assert!(loaded.batch.schema().field(1).is_nullable());
    loaded
}

#[test]
fn a_missing_key_is_absent_and_a_null_is_not() {
    let messages = [r#"{"id":1,"b":null}"#, r#"{"a":null}"#, r#"{"id":3} x"#, r#"{"a":4}"#, "{}"];
    let loaded = load(messages.join("\n"), FileFormat::JsonLines);
    assert_eq!(rows(&loaded.batch), ["1|NULL|NULL", "NULL|4|NULL", "NULL|NULL|NULL"]);
    assert_eq!(shown(&loaded.absent), ["1:101", "2:011"]);
    assert_mentions(&loaded.rejected[0].cause, &["\"a\"", "NOT NULL"]);

    let decoder = JsonDecoder::try_new(table(), &[2, 1], &DecodeOptions::default()).unwrap();
    let (decoded, absent) =
        decoder.decode_with_absent(&BinaryArray::from_iter_values(&messages[..3]));
    assert_eq!(decoded.batch.schema_ref(), decoder.schema());
    assert_eq!(shown(&absent), ["1:1"]);
}

#[test]
fn the_mark_means_nothing_within_a_struct() {
    let nested = schema(&[("s", Struct(vec![flagged("a", false)].into()))]);
    assert_mentions(&decode(&nested, &[r#"{"s":{}}"#]).errors[0].cause, &["s.a", "NOT NULL"]);
}

#[test]
fn a_column_that_the_header_lacks_is_absent_and_an_empty_cell_is_not() {
    let loaded = load("id,b,extra\n1,,x\nbad,2,x\n3,4,x\n", FileFormat::Csv);
    assert_eq!(rows(&loaded.batch), ["1|NULL|NULL", "3|NULL|4"]);
    assert_eq!(shown(&loaded.absent), ["1:11"]);
    let loaded = load("id,a\n1,\n", FileFormat::Csv);
    assert_mentions(&loaded.rejected[0].cause, &["\"a\"", "NOT NULL"]);
    assert_eq!(loaded.absent, []);
}

#[test]
fn a_column_that_parquet_or_a_batch_lacks_is_absent() {
    let parquet = |batch: &RecordBatch| {
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(batch).unwrap();
        load(writer.into_inner().unwrap(), FileFormat::Parquet)
    };
    let with_a = decode(&schema(&[("a", Int32)]), &["{}", r#"{"a":1}"#]).batch;
    let loaded = parquet(&with_a);
    assert_eq!(rows(&loaded.batch), ["NULL|1|NULL"]);
    assert_eq!(shown(&loaded.absent), ["2:1"]);
    assert_mentions(&loaded.rejected[0].cause, &["\"a\"", "NOT NULL"]);

    let with_b = decode(&schema(&[("b", Int32)]), &["{}", r#"{"b":1}"#]).batch;
    assert_eq!(shown(&parquet(&with_b).absent), ["1:11"]);
    let fitted = conform(&with_b, &table(), &DecodeOptions::default()).unwrap();
    assert_eq!(rows(&fitted.batch), ["NULL|NULL|NULL", "NULL|NULL|1"]);
}
