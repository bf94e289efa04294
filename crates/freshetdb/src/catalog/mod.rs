//! The names in a database. Topics, tables and views share one namespace, in which case
//! does not matter.

mod record;
mod schema;
mod show;
mod snapshots;
mod view;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use freshetdb_sql::{Name, ObjectKind};
use freshetdb_store::{Commit, Table, Topic};

pub(crate) use record::{decode, encode, encode_text};
pub(crate) use schema::catalog_list;
pub(crate) use show::{describe, quote, quote_text, show_create, show_objects};
pub(crate) use snapshots::Snapshots;
pub(crate) use view::{View, create_view};

use crate::access::{self, Access, Rights, Space};
use crate::engine::Engine;
use crate::table::Definition;
use crate::table::is_view;
use crate::topic::consumers::Consumer;
use crate::{Error, Result, Session, sys, write_stream};

/// The catalog and schema that `information_schema` shows everything in.
pub(crate) const CATALOG: &str = "freshet";
pub(crate) const SCHEMA: &str = "public";

/// What a write names.
pub(crate) const WRITABLE: &str = "table or topic";

/// Something that `FROM` can name.
pub(crate) enum Object {
    Topic(Arc<Topic>),
    View(View),
    Table(Arc<Table>),
    /// A table of the system or of the embedding program.
    Provider(Arc<dyn TableProvider>),
}

impl Object {
    pub(crate) fn description(&self) -> &'static str {
        match self {
            Self::Topic(_) => "topic",
            Self::View(_) => "view",
            Self::Table(table) if is_view(table) => "materialized view",
            Self::Table(_) => "table",
            Self::Provider(_) => "read-only source",
        }
    }

    fn is(&self, kind: ObjectKind) -> bool {
        match (self, kind) {
            (Self::Topic(_), ObjectKind::Topic) | (Self::View(_), ObjectKind::View) => true,
            (Self::Table(table), ObjectKind::Table) => !is_view(table),
            _ => false,
        }
    }
}

/// Names that start with a dot are the system's.
pub(crate) fn is_reserved(name: &str) -> bool {
    name.starts_with(['.', '$'])
}

/// Checks no right, and gives the system's tables as `root` sees them.
pub(crate) fn lookup(engine: &Arc<Engine>, name: &str) -> Result<Option<Object>> {
    if is_reserved(name) {
        return Ok(sys::table(engine, access::ROOT, name)?.map(Object::Provider));
    }
    if let Some(topic) = engine.store.topic_named(name) {
        return Ok(Some(Object::Topic(topic)));
    }
    if let Some(table) = engine.store.table_named(name) {
        return Ok(Some(Object::Table(table)));
    }
    if let Some(view) = View::named(engine, name)? {
        return Ok(Some(Object::View(view)));
    }
    let table =
        engine.providers.iter().find(|(known, _)| known.to_lowercase() == name.to_lowercase());
    Ok(table.map(|(_, table)| Object::Provider(Arc::clone(table))))
}

/// The object of this name, for a query that reads it.
pub(crate) fn readable(
    engine: &Arc<Engine>,
    state: &SessionState,
    name: &Name,
) -> Result<Option<Object>> {
    let user = access::user_of(state.config());
    if is_reserved(&name.text) {
        return Ok(sys::table(engine, &user, &name.text)?.map(Object::Provider));
    }
    Access::of(engine, &user)?.require(Space::Object, &name.text, Rights::SELECT_ROW)?;
    lookup(engine, &name.text)
}

/// The name of the topic or table with this id.
pub(crate) fn name_of(engine: &Engine, id: u64) -> Option<String> {
    let of_topic = engine.store.topic(id).map(|topic| topic.spec().name.clone());
    of_topic.or_else(|| Some(engine.store.table(id)?.spec().name.clone()))
}

/// The owner of the topic, table or view of this name, if there is one.
pub(crate) fn owner(engine: &Engine, name: &str) -> Option<String> {
    let provider =
        || engine.providers.iter().find(|(known, _)| known.to_lowercase() == name.to_lowercase());
    (engine.store.topic_named(name).and_then(|topic| topic.spec().properties.get("owner").cloned()))
        .or_else(|| Some(Definition::of(engine.store.table_named(name)?.spec()).ok()?.owner))
        .or_else(|| Some(View::named(engine, name).ok()??.owner))
        .or_else(|| provider().map(|_| access::root()))
}

/// The object of this name, which must be of `kind`.
pub(crate) fn find(engine: &Arc<Engine>, kind: ObjectKind, name: &Name) -> Result<Object> {
    match lookup(engine, &name.text)? {
        Some(found) if found.is(kind) => Ok(found),
        Some(other) => Err(Error::sql(
            format!("`{name}` is a {}, not a {kind}", other.description()),
            name.span,
        )),
        None => Err(Error::not_found(kind, name)),
    }
}

pub(crate) fn topic(engine: &Arc<Engine>, name: &Name) -> Result<Arc<Topic>> {
    match find(engine, ObjectKind::Topic, name)? {
        Object::Topic(topic) => Ok(topic),
        _ => Err(Error::not_found(ObjectKind::Topic, name)),
    }
}

pub(crate) fn table(engine: &Arc<Engine>, name: &Name) -> Result<Arc<Table>> {
    match find(engine, ObjectKind::Table, name)? {
        Object::Table(table) => Ok(table),
        _ => Err(Error::not_found(ObjectKind::Table, name)),
    }
}

/// The users' tables.
pub(crate) fn tables(engine: &Engine) -> Vec<Arc<Table>> {
    let mut tables = engine.store.tables();
    tables.retain(|table| !is_reserved(&table.spec().name));
    tables.sort_by(|a, b| a.spec().name.cmp(&b.spec().name));
    tables
}

/// The users' topics.
pub(crate) fn topics(engine: &Engine) -> Vec<Arc<Topic>> {
    let mut topics = engine.store.topics();
    topics.retain(|topic| !is_reserved(&topic.spec().name));
    topics.sort_by(|a, b| a.spec().name.cmp(&b.spec().name));
    topics
}

/// The name and kind of everything that `FROM` can name.
pub(crate) fn objects(engine: &Engine) -> Result<Vec<(String, &'static str)>> {
    let topics = topics(engine).into_iter().map(|topic| (topic.spec().name.clone(), "topic"));
    let views = View::all(engine)?.into_iter().map(|view| (view.name, "view"));
    Ok(topics
        .chain(views)
        .chain(
            tables(engine)
                .into_iter()
                .map(|table| (table.spec().name.clone(), Object::Table(table).description())),
        )
        .chain(engine.providers.iter().map(|(name, _)| (name.clone(), "table")))
        .collect())
}

pub(crate) fn check_not_reserved(name: &Name) -> Result<()> {
    match is_reserved(&name.text) {
        true => Err(Error::sql("names that start with . or $ are reserved", name.span)),
        false => Ok(()),
    }
}

/// Whether an object should be made under `name`: `false` if `IF NOT EXISTS` finds one of `kind`.
pub(crate) fn claim(
    engine: &Arc<Engine>,
    kind: ObjectKind,
    name: &Name,
    if_not_exists: bool,
) -> Result<bool> {
    check_not_reserved(name)?;
    match lookup(engine, &name.text)? {
        None => Ok(true),
        Some(found) if if_not_exists && found.is(kind) => Ok(false),
        Some(found) => Err(Error::AlreadyExists {
            kind: found.description().to_owned(),
            name: name.text.clone(),
        }),
    }
}

/// Refuses to let `name` change while a query or a view needs it.
pub(crate) fn check_unused(engine: &Engine, name: &Name) -> Result<()> {
    let key = name.text.to_lowercase();
    let queries = engine.queries.all().into_iter().map(|query| query.record());
    let queries = queries
        .filter(|query| query.uses.contains(&key))
        .map(|query| (ObjectKind::StreamingQuery, query.name.clone()));
    let views = View::all(engine)?
        .into_iter()
        .filter(|view| view.uses.contains(&key))
        .map(|view| (ObjectKind::View, view.name));
    match queries.chain(views).next() {
        Some((user_kind, user)) => Err(Error::InUse { name: name.text.clone(), user_kind, user }),
        None => Ok(()),
    }
}

/// `DROP` of a topic, table or view. Returns the statement's tag.
pub(crate) async fn remove(
    session: &Session,
    kind: ObjectKind,
    name: &Name,
    if_exists: bool,
) -> Result<&'static str> {
    let (engine, mut commit) = (&session.engine, Commit::default());
    match find(engine, kind, name).and_then(|object| check_unused(engine, name).map(|()| object)) {
        Err(Error::NotFound { .. }) if if_exists => {}
        Err(error) => return Err(error),
        Ok(Object::Topic(topic)) => {
            commit_drop(session, topic.id(), commit, Commit::drop_topic).await?
        }
        Ok(Object::Table(table)) => {
            commit_drop(session, table.id(), commit, Commit::drop_table).await?
        }
        Ok(_) => {
            commit.delete(View::key(&name.text));
            access::forget(engine, Space::Object, &name.text, &mut commit)?;
            engine.store.commit(commit).await?;
        }
    }
    Ok(match kind {
        ObjectKind::Topic => "DROP TOPIC",
        ObjectKind::Table => "DROP TABLE",
        _ => "DROP VIEW",
    })
}

/// Ends `commit` with the removal of a topic or table, which takes its write streams along.
pub(crate) async fn commit_drop(
    session: &Session,
    id: u64,
    mut commit: Commit,
    remove: fn(&mut Commit, u64),
) -> Result<()> {
    let engine = &session.engine;
    let streams = write_stream::all(engine);
    if let Some(topic) = engine.store.topic(id) {
        Consumer::all(topic.spec())?.values().for_each(|consumer| commit.delete(consumer.key()));
    }
    access::forget(engine, Space::Object, &name_of(engine, id).unwrap_or_default(), &mut commit)?;
    remove(&mut commit, id);
    engine.store.commit(commit).await?;
    engine.tables.forget(id);
    for stream in streams.iter().filter(|stream| stream.spec.target == id) {
        write_stream::report_hidden_rows(session, stream);
    }
    Ok(())
}
