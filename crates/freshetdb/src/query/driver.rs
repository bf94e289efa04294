//! Keeps a query running: after a failure it waits, and recovers again.

use std::sync::Arc;
use std::time::Duration;

use freshetdb_dataflow::{Dataflow, Error as StreamError};
use tokio::sync::watch;

use super::execution::Execution;
use super::registry::{Query, Status};
use crate::Error;
use crate::engine::Engine;
use crate::pools::Slot;

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const WAIT_GROWTH: f64 = 1.5;

pub(super) async fn drive(
    engine: Arc<Engine>,
    query: Arc<Query>,
    mut flow: Option<Dataflow>,
    slot: Arc<Slot>,
    mut stop: watch::Receiver<bool>,
) {
    tokio::select! {
        biased;
        () = slot.admitted() => query.update(|live| live.queued = None),
        _ = stop.wait_for(|&stop| stop) => return,
    }
    let mut wait = FIRST_WAIT;
    loop {
        let step_before = query.live.borrow().progress.as_ref().map(|progress| progress.step);
        // A task of its own, so that a panic in planning suspends the query like any failure.
        let attempt = engine.runtime.spawn(Execution::run(
            Arc::clone(&engine),
            Arc::clone(&query),
            flow.take(),
            Arc::clone(&slot.pool),
            stop.clone(),
        ));
        let Err(error) = attempt.await.map_err(Error::from).flatten() else {
            return;
        };

        if query.live.borrow().progress.as_ref().map(|progress| progress.step) != step_before {
            wait = FIRST_WAIT;
        }
        let name = query.record().name.clone();
        tracing::warn!(query = name, "suspended for {wait:?}: {error}");
        let now = engine.clock.now();
        let until = now + wait.as_nanos() as i64;
        query.update(|live| {
            if live.status != Status::Stopping {
                live.status = Status::Suspended;
            }
            (live.failure, live.is_denied) =
                (Some(advise(&name, &error)), matches!(error, Error::Denied { .. }));
            (live.last_fail_at, live.suspended_until) = (Some(now), Some(until));
        });
        tokio::select! {
            _ = stop.wait_for(|&stop| stop) => return,
            () = engine.clock.sleep_until(until) => {}
        }
        query.update(|live| live.retries += 1);
        wait = wait.mul_f64(WAIT_GROWTH).min(LONGEST_WAIT);
    }
}

/// The failure, with the statement that gets past it if there is one.
fn advise(name: &str, error: &Error) -> String {
    use freshetdb_store::Error::OffsetsRemoved;
    let alter = format!("ALTER STREAMING QUERY {} SET", crate::catalog::quote(name));
    match error {
        Error::Stream(StreamError::BadInput { .. } | StreamError::BadResult { .. }) => {
            format!("{error}. To set such rows aside and go on: {alter} (ON_ERROR = QUARANTINE)")
        }
        Error::Stream(StreamError::Store(OffsetsRemoved { .. })) => {
            format!(
                "{error}. To start over without them, losing open windows: {alter} (READ_FROM = EARLIEST, FORCE = TRUE)"
            )
        }
        _ => error.to_string(),
    }
}
