use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, codec};

/// Names a topic for as long as it exists. Take one from [`Store::new_id`](crate::Store::new_id).
pub type TopicId = u64;

/// The most partitions that a topic can have.
pub const MAX_PARTITIONS: u32 = 65_536;

/// The most rows in a block.
pub(crate) const BLOCK_ROWS: usize = 8192;

const RAW_COLUMN: &str = "Data";

/// The definition of a topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicSpec {
    /// Unique among topics, ignoring case.
    pub name: String,
    /// The columns. Nullable ones can be added at the end.
    #[serde(with = "codec::stored_schema")]
    pub schema: SchemaRef,
    /// The topic holds bytes, in one non-null `Binary` column named `Data`.
    pub raw: bool,
    /// How many partitions there are. It can only grow.
    pub partitions: u32,
    /// The columns whose hash picks a row's partition. With none, rows are dealt in turn.
    pub key: Vec<usize>,
    /// Rows written longer ago are removed, unless a hold keeps them.
    pub retention_period: Option<Duration>,
    /// The oldest rows are removed to keep the topic within this size, whatever the holds.
    pub retention_bytes: Option<u64>,
    /// The topic takes no more rows, for good.
    pub sealed: bool,
    /// Kept for the layers above; the store does not read them.
    pub properties: BTreeMap<String, String>,
}

impl TopicSpec {
    /// A typed topic with one partition that keeps its rows for ever.
    pub fn typed(name: impl Into<String>, schema: SchemaRef) -> Self {
        Self {
            name: name.into(),
            schema,
            raw: false,
            partitions: 1,
            key: Vec::new(),
            retention_period: None,
            retention_bytes: None,
            sealed: false,
            properties: BTreeMap::new(),
        }
    }

    /// A raw topic with one partition that keeps its messages for ever.
    pub fn raw(name: impl Into<String>) -> Self {
        let data = Field::new(RAW_COLUMN, DataType::Binary, false);
        Self { raw: true, ..Self::typed(name, Arc::new(Schema::new(vec![data]))) }
    }

    /// The size at which a block is cut. Retention removes whole extents, so a small cap needs
    /// small blocks to keep anything at all.
    pub(crate) fn block_bytes(&self) -> u64 {
        let usual = if self.raw { 1 << 20 } else { 2 << 20 };
        self.retention_bytes.map_or(usual, |cap| (cap / 8).clamp(4 << 10, usual))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fields = self.schema.fields();
        if self.name.is_empty() {
            return Err(Error::InvalidArgument("a topic needs a name".to_owned()));
        }
        if !(1..=MAX_PARTITIONS).contains(&self.partitions) {
            return Err(self.invalid(format!(
                "partitions must be from 1 to {MAX_PARTITIONS}, not {}",
                self.partitions
            )));
        }
        if fields.is_empty() {
            return Err(self.invalid("it needs at least one column"));
        }
        if let Some(column) = self.key.iter().find(|&&column| column >= fields.len()) {
            return Err(self.invalid(format!("key column {column} does not exist")));
        }
        let is_data = |field: &Field| {
            field.name() == RAW_COLUMN
                && field.data_type() == &DataType::Binary
                && !field.is_nullable()
        };
        if self.raw && !(fields.len() == 1 && is_data(&fields[0])) {
            return Err(self.invalid("a raw topic has one non-null Binary column named Data"));
        }
        codec::check_storable(&self.schema)
            .map_err(|cause| self.invalid(format!("its columns cannot be stored: {cause}")))
    }

    pub(crate) fn check_change_to(&self, new: &Self) -> Result<()> {
        let added = new.schema.fields().strip_prefix(&self.schema.fields()[..]);
        if !added.is_some_and(|added| added.iter().all(|field| field.is_nullable()))
            || new.raw != self.raw
        {
            return Err(self
                .invalid("its columns cannot be changed, and one that is added must allow NULL"));
        }
        if new.partitions < self.partitions {
            return Err(self.invalid(format!(
                "partitions can only grow, not go from {} to {}",
                self.partitions, new.partitions
            )));
        }
        if self.sealed && !new.sealed {
            return Err(self.invalid("it is sealed, and sealing cannot be undone"));
        }
        new.check()
    }

    fn invalid(&self, reason: impl Into<String>) -> Error {
        Error::InvalidTopic { topic: self.name.clone(), reason: reason.into() }
    }
}

/// The form in which names are compared.
pub(crate) fn folded(name: &str) -> String {
    name.to_lowercase()
}
