//! `INSERT` and `UPSERT`.

use std::sync::Arc;

use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use freshetdb_dataflow::logical::is_stream;
use freshetdb_sql::Insert;
use futures::TryStreamExt;

use super::{Append, Changes, Destination, Given, StreamWrite};
use crate::planner::{Planner, literal_rows, runs_of_one_shape};
use crate::table::{Turn, scans_of};
use crate::{Error, Result, Session, Span, sys};

/// Runs the statement as one commit, and returns the number of rows.
pub(crate) async fn insert(session: &Session, mut insert: Insert) -> Result<u64> {
    let engine = &session.engine;
    if insert.target.text.eq_ignore_ascii_case(sys::BLACKHOLE) {
        let state = session.state();
        let (plan, ..) = Planner::finite(engine, &state).output(&insert)?;
        let batches = execute(state, plan, insert.target.span).await?;
        return Ok(batches
            .try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows() as u64) })
            .await?);
    }
    let destination = Destination::named(engine, &insert.target)?;
    let stream = StreamWrite::take(engine, &destination, &mut insert.options)?;
    let append = Append::begin(engine, &destination, destination.layout(engine)?, stream).await?;
    drop(destination);
    let (append, turn) = stage_insert(session, append, insert).await?;
    let rows = append.rows;
    let changes = append.finish(engine, Changes::default()).await?;
    match &turn {
        Some(turn) => turn.submit(engine, changes).await.await?,
        None => changes.submit(engine).await.await?,
    };
    Ok(rows)
}

/// Gives `append` the statement's rows. If they depend on the rows that their table has, the turn
/// that is returned must be held until they are committed.
pub(crate) async fn stage_insert(
    session: &Session,
    mut append: Append,
    insert: Insert,
) -> Result<(Append, Option<Turn>)> {
    let (engine, layout, upserts) = (&session.engine, Arc::clone(&append.layout), insert.upserts);
    if let Some((batch, columns)) = literal_rows(&insert, &layout) {
        return Ok((
            append.write(engine, Given { upserts, ..Given::new(&batch, &columns) }).await?,
            None,
        ));
    }
    let format = layout.take_format(&mut insert.options.clone())?;
    let formatted = format.map(|format| layout.topic_target(Some(format)));
    let mut turn = None;
    for run in if layout.raw { runs_of_one_shape(insert) } else { vec![insert] } {
        let state = session.state();
        let (plan, columns) =
            Planner::finite(engine, &state).insert(&run, &layout, &StreamWrite::KEYS)?;
        if scans_of(&plan, layout.id)? > 0 {
            // An upsert names no row that it replaces, so its commit cannot notice a conflict.
            let is_alone = upserts || layout.takes_changes(&columns);
            turn = Some(engine.tables.turn(engine, layout.id, is_alone).await?);
        }
        let mut batches = execute(state, plan, run.target.span).await?;
        while let Some(mut batch) = batches.try_next().await? {
            if let Some(target) = &formatted {
                batch = target.encode(batch)?;
            }
            append =
                append.write(engine, Given { upserts, ..Given::new(&batch, &columns) }).await?;
        }
    }
    Ok((append, turn))
}

/// Starts the query of a statement that writes its rows. `span` is the place to blame.
pub(crate) async fn execute(
    state: SessionState,
    plan: LogicalPlan,
    span: Span,
) -> Result<SendableRecordBatchStream> {
    if is_stream(&plan)? {
        let message = "a write that reads WITH (STREAMING = TRUE) would never commit; use CREATE STREAMING QUERY";
        return Err(Error::sql(message, span));
    }
    Ok(DataFrame::new(state, plan).execute_stream().await?)
}
