//! Segments: immutable objects that hold blocks column by column, followed by a footer.

mod builder;
mod cache;
mod footer;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use object_store::path::Path;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

pub(crate) use self::builder::SegmentBuilder;
use self::cache::FooterCache;
pub(crate) use self::footer::{Footer, StoredBlock};
use crate::objects::Objects;
use crate::table::FileFooter;
use crate::{Error, Result};

const DIRECTORY: &str = "segments";
const TABLE_DIRECTORY: &str = "tables";

/// Names a segment or table file. Every open has a new epoch, so a name is never used twice, not even that of a
/// segment whose commit never happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SegmentId {
    epoch: u64,
    number: u64,
}

impl SegmentId {
    pub fn path(self) -> Path {
        Path::from(format!("{DIRECTORY}/{}-{}.seg", self.epoch, self.number))
    }

    pub fn table_path(self) -> Path {
        Path::from(format!("{TABLE_DIRECTORY}/{}-{}.parquet", self.epoch, self.number))
    }

    fn parse(path: &Path) -> Option<Self> {
        let (epoch, number) = path.filename()?.split_once('.')?.0.split_once('-')?;
        let id = Self { epoch: epoch.parse().ok()?, number: number.parse().ok()? };
        [id.path(), id.table_path()].contains(path).then_some(id)
    }
}

/// What it takes to read a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SegmentRef {
    pub id: SegmentId,
    pub footer: Range<u64>,
}

/// The segments and table files of one open store: their names, footers and removal.
pub(crate) struct Segments {
    pub objects: Objects,
    /// Wakes the maintenance thread.
    pub upkeep: Notify,
    epoch: AtomicU64,
    next_number: AtomicU64,
    footers: Mutex<FooterCache<Footer>>,
    pub file_footers: Mutex<FooterCache<FileFooter>>,
    garbage: Mutex<Vec<Path>>,
}

impl Segments {
    pub fn new(objects: Objects, footer_cache_bytes: u64) -> Self {
        Self {
            objects,
            upkeep: Notify::new(),
            epoch: AtomicU64::new(0),
            next_number: AtomicU64::new(0),
            footers: Mutex::new(FooterCache::new(footer_cache_bytes)),
            file_footers: Mutex::new(FooterCache::new(footer_cache_bytes)),
            garbage: Mutex::default(),
        }
    }

    /// Sets the epoch of new segments, once the log has recorded it.
    pub fn begin_epoch(&self, epoch: u64) {
        self.epoch.store(epoch, Ordering::Relaxed);
    }

    pub fn new_id(&self) -> SegmentId {
        SegmentId {
            epoch: self.epoch.load(Ordering::Relaxed),
            number: self.next_number.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub fn footer(&self, segment: &SegmentRef) -> Result<Arc<Footer>> {
        if let Some(footer) = self.footers.lock().get(segment.id) {
            return Ok(footer);
        }
        let range = std::slice::from_ref(&segment.footer);
        let stored = self.objects.get_ranges(&segment.id.path(), range)?;
        let footer = Arc::new(Footer::decode(segment.id, &stored[0])?);
        self.footers.lock().insert(segment.id, footer.clone(), footer.memory);
        Ok(footer)
    }

    /// Fetches and verifies `columns` (ascending) of a block. Neighbours share one read.
    pub fn read_columns(
        &self,
        footer: &Footer,
        block: &StoredBlock,
        columns: &[usize],
    ) -> Result<Vec<Bytes>> {
        let runs = || columns.chunk_by(|left, right| left + 1 == *right);
        let range_of = |run: &[usize]| {
            block.columns[run[0]].bytes.start..block.columns[run[run.len() - 1]].bytes.end
        };
        let ranges: Vec<_> = runs().map(range_of).collect();
        let fetched = self.objects.get_ranges(&footer.path, &ranges)?;
        let mut verified = Vec::with_capacity(columns.len());
        for (run, mut rest) in runs().zip(fetched) {
            for &column in run {
                let stored = &block.columns[column];
                let data = rest.split_to((stored.bytes.end - stored.bytes.start) as usize);
                if crc32fast::hash(&data) != stored.checksum {
                    let at = stored.bytes.start;
                    let reason = format!("column {column} at byte {at} fails its checksum");
                    return Err(Error::damaged(&footer.path, reason));
                }
                verified.push(data);
            }
        }
        Ok(verified)
    }

    /// Leaves a file that nothing refers to for maintenance to delete.
    pub fn discard(&self, path: Path) {
        if let Some(id) = SegmentId::parse(&path) {
            self.footers.lock().remove(id);
            self.file_footers.lock().remove(id);
        }
        self.garbage.lock().push(path);
        self.upkeep.notify_one();
    }

    /// Deletes the discarded segments. Those that resist are kept for the next call.
    pub fn delete_discarded(&self) -> Result<()> {
        let discarded = std::mem::take(&mut *self.garbage.lock());
        let mut outcome = Ok(());
        for path in discarded {
            if let Err(error) = self.objects.delete(&path) {
                self.garbage.lock().push(path);
                outcome = Err(error);
            }
        }
        outcome
    }

    /// Discards the segments of earlier epochs that were not live when this one began.
    pub fn discard_orphans(&self, live_at_open: &HashSet<SegmentId>) -> Result<()> {
        let epoch = self.epoch.load(Ordering::Relaxed);
        let is_orphan = |id: SegmentId| id.epoch < epoch && !live_at_open.contains(&id);
        for directory in [DIRECTORY, TABLE_DIRECTORY] {
            let stored = self.objects.list(&Path::from(directory))?.into_iter();
            self.garbage
                .lock()
                .extend(stored.filter(|path| SegmentId::parse(path).is_some_and(is_orphan)));
        }
        Ok(())
    }
}

/// Files that no commit names yet. Dropping this deletes them.
pub(crate) struct Uncommitted {
    pub segments: Arc<Segments>,
    paths: Vec<Path>,
}

impl Uncommitted {
    pub fn new(segments: Arc<Segments>) -> Self {
        Self { segments, paths: Vec::new() }
    }

    /// Names a new segment. It is tracked from now, as even a failed put may have stored it.
    pub fn add(&mut self) -> SegmentId {
        let id = self.segments.new_id();
        self.paths.push(id.path());
        id
    }

    /// [`add`](Self::add) for a table file.
    pub fn add_table_file(&mut self) -> SegmentId {
        let id = self.segments.new_id();
        self.paths.push(id.table_path());
        id
    }

    /// Lets the segments live. Call it before writing the log, whose failure may hide a success.
    pub fn keep(&mut self) {
        self.paths.clear();
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        for path in self.paths.drain(..) {
            if self.segments.objects.delete(&path).is_err() {
                self.segments.discard(path);
            }
        }
    }
}
