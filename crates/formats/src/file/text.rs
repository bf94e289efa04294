//! Reading the text formats: settling how from the first lines, then handing out blocks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::SchemaRef;

use super::FileChunk;
use super::blocks::{Blocks, Framing};
use super::lines::{JsonStart, decode_json, decode_raw};
use super::source::{Counted, Input};
use crate::column::Kind;
use crate::csv::{CsvDecoder, empty_columns, read_header};
use crate::value::Conventions;
use crate::{Error, FileFormat, FileOptions, JsonDecoder, Result};

pub(super) struct TextReader {
    file: Arc<str>,
    schema: SchemaRef,
    blocks: Blocks,
    decoder: Decoder,
    bytes_read: Arc<AtomicU64>,
}

enum Decoder {
    Raw,
    Json { decoder: Arc<JsonDecoder>, start: JsonStart },
    CsvBeforeHeader(FileOptions),
    Csv(Arc<CsvDecoder>),
}

impl TextReader {
    pub fn try_new(
        file: &str,
        input: Input,
        schema: SchemaRef,
        options: &FileOptions,
        follow: bool,
    ) -> Result<Self> {
        let (decoder, framing) = match options.format {
            FileFormat::Raw => {
                let is_bytes = |data_type| Kind::of(data_type) == Some(Kind::Bytes);
                if !matches!(&schema.fields()[..], [only] if is_bytes(only.data_type())) {
                    return Err(Error::file(
                        file,
                        "the raw format can fill only a single text or binary column",
                    ));
                }
                (Decoder::Raw, Framing::Raw)
            }
            FileFormat::JsonLines => {
                let all: Vec<_> = (0..schema.fields().len()).collect();
                let conventions = Conventions::new(&options.decode, options.date_order);
                let decoder = Arc::new(JsonDecoder::with_conventions(&schema, &all, conventions)?);
                (Decoder::Json { decoder, start: JsonStart::new(follow) }, Framing::Lines)
            }
            _ => {
                empty_columns(&schema, options)?;
                (Decoder::CsvBeforeHeader(options.clone()), Framing::Lines)
            }
        };
        let bytes_read = Arc::default();
        let blocks =
            Blocks::new(file, Box::new(Counted(input, Arc::clone(&bytes_read))), framing, follow);
        Ok(Self { file: file.into(), schema, blocks, decoder, bytes_read })
    }

    pub fn next_chunk(&mut self) -> Result<Option<FileChunk>> {
        self.pass_csv_header()?;
        let Some(block) = self.blocks.next_block()? else { return Ok(None) };
        Ok(match &mut self.decoder {
            Decoder::Raw => {
                let schema = Arc::clone(&self.schema);
                Some(FileChunk::new(move || decode_raw(schema, &block)))
            }
            Decoder::Json { decoder, start } => {
                let rejected = start.check(&self.file, &block, &self.schema)?;
                let decoder = Arc::clone(decoder);
                Some(FileChunk::new(move || Ok(decode_json(&decoder, &block, rejected))))
            }
            Decoder::Csv(decoder) => {
                let (decoder, file) = (Arc::clone(decoder), Arc::clone(&self.file));
                Some(FileChunk::new(move || decoder.decode(&file, &block.text, block.first_line)))
            }
            // The file is blank from start to end.
            Decoder::CsvBeforeHeader(_) => None,
        })
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    fn pass_csv_header(&mut self) -> Result<()> {
        let mut seen = 0;
        while let Decoder::CsvBeforeHeader(options) = &self.decoder {
            let text = self.blocks.peek_beyond(seen)?;
            if text.len() == seen {
                break;
            }
            seen = text.len();
            if let Some((decoder, first_row)) =
                read_header(&self.file, text, &self.schema, options)?
            {
                self.blocks.take(first_row);
                self.blocks.framing = Framing::Csv { delimiter: decoder.delimiter };
                self.decoder = Decoder::Csv(Arc::new(decoder));
            }
        }
        Ok(())
    }
}
