//! Shapes result rows for the place that they go to.

use std::fmt;
use std::mem::discriminant;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::exec_err;
use datafusion::error::Result;
use freshetdb_formats::{MessageOptions, encode_json, encode_messages};
use freshetdb_store::{TableId, Topic, TopicId};

use crate::arrays::batch_of;
use crate::error::external;

/// Where the rows of a statement go.
#[derive(Debug, Clone)]
pub enum Target {
    /// A topic. Rows for a typed one must have its columns, in order.
    Topic {
        /// The topic.
        id: TopicId,
        /// Its name, for messages.
        name: String,
        /// Its stored columns.
        schema: SchemaRef,
        /// Whether it holds bytes.
        raw: bool,
        /// How rows become those bytes, if the statement says.
        format: Option<MessageOptions>,
    },
    /// A table.
    Table {
        /// The table.
        id: TableId,
        /// Its name, for messages.
        name: String,
        /// Turns result rows into its stored columns.
        encoder: RowEncoder,
    },
    /// Nowhere: they are counted and discarded.
    Blackhole,
    /// The caller of a streaming `SELECT`.
    Caller,
}

/// Targets are equal if they are one place, however rows are encoded for it.
impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        discriminant(self) == discriminant(other) && self.id() == other.id()
    }
}

impl Eq for Target {}

/// A function of rows.
#[derive(Clone)]
pub struct RowEncoder(pub Arc<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>);

impl fmt::Debug for RowEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RowEncoder")
    }
}

impl Target {
    /// The id of its topic or table, if it is one.
    pub fn id(&self) -> Option<u64> {
        match self {
            Self::Topic { id, .. } | Self::Table { id, .. } => Some(*id),
            Self::Blackhole | Self::Caller => None,
        }
    }

    /// The target that writes to `topic`.
    pub fn topic(topic: &Topic) -> Self {
        let spec = topic.spec();
        Self::Topic {
            id: topic.id(),
            name: spec.name.clone(),
            schema: Arc::clone(&spec.schema),
            raw: spec.raw,
            format: None,
        }
    }

    /// Turns result rows into what is stored. For a raw topic and no format, a single text or
    /// binary column goes as it is, and anything else as a JSON object.
    pub fn encode(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let (name, schema, raw, format) = match self {
            Self::Topic { name, schema, raw, format, .. } => (name, schema, raw, format),
            Self::Table { encoder, .. } => return encoder.0(rows),
            Self::Blackhole | Self::Caller => return Ok(rows),
        };
        let columns = match (rows.columns(), format) {
            (_, Some(format)) => {
                vec![Arc::new(encode_messages(&rows, format).map_err(external)?) as ArrayRef]
            }
            ([column], _) if is_bytes(column.data_type()) => vec![Arc::clone(column)],
            _ if *raw => vec![Arc::new(encode_json(&rows).map_err(external)?) as ArrayRef],
            (columns, _) => columns.to_vec(),
        };
        for (column, field) in columns.iter().zip(schema.fields()) {
            if !field.is_nullable() && column.logical_null_count() > 0 {
                return exec_err!("column `{}` of topic `{name}` cannot be NULL", field.name());
            }
        }
        batch_of(schema, columns, rows.num_rows())
    }
}

fn is_bytes(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_bytes(values),
        other => other.is_string() || other.is_binary(),
    }
}
