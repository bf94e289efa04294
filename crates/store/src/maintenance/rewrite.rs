//! Turning a run of small pieces into one segment. Flushing and merging are both this.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::segment::{SegmentBuilder, SegmentId};
use crate::spec::BLOCK_ROWS;
use crate::topic::Piece;
use crate::{Error, Extent, Result, Topic};

/// Small segments are merged once this many lie together.
pub(super) const MERGE_FAN_IN: usize = 16;

/// A rewritten segment takes no more pieces once it has reached either size.
const TARGET_BYTES: u64 = 8 << 20;
const TARGET_EXTENTS: u64 = 16_384;

type Run = Vec<Arc<Piece>>;

/// The runs of blocks that are still in the log.
pub(super) fn plan_flush(topic: &Topic) -> Vec<Run> {
    let pieces = topic.pieces();
    let runs = pieces.split(|piece| piece.segment().is_some());
    runs.flat_map(split_to_size).collect()
}

/// The runs that have enough small segments, with any blocks of the log among them.
pub(super) fn plan_merge(topic: &Topic) -> Vec<Run> {
    let pieces = topic.pieces();
    let small = |run: &[Arc<Piece>]| run.iter().filter(|piece| piece.is_small_segment()).count();
    pieces
        .split(|piece| piece.segment().is_some() && !piece.is_small_segment())
        .filter(|run| small(run) >= MERGE_FAN_IN)
        .flat_map(split_to_size)
        .filter(|run| run.len() > 1)
        .collect()
}

fn split_to_size(pieces: &[Arc<Piece>]) -> Vec<Run> {
    let (mut bytes, mut extents) = (0, 0);
    let fills_run = |piece: &Arc<Piece>| {
        bytes += piece.bytes;
        extents += piece.extent_count();
        let full = bytes >= TARGET_BYTES || extents >= TARGET_EXTENTS;
        if full {
            (bytes, extents) = (0, 0);
        }
        full
    };
    pieces.split_inclusive(fills_run).map(Vec::from).collect()
}

/// Writes the live extents of `run`, which is not empty, as segment `id`.
pub(super) fn rewrite(topic: &Topic, run: &[Arc<Piece>], id: SegmentId) -> Result<Piece> {
    let first_extent = run[0].extents.start.max(topic.head.extents.start);
    let mut extents = Vec::new();
    for piece in run {
        extents.extend(topic.open_piece(piece.clone())?.extents_from(first_extent));
    }

    let mut builder = SegmentBuilder::new(id);
    let mut block_of = vec![0; extents.len()];
    let columns: Vec<_> = (0..topic.spec().schema.fields().len()).collect();
    let mut add_block = |members: &[usize]| {
        let chosen: Vec<_> = members.iter().map(|&at| extents[at].clone()).collect();
        let rows = topic.read(&chosen, &columns)?;
        let block = builder.add_block(&topic.codec, chosen[0].partition, &rows)?;
        members.iter().for_each(|&at| block_of[at] = block);
        Ok(())
    };
    for members in pack(&extents, topic.spec().block_bytes()) {
        match add_block(&members) {
            // Dictionaries that together overflow their key type have to stay apart.
            Err(Error::Arrow(_)) => members.chunks(1).try_for_each(&mut add_block)?,
            other => other?,
        }
    }

    let mut starts = BTreeMap::new();
    for (extent, block) in extents.iter().zip(block_of) {
        builder.add_committed_extent(block, extent);
        starts.entry(extent.partition).or_insert(extent.offsets.start);
    }
    let (_, parts, content) = builder.finish()?;
    topic.segments.objects.put(&id.path(), parts)?;
    let content = content.of_width(columns.len(), topic.first_columns);
    let stamp = run[run.len() - 1].stamp.clone();
    Ok(Piece::new(content, first_extent, stamp, |partition| starts[&partition]))
}

/// Groups the indices of `extents` into blocks, each of one partition and of whole extents.
fn pack(extents: &[Extent], block_bytes: u64) -> Vec<Vec<usize>> {
    struct OpenBlock {
        index: usize,
        rows: u64,
        bytes: u64,
    }
    let mut blocks = Vec::<Vec<usize>>::new();
    let mut open = BTreeMap::<u32, OpenBlock>::new();
    for (at, extent) in extents.iter().enumerate() {
        let (rows, bytes) = (extent.rows(), extent.bytes);
        match open.get_mut(&extent.partition) {
            Some(block)
                if block.rows + rows <= BLOCK_ROWS as u64 && block.bytes + bytes <= block_bytes =>
            {
                block.rows += rows;
                block.bytes += bytes;
                blocks[block.index].push(at);
            }
            _ => {
                let index = blocks.len();
                open.insert(extent.partition, OpenBlock { index, rows, bytes });
                blocks.push(vec![at]);
            }
        }
    }
    blocks
}
