//! Reading a topic as rows, shared by finite scans and streams.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, RecordBatch, TimestampNanosecondArray,
};
use datafusion::arrow::compute::{cast, filter};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use freshetdb_formats::{DecodeOptions, Decoded, JsonDecoder, RowError};
use freshetdb_store::{Extent, TopicId};

use crate::Position;
use crate::arrays::batch_of;
use crate::error::external;

/// The columns that every topic has beside its own, in the order in which they follow them.
pub const METADATA_COLUMNS: [&str; 3] = ["_partition", "_offset", "_write_time"];

/// How stored messages become rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decoding {
    /// The stored columns as they are.
    Stored(SchemaRef),
    /// Each raw message as the one text or binary column of this schema.
    Raw(SchemaRef),
    /// Each raw message as a JSON object.
    JsonEachRow(SchemaRef, DecodeOptions),
}

impl Decoding {
    /// The decoded columns.
    pub fn schema(&self) -> &SchemaRef {
        let (Self::Stored(schema) | Self::Raw(schema) | Self::JsonEachRow(schema, _)) = self;
        schema
    }

    /// The decoded columns, followed by [`METADATA_COLUMNS`].
    pub fn schema_with_metadata(&self) -> SchemaRef {
        let types =
            [DataType::Int32, DataType::Int64, DataType::Timestamp(TimeUnit::Nanosecond, None)];
        let metadata = METADATA_COLUMNS.into_iter().zip(types);
        let metadata =
            metadata.map(|(name, data_type)| Arc::new(Field::new(name, data_type, false)));
        Arc::new(Schema::new(
            self.schema().fields().iter().cloned().chain(metadata).collect::<Vec<_>>(),
        ))
    }
}

/// How a read's watermark treats quiet partitions and wrong clocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeOptions {
    /// A partition stops holding time back once its topic has been written this long without it.
    pub idle_timeout: Duration,
    /// A row further ahead of its write time than this does not move the watermark.
    pub max_clock_skew: Duration,
}

impl Default for TimeOptions {
    fn default() -> Self {
        Self { idle_timeout: Duration::from_secs(5), max_clock_skew: Duration::from_secs(600) }
    }
}

/// One mention of a topic in a `FROM` clause.
#[derive(Debug, Clone)]
pub struct TopicRead {
    /// The topic.
    pub topic: TopicId,
    /// Its name, for messages.
    pub name: String,
    /// How its messages become rows.
    pub decoding: Decoding,
    /// The declared watermark, `time - delay`, over unqualified columns.
    pub watermark: Option<Expr>,
    /// The columns, in lower case, whose watermarks are committed by queries that write the topic.
    pub fed_columns: BTreeSet<String>,
    /// Idleness and clock skew.
    pub time: TimeOptions,
}

/// Decodes some of the columns of [`Decoding::schema_with_metadata`].
#[derive(Debug)]
pub struct Reader {
    decoding: Decoding,
    projection: Vec<usize>,
    schema: SchemaRef,
    /// The part of the projection that is not metadata.
    fields: Vec<usize>,
    json: Option<JsonDecoder>,
}

impl Reader {
    /// Prepares to decode the columns at `projection`.
    pub fn try_new(decoding: &Decoding, projection: &[usize]) -> Result<Self> {
        let width = decoding.schema().fields().len();
        let fields: Vec<_> = projection.iter().copied().filter(|&index| index < width).collect();
        let json = match decoding {
            Decoding::JsonEachRow(schema, options) => {
                Some(JsonDecoder::try_new(Arc::clone(schema), &fields, options).map_err(external)?)
            }
            _ => None,
        };
        let schema = Arc::new(decoding.schema_with_metadata().project(projection)?);
        Ok(Self {
            decoding: decoding.clone(),
            projection: projection.to_vec(),
            schema,
            fields,
            json,
        })
    }

    /// The columns that [`Reader::decode`] returns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The stored columns that [`Reader::decode`] must be given.
    pub fn stored_columns(&self) -> &[usize] {
        match self.decoding {
            Decoding::Stored(_) => &self.fields,
            _ => &[0],
        }
    }

    pub(crate) fn decoding(&self) -> &Decoding {
        &self.decoding
    }

    /// Decodes the messages of `extents`, one row each, leaving out those that fail.
    pub fn decode(&self, stored: &RecordBatch, extents: &[Extent]) -> Result<Decoded> {
        let (columns, errors) = match (&self.json, &self.decoding) {
            (Some(json), _) => {
                let Decoded { batch, errors } = json.decode(stored.column(0).as_binary());
                (batch.columns().to_vec(), errors)
            }
            (None, Decoding::Raw(schema)) => raw_column(stored.column(0), schema.field(0))?,
            _ => (stored.columns().to_vec(), Vec::new()),
        };
        let keep = (!errors.is_empty())
            .then(|| all_but(stored.num_rows(), errors.iter().map(|error| error.index)));
        let width = self.decoding.schema().fields().len();
        let mut columns = columns.into_iter();
        let mut projected = Vec::with_capacity(self.projection.len());
        for &index in &self.projection {
            match (index.checked_sub(width), &keep) {
                (None, _) => projected.extend(columns.next()),
                (Some(which), None) => projected.push(metadata(which, extents)),
                (Some(which), Some(keep)) => {
                    projected.push(filter(&metadata(which, extents), keep)?)
                }
            }
        }
        let batch = batch_of(&self.schema, projected, stored.num_rows() - errors.len())?;
        Ok(Decoded { batch, errors })
    }
}

fn raw_column(messages: &ArrayRef, field: &Field) -> Result<(Vec<ArrayRef>, Vec<RowError>)> {
    let column = cast(messages, field.data_type())?;
    if column.null_count() == 0 {
        return Ok((vec![column], Vec::new()));
    }
    let invalid = (0..column.len()).filter(|&index| column.is_null(index));
    let cause = || "the message is not valid UTF-8".to_owned();
    let errors: Vec<_> = invalid.map(|index| RowError { index, cause: cause() }).collect();
    let keep = all_but(column.len(), errors.iter().map(|error| error.index));
    Ok((vec![filter(&column, &keep)?], errors))
}

fn metadata(which: usize, extents: &[Extent]) -> ArrayRef {
    let rows = extents
        .iter()
        .flat_map(|extent| extent.offsets.clone().map(move |offset| (extent, offset)));
    match which {
        0 => {
            Arc::new(Int32Array::from_iter_values(rows.map(|(extent, _)| extent.partition as i32)))
        }
        1 => Arc::new(Int64Array::from_iter_values(rows.map(|(_, offset)| offset as i64))),
        _ => Arc::new(TimestampNanosecondArray::from_iter_values(
            rows.map(|(extent, _)| extent.write_time),
        )),
    }
}

/// A mask of `len` rows that is false at `dropped`.
pub(crate) fn all_but(len: usize, dropped: impl IntoIterator<Item = usize>) -> BooleanArray {
    let mut keep = vec![true; len];
    dropped.into_iter().for_each(|index| keep[index] = false);
    keep.into()
}

/// The position of the message at `index` among those of `extents`.
pub fn position_of(topic: &str, extents: &[Extent], index: usize) -> Position {
    let (mut partition, mut offset, mut rest) = (0, 0, index as u64);
    for extent in extents {
        (partition, offset) = (extent.partition, extent.offsets.start + rest);
        if offset < extent.offsets.end {
            break;
        }
        rest = offset - extent.offsets.end;
    }
    Position { topic: topic.to_owned(), partition, offset }
}
