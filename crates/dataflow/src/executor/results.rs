//! The later stages of a step: operators take their parcels, and pass their results on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use datafusion::arrow::compute::concat_batches;
use freshetdb_formats::RowMessages;

use super::pipelines::{Feed, Pipelines, Produced, show_row};
use super::state::State;
use super::{Executor, Reason, Rejection};
use crate::Chunk;
use crate::error::{Error, Result, guarded};
use crate::isolate::{Isolated, isolate};
use crate::operators::Aggregation;
use crate::operators::aggregate::Run;
use crate::operators::keyed::{Emitter, Keyed};
use crate::plan::{Input, Operator};
use crate::scheduler::Tasks;

/// What pipelines made of some rows that are not messages, and those of them that failed.
pub(super) type Passed = (Produced, Vec<Rejection>);

fn rejection((row, message): (String, String)) -> Rejection {
    Rejection { reason: Reason::Quarantined, message, row, position: None }
}

/// Takes rows of an operator or a table through the pipelines that read them.
pub(super) fn pass_on(
    pipelines: &Pipelines,
    input: Input,
    chunk: Chunk,
) -> datafusion::error::Result<Passed> {
    let rows = chunk.batch.clone();
    let feed = Feed { input, chunk, messages: RowMessages::default() };
    let mut produced = pipelines.run(&[feed], rows.num_rows(), &[])?;
    let bad = produced.bad.drain(..).map(|(row, cause)| rejection((show_row(&rows, row), cause)));
    let bad = bad.collect();
    Ok((produced, bad))
}

impl Executor {
    /// Gives each operator its parcels and its watermark. Returns `produced` with what `passed`
    /// and the operators' results became, and the rows among those that were set aside.
    pub(super) fn advance_operators(
        &mut self,
        pipelines: &Pipelines,
        (mut produced, passed): (Vec<Produced>, Vec<Passed>),
        now: i64,
        tasks: &Tasks,
    ) -> Result<(Vec<Produced>, Vec<Rejection>)> {
        let mut rejected = Vec::new();
        let mut keep = |passed: Vec<Passed>, produced: &mut Vec<Produced>| {
            for (emitted, bad) in passed {
                if let Some(Rejection { row, message, .. }) =
                    bad.first().filter(|_| pipelines.stop_at_bad_row)
                {
                    return Err(Error::BadResult { row: row.clone(), cause: message.clone() });
                }
                produced.push(emitted);
                rejected.extend(bad);
            }
            Ok(())
        };
        keep(passed, &mut produced)?;
        for (index, operator) in pipelines.flow.operators.iter().enumerate() {
            let parcels = produced
                .iter_mut()
                .flat_map(|produced| produced.parcels.extract_if(.., |(to, _)| *to == index));
            let parcels =
                self.environment.exchange.exchange(parcels.map(|(_, parcel)| parcel).collect())?;
            let (watermark, meter) =
                (self.operator_watermark(index), &pipelines.flow.meters[index]);
            let passed = match (operator, &mut self.states[index]) {
                (Operator::Window(aggregation), State::Window(state)) => {
                    let emit = |start, runs: &[_]| {
                        emit_window(pipelines, (index, aggregation), start, runs)
                    };
                    state.advance(aggregation, parcels, watermark, tasks, emit)?
                }
                (Operator::Keyed(keyed), State::Keyed(state)) => {
                    let run = |turn: &mut dyn FnMut(&mut Emitter) -> _| {
                        take_turn(pipelines, (index, keyed), turn)
                    };
                    let passed = state.advance(keyed, parcels, (watermark, now), tasks, run)?;
                    meter.expired_keys.store(state.expired_keys, Relaxed);
                    passed.into_iter().flatten().collect()
                }
                _ => Vec::new(),
            };
            meter.state_bytes.store(self.states[index].bytes() as u64, Relaxed);
            keep(passed, &mut produced)?;
        }
        Ok((produced, rejected))
    }
}

/// Lets one shard of a keyed operator take its turn, and passes on what it emits.
fn take_turn(
    pipelines: &Pipelines,
    (index, operator): (usize, &Keyed),
    turn: &mut dyn FnMut(&mut Emitter) -> Result<()>,
) -> Result<Vec<Passed>> {
    let (started, mut elsewhere, mut rows, mut passed) =
        (Instant::now(), Duration::ZERO, 0, Vec::new());
    let mut deliver = |chunk: Chunk| {
        let started = Instant::now();
        rows += chunk.len();
        passed.push(pass_on(pipelines, Input::Operator(index), chunk)?);
        elsewhere += started.elapsed();
        Ok(())
    };
    let mut emitter = Emitter::new(operator, pipelines.stop_at_bad_row, &mut deliver);
    guarded(|| turn(&mut emitter))?;
    let bad = emitter.bad.into_iter().map(rejection).collect();
    passed.push((Produced::default(), bad));
    pipelines.flow.meters[index].add(rows, started.elapsed().saturating_sub(elsewhere));
    Ok(passed)
}

/// Computes one shard's part of a closed window, and passes it on.
fn emit_window(
    pipelines: &Pipelines,
    (index, aggregation): (usize, &Aggregation),
    start: i64,
    runs: &[Arc<Run>],
) -> datafusion::error::Result<Passed> {
    let (runs, started) = (|| runs.iter().map(|run| &run.rows), Instant::now());
    let mut rejected = Vec::new();
    let result = match guarded(|| aggregation.finish(start, runs())) {
        Ok(result) => result,
        Err(_) => {
            let merged = aggregation.merge(runs())?;
            let Isolated { good, bad } =
                isolate(merged.num_rows(), pipelines.stop_at_bad_row, |first, len| {
                    aggregation.finish(start, [&merged.slice(first, len)])
                });
            let keys = aggregation.keys_of(start, &merged)?;
            rejected.extend(
                bad.into_iter().map(|(row, cause)| rejection((show_row(&keys, row), cause))),
            );
            concat_batches(&aggregation.output_schema, &good)?
        }
    };
    pipelines.flow.meters[index].add(result.num_rows(), started.elapsed());
    let (produced, bad) = pass_on(pipelines, Input::Operator(index), Chunk::new(result))?;
    rejected.extend(bad);
    Ok((produced, rejected))
}
