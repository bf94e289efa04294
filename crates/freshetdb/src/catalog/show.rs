//! `SHOW` and `DESCRIBE`.

use datafusion::arrow::array::RecordBatch;
use freshetdb_sql::{Name, ObjectKind};

use super::{Object, is_reserved, lookup, objects};
use crate::access::{Access, Rights, Space};
use crate::planner::Planner;
use crate::sys::Columns;
use crate::table::Definition;
use crate::{Error, Result, Session, query, topic, write_stream};

/// A name as SQL.
pub(crate) fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A string as SQL.
pub(crate) fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(crate) fn describe(session: &Session, name: &Name) -> Result<RecordBatch> {
    let engine = &session.engine;
    let table = match name.text.to_lowercase().strip_prefix("information_schema.") {
        Some(table) => format!("information_schema.{}", quote(table)),
        None if is_reserved(&name.text) => quote(&name.text),
        None => session
            .access()?
            .require(Space::Object, &name.text, Rights::DESCRIBE)
            .map(|()| quote(&name.text))?,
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
pub(crate) fn show_objects(access: &Access, kind: Option<ObjectKind>) -> Result<RecordBatch> {
    if kind == Some(ObjectKind::StreamingQuery) {
        let queries = query::visible(access);
        return Columns::of(&queries)
            .text("name", |query| query.record().name.clone())
            .text("status", |query| query.live().status.to_string())
            .finish();
    }
    if kind == Some(ObjectKind::WriteStream) {
        return Columns::of(&write_stream::visible(access))
            .text("name", |stream| stream.spec.name.clone())
            .text("state", |stream| stream.position.state.to_string())
            .finish();
    }
    let mut objects = objects(access.engine)?;
    objects.retain(|(name, _)| access.may_describe(Space::Object, name));
    objects.retain(|(_, found)| kind.is_none_or(|kind| found.ends_with(&kind.to_string())));
    objects.sort();
    Columns::of(&objects)
        .text("name", |(name, _)| name.clone())
        .text("kind", |(_, kind)| (*kind).to_owned())
        .finish()
}

/// The statements that make the objects of this name. A query may share its name with a topic.
pub(crate) fn show_create(session: &Session, name: &Name) -> Result<RecordBatch> {
    let (engine, access) = (&session.engine, session.access()?);
    let object = match lookup(engine, &name.text)?
        .filter(|_| access.may_describe(Space::Object, &name.text))
    {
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
        Some(Object::Table(table)) if crate::table::is_view(&table) => None,
        Some(Object::Table(table)) => Some(Definition::of(table.spec())?.statement(table.spec())),
        Some(Object::Provider(_)) | None => None,
    };
    let query = engine
        .queries
        .named(&name.text)
        .filter(|_| access.may_describe(Space::Query, &name.text))
        .map(|query| query.record().definition());
    let statements: Vec<_> = object.into_iter().chain(query).collect();
    if statements.is_empty() {
        access.require(Space::Object, &name.text, Rights::DESCRIBE)?;
        return Err(Error::not_found("topic, table, view or streaming query", name));
    }
    Columns::of(&statements).text("statement", String::clone).finish()
}
