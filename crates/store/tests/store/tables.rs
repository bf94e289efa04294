//! Tables against a model, and their files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt64Type};
use freshetdb_store::*;
use futures::TryStreamExt;
use futures::executor::block_on;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::*;

/// A key, a value and a sequence value.
type Row = (i64, i64, Option<u8>);

fn create(db: &Db) -> TableId {
    let fields =
        [("key", DataType::Int64), ("value", DataType::Int64), ("sequence", DataType::Binary)];
    let mut spec = TableSpec::new(
        "t",
        &Schema::new(fields.map(|(name, of)| Field::new(name, of, true)).to_vec()),
    );
    (spec.key, spec.partition_column, spec.sequence_column) = (vec![0], Some(1), Some(2));
    let id = db.store.new_id();
    db.commit(|commit| commit.create_table(id, Arc::new(spec)));
    id
}

fn rows_of(rows: &[Row]) -> RecordBatch {
    batch(vec![
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))),
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1))),
        Arc::new(BinaryArray::from_iter(rows.iter().map(|row| row.2.map(|sequence| [sequence])))),
    ])
}

fn submit(db: &Db, id: TableId, rows: &[Row], action: impl Fn(usize) -> Action) -> PendingCommit {
    let mut writer = db.store.table_writer(&db.store.table(id).unwrap()).unwrap();
    writer.write(&rows_of(rows), action).unwrap();
    db.submit(|commit| commit.write(writer.finish().unwrap()))
}

fn try_read(table: &Table, rows: &RowSet) -> Result<BTreeMap<i64, i64>> {
    let mut found = BTreeMap::new();
    for slice in table.slices(rows)? {
        for batch in table.read(&slice, &[0, 1])? {
            let [keys, values] =
                [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>().values());
            keys.iter()
                .zip(values)
                .for_each(|(key, value)| assert_eq!(found.insert(*key, *value), None));
        }
    }
    Ok(found)
}

fn read(table: &Table, rows: &RowSet) -> BTreeMap<i64, i64> {
    try_read(table, rows).unwrap()
}

fn table_files(db: &Db) -> usize {
    block_on(db.storage.objects().list(Some(&"tables".into())).try_collect::<Vec<_>>())
        .unwrap()
        .len()
}

/// For each key its value, unless it is deleted, and its sequence value.
#[derive(Clone, Default)]
struct Model(BTreeMap<i64, (Option<i64>, Option<u8>)>);

impl Model {
    /// Returns whether the write is taken.
    fn write(&mut self, rows: &[Row], actions: &[Action]) -> bool {
        let mut next = self.clone();
        for (&(key, value, sequence), &action) in rows.iter().zip(actions) {
            let (old, last) = next.0.get(&key).copied().unwrap_or_default();
            match action {
                Action::Insert if old.is_some() => return false,
                _ if sequence.is_some() && sequence < last => {}
                _ => drop(
                    next.0.insert(key, ((action != Action::Delete).then_some(value), sequence)),
                ),
            }
        }
        *self = next;
        true
    }

    fn live(&self) -> BTreeMap<i64, i64> {
        self.0.iter().filter_map(|(key, (value, _))| Some((*key, (*value)?))).collect()
    }
}

#[test]
fn snapshots_lookups_and_kept_changes_match_a_model() {
    for seed in 0..12 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut db = Db::new(Storage::memory(), StoreOptions { inline_bytes: 600, ..manual() });
        let (id, mut model) = (create(&db), Model::default());
        let held_from = db.commit(|commit| commit.hold_table(id, 7, 0)).sequence;
        let (mut snapshots, mut versions) = (Vec::new(), vec![(held_from, model.live())]);
        for _ in 0..40 {
            // Writes that are queued together are validated against each other.
            let mut queued = Vec::new();
            for _ in 0..random.random_range(1..5) {
                let count = [1, 2, 5, 60][random.random_range(0..4)];
                let mut row = |_| {
                    (
                        random.random_range(0..80),
                        random.random_range(0..5),
                        random.random_bool(0.5).then(|| random.random()),
                    )
                };
                let rows: Vec<Row> = (0..count).map(&mut row).collect();
                let kinds =
                    &[Action::Upsert, Action::Delete, Action::Insert][..random.random_range(1..4)];
                let actions: Vec<_> =
                    rows.iter().map(|_| kinds[random.random_range(0..kinds.len())]).collect();
                queued.push((
                    submit(&db, id, &rows, |row| actions[row]),
                    model.write(&rows, &actions),
                    model.live(),
                ));
            }
            for (commit, is_taken, live) in queued {
                match commit.wait() {
                    Ok(receipt) if is_taken => versions.push((receipt.sequence, live)),
                    Err(Error::DuplicateKeys { .. }) if !is_taken => {}
                    other => panic!("seed {seed}: {other:?}"),
                }
            }
            match random.random_range(0..12) {
                0 | 1 => db.store.maintain().unwrap(),
                2 => {
                    snapshots.clear();
                    db.reopen();
                }
                3 => {
                    versions.drain(..versions.len() / 2);
                    db.commit(|commit| commit.hold_table(id, 7, versions[0].0));
                }
                4 if random.random_bool(0.3) => {
                    model = Model::default();
                    versions.push((db.commit(|commit| commit.truncate(id)).sequence, model.live()));
                }
                _ => {}
            }
            snapshots.push((db.store.table(id).unwrap(), model.live()));
            let (table, live) = &snapshots[random.random_range(0..snapshots.len())];
            assert_eq!(read(table, table.rows()), *live, "seed {seed}");
            assert_eq!(
                read(table, &table.find(&[Arc::new(Int64Array::from_iter_values(0..80))]).unwrap()),
                *live,
                "seed {seed}"
            );
        }

        let table = db.store.table(id).unwrap();
        for pair in versions.windows(2) {
            let [(before, old), (after, new)] = pair else { unreachable!() };
            let mut rows = read(&table, &table.rows_at(*before, None).unwrap());
            assert_eq!(rows, *old, "seed {seed}");
            for change in table.changes(*before, *after).unwrap() {
                read(&table, &change.removed)
                    .into_iter()
                    .for_each(|(key, value)| assert_eq!(rows.remove(&key), Some(value)));
                rows.extend(read(&table, &change.added()));
            }
            assert_eq!(rows, *new, "seed {seed}");
        }
    }
}

#[test]
fn a_removal_survives_compaction_and_loses_to_another_change() {
    let db = Db::memory();
    let id = create(&db);
    submit(&db, id, &[(1, 1, None), (2, 2, None)], |_| Action::Insert).wait().unwrap();
    let table = db.store.table(id).unwrap();
    let removal = |key: i64| {
        let slices =
            table.slices(&table.find(&[Arc::new(Int64Array::from(vec![key]))]).unwrap()).unwrap();
        let row = table.read(&slices[0], &[table.row_number_column(), 0]).unwrap().remove(0);
        let mut writer = db.store.table_writer(&table).unwrap();
        writer
            .remove(row.column(0).as_primitive::<UInt64Type>().values(), &row.columns()[1..])
            .unwrap();
        writer.finish().unwrap()
    };
    let (first, second) = (removal(1), removal(2));
    submit(&db, id, &[(2, 20, None)], |_| Action::Upsert).wait().unwrap();
    db.store.maintain().unwrap();
    db.commit(|commit| commit.write(first));
    assert!(matches!(db.try_commit(|commit| commit.write(second)), Err(Error::Conflict { .. })));
    let table = db.store.table(id).unwrap();
    assert_eq!(read(&table, table.rows()), [(2, 20)].into());
}

#[test]
fn a_file_goes_when_no_table_and_no_reader_has_it() {
    let mut db = Db::new(Storage::memory(), StoreOptions { inline_bytes: 0, ..manual() });
    let (id, clone) = (create(&db), db.store.new_id());
    for key in 0..8 {
        submit(&db, id, &[(key, key, None)], |_| Action::Insert).wait().unwrap();
    }
    assert!(submit(&db, id, &[(0, 0, None)], |_| Action::Insert).wait().is_err());
    db.store.maintain().unwrap();
    assert_eq!(table_files(&db), 1);

    db.commit(|commit| commit.clone_table(id, clone, "clone".to_owned()));
    db.store.maintain().unwrap();
    let mut abandoned = db.store.table_writer(&db.store.table(id).unwrap()).unwrap();
    abandoned.write(&rows_of(&[(9, 9, None)]), |_| Action::Insert).unwrap();
    std::mem::forget(abandoned.finish().unwrap());
    db.reopen();
    db.commit(|commit| commit.drop_table(id));
    let reader = db.store.table(clone).unwrap();
    db.commit(|commit| commit.truncate(clone));
    db.store.maintain().unwrap();
    assert_eq!((table_files(&db), read(&reader, reader.rows()).len()), (1, 8));
    drop(reader);
    db.store.maintain().unwrap();
    assert_eq!(table_files(&db), 0);
}

#[test]
fn a_flipped_byte_in_a_file_is_an_error_that_names_it() {
    let directory = tempfile::tempdir().unwrap();
    let mut db = Db::local(directory.path());
    let id = create(&db);
    submit(&db, id, &[(1, 1, None), (2, 1, Some(3))], |_| Action::Insert).wait().unwrap();
    db.store.maintain().unwrap();
    let path = files(&directory.path().join("objects/tables")).remove(0);
    let whole = std::fs::read(&path).unwrap();
    for at in (0..whole.len()).step_by(29) {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        std::fs::write(&path, damaged).unwrap();
        db.reopen();
        let table = db.store.table(id).unwrap();
        let outcome = try_read(&table, table.rows());
        assert!(
            matches!(&outcome, Err(Error::Damaged { object, .. }) if path.ends_with(object)),
            "byte {at}: {outcome:?}"
        );
    }
}

#[test]
fn an_expired_stream_goes_with_its_hidden_rows() {
    let db =
        Db::new(Storage::memory(), StoreOptions { inline_bytes: 0, ..StoreOptions::default() });
    let (target, stream) = (db.create(spec("topic", 1)), create(&db));
    let spec = StreamSpec {
        name: "s".to_owned(),
        target,
        kind: StreamType::Pending,
        ttl: Some(60 * SECOND),
    };
    db.commit(|commit| commit.create_stream(stream, spec));
    submit(&db, stream, &[(1, 1, None)], |_| Action::Insert).wait().unwrap();
    assert_eq!(table_files(&db), 1);
    db.clock.advance(60 * SECOND);
    eventually(|| db.store.streams().is_empty() && table_files(&db) == 0);
}
