//! Lists, structs, tuples and dictionaries. A tuple is a struct whose fields are `0`, `1` and so on.

use std::collections::HashSet;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, UInt64Array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::functions_nested::expr_fn::{array_has, make_array};
use datafusion::logical_expr::{Expr, lit};

use super::arithmetic::unify;
use super::kernel::{done, kernel};
use super::operations::Value;

pub(super) fn list(items: &[Value]) -> Result<Expr> {
    unify(items).map(make_array)
}

/// `fields` has each name and then its value.
pub(super) fn structure(fields: &[Value]) -> Result<Expr> {
    let mut names = HashSet::new();
    for name in fields.iter().step_by(2) {
        if !names.insert(name.constant_text()?.to_lowercase()) {
            return plan_err!("two fields are named `{}`", name.constant_text()?);
        }
    }
    if names.is_empty() {
        return plan_err!("a struct needs a field");
    }
    Ok(named_struct(fields.iter().map(|field| field.expr.clone()).collect()))
}

pub(super) fn tuple(items: &[Value]) -> Result<Expr> {
    if items.is_empty() {
        return plan_err!("a tuple needs an item");
    }
    let fields =
        items.iter().enumerate().map(|(at, item)| [lit(at.to_string()), item.expr.clone()]);
    Ok(named_struct(fields.flatten().collect()))
}

/// A struct's field, a list's item counted from 0, or a dictionary's value.
pub(super) fn item(container: &Value, key: &Value) -> Result<Expr> {
    match &container.of {
        DataType::Struct(fields) => {
            let Some(name) = key.constant().map(|name| name.to_string()) else {
                return plan_err!("the name of a field must be a literal");
            };
            match fields.iter().find(|field| field.name().to_lowercase() == name.to_lowercase()) {
                Some(field) => Ok(get_field(container.expr.clone(), field.name().as_str())),
                None => plan_err!("there is no field `{name}`"),
            }
        }
        DataType::List(item) => {
            let arguments = vec![container.expr.clone(), key.integer()?];
            Ok(kernel("list_item", item.data_type().clone(), arguments, list_item))
        }
        of => match value_type(of) {
            Some(value) => {
                let arguments = vec![container.expr.clone(), key.bytes()?];
                Ok(kernel("DictLookup", value, arguments, |arrays| {
                    Ok(take(arrays[0].as_map().values(), &entries(arrays)?, None)?)
                }))
            }
            None => container.mismatch("a struct, a list or a dictionary with string keys"),
        },
    }
}

fn list_item(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let lists = arrays[0].as_list::<i32>();
    let indexes = arrays[1].as_primitive::<Int64Type>().iter().enumerate();
    let positions = indexes.map(|(row, index)| {
        let index = u32::try_from(index?).ok().filter(|_| lists.is_valid(row))?;
        (index < lists.value_length(row) as u32).then(|| lists.value_offsets()[row] as u32 + index)
    });
    Ok(take(lists.values(), &positions.collect::<UInt32Array>(), None)?)
}

/// The type of the values of a dictionary with string keys.
fn value_type(of: &DataType) -> Option<DataType> {
    let DataType::Map(entries, _) = of else { return None };
    let DataType::Struct(parts) = entries.data_type() else { return None };
    let [key, value] = &parts[..] else { return None };
    (key.data_type().is_string() || key.data_type().is_binary()).then(|| value.data_type().clone())
}

/// For each dictionary and key, the position of its entry.
fn entries(arrays: &[ArrayRef]) -> Result<UInt32Array> {
    let dictionaries = arrays[0].as_map();
    let (keys, offsets) = (cast(dictionaries.keys(), &DataType::Binary)?, dictionaries.offsets());
    let keys = keys.as_binary::<i32>();
    let positions = arrays[1].as_binary::<i32>().iter().enumerate().map(|(row, wanted)| {
        let wanted = wanted.filter(|_| dictionaries.is_valid(row))?;
        (offsets[row] as u32..offsets[row + 1] as u32).find(|&at| keys.value(at as usize) == wanted)
    });
    Ok(positions.collect())
}

pub(super) fn has_key(dictionary: &Value, key: &Value) -> Result<Expr> {
    if value_type(&dictionary.of).is_none() {
        return dictionary.mismatch("a dictionary with string keys");
    }
    let arguments = vec![dictionary.expr.clone(), key.bytes()?];
    Ok(kernel("DictContains", DataType::Boolean, arguments, |arrays| {
        done(entries(arrays)?.iter().map(|at| Some(at.is_some())).collect::<BooleanArray>())
    }))
}

fn as_list(value: &Value) -> Result<Expr> {
    match value.of {
        DataType::List(_) => Ok(value.expr.clone()),
        _ => value.mismatch("a list"),
    }
}

pub(super) fn length(list: &Value) -> Result<Expr> {
    Ok(kernel("ListLength", DataType::UInt64, vec![as_list(list)?], |arrays| {
        let lists = arrays[0].as_list::<i32>();
        let lengths = lists.offsets().lengths().map(|length| length as u64);
        done(UInt64Array::new(lengths.collect(), lists.nulls().cloned()))
    }))
}

pub(super) fn has(list: &Value, item: &Value) -> Result<Expr> {
    Ok(array_has(as_list(list)?, item.expr.clone()))
}
