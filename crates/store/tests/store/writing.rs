use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{BinaryArray, Int32Array, Int64Array, StringViewArray};
use freshetdb_store::*;

use crate::support::*;

fn in_partition(topic: &Topic, partition: u32) -> Vec<i64> {
    let mut extents = all_extents(topic);
    extents.retain(|extent| extent.partition == partition);
    numbers(topic, &extents)
}

#[test]
fn rows_without_a_key_are_dealt_in_turn_across_commits() {
    let db = Db::memory();
    let id = db.create(spec("t", 3));
    db.append(id, 0..4);
    let receipt = db.append(id, 4..6);
    assert_eq!(receipt.appended, [(id, 1, 1..2), (id, 2, 1..2)]);
    let dealt = [0, 1, 2].map(|partition| in_partition(&db.topic(id), partition));
    assert_eq!(dealt, [[0, 3], [1, 4], [2, 5]]);
}

#[test]
fn a_key_stays_in_one_partition_in_order() {
    let db = Db::memory();
    let id = db.create(TopicSpec { key: vec![1], ..spec("t", 4) });
    db.append(id, 0..40_000);
    db.append(id, 40_000..40_010);
    let mut homes = HashMap::new();
    for partition in 0..4 {
        let numbers = in_partition(&db.topic(id), partition);
        assert!(numbers.is_sorted());
        for n in numbers {
            assert_eq!(*homes.entry(n % 10).or_insert(partition), partition);
        }
    }
    // Stored rows depend on this assignment, so it must never change.
    assert_eq!(Vec::from_iter((0..10).map(|key| homes[&key])), [3, 0, 1, 0, 3, 0, 2, 0, 0, 3]);
    assert_eq!(db.numbers(id).len(), 40_010);
}

#[test]
fn no_partition_lags_far_behind_the_input_order() {
    let db = Db::memory();
    let id = db.create(spec("t", 200));
    db.append(id, 0..400_000);
    let mut newest = 0;
    for n in db.numbers(id) {
        newest = n.max(newest);
        assert!(newest - n < 131_072);
    }
    assert_eq!(newest, 399_999);
}

#[test]
fn blocks_are_bounded_and_small_batches_are_joined() {
    let db = Db::memory();
    let id = db.create(spec("t", 1));
    let mut writer = db.store.writer(&db.topic(id));
    for start in (0..10_000).step_by(100) {
        writer.write(events(start..start + 100).into()).unwrap();
    }
    writer.write(events(10_000..27_000).into()).unwrap();
    let staged = writer.finish().unwrap();
    assert_eq!(staged.rows(), 27_000);
    let receipt = db.commit(|commit| commit.append(staged));
    assert_eq!(receipt.appended, [(id, 0, 0..27_000)]);
    let sizes = Vec::from_iter(all_extents(&db.topic(id)).iter().map(Extent::rows));
    assert_eq!(sizes, [8100, 1900, 8192, 8192, 616]);
    assert!(db.numbers(id).into_iter().eq(0..27_000));
}

#[test]
fn a_message_larger_than_a_block_gets_its_own() {
    let db = Db::memory();
    let id = db.create(TopicSpec::raw("t"));
    let messages = [400, 400, 400, 3000, 1, 1].map(|kib| vec![b'x'; kib << 10]);
    let messages = batch(vec![Arc::new(BinaryArray::from_iter_values(messages))]);
    db.append_rows(id, messages.clone());
    let topic = db.topic(id);
    let extents = all_extents(&topic);
    assert!(extents.iter().map(Extent::rows).eq([2, 1, 1, 2]));
    let read = topic.read(&extents, &[0]).unwrap().batch;
    assert_eq!(read.columns(), messages.columns());
}

#[test]
fn bad_rows_are_named_and_leave_the_writer_usable() {
    let db = Db::memory();
    let id = db.create(spec("t", 1));
    let mut writer = db.store.writer(&db.topic(id));
    writer.write(events(0..5).into()).unwrap();
    let text = events(0..2).column(1).clone();
    let mut refusal = |rows: Rows| writer.write(rows).unwrap_err().to_string();

    let with_null = Arc::new(Int64Array::from(vec![Some(1), None]));
    assert_eq!(
        refusal(batch(vec![with_null, text.clone()]).into()),
        "column n of topic t is NOT NULL, but is NULL at row index 6"
    );
    let narrow = Arc::new(Int32Array::from(vec![1, 2]));
    assert!(refusal(batch(vec![narrow, text.clone()]).into()).ends_with("n is Int64, not Int32"));
    assert!(refusal(batch(vec![text]).into()).ends_with("it has 2 columns, not 1"));
    let short_lag = Rows { batch: events(0..2), lag: Some(vec![1].into()) };
    assert!(refusal(short_lag).ends_with("2 rows come with 1 lags"));

    db.commit(|commit| commit.append(writer.finish().unwrap()));
    assert_eq!(db.numbers(id), [0, 1, 2, 3, 4]);
}

fn small_segments() -> StoreOptions {
    StoreOptions { segment_bytes: 200_000, ..manual() }
}

#[test]
fn large_input_bypasses_the_log_and_is_deleted_unless_committed() {
    let db = Db::new(Storage::memory(), small_segments());
    let id = db.create(spec("t", 1));
    let mut writer = db.store.writer(&db.topic(id));
    writer.write(events(0..100_000).into()).unwrap();
    assert!(db.segments().len() > 3);
    drop(writer);
    assert!(db.segments().is_empty());
    drop(db.stage(id, events(0..100_000)));
    assert!(db.segments().is_empty());

    db.append(id, 0..100_000);
    assert!(db.storage.log().read(1).unwrap().len() < 2048);
    assert!(db.numbers(id).into_iter().eq(0..100_000));
}

#[test]
fn a_writer_that_lost_rows_cannot_finish() {
    let (db, faults) = Db::faulty(small_segments());
    let id = db.create(spec("t", 1));
    let mut writer = db.store.writer(&db.topic(id));
    faults.put.fail(true);
    let error = writer.write(events(0..100_000).into()).unwrap_err();
    faults.put.fail(false);
    assert_eq!(writer.finish().unwrap_err(), error);
    db.append(id, 0..100_000);
}

#[test]
fn full_tails_make_writers_write_their_own_segments() {
    let db = Db::new(Storage::memory(), StoreOptions { max_tail_bytes: 10_000, ..manual() });
    let id = db.create(spec("t", 1));
    (0..40).for_each(|n| drop(db.append(id, [n])));
    assert!((20..35).contains(&db.segments().len()));

    db.store.maintain().unwrap();
    db.append(id, [40]);
    assert_eq!(db.segments().len(), 1);
    assert!(db.numbers(id).into_iter().eq(0..41));
}

#[test]
fn a_few_waiting_rows_do_not_keep_their_whole_batch_alive() {
    let texts = StringViewArray::from_iter_values((0..1000).map(|n| format!("{n:0100}")));
    let buffer = texts.data_buffers()[0].clone();
    let row = batch(vec![Arc::new(texts)]).slice(0, 1);
    let db = Db::memory();
    let id = db.create(TopicSpec::typed("t", row.schema()));
    let mut writer = db.store.writer(&db.topic(id));
    writer.write(row.into()).unwrap();
    assert_eq!(buffer.strong_count(), 1);
}
