//! Commits a step: its record, its output, its watermarks and its rejected rows, all together.

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute::filter_record_batch;
use freshetdb_dataflow::{OnError, Reason, Rejection, SinkOutput, Step, Target, show_row};
use freshetdb_store::{Error as StoreError, Frontier};

use super::QueryRecord;
use crate::Result;
use crate::engine::Engine;
use crate::sys::rejected;
use crate::topic::consumers;
use crate::write::{Changes, Destination};

/// `committed` has each output's last watermarks. Returns how many output rows were set aside
/// because their table has their key.
pub(super) async fn commit_step(
    engine: &Engine,
    query: &QueryRecord,
    mut step: Step,
    committed: &[Frontier],
) -> Result<u64> {
    let mut set_aside = 0;
    loop {
        let (table, rows) =
            match changes(engine, query, &step, committed).await?.submit(engine).await.await {
                Ok(_) => return Ok(set_aside),
                Err(StoreError::DuplicateKeys { table, rows, .. }) => (table, rows),
                Err(error) => return Err(error.into()),
            };
        let is_refused = |output: &&mut SinkOutput| matches!(&output.target, Target::Table { name, .. } if *name == table);
        for output in step.outputs.iter_mut().filter(is_refused) {
            let refused = take_rows(engine, output, &rows)?.into_iter();
            let message = format!(
                "table `{table}` already has a row with its key; UPSERT would replace that"
            );
            for row in refused {
                if query.options.on_error == OnError::Suspend {
                    return Err(freshetdb_dataflow::Error::BadResult { row, cause: message }.into());
                }
                step.rejected.push(Rejection {
                    reason: Reason::Quarantined,
                    message: message.clone(),
                    row,
                    position: None,
                });
            }
        }
        set_aside += rows.len() as u64;
        step.record
            .iter_mut()
            .for_each(|record| record.after.counters.reject_output(rows.len() as u64));
    }
}

/// Takes the rows at `indexes`, which ascend, out of `output`, and returns them as JSON.
fn take_rows(engine: &Engine, output: &mut SinkOutput, indexes: &[u64]) -> Result<Vec<String>> {
    let hidden = Destination::with_id(engine, output.target.id().unwrap_or_default())?
        .layout(engine)?
        .hidden;
    let (mut indexes, mut all, mut taken) = (indexes.iter().peekable(), 0.., Vec::new());
    for rows in &mut output.rows {
        let shown = rows.batch.project(&(hidden..rows.batch.num_columns()).collect::<Vec<_>>())?;
        let keep = (0..shown.num_rows()).zip(&mut all).map(|(row, index)| {
            let is_taken = indexes.next_if_eq(&&index).is_some();
            taken.extend(is_taken.then(|| show_row(&shown, row)));
            Some(!is_taken)
        });
        *rows = filter_record_batch(&rows.batch, &keep.collect::<BooleanArray>())?.into();
    }
    Ok(taken)
}

async fn changes(
    engine: &Engine,
    query: &QueryRecord,
    step: &Step,
    committed: &[Frontier],
) -> Result<Changes> {
    let mut changes = Changes::default();
    for SinkOutput { target, rows, .. } in &step.outputs {
        if let Some(id) = target.id().filter(|_| !rows.is_empty()) {
            changes =
                changes.with_rows(engine, &Destination::with_id(engine, id)?, rows.clone()).await?;
        }
    }
    if !step.rejected.is_empty() {
        let batch = rejected::batch(&query.name, &step.rejected, engine.clock.now())?;
        changes = changes
            .with_batch(engine, &Destination::with_id(engine, query.rejected_topic)?, batch)
            .await?;
    }
    for (index, SinkOutput { target, frontier, .. }) in step.outputs.iter().enumerate() {
        if let Target::Topic { id, .. } = target
            && committed.get(index) != Some(frontier)
        {
            changes.commit.set_producer(*id, query.id, frontier.clone());
        }
    }
    if let Some(record) = &step.record {
        changes.commit.journal_append(query.id, record.after.step, record.encode()?.into());
        consumers::follow(engine, query, &record.after, &mut changes.commit)?;
    }
    Ok(changes)
}
