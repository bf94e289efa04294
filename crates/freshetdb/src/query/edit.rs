//! Switches a query from one record to the next, at a step boundary and in one commit. If anything
//! fails, the query goes on as it was. The caller holds the DDL lock.

use std::sync::Arc;

use freshetdb_dataflow::{Counters, Dataflow, Progress};
use freshetdb_sql::Name;
use freshetdb_store::{Commit, Topic};

use super::QueryRecord;
use super::checkpoints::Checkpoints;
use super::lifecycle::{halt, launch, reserve_slot};
use super::registry::{Live, Query};
use super::text::state_notice;
use crate::engine::Engine;
use crate::topic::consumers::{self, Consumer};
use crate::{Error, ReadFrom, Result, Session};

/// What becomes of a query's offsets and state.
pub(super) enum Position {
    /// Its plan is the same, and so are they.
    Same,
    /// They pass to a new plan, as far as they fit. `force` agrees to the loss of the rest.
    Carried { flow: Dataflow, force: bool },
    /// It starts over from its `READ_FROM`.
    Rewound(Dataflow),
    /// It starts over from what is retained, with its counts at zero.
    Reset { flow: Dataflow, truncates: bool },
}

/// What a commit that moves a query leaves to be done after it.
#[derive(Default)]
pub(super) struct Moved {
    pub progress: Option<Progress>,
    pub notices: Vec<String>,
}

impl Moved {
    /// How a new query that runs `flow` stands.
    pub(super) fn live(&self, flow: &Dataflow) -> Live {
        Live {
            plan: Some(flow.to_string().into()),
            progress: self.progress.clone(),
            ..Live::default()
        }
    }

    pub(super) fn report(&self, session: &Session, record: &QueryRecord, flow: &Dataflow) {
        self.notices
            .iter()
            .chain(&state_notice(record, flow))
            .for_each(|notice| session.reporter.notice(notice));
    }
}

/// Returns the query if it was started.
pub(super) async fn switch(
    session: &Session,
    name: &Name,
    query: Arc<Query>,
    mut record: QueryRecord,
    position: Position,
) -> Result<Option<Arc<Query>>> {
    let engine = &session.engine;
    let slot = reserve_slot(engine, Some(&query), &record)?;
    halt(&query).await;
    let (shared, edited, name) = (Arc::clone(engine), Arc::clone(&query), name.clone());
    let switched = engine.blocking(move || {
        let mut commit = Commit::default();
        let moved = reposition(&shared, &name, &edited, &mut record, position, &mut commit)?;
        record.put(&shared, &mut commit)?;
        shared.store.commit(commit).wait()?;
        Ok((record, moved))
    });
    let (record, moved) = match switched.await {
        Ok(switched) => switched,
        Err(error) => {
            launch(engine, &query, None, None);
            return Err(error);
        }
    };
    query.set_record(record);
    let flow = moved.map(|(flow, moved)| {
        moved.report(session, &query.record(), &flow);
        query.update(|live| {
            live.flow = None;
            (live.progress, live.through, live.state_bytes, live.time) =
                (moved.progress, 0, 0, Default::default());
            (live.plan, live.reported) = (Some(flow.to_string().into()), live.counters());
        });
        flow
    });
    Ok(launch(engine, &query, flow, slot).then_some(query))
}

fn reposition(
    engine: &Arc<Engine>,
    name: &Name,
    query: &Query,
    record: &mut QueryRecord,
    position: Position,
    commit: &mut Commit,
) -> Result<Option<(Dataflow, Moved)>> {
    let (old, live) = (query.record(), query.live());
    if !matches!(position, Position::Same) {
        // A table that is followed on from where it was must keep its changes.
        let kept = if let Position::Carried { flow, .. } = &position {
            flow.followed_tables()
        } else {
            Vec::new()
        };
        Checkpoints::forget(&old, &kept, commit);
        old.outputs.iter().for_each(|&output| commit.remove_producer(output, old.id));
    }
    let (moved, flow) = match (position, live.progress) {
        (Position::Same, _) => return Ok(None),
        (Position::Carried { flow, force }, Some(progress)) => {
            let progress = carry(engine, name, (old, progress), record, &flow, force, commit)?;
            (progress, flow)
        }
        (Position::Carried { flow, .. } | Position::Rewound(flow), progress) => {
            let counters = progress.map(|progress| progress.counters);
            (start(engine, record, &flow, counters, ReadFrom::Latest, commit)?, flow)
        }
        (Position::Reset { flow, truncates }, progress) => {
            progress
                .iter()
                .try_for_each(|progress| check_retained(engine, name, record, progress))?;
            commit.truncate(record.rejected_topic);
            record.outputs.iter().filter(|_| truncates).for_each(|&output| commit.truncate(output));
            (
                start(
                    engine,
                    record,
                    &flow,
                    Some(Counters::default()),
                    ReadFrom::Earliest,
                    commit,
                )?,
                flow,
            )
        }
    };
    Ok(Some((flow, moved)))
}

/// Adds to `commit` a start with no state. `counters` are given if the query has started before;
/// if not, the start is fixed only if it is to run. `latest` is what `READ_FROM = LATEST` means.
pub(super) fn start(
    engine: &Engine,
    record: &mut QueryRecord,
    flow: &Dataflow,
    counters: Option<Counters>,
    latest: ReadFrom,
    commit: &mut Commit,
) -> Result<Moved> {
    announce(record, flow, commit);
    let (mut moved, mut starts) = (Moved::default(), Vec::new());
    for topic in engine.store.snapshot(&flow.inputs(), &[])?.topics {
        starts.push((topic.id(), first_offsets(record, &topic, &latest, &mut moved.notices)?));
    }
    if record.options.run || counters.is_some() {
        record.origins = starts.iter().cloned().collect();
        let progress = Checkpoints::begin(record, starts, counters.unwrap_or_default(), commit)?;
        consumers::follow(engine, record, &progress, commit)?;
        moved.progress = Some(progress);
        return Ok(moved);
    }
    // A query that waits to start at LATEST needs none of what is written meanwhile.
    for (topic, offsets) in
        starts.into_iter().filter(|(topic, _)| *record.read_from(*topic) != ReadFrom::Latest)
    {
        commit.set_hold(topic, record.id, offsets);
    }
    Ok(Moved::default())
}

/// Makes the query one of the writers whose watermarks the readers of its topics wait for.
fn announce(record: &QueryRecord, flow: &Dataflow, commit: &mut Commit) {
    for (topic, frontier) in flow.initial_frontiers() {
        commit.set_producer(topic, record.id, frontier);
    }
}

pub(super) fn first_offsets(
    record: &QueryRecord,
    topic: &Topic,
    latest: &ReadFrom,
    notices: &mut Vec<String>,
) -> Result<Vec<u64>> {
    let from = Some(record.read_from(topic.id()))
        .filter(|from| **from != ReadFrom::Latest)
        .unwrap_or(latest);
    let mut offsets = from.resolve(topic)?;
    let passed = offsets.iter().sum::<u64>() - topic.start_offsets().iter().sum::<u64>();
    if *from == ReadFrom::Latest && passed > 0 {
        notices.push(format!(
            "streaming query `{}` starts after the {passed} row(s) that `{}` has now; WITH (READ_FROM = EARLIEST) reads them",
            record.name,
            topic.spec().name
        ));
    }
    let consumers = Consumer::all(topic.spec())?;
    if let Some(time) = record.consumer.as_ref().and_then(|name| consumers.get(name)?.read_from) {
        offsets
            .iter_mut()
            .zip(topic.offsets_at(time)?)
            .for_each(|(offset, least)| *offset = least.max(*offset));
    }
    Ok(offsets)
}

/// Writes what fits `flow` of the old plan's state as a checkpoint, so that replay never crosses plans.
fn carry(
    engine: &Arc<Engine>,
    name: &Name,
    (old, progress): (Arc<QueryRecord>, Progress),
    record: &mut QueryRecord,
    flow: &Dataflow,
    force: bool,
    commit: &mut Commit,
) -> Result<Moved> {
    let (mut notices, mut starts) = (Vec::new(), Vec::new());
    record.origins.retain(|topic, _| flow.inputs().contains(topic));
    for topic in engine
        .store
        .snapshot(&flow.inputs(), &[])?
        .topics
        .iter()
        .filter(|topic| !old.inputs.contains_key(&topic.id()))
    {
        starts.push((topic.id(), first_offsets(record, topic, &ReadFrom::Latest, &mut notices)?));
    }
    record.origins.extend(starts.iter().cloned());

    // The old text is planned only to name its state, whatever its author may read by now.
    let recovered = old.plan_as(engine, crate::access::ROOT).map(Arc::new).and_then(|old_flow| {
        let (_, executor) = Checkpoints::recover(
            engine,
            Arc::clone(&old),
            Arc::clone(&old_flow),
            engine.environment.clone(),
        )?;
        Ok((executor.into_snapshot(), old_flow))
    });
    let (snapshot, lost) = match recovered {
        Ok((snapshot, old_flow)) => snapshot.carry_over(Some(&old_flow), flow, starts)?,
        Err(error) => {
            let (snapshot, _) =
                freshetdb_dataflow::Snapshot::from(progress).carry_over(None, flow, starts)?;
            tracing::warn!(query = old.name, "its state cannot be read for an edit: {error}");
            (
                snapshot,
                vec![
                    "any that it has, as its present text or its state cannot be loaded".to_owned(),
                ],
            )
        }
    };
    if !lost.is_empty() {
        let lost = lost.join("; ");
        if !force {
            let message = format!(
                "the edit would lose open windows or other state of streaming query `{name}`: {lost}. A window is kept if it has the same inputs, size and keys and no new aggregate, and other state if all that leads to it is the same. Add FORCE = TRUE to agree"
            );
            return Err(Error::sql(message, name.span));
        }
        notices
            .push(format!("streaming query `{name}` has lost open windows or other state: {lost}"));
    }
    announce(record, flow, commit);
    consumers::follow(engine, record, &snapshot.progress, commit)?;
    Ok(Moved { progress: Some(Checkpoints::resume(engine, record, snapshot, commit)?), notices })
}

/// Refuses a reset that could not compute again all that was computed.
fn check_retained(
    engine: &Engine,
    name: &Name,
    record: &QueryRecord,
    progress: &Progress,
) -> Result<()> {
    for source in &progress.sources {
        let topic = engine.store.snapshot(&[source.topic], &[])?.topics.remove(0);
        for (partition, (start, read)) in
            topic.start_offsets().into_iter().zip(&source.offsets).enumerate()
        {
            let origin = record
                .origins
                .get(&source.topic)
                .and_then(|origins| origins.get(partition))
                .copied()
                .unwrap_or(0);
            if origin < start.min(*read) {
                return Err(Error::sql(
                    format!(
                        "streaming query `{name}` cannot be reset: retention has removed offsets {origin} to {} of partition {partition} of `{}`, \
                         which it had read. SET (READ_FROM = EARLIEST, FORCE = TRUE) starts over without them",
                        start.min(*read) - 1,
                        topic.spec().name
                    ),
                    name.span,
                ));
            }
        }
    }
    Ok(())
}
