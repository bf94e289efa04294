use std::sync::Arc;

use parking_lot::RwLock;

use super::Piece;

/// One snapshot's view of a topic's pieces.
///
/// Snapshots share one list that only grows, and each sees a prefix of it, so an append costs the
/// same however long the list is. Any other change starts a new list.
#[derive(Clone, Default)]
pub(super) struct PieceIndex {
    shared: Arc<RwLock<Lists>>,
    len: usize,
}

#[derive(Default)]
struct Lists {
    pieces: Vec<Arc<Piece>>,
    /// For each partition, the pieces that have rows of it.
    by_partition: Vec<Vec<Span>>,
}

struct Span {
    piece: usize,
    end_offset: u64,
}

impl PieceIndex {
    /// Only the newest snapshot of a topic may push.
    pub fn push(&mut self, piece: Arc<Piece>) {
        let mut lists = self.shared.write();
        debug_assert_eq!(lists.pieces.len(), self.len);
        for (partition, offsets) in &piece.spans {
            let partition = *partition as usize;
            if lists.by_partition.len() <= partition {
                lists.by_partition.resize_with(partition + 1, Vec::new);
            }
            lists.by_partition[partition].push(Span { piece: self.len, end_offset: offsets.end });
        }
        lists.pieces.push(piece);
        self.len += 1;
    }

    pub fn get(&self, index: usize) -> Option<Arc<Piece>> {
        self.shared.read().pieces[..self.len].get(index).cloned()
    }

    pub fn to_vec(&self) -> Vec<Arc<Piece>> {
        self.shared.read().pieces[..self.len].to_vec()
    }

    /// The piece that holds an offset, which must be between the snapshot's start and end.
    pub fn holding(&self, partition: u32, offset: u64) -> Arc<Piece> {
        let lists = self.shared.read();
        let spans = &lists.by_partition[partition as usize];
        let span = &spans[spans.partition_point(|span| span.end_offset <= offset)];
        lists.pieces[span.piece].clone()
    }

    /// The first piece with rows written at or after `write_time`. Also raises each of `offsets`
    /// to the end of the pieces before that one.
    pub fn seek(&self, write_time: i64, offsets: &mut [u64]) -> Option<Arc<Piece>> {
        let lists = self.shared.read();
        let pieces = &lists.pieces[..self.len];
        let found = pieces.partition_point(|piece| piece.stamp.write_time < write_time);
        for (offset, spans) in offsets.iter_mut().zip(&lists.by_partition) {
            if let Some(last) = spans[..spans.partition_point(|span| span.piece < found)].last() {
                *offset = last.end_offset.max(*offset);
            }
        }
        pieces.get(found).cloned()
    }
}
