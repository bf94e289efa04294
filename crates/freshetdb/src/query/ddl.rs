//! `CREATE`, `ALTER`, `DROP` and `EXPLAIN STREAMING QUERY`. The caller holds the DDL lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use freshetdb_dataflow::{Checkpointer, Counters, Dataflow};
use freshetdb_sql::{Body, Name, ObjectKind, Options};
use freshetdb_store::Commit;

use super::checkpoints::Checkpoints;
use super::lifecycle::{halt, launch};
use super::record::{QueryOptions, QueryRecord, ROOT};
use super::registry::{Live, Query, Status};
use crate::engine::Engine;
use crate::planner::Planner;
use crate::settings::Settings;
use crate::sys::{Columns, rejected};
use crate::write::Destination;
use crate::{Error, ReadFrom, Result, Session, catalog};

/// Returns the query if it was started.
pub(crate) async fn create(
    session: &Session,
    name: &Name,
    (or_replace, if_not_exists): (bool, bool),
    options: Options,
    body: Body,
) -> Result<Option<Arc<Query>>> {
    let engine = &session.engine;
    catalog::check_not_reserved(name)?;
    match engine.queries.named(&name.text) {
        Some(_) if if_not_exists => return Ok(None),
        Some(_) if or_replace => return Err(cannot_edit(name)),
        Some(_) => {
            return Err(Error::AlreadyExists {
                kind: ObjectKind::StreamingQuery.to_string(),
                name: name.text.clone(),
            });
        }
        None => {}
    }
    let state = session.state();
    let mut query_options = QueryOptions::default();
    query_options.apply(&state, options)?;
    let mut planner = Planner::streaming(engine, &state, query_options.time, BTreeMap::new());
    let flow = planner.body(&body)?;
    // A `$name` that no INSERT uses reads nothing.
    planner.inputs.retain(|topic, _| flow.inputs().contains(topic));
    let mut record = QueryRecord {
        id: engine.store.new_id(),
        name: name.text.clone(),
        owner: ROOT.to_owned(),
        text: body.text,
        settings: Settings::of(engine, &state),
        options: query_options,
        uses: planner.uses,
        inputs: planner.inputs,
        tables: flow.tables(),
        outputs: flow.outputs(),
        widths: planner.widths,
        rejected_topic: engine.store.new_id(),
        executions: Vec::new(),
    };
    check_outputs(engine, name, &record)?;

    let mut commit = Commit::default();
    commit.create_topic(record.rejected_topic, rejected::spec(record.id)?);
    let mut live = Live { plan: Some(flow.to_string().into()), ..Live::default() };
    let notices =
        prepare(engine, &mut record, Some((&flow, Counters::default())), &mut commit, &mut live)?;
    let query = engine.queries.add(record, live);
    if let Err(error) = engine.store.commit(commit).await {
        engine.queries.remove(&name.text);
        return Err(error.into());
    }
    notices.iter().for_each(|notice| session.reporter.notice(notice));
    Ok(launch(engine, &query, Some(flow)).then_some(query))
}

fn cannot_edit(name: &Name) -> Error {
    Error::sql(
        format!(
            "changing the text of streaming query `{name}` is not supported; drop it and create it again, with the READ_FROM that you need"
        ),
        name.span,
    )
}

fn check_outputs(engine: &Engine, name: &Name, record: &QueryRecord) -> Result<()> {
    let upstream = engine.queries.upstream_of(&record.reads());
    for id in &record.outputs {
        let output = Destination::with_id(engine, *id)?;
        output.check_not_sealed()?;
        let written = output.name();
        let reader =
            upstream.iter().map(|query| query.record()).find(|query| query.reads().contains(id));
        let cycle = match reader {
            _ if record.reads().contains(id) => "it also reads".to_owned(),
            Some(reader) => format!("comes back to it through streaming query `{}`", reader.name),
            None => continue,
        };
        return Err(Error::sql(
            format!(
                "streaming query `{name}` would make a cycle: it writes `{written}`, which {cycle}"
            ),
            name.span,
        ));
    }
    Ok(())
}

/// Adds the query's record to `commit`. With `afresh`, the query also starts over from its
/// `READ_FROM`, which is fixed now if it is to run. Returns notices for the user.
fn prepare(
    engine: &Engine,
    record: &mut QueryRecord,
    afresh: Option<(&Dataflow, Counters)>,
    commit: &mut Commit,
    live: &mut Live,
) -> Result<Vec<String>> {
    if record.options.run {
        record.begin_execution(engine);
    }
    record.put(commit)?;
    let Some((flow, counters)) = afresh else {
        return Ok(Vec::new());
    };
    for (topic, frontier) in flow.initial_frontiers() {
        commit.set_producer(topic, record.id, frontier);
    }
    let (mut starts, mut notices) = (Vec::new(), Vec::new());
    for topic in engine.store.snapshot(&flow.inputs(), &[])?.topics {
        let from = record.read_from(topic.id());
        let offsets = from.resolve(&topic)?;
        let passed = offsets.iter().sum::<u64>() - topic.start_offsets().iter().sum::<u64>();
        if *from == ReadFrom::Latest && passed > 0 {
            notices.push(format!(
                "streaming query `{}` starts after the {passed} row(s) that `{}` has now; WITH (READ_FROM = EARLIEST) reads them",
                record.name,
                topic.spec().name
            ));
        }
        starts.push((topic.id(), offsets));
    }
    if record.options.run || live.progress.is_some() {
        live.progress = Some(Checkpoints::begin(record, starts, counters, commit)?);
        return Ok(notices);
    }
    // A query that waits to start at LATEST needs none of what is written meanwhile.
    for (topic, offsets) in starts {
        match record.read_from(topic) {
            ReadFrom::Latest => commit.release_hold(topic, record.id),
            _ => commit.set_hold(topic, record.id, offsets),
        };
    }
    Ok(Vec::new())
}

/// Returns the query if it was started.
pub(crate) async fn alter(
    session: &Session,
    name: &Name,
    if_exists: bool,
    options: Options,
    body: Option<Body>,
) -> Result<Option<Arc<Query>>> {
    let engine = &session.engine;
    let query = match engine.queries.get(name) {
        Err(_) if if_exists => return Ok(None),
        query => query?,
    };
    if body.is_some() {
        return Err(cannot_edit(name));
    }
    let (before, live) = (query.record(), query.live());
    let mut record = QueryRecord::clone(&before);
    let names_start = options.iter().any(|setting| setting.key == "read_from");
    let force = record.options.apply(&session.state(), options)?;
    let has_started = live.progress.is_some();
    if names_start && has_started && !force {
        let loses = "loses its offsets and its open windows, and may repeat output";
        return Err(Error::sql(
            format!(
                "streaming query `{name}` has started, so setting READ_FROM {loses}; add FORCE = TRUE to agree"
            ),
            name.span,
        ));
    }
    if record.options.time != before.options.time && has_started {
        return Err(Error::sql(
            "WATERMARK_IDLE_TIMEOUT and MAX_CLOCK_SKEW decide which rows are late, so they cannot change once a query has started",
            name.span,
        ));
    }
    if record.options == before.options && !names_start && live.status != Status::Suspended {
        return Ok(None);
    }
    if names_start {
        record.inputs.values_mut().for_each(|input| input.read_from = None);
    }
    let flow = (names_start || !has_started).then(|| record.plan(engine)).transpose()?;

    halt(&query).await;
    let (mut commit, mut live) = (Commit::default(), query.live());
    let afresh = flow.as_ref().map(|flow| (flow, live.counters()));
    let changed = async {
        let notices = prepare(engine, &mut record, afresh, &mut commit, &mut live)?;
        engine.store.commit(commit).await?;
        Ok::<_, Error>(notices)
    };
    match changed.await {
        Ok(notices) => notices.iter().for_each(|notice| session.reporter.notice(notice)),
        Err(error) => {
            launch(engine, &query, None);
            return Err(error);
        }
    }
    query.set_record(record);
    if flow.is_some() {
        query.update(|now| {
            (now.progress, now.through, now.state_bytes, now.time) =
                (live.progress, 0, 0, Default::default())
        });
    }
    Ok(launch(engine, &query, flow).then_some(query))
}

pub(crate) async fn remove(engine: &Arc<Engine>, name: &Name, if_exists: bool) -> Result<()> {
    let query = match engine.queries.get(name) {
        Err(_) if if_exists => return Ok(()),
        query => query?,
    };
    halt(&query).await;
    let record = query.record();
    let mut commit = Commit::default();
    commit.delete(record.key());
    commit.drop_topic(record.rejected_topic);
    Checkpoints::forget(&record, &mut commit);
    for &topic in &record.outputs {
        commit.remove_producer(topic, record.id);
    }
    if let Err(error) = engine.store.commit(commit).await {
        launch(engine, &query, None);
        return Err(error.into());
    }
    engine.queries.remove(&record.name);
    query.update(|live| live.status = Status::Stopped);
    let checkpointer = Checkpointer::new(engine.store.clone(), record.id);
    if let Err(error) = engine.blocking(move || Ok(checkpointer.sweep([])?)).await {
        tracing::warn!("checkpoints of a dropped query stay until the next open: {error}");
    }
    Ok(())
}

pub(crate) fn explain(engine: &Arc<Engine>, name: &Name) -> Result<RecordBatch> {
    let record = engine.queries.get(name)?.record();
    let plan = record
        .plan(engine)
        .map_err(|error| error.within(format!("streaming query `{name}`"), name.span))?
        .to_string();
    Columns::of(&plan.lines().collect::<Vec<_>>()).text("plan", |line| (*line).to_owned()).finish()
}
