//! Decoding messages in each format, against DuckDB reading the same rows from files. Both use one
//! thread and fold every value into a checksum. The figures are processor time, the best of a few.
//!
//! `PYTHON` names an interpreter that has `duckdb`. An argument picks the formats that contain it.

use std::process::Command;
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs};

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Float64Array, Int32Array, Int64Array, RecordBatch,
    StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{
    DataType, Field, Float64Type, Int32Type, Int64Type, Schema, SchemaRef, TimeUnit,
    TimestampNanosecondType,
};
use freshetdb_formats::{MessageDecoder, MessageFormat, MessageOptions, encode_messages};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;

const ROWS: usize = 1_000_000;
const ROUNDS: usize = 5;
/// About as many rows as one worker decodes at a time.
const BATCH_ROWS: usize = 10_000;

/// Each format with the rows in one message.
const CASES: [(MessageFormat, usize); 8] = [
    (MessageFormat::Raw, 1),
    (MessageFormat::JsonEachRow, 1),
    (MessageFormat::JsonList, 100),
    (MessageFormat::JsonAsString, 100),
    (MessageFormat::Csv, 1),
    (MessageFormat::CsvWithNames, 100),
    (MessageFormat::TsvWithNames, 100),
    (MessageFormat::Parquet, 10_000),
];

fn main() {
    let wanted =
        env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let rows = requests();
    println!(
        "format          rows/message  Freshet ns/row  DuckDB ns/row  in files  times as fast"
    );
    for (format, per_message) in CASES.into_iter().filter(|case| case.0.name().contains(&wanted)) {
        let batches = slices(&rows, BATCH_ROWS).map(|batch| {
            BinaryArray::from_iter_values(
                slices(&batch, per_message).map(|rows| message(format, &rows)),
            )
        });
        let (ours, checksum) =
            freshet(format, &declared(format, &rows), &batches.collect::<Vec<_>>());
        // A Parquet message is a file, so DuckDB can also be given the very same bytes.
        let same_bytes = (format == MessageFormat::Parquet).then_some(per_message);
        for per_file in same_bytes.into_iter().chain([ROWS]) {
            let (theirs, expected) = duckdb(format, &files(format, &rows, per_file));
            assert_eq!(checksum, expected, "the two read different values in {}", format.name());
            let per_row = |seconds: f64| seconds * 1e9 / ROWS as f64;
            println!(
                "{:<15} {per_message:>12} {:>15.1} {:>14.1} {:>9} {:>14.2}",
                format.name(),
                per_row(ours),
                per_row(theirs),
                ROWS / per_file,
                theirs / ours
            );
        }
    }
}

fn requests() -> RecordBatch {
    let ids = || 0..ROWS as i64;
    let times = ids().map(|id| 1_700_000_000_000_000 + id * 7000);
    let hosts = ids().map(|id| format!("host-{}", id * 7919 % 1000));
    let paths = ids().map(|id| format!("/api/items/{}", id * 104_729 % 1_000_003));
    let statuses = ids().map(|id| [200, 200, 304, 404, 500][(id * 31 % 5) as usize]);
    let latencies = ids().map(|id| (id * 104_729 % 100_003) as f64 / 8.0);
    let columns: [(_, ArrayRef); 6] = [
        ("id", Arc::new(Int64Array::from_iter_values(ids()))),
        ("ts", Arc::new(TimestampMicrosecondArray::from_iter_values(times))),
        ("host", Arc::new(StringArray::from_iter_values(hosts))),
        ("path", Arc::new(StringArray::from_iter_values(paths))),
        ("status", Arc::new(Int32Array::from_iter_values(statuses))),
        ("latency", Arc::new(Float64Array::from_iter_values(latencies))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// The columns as SQL would declare them, where a `TIMESTAMP` has nanoseconds.
fn declared(format: MessageFormat, rows: &RecordBatch) -> SchemaRef {
    if matches!(format, MessageFormat::Raw | MessageFormat::JsonAsString) {
        return Arc::new(Schema::new(vec![Field::new("data", DataType::Utf8, true)]));
    }
    let fields = rows.schema_ref().fields().iter().map(|field| match field.data_type() {
        DataType::Timestamp(..) => {
            Field::new(field.name(), DataType::Timestamp(TimeUnit::Nanosecond, None), true)
        }
        other => Field::new(field.name(), other.clone(), true),
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn slices(rows: &RecordBatch, len: usize) -> impl Iterator<Item = RecordBatch> {
    (0..rows.num_rows()).step_by(len).map(move |start| rows.slice(start, len))
}

/// All of `rows` as one message.
fn message(format: MessageFormat, rows: &RecordBatch) -> Vec<u8> {
    let joined = |format, separator: u8| {
        let lines = encode_messages(rows, &MessageOptions::new(format)).unwrap();
        lines.iter().flatten().collect::<Vec<_>>().join(&separator)
    };
    let with_names =
        || [b"id,ts,host,path,status,latency\n", &joined(MessageFormat::Csv, b'\n')[..]].concat();
    match format {
        MessageFormat::Raw | MessageFormat::JsonEachRow | MessageFormat::JsonAsString => {
            joined(MessageFormat::JsonEachRow, b'\n')
        }
        MessageFormat::JsonList => {
            [b"[", &joined(MessageFormat::JsonEachRow, b',')[..], b"]"].concat()
        }
        MessageFormat::Csv => joined(MessageFormat::Csv, b'\n'),
        MessageFormat::CsvWithNames => with_names(),
        MessageFormat::TsvWithNames => {
            with_names().into_iter().map(|byte| if byte == b',' { b'\t' } else { byte }).collect()
        }
        MessageFormat::Parquet => {
            let properties = WriterProperties::builder()
                .set_compression(Compression::SNAPPY)
                .set_max_row_group_row_count(Some(BATCH_ROWS))
                .build();
            let mut writer =
                ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties)).unwrap();
            writer.write(rows).unwrap();
            writer.into_inner().unwrap()
        }
    }
}

fn files(format: MessageFormat, rows: &RecordBatch, per_file: usize) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (number, rows) in slices(rows, per_file).enumerate() {
        fs::write(directory.path().join(number.to_string()), message(format, &rows)).unwrap();
    }
    directory
}

/// The seconds that decoding takes, and the checksum.
fn freshet(format: MessageFormat, schema: &SchemaRef, batches: &[BinaryArray]) -> (f64, i64) {
    let all: Vec<_> = (0..schema.fields().len()).collect();
    let decoder = MessageDecoder::try_new(schema, &all, &MessageOptions::new(format)).unwrap();
    let round = |_| {
        let (wall, before) = (Instant::now(), processor_seconds());
        let decoded = batches.iter().map(|messages| decoder.decode(messages).unwrap().batch);
        let sum: f64 = decoded.map(|batch| batch.columns().iter().map(checksum).sum::<f64>()).sum();
        let spent = processor_seconds().zip(before).map(|(after, before)| after - before);
        (spent.unwrap_or(wall.elapsed().as_secs_f64()), sum as i64)
    };
    (0..ROUNDS).map(round).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

/// The time for which this thread has run, where the system tells.
fn processor_seconds() -> Option<f64> {
    // Linux brings the count up to date when the thread leaves the processor.
    std::thread::sleep(std::time::Duration::from_micros(1));
    let statistics = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    Some(statistics.split(' ').next()?.parse::<f64>().ok()? / 1e9)
}

/// Every term is a multiple of an eighth, so the sum is exact in any order.
fn checksum(column: &ArrayRef) -> f64 {
    let sum: i64 = match column.data_type() {
        DataType::Float64 => return column.as_primitive::<Float64Type>().values().iter().sum(),
        DataType::Int64 => column.as_primitive::<Int64Type>().values().iter().sum(),
        DataType::Int32 => {
            column.as_primitive::<Int32Type>().values().iter().copied().map(i64::from).sum()
        }
        DataType::Utf8 => column.as_string::<i32>().offsets().lengths().sum::<usize>() as i64,
        _ => {
            let nanos = column.as_primitive::<TimestampNanosecondType>().values();
            nanos.iter().map(|nanos| (nanos / 1000) & 0xFFFF).sum()
        }
    };
    sum as f64
}

fn duckdb(format: MessageFormat, files: &TempDir) -> (f64, i64) {
    let output = Command::new(env::var("PYTHON").unwrap_or_else(|_| "python3".to_owned()))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../benches/duckdb_formats.py"))
        .args([format.name(), &ROUNDS.to_string()])
        .arg(files.path().join("*"))
        .output()
        .unwrap();
    assert!(output.status.success(), "DuckDB failed: {}", String::from_utf8_lossy(&output.stderr));
    let output = String::from_utf8_lossy(&output.stdout);
    let (seconds, checksum) = output.trim().split_once(' ').unwrap();
    (seconds.parse().unwrap(), checksum.parse().unwrap())
}
