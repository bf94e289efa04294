//! Parquet files.

use std::fs;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::DataType::{Int16, Utf8};
use freshetdb_formats::{FileFormat, FileOptions, FileReader};
use parquet::arrow::ArrowWriter;

use crate::support::{assert_mentions, drain, load, schema};

/// A file whose column `N` counts from 0.
fn counting(rows: i64) -> Vec<u8> {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows));
    let batch =
        RecordBatch::try_from_iter([("unused", Arc::clone(&numbers)), ("N", numbers)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn rows_are_converted_and_bad_ones_named_by_number() {
    let (bytes, file) = (counting(32_769), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, &bytes).unwrap();
    let schema = schema(&[("n", Int16), ("absent", Utf8)]);
    let mut reader =
        FileReader::open(file.path(), schema, &FileOptions::new(FileFormat::Parquet)).unwrap();
    let (rows, rejected) = drain(&mut reader).unwrap();
    assert_eq!((rows.len(), &*rows[32_767]), (32_768, "32767|NULL"));
    assert_eq!((rejected[0].line, &*rejected[0].text), (32_769, "{\"N\":32768}"));
    assert_eq!(reader.bytes_read(), bytes.len() as u64);
}

#[test]
fn a_stream_is_read_if_it_is_whole_and_has_a_declared_column() {
    let read = |bytes: &[u8], column| {
        load(bytes, &schema(&[(column, Int16)]), &FileOptions::new(FileFormat::Parquet))
    };
    let bytes = counting(2);
    assert_eq!(read(&zstd::encode_all(&bytes[..], 1).unwrap(), "n").unwrap().0, ["0", "1"]);
    assert_mentions(read(&bytes, "m").unwrap_err(), &["input", "\"N\"", "\"m\""]);
    assert_mentions(read(&bytes[..bytes.len() - 1], "n").unwrap_err(), &["input", "damaged"]);
}
