//! What an open database keeps in memory for each table: its layout, and the order of its writers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use freshetdb_store::{Commit, PendingCommit, Table, TableId};
use parking_lot::RwLock;
use tokio::sync::{Mutex, OwnedMutexGuard, OwnedRwLockWriteGuard};

use super::Definition;
use crate::Result;
use crate::engine::Engine;
use crate::write::{Changes, Layout};

type Gate = tokio::sync::RwLock<()>;

#[derive(Default)]
struct State {
    layout: RwLock<Option<Arc<Layout>>>,
    turn: Arc<Mutex<()>>,
    /// Every write passes it on the way to its commit.
    gate: Arc<Gate>,
    is_loading_index: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Registry(RwLock<HashMap<TableId, Arc<State>>>);

/// The right to run a statement whose writes depend on rows that it does not change. No two such
/// statements run at once, or each could miss the other's rows.
pub(crate) struct Turn {
    _turn: OwnedMutexGuard<()>,
    gate: Option<OwnedRwLockWriteGuard<()>>,
}

impl Turn {
    /// Whether every other write waits.
    pub(super) fn is_alone(&self) -> bool {
        self.gate.is_some()
    }

    /// Queues changes to the turn's table.
    pub(crate) async fn submit(&self, engine: &Engine, changes: Changes) -> PendingCommit {
        if self.is_alone() {
            engine.store.commit(changes.commit)
        } else {
            changes.submit(engine).await
        }
    }
}

impl Registry {
    fn state(&self, table: TableId) -> Arc<State> {
        let known = self.0.read().get(&table).cloned();
        known.unwrap_or_else(|| Arc::clone(self.0.write().entry(table).or_default()))
    }

    pub(crate) fn forget(&self, table: TableId) {
        self.0.write().remove(&table);
    }

    pub(crate) fn layout(&self, engine: &Engine, table: &Table) -> Result<Arc<Layout>> {
        let state = self.state(table.id());
        let is_current = |layout: &Arc<Layout>| Arc::ptr_eq(&layout.stored, &table.spec().schema);
        if let Some(layout) = state.layout.read().clone().filter(is_current) {
            return Ok(layout);
        }
        let layout = Arc::new(Definition::of(table.spec())?.layout(engine, table));
        *state.layout.write() = Some(Arc::clone(&layout));
        Ok(layout)
    }

    /// A table that no statement has touched has none.
    pub(crate) fn gate(&self, table: TableId) -> Option<Arc<Gate>> {
        self.0.read().get(&table).map(|state| Arc::clone(&state.gate))
    }

    /// Waits for the table's turn. With `alone`, all other writes are done or wait until it ends.
    pub(crate) async fn turn(&self, engine: &Engine, table: TableId, alone: bool) -> Result<Turn> {
        let state = self.state(table);
        let mut turn = Turn { _turn: Arc::clone(&state.turn).lock_owned().await, gate: None };
        if alone {
            turn.gate = Some(Arc::clone(&state.gate).write_owned().await);
            // Commits take effect in order, so those that are past the gate are now visible.
            engine.store.commit(Commit::default()).await?;
        }
        Ok(turn)
    }

    /// Starts reading the table's keys into memory, unless that is under way.
    pub(super) fn load_index(&self, engine: &Engine, table: &Arc<Table>) {
        let (state, table) = (self.state(table.id()), Arc::clone(table));
        if !state.is_loading_index.swap(true, Ordering::Relaxed) {
            engine.runtime.spawn_blocking(move || {
                if let Err(error) = table.load_index() {
                    tracing::debug!(table = table.spec().name, "cannot read the keys: {error}");
                }
                state.is_loading_index.store(false, Ordering::Relaxed);
            });
        }
    }
}
