//! Writing rows as JSON objects that the decoder reads back exactly.
//!
//! Arrow's encoders do the work, except where they would lose a value or are slow.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayAccessor, AsArray, BinaryArray, Int64Array, MapArray, RecordBatch};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, FieldRef, Float32Type, Float64Type, Int64Type,
    TimeUnit, i256,
};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{Datelike, NaiveDate};

use super::numbers::{write_decimal, write_duration};
use crate::names::repeated_name;
use crate::simd::find_json_special;
use crate::value::time::{Moment, SECONDS_PER_DAY};
use crate::{Error, Result};

static OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Exact))
});

/// Each row as one compact JSON object, with its fields in column order and no line end.
///
/// Readers keep only one value of a repeated key, so columns that share a name are an error.
/// [`with_distinct_names`](crate::with_distinct_names) renames them.
pub fn encode_json(batch: &RecordBatch) -> Result<BinaryArray> {
    collect_rows(batch.num_rows(), infallible(row_encoder(batch)?))
}

/// A function that appends the object for one row of `batch`.
pub(crate) fn row_encoder(batch: &RecordBatch) -> Result<impl FnMut(usize, &mut Vec<u8>)> {
    if let Some(name) = repeated_name(batch.schema_ref().fields()) {
        return Err(Error::Columns(format!(
            "cannot write two columns named \"{name}\" as JSON; rename one with AS"
        )));
    }
    let mut fields = Vec::with_capacity(batch.num_columns());
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let mut key = if fields.is_empty() { Vec::new() } else { vec![b','] };
        write_text(field.name().as_bytes(), &mut key);
        key.push(b':');
        fields.push((key, value_encoder(field, array)?));
    }
    Ok(move |row, out: &mut Vec<u8>| {
        out.push(b'{');
        for (key, encode) in &mut fields {
            out.extend_from_slice(key);
            encode(row, out);
        }
        out.push(b'}');
    })
}

/// Each value of one column as JSON, as [`encode_json`] writes it. NULL is `null`.
pub fn encode_json_values(field: &FieldRef, array: &dyn Array) -> Result<BinaryArray> {
    collect_rows(array.len(), infallible(value_encoder(field, array)?))
}

fn infallible(
    mut write: impl FnMut(usize, &mut Vec<u8>),
) -> impl FnMut(usize, &mut Vec<u8>) -> Result<()> {
    move |row, out| {
        write(row, out);
        Ok(())
    }
}

/// What `write` appends for each row.
pub(crate) fn collect_rows(
    rows: usize,
    mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<BinaryArray> {
    let mut out = Vec::new();
    let mut offsets = Vec::with_capacity(rows + 1);
    offsets.push(0);
    for row in 0..rows {
        write(row, &mut out)?;
        offsets.push(
            i32::try_from(out.len()).map_err(|_| ArrowError::OffsetOverflowError(out.len()))?,
        );
    }
    out.shrink_to_fit();
    Ok(BinaryArray::new(OffsetBuffer::new(offsets.into()), Buffer::from_vec(out), None))
}

/// A function that appends the JSON of one row of `array`.
pub(crate) fn value_encoder<'a>(
    field: &'a FieldRef,
    array: &'a dyn Array,
) -> Result<impl FnMut(usize, &mut Vec<u8>) + use<'a>> {
    let encoder = make_encoder(field, array, &OPTIONS);
    let mut encoder =
        encoder.map_err(|source| Error::Encode { column: field.name().clone(), source })?;
    Ok(move |row, out: &mut Vec<u8>| write_nullable(&mut encoder, row, out))
}

fn write_nullable(encoder: &mut NullableEncoder, row: usize, out: &mut Vec<u8>) {
    if encoder.is_null(row) {
        out.extend_from_slice(b"null");
    } else {
        encoder.encode(row, out);
    }
}

/// Supplies our own encoders, at any depth of nesting.
#[derive(Debug)]
struct Exact;

impl EncoderFactory for Exact {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder = match array.data_type() {
            DataType::Float32 => each_value(array.as_primitive::<Float32Type>(), write_float),
            DataType::Float64 => each_value(array.as_primitive::<Float64Type>(), write_float),
            &DataType::Decimal128(_, scale) => {
                each_value(array.as_primitive::<Decimal128Type>(), move |value, out| {
                    write_decimal(i256::from_i128(value), scale, out);
                })
            }
            &DataType::Decimal256(_, scale) => {
                each_value(array.as_primitive::<Decimal256Type>(), move |value, out| {
                    write_decimal(value, scale, out);
                })
            }
            &DataType::Duration(unit) => {
                let counts = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
                each_row(move |row, out| write_duration(counts.value(row), unit, out))
            }
            &(DataType::Time32(unit) | DataType::Time64(unit)) => {
                check_within_day(array, unit)?;
                return Ok(None);
            }
            DataType::Utf8 => each_value(array.as_string::<i32>(), write_str),
            DataType::LargeUtf8 => each_value(array.as_string::<i64>(), write_str),
            DataType::Utf8View => each_value(array.as_string_view(), write_str),
            DataType::Binary => each_value(array.as_binary::<i32>(), write_binary),
            DataType::LargeBinary => each_value(array.as_binary::<i64>(), write_binary),
            DataType::BinaryView => each_value(array.as_binary_view(), write_binary),
            DataType::FixedSizeBinary(_) => each_value(array.as_fixed_size_binary(), write_binary),
            DataType::Date32 => {
                let days = counts_in_calendar(array, |days| days)?;
                each_row(move |row, out| {
                    out.push(b'"');
                    write_date(days.value(row), out);
                    out.push(b'"');
                })
            }
            &DataType::Timestamp(unit, ref zone) => {
                let day_of =
                    |count| Moment::from_count(count, unit).seconds.div_euclid(SECONDS_PER_DAY);
                let (counts, zoned) = (counts_in_calendar(array, day_of)?, zone.is_some());
                each_row(move |row, out| write_timestamp(counts.value(row), unit, zoned, out))
            }
            DataType::Struct(fields) => {
                let Some(name) = repeated_name(fields) else { return Ok(None) };
                return Err(ArrowError::JsonError(format!("two fields are named \"{name}\"")));
            }
            DataType::Map(..) => map_encoder(field, array.as_map(), options)?,
            // Arrow's own encoder overlooks NULLs among a dictionary's values.
            DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
                let dictionary = array.as_any_dictionary();
                let keys = dictionary.normalized_keys();
                let mut values = make_encoder(field, dictionary.values(), options)?;
                each_row(move |row, out| values.encode(keys[row], out))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

struct EachRow<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for EachRow<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}

fn each_row<'a>(write: impl FnMut(usize, &mut Vec<u8>) + 'a) -> Box<dyn Encoder + 'a> {
    Box::new(EachRow(write))
}

fn each_value<'a, A: ArrayAccessor + 'a>(
    array: A,
    write: impl Fn(A::Item, &mut Vec<u8>) + 'a,
) -> Box<dyn Encoder + 'a> {
    each_row(move |row, out| write(array.value(row), out))
}

/// Unlike Arrow's encoder, takes keys that are not text, and puts them in quotes.
fn map_encoder<'a>(
    field: &'a FieldRef,
    map: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let mut keys = make_encoder(field, map.keys(), options)?;
    let mut values = make_encoder(field, map.values(), options)?;
    Ok(each_row(move |row, out| {
        let entries = map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
        out.push(b'{');
        for entry in entries.clone() {
            if entry > entries.start {
                out.push(b',');
            }
            let start = out.len();
            write_nullable(&mut keys, entry, out);
            if out[start] != b'"' {
                let key = out.split_off(start);
                write_text(&key, out);
            }
            out.push(b':');
            write_nullable(&mut values, entry, out);
        }
        out.push(b'}');
    }))
}

fn write_float<T: lexical_core::ToLexical + Into<f64>>(value: T, out: &mut Vec<u8>) {
    match value.into() {
        f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
        wide if wide.is_nan() => out.extend_from_slice(b"\"NaN\""),
        _ => out.extend_from_slice(lexical_core::write(value, &mut [0; lexical_core::BUFFER_SIZE])),
    }
}

fn write_str(text: &str, out: &mut Vec<u8>) {
    write_text(text.as_bytes(), out);
}

fn write_text(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let mut at = 0;
    loop {
        let stop = find_json_special(text, at);
        out.extend_from_slice(&text[at..stop]);
        match text.get(stop) {
            None => break,
            Some(&byte @ (b'"' | b'\\')) => out.extend([b'\\', byte]),
            Some(b'\n') => out.extend_from_slice(b"\\n"),
            Some(b'\r') => out.extend_from_slice(b"\\r"),
            Some(b'\t') => out.extend_from_slice(b"\\t"),
            Some(control) => write!(out, "\\u{control:04x}").expect("a Vec takes any write"),
        }
        at = stop + 1;
    }
    out.push(b'"');
}

fn write_binary(bytes: &[u8], out: &mut Vec<u8>) {
    if simdutf8::basic::from_utf8(bytes).is_ok() {
        write_text(bytes, out);
    } else {
        out.extend_from_slice(b"{\"base64\":\"");
        out.extend_from_slice(STANDARD.encode(bytes).as_bytes());
        out.extend_from_slice(b"\"}");
    }
}

fn date_of(days: i64) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(days.try_into().ok()?)
}

/// The numbers behind dates or timestamps, once it is sure that each falls on a day with a name.
fn counts_in_calendar(
    array: &dyn Array,
    day_of: impl Fn(i64) -> i64,
) -> Result<Int64Array, ArrowError> {
    let counts = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
    match [min(&counts), max(&counts)]
        .into_iter()
        .flatten()
        .find(|&count| date_of(day_of(count)).is_none())
    {
        Some(count) => Err(ArrowError::JsonError(format!(
            "{count} is beyond the calendar for {}",
            array.data_type()
        ))),
        None => Ok(counts),
    }
}

/// Arrow's encoder would write the text of its error in place of such a time.
fn check_within_day(times: &dyn Array, unit: TimeUnit) -> Result<(), ArrowError> {
    let counts = match times.data_type() {
        DataType::Time32(_) => cast(&cast(times, &DataType::Int32)?, &DataType::Int64)?,
        _ => cast(times, &DataType::Int64)?,
    };
    let counts = counts.as_primitive::<Int64Type>();
    let is_outside =
        |&count: &i64| !(0..SECONDS_PER_DAY).contains(&Moment::from_count(count, unit).seconds);
    match [min(counts), max(counts)].into_iter().flatten().find(is_outside) {
        Some(count) => Err(ArrowError::JsonError(format!(
            "{count} is not a time of day for {}",
            times.data_type()
        ))),
        None => Ok(()),
    }
}

fn write_date(days: i64, out: &mut Vec<u8>) {
    let date = date_of(days).expect("the range was checked");
    match date.year() {
        year @ 0..=9999 => out.extend(digits::<4>(year as u32)),
        year => write!(out, "{year:+05}").expect("a Vec takes any write"),
    }
    write_pairs([(b'-', date.month()), (b'-', date.day())], out);
}

fn write_timestamp(count: i64, unit: TimeUnit, zoned: bool, out: &mut Vec<u8>) {
    let Moment { seconds, nanos } = Moment::from_count(count, unit);
    out.push(b'"');
    write_date(seconds.div_euclid(SECONDS_PER_DAY), out);
    let time = seconds.rem_euclid(SECONDS_PER_DAY) as u32;
    write_pairs([(b'T', time / 3600), (b':', time / 60 % 60), (b':', time % 60)], out);
    if nanos != 0 {
        out.push(b'.');
        match nanos {
            _ if nanos.is_multiple_of(1_000_000) => out.extend(digits::<3>(nanos / 1_000_000)),
            _ if nanos.is_multiple_of(1_000) => out.extend(digits::<6>(nanos / 1_000)),
            _ => out.extend(digits::<9>(nanos)),
        }
    }
    out.extend_from_slice(if zoned { b"Z\"" } else { b"\"" });
}

/// Writes each separator and then its number, in two digits.
fn write_pairs<const N: usize>(parts: [(u8, u32); N], out: &mut Vec<u8>) {
    for (separator, number) in parts {
        let [tens, ones] = digits(number);
        out.extend([separator, tens, ones]);
    }
}

fn digits<const N: usize>(mut number: u32) -> [u8; N] {
    let mut digits = [0; N];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
    digits
}
