//! Opening and closing a database.

use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool, UnboundedMemoryPool};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use freshetdb_dataflow::{Environment, Exchange, LocalExchange, Scheduler, WorkerPool};
use freshetdb_store::{Clock, Storage, Store, StoreOptions, SystemClock};
use tokio::runtime::Runtime;

use crate::engine::Engine;
use crate::extensions::Extensions;
use crate::pools::MeteredScheduler;
use crate::{Error, Result, Session, access, query};

const MAX_WORKERS: usize = 1024;

/// An open database. One process owns a database at a time.
///
/// Dropping it without [`Database::close`] loses nothing: the next open replays the steps since
/// each query's last checkpoint. Sessions that outlive it get errors.
#[derive(Debug)]
pub struct Database {
    engine: Arc<Engine>,
    /// Drives the streaming queries, whatever runtime the caller has.
    runtime: Option<Runtime>,
}

impl Database {
    /// Opens or creates the database in a directory, and resumes its running queries.
    /// `memory://` gives one that keeps nothing.
    pub async fn open(location: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(location).await
    }

    /// Settings and extensions for a database that is yet to be opened.
    pub fn builder() -> DatabaseBuilder {
        DatabaseBuilder::default()
    }

    /// A new session, with settings of its own, for `root`, who may do anything.
    pub fn session(&self) -> Session {
        Session::new(Arc::clone(&self.engine), access::root())
    }

    /// A new session with the rights of `user`. The caller vouches for who that is.
    pub fn session_as(&self, user: &str) -> Result<Session> {
        Ok(Session::new(Arc::clone(&self.engine), access::log_in(&self.engine, user, None)?))
    }

    /// A new session with the rights of `user`, if that is its password. A user who has no
    /// password cannot log in this way.
    pub fn log_in(&self, user: &str, password: &str) -> Result<Session> {
        Ok(Session::new(
            Arc::clone(&self.engine),
            access::log_in(&self.engine, user, Some(password))?,
        ))
    }

    /// Checkpoints the running queries and releases the database.
    pub async fn close(self) -> Result<()> {
        let engine = Arc::clone(&self.engine);
        self.engine
            .detached(async move {
                let _ddl = engine.ddl.lock().await;
                query::halt_all(&engine).await;
                let store = engine.store.clone();
                engine.blocking(move || Ok(store.close()?)).await
            })
            .await
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
        if let Err(error) = self.engine.store.close() {
            tracing::error!("cannot close the database: {error}");
        }
        self.engine.queries.abandon();
    }
}

/// Sets up a [`Database`].
#[derive(Debug, Default)]
pub struct DatabaseBuilder {
    workers: Option<usize>,
    memory_limit: Option<usize>,
    clock: Option<Arc<dyn Clock>>,
    scheduler: Option<Arc<dyn Scheduler>>,
    exchange: Option<Arc<dyn Exchange>>,
    store_options: StoreOptions,
    extensions: Extensions,
}

impl DatabaseBuilder {
    /// The number of threads that run queries. The default is one for each core.
    pub fn with_workers(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// Limits the memory of streaming state and finite queries together. A streaming query that
    /// would pass it is suspended, and a finite one spills or fails.
    pub fn with_memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Adds a scalar function. A stored query that needs a function which is not registered is
    /// suspended, with its state intact.
    pub fn with_udf(mut self, function: ScalarUDF) -> Self {
        self.extensions.scalar_functions.push(function);
        self
    }

    /// Adds an aggregate function. Its accumulator's `state` is what checkpoints hold.
    pub fn with_udaf(mut self, function: AggregateUDF) -> Self {
        self.extensions.aggregate_functions.push(function);
        self
    }

    /// Adds a table that finite queries can read.
    pub fn with_table(mut self, name: impl Into<String>, table: Arc<dyn TableProvider>) -> Self {
        self.extensions.tables.push((name.into(), table));
        self
    }

    /// Replaces the system's clock.
    pub fn with_clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.clock = Some(clock);
        self
    }

    /// Replaces the pool of worker threads.
    pub fn with_scheduler(mut self, scheduler: Arc<dyn Scheduler>) -> Self {
        self.scheduler = Some(scheduler);
        self
    }

    /// Replaces the way in which rows move between workers.
    pub fn with_exchange(mut self, exchange: Arc<dyn Exchange>) -> Self {
        self.exchange = Some(exchange);
        self
    }

    /// Replaces the sizes at which storage flushes, merges and takes snapshots.
    pub fn with_store_options(mut self, options: StoreOptions) -> Self {
        self.store_options = options;
        self
    }

    /// See [`Database::open`].
    pub async fn open(self, location: impl AsRef<Path>) -> Result<Database> {
        let location = location.as_ref();
        let storage = match location.to_str().and_then(|text| text.split_once("://")) {
            Some(("memory", _)) => Storage::memory(),
            Some(("file", path)) => Storage::local(Path::new(path))?,
            Some((scheme, _)) => {
                return Err(Error::Runtime(format!(
                    "{scheme}:// is not supported; give a directory or memory://"
                )));
            }
            None => Storage::local(location)?,
        };
        self.open_storage(storage).await
    }

    /// Opens the database that `storage` holds.
    pub async fn open_storage(self, storage: Storage) -> Result<Database> {
        let failed =
            |error: std::io::Error| Error::Runtime(format!("cannot start threads: {error}"));
        let workers = self
            .workers
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        if !(1..=MAX_WORKERS).contains(&workers) {
            return Err(Error::Runtime(format!(
                "the number of workers must be from 1 to {MAX_WORKERS}"
            )));
        }
        let scheduler = match self.scheduler {
            Some(scheduler) => scheduler,
            None => Arc::new(WorkerPool::try_new(workers).map_err(failed)?),
        };
        let memory: Arc<dyn MemoryPool> = match self.memory_limit {
            Some(bytes) => Arc::new(GreedyMemoryPool::new(bytes)),
            None => Arc::new(UnboundedMemoryPool::default()),
        };
        let environment = Environment {
            scheduler: Arc::new(MeteredScheduler(scheduler)),
            exchange: self.exchange.unwrap_or_else(|| Arc::new(LocalExchange)),
            memory,
        };
        let clock = self.clock.unwrap_or_else(|| Arc::new(SystemClock));
        let store = Store::open(storage, Arc::clone(&clock), self.store_options)?;
        let state = self.extensions.session_state(&environment)?;

        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("freshet-driver")
            .thread_stack_size(16 << 20)
            .enable_time()
            .build()
            .map_err(failed)?;
        let engine = Engine::new(
            store,
            clock,
            environment,
            runtime.handle().clone(),
            state,
            self.extensions.tables,
        )?;
        let database = Database { engine: Arc::clone(&engine), runtime: Some(runtime) };
        database.engine.detached(async move { query::resume_all(&engine).await }).await?;
        Ok(database)
    }
}
