//! Whatever is written reads back as the same values.

use std::path::Path;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::TimeUnit::*;
use arrow::datatypes::{IntervalMonthDayNano, IntervalUnit, i256};
use freshetdb_formats::{FileFormat, FileReader, FileWriter};
use rand::prelude::*;

use crate::support::{TIMESTAMP, map_of, options, struct_of, write_options};

const INTERVAL: DataType = Interval(IntervalUnit::MonthDayNano);

/// Pieces of text that mean something to some reader.
const PIECES: &[&str] = &[
    "",
    "a",
    "é😀",
    "\"",
    ",",
    ";",
    "|",
    "\t",
    " ",
    "\n",
    "\r",
    "\r\n",
    "\\",
    "\\N",
    "\\x",
    "ff",
    "NA",
    "null",
    "0",
    "5",
    "=",
    "+",
    "-",
    "@",
    "'",
    "\0",
    "\u{A0}",
    "\u{FEFF}",
    "sep=",
    "PK\u{3}\u{4}",
    "[",
];

fn types() -> Vec<DataType> {
    let mut types = vec![Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    types.extend([Float32, Float64, Decimal128(38, 10), Decimal128(4, 3), Decimal128(20, 0)]);
    types.extend([Decimal256(76, 40), Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView]);
    types.extend([Date32, Time32(Second), Time32(Millisecond), Time64(Microsecond)]);
    types.extend([Time64(Nanosecond), INTERVAL]);
    for unit in [Second, Millisecond, Microsecond, Nanosecond] {
        // Before 1900, this zone's offset is not a whole number of minutes.
        let zone = Some("Europe/Amsterdam".into());
        types.extend([Timestamp(unit, None), Timestamp(unit, zone), Duration(unit)]);
    }
    let lists: Vec<_> = types.iter().map(|item| DataType::new_list(item.clone(), true)).collect();
    types.extend(lists);
    let inner = struct_of(&[("text", Utf8), ("at", TIMESTAMP), ("b", Binary)]);
    types.push(struct_of(&[("n", Float64), ("list", DataType::new_list(inner, true))]));
    types.extend([map_of(Utf8, Float32), map_of(Int32, DataType::new_large_list(Utf8, true))]);
    types
}

fn text(rng: &mut StdRng) -> String {
    (0..rng.random_range(1..4)).map(|_| *PIECES.choose(rng).unwrap()).collect()
}

fn word(rng: &mut StdRng) -> i64 {
    match rng.random_range(0..5) {
        0 => *[0, 0, 1, -1, 1234, i64::MIN, i64::MAX].choose(rng).unwrap(),
        _ => rng.random::<i64>() >> rng.random_range(0..64),
    }
}

fn float(rng: &mut StdRng) -> f64 {
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 1.234, 5e-324, f64::MAX];
    match f64::from_bits(rng.random()) {
        any if rng.random() && !any.is_nan() => any,
        _ => *special.choose(rng).unwrap(),
    }
}

fn array(data_type: &DataType, rows: usize, null_share: f64, rng: &mut StdRng) -> ArrayRef {
    let nulls: NullBuffer = (0..rows).map(|_| !rng.random_bool(null_share)).collect();
    let mut words = |fit: &dyn Fn(i64) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values((0..rows).map(|_| fit(word(rng)))))
    };
    let narrow = |words: ArrayRef| cast(&words, &Int32).unwrap();
    let lengths = |rng: &mut StdRng| {
        nulls.iter().map(|valid| if valid { rng.random_range(0..4) } else { 0 }).collect::<Vec<_>>()
    };
    let values: ArrayRef = match data_type {
        Boolean => words(&|word| word & 1),
        Int8 | Int16 | Int32 => {
            words(&|word| word >> (64 - 8 * data_type.primitive_width().unwrap()))
        }
        UInt8 | UInt16 | UInt32 => {
            words(&|word| word & ((1 << (8 * data_type.primitive_width().unwrap())) - 1))
        }
        UInt64 => Arc::new(UInt64Array::from_iter_values((0..rows).map(|_| word(rng) as u64))),
        Int64 | Duration(_) | Timestamp(Nanosecond, _) => words(&|word| word),
        Timestamp(Microsecond, _) => words(&|word| word >> 1),
        Timestamp(Millisecond, _) => words(&|word| word >> 11),
        Timestamp(Second, _) => words(&|word| word >> 21),
        Date32 => narrow(words(&|word| word % 90_000_000)),
        Time32(Second) => narrow(words(&|word| word.rem_euclid(86_400))),
        Time32(_) => narrow(words(&|word| word.rem_euclid(86_400_000))),
        Time64(Microsecond) => words(&|word| word.rem_euclid(86_400_000_000)),
        Time64(_) => words(&|word| word.rem_euclid(86_400_000_000_000)),
        Float32 | Float64 => {
            Arc::new(Float64Array::from_iter_values((0..rows).map(|_| float(rng))))
        }
        &Decimal128(precision, _) => {
            let limit = 10_i128.pow(precision.into());
            let values = (0..rows).map(|_| i128::from(word(rng)) * i128::from(word(rng)) % limit);
            Arc::new(Decimal128Array::from_iter_values(values).with_data_type(data_type.clone()))
        }
        Decimal256(..) => {
            let values = (0..rows)
                .map(|_| (0..4).fold(i256::ONE, |product, _| product * i256::from(word(rng) >> 1)));
            Arc::new(Decimal256Array::from_iter_values(values).with_data_type(data_type.clone()))
        }
        Utf8 | LargeUtf8 | Utf8View => {
            Arc::new(StringArray::from_iter_values((0..rows).map(|_| text(rng))))
        }
        Binary | LargeBinary | BinaryView => {
            let values = (0..rows).map(|_| match rng.random_range(0..3) {
                0 => word(rng).to_le_bytes().to_vec(),
                _ => text(rng).into_bytes(),
            });
            Arc::new(BinaryArray::from_iter_values(values.collect::<Vec<_>>()))
        }
        Interval(_) => Arc::new(IntervalMonthDayNanoArray::from_iter_values(
            (0..rows)
                .map(|_| IntervalMonthDayNano::new(word(rng) as i32, word(rng) as i32, word(rng))),
        )),
        List(item) | LargeList(item) => {
            let lengths = lengths(rng);
            let items = array(item.data_type(), lengths.iter().sum(), 0.2, rng);
            Arc::new(ListArray::new(item.clone(), OffsetBuffer::from_lengths(lengths), items, None))
        }
        Struct(fields) => {
            let children = fields.iter().map(|field| {
                array(field.data_type(), rows, if field.is_nullable() { 0.2 } else { 0.0 }, rng)
            });
            Arc::new(StructArray::new(fields.clone(), children.collect(), None))
        }
        Map(field, _) => {
            let lengths = lengths(rng);
            let entries = array(field.data_type(), lengths.iter().sum(), 0.0, rng);
            let offsets = OffsetBuffer::from_lengths(lengths);
            Arc::new(MapArray::new(
                field.clone(),
                offsets,
                entries.as_struct().clone(),
                None,
                false,
            ))
        }
        other => panic!("no generator for {other}"),
    };
    let data = cast(&values, data_type).unwrap().to_data();
    make_array(data.into_builder().nulls(Some(nulls)).build().unwrap())
}

/// A few columns of random types, some of them with awkward names.
fn batch(types: &[DataType], rng: &mut StdRng) -> RecordBatch {
    let rows = rng.random_range(0..30);
    let columns = types.iter().enumerate().map(|(at, data_type)| {
        let name = format!("{}{at}{}", text(rng), text(rng));
        (format!("{name}{}", "_".repeat(at)), array(data_type, rows, 0.25, rng), true)
    });
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn assert_round_trip(path: &Path, batch: &RecordBatch, settings: &[(&str, &str)]) {
    let format = FileFormat::from_path(path).unwrap();
    let context = format!("{path:?} {settings:?} {batch:?}");
    let mut writer =
        FileWriter::create(path, batch.schema(), &write_options(format, settings)).expect(&context);
    let half = batch.num_rows() / 2;
    writer.write(&batch.slice(0, half)).expect(&context);
    writer.write(&batch.slice(half, batch.num_rows() - half)).expect(&context);
    writer.finish().unwrap();

    let mut options = options(format, settings);
    options.decimal_comma = (options.delimiter == Some(b';')).then_some(false);
    let mut reader = FileReader::open(path, batch.schema(), &options).expect(&context);
    let mut parts = Vec::new();
    while let Some(chunk) = reader.next_chunk().expect(&context) {
        let loaded = chunk.decode().expect(&context);
        assert_eq!(loaded.rejected, [], "{context}");
        parts.push(loaded.batch);
    }
    assert_eq!(&concat_batches(&batch.schema(), &parts).unwrap(), batch, "{path:?} {settings:?}");
}

#[test]
fn every_type_comes_back_from_every_format() {
    let (directory, types) = (tempfile::tempdir().unwrap(), types());
    let bytes = [Utf8, Binary];
    for seed in 0..4 * types.len() {
        let rng = &mut StdRng::seed_from_u64(seed as u64);
        // Each type is tried in turn, then text alone, where the first cell and NULL are delicate.
        let mut chosen = vec![types[seed % types.len()].clone()];
        chosen.extend((0..seed / types.len()).map(|_| types.choose(rng).unwrap().clone()));
        if seed >= 3 * types.len() {
            chosen = vec![bytes.choose(rng).unwrap().clone(); rng.random_range(1..3)];
        }
        let batch = batch(&chosen, rng);
        let suffix = ["", "", ".gz", ".zst"].choose(rng).unwrap();
        let path = |extension: &str| directory.path().join(format!("{seed}.{extension}"));
        assert_round_trip(&path(&format!("jsonl{suffix}")), &batch, &[]);
        if !chosen.iter().any(|it| [INTERVAL, DataType::new_list(INTERVAL, true)].contains(it)) {
            assert_round_trip(&path("parquet"), &batch, &[]);
        }
        for extension in ["csv", "tsv"] {
            let mut settings = vec![
                ("null", *["", "", "", "NA", "\\N", "0", "NaN", "'="].choose(rng).unwrap()),
                ("header", *["true", "false"].choose(rng).unwrap()),
                ("escape_formulas", *["true", "false"].choose(rng).unwrap()),
            ];
            if rng.random_bool(0.4) {
                settings.push(("delimiter", *[";", "|", " ", ":", "-", "."].choose(rng).unwrap()));
            }
            assert_round_trip(&path(&format!("{extension}{suffix}")), &batch, &settings);
        }
    }
}

#[test]
fn a_first_cell_is_not_taken_for_something_else() {
    let directory = tempfile::tempdir().unwrap();
    let firsts = [Some("sep=;"), Some("\u{FEFF}a"), Some("PK\u{3}\u{4}"), Some("BZh91AY&SY"), None];
    for (at, first) in firsts.into_iter().enumerate() {
        let column: ArrayRef = Arc::new(StringArray::from(vec![first, None]));
        let batch = RecordBatch::try_from_iter([("v", column)]).unwrap();
        let path = directory.path().join(format!("{at}.csv"));
        assert_round_trip(&path, &batch, &[("null", ""), ("header", "false")]);
    }
}

#[test]
fn raw_lines_come_back_across_chunks() {
    let directory = tempfile::tempdir().unwrap();
    let lines = StringArray::from_iter_values((0..100_000).map(|n| format!(" =\"é\",\t{n} ")));
    for (name, data_type) in [("text.raw", Utf8View), ("bytes.raw.zst", Binary)] {
        let batch = RecordBatch::try_from_iter([("v", cast(&lines, &data_type).unwrap())]).unwrap();
        assert_round_trip(&directory.path().join(name), &batch, &[]);
    }
}
