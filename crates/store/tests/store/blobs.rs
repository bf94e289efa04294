use bytes::Bytes;
use freshetdb_store::*;

use crate::support::*;

#[test]
fn blobs_are_stored_listed_and_deleted() {
    let directory = tempfile::tempdir().unwrap();
    for mut db in [Db::memory(), Db::local(directory.path())] {
        for path in ["c/1/b", "c/1/a", "c/12/é x", "top"] {
            let parts = vec![Bytes::from(path), Bytes::new(), Bytes::from("!")];
            db.store.put_blob(path, parts).unwrap();
        }
        db.store.put_blob("top", vec![]).unwrap();
        db.reopen();
        let store = &db.store;
        assert_eq!(store.get_blob("c/12/é x").unwrap(), "c/12/é x!");
        assert_eq!(store.get_blob("top").unwrap(), "");
        assert_eq!(store.list_blobs("c/1/").unwrap(), ["c/1/a", "c/1/b"]);
        assert_eq!(store.list_blobs("c/1").unwrap().len(), 3);
        assert_eq!(store.list_blobs("").unwrap().len(), 4);
        assert!(store.list_blobs("none/").unwrap().is_empty());

        for path in ["c/1/a", "c/1/b", "c/1/b"] {
            store.delete_blob(path).unwrap();
        }
        let gone = store.get_blob("c/1/a");
        assert!(matches!(gone, Err(Error::BlobNotFound { .. })));
    }
    assert!(!directory.path().join("objects/blobs/c/1").exists());
}

#[test]
fn a_blob_from_a_directory_is_aligned() {
    let directory = tempfile::tempdir().unwrap();
    let store = Db::local(directory.path()).store;
    let parts = vec![Bytes::from("odd"); 3000];
    store.put_blob("b", parts).unwrap();
    let blob = store.get_blob("b").unwrap();
    assert_eq!((blob.len(), blob.as_ptr().addr() % 64), (9000, 0));
}

#[test]
fn malformed_paths_are_refused() {
    let store = Db::memory().store;
    for path in ["", "/a", "a/", "a//b", "../catalog/snapshot", "a#1"] {
        let outcome = store.put_blob(path, vec![]);
        assert!(matches!(outcome, Err(Error::InvalidArgument(_))), "{path}");
    }
}
