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
use crate::engine::Engine;

/// How long opening waits for queries to recover, so that a first look mostly finds them running.
const RECOVERY_WAIT: Duration = Duration::from_millis(100);

/// Brings a halted query to the state that its record asks for. Returns whether it was started.
/// `flow` is its plan, if that is at hand.
pub(super) fn launch(engine: &Arc<Engine>, query: &Arc<Query>, flow: Option<Dataflow>) -> bool {
    let run = query.record().options.run;
    query.update(|live| {
        live.status = match (run, &live.progress) {
            (true, _) => Status::Starting,
            (false, Some(_)) => Status::Stopped,
            (false, None) => Status::Created,
        };
        (live.failure, live.suspended_until) = (None, None);
        live.retries = if run { 0 } else { live.retries };
    });
    if run {
        let (stop, stopped) = watch::channel(false);
        let task = engine.runtime.spawn(driver::drive(
            Arc::clone(engine),
            Arc::clone(query),
            flow,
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

pub(crate) async fn halt_all(engine: &Engine) {
    join_all(engine.queries.all().iter().map(|query| halt(query))).await;
}

/// Loads the queries of a database that has just been opened, and starts those that should run.
pub(crate) async fn resume_all(engine: &Arc<Engine>) -> Result<()> {
    let mut queries = Vec::new();
    for record in QueryRecord::all(engine)? {
        let mut live = Live::default();
        Checkpoints::describe(engine, &record, &mut live)?;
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
    queries.retain(|query| launch(engine, query, None));
    let _ =
        tokio::time::timeout(RECOVERY_WAIT, join_all(queries.iter().map(|query| query.started())))
            .await;
    Ok(())
}
