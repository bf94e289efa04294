//! What SQL knows of a table beyond what the store does.
//!
//! The stored columns are the hidden ones, then the declared ones:
//!
//! ```text
//! [_PARTITIONTIME] [_PARTITIONDATE | _PARTITION_VALUE] [_CHANGE_TYPE _CHANGE_SEQUENCE_NUMBER] ...
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use freshetdb_formats::HAS_DEFAULT;
use freshetdb_sql::ObjectKind;
use freshetdb_store::{Table, TableSpec};
use serde::{Deserialize, Serialize};

use super::key_names;
use crate::catalog::{self, quote};
use crate::engine::Engine;
use crate::planner::{default_formula, partition_formula};
use crate::write::{CHANGE_SEQUENCE, CHANGE_TYPE, Computed, Layout};
use crate::{Result, topic};

/// What a table that is partitioned by ingestion time shows to a query that names them.
pub(crate) const PARTITION_COLUMNS: [&str; 2] = ["_PARTITIONTIME", "_PARTITIONDATE"];
pub(super) const PARTITION_VALUE: &str = "_PARTITION_VALUE";
/// Not stored: a scan adds it for the statements that change rows.
pub(super) const ROW_NUMBER: &str = "_ROW_NUMBER";
pub(super) const RESERVED: [&str; 6] = [
    PARTITION_COLUMNS[0],
    PARTITION_COLUMNS[1],
    PARTITION_VALUE,
    ROW_NUMBER,
    CHANGE_TYPE,
    CHANGE_SEQUENCE,
];

const PROPERTY: &str = "definition";

/// Columns go by their stored position, and expressions are SQL.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub owner: String,
    pub hidden: usize,
    pub not_null: BTreeSet<usize>,
    pub defaults: BTreeMap<usize, String>,
    /// As it was written.
    pub partition_by: Option<String>,
    /// What fills the partition column, unless that is a declared one.
    pub partition_value: Option<String>,
}

impl Definition {
    pub(crate) fn of(spec: &TableSpec) -> Result<Self> {
        let stored = spec.properties.get(PROPERTY).map_or("", String::as_str);
        catalog::decode(&format!("of table {}", spec.name), stored.as_bytes())
    }

    pub(super) fn store_in(&self, spec: &mut TableSpec) -> Result<()> {
        spec.properties.insert(PROPERTY.to_owned(), catalog::encode_text(self)?);
        Ok(())
    }

    pub(crate) fn layout(self, engine: &Engine, table: &Table) -> Layout {
        let spec = table.spec();
        let change_type = spec.sequence_column.map(|sequence| sequence - 1);
        let field = |(column, field): (usize, &Arc<Field>)| {
            let is_text = [change_type, spec.sequence_column].contains(&Some(column));
            let data_type = if is_text { DataType::Utf8 } else { field.data_type().clone() };
            let marks = self
                .defaults
                .contains_key(&column)
                .then(|| (HAS_DEFAULT.to_owned(), String::new()));
            Field::new(field.name(), data_type, !self.not_null.contains(&column))
                .with_metadata(marks.into_iter().collect())
        };
        let columns =
            Schema::new(spec.schema.fields().iter().enumerate().map(field).collect::<Vec<_>>());
        let computed = |sql: String, plan: &dyn Fn(&_) -> Result<_>| {
            let formula =
                freshetdb_sql::parse_expr(&sql).map_err(Into::into).and_then(|expr| plan(&expr));
            Computed { formula: formula.map_err(|error| error.to_string()), sql }
        };
        let default = |(column, sql)| {
            (
                column,
                computed(sql, &|expr| {
                    default_formula(&engine.state, expr, spec.schema.field(column))
                }),
            )
        };
        let partition = self
            .partition_value
            .map(|sql| computed(sql, &|expr| partition_formula(&engine.state, expr, &spec.schema)));
        Layout {
            id: table.id(),
            name: spec.name.clone(),
            kind: ObjectKind::Table,
            raw: false,
            columns: Arc::new(columns),
            stored: Arc::clone(&spec.schema),
            hidden: self.hidden,
            key: spec.key.clone(),
            defaults: self.defaults.into_iter().map(default).collect(),
            partition: spec.partition_column.zip(partition),
            change_type,
        }
    }

    /// The statement that makes a table like this one.
    pub(crate) fn statement(&self, spec: &TableSpec) -> String {
        let column = |(column, field): (usize, &Arc<Field>)| {
            let default =
                self.defaults.get(&column).map(|sql| format!(" DEFAULT {sql}")).unwrap_or_default();
            format!("{}{default}", topic::column_sql(field, !self.not_null.contains(&column)))
        };
        let key: Vec<_> = key_names(spec).into_iter().map(quote).collect();
        let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", ")));
        let columns: Vec<_> = spec
            .schema
            .fields()
            .iter()
            .enumerate()
            .skip(self.hidden)
            .map(column)
            .chain(key)
            .collect();
        let partition = self
            .partition_by
            .as_ref()
            .map(|sql| format!(" PARTITION BY {sql}"))
            .unwrap_or_default();
        format!("CREATE TABLE {} ({}){partition}", quote(&spec.name), columns.join(", "))
    }
}
