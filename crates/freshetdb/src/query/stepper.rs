//! Runs an executor's steps on the workers, as its topics change.

use std::sync::Arc;

use freshetdb_dataflow::{Executor, OnError, Step};
use freshetdb_store::TopicId;
use futures::FutureExt;
use tokio::sync::watch;

use crate::Result;
use crate::engine::Engine;

pub(super) struct Stepper {
    pub executor: Box<Executor>,
    inputs: Arc<[TopicId]>,
    changes: Vec<watch::Receiver<()>>,
}

impl Stepper {
    pub(super) fn new(engine: &Engine, executor: Executor) -> Self {
        let inputs: Arc<[_]> =
            executor.progress().sources.iter().map(|source| source.topic).collect();
        Self {
            executor: Box::new(executor),
            changes: inputs.iter().map(|&topic| engine.store.watch(topic)).collect(),
            inputs,
        }
    }

    /// Takes `self`, because an executor is of no use after a failure.
    pub(super) async fn step(
        mut self,
        engine: &Arc<Engine>,
        on_error: OnError,
    ) -> Result<(Self, Step)> {
        let shared = Arc::clone(engine);
        let step = engine.compute(move || {
            self.changes.iter_mut().for_each(watch::Receiver::mark_unchanged);
            let (sequence, topics) = shared.store.snapshot(&self.inputs)?;
            let step = self.executor.step(sequence, &topics, shared.clock.now(), on_error)?;
            Ok((self, step))
        });
        step.await
    }

    /// Waits until an input has changed since the last step began.
    pub(super) async fn changed(&mut self) {
        if self.changes.is_empty() {
            return std::future::pending().await;
        }
        // A closed channel means that its topic or the database has gone, which a step reports.
        let _ = futures::future::select_all(
            self.changes.iter_mut().map(|changes| changes.changed().boxed()),
        )
        .await;
    }
}
