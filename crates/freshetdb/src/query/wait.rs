//! `WAIT FOR STREAMING QUERY`.

use std::sync::Arc;
use std::time::Duration;

use freshetdb_sql::Name;

use super::registry::{Live, Query, Status};
use crate::access::{Access, Space};
use crate::{Error, ProgressUnit, Result, Session};

pub(crate) async fn wait_for(
    session: &Session,
    name: &Name,
    timeout: Option<Duration>,
) -> Result<()> {
    let engine = &session.engine;
    let query = engine.queries.get(name)?;
    let mut chain = engine.queries.upstream_of(&query.record());
    chain.push(Arc::clone(&query));

    // Each query in turn takes in all that is committed, which by then includes its feeders' output.
    let catch_up = async {
        for query in &chain {
            catch_up(session, name, query, engine.store.sequence()).await?;
        }
        Ok::<_, Error>(())
    };
    let limit = timeout.unwrap_or(Duration::MAX);
    let (clock, deadline) = (
        Arc::clone(&engine.clock),
        engine.clock.now().saturating_add(limit.as_nanos().min(i64::MAX as u128) as i64),
    );
    let expired = async {
        if timeout.is_some() {
            clock.sleep_until(deadline).await
        } else {
            std::future::pending().await
        }
    };
    tokio::select! {
        biased;
        outcome = catch_up => outcome?,
        () = expired => return Err(Error::Timeout { query: query.record().name.clone(), timeout: limit }),
    }
    let access = session.access()?;
    chain.retain(|query| access.may_describe(Space::Query, &query.record().name));
    chain.iter().for_each(|query| report(session, &access, query));
    Ok(())
}

async fn catch_up(
    session: &Session,
    waited_for: &Name,
    query: &Query,
    sequence: u64,
) -> Result<()> {
    let mut changes = query.live.subscribe();
    let (start, access) = (query.live(), session.access()?);
    let backlog = start.lag(&session.engine);
    let now = session.engine.clock.now();
    query.poke.notify_one();
    loop {
        let live = changes.borrow_and_update().clone();
        if let Some(cause) = halted(&live).and_then(|_| halted(&query.live_for(&access))) {
            let name = query.record().name.clone();
            return Err(match access.may_describe(Space::Query, &name) {
                true => Error::NotRunning { query: name, cause },
                false => Error::NotRunning {
                    query: waited_for.text.clone(),
                    cause: "is fed by a query that is not running".to_owned(),
                },
            });
        }
        // What was due is no longer so if the clock has since gone back.
        let is_timely =
            live.next_wake.is_none_or(|time| time > now.min(session.engine.clock.now()));
        if live.status == Status::Running && live.through >= sequence && is_timely {
            return Ok(());
        }
        let done = live.counters().input_rows - start.counters().input_rows;
        session.reporter.progress(
            done,
            backlog.map(|backlog| backlog.max(done)),
            ProgressUnit::Rows,
        );
        // The query holds the sender, so this cannot fail.
        let _ = changes.changed().await;
    }
}

/// Why the query will not catch up by itself. `STOPPING` may be part of a restart.
fn halted(live: &Live) -> Option<String> {
    match live.status {
        Status::Suspended => {
            Some(format!("is suspended: {}", live.failure.as_deref().unwrap_or_default()))
        }
        Status::Starting => live.queued.clone(),
        Status::Stopped => Some("is stopped".to_owned()),
        Status::Created => Some("has not been started".to_owned()),
        Status::Creating | Status::Running | Status::Stopping => None,
    }
}

/// Tells of rows that are not in the output: rejected since the last report, or still waiting.
fn report(session: &Session, access: &Access, query: &Query) {
    let (name, live) = (query.record().name.clone(), query.live_for(access));
    let counters = live.counters();
    query.update(|live| live.reported = counters);
    let notice =
        |message: &str| session.reporter.notice(format!("streaming query `{name}`: {message}"));
    for (now, before, what) in [
        (counters.late_rows, live.reported.late_rows, "late"),
        (counters.rejected_rows, live.reported.rejected_rows, "quarantined"),
    ] {
        if now > before {
            notice(&format!("{} row(s) were {what}; see `.sys/rejected_rows`", now - before));
        }
    }
    live.time.warnings.iter().chain(&live.time.open_windows).for_each(|message| notice(message));
}
