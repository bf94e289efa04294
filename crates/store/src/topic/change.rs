//! How one snapshot of a topic becomes the next. Only the catalog calls these.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Content, Piece, PieceIndex, Stamp, Topic, TopicHead};
use crate::codec::Codec;
use crate::segment::Segments;
use crate::{TopicId, TopicSpec};

/// A new start for a topic, at a boundary between extents.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cut {
    pub first_extent: u64,
    pub start_offsets: Vec<u64>,
    pub removed_bytes: u64,
}

impl Topic {
    pub(crate) fn create(
        id: TopicId,
        created: u64,
        spec: Arc<TopicSpec>,
        segments: Arc<Segments>,
    ) -> Self {
        let zeros = vec![0; spec.partitions as usize];
        let head = TopicHead {
            id,
            created,
            spec,
            extents: 0..0,
            start_offsets: Arc::new(zeros.clone()),
            end_offsets: zeros,
            stored_bytes: 0,
            frontier: Arc::default(),
        };
        Self::restore(head, Vec::new(), segments)
    }

    pub(crate) fn restore(
        head: TopicHead,
        pieces: Vec<Arc<Piece>>,
        segments: Arc<Segments>,
    ) -> Self {
        let mut topic = Self {
            codec: Arc::new(Codec::new(&head.spec.schema)),
            first_columns: head.spec.schema.fields().len(),
            head,
            segments,
            tail_bytes: 0,
            small_segments: 0,
            pieces: PieceIndex::default(),
        };
        topic.set_pieces(pieces);
        topic
    }

    pub(crate) fn alter(&mut self, spec: Arc<TopicSpec>) {
        let partitions = spec.partitions as usize;
        Arc::make_mut(&mut self.head.start_offsets).resize(partitions, 0);
        self.head.end_offsets.resize(partitions, 0);
        self.codec = Arc::new(Codec::new(&spec.schema));
        self.head.spec = spec;
    }

    /// Adds `content` at the end, and returns the offsets that it got.
    pub(crate) fn append(&mut self, content: Content, stamp: Stamp) -> Vec<(u32, Range<u64>)> {
        let head = &mut self.head;
        let piece = Piece::new(content, head.extents.end, stamp, |partition| {
            head.end_offsets[partition as usize]
        });
        for (partition, offsets) in &piece.spans {
            head.end_offsets[*partition as usize] = offsets.end;
        }
        head.extents.end = piece.extents.end;
        head.stored_bytes += piece.bytes;
        let spans = piece.spans.clone();
        self.push(Arc::new(piece));
        spans
    }

    /// Puts `piece` in the place of the pieces that hold the same extents.
    pub(crate) fn replace(&mut self, piece: Piece) {
        let mut pieces = self.pieces();
        let up_to = |extent: u64| pieces.partition_point(|old| old.extents.end <= extent);
        let replaced = up_to(piece.extents.start)..up_to(piece.extents.end);
        for old in pieces.splice(replaced, [Arc::new(piece)]) {
            old.retire(&self.segments);
        }
        self.set_pieces(pieces);
    }

    pub(crate) fn trim(&mut self, cut: Cut) {
        // Partitions added since the cut was planned keep their start.
        let starts = Arc::make_mut(&mut self.head.start_offsets);
        starts[..cut.start_offsets.len()].copy_from_slice(&cut.start_offsets);
        self.head.extents.start = cut.first_extent;
        self.head.stored_bytes -= cut.removed_bytes;

        let is_dead = |piece: &Arc<Piece>| piece.extents.end <= cut.first_extent;
        if self.piece(0).as_ref().is_some_and(is_dead) {
            let mut pieces = self.pieces();
            for dead in pieces.drain(..pieces.partition_point(is_dead)) {
                dead.retire(&self.segments);
            }
            self.set_pieces(pieces);
        }
    }

    pub(crate) fn truncate(&mut self) {
        let TopicHead { extents, end_offsets, stored_bytes, .. } = &self.head;
        self.trim(Cut {
            first_extent: extents.end,
            start_offsets: end_offsets.clone(),
            removed_bytes: *stored_bytes,
        });
    }

    /// Has every segment deleted once its readers are done.
    pub(crate) fn retire(&self) {
        for piece in self.pieces() {
            piece.retire(&self.segments);
        }
    }

    fn set_pieces(&mut self, pieces: Vec<Arc<Piece>>) {
        self.pieces = PieceIndex::default();
        self.tail_bytes = 0;
        self.small_segments = 0;
        pieces.into_iter().for_each(|piece| self.push(piece));
    }

    fn push(&mut self, piece: Arc<Piece>) {
        self.tail_bytes += piece.body.tail_bytes();
        if piece.is_small_segment() {
            self.small_segments += 1;
        } else if piece.segment().is_some() {
            self.small_segments = 0;
        }
        self.pieces.push(piece);
    }
}
