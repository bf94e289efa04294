//! Parquet has no interval with nanoseconds, so such a column is stored as its 16 bytes.

use arrow::array::{ArrayRef, make_array};
use arrow::datatypes::{DataType, IntervalUnit};

use crate::Result;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

pub(super) fn to_stored(column: &ArrayRef) -> Result<ArrayRef> {
    match column.data_type() {
        &INTERVAL => retype(column, DataType::FixedSizeBinary(16)),
        _ => Ok(column.clone()),
    }
}

/// A column as Parquet gave it, in the type that it was written from.
pub(crate) fn from_stored(column: &ArrayRef, declared: &DataType) -> Result<ArrayRef> {
    match declared {
        _ if column.data_type() == declared => Ok(column.clone()),
        &INTERVAL => retype(column, INTERVAL),
        _ => Ok(arrow::compute::cast(column, declared)?),
    }
}

fn retype(column: &ArrayRef, data_type: DataType) -> Result<ArrayRef> {
    Ok(make_array(
        column.to_data().into_builder().data_type(data_type).align_buffers(true).build()?,
    ))
}
