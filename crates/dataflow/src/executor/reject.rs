//! Describes the rows that a step left out.

use datafusion::arrow::array::AsArray;
use freshetdb_store::Topic;

use super::pipelines::{Produced, show_row};
use super::schedule::Morsel;
use crate::error::Result;
use crate::windows::show_time;
use crate::{Position, position_of};

/// How much of a query's rejected rows is kept. Older ones go first; the counts stay exact.
pub const REJECTED_BYTES: u64 = 16 << 20;

/// Why a row was left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The watermark had passed it.
    Late,
    /// It could not be decoded, evaluated or written.
    Quarantined,
}

/// A row that was left out.
#[derive(Debug, Clone)]
pub struct Rejection {
    /// Why.
    pub reason: Reason,
    /// The details.
    pub message: String,
    /// The raw message, or the row as JSON. A late row among several of one message is the latter.
    pub row: String,
    /// Where it was read, unless it was a result row.
    pub position: Option<Position>,
}

/// The rejections of a step's input, in order. Only the newest that can be kept are described.
pub(super) fn describe<'a>(
    morsels: impl DoubleEndedIterator<Item = (&'a Topic, &'a Morsel, &'a Produced)>,
) -> Result<Vec<Rejection>> {
    let (mut rejections, mut bytes) = (Vec::new(), 0);
    for (topic, morsel, produced) in
        morsels.rev().filter(|(.., produced)| produced.late.len() + produced.bad.len() > 0)
    {
        let late = produced.late.iter().map(|late| {
            let what = if late.has_window { "its window ended at" } else { "its time is" };
            let end = show_time(late.deadline);
            let message = match late.watermark {
                // Lags saturate, so a watermark at the end of time comes back a little short.
                watermark if watermark.saturating_sub(late.deadline) > i64::MAX / 2 => {
                    format!("{what} {end}, and the input had ended")
                }
                watermark => {
                    format!("{what} {end}, and the watermark was {}", show_time(watermark))
                }
            };
            let rows = &produced.late_among[&late.clock];
            let own_row = rows.share_messages.then_some((&rows.batch, late.origin));
            (rows.messages.message_of(late.origin), Reason::Late, message, own_row)
        });
        let bad = produced
            .bad
            .iter()
            .map(|(message, cause)| (*message, Reason::Quarantined, cause.clone(), None));
        let mut rejected: Vec<_> = late.chain(bad).collect();
        rejected.sort_by_key(|&(message, ..)| message);

        let spec = topic.spec();
        let whole = topic
            .read(&morsel.extents, &(0..spec.schema.fields().len()).collect::<Vec<_>>())?
            .batch;
        for (index, reason, message, own_row) in rejected.into_iter().rev() {
            let row = match own_row {
                Some((batch, row)) => show_row(batch, row),
                None if spec.raw => {
                    String::from_utf8_lossy(whole.column(0).as_binary::<i32>().value(index))
                        .into_owned()
                }
                None => show_row(&whole, index),
            };
            bytes += (row.len() + message.len()) as u64;
            rejections.push(Rejection {
                reason,
                message,
                row,
                position: Some(position_of(&spec.name, &morsel.extents, index)),
            });
        }
        if bytes >= REJECTED_BYTES {
            break;
        }
    }
    rejections.reverse();
    Ok(rejections)
}
