//! Writing Parquet files.

use std::fs::File;
use std::io;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, IntervalUnit, Schema, SchemaRef};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

/// A row group is held in memory until it ends, which it does on passing this size.
const ROW_GROUP_BYTES: usize = 64 << 20;

/// How many rows are added between two looks at that size.
const STEP_ROWS: usize = 4096;

pub(super) struct ParquetWriter(ArrowWriter<File>);

impl ParquetWriter {
    pub fn new(file: File, schema: SchemaRef) -> io::Result<Self> {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        ArrowWriter::try_new(file, schema, Some(properties)).map(Self).map_err(into_io)
    }

    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        for start in (0..batch.num_rows()).step_by(STEP_ROWS) {
            let step = batch.slice(start, STEP_ROWS.min(batch.num_rows() - start));
            self.0.write(&step).map_err(into_io)?;
            if self.0.memory_size() >= ROW_GROUP_BYTES {
                self.0.flush().map_err(into_io)?;
            }
        }
        Ok(())
    }

    /// The file, with every byte handed to it.
    pub fn finish(self) -> io::Result<File> {
        self.0.into_inner().map_err(into_io)
    }
}

/// Appends a file of a few rows, without the dictionaries and indexes that would only enlarge it.
pub(super) fn write_small_file(batch: &RecordBatch, out: &mut Vec<u8>) -> io::Result<()> {
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .build();
    let mut writer =
        ArrowWriter::try_new(out, batch.schema(), Some(properties)).map_err(into_io)?;
    writer.write(batch).and_then(|()| writer.close()).map(drop).map_err(into_io)
}

/// Whether the library takes this type in a schema, and then fails or panics on its values.
pub(super) fn fails_late(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Interval(IntervalUnit::MonthDayNano) | DataType::FixedSizeBinary(0)
    )
}

/// Whether the library takes `field` in a schema. It panics if there is a union within.
pub(super) fn has_type_for(field: &FieldRef) -> bool {
    ArrowSchemaConverter::new().convert(&Schema::new([field.clone()])).is_ok()
}

/// Keeps the operating system's own error, such as a full disk, unwrapped.
fn into_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => inner.downcast().map_or_else(io::Error::other, |io| *io),
        other => io::Error::other(other),
    }
}
