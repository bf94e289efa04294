//! Short ways to build schemas, run the decoders and show their results.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use freshetdb_formats::{
    BadLine, DecodeOptions, Decoded, FileFormat, FileOptions, FileReader, JsonDecoder, Result,
    WriteOptions,
};

pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);

/// A name that ends with `!` declares its column NOT NULL.
pub fn schema(columns: &[(&str, DataType)]) -> SchemaRef {
    let field = |(name, data_type): &(&str, DataType)| {
        Field::new(name.trim_end_matches('!'), data_type.clone(), !name.ends_with('!'))
    };
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

pub fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}

pub fn struct_of(columns: &[(&str, DataType)]) -> DataType {
    DataType::Struct(schema(columns).fields().clone())
}

pub fn decode(schema: &SchemaRef, messages: &[impl AsRef<[u8]>]) -> Decoded {
    decode_with(schema, &DecodeOptions::default(), messages)
}

pub fn decode_with(
    schema: &SchemaRef,
    options: &DecodeOptions,
    messages: &[impl AsRef<[u8]>],
) -> Decoded {
    let all: Vec<_> = (0..schema.fields().len()).collect();
    JsonDecoder::try_new(Arc::clone(schema), &all, options)
        .unwrap()
        .decode(&BinaryArray::from_iter_values(messages))
}

/// Each row as Arrow displays it, with `|` between the columns.
pub fn rows(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> = batch
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
        .collect();
    let row = |row| {
        columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|")
    };
    (0..batch.num_rows()).map(row).collect()
}

pub fn options(format: FileFormat, settings: &[(&str, &str)]) -> FileOptions {
    let mut options = FileOptions::new(format);
    for (key, value) in settings {
        assert!(options.set(key, value).unwrap());
    }
    options
}

pub fn write_options(format: FileFormat, settings: &[(&str, &str)]) -> WriteOptions {
    let mut options = WriteOptions::new(format);
    for (key, value) in settings {
        assert!(options.set(key, value).unwrap());
    }
    options
}

/// The good rows and the bad lines of a file.
pub type Contents = (Vec<String>, Vec<BadLine>);

pub fn load(
    bytes: impl AsRef<[u8]>,
    schema: &SchemaRef,
    options: &FileOptions,
) -> Result<Contents> {
    let input = Box::new(Cursor::new(bytes.as_ref().to_vec()));
    drain(&mut FileReader::from_reader("input", input, Arc::clone(schema), options, false)?)
}

pub fn drain(reader: &mut FileReader) -> Result<Contents> {
    let (mut good, mut bad) = (Vec::new(), Vec::new());
    while let Some(chunk) = reader.next_chunk()? {
        let loaded = chunk.decode()?;
        good.extend(rows(&loaded.batch));
        bad.extend(loaded.rejected);
    }
    Ok((good, bad))
}

#[track_caller]
pub fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "`{part}` is not in: {message}");
    }
}
