use freshetdb_store::*;

use crate::support::*;

fn expiring(partitions: u32) -> TopicSpec {
    TopicSpec { retention_period: Some(10 * SECOND), ..spec("t", partitions) }
}

#[test]
fn rows_expire_oldest_first_and_readers_are_told_what_is_missing() {
    let mut db = Db::memory();
    let id = db.create(expiring(1));
    for n in 0..4 {
        db.append(id, [2 * n, 2 * n + 1]);
        db.clock.advance(SECOND);
    }
    db.store.maintain().unwrap();
    db.clock.advance(7 * SECOND);
    db.store.maintain().unwrap();
    db.reopen();
    assert_eq!(db.numbers(id), [4, 5, 6, 7]);
    let error = db.topic(id).extents(&[1], Budget::UNLIMITED).unwrap_err();
    assert!(matches!(&error, Error::OffsetsRemoved { missing, .. } if *missing == (1..4)));
    assert_eq!(error.to_string(), "retention removed offsets 1 to 3 of partition 0 of topic t");

    db.clock.advance(60 * SECOND);
    db.store.maintain().unwrap();
    assert_eq!((db.topic(id).stored_bytes(), db.segments().len()), (0, 0));
    assert_eq!(db.append(id, [8]).appended, [(id, 0, 8..9)]);
}

#[test]
fn holds_keep_rows_from_expiring() {
    let mut db = Db::memory();
    let id = db.create(expiring(2));
    (0..3).for_each(|n| drop(db.append(id, n * 4..n * 4 + 4)));
    db.clock.advance(60 * SECOND);
    let mut start_after = |change: &dyn Fn(&mut Commit)| {
        db.commit(change);
        db.store.maintain().unwrap();
        db.reopen();
        db.topic(id).start_offsets()
    };
    assert_eq!(start_after(&|c| c.set_hold(id, 1, vec![6])), [2, 0]);
    assert_eq!(start_after(&|c| c.set_hold(id, 2, vec![5, 5])), [2, 0]);
    assert_eq!(start_after(&|c| c.release_hold(id, 1)), [4, 4]);
    assert_eq!(start_after(&|c| c.release_hold(id, 2)), [6, 6]);
}

#[test]
fn the_size_cap_overrides_holds_without_being_asked() {
    const CAP: u64 = 1 << 20;
    let db = Db::new(Storage::memory(), StoreOptions::default());
    let id = db.create(TopicSpec { retention_bytes: Some(CAP), ..spec("t", 1) });
    db.commit(|commit| commit.set_hold(id, 1, vec![0]));
    db.append(id, 0..400_000);
    (400..500).for_each(|n| drop(db.append(id, n * 1000..(n + 1) * 1000)));

    eventually(|| db.topic(id).stored_bytes() <= CAP && db.segments().is_empty());
    let topic = db.topic(id);
    assert!(topic.stored_bytes() > CAP * 7 / 8);
    let start = topic.start_offsets()[0] as i64;
    assert!(db.numbers(id).into_iter().eq(start..500_000));
}

#[test]
fn the_clock_and_released_holds_wake_expiry() {
    let db = Db::new(Storage::memory(), StoreOptions::default());
    let id = db.create(expiring(1));
    db.commit(|commit| commit.set_hold(id, 1, vec![1]));
    db.append(id, [0]);
    db.append(id, [1]);
    db.clock.advance(10 * SECOND);
    eventually(|| db.topic(id).start_offsets() == [1]);
    db.commit(|commit| commit.release_hold(id, 1));
    eventually(|| db.topic(id).start_offsets() == [2]);
    db.append(id, [2]);
    db.clock.advance(10 * SECOND);
    eventually(|| db.topic(id).start_offsets() == [3]);
}

#[test]
fn a_hold_that_commits_while_a_trim_waits_still_counts() {
    let (db, faults) = Db::faulty(manual());
    let id = db.create(expiring(1));
    db.append(id, 0..50_000);
    db.clock.advance(60 * SECOND);
    // An old first piece and a young second one, so that planning has to fetch a footer.
    db.append(id, 0..50_000);

    std::thread::scope(|scope| {
        let stalled = faults.get.gate.lock();
        scope.spawn(|| db.store.maintain().unwrap());
        eventually(|| faults.get.calls() == 1);
        db.commit(|commit| commit.set_hold(id, 1, vec![0]));
        drop(stalled);
    });
    assert_eq!(db.topic(id).start_offsets(), [0]);
}
