use std::sync::Arc;

use freshetdb_store::*;
use futures::FutureExt;

use crate::support::*;

#[test]
fn a_second_owner_is_told_of_the_first() {
    let directory = tempfile::tempdir().unwrap();
    let local = || Storage::local(directory.path()).unwrap();
    let memory = Storage::memory();
    for (first, second) in [(local(), local()), (memory.clone(), memory)] {
        let owner = open(&first).unwrap();
        let pid = std::process::id();
        let expected = format!("in use by process {pid}, since 2024-01-01 00:00:00 UTC");
        for storage in [&first, &second, &first] {
            let error = open(storage).unwrap_err().to_string();
            assert!(error.ends_with(&expected), "{error}");
        }
        let clone = owner.clone();
        drop(owner);
        open(&second).unwrap_err();
        drop(clone);
        open(&second).unwrap();
    }
}

#[test]
fn a_directory_with_other_content_is_refused_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("log")).unwrap();
    let notes = directory.path().join("log/notes.log");
    std::fs::write(&notes, "mine").unwrap();
    let error = Storage::local(directory.path()).unwrap_err();
    assert!(matches!(error, Error::NotADatabase { .. }));
    assert!(matches!(Storage::local(&notes), Err(Error::Io { .. })));
    assert_eq!(files(directory.path()), [notes]);
}

#[test]
fn a_tiny_database_stays_small_and_survives_losing_its_lock_file() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().join("not/yet/made");
    for n in 0..20 {
        let db = Db::local(&root);
        assert_eq!(keys(&db.store).len(), n);
        db.put(&n.to_string()).wait().unwrap();
        drop(db);
        std::fs::remove_file(root.join("freshet.lock")).unwrap();
    }
    let sizes = files(&root).into_iter().map(|f| f.metadata().unwrap().len());
    assert!(sizes.sum::<u64>() < 32 << 10);
}

#[test]
fn closing_finishes_queued_commits_and_then_refuses_everything() {
    let (mut db, faults) = Db::faulty(StoreOptions::default());
    let id = db.create(spec("t", 1));
    db.append(id, 0..50_000);
    let (topic, staged) = (db.topic(id), db.stage(id, events(0..50_000)));
    let (extents, mut writer) = (all_extents(&topic), db.store.writer(&topic));
    let mut watch = db.store.watch(id);
    (0..100).for_each(|n| drop(db.put(&n.to_string())));

    db.store.clone().close().unwrap();
    let activity = || [&faults.log_write, &faults.put, &faults.get].map(|point| point.calls());
    let before = activity();
    let errors = [
        db.try_commit(|commit| commit.append(staged)).err(),
        db.store.maintain().err(),
        db.store.snapshot(&[id], &[]).err(),
        db.store.put_blob("b", vec![]).err(),
        db.store.get_blob("b").err(),
        db.store.delete_blob("b").err(),
        db.store.list_blobs("").err(),
        topic.extents(&[], Budget::UNLIMITED).err(),
        topic.read(&extents, &[0]).err(),
        writer.write(events([1]).into()).err(),
    ];
    assert_eq!(errors, [const { Some(Error::Closed) }; 10]);
    db.store.close().unwrap();
    assert_eq!((activity(), db.segments().len()), (before, 2));
    assert!(watch.changed().now_or_never().unwrap().is_ok());
    assert!(watch.changed().now_or_never().unwrap().is_err());

    db.open_again();
    assert_eq!(keys(&db.store).len(), 100);
}

#[test]
fn ownership_is_kept_until_object_operations_have_ended() {
    let (db, faults) = Db::faulty(manual());
    std::thread::scope(|scope| {
        let stalled = faults.put.gate.lock();
        let put = scope.spawn(|| db.store.put_blob("b", vec!["late".into()]));
        eventually(|| faults.put.calls() == 1);
        scope.spawn(|| db.store.close().unwrap());
        eventually(|| db.store.is_closed());
        assert!(matches!(open(&db.storage), Err(Error::Locked { .. })));
        drop(stalled);
        put.join().unwrap().unwrap();
    });
    assert_eq!(open(&db.storage).unwrap().get_blob("b").unwrap(), "late");
}

#[test]
fn rows_staged_before_a_reopen_are_refused() {
    let mut db = Db::memory();
    let id = db.create(spec("t", 1));
    let staged = db.stage(id, events(0..50_000));
    db.reopen();
    let outcome = db.try_commit(|commit| commit.append(staged));
    assert!(matches!(outcome, Err(Error::InvalidArgument(_))));
}

#[tokio::test]
async fn blocking_calls_work_inside_a_single_threaded_runtime() {
    let directory = tempfile::tempdir().unwrap();
    let storage = Storage::local(directory.path()).unwrap();
    let mut db = Db::new(storage, StoreOptions::default());
    let id = db.create(spec("t", 1));
    db.append(id, 0..50_000);
    // More waits than a task's budget allows between yields.
    for _ in 0..300 {
        assert!(db.store.list_blobs("").unwrap().is_empty());
    }
    tokio::spawn(db.put("a")).await.unwrap().unwrap();
    db.reopen();
    assert_eq!(db.numbers(id).len(), 50_000);
}

#[tokio::test]
async fn clocks_wake_their_sleepers() {
    let clock = Arc::new(ManualClock::new(0));
    let mut sleep = clock.sleep_until(2_000_000_000);
    clock.advance(SECOND);
    assert!((&mut sleep).now_or_never().is_none());
    clock.advance(SECOND);
    sleep.await;

    let soon = SystemClock.now() + 1_000_000;
    SystemClock.sleep_until(soon).await;
    assert!(SystemClock.now() >= soon);
}
