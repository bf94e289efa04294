//! Small Arrow helpers that the operators share.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions,
};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef, TimeUnit};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;

/// Makes a batch, casting any column whose type differs from the one that was planned.
pub(crate) fn batch_of(
    schema: &SchemaRef,
    mut columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    for (column, field) in columns.iter_mut().zip(schema.fields()) {
        if column.data_type() != field.data_type() {
            *column = cast_with_options(column, field.data_type(), &exact)?;
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

pub(crate) fn nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(crate) fn evaluate(expr: &PhysicalExprRef, batch: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(batch)?.into_array_of_size(batch.num_rows())
}

pub(crate) fn evaluate_all(
    exprs: &[PhysicalExprRef],
    batch: &RecordBatch,
) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| evaluate(expr, batch)).collect()
}

/// A timestamp column as nanoseconds. A value that does not fit becomes NULL.
pub(crate) fn nanoseconds(times: &ArrayRef) -> Result<Int64Array> {
    let zone = match times.data_type() {
        DataType::Timestamp(_, zone) => zone.clone(),
        _ => None,
    };
    let times = cast(times, &DataType::Timestamp(TimeUnit::Nanosecond, zone))?;
    Ok(cast(&times, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// Copies a view array's bytes, so that state does not keep whole input blocks alive.
pub(crate) fn detach(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => array,
    }
}

/// How much an array holds, in machine words or so. Unlike its size in memory, this depends on
/// the values alone, so decisions based on it come out the same after a restore.
pub(crate) fn extent(array: &dyn Array) -> usize {
    let span = |offsets: &[i32]| (offsets[offsets.len() - 1] - offsets[0]) as usize;
    let nested = match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().value_offsets()) / 8,
        DataType::Binary => span(array.as_binary::<i32>().value_offsets()) / 8,
        DataType::List(_) => span(array.as_list::<i32>().value_offsets()),
        _ => 0,
    };
    array.len() + nested
}
