//! `SHOW` and `DESCRIBE`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use freshetdb_sql::{Name, ObjectKind};

use super::{Object, lookup, objects};
use crate::engine::Engine;
use crate::planner::Planner;
use crate::sys::Columns;
use crate::table::Definition;
use crate::{Error, Result, topic, write_stream};

/// A name as SQL.
pub(crate) fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A string as SQL.
pub(crate) fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(crate) fn describe(engine: &Arc<Engine>, name: &Name) -> Result<RecordBatch> {
    let table = match name.text.to_lowercase().strip_prefix("information_schema.") {
        Some(table) => format!("information_schema.{}", quote(table)),
        None => quote(&name.text),
    };
    let query = freshetdb_sql::parse_query(&format!("SELECT * FROM {table}"))?;
    let plan = Planner::finite(engine, &engine.state).query(&query);
    let plan = plan.map_err(|error| match error {
        Error::NotFound { kind, .. } => Error::not_found(kind, name),
        other => Error::sql(other.to_string(), name.span),
    })?;
    let schema = plan.schema();
    Columns::of(schema.fields())
        .text("column_name", |field| field.name().clone())
        .text("data_type", |field| field.data_type().to_string())
        .text("is_nullable", |field| if field.is_nullable() { "YES" } else { "NO" }.to_owned())
        .finish()
}

/// The objects of one kind, or all that `FROM` can name.
pub(crate) fn show_objects(engine: &Engine, kind: Option<ObjectKind>) -> Result<RecordBatch> {
    if kind == Some(ObjectKind::StreamingQuery) {
        let queries = engine.queries.all();
        return Columns::of(&queries)
            .text("name", |query| query.record().name.clone())
            .text("status", |query| query.live().status.to_string())
            .finish();
    }
    if kind == Some(ObjectKind::WriteStream) {
        return Columns::of(&write_stream::all(engine))
            .text("name", |stream| stream.spec.name.clone())
            .text("state", |stream| stream.position.state.to_string())
            .finish();
    }
    let mut objects = objects(engine)?;
    objects.retain(|(_, found)| kind.is_none_or(|kind| kind.to_string() == *found));
    objects.sort();
    Columns::of(&objects)
        .text("name", |(name, _)| name.clone())
        .text("kind", |(_, kind)| (*kind).to_owned())
        .finish()
}

/// The statements that make the objects of this name. A query may share its name with a topic.
pub(crate) fn show_create(engine: &Arc<Engine>, name: &Name) -> Result<RecordBatch> {
    let object = match lookup(engine, &name.text)? {
        Some(Object::Topic(found)) => Some(topic::definition(&found)),
        Some(Object::View(view)) => {
            let columns: Vec<_> = view.columns.iter().map(|column| quote(column)).collect();
            let columns = if columns.is_empty() {
                String::new()
            } else {
                format!(" ({})", columns.join(", "))
            };
            Some(format!("CREATE VIEW {}{columns} AS {}", quote(&view.name), view.text))
        }
        Some(Object::Table(table)) => Some(Definition::of(table.spec())?.statement(table.spec())),
        Some(Object::Provider(_)) | None => None,
    };
    let query = engine.queries.named(&name.text).map(|query| query.record().definition());
    let statements: Vec<_> = object.into_iter().chain(query).collect();
    if statements.is_empty() {
        return Err(Error::not_found("topic, table, view or streaming query", name));
    }
    Columns::of(&statements).text("statement", String::clone).finish()
}
