//! Crashes, torn writes and damaged files.

use std::fs;
use std::path::Path;

use bytes::Bytes;
use freshetdb_store::*;

use crate::faults::Faults;
use crate::support::*;

/// A log of three commits as a crash leaves it, and where it ended before and after each.
fn crashed_log() -> (Vec<u8>, Vec<usize>) {
    let db = Db::memory();
    let log = || db.storage.log().read(1).unwrap().to_vec();
    let mut ends = vec![log().len()];
    for key in ["a", "b", "c"] {
        db.commit(|commit| {
            commit.put(format!("{key}1"), Bytes::from(vec![0xff; 20]));
            commit.put(format!("{key}2"), Bytes::from(vec![0xff; 21]));
        });
        ends.push(log().len());
    }
    (log(), ends)
}

fn with_log(content: &[u8]) -> Storage {
    let storage = Storage::memory();
    storage.log().write(1, 0, content).unwrap();
    storage
}

/// The path and content of every file but the lock.
fn image(directory: &Path) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let stored = files(directory).into_iter();
    let stored = stored.filter(|path| !path.ends_with("freshet.lock"));
    stored.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn open_local(directory: &Path) -> Result<Store> {
    open(&Storage::local(directory)?)
}

/// A closed database with a snapshot, a segment, a blob and a commit after the snapshot.
fn closed_database() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let db = Db::local(directory.path());
    let id = db.create(spec("t", 1));
    db.append(id, 0..10);
    db.store.maintain().unwrap();
    db.append(id, 10..20);
    db.store.put_blob("blob", vec!["content".into()]).unwrap();
    directory
}

#[test]
fn a_log_torn_at_any_byte_keeps_exactly_its_whole_commits() {
    let (log, ends) = crashed_log();
    for cut in 0..=log.len() {
        let whole = ends[1..].iter().filter(|&&end| end <= cut).count();
        let mut db = Db::new(with_log(&log[..cut]), manual());
        assert_eq!(keys(&db.store).len(), 2 * whole, "cut at {cut}");

        db.put("next").wait().unwrap();
        db.reopen();
        assert_eq!(keys(&db.store).len(), 2 * whole + 1, "cut at {cut}");
    }
}

#[test]
fn a_last_record_with_any_part_unwritten_is_a_torn_tail() {
    let (log, ends) = crashed_log();
    for boundary in ends[2] + 1..ends[3] {
        for unwritten in [ends[2]..boundary, boundary..ends[3]] {
            let mut torn = log.clone();
            torn[unwritten.clone()].fill(0);
            let expected = if torn == log { 6 } else { 4 };
            torn.resize(4096, 0);
            let store = open(&with_log(&torn)).unwrap();
            assert_eq!(keys(&store).len(), expected, "{unwritten:?}");
        }
    }
}

#[test]
fn a_flipped_byte_before_the_last_record_is_never_taken_for_a_torn_tail() {
    let (log, ends) = crashed_log();
    let mut refused = 0;
    for at in 0..ends[2] {
        let mut damaged = log.clone();
        damaged[at] ^= 0x10;
        let storage = with_log(&damaged);
        match open(&storage) {
            // Only padding can be flipped without harm.
            Ok(store) => assert_eq!((log[at], keys(&store).len()), (0, 6), "byte {at}"),
            Err(Error::Damaged { object, .. }) => {
                assert_eq!(object, "log/00000000000000000001.log");
                assert_eq!(storage.log().read(1).unwrap(), damaged);
                refused += 1;
            }
            Err(other) => panic!("byte {at}: {other}"),
        }
    }
    assert!(refused > ends[2] - 3 * 8);
}

#[test]
fn after_a_clean_close_even_the_last_record_cannot_be_torn() {
    let db = Db::memory();
    db.put("a").wait().unwrap();
    let before = db.storage.log().read(1).unwrap().len();
    db.put("b").wait().unwrap();
    db.store.close().unwrap();
    for len in (before..db.storage.log().read(1).unwrap().len()).rev() {
        db.storage.log().truncate(1, len as u64).unwrap();
        let error = open(&db.storage).unwrap_err().to_string();
        assert!(error.contains("was longer when the database was closed"));
    }
}

#[test]
fn a_missing_file_is_an_error_and_nothing_is_swept() {
    for missing in ["log/00000000000000000002.log", "objects/catalog/snapshot"] {
        let directory = closed_database();
        let root = directory.path();
        fs::remove_file(root.join("objects/catalog/closed")).unwrap();
        fs::remove_file(root.join(missing)).unwrap();
        let before = image(root);
        let error = open_local(root).unwrap_err();
        assert!(error.to_string().contains("it is missing"), "{error}");
        assert_eq!(image(root), before);
    }
}

#[test]
fn a_lost_newest_log_file_is_noticed() {
    let (db, faults) = Db::faulty(manual());
    // The log rolls, but neither a snapshot nor a close mark records that.
    faults.put.fail(true);
    db.store.maintain().unwrap_err();
    db.put("a").wait().unwrap();
    db.store.close().unwrap_err();
    db.storage.log().remove(2).unwrap();
    assert_eq!(
        open(&db.storage).unwrap_err().to_string(),
        "log/00000000000000000002.log is damaged: it is missing"
    );
}

fn read_everything(directory: &Path) -> Result<()> {
    let store = open_local(directory)?;
    let topic = store.topic_named("t").unwrap();
    topic.read(&topic.extents(&[], Budget::UNLIMITED)?, &[0, 1])?;
    store.get_blob("blob").map(drop)
}

#[test]
fn a_newer_version_of_any_file_is_refused_and_left_alone() {
    for index in 0..5 {
        let directory = closed_database();
        let (path, mut content) = image(directory.path()).swap_remove(index);
        let at = content.windows(5).position(|magic| magic == b"FRSH-");
        let header = &mut content[at.unwrap()..][..64];
        header[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
        let checksum = crc32fast::hash(&header[..60]);
        header[60..].copy_from_slice(&checksum.to_le_bytes());
        fs::write(&path, &content).unwrap();

        match read_everything(directory.path()) {
            Err(Error::NewerVersion { object, found, .. }) => {
                assert!(path.ends_with(object) && found == FORMAT_VERSION + 1);
            }
            other => panic!("{path:?}: {other:?}"),
        }
        assert_eq!(fs::read(&path).unwrap(), content);
    }
}

#[test]
fn a_flipped_or_cut_object_is_an_error_that_names_it() {
    let directory = closed_database();
    let objects = directory.path().join("objects");
    assert_eq!(files(&objects).len(), 4);
    for path in files(&objects) {
        let intact = fs::read(&path).unwrap();
        let flipped = (0..intact.len()).step_by(23).map(|at| {
            let mut flipped = intact.clone();
            flipped[at] ^= 1;
            flipped
        });
        for content in flipped.chain([Vec::new(), intact[..intact.len() - 1].to_vec()]) {
            fs::write(&path, content).unwrap();
            match read_everything(directory.path()) {
                Err(Error::Damaged { object, .. }) => assert!(path.ends_with(object)),
                other => panic!("{path:?}: {other:?}"),
            }
        }
        fs::write(&path, intact).unwrap();
    }
    read_everything(directory.path()).unwrap();
}

/// Appends, flushes and snapshots until the storage fails, counting the acknowledged rows.
fn work_until_crash(storage: &Storage, acknowledged: &mut i64) -> Result<()> {
    let options = StoreOptions { inline_bytes: 1000, ..manual() };
    let store = Store::open(storage.clone(), std::sync::Arc::new(SystemClock), options)?;
    let mut commit = Commit::default();
    commit.create_topic(1, spec("t", 1));
    store.commit(commit).wait()?;
    for round in 0..24 {
        let rows = if round % 5 == 0 { 1 } else { 100 };
        let mut writer = store.writer(&store.topic(1).unwrap());
        writer.write(events(*acknowledged..*acknowledged + rows).into())?;
        let mut commit = Commit::default();
        commit.append(writer.finish()?);
        commit.put("rows".into(), (*acknowledged + rows).to_string().into());
        store.commit(commit).wait()?;
        *acknowledged += rows;
        if round % 10 == 1 {
            store.maintain()?;
        }
    }
    store.close()
}

#[test]
fn a_crash_at_any_storage_call_loses_nothing_acknowledged() {
    for (changes, power_cut) in (0..).flat_map(|changes| [(changes, false), (changes, true)]) {
        let disk = Storage::memory();
        let (storage, faults) = Faults::around(&disk);
        faults.crash_after(changes);
        let mut acknowledged = 0;
        let outcome = work_until_crash(&storage, &mut acknowledged);
        if !faults.has_crashed() {
            outcome.unwrap();
            break;
        }
        if power_cut {
            faults.lose_unsynced(&disk);
        }

        let db = Db::new(disk, manual());
        db.store.maintain().unwrap();
        let recorded = db.store.record("rows");
        let recorded = recorded.map_or(0, |rows| str::from_utf8(&rows).unwrap().parse().unwrap());
        assert!(recorded >= acknowledged, "crash at {changes}");
        if db.store.topic(1).is_some() {
            assert!(db.numbers(1).into_iter().eq(0..recorded));
            db.commit(|commit| commit.drop_topic(1));
            db.store.maintain().unwrap();
        }
        assert_eq!(db.segments(), [""; 0], "crash at {changes}");
    }
}
