//! Rows as JSON, in the manner of BigQuery's `tabledata.insertAll`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Schema, TimeUnit};
use freshetdb_formats::{DecodeOptions, HAS_DEFAULT, JsonDecoder};
use freshetdb_sql::Name;
use freshetdb_store::Error as StoreError;

use super::layout::{Causes, bad_rows};
use super::{Changes, Destination, Given, Layout, insert_ids};
use crate::access::{Rights, Space};
use crate::{Error, Result, RowError, Session};

const MAX_ID_BYTES: usize = 1024;

/// A request for [`Session::insert_all`](crate::Session::insert_all).
#[derive(Debug, Clone, Default)]
pub struct InsertAll {
    /// The rows.
    pub rows: Vec<JsonRow>,
    /// Store the good rows even if some are bad. Otherwise one bad row fails the request.
    pub skip_invalid_rows: bool,
    /// Pass over fields that match no column. Otherwise such a field makes its row bad.
    pub ignore_unknown_values: bool,
}

/// One row of an [`InsertAll`].
#[derive(Debug, Clone, Default)]
pub struct JsonRow {
    /// The row is passed over if one with this id was stored in the same table or topic within
    /// [`INSERT_ID_WINDOW`](crate::INSERT_ID_WINDOW). An empty id counts as none.
    pub insert_id: Option<String>,
    /// A JSON object. A number bound for a timestamp counts seconds since 1970.
    pub json: String,
}

/// What became of an [`InsertAll`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inserted {
    /// The number of rows stored.
    pub rows: u64,
    /// The indexes of the rows that were passed over for their `insert_id`.
    pub duplicates: Vec<usize>,
    /// The bad rows that were skipped.
    pub errors: Vec<RowError>,
}

pub(crate) async fn insert_all(
    session: &Session,
    name: &Name,
    mut request: InsertAll,
) -> Result<Inserted> {
    let engine = &session.engine;
    session.access()?.require(Space::Object, &name.text, Rights::UPDATE_ROW)?;
    let mut causes = Causes::new();
    for (index, row) in request.rows.iter_mut().enumerate() {
        row.insert_id.take_if(|id| id.is_empty());
        if row.insert_id.as_ref().is_some_and(|id| id.len() > MAX_ID_BYTES) {
            causes.insert(index, format!("its insertId is longer than {MAX_ID_BYTES} bytes"));
        }
    }
    // Each round either ends the call, finds a bad row, or follows another commit's progress.
    loop {
        let destination = Destination::named(engine, name)?;
        destination.check_not_sealed()?;
        let now = engine.clock.now();
        let mut rows: Vec<_> =
            (0..request.rows.len()).filter(|row| !causes.contains_key(row)).collect();
        let blame = |causes: &mut Causes, rows: &[usize], error: Error| match error.row_errors() {
            [] => Err(error),
            errors => {
                causes.extend(errors.iter().map(|error| (rows[error.index], error.cause.clone())));
                Ok(())
            }
        };
        let mut stored = match decode(&*destination.layout(engine)?, &request, &rows, now) {
            Ok(_) if !(causes.is_empty() || request.skip_invalid_rows) => {
                return Err(bad_rows(causes));
            }
            Ok(stored) => stored,
            Err(error) => {
                blame(&mut causes, &rows, error)?;
                continue;
            }
        };

        if destination
            .layout(engine)?
            .change_type
            .is_some_and(|column| stored.column(column).null_count() < stored.num_rows())
        {
            session.access()?.require(Space::Object, &name.text, Rights::ERASE_ROW)?;
        }
        let (mut changes, mut duplicates) = (Changes::default(), Vec::new());
        let ids: Vec<_> = rows.iter().map(|&row| request.rows[row].insert_id.clone()).collect();
        if ids.iter().any(Option::is_some) {
            let (store, seen, target) =
                (engine.store.clone(), insert_ids::table(engine).await?, destination.id());
            let claim = move || {
                insert_ids::purge(&store, &seen, now)?;
                let seen = store.table(seen.id()).unwrap_or(seen);
                Ok((
                    insert_ids::claim(&store, &seen, target, &ids, now, &mut changes.commit)?,
                    changes,
                ))
            };
            let is_new;
            (is_new, changes) = engine.blocking(claim).await?;
            let mut verdicts = is_new.iter();
            duplicates = rows.extract_if(.., |_| verdicts.next() == Some(&false)).collect();
            stored = filter_record_batch(&stored, &is_new.into())?;
        }
        match changes.with_batch(engine, &destination, stored).await?.submit(engine).await.await {
            Ok(_) => {
                let errors =
                    causes.into_iter().map(|(index, cause)| RowError { index, cause }).collect();
                return Ok(Inserted { rows: rows.len() as u64, duplicates, errors });
            }
            Err(StoreError::Conflict { .. }) => {}
            Err(StoreError::DuplicateKeys { table, .. }) if table == insert_ids::TABLE => {}
            Err(error) => blame(&mut causes, &rows, error.into())?,
        }
    }
}

/// The stored form of the request's `rows`, or the errors of some, by their index in `rows`.
fn decode(layout: &Layout, request: &InsertAll, rows: &[usize], now: i64) -> Result<RecordBatch> {
    let messages = BinaryArray::from_iter_values(rows.iter().map(|&row| &request.rows[row].json));
    let columns: Vec<_> = layout.writable().collect();
    let fields = layout.schema_of(&columns).fields().to_vec().into_iter().zip(&columns).map(
        |(field, column)| {
            let marks = layout
                .defaults
                .contains_key(column)
                .then(|| (HAS_DEFAULT.to_owned(), String::new()));
            Arc::unwrap_or_clone(field).with_metadata(marks.into_iter().collect())
        },
    );
    // A raw topic has no fields to read, and its messages need only be JSON objects.
    let schema = Schema::new(fields.filter(|_| !layout.raw).collect::<Vec<_>>());
    let options = DecodeOptions {
        timestamp_unit: Some(TimeUnit::Second),
        strict: !(request.ignore_unknown_values || layout.raw),
    };
    let all: Vec<_> = (0..schema.fields().len()).collect();
    let (decoded, absent) =
        JsonDecoder::try_new(Arc::new(schema), &all, &options)?.decode_with_absent(&messages);
    if !decoded.errors.is_empty() {
        return Err(Error::bad_rows(decoded.errors));
    }
    let batch = match layout.raw {
        true => RecordBatch::try_from_iter([("", Arc::new(messages) as ArrayRef)])?,
        false => decoded.batch,
    };
    layout.complete(Given { absent: &absent, ..Given::new(&batch, &columns) }, now)
}
