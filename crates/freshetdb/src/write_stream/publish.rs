//! Flush, finalize and commit: the calls that decide the fate of hidden rows.

use std::collections::HashSet;
use std::sync::Arc;

use freshetdb_sql::Name;
use freshetdb_store::{Error as StoreError, RowSet, Stream, StreamCall, StreamType, Table};

use super::{named, report_hidden_rows};
use crate::access::{Rights, Space};
use crate::engine::Engine;
use crate::write::{Changes, Destination, Staging};
use crate::{Error, Result, Session, WriteCode};

/// The stream and its hidden rows, as of one commit.
fn current(engine: &Engine, known: &Stream) -> Result<(Stream, Option<Arc<Table>>)> {
    Ok(engine.store.stream(known.id).ok_or_else(|| StoreError::no_stream(&known.spec.name))?)
}

/// Adds to `changes` a copy of the `rows` of `hidden`, in the stream's target.
async fn publish(
    engine: &Engine,
    stream: &Stream,
    hidden: Arc<Table>,
    rows: RowSet,
    changes: Changes,
) -> Result<Changes> {
    let destination = Destination::with_id(engine, stream.spec.target)?;
    destination.layout(engine)?;
    let mut staging = Staging::new(engine, &destination).await?;
    let listed = Arc::clone(&hidden);
    let list = move || Ok(listed.slices(&rows)?);
    for slice in if hidden.file_count() == 0 { list()? } else { engine.blocking(list).await? } {
        let (hidden, is_in_memory) = (Arc::clone(&hidden), slice.is_in_memory());
        let read =
            move || Ok(hidden.read(&slice, &(0..hidden.row_number_column()).collect::<Vec<_>>())?);
        let batches = if is_in_memory { read()? } else { engine.blocking(read).await? };
        staging = staging.write(engine, batches.into_iter().map(Into::into).collect()).await?;
    }
    staging.finish(engine, changes).await
}

/// Publishes the rows up to and including `offset`, or all. Returns how many were new.
pub(crate) async fn flush(
    session: &Session,
    stream: &Stream,
    offset: Option<u64>,
    writer: Option<u64>,
) -> Result<u64> {
    let engine = &*session.engine;
    loop {
        let (stream, hidden) = current(engine, stream)?;
        let (from, end) = (stream.position.visible_rows, stream.position.end_offset);
        let through = offset.unwrap_or(end.saturating_sub(1));
        let call = StreamCall::Flush { from, through };
        match stream.after(call, writer, engine.clock.now()) {
            Err(StoreError::Stream {
                code: WriteCode::OffsetAlreadyExists | WriteCode::OffsetOutOfRange,
                ..
            }) if offset.is_none() => return Ok(0),
            checked => checked?,
        };
        let (mut changes, rows) = (Changes::default(), RowSet::from(from..through + 1));
        changes.commit.call_stream(stream.id, call, writer);
        if let Some(hidden) = hidden {
            let mut published = engine.store.table_writer(&hidden)?;
            published.remove_all(&rows)?;
            changes.commit.write(published.finish()?);
            changes = publish(engine, &stream, hidden, rows, changes).await?;
        }
        match changes.submit(engine).await.await {
            Ok(_) => return Ok(through + 1 - from),
            Err(StoreError::Conflict { .. }) => {}
            Err(error) => return Err(refusal(session, error).after_rows(from as usize)),
        }
    }
}

/// Returns the number of rows that the stream has accepted.
pub(crate) async fn finalize(
    session: &Session,
    stream: &Stream,
    writer: Option<u64>,
) -> Result<u64> {
    let (mut changes, is_buffered) = (Changes::default(), stream.spec.kind == StreamType::Buffered);
    changes.commit.call_stream(stream.id, StreamCall::Finalize, writer);
    if is_buffered {
        changes.commit.truncate(stream.id);
    }
    let position = changes.submit(&session.engine).await.await?.streams[0];
    if is_buffered {
        report_hidden_rows(session, &Stream { position, ..stream.clone() });
    }
    Ok(position.end_offset)
}

/// Publishes the rows of all the streams, in the order given, or of none. Returns their number.
pub(crate) async fn commit(session: &Session, names: &[Name]) -> Result<u64> {
    let engine = &*session.engine;
    let (mut changes, mut streams, mut seen) = (Changes::default(), Vec::new(), HashSet::new());
    for name in names {
        let (stream, hidden) = current(engine, &named(engine, name)?)?;
        if !seen.insert(stream.id) {
            return Err(Error::refused(
                WriteCode::InvalidArgument,
                format!("write stream {name} is named twice"),
            )
            .at(name.span));
        }
        // Once it is finalized its rows cannot change, so these are the ones that it will commit.
        stream
            .after(StreamCall::Commit, None, engine.clock.now())
            .map_err(|error| Error::from(error).at(name.span))?;
        changes.commit.call_stream(stream.id, StreamCall::Commit, None);
        changes.commit.truncate(stream.id);
        streams.extend(hidden.map(|hidden| (stream, hidden)));
    }
    let rows = streams.iter().map(|(stream, _)| stream.position.end_offset).sum();
    for (stream, hidden) in streams {
        let rows = hidden.rows().clone();
        changes = publish(engine, &stream, hidden, rows, changes).await?;
    }
    changes.submit(engine).await.await.map_err(|error| refusal(session, error))?;
    Ok(rows)
}

/// Another user may have written the rows, so a key is shown only to one who may read the table.
fn refusal(session: &Session, mut error: StoreError) -> Error {
    if let StoreError::DuplicateKeys { table, key, .. } = &mut error
        && !session
            .access()
            .is_ok_and(|access| access.holds(Space::Object, table, Rights::SELECT_ROW))
    {
        "(hidden)".clone_into(key);
    }
    error.into()
}
