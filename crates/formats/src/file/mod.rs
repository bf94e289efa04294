//! Reading files in two stages: cutting them into chunks, in order, and decoding those, anywhere.

mod batches;
mod blocks;
mod int96;
mod leaves;
mod lines;
mod parquet;
mod paths;
mod source;
mod text;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;

pub(crate) use self::batches::{Batches, damaged, guarded};
pub use self::blocks::MAX_RECORD_BYTES;
pub(crate) use self::blocks::count_line_ends;
pub(crate) use self::leaves::{map_leaves, with_leaf_types};
use self::parquet::ParquetReader;
pub use self::paths::expand_paths;
pub(crate) use self::source::is_signature;
use self::text::TextReader;
use crate::{Error, FileFormat, FileOptions, Result};

/// About how much input goes into one chunk.
const CHUNK_BYTES: usize = 1 << 20;

/// The rows of one chunk.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// The good rows, in file order.
    pub batch: RecordBatch,
    /// The bad ones, in file order.
    pub rejected: Vec<BadLine>,
    /// Where the file gave no value for a column marked [`HAS_DEFAULT`](crate::HAS_DEFAULT): the
    /// column's index, and one bit for each row of `batch`. A column with none is left out.
    pub absent: Vec<(usize, BooleanBuffer)>,
}

/// A record that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadLine {
    /// The line on which it starts or, in Parquet, its row, counted from 1.
    pub line: u64,
    /// The record as written or, in Parquet, as JSON.
    pub text: String,
    /// What is wrong, naming the field and the value.
    pub cause: String,
}

impl BadLine {
    pub(crate) fn new(line: u64, text: &[u8], cause: String) -> Self {
        Self { line, text: String::from_utf8_lossy(text).into_owned(), cause }
    }
}

/// Whole records of a file, not yet decoded.
pub struct FileChunk(Box<dyn FnOnce() -> Result<Loaded> + Send>);

impl FileChunk {
    fn new(decode: impl FnOnce() -> Result<Loaded> + Send + 'static) -> Self {
        Self(Box::new(decode))
    }

    /// Does the costly part of reading. Chunks can be decoded in any order, on any thread.
    pub fn decode(self) -> Result<Loaded> {
        self.0()
    }
}

impl fmt::Debug for FileChunk {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("FileChunk").finish_non_exhaustive()
    }
}

/// Cuts a file, which may be compressed with gzip or zstd, into chunks, in bounded memory.
pub struct FileReader(Reader);

enum Reader {
    Text(Box<TextReader>),
    Parquet(Box<ParquetReader>),
}

impl FileReader {
    /// Opens the file at `path`, to be read into the columns of `schema`.
    pub fn open(path: &Path, schema: SchemaRef, options: &FileOptions) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|source| Error::io(&name, source))?;
        if options.format == FileFormat::Parquet && parquet::can_read_in_place(&file) {
            return Ok(Self(Reader::Parquet(Box::new(ParquetReader::open(
                &name, file, schema, options,
            )?))));
        }
        Self::from_reader(&name, Box::new(file), schema, options, false)
    }

    /// Reads from `input`, which messages call `name`. With `follow`, records are handed over as
    /// they arrive.
    ///
    /// Text is not touched until the first chunk is asked for. Parquet keeps its index at the end,
    /// so it is first copied to a temporary file, and cannot be followed.
    pub fn from_reader(
        name: &str,
        input: Box<dyn Read + Send>,
        schema: SchemaRef,
        options: &FileOptions,
        follow: bool,
    ) -> Result<Self> {
        Ok(Self(match options.format {
            FileFormat::Parquet if follow => {
                let cause = "Parquet can be read only once it is complete".to_owned();
                return Err(Error::InvalidOption { key: "follow".to_owned(), cause });
            }
            FileFormat::Parquet => {
                Reader::Parquet(Box::new(ParquetReader::spool(name, input, schema, options)?))
            }
            _ => Reader::Text(Box::new(TextReader::try_new(name, input, schema, options, follow)?)),
        }))
    }

    /// The next chunk, of about 1 MiB, or `None` at the end. When following, it waits only until
    /// one whole record has arrived. A chunk of blank lines decodes to no rows.
    pub fn next_chunk(&mut self) -> Result<Option<FileChunk>> {
        match &mut self.0 {
            Reader::Text(reader) => reader.next_chunk(),
            Reader::Parquet(reader) => reader.next_chunk(),
        }
    }

    /// How much of the file, as it is stored, has been read.
    pub fn bytes_read(&self) -> u64 {
        match &self.0 {
            Reader::Text(reader) => reader.bytes_read(),
            Reader::Parquet(reader) => reader.bytes_read(),
        }
    }
}

impl fmt::Debug for FileReader {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("FileReader").field("bytes_read", &self.bytes_read()).finish_non_exhaustive()
    }
}
