//! Reading a topic as rows, shared by finite scans and streams.

mod metadata;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use freshetdb_formats::{
    DecodedMessages, MessageDecoder, MessageFormat, MessageOptions, RowMessages,
};
use freshetdb_store::{Extent, TopicId};

pub use self::metadata::{Fact, METADATA_COLUMNS, MetadataColumn};
use crate::Position;
use crate::arrays::batch_of;
use crate::error::external;

/// How stored messages become rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decoding {
    /// The stored columns as they are.
    Stored(SchemaRef),
    /// Each raw message as the rows that it holds, with these columns.
    Messages(SchemaRef, MessageOptions),
}

impl Decoding {
    /// The decoded columns.
    pub fn schema(&self) -> &SchemaRef {
        let (Self::Stored(schema) | Self::Messages(schema, _)) = self;
        schema
    }

    /// The metadata columns that follow the decoded ones. A topic that is older than one of them
    /// may have a column of that name, which then hides it.
    pub fn metadata(&self) -> impl Iterator<Item = &'static MetadataColumn> {
        let own = self.schema().fields();
        let is_hidden =
            |name: &str| own.iter().any(|field| field.name().eq_ignore_ascii_case(name));
        metadata::COLUMNS.iter().filter(move |column| !is_hidden(column.name))
    }

    /// The decoded columns, followed by [`Decoding::metadata`].
    pub fn schema_with_metadata(&self) -> SchemaRef {
        let metadata = self.metadata().map(|column| Arc::new(column.field()));
        Arc::new(Schema::new(
            self.schema().fields().iter().cloned().chain(metadata).collect::<Vec<_>>(),
        ))
    }

    pub(crate) fn format(&self) -> Option<MessageFormat> {
        match self {
            Self::Stored(_) => None,
            Self::Messages(_, options) => Some(options.format()),
        }
    }

    /// About how many stored bytes make a row, if a message may hold any number of rows.
    pub(crate) fn bytes_per_row(&self) -> Option<u64> {
        let format = self.format().filter(|format| !format.has_one_row())?;
        Some(if format == MessageFormat::Parquet { 16 } else { 64 })
    }
}

/// How a read's watermark treats quiet partitions and wrong clocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeOptions {
    /// A partition stops holding time back once its topic has been written this long without it.
    pub idle_timeout: Duration,
    /// A row further ahead of its write time than this does not move the watermark.
    pub max_clock_skew: Duration,
    /// The watermark follows the clock once the topic is read and has had no write for this long.
    pub idle_advance: Option<Duration>,
}

impl Default for TimeOptions {
    fn default() -> Self {
        Self {
            idle_timeout: Duration::from_secs(5),
            max_clock_skew: Duration::from_secs(600),
            idle_advance: None,
        }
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
    /// The rest of it.
    metadata: Vec<&'static MetadataColumn>,
    decoder: Option<MessageDecoder>,
}

impl Reader {
    /// Prepares to decode the columns at `projection`.
    pub fn try_new(decoding: &Decoding, projection: &[usize]) -> Result<Self> {
        let width = decoding.schema().fields().len();
        let fields: Vec<_> = projection.iter().copied().filter(|&index| index < width).collect();
        let decoder = match decoding {
            Decoding::Stored(_) => None,
            Decoding::Messages(schema, options) => {
                Some(MessageDecoder::try_new(schema, &fields, options).map_err(external)?)
            }
        };
        let metadata = projection
            .iter()
            .filter_map(|index| decoding.metadata().nth(index.checked_sub(width)?));
        Ok(Self {
            decoding: decoding.clone(),
            projection: projection.to_vec(),
            schema: Arc::new(decoding.schema_with_metadata().project(projection)?),
            fields,
            metadata: metadata.collect(),
            decoder,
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

    /// Decodes the messages of `extents`. One that has a bad row gives no rows.
    pub fn decode(&self, stored: &RecordBatch, extents: &[Extent]) -> Result<DecodedMessages> {
        let decoded = match &self.decoder {
            Some(decoder) => decoder.decode(stored.column(0).as_binary()).map_err(external)?,
            None => DecodedMessages {
                batch: stored.clone(),
                messages: RowMessages::default(),
                errors: Vec::new(),
            },
        };
        let messages =
            decoded.messages.indices().map(|indices| UInt32Array::new(indices.clone(), None));
        let width = self.decoding.schema().fields().len();
        let (mut columns, mut metadata) = (decoded.batch.columns().iter(), self.metadata.iter());
        let mut projected = Vec::with_capacity(self.projection.len());
        for &index in &self.projection {
            if index < width {
                projected.extend(columns.next().cloned());
            } else if let Some(column) = metadata.next() {
                projected.push(match &messages {
                    Some(messages) => take(&column.values(extents), messages, None)?,
                    None => column.values(extents),
                });
            }
        }
        let batch = batch_of(&self.schema, projected, decoded.batch.num_rows())?;
        Ok(DecodedMessages { batch, ..decoded })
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

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::{DataType, Field};

    use super::*;

    #[test]
    fn a_stored_column_hides_the_metadata_column_of_its_name() {
        let own = Field::new("__YDB_Offset", DataType::Utf8, true);
        let decoding = Decoding::Stored(Arc::new(Schema::new(vec![own])));
        let reader = Reader::try_new(&decoding, &[0, 4, 5]).unwrap();

        let names: Vec<_> = reader.schema().fields().iter().map(|field| field.name()).collect();
        assert_eq!(names, ["__YDB_Offset", "__ydb_partition_id", "__ydb_write_time"]);
        let facts: Vec<_> = reader.metadata.iter().map(|column| column.fact).collect();
        assert_eq!(facts, [Fact::Partition, Fact::WriteTime]);
    }
}
