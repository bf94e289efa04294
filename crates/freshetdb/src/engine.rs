//! What all the sessions of a database share.

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::{SessionState, SessionStateBuilder};
use freshetdb_dataflow::Environment;
use freshetdb_store::{Clock, Store};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, oneshot};

use crate::planner::PhysicalPlanner;
use crate::pools::{Pools, Share};
use crate::query::Registry;
use crate::{Error, Result, access, catalog, nexmark, table};

pub(crate) struct Engine {
    pub store: Store,
    pub clock: Arc<dyn Clock>,
    pub environment: Environment,
    pub runtime: Handle,
    /// The state that a new session starts from.
    pub state: SessionState,
    /// The tables that the embedding program registered.
    pub providers: Vec<(String, Arc<dyn TableProvider>)>,
    pub tables: table::Registry,
    pub queries: Registry,
    pub pools: Pools,
    pub access: access::Cache,
    /// Held by each DDL statement from its checks to its commit.
    pub ddl: Mutex<()>,
}

impl Engine {
    pub(crate) fn new(
        store: Store,
        clock: Arc<dyn Clock>,
        environment: Environment,
        runtime: Handle,
        mut state: SessionState,
        providers: Vec<(String, Arc<dyn TableProvider>)>,
    ) -> Result<Arc<Self>> {
        let pools = Pools::load(&store, &environment, runtime.clone())?;
        Ok(Arc::new_cyclic(|engine| {
            state.register_catalog_list(catalog::catalog_list(engine.clone(), access::ROOT));
            nexmark::register(&mut state, engine);
            let state = SessionStateBuilder::from(state)
                .with_query_planner(Arc::new(PhysicalPlanner(engine.clone())))
                .build();
            Self {
                store,
                clock,
                environment,
                runtime,
                state,
                providers,
                tables: table::Registry::default(),
                queries: Registry::default(),
                pools,
                access: access::Cache::default(),
                ddl: Mutex::new(()),
            }
        }))
    }

    /// Runs `work` to its end even if the caller stops waiting.
    pub(crate) async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.runtime.spawn(work).await?
    }

    /// Runs `work`, which waits for storage, on a thread that may block.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let share = Share::current();
        self.runtime.spawn_blocking(move || Share::meter(share.as_ref(), work)).await?
    }

    /// Starts `work` on a worker at once.
    pub(crate) fn compute<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (sender, receiver) = oneshot::channel();
        self.environment.scheduler.spawn(Box::new(move || {
            if !sender.is_closed() {
                let _ = sender.send(work());
            }
        }));
        async { receiver.await.map_err(|_| Error::Runtime("a worker panicked".into()))? }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}

/// The engine behind a DataFusion provider or planner, which must not keep it alive.
pub(crate) fn upgrade(engine: &std::sync::Weak<Engine>) -> Result<Arc<Engine>> {
    Ok(engine.upgrade().ok_or(freshetdb_store::Error::Closed)?)
}
