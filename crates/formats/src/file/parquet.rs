//! Reading Parquet files.
//!
//! A row group can be of any size, so pages are decoded in order, a batch at a time, and only the
//! conversion to the declared types is left to the chunk.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Once};

use arrow::array::RecordBatch;
use arrow::datatypes::{SchemaRef, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};

use super::source::{Counted, Input, decompress};
use super::{CHUNK_BYTES, FileChunk, int96};
use crate::conform::{conform_with, match_columns};
use crate::value::Conventions;
use crate::{BadLine, Error, FileOptions, Loaded, Result, encode_json};

/// Encoded sizes understate what rows take in memory, so the number of rows is capped too.
const MAX_CHUNK_ROWS: u64 = 16_384;

pub(super) struct ParquetReader {
    file: Arc<str>,
    batches: ParquetRecordBatchReader,
    /// The columns that hold INT96 times, read in seconds, and where they are in `batches`.
    int96_seconds: Option<(ParquetRecordBatchReader, Vec<usize>)>,
    schema: SchemaRef,
    conventions: Conventions,
    stored_bytes: u64,
    total_rows: u64,
    rows_read: u64,
}

/// Whether `file` is uncompressed Parquet in which one can seek. Leaves it at its start.
pub(super) fn can_read_in_place(mut file: &File) -> bool {
    if !file.metadata().is_ok_and(|metadata| metadata.is_file()) {
        return false;
    }
    let mut magic = [0; 4];
    let is_parquet = file.read_exact(&mut magic).is_ok() && &magic == b"PAR1";
    file.rewind().is_ok() && is_parquet
}

impl ParquetReader {
    pub fn open(name: &str, file: File, schema: SchemaRef, options: &FileOptions) -> Result<Self> {
        let stored_bytes = file.metadata().map_err(|source| Error::io(name, source))?.len();
        let metadata =
            guarded(name, || ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
        let sources =
            match_columns(metadata.schema().fields(), schema.fields(), options.decode.strict)
                .map_err(|error| Error::file(name, error))?;
        let mut wanted: Vec<_> = sources.into_iter().flatten().collect();
        wanted.sort_unstable();
        let total_rows = metadata.metadata().file_metadata().num_rows().max(0) as u64;
        let row_bytes = metadata
            .metadata()
            .row_groups()
            .iter()
            .map(|group| group.total_byte_size() / group.num_rows().max(1));
        let chunk_rows =
            (CHUNK_BYTES as u64 / row_bytes.fold(1, i64::max) as u64).clamp(1, MAX_CHUNK_ROWS);
        let (positions, int96_roots): (Vec<_>, Vec<_>) = wanted
            .iter()
            .copied()
            .enumerate()
            .filter(|&(_, root)| int96::is_within(&metadata, root))
            .unzip();
        let read = |roots: Vec<usize>, int96_unit| {
            let file = file.try_clone().map_err(|source| Error::io(name, source))?;
            guarded(name, || {
                let metadata = match int96_unit {
                    Some(unit) => int96::read_in(&metadata, unit)?,
                    None => metadata.clone(),
                };
                let projection = ProjectionMask::roots(metadata.parquet_schema(), roots);
                ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
                    .with_projection(projection)
                    .with_batch_size(chunk_rows as usize)
                    .build()
            })
        };
        let (batches, int96_seconds) = if positions.is_empty() {
            (read(wanted, None)?, None)
        } else {
            let seconds = read(int96_roots, Some(TimeUnit::Second))?;
            (read(wanted, Some(TimeUnit::Nanosecond))?, Some((seconds, positions)))
        };
        let conventions = Conventions::new(&options.decode, options.date_order);
        Ok(Self {
            file: name.into(),
            batches,
            int96_seconds,
            schema,
            conventions,
            stored_bytes,
            total_rows,
            rows_read: 0,
        })
    }

    /// Reads a stream, through a temporary file.
    pub fn spool(
        name: &str,
        input: Input,
        schema: SchemaRef,
        options: &FileOptions,
    ) -> Result<Self> {
        let stored_bytes = Arc::default();
        let copy = || {
            let mut file = tempfile::tempfile()?;
            io::copy(
                &mut decompress(name, Box::new(Counted(input, Arc::clone(&stored_bytes))))?,
                &mut file,
            )?;
            Ok(file)
        };
        let reader =
            Self::open(name, copy().map_err(|source| Error::io(name, source))?, schema, options)?;
        Ok(Self { stored_bytes: stored_bytes.load(Ordering::Relaxed), ..reader })
    }

    pub fn next_chunk(&mut self) -> Result<Option<FileChunk>> {
        let Some(mut batch) = guarded(&self.file, || self.batches.next().transpose())? else {
            return Ok(None);
        };
        if let Some((seconds, positions)) = &mut self.int96_seconds {
            batch = guarded(&self.file, || {
                let seconds = seconds.next().expect("both readers have the same rows")?;
                int96::restore(&batch, &seconds, positions)
            })?;
        }
        let first_row = self.rows_read + 1;
        self.rows_read += batch.num_rows() as u64;
        let (file, schema, conventions) =
            (Arc::clone(&self.file), Arc::clone(&self.schema), self.conventions);
        Ok(Some(FileChunk::new(move || {
            decode(&batch, first_row, &schema, conventions)
                .map_err(|error| Error::file(&file, error))
        })))
    }

    /// The file's size, in proportion to the rows read.
    pub fn bytes_read(&self) -> u64 {
        if self.rows_read >= self.total_rows {
            return self.stored_bytes;
        }
        (u128::from(self.stored_bytes) * u128::from(self.rows_read) / u128::from(self.total_rows))
            as u64
    }
}

fn decode(
    batch: &RecordBatch,
    first_row: u64,
    schema: &SchemaRef,
    conventions: Conventions,
) -> Result<Loaded> {
    let (decoded, absent) = conform_with(batch, schema, conventions)?;
    let rejected = decoded.errors.into_iter().map(|error| {
        // The value at fault may be one that JSON cannot hold either.
        let json = encode_json(&batch.slice(error.index, 1));
        let text = json.as_ref().map_or(&[][..], |json| json.value(0));
        BadLine::new(first_row + error.index as u64, text, error.cause)
    });
    Ok(Loaded { batch: decoded.batch, rejected: rejected.collect(), absent })
}

/// Calls the Parquet library, which panics on some damaged files.
fn guarded<T, E: ToString>(file: &str, call: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let cause = match catch_quietly(call) {
        Some(Ok(value)) => return Ok(value),
        Some(Err(error)) => error.to_string(),
        None => "its contents are inconsistent".to_owned(),
    };
    Err(Error::file(file, format!("it is not a Parquet file, or is damaged ({cause})")))
}

/// Catches a panic in `call` without printing it, as it becomes an error.
///
/// The panic hook belongs to the whole process, so every other panic goes to the one that was there.
fn catch_quietly<T>(call: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_CATCHING: Cell<bool> = const { Cell::new(false) });
    static WRAP_HOOK: Once = Once::new();
    WRAP_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CATCHING.get() {
                report(info);
            }
        }));
    });
    IS_CATCHING.set(cfg!(panic = "unwind"));
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    IS_CATCHING.set(false);
    outcome.ok()
}
