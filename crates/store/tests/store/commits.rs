use bytes::Bytes;
use freshetdb_store::*;
use futures::FutureExt;

use crate::faults::Faults;
use crate::support::*;

/// Runs `queue` while one commit is stuck in its sync, so that all it queues form one group.
fn behind_a_sync<T>(db: &Db, faults: &Faults, queue: impl FnOnce() -> T) -> T {
    let _stalled = faults.log_sync.gate.lock();
    let syncs = faults.log_sync.calls();
    drop(db.put("first"));
    eventually(|| faults.log_sync.calls() > syncs);
    queue()
}

#[test]
fn queued_commits_share_one_sync_and_keep_their_order() {
    let (db, faults) = Db::faulty(manual());
    let syncs = faults.log_sync.calls();
    let pending: Vec<_> =
        behind_a_sync(&db, &faults, || (0..50).map(|n| db.put(&n.to_string())).collect());
    let sequences = pending.into_iter().map(|p| p.wait().unwrap().sequence);
    assert!(sequences.eq(2..52));
    assert_eq!(faults.log_sync.calls() - syncs, 2);
}

#[test]
fn nothing_is_visible_or_acknowledged_before_its_sync() {
    let (db, faults) = Db::faulty(manual());
    let id = db.create(spec("t", 1));
    let (staged, watch) = (db.stage(id, events(0..3)), db.store.watch(id));

    let stalled = faults.log_sync.gate.lock();
    let syncs = faults.log_sync.calls();
    let mut pending = db.submit(|commit| commit.append(staged));
    eventually(|| faults.log_sync.calls() > syncs);
    assert!((&mut pending).now_or_never().is_none());
    assert_eq!(db.topic(id).end_offsets(), [0]);
    assert!(!watch.has_changed().unwrap());

    drop(stalled);
    assert_eq!(pending.wait().unwrap().appended, [(id, 0, 0..3)]);
    assert_eq!(db.numbers(id), [0, 1, 2]);
    assert!(watch.has_changed().unwrap());
}

#[test]
fn a_refused_commit_changes_nothing_and_spares_its_group() {
    let (mut db, faults) = Db::faulty(manual());
    let id = db.create(spec("t", 1));
    let (doomed, spared) = (db.stage(id, events(0..50_000)), db.stage(id, events([7])));
    let pending = behind_a_sync(&db, &faults, || {
        [
            db.submit(|commit| commit.journal_append(1, 5, Bytes::new())),
            db.submit(|commit| {
                commit.append(doomed);
                commit.put("doomed".into(), Bytes::new());
                commit.create_topic(100, spec("u", 1));
                commit.journal_append(1, 5, Bytes::new());
            }),
            db.submit(|commit| {
                commit.create_topic(101, spec("U", 1));
                commit.append(spared);
            }),
        ]
    });
    let [before, refused, after] = pending.map(PendingCommit::wait);
    assert!(matches!(refused, Err(Error::JournalFenced { last: 5, .. })));
    assert_eq!(after.unwrap().sequence, before.unwrap().sequence + 1);
    assert!(db.segments().is_empty());

    for _ in 0..2 {
        assert_eq!(db.numbers(id), [7]);
        assert_eq!(keys(&db.store), ["first"]);
        assert_eq!(db.store.topic_named("u").unwrap().id(), 101);
        db.reopen();
    }
}

#[test]
fn a_failed_sync_stops_all_writes_but_not_reads() {
    let (mut db, faults) = Db::faulty(manual());
    let id = db.create(spec("t", 1));
    db.append(id, [1]);
    let staged = db.stage(id, events(0..50_000));

    faults.log_sync.fail(true);
    let error = db.try_commit(|commit| commit.append(staged)).unwrap_err();
    assert!(matches!(&error, Error::WritesStopped { cause } if cause.contains("injected")));
    faults.log_sync.fail(false);

    let writes = (faults.log_write.calls(), faults.put.calls());
    assert_eq!(db.put("later").wait().unwrap_err(), error);
    assert_eq!(db.store.maintain().unwrap_err(), error);
    assert_eq!(db.store.put_blob("b", vec![]).unwrap_err(), error);
    assert_eq!(db.numbers(id), [1]);
    assert_eq!(db.store.close().unwrap_err(), error);
    assert_eq!((faults.log_write.calls(), faults.put.calls()), writes);

    // The record did reach the disk, so its segment must not have been deleted.
    db.open_again();
    assert_eq!(db.numbers(id).len(), 50_001);
}

#[test]
fn write_times_never_go_back() {
    let mut db = Db::memory();
    db.clock.advance(SECOND);
    let first = db.put("a").wait().unwrap().write_time;
    assert_eq!(first, db.clock.now());
    db.clock.set(0);
    db.store.maintain().unwrap();
    db.reopen();
    assert_eq!(db.put("b").wait().unwrap().write_time, first);
}

#[test]
fn ids_are_not_used_again() {
    let mut db = Db::memory();
    let in_a_record = db.store.new_id();
    db.put(&in_a_record.to_string()).wait().unwrap();
    db.reopen();
    assert!(db.store.new_id() > in_a_record);

    db.commit(|commit| commit.create_topic(500, spec("t", 1)));
    db.commit(|commit| commit.drop_topic(500));
    db.store.maintain().unwrap();
    db.reopen();
    assert!(db.store.new_id() > 500);
}

#[test]
fn records_are_listed_by_prefix() {
    let db = Db::memory();
    for key in ["view/b", "query/a", "view/a", "views", "view/gone"] {
        db.put(key).wait().unwrap();
    }
    db.commit(|commit| commit.delete("view/gone".into()));
    let views = db.store.records("view/");
    assert!(views.iter().map(|(key, _)| key).eq(["view/a", "view/b"]));
    assert_eq!(db.store.record("views").unwrap(), "views".repeat(3));
}

#[test]
fn a_journal_fences_stale_numbers_even_when_trimmed_empty() {
    let mut db = Db::memory();
    let append = |db: &Db, number| db.try_commit(|c| c.journal_append(9, number, "step".into()));
    for number in [0, 1, 4] {
        append(&db, number).unwrap();
    }
    db.commit(|commit| commit.journal_trim(9, 4));
    assert_eq!(db.store.journal(9), [(4, "step".into())]);

    db.commit(|commit| commit.journal_trim(9, 100));
    db.store.maintain().unwrap();
    db.reopen();
    assert_eq!(
        append(&db, 4).unwrap_err().to_string(),
        "journal 9 is at record 4, so record 4 is refused"
    );
    db.commit(|commit| {
        commit.journal_drop(9);
        commit.journal_append(9, 0, "anew".into());
    });
    assert_eq!(db.store.journal(9), [(0, "anew".into())]);
}

#[test]
fn bad_definitions_are_refused() {
    let db = Db::memory();
    db.create(spec("Taken", 1));
    let id = db.create(spec("t", 2));
    db.alter(id, |spec| spec.sealed = true).unwrap();
    let refusal = |change: fn(&mut TopicSpec)| db.alter(id, change).unwrap_err().to_string();
    assert!(refusal(|spec| spec.partitions = 1).contains("can only grow"));
    assert!(refusal(|spec| spec.partitions = u32::MAX).contains("from 1 to 65536"));
    assert!(refusal(|spec| spec.sealed = false).contains("cannot be undone"));
    assert!(refusal(|spec| spec.key = vec![2]).contains("key column 2"));
    assert!(refusal(|spec| spec.schema = events([]).schema()).contains("cannot be changed"));
    assert!(refusal(|spec| spec.name = "TAKEN".into()).contains("Taken already exists"));

    let create = |id, spec| db.try_commit(|c| c.create_topic(id, spec)).unwrap_err();
    let mut raw = spec("r", 1);
    raw.raw = true;
    assert!(matches!(create(50, raw), Error::InvalidTopic { .. }));
    assert!(matches!(create(50, spec("z", 0)), Error::InvalidTopic { .. }));
    assert!(matches!(create(id, spec("z", 1)), Error::TopicExists { .. }));

    db.alter(id, |spec| spec.name = "Renamed".into()).unwrap();
    assert!(db.store.topic_named("t").is_none());
    assert_eq!(db.store.topic_named("rENAMED").unwrap().id(), id);
}

#[test]
fn sealed_and_dropped_topics_take_no_rows() {
    let db = Db::memory();
    let id = db.create(spec("t", 1));
    let [first, second, third] = [1, 2, 3].map(|n| db.stage(id, events([n])));
    let append = |staged| db.try_commit(|commit| commit.append(staged)).unwrap_err();

    db.alter(id, |spec| spec.sealed = true).unwrap();
    assert_eq!(append(first), Error::TopicSealed { topic: "t".into() });
    db.commit(|commit| commit.drop_topic(id));
    assert_eq!(append(second), Error::TopicNotFound { topic: "t".into() });
    db.commit(|commit| commit.create_topic(id, TopicSpec::raw("other")));
    assert_eq!(append(third), Error::TopicNotFound { topic: "t".into() });
}

#[test]
fn snapshots_never_show_part_of_a_commit() {
    let db = Db::memory();
    let ids = [db.create(spec("a", 1)), db.create(spec("b", 1))];
    let before = db.store.sequence();
    let write = || {
        for n in 0..100 {
            db.commit(|commit| {
                for id in ids {
                    commit.append(db.stage(id, events([n])));
                }
            });
        }
    };
    std::thread::scope(|scope| {
        let writers = [scope.spawn(write), scope.spawn(write), scope.spawn(write)];
        while !writers.iter().all(|writer| writer.is_finished()) {
            let freshetdb_store::Snapshot { sequence, topics, .. } =
                db.store.snapshot(&ids, &[]).unwrap();
            for topic in topics {
                assert_eq!(topic.end_offsets(), [sequence - before]);
            }
        }
    });
    assert_eq!(db.numbers(ids[0]), db.numbers(ids[1]));
    assert_eq!(db.numbers(ids[0]).len(), 300);
}
