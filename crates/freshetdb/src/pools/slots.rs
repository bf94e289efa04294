//! A pool's limit on queries at once, and the queue for it.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::{Limit, Pool};
use crate::{Error, Result};

/// How often a query that waits for the load to fall looks at it again.
const LOAD_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct Slots {
    pub running: usize,
    /// Tickets, in the order of arrival.
    pub waiting: VecDeque<u64>,
    issued: u64,
}

/// A place in a pool, or in its queue. Dropping it gives that up.
#[derive(Debug)]
pub(crate) struct Slot {
    pub pool: Arc<Pool>,
    ticket: u64,
}

impl Pool {
    /// Takes a place, unless the pool's queue is full or it runs nothing.
    pub(crate) fn enter(self: &Arc<Self>) -> Result<Slot> {
        let (slot, record) = (self.enter_anyway(), self.record());
        let refuse = |code, reason| Err(Error::Pool { code, pool: record.name.clone(), reason });
        let closed = [Limit::Concurrency, Limit::TotalCpu, Limit::QueryCpu]
            .into_iter()
            .find(|limit| record.limit(*limit) == Some(0.0));
        match (closed, record.limit(Limit::Queue)) {
            (Some(limit), _) => refuse(
                "PRECONDITION_FAILED",
                format!("runs no queries, as its {} is 0", limit.key()),
            ),
            (_, Some(size))
                if slot.obstacle().is_some() && self.slots.lock().waiting.len() as f64 > size =>
            {
                refuse("OVERLOADED", format!("is busy, and its queue_size of {size} is used up"))
            }
            _ => Ok(slot),
        }
    }

    /// Joins the queue whatever its length, as a query does that was accepted before.
    pub(crate) fn enter_anyway(self: &Arc<Self>) -> Slot {
        let mut slots = self.slots.lock();
        slots.issued += 1;
        let ticket = slots.issued;
        slots.waiting.push_back(ticket);
        Slot { pool: Arc::clone(self), ticket }
    }
}

impl Slot {
    /// Why its query may not run yet. If nothing is in the way, it is admitted.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let (record, mut slots) = (self.pool.record(), self.pool.slots.lock());
        let place = slots.waiting.iter().position(|ticket| *ticket == self.ticket)?;
        let limit = record
            .limit(Limit::Concurrency)
            .filter(|limit| (slots.running + place) as f64 >= *limit);
        let threshold = record
            .limit(Limit::LoadThreshold)
            .filter(|percent| self.pool.governor.load_percent() > *percent);
        let reason = match (limit, threshold) {
            (Some(limit), _) => format!("whose concurrent_query_limit is {limit}"),
            (_, Some(percent)) => {
                format!("as the CPU load is above its database_load_cpu_threshold of {percent}")
            }
            _ => {
                slots.waiting.remove(place);
                slots.running += 1;
                return None;
            }
        };
        Some(format!("waits for a slot in resource pool `{}`, {reason}", record.name))
    }

    pub(crate) async fn admitted(&self) {
        loop {
            let mut changed = pin!(self.pool.changed.notified());
            changed.as_mut().enable();
            if self.obstacle().is_none() {
                return;
            }
            match self.pool.record().limit(Limit::LoadThreshold) {
                Some(_) => drop(
                    futures::future::select(changed, self.pool.governor.sleep(LOAD_INTERVAL)).await,
                ),
                None => changed.await,
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut slots = self.pool.slots.lock();
        match slots.waiting.iter().position(|ticket| *ticket == self.ticket) {
            Some(place) => slots.waiting.remove(place).map(drop).unwrap_or_default(),
            None => slots.running -= 1,
        }
        drop(slots);
        self.pool.changed.notify_waiters();
    }
}
