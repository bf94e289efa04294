//! Immutable snapshots of topics.

mod change;
mod index;
mod piece;
mod read;
mod scan;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::change::Cut;
use self::index::PieceIndex;
pub(crate) use self::piece::{Body, Content, OpenPiece, PIECE_OVERHEAD, Piece, Stamp};
use crate::codec::Codec;
use crate::segment::Segments;
use crate::{Error, Frontier, Result, TopicId, TopicSpec};

/// The rows that one commit put in one block of one partition.
///
/// A topic's canonical order is by commit, then by the order in which the writer cut the blocks.
/// Flushes, merges and restarts change neither extents nor their order, apart from `starts_block`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The partition.
    pub partition: u32,
    /// The rows.
    pub offsets: Range<u64>,
    /// The size of the rows' values; in proportion, if the extent was clipped.
    pub bytes: u64,
    /// The sequence number of the commit.
    pub commit: u64,
    /// The time of the commit.
    pub write_time: i64,
    /// The topic's frontier just before the commit.
    pub frontier: Arc<Frontier>,
    /// A hint that a stored block starts here, so that reads split here fetch nothing twice.
    pub starts_block: bool,
}

impl Extent {
    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.offsets.end.saturating_sub(self.offsets.start)
    }
}

/// When [`Topic::extents`] stops: after the extent with which either limit is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The limit in rows.
    pub rows: u64,
    /// The limit in bytes.
    pub bytes: u64,
}

impl Budget {
    /// No limit.
    pub const UNLIMITED: Self = Self { rows: u64::MAX, bytes: u64::MAX };
}

/// The part of a topic that a catalog snapshot stores beside its pieces.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TopicHead {
    pub id: TopicId,
    /// The commit that made the topic, which tells it from an earlier one with the same id.
    pub created: u64,
    pub spec: Arc<TopicSpec>,
    /// The live extents' positions among all that the topic ever had.
    pub extents: Range<u64>,
    pub start_offsets: Arc<Vec<u64>>,
    pub end_offsets: Vec<u64>,
    pub stored_bytes: u64,
    pub frontier: Arc<Frontier>,
}

/// A topic as of one commit.
///
/// It stays readable until the store closes, whatever is flushed, removed or dropped meanwhile.
/// The files that it needs are kept for as long as it is, so do not hold one while idle.
#[derive(Clone)]
pub struct Topic {
    pub(crate) head: TopicHead,
    /// How many columns it was made with.
    pub(crate) first_columns: usize,
    pub(crate) codec: Arc<Codec>,
    pub(crate) segments: Arc<Segments>,
    /// The memory taken by the pieces that are not yet in segments.
    pub(crate) tail_bytes: u64,
    /// How many small segments follow the last large one.
    pub(crate) small_segments: usize,
    pieces: PieceIndex,
}

impl Topic {
    /// The topic's id.
    pub fn id(&self) -> TopicId {
        self.head.id
    }

    /// The topic's definition.
    pub fn spec(&self) -> &TopicSpec {
        &self.head.spec
    }

    /// How many columns it was made with.
    pub fn first_columns(&self) -> usize {
        self.first_columns
    }

    /// For each partition, the first offset that retention has not removed.
    pub fn start_offsets(&self) -> Vec<u64> {
        self.head.start_offsets.to_vec()
    }

    /// For each partition, the offset that its next row will get.
    pub fn end_offsets(&self) -> Vec<u64> {
        self.head.end_offsets.clone()
    }

    /// The sum of the sizes of the topic's extents. This is what `retention_bytes` limits.
    pub fn stored_bytes(&self) -> u64 {
        self.head.stored_bytes
    }

    /// The meet of the frontiers of the topic's producers.
    pub fn frontier(&self) -> Arc<Frontier> {
        self.head.frontier.clone()
    }

    pub(crate) fn pieces(&self) -> Vec<Arc<Piece>> {
        self.pieces.to_vec()
    }

    pub(crate) fn piece(&self, index: usize) -> Option<Arc<Piece>> {
        self.pieces.get(index)
    }

    pub(crate) fn open_piece(&self, piece: Arc<Piece>) -> Result<OpenPiece> {
        OpenPiece::new(piece, &self.segments)
    }

    /// Opens `piece` into `slot`, unless it is there already.
    fn reopen<'a>(
        &self,
        slot: &'a mut Option<OpenPiece>,
        piece: Arc<Piece>,
    ) -> Result<&'a OpenPiece> {
        let open = match slot.take() {
            Some(open) if Arc::ptr_eq(&open.piece, &piece) => open,
            _ => self.open_piece(piece)?,
        };
        Ok(slot.insert(open))
    }

    fn check_not_removed(&self, partition: u32, offset: u64) -> Result<()> {
        let start = self.head.start_offsets[partition as usize];
        if offset < start {
            return Err(Error::OffsetsRemoved {
                topic: self.spec().name.clone(),
                partition,
                missing: offset..start,
            });
        }
        Ok(())
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topic")
            .field("id", &self.id())
            .field("name", &self.spec().name)
            .field("start_offsets", &self.head.start_offsets)
            .field("end_offsets", &self.head.end_offsets)
            .finish_non_exhaustive()
    }
}
