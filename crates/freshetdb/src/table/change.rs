//! Runs `UPDATE`, `DELETE`, `MERGE` and `TRUNCATE`.
//!
//! A statement reads one snapshot, and commits the numbers of the rows that it removes with the
//! rows that it adds. If another commit took one of those rows first, the statement runs again,
//! with the table's other writers waiting. So no update is lost, and none starves.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, is_not_null};
use freshetdb_sql::{Change, Effect, Match, Name};
use freshetdb_store::{Commit, Error as StoreError};
use futures::TryStreamExt;

use super::{Turn, scans_of};
use crate::engine::Engine;
use crate::planner::{ChangePlan, Planner};
use crate::write::{self, Changes, Destination, Given, Staging};
use crate::{Error, Result, Session, WriteCode, catalog};

/// Returns the number of rows updated, deleted or inserted.
pub(crate) async fn change(session: &Session, change: &Change) -> Result<u64> {
    let engine = &session.engine;
    let inserts = change.clauses.iter().any(|clause| clause.when == Match::SourceOnly);
    let mut has_lost = false;
    loop {
        let table = catalog::table(engine, &change.target)?;
        let (layout, state) = (engine.tables.layout(engine, &table)?, session.state());
        let ChangePlan { plan, written } =
            Planner::finite(engine, &state).change(change, &layout)?;
        let mut staging = Staging::new(engine, &Destination::Table(table)).await?;
        let turn = match has_lost || inserts || scans_of(&plan, layout.id)? > 1 {
            true => Some(engine.tables.turn(engine, layout.id, has_lost).await?),
            false => None,
        };
        let mut batches = write::execute(state, plan, change.target.span).await?;
        // The snapshot may have a column that the plan would not carry over to the new rows.
        let now = catalog::table(engine, &change.target)?;
        if now.id() != layout.id || now.spec().schema != layout.stored {
            continue;
        }
        drop(now);

        let mut count = 0;
        while let Some(batch) = batches.try_next().await? {
            let old = filter_record_batch(
                &batch.project(&(0..=layout.key.len()).collect::<Vec<_>>())?,
                &is_not_null(batch.column(0))?,
            )?;
            let repeats = staging.remove(old.column(0).as_primitive(), &old.columns()[1..])?;
            if repeats > 0
                && change.clauses.iter().any(|clause| matches!(clause.effect, Effect::Update(..)))
            {
                let message = format!(
                    "{} would change a row of `{}` twice, as it matches several source rows",
                    change.verb, layout.name
                );
                return Err(Error::sql(message, change.target.span));
            }
            count += (batch.num_rows() - repeats) as u64;
            if let Some(new) = new_rows(&batch, old.num_columns())? {
                let stored = layout.complete(Given::new(&new, &written), engine.clock.now());
                staging =
                    staging.write(engine, vec![stored.map_err(without_index)?.into()]).await?;
            }
        }
        if count == 0 {
            return Ok(0);
        }
        let changes = staging.finish(engine, Changes::default()).await?;
        let committed = match &turn {
            Some(turn) => turn.submit(engine, changes).await.await,
            None => changes.submit(engine).await.await,
        };
        match committed {
            Ok(_) => return Ok(count),
            Err(StoreError::Conflict { .. }) => has_lost = true,
            // The key may have come since the snapshot, and would then have matched.
            Err(StoreError::DuplicateKeys { .. })
                if inserts && !turn.as_ref().is_some_and(Turn::is_alone) =>
            {
                has_lost = true
            }
            Err(error) => return Err(without_index(error.into())),
        }
    }
}

/// The order in which a statement meets its rows means nothing to its user.
fn without_index(error: Error) -> Error {
    let cause = error.row_errors().first().map(|row| row.cause.clone());
    cause.map_or(error, |cause| Error::refused(WriteCode::FieldsError, cause))
}

/// The rows to add, from the columns that start at `first`, if the plan has those.
fn new_rows(batch: &RecordBatch, first: usize) -> Result<Option<RecordBatch>> {
    let Some(is_written) = batch.columns().get(first) else { return Ok(None) };
    let values = batch.project(&(first + 1..batch.num_columns()).collect::<Vec<_>>())?;
    Ok(Some(filter_record_batch(&values, is_written.as_boolean())?))
}

pub(crate) async fn truncate(engine: &Arc<Engine>, name: &Name) -> Result<()> {
    let table = catalog::table(engine, name)?.id();
    // An upsert that reads the table must not put its rows back.
    let _turn = engine.tables.turn(engine, table, false).await?;
    let mut commit = Commit::default();
    commit.truncate(table);
    engine.store.commit(commit).await?;
    Ok(())
}
