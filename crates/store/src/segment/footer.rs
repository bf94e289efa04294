use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::SegmentId;
use crate::envelope::{self, Kind};
use crate::topic::Stamp;
use crate::{Error, Frontier, Result};

/// A footer as it is stored. It has no offsets, because a writer does not know them yet.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredFooter {
    pub id: SegmentId,
    pub blocks: Vec<StoredBlock>,
    /// In canonical order, which within a block is also the order of its rows.
    pub extents: Vec<StoredExtent>,
    pub frontiers: Vec<Arc<Frontier>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredBlock {
    pub partition: u32,
    /// The topic's columns, then the lag if the block has one.
    pub columns: Vec<StoredColumn>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredColumn {
    pub bytes: Range<u64>,
    pub checksum: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredExtent {
    pub block: u32,
    pub rows: u32,
    pub bytes: u64,
    /// Absent in a segment that was written before its commit.
    pub stamp: Option<StoredStamp>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct StoredStamp {
    pub commit: u64,
    pub write_time: i64,
    pub frontier: u32,
}

/// An extent with its place worked out.
pub(crate) struct FooterExtent {
    pub partition: u32,
    /// Counted from the partition's first row in this segment.
    pub rows: Range<u64>,
    pub bytes: u64,
    pub block: usize,
    pub first_row_in_block: usize,
    stamp: Option<StoredStamp>,
}

/// A footer ready for look-ups.
pub(crate) struct Footer {
    pub path: Path,
    pub blocks: Vec<StoredBlock>,
    pub extents: Vec<FooterExtent>,
    /// Roughly the memory that it takes.
    pub memory: u64,
    frontiers: Vec<Arc<Frontier>>,
    by_partition: BTreeMap<u32, Vec<u32>>,
}

impl Footer {
    pub(super) fn decode(id: SegmentId, data: &Bytes) -> Result<Self> {
        let path = id.path();
        let stored: StoredFooter = envelope::open_value(Kind::Footer, &path, data)?;
        if stored.id != id {
            return Err(Error::damaged(&path, "it is another segment"));
        }
        let mut by_partition = BTreeMap::<_, Vec<u32>>::new();
        let mut rows_in_block = vec![0; stored.blocks.len()];
        let mut extents = Vec::<FooterExtent>::with_capacity(stored.extents.len());
        for extent in stored.extents {
            let block = extent.block as usize;
            let partition = stored.blocks[block].partition;
            let earlier = by_partition.entry(partition).or_default();
            let start = (earlier.last()).map_or(0, |&last| extents[last as usize].rows.end);
            earlier.push(extents.len() as u32);
            extents.push(FooterExtent {
                partition,
                rows: start..start + u64::from(extent.rows),
                bytes: extent.bytes,
                block,
                first_row_in_block: rows_in_block[block],
                stamp: extent.stamp,
            });
            rows_in_block[block] += extent.rows as usize;
        }
        let columns: usize = stored.blocks.iter().map(|block| block.columns.len()).sum();
        let memory = size_of_val(extents.as_slice())
            + columns * size_of::<StoredColumn>()
            + stored.blocks.len() * 128
            + (stored.frontiers.len() + 1) * 512;
        Ok(Self {
            path,
            blocks: stored.blocks,
            extents,
            memory: memory as u64,
            frontiers: stored.frontiers,
            by_partition,
        })
    }

    /// The index of the extent that holds the `row`th of this segment's rows of `partition`.
    pub fn find(&self, partition: u32, row: u64) -> Result<usize> {
        let candidates = self.by_partition.get(&partition);
        let found = candidates.and_then(|candidates| {
            let ends_before = |&index: &u32| self.extents[index as usize].rows.end <= row;
            candidates.get(candidates.partition_point(ends_before))
        });
        let found = found.ok_or_else(|| Error::damaged(&self.path, "it lacks committed rows"))?;
        Ok(*found as usize)
    }

    pub fn stamp(&self, extent: &FooterExtent) -> Option<Stamp> {
        extent.stamp.map(|stamp| Stamp {
            commit: stamp.commit,
            write_time: stamp.write_time,
            frontier: self.frontiers[stamp.frontier as usize].clone(),
        })
    }
}
