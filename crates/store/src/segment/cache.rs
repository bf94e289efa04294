use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::SegmentId;

/// The footers used most recently, up to a size. The newest stays even if it alone is larger.
pub(crate) struct FooterCache<F> {
    capacity: u64,
    size: u64,
    tick: u64,
    /// Each with its size and its last use.
    footers: HashMap<SegmentId, (Arc<F>, u64, u64)>,
    by_last_use: BTreeMap<u64, SegmentId>,
}

impl<F> FooterCache<F> {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, size: 0, tick: 0, footers: HashMap::new(), by_last_use: BTreeMap::new() }
    }

    pub fn get(&mut self, id: SegmentId) -> Option<Arc<F>> {
        let (footer, _, last_use) = self.footers.get_mut(&id)?;
        if *last_use != self.tick {
            self.tick += 1;
            self.by_last_use.remove(last_use);
            self.by_last_use.insert(self.tick, id);
            *last_use = self.tick;
        }
        Some(footer.clone())
    }

    pub fn insert(&mut self, id: SegmentId, footer: Arc<F>, memory: u64) {
        self.remove(id);
        while self.size + memory > self.capacity
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.remove(oldest);
        }
        self.tick += 1;
        self.size += memory;
        self.by_last_use.insert(self.tick, id);
        self.footers.insert(id, (footer, memory, self.tick));
    }

    pub fn remove(&mut self, id: SegmentId) {
        if let Some((_, memory, last_use)) = self.footers.remove(&id) {
            self.size -= memory;
            self.by_last_use.remove(&last_use);
        }
    }
}
