//! Deciding what retention removes: always the oldest extents, in canonical order.

use std::ops::Range;
use std::time::Duration;

use crate::clock::nanos;
use crate::topic::Cut;
use crate::{Result, Topic};

/// A whole piece or one extent, as a candidate for removal.
struct Candidate<'a> {
    bytes: u64,
    /// Of its newest rows.
    write_time: i64,
    spans: &'a [(u32, Range<u64>)],
    is_extent: bool,
}

/// The cut that brings `topic` within `cap`, if it is over.
pub(super) fn by_size(topic: &Topic, cap: u64) -> Result<Option<Cut>> {
    if topic.stored_bytes() <= cap {
        return Ok(None);
    }
    // Going a little below the cap spares a full topic one trim for every append.
    let floor = cap - (cap / 16).min(1 << 20);
    cut_while(topic, |candidate, cut| {
        let left = topic.stored_bytes() - cut.removed_bytes;
        left - candidate.bytes >= floor || (candidate.is_extent && left > cap)
    })
}

/// The cut that removes what has outlived `period` and is not held, and when more will expire.
pub(super) fn by_age(
    topic: &Topic,
    period: Duration,
    held_from: &[u64],
    now: i64,
) -> Result<(Option<Cut>, Option<i64>)> {
    let mut next_expiry = None;
    let cut = cut_while(topic, |candidate, _| {
        let expiry = candidate.write_time.saturating_add(nanos(period));
        let mut spans = candidate.spans.iter();
        let held = spans.any(|(partition, offsets)| offsets.end > held_from[*partition as usize]);
        // Held rows need no timer: moving the hold wakes maintenance.
        next_expiry = (!held && expiry > now).then_some(expiry);
        !held && expiry <= now
    })?;
    Ok((cut, next_expiry))
}

/// Removes from the front while `removes` agrees. Only the piece where it stops needs its footer.
fn cut_while(
    topic: &Topic,
    mut removes: impl FnMut(&Candidate, &Cut) -> bool,
) -> Result<Option<Cut>> {
    let mut cut = Cut {
        first_extent: topic.head.extents.start,
        start_offsets: topic.start_offsets(),
        removed_bytes: 0,
    };
    let mut try_remove = |candidate: Candidate, extents: u64, cut: &mut Cut| {
        let agreed = removes(&candidate, cut);
        if agreed {
            cut.first_extent += extents;
            cut.removed_bytes += candidate.bytes;
            for (partition, offsets) in candidate.spans {
                cut.start_offsets[*partition as usize] = offsets.end;
            }
        }
        agreed
    };
    'pieces: for piece in (0..).map_while(|index| topic.piece(index)) {
        let whole = Candidate {
            bytes: piece.bytes,
            write_time: piece.stamp.write_time,
            spans: &piece.spans,
            is_extent: false,
        };
        let is_intact = piece.extents.start == cut.first_extent;
        if is_intact && try_remove(whole, piece.extent_count(), &mut cut) {
            continue;
        }
        for extent in topic.open_piece(piece)?.extents_from(cut.first_extent) {
            let candidate = Candidate {
                bytes: extent.bytes,
                write_time: extent.write_time,
                spans: &[(extent.partition, extent.offsets)],
                is_extent: true,
            };
            if !try_remove(candidate, 1, &mut cut) {
                break 'pieces;
            }
        }
    }
    Ok((cut.first_extent > topic.head.extents.start).then_some(cut))
}
