//! Ctrl-C and SIGTERM.

use std::io;

use futures::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::Stop;

/// A signal that arrives while nothing is waiting is kept for the next wait.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// Runs `work`, or drops it at the first signal.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            _ = self.terminate.recv() => Err(Stop::Terminated),
            _ = self.interrupt.recv() => Err(Stop::Interrupted),
            value = work => Ok(value),
        }
    }

    /// Runs `work`, or drops it at SIGTERM. Any Ctrl-C up to its end is forgotten.
    pub async fn unless_terminated<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let outcome = tokio::select! {
            _ = self.terminate.recv() => Err(Stop::Terminated),
            value = work => Ok(value),
        };
        self.interrupt.recv().now_or_never();
        outcome
    }
}
