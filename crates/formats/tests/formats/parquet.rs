//! Parquet files.

use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::DataType::{self, Int16, Int64, Timestamp, Utf8};
use arrow::datatypes::TimeUnit;
use freshetdb_formats::{FileFormat, FileOptions, FileReader};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataWriter};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::{TIMESTAMP, assert_mentions, drain, load, schema};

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

/// A file that has each Julian day and nanosecond as `at`, and as the only item of `all`.
fn int96_times(times: &[(u32, u64)]) -> Vec<u8> {
    let layout = "message m { required int96 unused; optional int96 at;
        optional group all (LIST) { repeated group list { optional int96 element; } } }";
    let layout = Arc::new(parse_message_type(layout).unwrap());
    let int96 =
        |&(day, nanos): &(u32, u64)| Int96::from(vec![nanos as u32, (nanos >> 32) as u32, day]);
    let values: Vec<_> = times.iter().map(int96).collect();
    let mut writer = SerializedFileWriter::new(Vec::new(), layout, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for depth in [0, 1, 3] {
        let (defined, repeated) = (vec![depth; times.len()], vec![0; times.len()]);
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int96Type>().write_batch(&values, Some(&defined), Some(&repeated)).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn int96_times_are_exact_or_refused() {
    let times = [(5_373_484, 86_399_999_999_000), (2_440_588, 1), (1_721_426, 0), (5_373_484, 1)];
    let read = |times: &[_], name, data_type| {
        let options = FileOptions::new(FileFormat::Parquet);
        load(int96_times(times), &schema(&[(name, data_type)]), &options).unwrap()
    };
    let micros = Timestamp(TimeUnit::Microsecond, None);
    let (rows, rejected) = read(&times, "at", micros.clone());
    assert_eq!(rows, ["9999-12-31T23:59:59.999999", "0001-01-01T00:00:00"]);
    assert_eq!(rejected.iter().map(|bad| bad.line).collect::<Vec<_>>(), [2, 4]);
    assert_mentions(&rejected[1].cause, &["9999-12-31T00:00:00.000000001", "fraction"]);

    let (rows, rejected) = read(&times, "at", TIMESTAMP);
    assert_eq!(rows, ["1970-01-01T00:00:00.000000001"]);
    assert_mentions(&rejected[0].cause, &["9999-12-31", "out of range"]);
    assert_eq!(read(&times[1..2], "at", TIMESTAMP).0, rows);

    let (rows, _) = read(&times, "all", DataType::new_list(micros, true));
    assert_eq!(rows, ["[9999-12-31T23:59:59.999999]", "[0001-01-01T00:00:00]"]);
}

/// A file of the one number 7 in a page that claims the checksum of `claimed`.
fn checksummed(claimed: i64) -> Vec<u8> {
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![7]));
    let batch = RecordBatch::try_from_iter([("n", numbers)]).unwrap();
    let plain = WriterProperties::builder().set_dictionary_enabled(false).build();
    let mut bytes = Vec::new();
    let mut writer = ArrowWriter::try_new(&mut bytes, batch.schema(), Some(plain)).unwrap();
    writer.write(&batch).unwrap();
    let metadata = writer.close().unwrap();
    let chunk = metadata.row_group(0).column(0);
    bytes.truncate(4 + chunk.compressed_size() as usize);

    // The library writes no checksums, so one goes in as Thrift field 4 of the page header.
    let mut crc = flate2::Crc::new();
    crc.update(&claimed.to_le_bytes());
    let zigzag = (crc.sum() << 1) ^ (crc.sum() as i32 >> 31) as u32;
    let varint = (0..5).map(|i| (zigzag >> (7 * i)) as u8 & 0x7F | if i < 4 { 0x80 } else { 0 });
    assert_eq!(bytes[10], 0x2C, "field 5 follows field 3");
    bytes.splice(10..11, [0x15].into_iter().chain(varint).chain([0x1C]));

    let chunk = chunk.clone().into_builder().set_total_compressed_size(bytes.len() as i64 - 4);
    let group = metadata.row_group(0).clone().into_builder();
    let group = group.set_column_metadata(vec![chunk.build().unwrap()]).build().unwrap();
    let metadata = ParquetMetaData::new(metadata.file_metadata().clone(), vec![group]);
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish().unwrap();
    bytes
}

#[test]
fn a_page_must_match_its_checksum() {
    let read =
        |bytes| load(bytes, &schema(&[("n", Int64)]), &FileOptions::new(FileFormat::Parquet));
    assert_eq!(read(checksummed(7)).unwrap().0, ["7"]);
    assert_mentions(read(checksummed(8)).unwrap_err(), &["damaged", "checksum"]);
}

#[test]
fn damage_prints_no_panic_and_hides_no_other() {
    // The panic hook and stderr belong to the process, so the test runs again in one of its own.
    if env::var_os("IN_OWN_PROCESS").is_none() {
        let output = Command::new(env::current_exe().unwrap())
            .args(["damage_prints_no_panic", "--nocapture"])
            .env("IN_OWN_PROCESS", "1")
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(stderr.matches("panicked").count(), 1, "{stderr}");
        return assert_mentions(stderr, &["unrelated"]);
    }
    let (whole, options) = (counting(2), FileOptions::new(FileFormat::Parquet));
    let errors = (0..whole.len()).filter_map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        load(bytes, &schema(&[("n", Int64)]), &options).err()
    });
    assert!(errors.filter(|error| error.to_string().contains("inconsistent")).count() > 0);
    panic!("unrelated");
}
