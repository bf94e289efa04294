//! Writing a file, all or nothing, in bounded memory, and writing messages.

mod columns;
mod compress;
mod lines;
mod messages;
mod parquet;
mod staged;

use std::path::Path;
use std::{fmt, io};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use self::compress::{Codec, Sink};
pub(crate) use self::lines::write_lines;
use self::lines::{write_json, write_raw};
pub use self::messages::encode_messages;
use self::parquet::ParquetWriter;
use self::staged::Staged;
use crate::{DelimitedEncoder, Error, FileFormat, Result, WriteOptions};

/// Writes batches to a file that [`FileReader`](crate::FileReader) reads back as the same values.
///
/// Nothing changes at the path until [`finish`](Self::finish). Dropping the writer leaves no trace.
pub struct FileWriter {
    file: String,
    format: FileFormat,
    /// The columns as they are stored.
    schema: SchemaRef,
    /// `None` once a write has failed, as the file then lacks rows.
    encoder: Option<Encoder>,
    staged: Staged,
    rows: u64,
    escaped_cells: u64,
}

enum Encoder {
    Raw(Sink),
    Json(Sink),
    Delimited(DelimitedEncoder, Sink),
    Parquet(Box<ParquetWriter>),
}

impl FileWriter {
    /// Starts a file of the columns of `schema`, compressed if `path` ends with `.gz` or `.zst`.
    pub fn create(path: &Path, schema: SchemaRef, options: &WriteOptions) -> Result<Self> {
        let (file, format) = (path.display().to_string(), options.format);
        let codec = Codec::from_path(path);
        if format == FileFormat::Parquet && codec.is_some() {
            let cause = "Parquet is compressed within the file; leave .gz or .zst off its name";
            return Err(Error::file(&file, cause));
        }
        let schema = columns::stored_schema(&schema, format)?;
        let (staged, output) = Staged::create(path, options.overwrite)?;
        let sink = |output| Sink::new(output, codec).map_err(|source| Error::write(&file, source));
        let mut escaped_cells = 0;
        let encoder = match format {
            FileFormat::Raw => Encoder::Raw(sink(output)?),
            FileFormat::JsonLines => Encoder::Json(sink(output)?),
            FileFormat::Csv | FileFormat::Tsv => {
                let encoder = DelimitedEncoder::exact(schema.clone(), options)?;
                let mut sink = sink(output)?;
                if options.header {
                    encoder
                        .header_counting(&mut sink, &mut escaped_cells)
                        .map_err(|error| name_output(&file, error))?;
                }
                Encoder::Delimited(encoder, sink)
            }
            FileFormat::Parquet => {
                let writer = ParquetWriter::new(output, schema.clone());
                Encoder::Parquet(Box::new(writer.map_err(|source| Error::write(&file, source))?))
            }
        };
        Ok(Self { file, format, schema, encoder: Some(encoder), staged, rows: 0, escaped_cells })
    }

    /// Adds the rows of `batch`, whose columns go by position. After an error the file cannot be
    /// finished.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut encoder = self.take_encoder()?;
        let batch = columns::stored_batch(batch, &self.schema, self.format)?;
        let written = match &mut encoder {
            Encoder::Raw(sink) => write_raw(&batch, self.rows, sink),
            Encoder::Json(sink) => write_json(&batch, sink),
            Encoder::Delimited(encoder, sink) => {
                encoder.rows_counting(&batch, sink, &mut self.escaped_cells)
            }
            Encoder::Parquet(writer) => writer.write(&batch).map_err(Error::Output),
        };
        written.map_err(|error| name_output(&self.file, error))?;
        self.rows += batch.num_rows() as u64;
        self.encoder = Some(encoder);
        Ok(())
    }

    /// How many cells so far, those of the header included, got a `'` to keep a spreadsheet from
    /// running them as formulas.
    pub fn escaped_cells(&self) -> u64 {
        self.escaped_cells
    }

    /// Completes the file and puts it at its path, durably.
    pub fn finish(mut self) -> Result<()> {
        let output = match self.take_encoder()? {
            Encoder::Raw(sink) | Encoder::Json(sink) | Encoder::Delimited(_, sink) => sink.finish(),
            Encoder::Parquet(writer) => writer.finish(),
        };
        self.staged.publish(output.map_err(|source| Error::write(&self.file, source))?)
    }

    fn take_encoder(&mut self) -> Result<Encoder> {
        let broken = || Error::write(&self.file, io::Error::other("an earlier write failed"));
        self.encoder.take().ok_or_else(broken)
    }
}

impl fmt::Debug for FileWriter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("FileWriter").field("file", &self.file).finish_non_exhaustive()
    }
}

/// Encoders do not know what they write to.
fn name_output(file: &str, error: Error) -> Error {
    match error {
        Error::Output(source) => Error::write(file, source),
        other => other,
    }
}
