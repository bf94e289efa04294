//! Shapes result rows for the place that they go to.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::exec_err;
use datafusion::error::Result;
use freshetdb_store::{TableId, Topic, TopicId};

use crate::arrays::batch_of;
use crate::error::external;

/// Where the rows of a statement go.
#[derive(Debug, Clone, PartialEq, Eq)]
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

/// A function of rows. One is equal only to its clones.
#[derive(Clone)]
pub struct RowEncoder(pub Arc<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>);

impl PartialEq for RowEncoder {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for RowEncoder {}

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
        }
    }

    /// Turns result rows into what is stored. For a raw topic, a single text or binary column goes
    /// as it is, and anything else as a JSON object.
    pub fn encode(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let (name, schema, raw) = match self {
            Self::Topic { name, schema, raw, .. } => (name, schema, raw),
            Self::Table { encoder, .. } => return encoder.0(rows),
            Self::Blackhole | Self::Caller => return Ok(rows),
        };
        let columns = match rows.columns() {
            [column] if is_bytes(column.data_type()) => vec![Arc::clone(column)],
            _ if *raw => {
                vec![Arc::new(freshetdb_formats::encode_json(&rows).map_err(external)?) as ArrayRef]
            }
            columns => columns.to_vec(),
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
