//! Decoding a batch of messages in any format.

use std::sync::Arc;

use arrow::array::{Array, BinaryArray, RecordBatch};
use arrow::compute::{cast, filter, is_not_null};
use arrow::datatypes::SchemaRef;

use super::parquet::ParquetMessages;
use crate::column::{Column, Kind};
use crate::csv::CsvMessages;
use crate::json::decode_unparsed;
use crate::{
    Decoded, DecodedMessages, Error, JsonDecoder, MessageFormat, MessageOptions, Result, RowError,
};

/// Reads messages into the wanted columns of a schema.
///
/// Other columns are neither converted nor checked. What becomes of a message never depends on the
/// rest of its batch.
#[derive(Debug)]
pub struct MessageDecoder(Decoder);

#[derive(Debug)]
enum Decoder {
    Raw { declared: SchemaRef, projection: Vec<usize> },
    JsonEachRow(JsonDecoder),
    JsonList(JsonDecoder),
    JsonAsString { schema: SchemaRef, columns: Vec<Column> },
    Csv(CsvMessages),
    CsvWithNames(CsvMessages),
    Parquet(ParquetMessages),
}

impl MessageDecoder {
    /// A decoder for the columns of `schema` that `projection` lists, in that order, each once.
    pub fn try_new(
        schema: &SchemaRef,
        projection: &[usize],
        options: &MessageOptions,
    ) -> Result<Self> {
        let (format, conventions) = (options.format(), options.conventions());
        let json = || JsonDecoder::with_conventions(schema, projection, conventions);
        let csv = || CsvMessages::try_new(schema, projection, options);
        let is_one_value = matches!(
            &schema.fields()[..],
            [only] if Kind::of(only.data_type()) == Some(Kind::Bytes)
        );
        Ok(Self(match format {
            MessageFormat::Raw | MessageFormat::JsonAsString if !is_one_value => {
                return Err(Error::Columns(format!(
                    "the {} format has one column, TEXT or BYTEA; for the fields of JSON objects, \
                     set FORMAT = json_each_row or json_list",
                    format.name()
                )));
            }
            MessageFormat::Raw => {
                Decoder::Raw { declared: Arc::clone(schema), projection: projection.to_vec() }
            }
            MessageFormat::JsonEachRow => Decoder::JsonEachRow(json()?),
            MessageFormat::JsonList => Decoder::JsonList(json()?),
            MessageFormat::JsonAsString => {
                let schema = Arc::new(schema.project(projection)?);
                let columns =
                    schema.fields().iter().map(|field| Column::try_new(field, conventions, "JSON"));
                Decoder::JsonAsString { columns: columns.collect::<Result<_>>()?, schema }
            }
            MessageFormat::Csv => Decoder::Csv(csv()?),
            MessageFormat::CsvWithNames | MessageFormat::TsvWithNames => {
                Decoder::CsvWithNames(csv()?)
            }
            MessageFormat::Parquet => {
                Decoder::Parquet(ParquetMessages::try_new(schema, projection, conventions)?)
            }
        }))
    }

    /// Decodes each message into its rows or an error. No message may be NULL.
    pub fn decode(&self, messages: &BinaryArray) -> Result<DecodedMessages> {
        match &self.0 {
            Decoder::Raw { declared, projection } => decode_raw(messages, declared, projection),
            Decoder::JsonEachRow(json) => Ok(json.decode(messages).into()),
            Decoder::JsonList(json) => json.decode_lists(messages),
            Decoder::JsonAsString { schema, columns } => decode_unparsed(messages, schema, columns),
            Decoder::Csv(csv) => csv.decode_records(messages),
            Decoder::CsvWithNames(csv) => csv.decode_with_names(messages),
            Decoder::Parquet(parquet) => parquet.decode(messages),
        }
    }
}

fn decode_raw(
    messages: &BinaryArray,
    declared: &SchemaRef,
    projection: &[usize],
) -> Result<DecodedMessages> {
    let mut column = cast(messages, declared.field(0).data_type())?;
    let mut errors = Vec::new();
    if column.null_count() > 0 {
        let invalid = (0..column.len()).filter(|&index| column.is_null(index));
        let cause = || "the message is not valid UTF-8".to_owned();
        errors.extend(invalid.map(|index| RowError { index, cause: cause() }));
        column = filter(&column, &is_not_null(&column)?)?;
    }
    let batch = RecordBatch::try_new(Arc::clone(declared), vec![column])?.project(projection)?;
    Ok(Decoded { batch, errors }.into())
}
