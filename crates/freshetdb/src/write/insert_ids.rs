//! The `insertId`s that have been seen lately. They are the keys of a hidden table, written in the
//! same commit as their rows, so a repeat is caught whatever runs beside it or restarts between.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, UInt64Array,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::compute::kernels::cmp::lt_eq;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt64Type};
use freshetdb_store::{Action, Commit, Store, Table, TableSpec, TableWriter};

use crate::Result;
use crate::engine::Engine;

/// For this long after a row is stored, another with its `insertId` and target is a duplicate.
pub const INSERT_ID_WINDOW: Duration = Duration::from_secs(600);

pub(super) const TABLE: &str = ".sys/insert_ids";
/// Expired ids are left for this long, so that they go many at a time.
const PURGE_DELAY: i64 = 60_000_000_000;
const PURGED_AT: &str = "insert_ids/purged_at";

/// The table, which is made when it is first needed.
pub(super) async fn table(engine: &Engine) -> Result<Arc<Table>> {
    let mut ddl = None;
    loop {
        if let Some(table) = engine.store.table_named(TABLE) {
            return Ok(table);
        }
        if ddl.is_none() {
            ddl = Some(engine.ddl.lock().await);
            continue;
        }
        let columns =
            [("target", DataType::UInt64), ("id", DataType::Utf8), ("at", DataType::Int64)];
        let schema = Schema::new(
            columns.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec(),
        );
        let mut spec = TableSpec::new(TABLE, &schema);
        spec.key = vec![0, 1];
        let mut commit = Commit::default();
        commit.create_table(engine.store.new_id(), Arc::new(spec));
        engine.store.commit(commit).await?;
    }
}

/// Adds to `commit` a claim on each of `ids` that is free at `now`, and says which those are. The
/// commit is refused if another makes one of the claims first.
pub(super) fn claim(
    store: &Store,
    table: &Table,
    target: u64,
    ids: &[Option<String>],
    now: i64,
    commit: &mut Commit,
) -> Result<Vec<bool>> {
    let rows = |ids: &mut dyn Iterator<Item = &String>| -> [ArrayRef; 3] {
        let ids = StringArray::from_iter_values(ids.collect::<Vec<_>>());
        let count = ids.iter().len();
        [
            Arc::new(UInt64Array::from_value(target, count)),
            Arc::new(ids),
            Arc::new(Int64Array::from_value(now, count)),
        ]
    };
    let expired_by = now - INSERT_ID_WINDOW.as_nanos() as i64;
    let (mut writer, mut taken) = (store.table_writer(table)?, HashSet::new());
    for slice in table.slices(&table.find(&rows(&mut ids.iter().flatten())[..2])?)? {
        for batch in table.read(&slice, &[0, 1, 2, table.row_number_column()])? {
            remove_expired(&mut writer, &batch, expired_by)?;
            let seen = batch
                .column(1)
                .as_string::<i32>()
                .iter()
                .zip(batch.column(2).as_primitive::<Int64Type>());
            taken.extend(
                seen.filter(|(_, at)| *at > Some(expired_by))
                    .filter_map(|(id, _)| id.map(str::to_owned)),
            );
        }
    }
    let is_new: Vec<_> =
        ids.iter().map(|id| id.as_ref().is_none_or(|id| taken.insert(id.clone()))).collect();
    let mut claimed =
        ids.iter().zip(&is_new).filter_map(|(id, is_new)| id.as_ref().filter(|_| *is_new));
    writer.write(
        &RecordBatch::try_new(Arc::clone(&table.spec().schema), rows(&mut claimed).to_vec())?,
        |_| Action::Insert,
    )?;
    commit.write(writer.finish()?);
    Ok(is_new)
}

/// Forgets expired ids, if that has not been done lately.
pub(super) fn purge(store: &Store, table: &Table, now: i64) -> Result<()> {
    let last = store
        .record(PURGED_AT)
        .and_then(|bytes| bytes.first_chunk().copied())
        .map(i64::from_le_bytes);
    if last.is_some_and(|last| now.saturating_sub(last) < PURGE_DELAY) {
        return Ok(());
    }
    let mut writer = store.table_writer(table)?;
    // The oldest come first.
    'slices: for slice in table.slices(table.rows())? {
        for batch in table.read(&slice, &[0, 1, 2, table.row_number_column()])? {
            if remove_expired(&mut writer, &batch, now - INSERT_ID_WINDOW.as_nanos() as i64)? == 0 {
                break 'slices;
            }
        }
    }
    let mut commit = Commit::default();
    commit.write(writer.finish()?);
    commit.put(PURGED_AT.to_owned(), now.to_le_bytes().to_vec().into());
    match store.commit(commit).wait() {
        Ok(_) | Err(freshetdb_store::Error::Conflict { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn remove_expired(writer: &mut TableWriter, rows: &RecordBatch, expired_by: i64) -> Result<usize> {
    let expired =
        filter_record_batch(rows, &lt_eq(rows.column(2), &Int64Array::new_scalar(expired_by))?)?;
    writer
        .remove(expired.column(3).as_primitive::<UInt64Type>().values(), &expired.columns()[..2])?;
    Ok(expired.num_rows())
}
