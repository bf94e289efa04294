/// Sizes and switches of a [`Store`](crate::Store). None of them affects a stored format, so they
/// may differ from one open to the next.
#[derive(Clone, Debug)]
pub struct StoreOptions {
    /// A writer's rows go into the log up to this size, and into segments above it.
    pub inline_bytes: u64,
    /// A writer starts a new segment after this many bytes.
    pub segment_bytes: u64,
    /// A topic's tail becomes a segment once it takes this much memory.
    pub flush_bytes: u64,
    /// The memory for all tails and all rows on their way to the log. At half of it every tail is
    /// flushed. Beyond it writers write segments themselves, which slows them to the disk's pace.
    pub max_tail_bytes: u64,
    /// The catalog is snapshotted after this much log, counting 1 KiB extra for each commit.
    pub snapshot_log_bytes: u64,
    /// The memory for decoded segment footers.
    pub footer_cache_bytes: u64,
    /// Whether a thread does the upkeep. Without it only [`maintain`](crate::Store::maintain) does.
    pub background_maintenance: bool,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            inline_bytes: 256 << 10,
            segment_bytes: 16 << 20,
            flush_bytes: 4 << 20,
            max_tail_bytes: 64 << 20,
            snapshot_log_bytes: 32 << 20,
            footer_cache_bytes: 32 << 20,
            background_maintenance: true,
        }
    }
}
