//! The `Yson` module. A node, and a computed `Json` value, is JSON text of the type [`DOCUMENT`].

use std::str::Chars;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, AsArray, BinaryArray, BinaryBuilder, LargeStringArray, UInt32Array,
};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use freshetdb_formats::{DecodeOptions, JsonDecoder};
use serde_json::value::RawValue;

use super::kernel::{arguments_of, done, kernel};
use super::operations::Value;
use super::serialize::{compact, to_json};

/// No column is declared with this type, so a document can be told from a string that has to be quoted.
pub(crate) const DOCUMENT: DataType = DataType::LargeUtf8;

const FROM: &str = "Yson::From";
const PARSE: &str = "Yson::ParseJson";

fn checked(text: &[u8]) -> serde_json::Result<&str> {
    serde_json::from_slice::<&RawValue>(text).map(RawValue::get)
}

pub(super) fn malformed(error: serde_json::Error) -> datafusion::error::DataFusionError {
    exec_datafusion_err!("the value is not valid JSON: {error}")
}

/// Fails for text that is not JSON.
pub(super) fn parse(text: &Value) -> Result<Expr> {
    Ok(kernel(PARSE, DOCUMENT, vec![text.bytes()?], |arrays| {
        let texts = arrays[0].as_binary::<i32>().iter().map(|text| text.map(checked).transpose());
        done(texts.collect::<Result<LargeStringArray, _>>().map_err(malformed)?)
    }))
}

/// Gives NULL for text that is not JSON.
pub(super) fn try_parse(text: &Value) -> Result<Expr> {
    Ok(kernel("cast<JSON>", DOCUMENT, vec![text.bytes()?], |arrays| {
        let texts = arrays[0].as_binary::<i32>().iter().map(|text| checked(text?).ok());
        done(texts.collect::<LargeStringArray>())
    }))
}

pub(super) fn from(value: &Value) -> Result<Expr> {
    Ok(kernel(FROM, DOCUMENT, vec![value.expr.clone()], |arrays| {
        Ok(cast(&cast(&to_json(&arrays[0])?, &DataType::Utf8)?, &DOCUMENT)?)
    }))
}

pub(super) fn serialize(document: &Value) -> Result<Expr> {
    if arguments_of(&document.expr, FROM).is_some() {
        return Ok(document.expr.clone());
    }
    Ok(kernel("Yson::SerializeJson", DOCUMENT, vec![document.bytes()?], |arrays| {
        let texts = arrays[0].as_binary::<i32>().iter().map(|text| text.map(compact).transpose());
        done(texts.collect::<Result<LargeStringArray>>()?)
    }))
}

/// An object's member or an array's item, or NULL if there is none.
pub(super) fn lookup(document: &Value, key: &Value) -> Result<Expr> {
    let key = key.checked(key.is_string() || key.of.is_integer(), "a key", &DataType::Utf8)?;
    Ok(kernel("Yson::Lookup", DOCUMENT, vec![document.bytes()?, key], |arrays| {
        let pairs = arrays[0].as_binary::<i32>().iter().zip(arrays[1].as_string::<i32>());
        let found = pairs.map(|(text, key)| {
            let Some((text, key)) = text.zip(key) else { return Ok(None) };
            let document: serde_json::Value = serde_json::from_slice(text).map_err(malformed)?;
            let found = document.get(key).or_else(|| document.get(key.parse::<usize>().ok()?));
            Ok(found.map(ToString::to_string))
        });
        done(found.collect::<Result<LargeStringArray>>()?)
    }))
}

/// `nullability` has `?` or `!` for `to`, and then for each type inside it.
pub(super) fn convert(document: &Value, to: &DataType, nullability: &str) -> Result<Expr> {
    let schema = Schema::new(vec![declared("value", to, &mut nullability.chars())]);
    let decoder = JsonDecoder::try_new(Arc::new(schema), &[0], &DecodeOptions::default())
        .map_err(crate::Error::from)?;
    // Only valid JSON can be put in an object without changing what that means.
    let document = match document.of == DOCUMENT {
        true => document.bytes()?,
        false => Value { expr: parse(document)?, of: DOCUMENT }.bytes()?,
    };
    let (name, to) = (format!("Yson::ConvertTo<{to}, {nullability}>"), to.clone());
    Ok(kernel(name, to.clone(), vec![document], move |arrays| {
        let documents = arrays[0].as_binary::<i32>();
        let decoded = decoder.decode(&as_objects(documents));
        if let Some(error) = decoded.errors.first() {
            return exec_err!("Yson::ConvertTo: {}", error.cause);
        }
        let mut decoded_rows = 0..;
        let rows = documents.iter().map(|document| document.and_then(|_| decoded_rows.next()));
        let values = cast(decoded.batch.column(0), &to)?;
        Ok(take(&values, &rows.collect::<UInt32Array>(), None)?)
    }))
}

/// `{"value": document}` for each that is not NULL, as the decoder reads only objects.
fn as_objects(documents: &BinaryArray) -> BinaryArray {
    let mut objects = BinaryBuilder::with_capacity(documents.len(), documents.values().len());
    let mut object = Vec::new();
    for document in documents.iter().flatten() {
        object.clear();
        [b"{\"value\":", document, b"}"].iter().for_each(|part| object.extend_from_slice(part));
        objects.append_value(&object);
    }
    objects.finish()
}

fn declared(name: &str, of: &DataType, nullability: &mut Chars) -> Field {
    let is_nullable = nullability.next() != Some('!');
    let mut inner = |field: &Arc<Field>| declared(field.name(), field.data_type(), nullability);
    let of = match of {
        DataType::List(item) => DataType::List(Arc::new(inner(item))),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    };
    Field::new(name, of, is_nullable)
}
