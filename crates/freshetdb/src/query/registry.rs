//! The streaming queries of an open database, and how each is doing.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use freshetdb_dataflow::{Counters, Progress, TimeStatus};
use freshetdb_sql::{Name, ObjectKind};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;

use super::QueryRecord;
use crate::access::{Access, Space};
use crate::engine::Engine;
use crate::pools::Slot;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Status {
    #[default]
    Creating,
    Created,
    Starting,
    Running,
    Suspended,
    Stopping,
    Stopped,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// A query as of its last commit.
#[derive(Debug, Clone, Default)]
pub(crate) struct Live {
    pub status: Status,
    /// `None` until it is first started.
    pub progress: Option<Progress>,
    /// Every commit up to this one has passed through into the outputs.
    pub through: u64,
    /// The time by the clock at which it has more to do without any input.
    pub next_wake: Option<i64>,
    pub state_bytes: u64,
    pub time: TimeStatus,
    pub plan: Option<Arc<str>>,
    /// The dataflow that last ran, with what it has measured.
    pub flow: Option<Arc<freshetdb_dataflow::Dataflow>>,
    pub last_checkpoint_at: Option<i64>,
    pub checkpoint_failure: Option<String>,
    /// Why it is suspended.
    pub failure: Option<String>,
    /// Whether that is for want of a right, which tells nothing about rows.
    pub is_denied: bool,
    /// Why it waits to start.
    pub queued: Option<String>,
    pub retries: u64,
    pub last_fail_at: Option<i64>,
    pub suspended_until: Option<i64>,
    /// The counts when `WAIT FOR` last reported them.
    pub reported: Counters,
}

impl Live {
    pub(crate) fn counters(&self) -> Counters {
        self.progress.as_ref().map(|progress| progress.counters).unwrap_or_default()
    }

    /// The rows that are stored but not yet read.
    pub(crate) fn lag(&self, engine: &Engine) -> Option<u64> {
        let lag = |source: &freshetdb_dataflow::SourceProgress| {
            let ends = engine.store.topic(source.topic)?.end_offsets();
            Some(ends.iter().sum::<u64>().saturating_sub(source.offsets.iter().sum()))
        };
        self.progress.as_ref()?.sources.iter().map(lag).sum()
    }
}

/// The task that runs a query, and the means to end it.
#[derive(Debug)]
pub(super) struct Driver {
    pub stop: watch::Sender<bool>,
    pub task: JoinHandle<()>,
}

#[derive(Debug)]
pub(crate) struct Query {
    record: RwLock<Arc<QueryRecord>>,
    pub(super) live: watch::Sender<Live>,
    /// Asks the driver to look at its inputs although none has changed.
    pub(super) poke: Notify,
    pub(super) driver: Mutex<Option<Driver>>,
    /// Its place in its pool, which it keeps for as long as it is to run there.
    pub(super) slot: Mutex<Option<Arc<Slot>>>,
}

impl Query {
    pub(crate) fn record(&self) -> Arc<QueryRecord> {
        Arc::clone(&self.record.read())
    }

    pub(super) fn set_record(&self, record: QueryRecord) {
        *self.record.write() = Arc::new(record);
    }

    pub(crate) fn live(&self) -> Live {
        self.live.borrow().clone()
    }

    /// How it is doing, without what comes from rows that the user may not read.
    pub(crate) fn live_for(&self, access: &Access) -> Live {
        let mut live = self.live();
        if !self.record().shows_rows_to(access) {
            let hidden = "the cause is shown only to users who may read all its inputs";
            live.failure
                .iter_mut()
                .filter(|_| !live.is_denied)
                .for_each(|failure| hidden.clone_into(failure));
            live.progress.iter_mut().for_each(|progress| progress.watermark = i64::MIN);
            live.time = TimeStatus::default();
        }
        live
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Live)) {
        self.live.send_modify(change);
    }

    /// Waits until the query is past `STARTING`, or waits for a slot.
    pub(crate) async fn started(&self) {
        let _ = self
            .live
            .subscribe()
            .wait_for(|live| live.status != Status::Starting || live.queued.is_some())
            .await;
    }
}

/// By name in lower case.
#[derive(Debug, Default)]
pub(crate) struct Registry(RwLock<BTreeMap<String, Arc<Query>>>);

impl Registry {
    pub(crate) fn all(&self) -> Vec<Arc<Query>> {
        self.0.read().values().cloned().collect()
    }

    pub(crate) fn named(&self, name: &str) -> Option<Arc<Query>> {
        self.0.read().get(&name.to_lowercase()).cloned()
    }

    pub(super) fn get(&self, name: &Name) -> Result<Arc<Query>> {
        self.named(&name.text).ok_or_else(|| Error::not_found(ObjectKind::StreamingQuery, name))
    }

    pub(super) fn add(&self, record: QueryRecord, live: Live) -> Arc<Query> {
        let key = record.name.to_lowercase();
        let query = Arc::new(Query {
            record: RwLock::new(Arc::new(record)),
            live: watch::Sender::new(live),
            poke: Notify::new(),
            driver: Mutex::new(None),
            slot: Mutex::new(None),
        });
        self.0.write().insert(key, Arc::clone(&query));
        query
    }

    pub(super) fn remove(&self, name: &str) {
        self.0.write().remove(&name.to_lowercase());
    }

    /// Tells all who wait for a query that the database has gone.
    pub(crate) fn abandon(&self) {
        self.all().iter().for_each(|query| query.update(|live| live.status = Status::Stopped));
    }

    /// The other queries that feed what `record` reads, directly or not, each after those that feed it.
    pub(super) fn upstream_of(&self, record: &QueryRecord) -> Vec<Arc<Query>> {
        let (mut others, mut found) = (self.all(), Vec::new());
        others.retain(|query| query.record().id != record.id);
        collect_upstream(&mut others, &record.reads(), &mut found);
        found
    }
}

/// The queries that the user may describe.
pub(crate) fn visible(access: &Access) -> Vec<Arc<Query>> {
    let mut queries = access.engine.queries.all();
    queries.retain(|query| access.may_describe(Space::Query, &query.record().name));
    queries
}

fn collect_upstream(unvisited: &mut Vec<Arc<Query>>, ids: &[u64], found: &mut Vec<Arc<Query>>) {
    while let Some(index) =
        unvisited.iter().position(|query| query.record().outputs.iter().any(|id| ids.contains(id)))
    {
        let query = unvisited.remove(index);
        collect_upstream(unvisited, &query.record().reads(), found);
        found.push(query);
    }
}
