//! Fitting a batch that is already Arrow to a declared schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions,
    make_array, new_empty_array, new_null_array,
};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type, SchemaRef, TimeUnit};

use crate::absent::{self, Absent, has_default, is_required};
use crate::column::{Column, is_binary};
use crate::error::check_utf8;
use crate::json::{read_whole_value, value_encoder};
use crate::names::{Names, list_fields};
use crate::value::Conventions;
use crate::value::time::places;
use crate::{DecodeOptions, Decoded, Error, Result, RowError};

/// The first thing found wrong with each bad row.
type Causes = BTreeMap<usize, String>;

/// The rows of `batch` under `schema`, with columns matched by name, ignoring case.
///
/// A value converts exactly when it would as JSON; if not, its row is an error. Columns that
/// already have their declared type are shared, not copied. A column marked
/// [`HAS_DEFAULT`](crate::HAS_DEFAULT) is nullable in the result, and all NULL if `batch` lacks it.
pub fn conform(
    batch: &RecordBatch,
    schema: &SchemaRef,
    options: &DecodeOptions,
) -> Result<Decoded> {
    conform_with(batch, schema, Conventions::new(options, None)).map(|(decoded, _)| decoded)
}

pub(crate) fn conform_with(
    batch: &RecordBatch,
    schema: &SchemaRef,
    conventions: Conventions,
) -> Result<(Decoded, Absent)> {
    let sources = match_columns(batch.schema_ref().fields(), schema.fields(), conventions.strict)?;
    let decoded = conform_from(batch, schema, &sources, conventions)?;
    let absent = absent::without_source(schema, &sources, decoded.batch.num_rows());
    Ok((decoded, absent))
}

/// As [`conform`], once it is known which column of `batch` fills each of `schema`.
pub(crate) fn conform_from(
    batch: &RecordBatch,
    schema: &SchemaRef,
    sources: &[Option<usize>],
    conventions: Conventions,
) -> Result<Decoded> {
    let mut causes = Causes::new();
    let mut arrays = Vec::with_capacity(sources.len());
    for (field, &source) in schema.fields().iter().zip(sources) {
        let array = match source {
            Some(source) => convert(batch.column(source), field, conventions, &mut causes)?,
            None => new_null_array(field.data_type(), batch.num_rows()),
        };
        let is_absent = source.is_none() && has_default(field);
        if !is_absent && !field.is_nullable() && array.logical_null_count() > 0 {
            let nulls = array.logical_nulls().into_iter().map(|valid| !valid.inner());
            for row in nulls.flat_map(|nulls| nulls.set_indices().collect::<Vec<_>>()) {
                let cause =
                    || format!("field \"{}\": it is null, but is declared NOT NULL", field.name());
                causes.entry(row).or_insert_with(cause);
            }
        }
        arrays.push(array);
    }
    if !causes.is_empty() {
        let good: BooleanArray =
            (0..batch.num_rows()).map(|row| Some(!causes.contains_key(&row))).collect();
        arrays = arrays.iter().map(|array| filter(array, &good)).collect::<Result<_, _>>()?;
    }
    let rows = batch.num_rows() - causes.len();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(Decoded {
        batch: RecordBatch::try_new_with_options(absent::relax(schema), arrays, &options)?,
        errors: causes.into_iter().map(|(index, cause)| RowError { index, cause }).collect(),
    })
}

/// For each declared column, the position of the given column that fills it.
pub(crate) fn match_columns(
    given: &Fields,
    declared: &Fields,
    strict: bool,
) -> Result<Vec<Option<usize>>> {
    if given.iter().map(|field| field.name()).eq(declared.iter().map(|field| field.name())) {
        return Ok((0..declared.len()).map(Some).collect());
    }
    let refuse = |cause| Err(Error::Columns(cause));
    let names = Names::new(declared);
    let mut sources = vec![None; declared.len()];
    for (source, name) in given.iter().map(|field| field.name()).enumerate() {
        match names.find(name.as_bytes()) {
            Some(target) if sources[target].is_some() => {
                return refuse(format!("column \"{}\" is given twice", declared[target].name()));
            }
            Some(target) => sources[target] = Some(source),
            None if strict => {
                return refuse(format!("column \"{name}\" is not declared, and STRICT is set"));
            }
            None => {}
        }
    }
    if sources.iter().all(Option::is_none) {
        let (given, declared) = (list_fields(given), list_fields(declared));
        return refuse(format!(
            "none of the given columns ({given}) is among the declared ones ({declared})"
        ));
    }
    match declared
        .iter()
        .zip(&sources)
        .find(|(field, source)| source.is_none() && is_required(field))
    {
        Some((field, _)) => {
            refuse(format!("column \"{}\" is missing, but is declared NOT NULL", field.name()))
        }
        None => Ok(sources),
    }
}

/// `array` in the type of `field`. A value that does not fit becomes NULL and adds to `causes`.
fn convert(
    array: &ArrayRef,
    field: &FieldRef,
    conventions: Conventions,
    causes: &mut Causes,
) -> Result<ArrayRef> {
    let target = field.data_type();
    match array.data_type() {
        source if source == target => return Ok(Arc::clone(array)),
        DataType::Dictionary(_, values) => {
            return convert(&cast(array, values)?, field, conventions, causes);
        }
        source if is_binary(source) && target.is_string() => {
            return binary_to_text(array, field, causes);
        }
        _ => {}
    }
    if let Some(converted) = cast_losslessly(array, target, conventions) {
        return Ok(converted);
    }
    // All else goes through its JSON text, so that there is one set of rules and of messages.
    let mut column = Column::try_new(field, conventions, "a conversion from another type")?;
    let source_field = Arc::new(Field::new(field.name(), array.data_type().clone(), true));
    // A type that cannot be written spoils the batch; a value that cannot spoils only its row.
    drop(value_encoder(&source_field, &new_empty_array(array.data_type()))?);
    let mut encode_any_row = value_encoder(&source_field, array).ok();
    let mut json = Vec::new();
    for row in 0..array.len() {
        json.clear();
        let written = match &mut encode_any_row {
            Some(encode) => {
                encode(row, &mut json);
                Ok(())
            }
            None => value_encoder(&source_field, &array.slice(row, 1))
                .map(|mut encode| encode(0, &mut json)),
        };
        let written =
            written.map_err(|_| format!("field \"{}\": it is out of range", field.name()));
        if let Err(cause) = written.and_then(|()| read_whole_value(&mut column, &json)) {
            causes.entry(row).or_insert(cause);
            column.push_null();
        }
    }
    Ok(column.finish()?)
}

fn binary_to_text(array: &ArrayRef, field: &FieldRef, causes: &mut Causes) -> Result<ArrayRef> {
    let binary = cast(array, &DataType::LargeBinary)?;
    for (row, bytes) in binary.as_binary::<i64>().iter().enumerate() {
        if let Some(Err(cause)) = bytes.map(check_utf8) {
            causes.entry(row).or_insert_with(|| format!("field \"{}\": {cause}", field.name()));
        }
    }
    Ok(cast(&cast(&binary, &DataType::LargeUtf8)?, field.data_type())?)
}

/// A short cut through Arrow's vectorised casts, if it is sure to keep every value.
fn cast_losslessly(
    array: &ArrayRef,
    target: &DataType,
    conventions: Conventions,
) -> Option<ArrayRef> {
    let reversibly = |array: &ArrayRef, target: &DataType| {
        let converted = cast(array, target).ok()?;
        (cast(&converted, array.data_type()).ok()? == Arc::clone(array)).then_some(converted)
    };
    match (array.data_type(), target) {
        (DataType::Null, _) => Some(new_null_array(target, array.len())),
        // Arrow counts from 1970 in UTC whatever the zone, but its cast would shift zoneless times.
        (source, &DataType::Timestamp(unit, _)) => {
            let (counts, source_unit) = match source {
                DataType::Timestamp(source_unit, _) => (Arc::clone(array), *source_unit),
                _ if source.is_integer() => {
                    (reversibly(array, &DataType::Int64)?, conventions.timestamp_unit?)
                }
                _ => return None,
            };
            if let Some(finer) = in_finer_unit(&counts, source_unit, unit) {
                return relabel(&finer, target.clone());
            }
            let zoneless = relabel(&counts, DataType::Timestamp(source_unit, None))?;
            relabel(&reversibly(&zoneless, &DataType::Timestamp(unit, None))?, target.clone())
        }
        (source, _)
            if (source.is_string() || is_binary(source))
                && (target.is_string() || is_binary(target)) =>
        {
            cast(array, target)
                .ok()
                .filter(|converted| converted.null_count() == array.null_count())
        }
        (source, _) if source.is_integer() && target.is_numeric() => reversibly(array, target),
        (DataType::Float32, DataType::Float64) => cast(array, target).ok(),
        (DataType::Decimal128(..), DataType::Decimal128(..)) => reversibly(array, target),
        // Writers differ in what they call a list's items.
        (DataType::List(given), DataType::List(declared))
            if given.data_type() == declared.data_type() =>
        {
            relabel(array, target.clone())
        }
        _ => None,
    }
}

/// Counts of `from` as counts of `to`, if that is no coarser and all of them fit.
fn in_finer_unit(counts: &ArrayRef, from: TimeUnit, to: TimeUnit) -> Option<ArrayRef> {
    let factor = 10i64.pow((places(to) - places(from)).try_into().ok()?);
    if factor == 1 {
        return Some(Arc::clone(counts));
    }
    let mut overflows = false;
    let scaled = relabel(counts, DataType::Int64)?;
    let scaled = scaled.as_primitive::<Int64Type>().values().iter().map(|count| {
        let (scaled, overflow) = count.overflowing_mul(factor);
        overflows |= overflow;
        scaled
    });
    let scaled = Int64Array::new(scaled.collect(), counts.nulls().cloned());
    (!overflows).then(|| Arc::new(scaled) as ArrayRef)
}

/// The same buffers under another type, if they are valid for it.
fn relabel(array: &ArrayRef, data_type: DataType) -> Option<ArrayRef> {
    array.to_data().into_builder().data_type(data_type).build().ok().map(make_array)
}
