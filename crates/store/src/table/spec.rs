use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::file;
use crate::codec::{self, Codec};
use crate::{Error, Result};

/// Names a table for good. Take one from [`Store::new_id`](crate::Store::new_id).
pub type TableId = u64;

/// The definition of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSpec {
    /// The caller keeps it unique among tables, ignoring case.
    pub name: String,
    /// The columns, all nullable. They change only by [`add_column`](Self::add_column).
    #[serde(with = "codec::stored_schema")]
    pub schema: SchemaRef,
    /// The columns of the primary key, if there is one.
    pub key: Vec<usize>,
    /// The column by whose values files are laid out, so that statistics can rule them out.
    pub partition_column: Option<usize>,
    /// A `Binary` column that orders the changes of each key: one whose value is less than the
    /// key's last is passed over. NULL always applies.
    pub sequence_column: Option<usize>,
    /// Kept for the layers above; the store does not read them.
    pub properties: BTreeMap<String, String>,
    /// What an added column holds in rows that were written without it, unless that is NULL.
    fills: BTreeMap<usize, Vec<u8>>,
}

impl TableSpec {
    /// A table with no key.
    pub fn new(name: impl Into<String>, schema: &Schema) -> Self {
        let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Self {
            name: name.into(),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            key: Vec::new(),
            partition_column: None,
            sequence_column: None,
            properties: BTreeMap::new(),
            fills: BTreeMap::new(),
        }
    }

    /// Adds a last column, which in the rows written so far has the one value of `fill`.
    pub fn add_column(&mut self, name: &str, fill: &ArrayRef) -> Result<()> {
        let mut fields = self.schema.fields().to_vec();
        let column = fields.len();
        fields.push(arrow::datatypes::Field::new(name, fill.data_type().clone(), true).into());
        self.schema = Arc::new(Schema::new(fields));
        if fill.logical_null_count() == 0 {
            let encoded = Codec::new(&self.schema).column(column)?.encode(&[fill.slice(0, 1)])?;
            self.fills.insert(column, encoded.concat());
        }
        Ok(())
    }

    /// An added column, for `rows` rows that were written without it.
    pub(crate) fn fill(&self, codec: &Codec, column: usize, rows: usize) -> Result<ArrayRef> {
        let Some(encoded) = self.fills.get(&column) else {
            return Ok(new_null_array(self.schema.field(column).data_type(), rows));
        };
        let value = codec.column(column)?.decode(encoded.clone().into(), None)?;
        Ok(take(&value[0], &UInt32Array::from_value(0, rows), None)?)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fields = self.schema.fields();
        let mut named = self.key.iter().chain(&self.partition_column).chain(&self.sequence_column);
        if fields.is_empty() || fields.iter().any(|field| !field.is_nullable()) {
            return Err(self.invalid("it needs at least one column, and all must be nullable"));
        }
        if let Some(column) = named.find(|&&column| column >= fields.len()) {
            return Err(self.invalid(format!("column {column} does not exist")));
        }
        let mut ordered = self.key.iter().chain(&self.partition_column).map(|&at| &fields[at]);
        if let Some(field) = ordered.find(|field| field.data_type().is_nested()) {
            let reason = format!("a list or struct, like `{}`, cannot be a key", field.name());
            return Err(self.invalid(reason));
        }
        if self.sequence_column.is_some_and(|at| fields[at].data_type() != &DataType::Binary) {
            return Err(self.invalid("its sequence column must be Binary"));
        }
        codec::check_storable(&self.schema).map_err(|cause| self.invalid(cause.to_string()))?;
        match fields.iter().find(|field| !file::can_hold(field.data_type())) {
            Some(field) => Err(self.invalid(format!(
                "column `{}` is {}, which Parquet cannot hold",
                field.name(),
                field.data_type()
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn check_change_to(&self, new: &Self) -> Result<()> {
        let roles = |spec: &Self| (spec.key.clone(), spec.partition_column, spec.sequence_column);
        if !new.schema.fields().starts_with(self.schema.fields()) || roles(new) != roles(self) {
            return Err(self.invalid("its columns can only be added to, and its key is fixed"));
        }
        if new.name != self.name {
            return Err(self.invalid("it cannot be renamed"));
        }
        new.check()
    }

    pub(crate) fn invalid(&self, reason: impl Into<String>) -> Error {
        Error::InvalidTable { table: self.name.clone(), reason: reason.into() }
    }
}
