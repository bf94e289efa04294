//! Finding extents by offset and by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Budget, Extent, Topic};
use crate::Result;

/// Where a partition's next row is. Cursors sort in canonical order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    /// The position of the piece's first extent.
    piece: u64,
    /// The extent within the piece. It is looked up only when the piece's turn comes, which saves
    /// loading footers that the budget never reaches.
    extent: Option<usize>,
    partition: u32,
    offset: u64,
}

impl Topic {
    /// The extents that follow `from`, in canonical order, until `limit` is reached. There is at
    /// least one, unless nothing follows.
    ///
    /// `from` has an offset for each partition: a missing one means 0, and `u64::MAX` skips the
    /// partition. An extent that starts before its offset is clipped to it. An offset below the
    /// partition's start gives [`Error::OffsetsRemoved`](crate::Error::OffsetsRemoved).
    pub fn extents(&self, from: &[u64], limit: Budget) -> Result<Vec<Extent>> {
        self.segments.objects.check_open()?;
        let mut cursors = BinaryHeap::new();
        for partition in 0..self.spec().partitions {
            let offset = from.get(partition as usize).copied().unwrap_or(0);
            self.check_not_removed(partition, offset)?;
            cursors.extend(self.cursor(partition, offset));
        }

        let mut extents = Vec::new();
        let (mut rows, mut bytes) = (0, 0);
        let mut current = None;
        while let Some(Reverse(mut cursor)) = cursors.pop() {
            let piece = self.pieces.holding(cursor.partition, cursor.offset);
            let open = self.reopen(&mut current, piece)?;
            let Some(index) = cursor.extent else {
                cursor.extent = Some(open.find(cursor.partition, cursor.offset)?);
                cursors.push(Reverse(cursor));
                continue;
            };
            let extent = clip(open.extent(index), cursor.offset);
            rows += extent.rows();
            bytes += extent.bytes;
            cursors.extend(self.cursor(extent.partition, extent.offsets.end));
            extents.push(extent);
            if rows >= limit.rows || bytes >= limit.bytes {
                break;
            }
        }
        Ok(extents)
    }

    /// For each partition, the first stored offset written at or after `write_time`, or its end.
    pub fn offsets_at(&self, write_time: i64) -> Result<Vec<u64>> {
        self.segments.objects.check_open()?;
        let mut offsets = self.start_offsets();
        if let Some(piece) = self.pieces.seek(write_time, &mut offsets) {
            let open = self.open_piece(piece)?;
            let live = open.extents_from(self.head.extents.start);
            for earlier in live.take_while(|extent| extent.write_time < write_time) {
                offsets[earlier.partition as usize] = earlier.offsets.end;
            }
        }
        Ok(offsets)
    }

    fn cursor(&self, partition: u32, offset: u64) -> Option<Reverse<Cursor>> {
        (offset < self.head.end_offsets[partition as usize]).then(|| {
            Reverse(Cursor {
                piece: self.pieces.holding(partition, offset).extents.start,
                extent: None,
                partition,
                offset,
            })
        })
    }
}

fn clip(mut extent: Extent, start: u64) -> Extent {
    if start > extent.offsets.start {
        let whole = extent.rows();
        extent.offsets.start = start;
        extent.bytes = (extent.bytes * extent.rows()).div_ceil(whole);
        extent.starts_block = false;
    }
    extent
}
