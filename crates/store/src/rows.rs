use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, OffsetSizeTrait, RecordBatch, RecordBatchOptions,
    UInt32Array,
};
use arrow::compute::{cast, concat, concat_batches, take, take_record_batch};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, SchemaRef};

use crate::{Result, codec};

/// Rows on their way into or out of a topic.
#[derive(Clone, Debug, PartialEq)]
pub struct Rows {
    /// The visible columns.
    pub batch: RecordBatch,
    /// A hidden column: how far each row was behind its watermark. Absent means all NULL.
    pub lag: Option<Int64Array>,
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self { batch, lag: None }
    }
}

impl Rows {
    /// The size of the values, however much more their buffers hold.
    pub fn size(&self) -> u64 {
        self.bytes(0..self.len())
    }

    pub(crate) fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        if rows.len() == self.len() {
            return self.clone();
        }
        Self {
            batch: self.batch.slice(rows.start, rows.len()),
            lag: (self.lag.as_ref()).map(|lag| lag.slice(rows.start, rows.len())),
        }
    }

    pub(crate) fn take(&self, indices: &UInt32Array) -> Result<Self> {
        let lag = self.lag.as_ref().map(|lag| take(lag, indices, None));
        Ok(Self {
            batch: take_record_batch(&self.batch, indices)?,
            lag: lag.transpose()?.map(|lag| lag.as_primitive().clone()),
        })
    }

    /// The same rows, without the text and dictionary values of others that they keep alive.
    pub(crate) fn compact(self) -> Result<Self> {
        let columns = self.batch.columns().iter().map(codec::compact);
        let batch = batch_of(self.batch.schema_ref(), columns.collect::<Result<_>>()?, self.len())?;
        Ok(Self { batch, ..self })
    }

    /// Joins `parts`, without copying if there is only one.
    pub(crate) fn concat(schema: &SchemaRef, mut parts: Vec<Self>) -> Result<Self> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let batch = concat_batches(schema, parts.iter().map(|part| &part.batch))?;
        if parts.iter().all(|part| part.lag.is_none()) {
            return Ok(batch.into());
        }
        let lag_of =
            |part: &Self| (part.lag.clone()).unwrap_or_else(|| Int64Array::new_null(part.len()));
        let lags: Vec<_> = parts.iter().map(lag_of).collect();
        let lags: Vec<_> = lags.iter().map(|lag| lag as &dyn Array).collect();
        let lag = Some(concat(&lags)?.as_primitive().clone());
        Ok(Self { batch, lag })
    }

    /// The visible columns, then the lag if there is one.
    pub(crate) fn stored_columns(&self) -> Vec<ArrayRef> {
        let lag = self.lag.clone().map(|lag| Arc::new(lag) as _);
        self.batch.columns().iter().cloned().chain(lag).collect()
    }

    /// The size of the values in `rows`, however much more their buffers hold.
    pub(crate) fn bytes(&self, rows: Range<usize>) -> u64 {
        batch_bytes(&self.batch, rows)
    }

    /// How many rows from `start` fit within both limits; at least one.
    pub(crate) fn fitting(&self, start: usize, max_rows: usize, max_bytes: u64) -> usize {
        let fits = |rows: usize| self.bytes(start..start + rows) <= max_bytes;
        let mut too_many = max_rows.min(self.len() - start);
        if fits(too_many) {
            return too_many;
        }
        let mut enough = 1;
        while enough + 1 < too_many {
            let middle = enough.midpoint(too_many);
            if fits(middle) {
                enough = middle;
            } else {
                too_many = middle;
            }
        }
        enough
    }
}

pub(crate) fn batch_bytes(batch: &RecordBatch, rows: Range<usize>) -> u64 {
    let bytes: usize = batch.columns().iter().map(|column| bytes(column, rows.clone())).sum();
    bytes.max(rows.len()) as u64
}

/// `column` in the very type of `field`, or how they differ. Only the names and metadata of nested
/// fields may.
pub(crate) fn conform_column(field: &Field, column: &ArrayRef) -> Result<ArrayRef, String> {
    let (name, expected, given) = (field.name(), field.data_type(), column.data_type());
    if given == expected {
        return Ok(column.clone());
    }
    if !given.equals_datatype(expected) {
        return Err(format!("column {name} is {expected}, not {given}"));
    }
    cast(column, expected).map_err(|cause| format!("column {name}: {cause}"))
}

/// A batch that keeps its row count even with no columns.
pub(crate) fn batch_of(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

fn bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    use DataType::*;
    let count = rows.len();
    if let Some(width) = array.data_type().primitive_width() {
        return width * count;
    }
    match array.data_type() {
        Null => 0,
        Boolean => count.div_ceil(8),
        FixedSizeBinary(width) => *width as usize * count,
        Utf8 => 4 * count + items(array.as_string::<i32>().offsets(), rows).len(),
        Binary => 4 * count + items(array.as_binary::<i32>().offsets(), rows).len(),
        LargeUtf8 => 8 * count + items(array.as_string::<i64>().offsets(), rows).len(),
        LargeBinary => 8 * count + items(array.as_binary::<i64>().offsets(), rows).len(),
        Utf8View => view_bytes(&array.as_string_view().views()[rows]),
        BinaryView => view_bytes(&array.as_binary_view().views()[rows]),
        List(_) => {
            let list = array.as_list::<i32>();
            4 * count + bytes(list.values(), items(list.offsets(), rows))
        }
        LargeList(_) => {
            let list = array.as_list::<i64>();
            8 * count + bytes(list.values(), items(list.offsets(), rows))
        }
        Map(..) => {
            let map = array.as_map();
            4 * count + bytes(map.entries(), items(map.offsets(), rows))
        }
        FixedSizeList(_, size) => {
            let size = *size as usize;
            let values = array.as_fixed_size_list().values();
            bytes(values, rows.start * size..rows.end * size)
        }
        Struct(_) => {
            let fields = array.as_struct().columns().iter();
            fields.map(|field| bytes(field, rows.clone())).sum()
        }
        Dictionary(..) => {
            // At most one value of average size for each row.
            let dictionary = array.as_any_dictionary();
            let distinct = dictionary.values().len();
            let average = bytes(dictionary.values(), 0..distinct) / distinct.max(1);
            bytes(dictionary.keys(), rows) + average * distinct.min(count)
        }
        _ => array.get_buffer_memory_size().div_ceil(array.len().max(1)) * count,
    }
}

fn items<O: OffsetSizeTrait>(offsets: &[O], rows: Range<usize>) -> Range<usize> {
    offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
}

fn view_bytes(views: &[u128]) -> usize {
    const LONGEST_INLINE: usize = 12;
    let lengths = views.iter().map(|&view| view as u32 as usize);
    size_of_val(views) + lengths.filter(|&len| len > LONGEST_INLINE).sum::<usize>()
}

/// Floats that are equal as keys, made equal as bits.
pub fn canonical_floats(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => {
            Arc::new(column.as_primitive::<Float32Type>().unary::<_, Float32Type>(|value| {
                if value.is_nan() { f32::NAN } else { value + 0.0 }
            }))
        }
        DataType::Float64 => {
            Arc::new(column.as_primitive::<Float64Type>().unary::<_, Float64Type>(|value| {
                if value.is_nan() { f64::NAN } else { value + 0.0 }
            }))
        }
        _ => column.clone(),
    }
}
