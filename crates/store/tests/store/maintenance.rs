use freshetdb_store::*;

use crate::support::*;

#[test]
fn extents_are_the_same_after_flushes_merges_and_reopens() {
    let directory = tempfile::tempdir().unwrap();
    let mut db = Db::local(directory.path());
    let id = db.create(spec("t", 3));
    let mut seen = Vec::new();
    for round in 0..20 {
        let ends = db.topic(id).end_offsets();
        db.append(id, 0..if round == 1 { 30_000 } else { round + 1 });
        db.clock.advance(SECOND);
        db.commit(|commit| commit.set_producer(id, 1, frontier(&[("at", round)])));
        db.append(id, [round]);
        seen.extend(db.topic(id).extents(&ends, Budget::UNLIMITED).unwrap());
        let rows = db.numbers(id);

        db.store.maintain().unwrap();
        db.reopen();
        assert_eq!(stable(all_extents(&db.topic(id))), stable(seen.clone()));
        assert_eq!(db.numbers(id), rows);
    }
    assert!(db.segments().len() < 10);
    assert_eq!(files(&directory.path().join("log")).len(), 1);
}

#[test]
fn files_stay_until_their_last_reader_lets_go() {
    let db = Db::new(Storage::memory(), StoreOptions::default());
    let id = db.create(spec("t", 1));
    db.append(id, 0..50_000);
    let reader = db.topic(id);
    db.commit(|commit| commit.drop_topic(id));
    db.store.maintain().unwrap();
    assert_eq!(numbers(&reader, &all_extents(&reader)).len(), 50_000);
    drop(reader);
    eventually(|| db.segments().is_empty());
}

#[test]
fn orphans_are_swept_but_not_what_a_live_writer_has_staged() {
    let directory = tempfile::tempdir().unwrap();
    let mut db = Db::local(directory.path());
    let id = db.create(spec("t", 1));
    db.append(id, 0..50_000);
    std::mem::forget(db.stage(id, events(0..50_000)));
    let unfinished = directory.path().join("objects/staging/1-1");
    std::fs::write(&unfinished, "half").unwrap();

    db.reopen();
    let staged = db.stage(id, events(50_000..100_000));
    assert_eq!(db.segments().len(), 3);
    db.store.maintain().unwrap();
    assert_eq!((db.segments().len(), unfinished.exists()), (2, false));
    db.commit(|commit| commit.append(staged));
    assert!(db.numbers(id).into_iter().eq(0..100_000));
}

#[test]
fn the_log_and_the_segment_count_level_off_by_themselves() {
    let options =
        StoreOptions { flush_bytes: 5_000, snapshot_log_bytes: 100_000, ..StoreOptions::default() };
    let mut db = Db::new(Storage::memory(), options);
    let id = db.create(spec("t", 2));
    (0..2000).for_each(|n| drop(db.append(id, [n])));
    let log = db.storage.log();
    eventually(|| {
        let files = log.list().unwrap();
        let is_short = |file| log.read(file).is_ok_and(|content| content.len() < 100_000);
        files.len() == 1 && is_short(files[0]) && (1..20).contains(&db.segments().len())
    });
    db.reopen();
    assert!(db.numbers(id).into_iter().eq(0..2000));
}

#[test]
fn a_failed_flush_loses_nothing_and_is_tried_again() {
    let (db, faults) = Db::faulty(StoreOptions { flush_bytes: 1, ..StoreOptions::default() });
    let id = db.create(spec("t", 1));
    faults.put.fail(true);
    db.append(id, [0]);
    eventually(|| faults.put.calls() > 0);
    assert!(matches!(db.store.maintain(), Err(Error::Io { .. })));
    faults.put.fail(false);
    eventually(|| !db.segments().is_empty());
    assert_eq!(db.numbers(id), [0]);
}

#[test]
fn a_flush_that_races_a_drop_does_not_touch_the_topics_successor() {
    let (mut db, faults) = Db::faulty(manual());
    let id = db.create(spec("t", 1));
    db.append(id, [1]);
    std::thread::scope(|scope| {
        let stalled = faults.put.gate.lock();
        scope.spawn(|| db.store.maintain().unwrap());
        eventually(|| faults.put.calls() == 1);
        db.commit(|commit| {
            commit.drop_topic(id);
            commit.create_topic(id, spec("t", 1));
        });
        db.append(id, [2]);
        drop(stalled);
    });
    db.reopen();
    assert_eq!((db.numbers(id), db.segments().len()), (vec![2], 0));
}
