//! Reading Parquet files.
//!
//! A row group can be of any size, so pages are decoded in order, a batch at a time, and only the
//! conversion to the declared types is left to the chunk.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};

use super::batches::{Batches, guarded};
use super::source::{Counted, Input, decompress};
use super::{CHUNK_BYTES, FileChunk};
use crate::conform::{conform_with, match_columns};
use crate::value::Conventions;
use crate::{BadLine, Error, FileOptions, Loaded, Result, encode_json};

/// Encoded sizes understate what rows take in memory, so the number of rows is capped too.
const MAX_CHUNK_ROWS: u64 = 16_384;

pub(super) struct ParquetReader {
    file: Arc<str>,
    batches: Batches,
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
        let metadata = guarded(|| ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))
            .map_err(|cause| Error::file(name, cause))?;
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
        let open = || file.try_clone().map_err(|error| error.to_string());
        let batches = Batches::try_new(open, &metadata, wanted, chunk_rows as usize)
            .map_err(|cause| Error::file(name, cause))?;
        let conventions = Conventions::new(&options.decode, options.date_order);
        Ok(Self {
            file: name.into(),
            batches,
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
        let batch = self.batches.next_batch().map_err(|cause| Error::file(&self.file, cause))?;
        let Some(batch) = batch else { return Ok(None) };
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
