use std::sync::atomic::Ordering::SeqCst;

use arrow::array::Int64Array;
use freshetdb_store::*;

use crate::support::*;

#[test]
fn extents_are_clipped_skipped_and_budgeted() {
    let db = Db::memory();
    let id = db.create(spec("t", 2));
    (0..3).for_each(|n| drop(db.append(id, n * 10..n * 10 + 10)));
    for _ in 0..2 {
        let topic = db.topic(id);
        let scan = |from: &[u64], rows, bytes| {
            let extents = topic.extents(from, Budget { rows, bytes }).unwrap();
            Vec::from_iter(extents.into_iter().map(|e| (e.partition, e.offsets)))
        };
        let all = u64::MAX;
        assert_eq!(scan(&[], 0, 0), [(0, 0..5)]);
        assert_eq!(scan(&[], all, 1), [(0, 0..5)]);
        assert_eq!(scan(&[7], 9, all), [(1, 0..5), (0, 7..10), (1, 5..10)]);
        assert_eq!(scan(&[all, 9], all, all), [(1, 9..10), (1, 10..15)]);
        assert_eq!(scan(&[15, 99], all, all), []);
        db.store.maintain().unwrap();
    }
}

#[test]
fn a_snapshot_does_not_see_later_commits() {
    let db = Db::memory();
    let id = db.create(spec("t", 1));
    db.append(id, 0..3);
    let old = db.topic(id);
    db.clock.advance(SECOND);
    db.append(id, 3..6);
    assert_eq!(numbers(&old, &all_extents(&old)), [0, 1, 2]);
    assert_eq!(old.offsets_at(i64::MAX).unwrap(), [3]);
    let beyond = old.read(&all_extents(&db.topic(id)), &[0]);
    assert!(matches!(beyond, Err(Error::InvalidArgument(_))));
}

#[test]
fn projections_may_repeat_and_reorder_columns() {
    let db = Db::memory();
    let id = db.create(spec("t", 1));
    db.append(id, 0..10);
    db.append(id, 10..20);
    for _ in 0..2 {
        let topic = db.topic(id);
        let mut extents = all_extents(&topic);
        (extents[0].offsets, extents[1].offsets) = (14..16, 8..12);
        let read = topic.read(&extents, &[1, 0, 1]).unwrap().batch;
        let expected = events([14, 15, 8, 9, 10, 11]).project(&[1, 0, 1]).unwrap();
        assert_eq!(read.columns(), expected.columns());
        assert_eq!(read.schema().field(0).name(), "text");
        assert_eq!(topic.read(&[], &[1]).unwrap().batch.num_rows(), 0);
        assert!(topic.read(&extents, &[2]).is_err());
        db.store.maintain().unwrap();
    }
}

#[test]
fn a_read_fetches_each_block_once_and_only_its_columns() {
    let (db, faults) = Db::faulty(manual());
    let id = db.create(spec("t", 2));
    (0..200).for_each(|n| drop(db.append(id, n * 10..n * 10 + 10)));
    db.store.maintain().unwrap();
    let topic = db.topic(id);
    let extents = all_extents(&topic);
    assert_eq!(extents.iter().filter(|e| e.starts_block).count(), 2);

    let cost = |projection: &[usize]| {
        let (gets, _) = (faults.get.calls(), faults.bytes_read.swap(0, SeqCst));
        let rows = topic.read(&extents, projection).unwrap();
        assert_eq!(rows.batch.num_rows(), 2000);
        (faults.get.calls() - gets, faults.bytes_read.load(SeqCst))
    };
    assert_eq!(cost(&[]), (0, 0));
    assert!(matches!(cost(&[0]), (2, 16_000..17_000)));
    assert!(matches!(cost(&[0, 1]), (2, 27_000..)));
}

#[test]
fn footers_are_loaded_on_demand_into_a_bounded_cache() {
    let (mut db, faults) =
        Db::faulty(StoreOptions { inline_bytes: 0, footer_cache_bytes: 3000, ..manual() });
    let id = db.create(spec("t", 4));
    (0..12).for_each(|n| drop(db.append(id, [n])));
    db.reopen();
    let one = Budget { rows: 1, bytes: 1 };
    for _ in 0..2 {
        db.topic(id).extents(&[], one).unwrap();
        assert_eq!(faults.get.calls(), 1);
    }
    all_extents(&db.topic(id));
    assert_eq!(faults.get.calls(), 12);
    db.topic(id).extents(&[], one).unwrap();
    assert_eq!(faults.get.calls(), 13);
}

#[test]
fn the_lag_follows_its_rows_and_is_otherwise_absent() {
    let mut db = Db::memory();
    let id = db.create(spec("t", 2));
    db.append(id, 0..2);
    let lagging =
        Rows { batch: events(2..6), lag: Some(vec![Some(20), Some(30), None, Some(50)].into()) };
    db.append_rows(id, lagging);
    for _ in 0..2 {
        let topic = db.topic(id);
        let extents = all_extents(&topic);
        let expected = Int64Array::from(vec![None, None, Some(20), None, Some(30), Some(50)]);
        assert_eq!(topic.read(&extents, &[0]).unwrap().lag, Some(expected));
        assert_eq!(topic.read(&extents[..2], &[0]).unwrap().lag, None);
        db.store.maintain().unwrap();
        db.reopen();
    }
}
