//! Laying rows out as a table file.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, partition, sort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, IntervalUnit, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::intervals::to_stored;
use super::{CHECKED_BYTES, FileRef, StoredFooter};
use crate::envelope::{self, Kind, u32_at};
use crate::objects::Objects;
use crate::rows::batch_bytes;
use crate::segment::SegmentId;
use crate::{Result, RowSet, TableSpec};

/// A file takes no more rows once it has reached either size in memory.
pub(crate) const FILE_BYTES: u64 = 32 << 20;
pub(crate) const FILE_ROWS: u64 = 1 << 20;

/// The unit of scanning and of statistics.
const GROUP_ROWS: usize = 1 << 16;
/// A file with more partitions than this packs neighbouring ones into one row group.
const MOST_PARTITIONS: usize = 128;
/// A key lookup decodes a page and a dictionary of each column, so both are small.
const PAGE_ROWS: usize = 2048;
const PAGE_BYTES: usize = 32 << 10;

/// Gathers the rows of one file.
pub(crate) struct FileBuilder {
    spec: Arc<TableSpec>,
    batches: Vec<RecordBatch>,
    numbers: Vec<u64>,
    bytes: u64,
}

impl FileBuilder {
    pub fn new(spec: Arc<TableSpec>) -> Self {
        Self { spec, batches: Vec::new(), numbers: Vec::new(), bytes: 0 }
    }

    /// Adds rows that have all the table's columns. Without partitions their numbers must ascend.
    pub fn push(&mut self, batch: RecordBatch, numbers: impl IntoIterator<Item = u64>) {
        self.bytes += batch_bytes(&batch, 0..batch.num_rows());
        self.numbers.extend(numbers);
        self.batches.push(batch);
    }

    pub fn rows(&self) -> u64 {
        self.numbers.len() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn to_batch(&self) -> Result<RecordBatch> {
        match &self.batches[..] {
            [only] => Ok(only.clone()),
            batches => Ok(concat_batches(&self.spec.schema, batches)?),
        }
    }

    /// Stores the rows, of which there are some, as file `id`.
    pub fn write(mut self, id: SegmentId, objects: &Objects) -> Result<FileRef> {
        let batch = self.to_batch()?;
        self.batches.clear();
        let layout =
            self.spec.partition_column.map(|column| self.by_partition(batch.column(column)));
        let batch = with_stored_types(&batch)?;

        let mut writer =
            ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties(&batch)))?;
        let mut groups = Vec::<RowSet>::new();
        let mut add_group = |rows: RecordBatch, numbers| {
            groups.push(numbers);
            writer.write(&rows)?;
            writer.flush()
        };
        match layout.transpose()? {
            Some(layout) => {
                for members in layout.iter().flat_map(|members| members.chunks(GROUP_ROWS)) {
                    let numbers = members.iter().map(|&row| self.numbers[row as usize]).collect();
                    add_group(
                        take_record_batch(&batch, &UInt32Array::from(members.to_vec()))?,
                        numbers,
                    )?;
                }
            }
            None => {
                for (index, numbers) in self.numbers.chunks(GROUP_ROWS).enumerate() {
                    let rows = batch.slice(index * GROUP_ROWS, numbers.len());
                    add_group(rows, numbers.iter().copied().collect())?;
                }
            }
        }

        let mut body = Bytes::from(writer.into_inner()?);
        // A Parquet file ends with its metadata, the length of that, and four magic bytes.
        let theirs = body.split_off(body.len() - 8 - u32_at(&body, body.len() - 8) as usize);
        let spans = groups.iter().map(RowSet::span);
        let span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let footer = StoredFooter {
            id,
            groups,
            checksums: body.chunks(CHECKED_BYTES as usize).map(crc32fast::hash).collect(),
            parquet_footer_checksum: crc32fast::hash(&theirs),
        };
        let body_len = body.len() as u64;
        let parts =
            [vec![body], envelope::seal_value(Kind::TableFile, &footer)?, vec![theirs]].concat();
        let trailer = body_len..envelope::total_len(&parts);
        objects.put(&id.table_path(), parts)?;
        Ok(FileRef { id, trailer, span, rows: self.rows(), bytes: self.bytes })
    }

    /// The positions of the rows of each partition, or pack of partitions, by row number.
    fn by_partition(&self, values: &ArrayRef) -> Result<Vec<Vec<u32>>> {
        let order = sort_to_indices(values, None, None)?;
        let runs = partition(&[arrow::compute::take(values, &order, None)?])?.ranges();
        let least = if runs.len() > MOST_PARTITIONS { values.len() / MOST_PARTITIONS } else { 0 };
        let mut packs = Vec::<Vec<u32>>::new();
        for run in runs {
            match packs.last_mut().filter(|pack| pack.len() + run.len() <= 2 * least) {
                Some(pack) => pack.extend(&order.values()[run]),
                None => packs.push(order.values()[run].to_vec()),
            }
        }
        for pack in &mut packs {
            pack.sort_unstable_by_key(|&row| self.numbers[row as usize]);
        }
        Ok(packs)
    }
}

fn with_stored_types(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(to_stored).collect::<Result<Vec<_>>>()?;
    let fields = (batch.schema_ref().fields().iter().zip(&columns))
        .map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true));
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns)?)
}

fn properties(batch: &RecordBatch) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_max_row_group_row_count(None)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_page_size_limit(PAGE_BYTES);
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let path = || ColumnPath::new(vec![field.name().clone()]);
        // Snappy is slow on numbers, and deltas do better on those that it would shrink.
        let data_type = field.data_type();
        if data_type.is_floating() || data_type.is_integer() || data_type.is_temporal() {
            properties = properties.set_column_compression(path(), Compression::UNCOMPRESSED);
        }
        if data_type.is_integer() || data_type.is_temporal() {
            properties = properties.set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED);
        }
        // Parquet leaves NaN out of a column's bounds, and SQL has it above every number.
        if may_have_nan(column) {
            properties = properties.set_column_statistics_enabled(path(), EnabledStatistics::None);
        }
    }
    properties.build()
}

fn may_have_nan(column: &dyn Array) -> bool {
    match column.data_type() {
        DataType::Float32 => {
            column.as_primitive::<Float32Type>().values().iter().any(|value| value.is_nan())
        }
        DataType::Float64 => {
            column.as_primitive::<Float64Type>().values().iter().any(|value| value.is_nan())
        }
        other => other.is_floating(),
    }
}

/// Whether a column of this type comes back from a file as it was.
pub(crate) fn can_hold(data_type: &DataType) -> bool {
    use DataType::*;
    let holds =
        |field: &Field| !matches!(field.data_type(), Interval(_)) && can_hold(field.data_type());
    match data_type {
        List(item) | LargeList(item) | Map(item, _) => holds(item),
        FixedSizeList(item, size) => *size > 0 && holds(item),
        Struct(fields) => !fields.is_empty() && fields.iter().all(|field| holds(field)),
        Interval(unit) => *unit == IntervalUnit::MonthDayNano,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            *scale >= 0
        }
        Null | Union(..) | RunEndEncoded(..) | Dictionary(..) | ListView(_) | LargeListView(_) => {
            false
        }
        _ => true,
    }
}
