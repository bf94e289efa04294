//! Resource pools: how many queries run at once, and how much CPU and memory they get.

mod cpu;
mod ddl;
mod exec;
mod memory;
mod record;
mod slots;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryPool;
use freshetdb_dataflow::Environment;
use freshetdb_store::Store;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use self::cpu::Governor;
pub(crate) use self::cpu::{MeteredScheduler, Share};
pub(crate) use self::ddl::define;
pub(crate) use self::exec::govern;
use self::record::{Classifier, Limit, PoolRecord};
pub(crate) use self::slots::Slot;
use crate::access::{Access, POOLS, Rights, Space};
use crate::sys::Columns;
use crate::{Error, Result};

/// The pool that always exists, and that everyone may use.
pub(crate) const DEFAULT: &str = "default";

pub(crate) struct Pools {
    /// By name in lower case.
    pools: RwLock<BTreeMap<String, Arc<Pool>>>,
    /// By rank.
    classifiers: RwLock<Vec<Classifier>>,
    governor: Arc<Governor>,
    memory: Arc<dyn MemoryPool>,
}

#[derive(Debug)]
pub(crate) struct Pool {
    record: RwLock<Arc<PoolRecord>>,
    slots: Mutex<slots::Slots>,
    /// A slot has come free, or the limits have changed.
    changed: Notify,
    governor: Arc<Governor>,
    /// The database's memory, and how much of it the pool's queries hold.
    memory: Arc<dyn MemoryPool>,
    reserved: AtomicUsize,
}

impl Pool {
    pub(crate) fn record(&self) -> Arc<PoolRecord> {
        Arc::clone(&self.record.read())
    }

    /// Where rights on it are granted.
    pub(crate) fn path(&self) -> String {
        format!("{POOLS}/{}", self.record().name)
    }

    /// Refuses a user who may not run queries in it.
    pub(crate) fn check_user(&self, access: &Access) -> Result<()> {
        match self.record().name == DEFAULT {
            true => Ok(()),
            false => access.require(Space::Pool, &self.path(), Rights::SELECT_ROW),
        }
    }

    /// One query's claim on the pool's CPU.
    pub(crate) fn share(&self) -> Arc<Share> {
        Share::new(Arc::clone(&self.governor), self.record().id)
    }
}

impl Pools {
    pub(crate) fn load(store: &Store, environment: &Environment, runtime: Handle) -> Result<Self> {
        let pools = Self {
            pools: RwLock::default(),
            classifiers: RwLock::new(Classifier::all(store)?),
            governor: Arc::new(Governor::new(environment.scheduler.workers(), runtime)),
            memory: Arc::clone(&environment.memory),
        };
        [PoolRecord::default_pool()]
            .into_iter()
            .chain(PoolRecord::all(store)?)
            .for_each(|record| pools.put(record));
        Ok(pools)
    }

    /// Adds a pool, or gives one new limits, which its running queries follow at once.
    fn put(&self, record: PoolRecord) {
        self.governor.set(&record);
        let (record, mut pools) = (Arc::new(record), self.pools.write());
        let pool = pools.entry(record.name.to_lowercase()).or_insert_with(|| {
            Arc::new(Pool {
                record: RwLock::new(Arc::clone(&record)),
                slots: Mutex::default(),
                changed: Notify::new(),
                governor: Arc::clone(&self.governor),
                memory: Arc::clone(&self.memory),
                reserved: AtomicUsize::new(0),
            })
        });
        *pool.record.write() = record;
        pool.changed.notify_waiters();
    }

    fn remove(&self, record: &PoolRecord) {
        self.pools.write().remove(&record.name.to_lowercase());
        self.governor.remove(record.id);
    }

    /// Whether there is any limit to keep, or any other pool to be fair to.
    pub(crate) fn are_in_use(&self) -> bool {
        self.governor.is_active()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Pool>> {
        self.pools.read().values().cloned().collect()
    }

    pub(crate) fn named(&self, name: &str) -> Option<Arc<Pool>> {
        self.pools.read().get(&name.to_lowercase()).cloned()
    }

    pub(crate) fn get(&self, name: &str) -> Result<Arc<Pool>> {
        self.named(name).ok_or_else(|| Error::NotFound {
            kind: "resource pool".into(),
            name: name.to_owned(),
            span: None,
        })
    }

    pub(crate) fn classifiers(&self) -> Vec<Classifier> {
        self.classifiers.read().clone()
    }

    /// The pool of a user's queries that name none. A classifier needs no right on its pool.
    pub(crate) fn classify(&self, access: &Access) -> Result<Arc<Pool>> {
        let fits = |classifier: &&Classifier| {
            classifier.member.as_ref().is_none_or(|member| access.roles.contains(member))
        };
        self.get(
            self.classifiers
                .read()
                .iter()
                .find(fits)
                .map_or(DEFAULT, |classifier| &classifier.pool),
        )
    }
}

/// `.sys/resource_pools`
pub(crate) fn pool_rows(access: &Access) -> Result<RecordBatch> {
    let mut pools = access.engine.pools.all();
    pools.retain(|pool| {
        pool.record().name == DEFAULT || access.may_describe(Space::Pool, &pool.path())
    });
    let columns = Columns::of(&pools).text("Name", |pool| pool.record().name.clone());
    Limit::ALL
        .into_iter()
        .fold(columns, |columns, limit| {
            columns.float(limit.column(), |pool| pool.record().limit(limit).unwrap_or(-1.0))
        })
        .count("RunningQueries", |pool| pool.slots.lock().running as u64)
        .count("QueuedQueries", |pool| pool.slots.lock().waiting.len() as u64)
        .float("CpuSeconds", |pool| pool.governor.seconds(pool.record().id))
        .count("MemoryBytes", |pool| pool.reserved.load(Ordering::Relaxed) as u64)
        .text("Owner", |pool| pool.record().owner.clone())
        .finish()
}

/// `.sys/resource_pool_classifiers`
pub(crate) fn classifier_rows(access: &Access) -> Result<RecordBatch> {
    let mut classifiers = access.engine.pools.classifiers();
    classifiers.retain(|classifier| {
        access.is_administrator
            || classifier.member.as_ref().is_none_or(|member| access.roles.contains(member))
    });
    Columns::of(&classifiers)
        .text("Name", |classifier| classifier.name.clone())
        .count("Rank", |classifier| classifier.rank)
        .text("MemberName", |classifier| classifier.member.clone())
        .text("ResourcePool", |classifier| classifier.pool.clone())
        .finish()
}
