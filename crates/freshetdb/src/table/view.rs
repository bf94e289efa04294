//! The table of a materialized view.

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::LogicalPlan;
use freshetdb_sql::Name;
use freshetdb_store::{Table, TableSpec};

use super::Definition;
use super::ddl::plain_fields;
use crate::write::{CHANGE_SEQUENCE, CHANGE_TYPE};
use crate::{Error, Result, Session};

/// The key of rows that have none of their own. No column of a query can have this name, as it
/// is that of a scan's row numbers in another case.
const HIDDEN_KEY: &str = "_row_number";

const PROPERTY: &str = "materialized";

/// A table for the rows of `plan`. `keys` is `None` if they never change, and else lists the
/// sets of columns that tell them apart.
pub(crate) fn define_view(
    session: &Session,
    name: &Name,
    plan: &LogicalPlan,
    keys: Option<Vec<Vec<usize>>>,
) -> Result<TableSpec> {
    let mut fields = plain_fields(plan, name.span)?;
    // No declaration has to name a view's types, so a difference of times can stay what it is.
    for (field, planned) in fields.iter_mut().zip(plan.schema().fields()) {
        if let DataType::Duration(_) = planned.data_type() {
            field.set_data_type(planned.data_type().clone());
        }
    }
    let is_fit = |key: &&Vec<usize>| {
        !key.is_empty() && key.iter().all(|&column| !fields[column].data_type().is_nested())
    };
    let own_key = keys.iter().flatten().filter(is_fit).min_by_key(|key| key.len());
    let hidden = [
        (HIDDEN_KEY, DataType::Int64),
        (CHANGE_TYPE, DataType::Boolean),
        (CHANGE_SEQUENCE, DataType::Binary),
    ];
    let hidden = &hidden[if keys.is_none() { hidden.len() } else { own_key.is_some().into() }..];
    let stored = hidden.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
    let mut spec = TableSpec::new(
        &name.text,
        &Schema::new(stored.chain(fields.iter().cloned()).collect::<Vec<_>>()),
    );
    if keys.is_some() {
        spec.key =
            own_key.map_or(vec![0], |key| key.iter().map(|column| hidden.len() + column).collect());
        spec.key.sort_unstable();
        spec.key.dedup();
        spec.sequence_column = Some(hidden.len() - 1);
    }
    spec.properties.insert(PROPERTY.to_owned(), String::new());
    // Unlike a declared key, this one may hold NULL, as a group's key may.
    Definition { owner: session.user().to_owned(), hidden: hidden.len(), ..Definition::default() }
        .store_in(&mut spec)?;
    Ok(spec)
}

pub(crate) fn is_view(table: &Table) -> bool {
    table.spec().properties.contains_key(PROPERTY)
}

/// The error for a statement that treats a materialized view as a table or as a query of its own.
pub(crate) fn managed(name: &Name, what: &str) -> Error {
    Error::sql(format!("`{name}` is a materialized view, and {what}"), name.span)
}
