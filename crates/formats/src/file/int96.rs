//! The INT96 timestamps of Spark, Hive and Impala, which are nanoseconds in any year.
//!
//! No Arrow type holds that. The Parquet library either wraps around or drops the fraction, so such
//! columns are read twice, as nanoseconds and as seconds, which between them give the exact time.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, StringArray, make_array};
use arrow::datatypes::{DataType, Schema, TimeUnit, TimestampNanosecondType, TimestampSecondType};
use arrow::error::ArrowError;
use chrono::DateTime;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type;
use parquet::errors::ParquetError;

use super::leaves::{map_children, retyped, with_leaf_types};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Whether the top-level column `root` has an INT96 at any depth.
pub(super) fn is_within(metadata: &ArrowReaderMetadata, root: usize) -> bool {
    let schema = metadata.parquet_schema();
    schema.columns().iter().enumerate().any(|(leaf, column)| {
        column.physical_type() == Type::INT96 && schema.get_column_root_idx(leaf) == root
    })
}

/// `metadata`, changed to read every INT96 in `unit`.
pub(super) fn read_in(
    metadata: &ArrowReaderMetadata,
    unit: TimeUnit,
) -> Result<ArrowReaderMetadata, ParquetError> {
    let columns = metadata.parquet_schema().columns();
    let mut leaves = columns.iter().map(|column| column.physical_type());
    with_leaf_types(metadata, |leaf| match (leaves.next(), leaf) {
        (Some(Type::INT96), DataType::Timestamp(_, zone)) => {
            DataType::Timestamp(unit, zone.clone())
        }
        _ => leaf.clone(),
    })
}

/// `nanos` with the times that wrapped around put right. `seconds` has its columns at `positions`.
pub(super) fn restore(
    nanos: &RecordBatch,
    seconds: &RecordBatch,
    positions: &[usize],
) -> Result<RecordBatch, ArrowError> {
    let (mut fields, mut columns) =
        (nanos.schema_ref().fields().to_vec(), nanos.columns().to_vec());
    for (&at, seconds) in positions.iter().zip(seconds.columns()) {
        columns[at] = make_array(restore_nested(&columns[at].to_data(), &seconds.to_data())?);
        fields[at] = retyped(&fields[at], columns[at].data_type().clone());
    }
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
}

fn restore_nested(nanos: &ArrayData, seconds: &ArrayData) -> Result<ArrayData, ArrowError> {
    match nanos.data_type() {
        same if same == seconds.data_type() => Ok(nanos.clone()),
        DataType::Timestamp(_, zone) => {
            let (nanos, seconds) = (make_array(nanos.clone()), make_array(seconds.clone()));
            Ok(restore_times(nanos, &seconds, zone.is_some())?.to_data())
        }
        nested => {
            let pairs = nanos.child_data().iter().zip(seconds.child_data());
            let children = pairs.map(|(nanos, seconds)| restore_nested(nanos, seconds));
            let children = children.collect::<Result<Vec<_>, _>>()?;
            let mut types = children.iter().map(|child| child.data_type().clone());
            let data_type = map_children(nested, |_| types.next().expect("one for each child"));
            nanos.clone().into_builder().data_type(data_type).child_data(children).build()
        }
    }
}

/// `nanos` if none wrapped around. Otherwise the times as text, which converts to any unit exactly
/// or makes its row an error.
fn restore_times(
    nanos: ArrayRef,
    seconds: &dyn Array,
    zoned: bool,
) -> Result<ArrayRef, ArrowError> {
    let counts = nanos.as_primitive::<TimestampNanosecondType>();
    let seconds = seconds.as_primitive::<TimestampSecondType>();
    let pairs = || counts.iter().zip(seconds).map(|(count, second)| count.zip(second));
    // Wrapping around moves a time by centuries.
    if pairs().flatten().all(|(count, second)| (count / NANOS_PER_SECOND).abs_diff(second) <= 1) {
        return Ok(nanos);
    }
    let write = |(count, second): (i64, i64)| {
        let fraction = count.wrapping_sub(second.wrapping_mul(NANOS_PER_SECOND));
        let second = second + fraction.div_euclid(NANOS_PER_SECOND);
        let time = DateTime::from_timestamp(second, fraction.rem_euclid(NANOS_PER_SECOND) as u32)
            .ok_or_else(|| {
            ArrowError::ParquetError(format!("a time {second} s from 1970 is out of range"))
        })?;
        Ok(format!("{:?}{}", time.naive_utc(), if zoned { "Z" } else { "" }))
    };
    let texts: Result<StringArray, ArrowError> =
        pairs().map(|pair| pair.map(write).transpose()).collect();
    Ok(Arc::new(texts?))
}
