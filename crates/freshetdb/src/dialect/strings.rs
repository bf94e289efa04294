//! Functions of strings. They work on bytes, and give text if they were given text.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, ListBuilder, MapBuilder,
    StringArray, StringBuilder, UInt32Array,
};
use datafusion::arrow::compute::kernels::concat_elements::concat_element_binary;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::regex::expr_fn::regexp_like;
use datafusion::functions_nested::expr_fn::array_to_string;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit};

use super::kernel::{done, kernel};
use super::operations::Value;

pub(super) fn plan(name: &str, arguments: &[Value]) -> Result<Expr> {
    let joined = |left, right| binary_expr(left, Operator::StringConcat, right);
    match (name, arguments) {
        ("||", [left, right]) if left.of.is_string() && right.of.is_string() => {
            Ok(joined(left.to(&DataType::Utf8), right.to(&DataType::Utf8)))
        }
        ("||", [left, right]) => {
            Ok(kernel("concat", DataType::Binary, vec![left.bytes()?, right.bytes()?], |arrays| {
                done(concat_element_binary(bytes(arrays, 0), bytes(arrays, 1))?)
            }))
        }
        ("ToBytes", [value]) => value.checked(value.is_string(), "a string", &kind_of(value)),
        ("LENGTH", [value]) => Ok(kernel(name, DataType::UInt32, vec![value.bytes()?], |arrays| {
            let lengths = bytes(arrays, 0).iter().map(|value| Some(value?.len() as u32));
            done(lengths.collect::<UInt32Array>())
        })),
        ("SUBSTRING", [value, start, length @ ..]) => substring(value, start, length.first()),
        ("FIND", [value, part]) => {
            Ok(kernel(name, DataType::UInt32, vec![value.bytes()?, part.bytes()?], |arrays| {
                let found =
                    pairs(arrays).map(|pair| pair.and_then(|(a, b)| Some(find(a, b)? as u32)));
                done(found.collect::<UInt32Array>())
            }))
        }
        ("StartsWith", [value, part]) => test(name, value, part, <[u8]>::starts_with),
        ("EndsWith", [value, part]) => test(name, value, part, <[u8]>::ends_with),
        ("String::Contains", [value, part]) => {
            let found = test(name, value, part, |value, part| find(value, part).is_some());
            found.map(Expr::is_true)
        }
        ("LIKE", [value, pattern]) => Ok(lossy_text(value)?.like(lossy_text(pattern)?)),
        ("ILIKE", [value, pattern]) => Ok(lossy_text(value)?.ilike(lossy_text(pattern)?)),
        ("REGEXP", [value, pattern]) => {
            Ok(regexp_like(lossy_text(value)?, lossy_text(pattern)?, None))
        }
        ("MATCH", [value, pattern]) => {
            let whole = joined(joined(lit("\\A(?:"), lossy_text(pattern)?), lit(")\\z"));
            Ok(regexp_like(lossy_text(value)?, whole, None))
        }
        ("String::AsciiToLower", [value]) => {
            map(name, value, &kind_of(value), |value| Some(value.to_ascii_lowercase()))
        }
        ("String::AsciiToUpper", [value]) => {
            map(name, value, &kind_of(value), |value| Some(value.to_ascii_uppercase()))
        }
        ("String::Strip", [value]) => {
            map(name, value, &kind_of(value), |value| Some(value.trim_ascii().to_vec()))
        }
        ("String::Base64Encode", [value]) => {
            map(name, value, &DataType::Utf8, |value| Some(STANDARD.encode(value).into_bytes()))
        }
        ("String::Base64Decode", [value]) => map(name, value, &DataType::Binary, |value| {
            STANDARD.decode(value).or_else(|_| URL_SAFE.decode(value)).ok()
        }),
        ("String::JoinFromList", [list, separator]) => {
            let is_strings = matches!(&list.of, DataType::List(item) if item.data_type().is_string() || item.data_type().is_binary());
            let texts = DataType::new_list(DataType::Utf8, true);
            let list = list.checked(is_strings, "a list of strings", &texts)?;
            Ok(array_to_string(list, lossy_text(separator)?))
        }
        ("String::SplitToList", [value, delimiter, is_whole, skips_empty]) => {
            split(value, delimiter, is_whole, skips_empty)
        }
        ("Dsv::Parse", [value]) => dsv(value, lit("\t".as_bytes())),
        ("Dsv::Parse", [value, delimiter]) => dsv(value, delimiter.bytes()?),
        _ => plan_err!("there is no such operation with {} argument(s)", arguments.len()),
    }
}

fn kind_of(value: &Value) -> DataType {
    if value.of.is_binary() { DataType::Binary } else { DataType::Utf8 }
}

fn bytes(arrays: &[ArrayRef], at: usize) -> &BinaryArray {
    arrays[at].as_binary()
}

/// The first two arguments, where neither is NULL.
fn pairs(arrays: &[ArrayRef]) -> impl Iterator<Item = Option<(&[u8], &[u8])>> {
    bytes(arrays, 0).iter().zip(bytes(arrays, 1)).map(|(first, second)| first.zip(second))
}

fn find(value: &[u8], part: &[u8]) -> Option<usize> {
    if part.is_empty() { Some(0) } else { value.windows(part.len()).position(|at| at == part) }
}

/// A string as text to search in. Bytes that are not UTF-8 become U+FFFD.
pub(super) fn lossy_text(value: &Value) -> Result<Expr> {
    if !value.of.is_binary() {
        return value.checked(value.is_string(), "a string", &DataType::Utf8);
    }
    Ok(kernel("text", DataType::Utf8, vec![value.bytes()?], |arrays| {
        let texts = bytes(arrays, 0).iter().map(|value| value.map(String::from_utf8_lossy));
        done(texts.collect::<StringArray>())
    }))
}

fn test(name: &str, value: &Value, part: &Value, holds: fn(&[u8], &[u8]) -> bool) -> Result<Expr> {
    Ok(kernel(name, DataType::Boolean, vec![value.bytes()?, part.bytes()?], move |arrays| {
        let results = pairs(arrays).map(|pair| pair.map(|(value, part)| holds(value, part)));
        done(results.collect::<BooleanArray>())
    }))
}

fn map(
    name: &str,
    value: &Value,
    to: &DataType,
    change: fn(&[u8]) -> Option<Vec<u8>>,
) -> Result<Expr> {
    let changed = kernel(name, DataType::Binary, vec![value.bytes()?], move |arrays| {
        done(bytes(arrays, 0).iter().map(|value| change(value?)).collect::<BinaryArray>())
    });
    Ok(cast(changed, to.clone()))
}

/// A NULL start is the first byte, and a NULL length is all the rest.
fn substring(value: &Value, start: &Value, length: Option<&Value>) -> Result<Expr> {
    let length = length.map_or(Ok(lit(i64::MAX)), Value::integer)?;
    let arguments = vec![value.bytes()?, start.integer()?, length];
    let part = kernel("SUBSTRING", DataType::Binary, arguments, |arrays| {
        let sizes = |at: usize| {
            let numbers = arrays[at].as_primitive::<Int64Type>().iter();
            numbers.map(|number| number.map(|number| usize::try_from(number).unwrap_or(usize::MAX)))
        };
        let parts =
            bytes(arrays, 0).iter().zip(sizes(1).zip(sizes(2))).map(|(value, (start, length))| {
                let rest = value?.get(start.unwrap_or(0)..).unwrap_or_default();
                Some(length.and_then(|length| rest.get(..length)).unwrap_or(rest))
            });
        done(parts.collect::<BinaryArray>())
    });
    Ok(cast(part, kind_of(value)))
}

/// Cuts `value` at `delimiter`, or if that is not `is_whole`, at each of its bytes.
fn pieces<'a>(
    value: &'a [u8],
    delimiter: &'a [u8],
    is_whole: bool,
) -> impl Iterator<Item = &'a [u8]> {
    let mut rest = Some(value).filter(|value| !value.is_empty());
    std::iter::from_fn(move || {
        let value = rest?;
        let (at, length) = match is_whole && !delimiter.is_empty() {
            true => (find(value, delimiter), delimiter.len()),
            false => (value.iter().position(|byte| delimiter.contains(byte)), 1),
        };
        rest = at.map(|at| &value[at + length..]);
        Some(&value[..at.unwrap_or(value.len())])
    })
}

fn split(value: &Value, delimiter: &Value, is_whole: &Value, skips_empty: &Value) -> Result<Expr> {
    let flag =
        |flag: &Value| flag.checked(flag.of == DataType::Boolean, "a Bool", &DataType::Boolean);
    let arguments = vec![value.bytes()?, delimiter.bytes()?, flag(is_whole)?, flag(skips_empty)?];
    let list_of = |item| DataType::new_list(item, true);
    let lists = kernel("String::SplitToList", list_of(DataType::Binary), arguments, |arrays| {
        let mut lists = ListBuilder::new(BinaryBuilder::new());
        let flags = arrays[2].as_boolean().iter().zip(arrays[3].as_boolean());
        for (pair, (is_whole, skips_empty)) in pairs(arrays).zip(flags) {
            let (value, delimiter) = pair.unwrap_or_default();
            let pieces = pieces(value, delimiter, is_whole != Some(false));
            lists.append_value(
                pieces.filter(|piece| skips_empty != Some(true) || !piece.is_empty()).map(Some),
            );
        }
        done(lists.finish())
    });
    Ok(cast(lists, list_of(kind_of(value))))
}

fn dsv(value: &Value, delimiter: Expr) -> Result<Expr> {
    let builder = || MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    let returns = builder().finish().data_type().clone();
    Ok(kernel("Dsv::Parse", returns, vec![value.bytes()?, delimiter], move |arrays| {
        let mut dictionaries = builder();
        for pair in pairs(arrays) {
            let (value, delimiter) = pair.unwrap_or_default();
            let mut entries = BTreeMap::new();
            for piece in pieces(value, delimiter, true) {
                let Ok(piece) = str::from_utf8(piece) else {
                    return exec_err!("Dsv::Parse needs UTF-8");
                };
                entries.extend(piece.split_once('='));
            }
            for (key, value) in entries {
                dictionaries.keys().append_value(key);
                dictionaries.values().append_value(value);
            }
            dictionaries.append(pair.is_some())?;
        }
        Ok(Arc::new(dictionaries.finish()))
    }))
}
