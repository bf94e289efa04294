//! Materialized views: a table and a streaming query that share a name, and come and go together.
//! The caller holds the DDL lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshetdb_dataflow::{Dataflow, Executor, Progress, Rejection, Snapshot};
use freshetdb_sql::sqlparser::ast::Ident;
use freshetdb_sql::{Name, ObjectKind, Options, Query as Select};
use freshetdb_store::{Commit, Table};

use super::checkpoints::Checkpoints;
use super::ddl::{Started, add_removal, finish_removal, new_options, register};
use super::edit::{Moved, first_offsets, start};
use super::lifecycle::{halt, launch, reserve_slot};
use super::record::{QueryRecord, ViewTarget};
use super::registry::Query;
use super::text::adopt;
use crate::access::Space;
use crate::engine::Engine;
use crate::planner::Planner;
use crate::sys::rejected;
use crate::table::Definition;
use crate::write::{Changes, Destination, Staging};
use crate::{Error, ReadFrom, Result, Session, catalog, table};

/// What `CREATE MATERIALIZED VIEW` says beside the name.
pub(crate) struct NewView {
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub columns: Vec<Ident>,
    pub options: Options,
    pub select: Select,
}

/// The query of the materialized view of this name, if there is one.
fn existing(engine: &Engine, name: &Name) -> Option<Arc<Query>> {
    engine.queries.named(&name.text).filter(|query| query.record().view.is_some())
}

pub(crate) async fn create(session: &Session, name: &Name, view: NewView) -> Started {
    let (engine, NewView { or_replace, if_not_exists, columns, options, select }) =
        (&session.engine, view);
    let old = existing(engine, name);
    let taken =
        |kind: &str| Err(Error::AlreadyExists { kind: kind.to_owned(), name: name.text.clone() });
    match &old {
        Some(_) if if_not_exists => return Ok(None),
        Some(_) if or_replace => catalog::check_unused(engine, name)?,
        None if engine.queries.named(&name.text).is_some() => return taken("streaming query"),
        _ => drop(catalog::claim(engine, ObjectKind::Table, name, false)?),
    }
    let (options, _) = new_options(session, ReadFrom::Earliest, options)?;
    let (mut record, state) =
        (QueryRecord::new(engine, name, session.user(), options), session.state());
    let columns: Vec<_> = columns.into_iter().map(|column| column.value).collect();
    let mut planner = Planner::streaming(engine, &state, record.options.time, BTreeMap::new());
    let planned = planner.materialized(&select, &columns)?;
    if planner.uses.contains(&name.text.to_lowercase()) {
        return Err(Error::sql(format!("materialized view `{name}` would read itself"), name.span));
    }
    let spec = table::define_view(session, name, planned.plan(), planner.keys_of(&planned)?)?;
    let table = Arc::new(engine.store.draft_table(spec)?);
    let layout = Arc::new(Definition::of(table.spec())?.layout(engine, &table));
    let flow = planner.maintain(planned, &layout, record.options.state_ttl)?;
    record.view = Some(ViewTarget { table: table.id(), columns });
    adopt(session, &mut record, select.text.clone(), planner, &flow);

    let mut changes = Changes::default();
    changes.commit.create_table(table.id(), Arc::clone(table.spec()));
    changes.commit.create_topic(record.rejected_topic, rejected::spec(record.id)?);
    let slot = reserve_slot(engine, old.as_deref(), &record)?;
    let Some(old) = old else {
        let moved = start(engine, &mut record, &flow, None, ReadFrom::Latest, &mut changes.commit)?;
        return register(session, record, (flow, slot), moved, changes.commit).await;
    };

    // The old view stays fresh until one commit puts the new one, with its rows, in its place.
    let (before, followed) = (old.record(), flow.replayed_tables());
    let (flow, holder) = (Arc::new(flow), before.rejected_topic);
    set_holds(engine, &followed, holder, Some(u64::MAX)).await?;
    let swapped = async {
        let (mut commit, moved) = rebuild(engine, &mut record, &flow, &table, changes).await?;
        halt(&old).await;
        let committed = async {
            add_view_removal(engine, &before, &mut commit)?;
            record.put(engine, &mut commit)?;
            Ok(engine.store.commit(commit).await?)
        };
        let committed: Result<_> = committed.await;
        if committed.is_err() {
            launch(engine, &old, None, None);
        }
        committed.map(|_| moved)
    };
    let swapped: Result<Moved> = swapped.await;
    set_holds(engine, &followed, holder, None).await?;
    let moved = swapped?;
    before.outputs.iter().for_each(|&table| engine.tables.forget(table));
    moved.report(session, &record, &flow);
    let query = engine.queries.add(record, moved.live(&flow));
    finish_removal(engine, &old).await;
    Ok(launch(engine, &query, None, slot).then_some(query))
}

/// Holds tables for a rebuild, or lets them go.
async fn set_holds(engine: &Engine, tables: &[u64], holder: u64, after: Option<u64>) -> Result<()> {
    let mut commit = Commit::default();
    for &table in tables {
        match after {
            Some(after) => commit.hold_table(table, holder, after),
            None => commit.release_table(table, holder),
        }
    }
    if !commit.is_empty() {
        engine.store.commit(commit).await?;
    }
    Ok(())
}

/// Lets go of the tables that a rebuild held when the process ended.
pub(super) async fn release_rebuild(engine: &Engine, record: &QueryRecord) -> Result<()> {
    let held = engine
        .store
        .tables()
        .into_iter()
        .filter(|table| table.hold(record.rejected_topic).is_some());
    set_holds(
        engine,
        &held.map(|table| table.id()).collect::<Vec<_>>(),
        record.rejected_topic,
        None,
    )
    .await
}

/// Runs `flow` over all that is stored now, and adds its rows and its checkpoint to `changes`.
async fn rebuild(
    engine: &Arc<Engine>,
    record: &mut QueryRecord,
    flow: &Arc<Dataflow>,
    table: &Arc<Table>,
    mut changes: Changes,
) -> Result<(Commit, Moved)> {
    let inputs = Arc::new(engine.store.snapshot(&flow.inputs(), &flow.tables())?);
    let mut moved = Moved::default();
    for topic in &inputs.topics {
        record.origins.insert(
            topic.id(),
            first_offsets(record, topic, &ReadFrom::Latest, &mut moved.notices)?,
        );
    }
    let starts = flow.inputs().into_iter().map(|topic| (topic, record.origins[&topic].clone()));
    let memory = engine.pools.get(&record.options.resource_pool)?.query_memory();
    let environment = freshetdb_dataflow::Environment { memory, ..engine.environment.clone() };
    let start = Snapshot::from(Progress::starting_at(starts));
    let mut executor = Executor::try_new(&record.name, Arc::clone(flow), environment, start)?;
    let mut staging = Staging::new(engine, &Destination::Table(Arc::clone(table))).await?;
    let (mut left_out, on_error, mut more) =
        (Vec::<Rejection>::new(), record.options.on_error, true);
    while more {
        let (inputs, now) = (Arc::clone(&inputs), engine.clock.now());
        let stepped;
        (executor, stepped) = engine
            .compute(move || {
                Ok(executor.step(&inputs, now, on_error).map(|step| (executor, step))?)
            })
            .await?;
        more = stepped.more;
        left_out.extend(stepped.rejected);
        keep_newest(&mut left_out);
        for output in stepped.outputs {
            staging = staging.write(engine, output.rows).await?;
        }
    }
    changes = staging.finish(engine, changes).await?;
    if !left_out.is_empty() {
        let topic = engine.store.draft_topic(record.rejected_topic, rejected::spec(record.id)?);
        let rows = rejected::batch(&record.name, &left_out, engine.clock.now())?;
        changes = changes.with_batch(engine, &Destination::Topic(Arc::new(topic)), rows).await?;
    }
    let (shared, stored, mut commit) = (Arc::clone(engine), record.clone(), changes.commit);
    flow.replayed_tables()
        .into_iter()
        .for_each(|table| commit.hold_table(table, record.id, inputs.sequence));
    engine
        .blocking(move || {
            moved.progress =
                Some(Checkpoints::resume(&shared, &stored, executor.into_snapshot(), &mut commit)?);
            Ok((commit, moved))
        })
        .await
}

/// Drops the oldest rejections that there would be no room for.
fn keep_newest(rejections: &mut Vec<Rejection>) {
    let mut bytes = 0;
    let fitting = rejections.iter().rev().take_while(|rejection| {
        bytes += (rejection.row.len() + rejection.message.len()) as u64;
        bytes <= freshetdb_dataflow::REJECTED_BYTES
    });
    rejections.drain(..rejections.len() - fitting.count());
}

fn add_view_removal(engine: &Engine, record: &QueryRecord, commit: &mut Commit) -> Result<()> {
    add_removal(engine, record, &[Space::Query, Space::Object], commit)?;
    record.outputs.iter().for_each(|&table| commit.drop_table(table));
    Ok(())
}

pub(crate) async fn remove(session: &Session, name: &Name, if_exists: bool) -> Result<()> {
    let engine = &session.engine;
    let Some(query) = existing(engine, name) else {
        return match catalog::lookup(engine, &name.text)? {
            Some(other) => Err(Error::sql(
                format!("`{name}` is a {}, not a materialized view", other.description()),
                name.span,
            )),
            None if if_exists => Ok(()),
            None => Err(Error::not_found("materialized view", name)),
        };
    };
    catalog::check_unused(engine, name)?;
    let (record, mut commit) = (query.record(), Commit::default());
    add_view_removal(engine, &record, &mut commit)?;
    super::ddl::commit_removal(engine, &query, commit).await?;
    record.outputs.iter().for_each(|&table| engine.tables.forget(table));
    Ok(())
}
