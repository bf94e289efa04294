//! Shapes result rows for the place that they go to.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::exec_err;
use datafusion::error::Result;
use freshetdb_store::{Topic, TopicId};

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
    /// Nowhere: they are counted and discarded.
    Blackhole,
    /// The caller of a streaming `SELECT`.
    Caller,
}

impl Target {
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
        let Self::Topic { name, schema, raw, .. } = self else {
            return Ok(rows);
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
