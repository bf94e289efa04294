//! `CREATE`, `ALTER`, `DROP` and `EXPLAIN STREAMING QUERY`. The caller holds the DDL lock. Those
//! that can start the query return it if they have.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use freshetdb_dataflow::{Checkpointer, Dataflow};
use freshetdb_sql::{Body, Name, ObjectKind, Options};
use freshetdb_store::Commit;

use super::checkpoints::Checkpoints;
use super::edit::{Moved, Position, start, switch};
use super::lifecycle::{halt, launch, reserve_slot};
use super::options::{Asked, QueryOptions};
use super::record::QueryRecord;
use super::registry::{Query, Status};
use super::text::set_text;
use crate::access::{self, Rights, Space};
use crate::engine::Engine;
use crate::pools::Slot;
use crate::sys::{Columns, rejected};
use crate::table::managed;
use crate::write::Destination;
use crate::{Error, ReadFrom, Result, Session, catalog};

pub(super) type Started = Result<Option<Arc<Query>>>;

pub(crate) async fn create(
    session: &Session,
    name: &Name,
    (or_replace, if_not_exists): (bool, bool),
    options: Options,
    body: Body,
) -> Started {
    let engine = &session.engine;
    catalog::check_not_reserved(name)?;
    let existing = engine.queries.named(&name.text);
    match existing {
        Some(_) if if_not_exists => return Ok(None),
        Some(_) if !or_replace => {
            return Err(Error::AlreadyExists {
                kind: ObjectKind::StreamingQuery.to_string(),
                name: name.text.clone(),
            });
        }
        _ => {}
    }
    let (query_options, mut asked) = new_options(session, ReadFrom::Latest, options)?;
    if let Some(query) = existing {
        let before = query.record();
        // Running the same statement again must not rewind.
        asked.names_start &= query_options.read_from != before.options.read_from;
        let record = QueryRecord { options: query_options, ..QueryRecord::clone(&before) };
        return edit(session, name, query, record, asked, Some(body)).await;
    }

    let mut record = QueryRecord::new(engine, name, session.user(), query_options);
    let flow = set_text(session, name, &mut record, body)?;
    let (slot, mut commit) = (reserve_slot(engine, None, &record)?, Commit::default());
    commit.create_topic(record.rejected_topic, rejected::spec(record.id)?);
    let moved = start(engine, &mut record, &flow, None, ReadFrom::Latest, &mut commit)?;
    register(session, record, (flow, slot), moved, commit).await
}

pub(super) fn new_options(
    session: &Session,
    read_from: ReadFrom,
    options: Options,
) -> Result<(QueryOptions, Asked)> {
    let resource_pool = session.engine.pools.classify(&session.access()?)?.record().name.clone();
    let mut query_options = QueryOptions { resource_pool, read_from, ..QueryOptions::default() };
    let asked = apply(session, &mut query_options, options)?;
    Ok((query_options, asked))
}

/// Stores a new query with `commit`, and starts it if it is to run.
pub(super) async fn register(
    session: &Session,
    mut record: QueryRecord,
    (flow, slot): (Dataflow, Option<Arc<Slot>>),
    moved: Moved,
    mut commit: Commit,
) -> Started {
    let engine = &session.engine;
    record.put(engine, &mut commit)?;
    let query = engine.queries.add(record, moved.live(&flow));
    if let Err(error) = engine.store.commit(commit).await {
        engine.queries.remove(&query.record().name);
        return Err(error.into());
    }
    moved.report(session, &query.record(), &flow);
    Ok(launch(engine, &query, Some(flow), slot).then_some(query))
}

fn apply(session: &Session, to: &mut QueryOptions, options: Options) -> Result<Asked> {
    let asked = to.apply(&session.state(), options)?;
    if asked.names_pool {
        let (access, pools) = (session.access()?, &session.engine.pools);
        let pool = pools.get(&to.resource_pool)?;
        if !Arc::ptr_eq(&pool, &pools.classify(&access)?) {
            pool.check_user(&access)?;
        }
        to.resource_pool = pool.record().name.clone();
    }
    Ok(asked)
}

/// The query of this name, or `None` if it is missing and may be.
fn find(engine: &Engine, name: &Name, if_exists: bool) -> Result<Option<Arc<Query>>> {
    engine
        .queries
        .get(name)
        .map(Some)
        .or_else(|error| if if_exists { Ok(None) } else { Err(error) })
}

pub(crate) async fn alter(
    session: &Session,
    name: &Name,
    if_exists: bool,
    options: Options,
    body: Option<Body>,
) -> Started {
    let Some(query) = find(&session.engine, name, if_exists)? else { return Ok(None) };
    let mut record = QueryRecord::clone(&query.record());
    let asked = apply(session, &mut record.options, options)?;
    edit(session, name, query, record, asked, body).await
}

/// `record` has the new options.
async fn edit(
    session: &Session,
    name: &Name,
    query: Arc<Query>,
    mut record: QueryRecord,
    asked: Asked,
    body: Option<Body>,
) -> Started {
    let (engine, before, live) = (&session.engine, query.record(), query.live());
    if before.view.is_some() && (body.is_some() || asked.names_start || asked.force) {
        return Err(managed(
            name,
            "takes a new query or a new start only by CREATE OR REPLACE MATERIALIZED VIEW",
        ));
    }
    let has_started = live.progress.is_some();
    let changes_time = (record.options.time, record.options.state_ttl)
        != (before.options.time, before.options.state_ttl);
    if asked.force {
        before.check_rights_of(engine, session.user())?;
    }
    let flow = match body {
        Some(body) => Some(set_text(session, name, &mut record, body)?),
        None if asked.names_start || changes_time || !has_started => {
            record
                .inputs
                .values_mut()
                .filter(|_| asked.names_start)
                .for_each(|input| input.read_from = None);
            Some(record.plan(engine)?)
        }
        None if record.options == before.options && live.status != Status::Suspended => {
            return Ok(None);
        }
        None => None,
    };
    let is_new = |topic| !before.inputs.contains_key(topic);
    if asked.needs_offsets && has_started && record.inputs.keys().any(is_new) {
        let message = "the new text reads a topic that the checkpoint has no offsets for; FROM_CHECKPOINT_FORCE allows that";
        return Err(Error::sql(message, name.span));
    }
    let moves_a_read = record.inputs.iter().any(|(topic, input)| {
        input.read_from.is_some()
            && before.inputs.get(topic).is_some_and(|earlier| earlier.read_from != input.read_from)
    });
    let rewinds = asked.names_start || moves_a_read;
    if rewinds && has_started && !asked.force {
        let loses = "loses its offsets and its open windows, and may repeat output";
        return Err(Error::sql(
            format!(
                "streaming query `{name}` has started, so setting READ_FROM {loses}; add FORCE = TRUE to agree"
            ),
            name.span,
        ));
    }
    let position = match flow {
        None => Position::Same,
        Some(flow) if rewinds => Position::Rewound(flow),
        Some(flow) => Position::Carried { flow, force: asked.force },
    };
    switch(session, name, query, record, position).await
}

pub(crate) async fn reset(
    session: &Session,
    name: &Name,
    if_exists: bool,
    truncates: bool,
) -> Started {
    let engine = &session.engine;
    let Some(query) = find(engine, name, if_exists)? else { return Ok(None) };
    let record = QueryRecord::clone(&query.record());
    record.check_rights_of(engine, session.user())?;
    // A view has no rows but those of its query.
    let truncates = truncates || record.view.is_some();
    for &id in record.outputs.iter().filter(|_| truncates) {
        let output = Destination::with_id(engine, id)?;
        session.access()?.require(Space::Object, output.name(), Rights::ERASE_ROW)?;
        output.check_not_sealed()?;
        // Another writer's rows would go, and a reader's offsets and watermark would be past the new ones.
        let mut others = engine
            .queries
            .all()
            .into_iter()
            .map(|other| other.record())
            .filter(|other| other.id != record.id);
        if let Some(other) =
            others.find(|other| other.outputs.contains(&id) || other.inputs.contains_key(&id))
        {
            return Err(Error::InUse {
                name: output.name().to_owned(),
                user_kind: ObjectKind::StreamingQuery,
                user: other.name.clone(),
            });
        }
    }
    let flow = record.plan(engine)?;
    if !truncates && !flow.changed_tables().is_empty() {
        return Err(Error::sql(
            format!(
                "the result of `{name}` changes, and nothing would take back the rows that it has written; add TRUNCATE OUTPUTS"
            ),
            name.span,
        ));
    }
    switch(session, name, query, record, Position::Reset { flow, truncates }).await
}

pub(crate) async fn remove(engine: &Arc<Engine>, name: &Name, if_exists: bool) -> Result<()> {
    let Some(query) = find(engine, name, if_exists)? else { return Ok(()) };
    if query.record().view.is_some() {
        return Err(managed(name, "is dropped by DROP MATERIALIZED VIEW"));
    }
    let mut commit = Commit::default();
    add_removal(engine, &query.record(), &[Space::Query], &mut commit)?;
    commit_removal(engine, &query, commit).await
}

/// Adds to `commit` the end of a query, and of the grants on its name in `spaces`.
pub(super) fn add_removal(
    engine: &Engine,
    record: &QueryRecord,
    spaces: &[Space],
    commit: &mut Commit,
) -> Result<()> {
    access::forget_all(engine, spaces, &record.name, commit)?;
    commit.delete(record.key());
    commit.drop_topic(record.rejected_topic);
    Checkpoints::forget(record, &[], commit);
    record.outputs.iter().for_each(|&topic| commit.remove_producer(topic, record.id));
    Ok(())
}

/// Stops a query and commits its removal. If that fails, it goes on.
pub(super) async fn commit_removal(
    engine: &Arc<Engine>,
    query: &Arc<Query>,
    commit: Commit,
) -> Result<()> {
    halt(query).await;
    if let Err(error) = engine.store.commit(commit).await {
        launch(engine, query, None, None);
        return Err(error.into());
    }
    engine.queries.remove(&query.record().name);
    finish_removal(engine, query).await;
    Ok(())
}

/// Lets go of all that a removed query has outside the catalog.
pub(super) async fn finish_removal(engine: &Engine, query: &Query) {
    *query.slot.lock() = None;
    query.update(|live| live.status = Status::Stopped);
    let checkpointer = Checkpointer::new(engine.store.clone(), query.record().id);
    if let Err(error) = engine.blocking(move || Ok(checkpointer.sweep([])?)).await {
        tracing::warn!("checkpoints of a dropped query stay until the next open: {error}");
    }
}

pub(crate) fn explain(engine: &Arc<Engine>, name: &Name, analyze: bool) -> Result<RecordBatch> {
    let query = engine.queries.get(name)?;
    let plan = match (analyze, query.live().flow) {
        (false, _) => query
            .record()
            .plan(engine)
            .map_err(|error| error.within(format!("streaming query `{name}`"), name.span))?
            .to_string(),
        (true, Some(flow)) => format!("{flow:#}"),
        (true, None) => {
            let cause = "has not run with its present plan since the database was opened, so nothing is measured".to_owned();
            return Err(Error::NotRunning { query: name.text.clone(), cause });
        }
    };
    Columns::of(&plan.lines().collect::<Vec<_>>()).text("plan", |line| (*line).to_owned()).finish()
}
