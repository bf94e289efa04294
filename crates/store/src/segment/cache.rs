use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Footer, SegmentId};

/// The footers used most recently, up to a size. The newest stays even if it alone is larger.
pub(super) struct FooterCache {
    capacity: u64,
    size: u64,
    tick: u64,
    footers: HashMap<SegmentId, (Arc<Footer>, u64)>,
    by_last_use: BTreeMap<u64, SegmentId>,
}

impl FooterCache {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, size: 0, tick: 0, footers: HashMap::new(), by_last_use: BTreeMap::new() }
    }

    pub fn get(&mut self, id: SegmentId) -> Option<Arc<Footer>> {
        let (footer, last_use) = self.footers.get_mut(&id)?;
        if *last_use != self.tick {
            self.tick += 1;
            self.by_last_use.remove(last_use);
            self.by_last_use.insert(self.tick, id);
            *last_use = self.tick;
        }
        Some(footer.clone())
    }

    pub fn insert(&mut self, id: SegmentId, footer: Arc<Footer>) {
        self.remove(id);
        while self.size + footer.memory > self.capacity
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.remove(oldest);
        }
        self.tick += 1;
        self.size += footer.memory;
        self.by_last_use.insert(self.tick, id);
        self.footers.insert(id, (footer, self.tick));
    }

    pub fn remove(&mut self, id: SegmentId) {
        if let Some((footer, last_use)) = self.footers.remove(&id) {
            self.size -= footer.memory;
            self.by_last_use.remove(&last_use);
        }
    }
}
