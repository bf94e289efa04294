//! Writing rows as messages.

use arrow::array::{BinaryArray, RecordBatch};

use super::columns::{stored_batch, stored_schema};
use super::parquet::write_small_file;
use crate::cells::bytes_at;
use crate::json::{collect_rows, row_encoder};
use crate::options::invalid;
use crate::{DelimitedEncoder, Error, MessageFormat, MessageOptions, Result, encode_json};

/// Each row as one message, which [`MessageDecoder`](crate::MessageDecoder) reads back as that row.
///
/// No two rows share a message, so the messages do not depend on how rows are batched. Columns and
/// options that cannot be written are an error even in a batch with no rows.
pub fn encode_messages(batch: &RecordBatch, options: &MessageOptions) -> Result<BinaryArray> {
    let (format, rows) = (options.format(), batch.num_rows());
    if format == MessageFormat::JsonAsString {
        let cause = "json_as_string is only for reading; write JSON text with FORMAT = raw, or \
                     columns with FORMAT = json_each_row";
        return Err(invalid("format", cause.to_owned()));
    }
    let schema = stored_schema(batch.schema_ref(), format.of_files())?;
    let batch = &stored_batch(batch, &schema, format.of_files())?;
    match format {
        MessageFormat::Raw | MessageFormat::JsonAsString => encode_raw(batch),
        MessageFormat::JsonEachRow => encode_json(batch),
        MessageFormat::JsonList => {
            let mut encode = row_encoder(batch)?;
            collect_rows(rows, |row, out| {
                out.push(b'[');
                encode(row, out);
                out.push(b']');
                Ok(())
            })
        }
        MessageFormat::Csv | MessageFormat::CsvWithNames | MessageFormat::TsvWithNames => {
            let encoder = DelimitedEncoder::exact(schema, &options.for_writing())?;
            let (has_header, mut header) = (format != MessageFormat::Csv, Vec::new());
            if has_header {
                encoder.header(&mut header)?;
            }
            let mut encode = encoder.row_encoder(batch)?;
            collect_rows(rows, |row, out| {
                out.extend_from_slice(&header);
                encode(row, out, &mut 0)?;
                // Under a header, a lone NULL is a blank line, which only its end can show.
                out.extend(has_header.then_some(b'\n'));
                Ok(())
            })
        }
        MessageFormat::Parquet => collect_rows(rows, |row, out| {
            write_small_file(&batch.slice(row, 1), out).map_err(Error::Output)
        }),
    }
}

fn encode_raw(batch: &RecordBatch) -> Result<BinaryArray> {
    let column = batch.column(0).as_ref();
    if column.null_count() > 0 {
        return Err(Error::Unwritable {
            column: batch.schema_ref().field(0).name().clone(),
            format: MessageFormat::Raw.name(),
            cause: "a message cannot be NULL".to_owned(),
        });
    }
    collect_rows(column.len(), |row, out| {
        out.extend_from_slice(bytes_at(column, row).expect("the type was checked"));
        Ok(())
    })
}
