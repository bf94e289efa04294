//! Values as the JSON that YDB writes: compact, with sorted keys, times as numbers, and whole
//! floats without a fraction.
//!
//! Our own writer takes every array that it writes the same. Containers that hold any other are
//! put together from the JSON of their parts.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray, StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use freshetdb_formats::{encode_json, encode_json_values};

use super::documents::{DOCUMENT, malformed};
use super::time;
use crate::Error;

/// JSON text, without spaces and with its keys sorted.
pub(super) fn compact(text: &[u8]) -> Result<String> {
    let mut document: serde_json::Value = serde_json::from_slice(text).map_err(malformed)?;
    document.sort_all_objects();
    Ok(document.to_string())
}

/// The JSON of each value. That of NULL is `null`.
pub(super) fn to_json(values: &ArrayRef) -> Result<BinaryArray> {
    if let Some(plain) = plain(values)? {
        return written(&plain);
    }
    match values.data_type() {
        DataType::Struct(_) => structs(values.as_struct()),
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            sequences(lists, lists.offsets(), None, &to_json(lists.values())?)
        }
        DataType::Map(..) => {
            let maps = values.as_map();
            let keys = written(&cast(maps.keys(), &DataType::Utf8)?)?;
            sequences(maps, maps.offsets(), Some(&keys), &to_json(maps.values())?)
        }
        of if *of == DOCUMENT => each_row(values, |row, out| {
            out.extend(compact(values.as_string::<i64>().value(row).as_bytes())?.bytes());
            Ok(())
        }),
        _ => {
            let floats = written(values)?;
            each_row(values, |row, out| {
                out.extend(floats.value(row).strip_suffix(b".0").unwrap_or(floats.value(row)));
                Ok(())
            })
        }
    }
}

/// An array that our writer turns into YDB's JSON for `values`, if there is one.
fn plain(values: &ArrayRef) -> Result<Option<ArrayRef>> {
    Ok(match values.data_type() {
        DataType::Struct(_) | DataType::List(_) | DataType::Map(..) => None,
        of if *of == DOCUMENT => None,
        of if time::is_time(of) => Some(Arc::new(time::numbers(values)?)),
        of if of.is_binary() => {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            let texts = cast_with_options(values, &DataType::Utf8, &strict);
            Some(texts.map_err(|_| exec_datafusion_err!("a string in JSON must be UTF-8"))?)
        }
        of if of.is_floating() => {
            let (wide, mut has_whole) = (cast(values, &DataType::Float64)?, false);
            for float in wide.as_primitive::<Float64Type>().iter().flatten() {
                if !float.is_finite() {
                    return exec_err!("JSON has no number for {float}");
                }
                has_whole |= float.fract() == 0.0;
            }
            (!has_whole).then(|| Arc::clone(values))
        }
        _ => Some(Arc::clone(values)),
    })
}

fn written(values: &ArrayRef) -> Result<BinaryArray> {
    let field = Arc::new(Field::new("value", values.data_type().clone(), true));
    Ok(encode_json_values(&field, values).map_err(Error::from)?)
}

fn structs(rows: &StructArray) -> Result<BinaryArray> {
    let mut members: Vec<_> = rows.column_names().into_iter().zip(rows.columns()).collect();
    let is_tuple = members.iter().enumerate().all(|(at, (name, _))| name.parse() == Ok(at));
    if !is_tuple {
        members.sort_by_key(|&(name, _)| name);
    }
    if !is_tuple && rows.null_count() == 0 {
        let columns =
            members.iter().map(|(name, values)| Ok(plain(values)?.map(|plain| (name, plain))));
        if let Some(columns) = columns.collect::<Result<Option<Vec<_>>>>()? {
            return Ok(encode_json(&RecordBatch::try_from_iter(columns)?).map_err(Error::from)?);
        }
    }
    let names: ArrayRef =
        Arc::new(StringArray::from_iter_values(members.iter().map(|(name, _)| name)));
    let names = written(&names)?;
    let parts = members.iter().map(|(_, values)| to_json(values)).collect::<Result<Vec<_>>>()?;
    each_row(rows, |row, out| {
        let entry = |at: usize| ((!is_tuple).then(|| names.value(at)), parts[at].value(row));
        write_container((0..parts.len()).map(entry), !is_tuple, out);
        Ok(())
    })
}

/// Arrays, or objects if there are `keys`.
fn sequences(
    rows: &dyn Array,
    offsets: &OffsetBuffer<i32>,
    keys: Option<&BinaryArray>,
    items: &BinaryArray,
) -> Result<BinaryArray> {
    each_row(rows, |row, out| {
        let entry = |at: usize| (keys.map(|keys| keys.value(at)), items.value(at));
        let entries = (offsets[row] as usize..offsets[row + 1] as usize).map(entry);
        write_container(entries, keys.is_some(), out);
        Ok(())
    })
}

fn write_container<'a>(
    entries: impl Iterator<Item = (Option<&'a [u8]>, &'a [u8])>,
    is_object: bool,
    out: &mut Vec<u8>,
) {
    out.push(if is_object { b'{' } else { b'[' });
    for (at, (key, value)) in entries.enumerate() {
        out.extend((at > 0).then_some(b','));
        if let Some(key) = key {
            out.extend_from_slice(key);
            out.push(b':');
        }
        out.extend_from_slice(value);
    }
    out.push(if is_object { b'}' } else { b']' });
}

fn each_row(
    rows: &dyn Array,
    mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<BinaryArray> {
    let (mut out, mut offsets) = (Vec::new(), vec![0]);
    for row in 0..rows.len() {
        if rows.is_null(row) {
            out.extend_from_slice(b"null");
        } else {
            write(row, &mut out)?;
        }
        let end = i32::try_from(out.len());
        offsets.push(end.map_err(|_| exec_datafusion_err!("a batch has over 2 GiB of JSON"))?);
    }
    Ok(BinaryArray::new(OffsetBuffer::new(offsets.into()), out.into(), None))
}
