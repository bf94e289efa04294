//! `CREATE TABLE`, and `ADD COLUMN` for tables and topics.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, TimeUnit};
use freshetdb_sql::sqlparser::ast::{self, Ident, Spanned};
use freshetdb_sql::{Column, Insert, Name, ObjectKind, Options, Query, TableDefinition};
use freshetdb_store::{Commit, TableSpec};

use super::definition::{PARTITION_VALUE, RESERVED};
use super::{Definition, PARTITION_COLUMNS};
use crate::access::{Rights, Space};
use crate::catalog::{self, Object};
use crate::engine::Engine;
use crate::planner::{Planner, default_formula, partition_formula};
use crate::write::{Append, CHANGE_SEQUENCE, CHANGE_TYPE, Changes, Destination, stage_insert};
use crate::{Error, Result, Session, Span, topic};

/// Returns the number of rows if a query gave them.
pub(crate) async fn create(
    session: &Session,
    name: Name,
    (or_replace, if_not_exists): (bool, bool),
    definition: TableDefinition,
) -> Result<Option<u64>> {
    let engine = &session.engine;
    // The statement is done if this gives `None`, and else replaces the table that it gives.
    let claim = move |engine: &Arc<Engine>, name: &Name| -> Result<Option<Option<u64>>> {
        match catalog::claim(engine, ObjectKind::Table, name, or_replace || if_not_exists)? {
            true => Ok(Some(None)),
            false if if_not_exists => Ok(None),
            false => catalog::check_unused(engine, name)
                .and_then(|()| catalog::table(engine, name))
                .map(|old| Some(Some(old.id()))),
        }
    };
    if claim(engine, &name)?.is_none() {
        return Ok(None);
    }

    // The rows are staged without the DDL lock, which a long query would keep from all others.
    let (mut changes, mut rows, mut source) = (Changes::default(), None, None);
    match definition {
        TableDefinition::Copy(name) => source = Some(name),
        TableDefinition::New { columns, key, partition, query } => {
            let fields = match &query {
                Some(query) if columns.is_empty() => fields_of(session, query)?,
                _ => topic::schema_of(&session.state(), &columns, &RESERVED)?
                    .fields()
                    .iter()
                    .map(|field| Field::clone(field))
                    .collect(),
            };
            let table = engine
                .store
                .draft_table(define(session, &name, fields, &columns, &key, partition)?)?;
            changes.commit.create_table(table.id(), Arc::clone(table.spec()));
            if let Some(source) = query {
                let layout = Arc::new(Definition::of(table.spec())?.layout(engine, &table));
                let append =
                    Append::begin(engine, &Destination::Table(Arc::new(table)), layout, None)
                        .await?;
                let insert = Insert {
                    upserts: false,
                    target: name.clone(),
                    columns: Vec::new(),
                    options: Options::default(),
                    source: *source,
                };
                let (append, _) = stage_insert(session, append, insert).await?;
                rows = Some(append.rows);
                changes = append.finish(engine, changes).await?;
            }
        }
    }

    let (session, mut commit) = (session.clone(), changes.commit);
    engine
        .detached(async move {
            let engine = &session.engine;
            let _ddl = engine.ddl.lock().await;
            let Some(replaced) = claim(engine, &name)? else { return Ok(None) };
            // The table that it replaces may have come since the statement was authorized.
            if replaced.is_some() {
                session.access()?.require(Space::Object, &name.text, Rights::REMOVE)?;
            }
            if let Some(source) = source {
                let (source, id) = (catalog::table(engine, &source)?, engine.store.new_id());
                let mut spec = TableSpec::clone(source.spec());
                spec.name.clone_from(&name.text);
                Definition { owner: session.user().to_owned(), ..Definition::of(&spec)? }
                    .store_in(&mut spec)?;
                commit.clone_table(source.id(), id, name.text);
                commit.alter_table(id, spec);
            }
            match replaced {
                Some(old) => {
                    catalog::commit_drop(&session, old, commit, Commit::drop_table).await?
                }
                None => drop(engine.store.commit(commit).await?),
            }
            Ok(rows)
        })
        .await
}

fn fields_of(session: &Session, query: &Query) -> Result<Vec<Field>> {
    let state = session.state();
    let plan = Planner::finite(&session.engine, &state).query(query)?;
    // Only the analyzer finds the common types of a UNION.
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    plain_fields(&plan, query.ast.span())
}

/// The columns of an analyzed plan, in the types that a declaration would have.
pub(super) fn plain_fields(
    plan: &datafusion::logical_expr::LogicalPlan,
    span: Span,
) -> Result<Vec<Field>> {
    fn plain(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Dictionary(_, values) => plain(values),
            DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
            DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
            DataType::Duration(_) => DataType::Interval(IntervalUnit::MonthDayNano),
            DataType::Date64 => DataType::Date32,
            DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Nanosecond),
            DataType::List(item) | DataType::LargeList(item) => {
                DataType::new_list(plain(item.data_type()), true)
            }
            other => other.clone(),
        }
    }
    let mut names: HashSet<_> = RESERVED.map(str::to_lowercase).into();
    let field = |field: &Arc<Field>| {
        let fault = match field.data_type() {
            _ if !names.insert(field.name().to_lowercase()) => {
                "a name that is reserved or comes twice; rename it with AS"
            }
            DataType::Null | DataType::Union(..) => "no one type; CAST it",
            data_type => return Ok(Field::new(field.name(), plain(data_type), true)),
        };
        Err(Error::sql(format!("column `{}` has {fault}", field.name()), span))
    };
    plan.schema().fields().iter().map(field).collect()
}

/// `columns` are the declarations of `fields`, if they have any.
fn define(
    session: &Session,
    name: &Name,
    fields: Vec<Field>,
    columns: &[Column],
    key: &[Ident],
    partition: Option<(Box<ast::Expr>, String)>,
) -> Result<TableSpec> {
    let engine = &session.engine;
    let position = |column: &Ident| {
        let found = fields
            .iter()
            .position(|field| field.name().to_lowercase() == column.value.to_lowercase());
        found.ok_or_else(|| {
            Error::sql(format!("table `{name}` has no column `{}`", column.value), column.span)
        })
    };
    let mut definition = Definition { owner: session.user().to_owned(), ..Definition::default() };
    let (mut hidden, mut declared_partition) = (Vec::new(), None);
    if let Some((expr, text)) = partition {
        let [time, date] = PARTITION_COLUMNS;
        let bare = expr.to_string().replace(['`', '"'], "").to_uppercase();
        if [time, date, &format!("DATE({time})")].contains(&bare.as_str()) {
            hidden = vec![
                (time, DataType::Timestamp(TimeUnit::Nanosecond, None)),
                (date, DataType::Date32),
            ];
            definition.not_null.insert(0);
            definition.defaults.insert(0, "date_trunc('day', now())".to_owned());
            definition.partition_value = Some(format!("CAST({time} AS DATE)"));
        } else if let ast::Expr::Identifier(column) = expr.as_ref() {
            declared_partition = Some(position(column)?);
        } else {
            let schema = Arc::new(Schema::new(fields.clone()));
            let formula = partition_formula(&engine.state, &expr, &schema)
                .map_err(|error| error.within("PARTITION BY", expr.span()))?;
            hidden.push((
                PARTITION_VALUE,
                formula.evaluate(&RecordBatch::new_empty(schema), 0)?.data_type().clone(),
            ));
            definition.partition_value = Some(text.clone());
        }
        definition.partition_by = Some(text);
    }
    let computed_partition = hidden.len().checked_sub(1);
    if !key.is_empty() {
        hidden.extend([(CHANGE_TYPE, DataType::Boolean), (CHANGE_SEQUENCE, DataType::Binary)]);
    }
    let first = hidden.len();
    let hidden = hidden.into_iter().map(|(name, data_type)| Field::new(name, data_type, true));

    let mut spec = TableSpec::new(
        &name.text,
        &Schema::new(hidden.chain(fields.iter().cloned()).collect::<Vec<_>>()),
    );
    spec.key = key.iter().map(|column| Ok(first + position(column)?)).collect::<Result<_>>()?;
    spec.partition_column = declared_partition.map(|column| first + column).or(computed_partition);
    spec.sequence_column = (!key.is_empty()).then(|| first - 1);
    definition.hidden = first;
    definition.not_null.extend(&spec.key);
    for (at, (column, field)) in (first..).zip(columns.iter().zip(&fields)) {
        declare(engine, &mut definition, at, column, field)?;
    }
    definition.store_in(&mut spec)?;
    Ok(spec)
}

/// Notes a column's `NOT NULL` and `DEFAULT`, and returns the default as it is now.
fn declare(
    engine: &Engine,
    definition: &mut Definition,
    at: usize,
    column: &Column,
    field: &Field,
) -> Result<datafusion::arrow::array::ArrayRef> {
    definition.not_null.extend((!column.nullable).then_some(at));
    let Some((expr, text)) = &column.default else {
        return Ok(new_null_array(field.data_type(), 1));
    };
    definition.defaults.insert(at, text.clone());
    let one_row = RecordBatch::try_new_with_options(
        Arc::new(Schema::empty()),
        Vec::new(),
        &RecordBatchOptions::new().with_row_count(Some(1)),
    )?;
    let value = default_formula(&engine.state, expr, field)
        .and_then(|formula| Ok(formula.evaluate(&one_row, engine.clock.now())?));
    value.map_err(|error| {
        error.within(format!("the DEFAULT of column `{}`", field.name()), expr.span())
    })
}

/// The caller holds the DDL lock.
pub(crate) async fn add_columns(
    session: &Session,
    kind: ObjectKind,
    name: &Name,
    if_exists: bool,
    columns: Vec<(Column, bool)>,
) -> Result<()> {
    let engine = &session.engine;
    let destination = match catalog::find(engine, kind, name) {
        Err(Error::NotFound { .. }) if if_exists => return Ok(()),
        Ok(Object::Topic(topic)) if topic.spec().raw => {
            return Err(Error::sql(
                format!("raw topic `{name}` holds bytes, and has no columns to add to"),
                name.span,
            ));
        }
        found => found.and_then(|_| Destination::named(engine, name))?,
    };
    let stored = Arc::clone(&destination.layout(engine)?.stored);
    let (mut definition, reserved) = match &destination {
        Destination::Table(table) => (Definition::of(table.spec())?, &RESERVED[..]),
        Destination::Topic(_) => (Definition::default(), &freshetdb_dataflow::METADATA_COLUMNS[..]),
    };
    let mut added = Vec::new();
    for (column, if_not_exists) in columns {
        let refuse = |fault: &str| {
            Err(Error::sql(format!("column `{}` {fault}", column.name.value), column.name.span))
        };
        let field = topic::schema_of(&session.state(), std::slice::from_ref(&column), reserved)?
            .field(0)
            .clone();
        match stored
            .fields()
            .iter()
            .any(|known| known.name().to_lowercase() == field.name().to_lowercase())
        {
            true if if_not_exists => continue,
            true => return refuse("already exists"),
            false => {}
        }
        if let Some((expr, _)) = &column.default {
            check_same_for_all_rows(engine, expr, &field)?;
        }
        let fill =
            declare(engine, &mut definition, stored.fields().len() + added.len(), &column, &field)?;
        if !column.nullable && fill.logical_null_count() > 0 {
            return refuse(
                "cannot be NOT NULL, as the rows written so far have no value for it; a table's column can, with a DEFAULT",
            );
        }
        added.push((field, fill));
    }

    let widened = |spec: &TableSpec| {
        let mut spec = spec.clone();
        added
            .iter()
            .try_for_each(|(field, fill)| spec.add_column(field.name(), fill))
            .map(|()| spec)
    };
    let mut commit = Commit::default();
    match &destination {
        Destination::Table(table) => {
            let mut spec = widened(table.spec())?;
            definition.store_in(&mut spec)?;
            commit.alter_table(table.id(), spec);
        }
        Destination::Topic(topic) => {
            let fields = stored
                .fields()
                .iter()
                .cloned()
                .chain(added.iter().map(|(field, _)| Arc::new(field.clone())));
            let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            commit.alter_topic(
                topic.id(),
                freshetdb_store::TopicSpec { schema, ..topic.spec().clone() },
            );
        }
    }
    let streams =
        engine.store.streams().into_iter().filter(|stream| stream.spec.target == destination.id());
    for hidden in streams.filter_map(|stream| engine.store.table(stream.id)) {
        commit.alter_table(hidden.id(), widened(hidden.spec())?);
    }
    engine.store.commit(commit).await?;
    Ok(())
}

/// The rows that a table has all take one value, which would surprise with a `uuid()`.
fn check_same_for_all_rows(engine: &Engine, expr: &ast::Expr, field: &Field) -> Result<()> {
    let nothing = datafusion::common::DFSchema::empty();
    match crate::planner::scalar(&engine.state, expr.clone(), &nothing)
        .is_ok_and(|expr| expr.is_volatile())
    {
        true => Err(Error::sql(
            format!(
                "the DEFAULT of added column `{}` cannot differ from row to row; add it without one, and UPDATE",
                field.name()
            ),
            Span::union_iter([expr.span()]),
        )),
        false => Ok(()),
    }
}

pub(crate) fn key_names(spec: &TableSpec) -> Vec<&str> {
    spec.key.iter().map(|&column| spec.schema.field(column).name().as_str()).collect()
}
