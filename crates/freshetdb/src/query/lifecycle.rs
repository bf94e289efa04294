//! Starting and stopping the tasks that run queries.

use std::sync::Arc;
use std::time::Duration;

use freshetdb_dataflow::{Checkpointer, Dataflow};
use futures::future::join_all;
use tokio::sync::watch;

use super::checkpoints::Checkpoints;
use super::registry::{Driver, Live, Query, Status};
use super::{QueryRecord, driver};
use crate::Result;
use crate::access::ROOT;
use crate::engine::Engine;
use crate::pools::Slot;

/// How long opening waits for queries to recover, so that a first look mostly finds them running.
const RECOVERY_WAIT: Duration = Duration::from_millis(100);

/// The place in its pool that a query needs under `record`, unless the pool refuses it.
pub(super) fn reserve_slot(
    engine: &Engine,
    query: Option<&Query>,
    record: &QueryRecord,
) -> Result<Option<Arc<Slot>>> {
    let pool = engine.pools.get(&record.options.resource_pool)?;
    match query.and_then(|query| query.slot.lock().clone()) {
        _ if !record.options.run => Ok(None),
        Some(slot) if Arc::ptr_eq(&slot.pool, &pool) => Ok(Some(slot)),
        _ => Ok(Some(Arc::new(pool.enter()?))),
    }
}

/// Brings a halted query to the state that its record asks for. Returns whether it was started.
/// `flow` is its plan, if that is at hand, and `slot` a place that replaces the one that it has.
pub(super) fn launch(
    engine: &Arc<Engine>,
    query: &Arc<Query>,
    flow: Option<Dataflow>,
    slot: Option<Arc<Slot>>,
) -> bool {
    let record = query.record();
    let queue =
        || Some(Arc::new(engine.pools.named(&record.options.resource_pool)?.enter_anyway()));
    let slot = record
        .options
        .run
        .then(|| slot.or_else(|| query.slot.lock().clone()).or_else(queue))
        .flatten();
    query.slot.lock().clone_from(&slot);
    let (run, queued) = (slot.is_some(), slot.as_ref().and_then(|slot| slot.obstacle()));
    query.update(|live| {
        live.status = match (run, &live.progress) {
            (true, _) => Status::Starting,
            (false, Some(_)) => Status::Stopped,
            (false, None) => Status::Created,
        };
        (live.failure, live.is_denied, live.suspended_until, live.queued) =
            (None, false, None, queued);
        live.retries = if run { 0 } else { live.retries };
    });
    if let Some(slot) = slot {
        let (stop, stopped) = watch::channel(false);
        let task = engine.runtime.spawn(driver::drive(
            Arc::clone(engine),
            Arc::clone(query),
            flow,
            slot,
            stopped,
        ));
        *query.driver.lock() = Some(Driver { stop, task });
    }
    run
}

/// Ends a query's task, after its last step and a checkpoint. The query stays `STOPPING`.
pub(super) async fn halt(query: &Query) {
    let Some(Driver { stop, task }) = query.driver.lock().take() else {
        return;
    };
    query.update(|live| live.status = Status::Stopping);
    stop.send_replace(true);
    if let Err(error) = task.await {
        tracing::error!(query = query.record().name, "the query's task failed: {error}");
    }
}

/// Restarts the queries whose authors have lost a right that they need, which suspends them, or
/// have got it back. Returns them. The caller holds the DDL lock.
pub(crate) async fn follow_rights(engine: &Arc<Engine>) -> Vec<Arc<Query>> {
    let mut queries = engine.queries.all();
    queries.retain(|query| {
        let (record, live) = (query.record(), query.live());
        let was_denied = live.status == Status::Suspended && live.is_denied;
        record.options.run
            && record.author() != ROOT
            && record.check_rights_of(engine, record.author()).is_err() != was_denied
    });
    for query in &queries {
        halt(query).await;
        launch(engine, query, None, None);
    }
    queries
}

pub(crate) async fn halt_all(engine: &Engine) {
    join_all(engine.queries.all().iter().map(|query| halt(query))).await;
}

/// Loads the queries of a database that has just been opened, and starts those that should run.
pub(crate) async fn resume_all(engine: &Arc<Engine>) -> Result<()> {
    let mut queries = Vec::new();
    for record in QueryRecord::all(engine)? {
        let mut live = Live::default();
        Checkpoints::describe(engine, &record, &mut live)?;
        if record.view.is_some() {
            super::materialized::release_rebuild(engine, &record).await?;
        }
        queries.push(engine.queries.add(record, live));
    }
    let owners: Vec<_> = queries
        .iter()
        .map(|query| format!("{}{}/", Checkpointer::FOLDER, query.record().id))
        .collect();
    let store = engine.store.clone();
    let sweep = move || {
        let orphans = store
            .list_blobs(Checkpointer::FOLDER)?
            .into_iter()
            .filter(|path| !owners.iter().any(|owner| path.starts_with(owner)));
        Ok(orphans.into_iter().try_for_each(|path| store.delete_blob(&path))?)
    };
    if let Err(error) = engine.blocking(sweep).await {
        tracing::warn!("cannot remove the checkpoints of dropped queries: {error}");
    }
    queries.retain(|query| launch(engine, query, None, None));
    let _ =
        tokio::time::timeout(RECOVERY_WAIT, join_all(queries.iter().map(|query| query.started())))
            .await;
    Ok(())
}
