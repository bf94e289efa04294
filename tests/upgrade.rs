//! What a released version stored opens whole.

use std::fs::{self, File};
use std::path::Path;

use freshetdb::Database;
use freshetdb::runtime::Storage;

use crate::support::TestDb;

fn unpack(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            unpack(&path, &to.join(path.file_name().unwrap()));
        } else {
            let mut file = File::create(to.join(path.file_stem().unwrap())).unwrap();
            std::io::copy(&mut flate2::read::GzDecoder::new(File::open(path).unwrap()), &mut file)
                .unwrap();
        }
    }
}

#[tokio::test]
async fn version_1_opens_and_goes_on() {
    let directory = tempfile::tempdir().unwrap();
    unpack(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/version_1"), directory.path());
    File::create(directory.path().join("freshet.lock")).unwrap();
    let mut db = TestDb::open(Storage::local(directory.path()).unwrap(), Database::builder()).await;
    db.run("ALTER TOPIC events ADD COLUMN extra INT").await;
    db.run("ALTER TOPIC per_minute ADD COLUMN extra INT").await;
    db.run("ALTER TOPIC large ADD COLUMN extra INT").await;
    db.run("CREATE TABLE lines AS SELECT * FROM large").await;
    db.reopen(Database::builder()).await;

    db.run("INSERT INTO events VALUES ('2024-01-01T00:02:00', 'c', 16, 1)").await;
    db.run("WAIT FOR STREAMING QUERY totals").await;
    assert_eq!(
        db.run("SELECT * FROM per_minute ORDER BY minute, host").await,
        [
            "2024-01-01T00:00:00 a 1 NULL",
            "2024-01-01T00:01:00 a 6 NULL",
            "2024-01-01T00:01:00 b 8 NULL"
        ]
    );
    assert_eq!(db.run("SELECT * FROM all_events WHERE n = 16").await, ["2024-01-01T00:02:00 c 16"]);
    assert_eq!(db.run("SELECT count(DISTINCT line), count(extra) FROM lines").await, ["270 0"]);
}
