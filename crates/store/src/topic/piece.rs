//! A topic is a list of pieces, each a run of consecutive extents: one block that still lives in
//! the log, or one segment.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::envelope::Payload;
use crate::segment::{Footer, SegmentRef, Segments};
use crate::{Extent, Frontier, Result};

/// The memory that a piece takes besides its data.
pub(crate) const PIECE_OVERHEAD: u64 = 256;

/// What a commit gives each of its extents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub commit: u64,
    pub write_time: i64,
    pub frontier: Arc<Frontier>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Inline {
        has_lag: bool,
        data: Payload,
    },
    Segment(SegmentRef),
    /// One of the others, written after columns were added to the topic.
    Widened {
        columns: usize,
        body: Box<Body>,
    },
}

impl Body {
    /// The memory that this takes in a tail.
    pub fn tail_bytes(&self) -> u64 {
        match self {
            Self::Inline { data, .. } => data.0.len() as u64 + PIECE_OVERHEAD,
            Self::Segment(_) => 0,
            Self::Widened { body, .. } => body.tail_bytes(),
        }
    }

    /// The body that holds the rows, and its width unless that is the topic's first.
    pub fn plain(&self) -> (&Self, Option<usize>) {
        match self {
            Self::Widened { columns, body } => (body, Some(*columns)),
            plain => (plain, None),
        }
    }
}

/// A piece before it has a place in a topic.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Content {
    pub extents: u64,
    pub bytes: u64,
    /// The row count of each partition that has rows here, by ascending partition.
    pub rows: Vec<(u32, u64)>,
    pub body: Body,
}

impl Content {
    /// Notes that the rows have `columns`, in a topic that was made with `first_columns`.
    pub fn of_width(self, columns: usize, first_columns: usize) -> Self {
        if columns == first_columns {
            return self;
        }
        Self { body: Body::Widened { columns, body: Box::new(self.body) }, ..self }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Piece {
    /// Its extents' positions among all that the topic ever had.
    pub extents: Range<u64>,
    pub bytes: u64,
    /// The offsets of each partition that has rows here, by ascending partition.
    pub spans: Vec<(u32, Range<u64>)>,
    /// That of the last extent, and of all of them unless the footer has their own.
    pub stamp: Stamp,
    pub body: Body,
    #[serde(skip)]
    retired: OnceLock<Arc<Segments>>,
}

impl Piece {
    /// Places `content`, with each partition's rows starting at `start_of` it.
    pub fn new(
        content: Content,
        first_extent: u64,
        stamp: Stamp,
        start_of: impl Fn(u32) -> u64,
    ) -> Self {
        let place = |(partition, rows)| {
            let start = start_of(partition);
            (partition, start..start + rows)
        };
        Self {
            extents: first_extent..first_extent + content.extents,
            bytes: content.bytes,
            spans: content.rows.into_iter().map(place).collect(),
            stamp,
            body: content.body,
            retired: OnceLock::new(),
        }
    }

    pub fn segment(&self) -> Option<&SegmentRef> {
        if let (Body::Segment(segment), _) = self.body.plain() { Some(segment) } else { None }
    }

    pub fn extent_count(&self) -> u64 {
        self.extents.end - self.extents.start
    }

    /// Whether this is a segment worth merging with its neighbours.
    pub fn is_small_segment(&self) -> bool {
        self.segment().is_some() && self.bytes < 1 << 20 && self.extent_count() < 4096
    }

    /// Has the segment deleted once the last snapshot that holds this piece is gone.
    pub fn retire(&self, segments: &Arc<Segments>) {
        self.retired.get_or_init(|| segments.clone());
    }

    fn start_of(&self, partition: u32) -> u64 {
        let index = self.spans.partition_point(|(other, _)| *other < partition);
        self.spans[index].1.start
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if let (Some(segments), Some(segment)) = (self.retired.get(), self.segment()) {
            segments.discard(segment.id.path());
        }
    }
}

/// A piece together with its footer, if it has one.
#[derive(Clone)]
pub(crate) struct OpenPiece {
    pub piece: Arc<Piece>,
    pub footer: Option<Arc<Footer>>,
}

/// Where a row lies within a piece.
pub(super) struct RowLocation {
    pub block: usize,
    pub row_in_block: usize,
    /// The offset at which the row's extent ends.
    pub extent_end: u64,
}

impl OpenPiece {
    pub fn new(piece: Arc<Piece>, segments: &Segments) -> Result<Self> {
        let footer = piece.segment().map(|segment| segments.footer(segment));
        Ok(Self { footer: footer.transpose()?, piece })
    }

    /// The index of the extent that holds an offset, which must be in this piece.
    pub fn find(&self, partition: u32, offset: u64) -> Result<usize> {
        match &self.footer {
            Some(footer) => footer.find(partition, offset - self.piece.start_of(partition)),
            None => Ok(0),
        }
    }

    pub(super) fn locate(&self, partition: u32, offset: u64) -> Result<RowLocation> {
        let start = self.piece.start_of(partition);
        let row = offset - start;
        let Some(footer) = &self.footer else {
            return Ok(RowLocation {
                block: 0,
                row_in_block: row as usize,
                extent_end: self.piece.spans[0].1.end,
            });
        };
        let extent = &footer.extents[footer.find(partition, row)?];
        Ok(RowLocation {
            block: extent.block,
            row_in_block: extent.first_row_in_block + (row - extent.rows.start) as usize,
            extent_end: start + extent.rows.end,
        })
    }

    pub fn extent(&self, index: usize) -> Extent {
        let piece = &self.piece;
        let build = |partition, offsets, bytes, stamp: Option<Stamp>, starts_block| {
            let stamp = stamp.unwrap_or_else(|| piece.stamp.clone());
            Extent {
                partition,
                offsets,
                bytes,
                commit: stamp.commit,
                write_time: stamp.write_time,
                frontier: stamp.frontier,
                starts_block,
            }
        };
        let Some(footer) = &self.footer else {
            let (partition, offsets) = piece.spans[0].clone();
            return build(partition, offsets, piece.bytes, None, true);
        };
        let extent = &footer.extents[index];
        let start = piece.start_of(extent.partition);
        build(
            extent.partition,
            start + extent.rows.start..start + extent.rows.end,
            extent.bytes,
            footer.stamp(extent),
            extent.first_row_in_block == 0,
        )
    }

    /// The extents from the topic's `first`th on.
    pub fn extents_from(&self, first: u64) -> impl Iterator<Item = Extent> {
        let skipped = first.saturating_sub(self.piece.extents.start);
        (skipped..self.piece.extent_count()).map(|index| self.extent(index as usize))
    }
}
