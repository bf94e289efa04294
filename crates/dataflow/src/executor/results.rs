//! The later stages of a step: operators take their parcels, close windows and pass results on.

use std::sync::Arc;

use datafusion::arrow::compute::concat_batches;
use datafusion::error::Result;
use freshetdb_formats::RowMessages;

use super::isolate::{Isolated, isolate};
use super::pipelines::{Feed, Pipelines, Produced, show_row};
use super::reject::{Reason, Rejection};
use crate::Chunk;
use crate::error::guarded;
use crate::operators::aggregate::Run;
use crate::plan::Input;

/// Computes one shard's part of a closed window and takes it through the operator's pipelines.
/// Also returns the result rows that failed.
pub(super) fn emit_window(
    pipelines: &Pipelines,
    operator: usize,
    start: i64,
    runs: &[Arc<Run>],
) -> Result<(Produced, Vec<Rejection>)> {
    let aggregation = &pipelines.flow.operators[operator];
    let runs = || runs.iter().map(|run| &run.rows);
    let reject = |rows, (row, message)| Rejection {
        reason: Reason::Quarantined,
        message,
        row: show_row(rows, row),
        position: None,
    };
    let mut rejected = Vec::new();
    let keys;
    let result = match guarded(|| aggregation.finish(start, runs())) {
        Ok(result) => result,
        Err(_) => {
            let merged = aggregation.merge(runs())?;
            let Isolated { good, bad } =
                isolate(merged.num_rows(), pipelines.stop_at_bad_row, |first, len| {
                    aggregation.finish(start, [&merged.slice(first, len)])
                });
            keys = aggregation.keys_of(start, &merged)?;
            rejected.extend(bad.into_iter().map(|bad| reject(&keys, bad)));
            concat_batches(&aggregation.output_schema, &good)?
        }
    };
    let feed = Feed {
        input: Input::Operator(operator),
        chunk: Chunk::new(result.clone()),
        messages: RowMessages::default(),
    };
    let mut produced = pipelines.run(&[feed], result.num_rows(), &[])?;
    rejected.extend(produced.bad.drain(..).map(|bad| reject(&result, bad)));
    Ok((produced, rejected))
}
