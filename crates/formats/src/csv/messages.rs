//! Decoding messages that hold one record, or a header and any number of records.

use std::sync::Arc;

use arrow::array::BinaryArray;
use arrow::datatypes::SchemaRef;

use super::decoder::CsvDecoder;
use super::header::read_first_record;
use super::split::{EmptyLines, Record, Splitter};
use crate::message::{PartialBatch, decode_each};
use crate::value::grouping::DecimalMark;
use crate::{DecodedMessages, MessageOptions, Result};

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

/// How many different headers one batch remembers, so that producers can take turns.
const KNOWN_HEADERS: usize = 8;

#[derive(Debug)]
pub(crate) struct CsvMessages {
    declared: SchemaRef,
    projection: Vec<usize>,
    options: MessageOptions,
    /// Every declared column, each filled by the cell at its position.
    whole: CsvDecoder,
    /// The wanted ones among those.
    by_position: CsvDecoder,
}

impl CsvMessages {
    pub fn try_new(
        declared: &SchemaRef,
        projection: &[usize],
        options: &MessageOptions,
    ) -> Result<Self> {
        let mark = DecimalMark::AssumedPoint;
        let whole = CsvDecoder::try_new(declared, options.delimiter(), mark, &options.file)?;
        Ok(Self {
            declared: Arc::clone(declared),
            projection: projection.to_vec(),
            options: options.clone(),
            by_position: whole.clone().project(projection)?,
            whole,
        })
    }

    /// Decodes messages that are each one record, whose cells go by position.
    pub fn decode_records(&self, messages: &BinaryArray) -> Result<DecodedMessages> {
        let decoder = &self.by_position;
        let mut splitter = Splitter::new(&[], decoder.delimiter, EmptyLines::All, 1);
        decode_each(messages, &decoder.schema, &decoder.columns, |message, batch| {
            splitter.restart(message.strip_prefix(BYTE_ORDER_MARK).unwrap_or(message));
            let record = splitter.split_record();
            if !splitter.text[splitter.at..].trim_ascii().is_empty() {
                return Err(
                    "it has more than one line, and the csv format has one record in each \
                            message; csv_with_names has a header and any number"
                        .to_owned(),
                );
            }
            push_record(decoder, &splitter, &record, batch)
        })
    }

    /// Decodes messages that each start with a header.
    pub fn decode_with_names(&self, messages: &BinaryArray) -> Result<DecodedMessages> {
        let CsvDecoder { schema, columns, delimiter, .. } = &self.by_position;
        let mut splitter = Splitter::new(&[], *delimiter, EmptyLines::None, 1);
        let mut known: Vec<(&[u8], CsvDecoder)> = Vec::new();
        decode_each(messages, schema, columns, |message, batch| {
            splitter.restart(message.strip_prefix(BYTE_ORDER_MARK).unwrap_or(message));
            let header = &splitter.text[splitter.split_record().span];
            let at = match known.iter().position(|(text, _)| *text == header) {
                Some(at) => at,
                None => {
                    let decoder = self.decoder_under(header)?;
                    known.truncate(KNOWN_HEADERS - 1);
                    known.insert(0, (header, decoder));
                    0
                }
            };
            let decoder = &known[at].1;
            splitter.kept = decoder.kept;
            while let Some(record) = splitter.next_record() {
                push_record(decoder, &splitter, &record, batch)
                    .map_err(|cause| format!("line {}: {cause}", record.line))?;
            }
            Ok(())
        })
    }

    fn decoder_under(&self, header: &[u8]) -> Result<CsvDecoder, String> {
        let (sources, width) =
            read_first_record(header, self.whole.delimiter, &self.declared, &self.options.file)?;
        let decoder = self.whole.clone().with_cells(sources, width);
        decoder.project(&self.projection).map_err(|error| error.to_string())
    }
}

#[inline(always)]
fn push_record(
    decoder: &CsvDecoder,
    splitter: &Splitter,
    record: &Record,
    batch: &mut PartialBatch,
) -> Result<(), String> {
    if let Some(damage) = record.damage {
        return Err(damage.to_string());
    }
    decoder.push_row(&mut batch.columns, splitter.text, &splitter.cells)?;
    batch.rows += 1;
    Ok(())
}
