//! Which columns a format can hold, and the types in which they are stored.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};

use super::parquet;
use crate::column::is_binary;
use crate::json::value_encoder;
use crate::names::{list_fields, repeated_name};
use crate::{Error, FileFormat, Result};

/// `schema` as it is stored, or an error if `format` cannot hold it.
///
/// Every column is nullable, as a query's claim that one has no NULLs is not checked anywhere.
pub(super) fn stored_schema(schema: &Schema, format: FileFormat) -> Result<SchemaRef> {
    let fields = schema.fields();
    if fields.is_empty() {
        return Err(Error::Columns("cannot write a file with no columns".to_owned()));
    }
    if let Some(name) = repeated_name(fields) {
        return Err(Error::Columns(format!(
            "cannot write two columns named \"{name}\"; rename one with AS"
        )));
    }
    if format == FileFormat::Raw && fields.len() > 1 {
        return Err(Error::Columns(format!(
            "the raw format holds one text or binary column, not the columns {}",
            list_fields(fields)
        )));
    }
    let stored = |field: &FieldRef| {
        let data_type = stored_type(field.data_type(), format);
        let stored = Arc::new(Field::new(field.name(), data_type, true));
        if let Some(name) = find_within(field.data_type(), &repeated_field) {
            return Err(Error::Unwritable {
                column: field.name().clone(),
                format: label(format),
                cause: format!("two fields are named \"{name}\""),
            });
        }
        match can_hold(&stored, format) {
            true => Ok(stored),
            false => Err(Error::unsupported(field, label(format))),
        }
    };
    Ok(Arc::new(Schema::new(fields.iter().map(stored).collect::<Result<Fields>>()?)))
}

/// The columns of `batch` under `stored`, which came from [`stored_schema`].
pub(super) fn stored_batch(
    batch: &RecordBatch,
    stored: &SchemaRef,
    format: FileFormat,
) -> Result<RecordBatch> {
    if batch.num_columns() != stored.fields().len() {
        return Err(Error::Columns(format!(
            "a batch has {} columns, but the file has {}",
            batch.num_columns(),
            stored.fields().len()
        )));
    }
    let convert = |(array, field): (&ArrayRef, &FieldRef)| {
        let (given, wanted) = (array.data_type(), field.data_type());
        let refuse = |cause| Error::Unwritable {
            column: field.name().clone(),
            format: label(format),
            cause,
        };
        if given == wanted {
            return Ok(Arc::clone(array));
        }
        if !stored_type(given, format).equals_datatype(wanted) {
            return Err(refuse(format!("a batch has it as {given}, not {wanted}")));
        }
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(array, wanted, &strictly).map_err(|error| refuse(error.to_string()))
    };
    let columns = batch.columns().iter().zip(stored.fields()).map(convert);
    Ok(RecordBatch::try_new(Arc::clone(stored), columns.collect::<Result<_>>()?)?)
}

fn stored_type(data_type: &DataType, format: FileFormat) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => stored_type(values, format),
        DataType::RunEndEncoded(_, values) => stored_type(values.data_type(), format),
        // Parquet has no unit of seconds, so other readers would see bare integers.
        DataType::Timestamp(TimeUnit::Second, zone) if format == FileFormat::Parquet => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        other => other.clone(),
    }
}

fn can_hold(field: &FieldRef, format: FileFormat) -> bool {
    let data_type = field.data_type();
    let has = |is_wanted: fn(&DataType) -> bool| {
        find_within(data_type, &|part| is_wanted(part).then_some(())).is_some()
    };
    match format {
        FileFormat::Raw => data_type.is_string() || is_binary(data_type),
        _ if has(|part| matches!(part, DataType::Union(..))) => false,
        FileFormat::Parquet => !has(parquet::fails_late) && parquet::has_type_for(field),
        _ => value_encoder(field, &new_empty_array(data_type)).is_ok(),
    }
}

fn repeated_field(data_type: &DataType) -> Option<String> {
    let DataType::Struct(fields) = data_type else { return None };
    repeated_name(fields).map(str::to_owned)
}

/// The first thing that `find` gives for `data_type` or a type at any depth within it.
fn find_within<T>(data_type: &DataType, find: &dyn Fn(&DataType) -> Option<T>) -> Option<T> {
    let within = |field: &FieldRef| find_within(field.data_type(), find);
    find(data_type).or_else(|| match data_type {
        DataType::Struct(fields) => fields.iter().find_map(within),
        DataType::List(child)
        | DataType::LargeList(child)
        | DataType::ListView(child)
        | DataType::LargeListView(child)
        | DataType::FixedSizeList(child, _)
        | DataType::Map(child, _)
        | DataType::RunEndEncoded(_, child) => within(child),
        DataType::Dictionary(_, values) => find_within(values, find),
        _ => None,
    })
}

/// What messages call `format`.
pub(super) fn label(format: FileFormat) -> &'static str {
    match format {
        FileFormat::Raw => "raw",
        FileFormat::JsonLines => "JSON",
        FileFormat::Csv => "CSV",
        FileFormat::Tsv => "TSV",
        FileFormat::Parquet => "Parquet",
    }
}
