use std::collections::BTreeMap;

use bytes::Bytes;

use super::footer::{StoredBlock, StoredColumn, StoredExtent, StoredFooter, StoredStamp};
use super::{SegmentId, SegmentRef};
use crate::codec::Codec;
use crate::envelope::{self, Kind};
use crate::topic::{Body, Content};
use crate::{Extent, Result, Rows};

/// Lays out one segment in memory, sharing the buffers of the rows that it is given.
pub(crate) struct SegmentBuilder {
    footer: StoredFooter,
    parts: Vec<Bytes>,
    len: u64,
}

impl SegmentBuilder {
    pub fn new(id: SegmentId) -> Self {
        Self {
            footer: StoredFooter {
                id,
                blocks: Vec::new(),
                extents: Vec::new(),
                frontiers: Vec::new(),
            },
            parts: Vec::new(),
            len: 0,
        }
    }

    /// The bytes so far.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Adds a block and returns its index.
    pub fn add_block(&mut self, codec: &Codec, partition: u32, rows: &Rows) -> Result<u32> {
        let mut columns = Vec::new();
        for (index, column) in rows.stored_columns().into_iter().enumerate() {
            let parts = codec.column(index)?.encode(&[column])?;
            let start = self.len;
            self.len += envelope::total_len(&parts);
            columns.push(StoredColumn {
                bytes: start..self.len,
                checksum: envelope::checksum(&parts),
            });
            self.parts.extend(parts);
        }
        self.footer.blocks.push(StoredBlock { partition, columns });
        Ok(self.footer.blocks.len() as u32 - 1)
    }

    /// Makes all of `block` the next extent, of a commit that is yet to come.
    pub fn add_new_extent(&mut self, block: u32, rows: usize, bytes: u64) {
        self.footer.extents.push(StoredExtent { block, rows: rows as u32, bytes, stamp: None });
    }

    /// Makes the next rows of `block` the next extent, just as it was committed.
    pub fn add_committed_extent(&mut self, block: u32, extent: &Extent) {
        let frontiers = &mut self.footer.frontiers;
        if frontiers.last() != Some(&extent.frontier) {
            frontiers.push(extent.frontier.clone());
        }
        self.footer.extents.push(StoredExtent {
            block,
            rows: extent.rows() as u32,
            bytes: extent.bytes,
            stamp: Some(StoredStamp {
                commit: extent.commit,
                write_time: extent.write_time,
                frontier: frontiers.len() as u32 - 1,
            }),
        });
    }

    /// The segment's name and bytes, and what the catalog keeps of it.
    pub fn finish(mut self) -> Result<(SegmentId, Vec<Bytes>, Content)> {
        let StoredFooter { id, extents, .. } = &self.footer;
        let mut rows = BTreeMap::new();
        for extent in extents {
            let partition = self.footer.blocks[extent.block as usize].partition;
            *rows.entry(partition).or_default() += u64::from(extent.rows);
        }
        let footer = envelope::seal_value(Kind::Footer, &self.footer)?;
        let content = Content {
            extents: extents.len() as u64,
            bytes: extents.iter().map(|extent| extent.bytes).sum(),
            rows: rows.into_iter().collect(),
            body: Body::Segment(SegmentRef {
                id: *id,
                footer: self.len..self.len + envelope::total_len(&footer),
            }),
        };
        self.parts.extend(footer);
        Ok((*id, self.parts, content))
    }
}
