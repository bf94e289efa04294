use freshetdb_store::*;
use futures::FutureExt;

use crate::support::*;

fn finished() -> Frontier {
    Frontier { finished: true, ..Frontier::default() }
}

#[test]
fn a_frontier_is_the_meet_of_its_producers() {
    let mut db = Db::memory();
    let id = db.create(spec("t", 1));
    db.alter(id, |spec| spec.sealed = true).unwrap();
    let after_setting = |producer, frontier| {
        db.commit(|commit| commit.set_producer(id, producer, frontier));
        Frontier::clone(&db.topic(id).frontier())
    };
    let (first, second) = (frontier(&[("a", 5), ("b", 1)]), frontier(&[("a", 3), ("c", 9)]));
    assert_eq!(after_setting(1, first.clone()), first);
    assert_eq!(after_setting(2, second), frontier(&[("a", 3)]));
    assert_eq!(after_setting(2, finished()), first);
    assert_eq!(after_setting(1, finished()), finished());

    db.store.maintain().unwrap();
    db.reopen();
    db.commit(|commit| commit.remove_producer(id, 1));
    assert!(db.topic(id).frontier().finished);
    db.commit(|commit| commit.remove_producer(id, 2));
    assert_eq!(*db.topic(id).frontier(), Frontier::default());
}

#[test]
fn extents_carry_the_frontier_from_before_their_commit() {
    let mut db = Db::memory();
    let id = db.create(spec("t", 1));
    for time in [10, 20, 30] {
        let staged = db.stage(id, events([time]));
        db.commit(|commit| {
            commit.set_producer(id, 1, frontier(&[("at", time)]));
            commit.append(staged);
        });
    }
    for _ in 0..2 {
        let extents = all_extents(&db.topic(id));
        let before = extents.iter().map(|extent| extent.frontier.of("at"));
        assert!(before.eq([None, Some(10), Some(20)]));
        assert_eq!(db.topic(id).frontier().of("at"), Some(30));
        db.store.maintain().unwrap();
        db.reopen();
    }
}

#[test]
fn a_watch_signals_only_what_a_reader_can_act_on() {
    let db = Db::memory();
    let (id, other) = (db.create(spec("t", 1)), db.create(spec("other", 1)));
    let mut watch = db.store.watch(id);
    let mut signalled = || matches!(watch.changed().now_or_never(), Some(Ok(())));

    db.append(id, [1]);
    assert!(signalled());
    db.alter(id, |spec| spec.partitions = 2).unwrap();
    assert!(signalled());
    db.commit(|commit| commit.set_producer(id, 1, frontier(&[("at", 1)])));
    assert!(signalled());

    db.commit(|commit| commit.set_producer(id, 1, frontier(&[("at", 1)])));
    db.commit(|commit| commit.set_hold(id, 1, vec![0]));
    db.append(id, []);
    db.append(other, [1]);
    db.store.maintain().unwrap();
    assert!(!signalled());

    db.commit(|commit| commit.drop_topic(id));
    assert!(signalled());
    assert!(watch.has_changed().is_err());
}
