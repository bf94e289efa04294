//! Takes rows through the pipelines that read them, setting aside those that fail.

use std::collections::BTreeMap;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::common::internal_err;
use datafusion::error::Result;
use freshetdb_formats::{RowMessages, encode_json, with_distinct_names};
use freshetdb_store::Rows;

use crate::error::guarded;
use crate::isolate::{Isolated, isolate};
use crate::operators::{Cache, Lags, LateRow};
use crate::plan::{End, Input, Operator, Pipeline, TimeBase};
use crate::{Chunk, Dataflow, Parcel, Target};

/// What pipelines made of some rows.
#[derive(Debug, Default)]
pub(super) struct Produced {
    /// By the index of the receiving operator.
    pub parcels: Vec<(usize, Parcel)>,
    /// By the index of the sink.
    pub rows: Vec<(usize, Rows)>,
    pub output_rows: u64,
    pub late: Vec<LateRow>,
    /// The decoded rows that `late` points into, by clock.
    pub late_among: BTreeMap<usize, DecodedRows>,
    /// The messages, or result rows, that were withheld from every pipeline, by index, with the
    /// cause.
    pub bad: Vec<(usize, String)>,
}

/// One reader's rows of a morsel.
#[derive(Debug, Clone)]
pub(super) struct DecodedRows {
    pub batch: RecordBatch,
    pub messages: RowMessages,
    /// Whether a message may hold several.
    pub share_messages: bool,
}

/// The rows for the pipelines of one input. Those of one message pass or fail together.
pub(super) struct Feed {
    pub input: Input,
    pub chunk: Chunk,
    pub messages: RowMessages,
}

impl Feed {
    /// The rows of `len` messages from `start` on.
    fn slice(&self, start: usize, len: usize) -> Chunk {
        let first = self.messages.rows_before(start);
        self.chunk.slice(first, self.messages.rows_before(start + len) - first)
    }
}

/// What is the same for all the pipelines of one step.
pub(super) struct Pipelines<'a> {
    pub flow: &'a Dataflow,
    pub caches: &'a [Cache],
    /// For each operator, the first key group of each shard.
    pub routes: Vec<Vec<u16>>,
    /// A replay rebuilds state and writes nothing.
    pub replaying: bool,
    pub stop_at_bad_row: bool,
}

/// Each pipeline's rows at its end, and the late rows met on the way.
type Transformed = (Vec<Option<Chunk>>, Vec<LateRow>);

impl Pipelines<'_> {
    /// Runs every pipeline whose input is among `feeds`, which come from the same `len` messages.
    pub(super) fn run(&self, feeds: &[Feed], len: usize, lags: &Lags) -> Result<Produced> {
        let fed = self.flow.pipelines.iter().filter_map(|pipeline| {
            Some((pipeline, feeds.iter().find(|feed| feed.input == pipeline.input)?))
        });
        let mut fed: Vec<_> = fed.collect();
        // A step records the messages that it withheld. Any other row that an output refused has to
        // be refused again, or it would reach state that it did not reach before.
        let feeds_state = |(pipeline, _): &(&Pipeline, _)| pipeline.end.operator().is_some();
        let is_recorded = feeds.iter().all(|feed| matches!(feed.input, Input::Source { .. }));
        if self.replaying && (is_recorded || !fed.iter().any(feeds_state)) {
            fed.retain(feeds_state);
        }
        let transform = |start, len| -> Result<Transformed> {
            let mut late = Vec::new();
            let chunks = fed.iter().map(|(pipeline, feed)| {
                self.transform(pipeline, feed.slice(start, len), lags, &mut late)
            });
            Ok((chunks.collect::<Result<_>>()?, late))
        };
        if let Ok(produced) = guarded(|| self.deliver(&fed, transform(0, len)?, lags)) {
            return Ok(produced);
        }

        let Isolated { good, bad } = isolate(len, self.stop_at_bad_row, |start, len| {
            let transformed = transform(start, len)?;
            self.deliver(&fed, transformed.clone(), lags).map(|_| transformed)
        });
        // The good rows are aggregated together, exactly as a replay without the bad ones will.
        let rejoined = (0..fed.len()).map(|index| {
            Chunk::concat(
                &good.iter().filter_map(|(chunks, _)| chunks[index].clone()).collect::<Vec<_>>(),
            )
        });
        let rejoined = rejoined.collect::<Result<_>>()?;
        let late = good.into_iter().flat_map(|(_, late)| late).collect();
        Ok(Produced { bad, ..self.deliver(&fed, (rejoined, late), lags)? })
    }

    /// The rows at the end of a pipeline, if any get there.
    fn transform(
        &self,
        pipeline: &Pipeline,
        mut chunk: Chunk,
        lags: &Lags,
        late: &mut Vec<LateRow>,
    ) -> Result<Option<Chunk>> {
        for (transform, meter) in pipeline.transforms.iter().zip(&pipeline.meters) {
            if chunk.len() > 0 {
                let started = std::time::Instant::now();
                chunk = transform.apply(chunk, self.caches, lags, late)?;
                meter.add(chunk.len(), started.elapsed());
            }
        }
        if chunk.len() == 0 {
            return Ok(None);
        }
        if let End::Sink { index, .. } = pipeline.end {
            chunk.batch = self.flow.sinks[index].encode(chunk.batch)?;
        }
        Ok(Some(chunk))
    }

    fn deliver(
        &self,
        fed: &[(&Pipeline, &Feed)],
        (chunks, late): Transformed,
        lags: &Lags,
    ) -> Result<Produced> {
        let mut produced = Produced { late, ..Produced::default() };
        for ((pipeline, _), chunk) in fed.iter().zip(chunks) {
            let Some(chunk) = chunk else { continue };
            match &pipeline.end {
                &End::Operator { index, .. } | &End::Keyed { index, .. } => {
                    let parcels = self.flow.meters[index].time(|| {
                        match (&pipeline.end, &self.flow.operators[index]) {
                            (End::Operator { partial, .. }, Operator::Window(aggregation)) => {
                                partial.apply(aggregation, &chunk, &self.routes[index])
                            }
                            (End::Keyed { port, .. }, Operator::Keyed(keyed)) => {
                                keyed.prepare(*port, &chunk)
                            }
                            _ => internal_err!("a pipeline ends at the wrong kind of operator"),
                        }
                    })?;
                    produced.parcels.extend(parcels.into_iter().map(|parcel| (index, parcel)));
                }
                End::Sink { index, watermarks } => {
                    produced.output_rows += chunk.len() as u64;
                    if self.replaying || self.flow.sinks[*index] == Target::Blackhole {
                        continue;
                    }
                    if chunk.weights.is_some() {
                        return internal_err!("an append-only output cannot take retractions");
                    }
                    let clocks = watermarks.values().filter_map(|watermark| match watermark.base {
                        TimeBase::Clock(clock) => lags.get(clock)?.as_deref(),
                        TimeBase::Operator(_)
                        | TimeBase::Names(_)
                        | TimeBase::Starts(_)
                        | TimeBase::End(_) => None,
                    });
                    let lag = lag_column(&chunk, &clocks.collect::<Vec<_>>());
                    produced.rows.push((*index, Rows { batch: chunk.batch, lag }));
                }
            }
        }
        Ok(produced)
    }
}

/// How far each output row is behind the watermark, so that a query further down the chain finds
/// late exactly the rows that a window here would have.
fn lag_column(chunk: &Chunk, lags: &[&[i64]]) -> Option<Int64Array> {
    let origins = chunk.origins.as_ref().filter(|_| !lags.is_empty())?;
    let lag =
        |&origin: &u32| lags.iter().map(|lag| lag[origin as usize]).max().filter(|&lag| lag > 0);
    Some(origins.values().iter().map(lag).collect())
}

/// One row as JSON, for messages and `.sys/rejected_rows`.
pub fn show_row(batch: &RecordBatch, row: usize) -> String {
    match encode_json(&with_distinct_names(&batch.slice(row, 1))) {
        Ok(json) => String::from_utf8_lossy(json.value(0)).into_owned(),
        Err(error) => format!("<{error}>"),
    }
}
