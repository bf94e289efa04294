//! Turning a run of a table's parts into one file. Flushing, merging and purging are all this.

use std::ops::Range;
use std::sync::Arc;

use crate::segment::Uncommitted;
use crate::table::{Content, FILE_BYTES, FILE_ROWS, FileBuilder, Part};
use crate::{Result, RowSet, Table};

/// Small files are merged once this many lie together.
const MERGE_FAN_IN: usize = 8;
/// A file is purged once one in this many of its rows is no longer needed.
const PURGE_SHARE: u64 = 4;
/// A table that has rows is not purged of fewer than this many.
const LEAST_PURGE: u64 = 1024;

type Run<'a> = &'a [Arc<Part>];

/// Whether a table that has just changed needs upkeep.
pub(crate) fn is_due(table: &Table, flush_bytes: u64) -> bool {
    table.tail_bytes >= flush_bytes || !plan_merge(table).is_empty() || is_wasteful(table)
}

/// Whether enough rows are dead that some part must be over its share.
fn is_wasteful(table: &Table) -> bool {
    let (stored, needed) =
        (table.parts.iter().map(|part| part.rows).sum::<u64>(), table.needed_count());
    let dead = stored.saturating_sub(needed);
    dead * PURGE_SHARE >= stored && dead >= if needed == 0 { 1 } else { LEAST_PURGE }
}

/// The runs of parts that are still in the log.
pub(super) fn plan_flush(table: &Table) -> Vec<Range<u64>> {
    table
        .parts
        .split(|part| part.file().is_some())
        .flat_map(split_to_size)
        .filter_map(span)
        .collect()
}

/// The runs that have enough small files. One that is much larger than all after it waits until
/// they have grown, so a row is rewritten a logarithmic number of times.
pub(super) fn plan_merge(table: &Table) -> Vec<Range<u64>> {
    let is_large = |part: &Arc<Part>| 2 * part.bytes >= FILE_BYTES || 2 * part.rows >= FILE_ROWS;
    let files = |run: Run| run.iter().filter(|part| part.file().is_some()).count();
    let mut spans = Vec::new();
    for mut run in table.parts.split(is_large).filter(|run| files(run) >= MERGE_FAN_IN) {
        let mut bytes: u64 = run.iter().map(|part| part.bytes).sum();
        while let [first, rest @ ..] = run
            && 2 * first.bytes > bytes
        {
            (run, bytes) = (rest, bytes - first.bytes);
        }
        if files(run) >= MERGE_FAN_IN {
            spans.extend(split_to_size(run).filter(|run| run.len() > 1).filter_map(span));
        }
    }
    spans
}

/// The parts that have too many dead rows, or with `everything` any.
pub(super) fn plan_purge(table: &Table, everything: bool) -> Vec<Range<u64>> {
    if !(everything || is_wasteful(table)) {
        return Vec::new();
    }
    let needed = table.needed_rows();
    let is_wasted = |part: &Arc<Part>| {
        let dead = part.rows.saturating_sub(needed.count_within(&part.span));
        dead > 0 && (everything || dead * PURGE_SHARE >= part.rows)
    };
    table.parts.split(|part| !is_wasted(part)).flat_map(split_to_size).filter_map(span).collect()
}

fn split_to_size(parts: Run<'_>) -> impl Iterator<Item = Run<'_>> {
    let (mut bytes, mut rows) = (0, 0);
    parts.split_inclusive(move |part| {
        (bytes, rows) = (bytes + part.bytes, rows + part.rows);
        let full = bytes >= FILE_BYTES || rows >= FILE_ROWS;
        if full {
            (bytes, rows) = (0, 0);
        }
        full
    })
}

fn span(run: Run) -> Option<Range<u64>> {
    Some(run.first()?.span.start..run.last()?.span.end)
}

/// Writes the rows of `span` that are among `needed` as one file, if there are any.
pub(super) fn rewrite(
    table: &Table,
    span: Range<u64>,
    needed: &RowSet,
    uncommitted: &mut Uncommitted,
) -> Result<Option<Content>> {
    let columns: Vec<_> = (0..table.row_number_column()).collect();
    let mut builder = FileBuilder::new(table.spec.clone());
    for slice in table.slices(&RowSet::from(span).among(needed))? {
        let mut numbers = slice.rows().iter();
        for batch in table.read(&slice, &columns)? {
            let rows = batch.num_rows();
            builder.push(batch, numbers.by_ref().take(rows));
        }
    }
    let file = (builder.rows() > 0)
        .then(|| builder.write(uncommitted.add_table_file(), &table.segments.objects));
    Ok(file.transpose()?.map(Content::File))
}
