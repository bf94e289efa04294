//! The names in a database. Topics, views and registered tables share one namespace, in which case
//! does not matter.

mod record;
mod schema;
mod show;
mod view;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use freshetdb_sql::{Name, ObjectKind};
use freshetdb_store::{Commit, Topic};

pub(crate) use record::{decode, encode};
pub(crate) use schema::CatalogSchema;
pub(crate) use show::{describe, quote, quote_text, show_create, show_objects};
pub(crate) use view::{View, create_view};

use crate::engine::Engine;
use crate::{Error, Result, sys};

/// The catalog and schema that `information_schema` shows everything in.
pub(crate) const CATALOG: &str = "freshet";
pub(crate) const SCHEMA: &str = "public";

/// Something that `FROM` can name.
pub(crate) enum Object {
    Topic(Arc<Topic>),
    View(View),
    Table(Arc<dyn TableProvider>),
}

impl Object {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Topic(_) => "topic",
            Self::View(_) => "view",
            Self::Table(_) => "table",
        }
    }
}

/// Names that start with a dot are the system's.
fn is_reserved(name: &str) -> bool {
    name.starts_with(['.', '$'])
}

pub(crate) fn lookup(engine: &Arc<Engine>, name: &str) -> Result<Option<Object>> {
    if is_reserved(name) {
        return Ok(sys::table(engine, name)?.map(Object::Table));
    }
    if let Some(topic) = engine.store.topic_named(name) {
        return Ok(Some(Object::Topic(topic)));
    }
    if let Some(view) = View::named(engine, name)? {
        return Ok(Some(Object::View(view)));
    }
    let table = engine.tables.iter().find(|(known, _)| known.to_lowercase() == name.to_lowercase());
    Ok(table.map(|(_, table)| Object::Table(Arc::clone(table))))
}

pub(crate) fn topic(engine: &Arc<Engine>, name: &Name) -> Result<Arc<Topic>> {
    match lookup(engine, &name.text)? {
        Some(Object::Topic(topic)) => Ok(topic),
        Some(other) => {
            Err(Error::sql(format!("`{name}` is a {}, not a topic", other.kind()), name.span))
        }
        None => Err(Error::not_found(ObjectKind::Topic, name)),
    }
}

/// The users' topics.
pub(crate) fn topics(engine: &Engine) -> Vec<Arc<Topic>> {
    let mut topics = engine.store.topics();
    topics.retain(|topic| !is_reserved(&topic.spec().name));
    topics.sort_by(|a, b| a.spec().name.cmp(&b.spec().name));
    topics
}

/// The name and kind of everything that `FROM` can name.
fn objects(engine: &Engine) -> Result<Vec<(String, &'static str)>> {
    let topics = topics(engine).into_iter().map(|topic| (topic.spec().name.clone(), "topic"));
    let views = View::all(engine)?.into_iter().map(|view| (view.name, "view"));
    Ok(topics
        .chain(views)
        .chain(engine.tables.iter().map(|(name, _)| (name.clone(), "table")))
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
        Some(found) if if_not_exists && found.kind() == kind.to_string() => Ok(false),
        Some(found) => {
            Err(Error::AlreadyExists { kind: found.kind().to_owned(), name: name.text.clone() })
        }
    }
}

/// Refuses to let `name` change while a query or a view needs it.
fn check_unused(engine: &Engine, name: &Name) -> Result<()> {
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

/// `DROP TOPIC` and `DROP VIEW`.
pub(crate) async fn remove(
    engine: &Arc<Engine>,
    kind: ObjectKind,
    name: &Name,
    if_exists: bool,
) -> Result<()> {
    let mut commit = Commit::default();
    match (lookup(engine, &name.text)?, kind) {
        (Some(Object::Topic(topic)), ObjectKind::Topic) => commit.drop_topic(topic.id()),
        (Some(Object::View(view)), ObjectKind::View) => commit.delete(View::key(&view.name)),
        (Some(other), _) => {
            return Err(Error::sql(
                format!("`{name}` is a {}, not a {kind}", other.kind()),
                name.span,
            ));
        }
        (None, _) if if_exists => return Ok(()),
        (None, _) => return Err(Error::not_found(kind, name)),
    };
    check_unused(engine, name)?;
    engine.store.commit(commit).await?;
    Ok(())
}
