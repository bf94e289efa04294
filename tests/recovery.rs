//! Statuses, retries, checkpoints and retention, under faults and a clock that the test moves.

use std::sync::atomic::Ordering;
use std::time::Duration;

use freshetdb::runtime::Storage;
use freshetdb::{Database, Error};
use object_store::ObjectStoreExt;

use crate::faults::Faults;
use crate::support::{START_OF_TEST, TestDb};

const STATUS: &str = "SELECT Status FROM `.sys/streaming_queries`";
const WAIT: &str = "WAIT FOR STREAMING QUERY q";
const CREATE_QUERY: &str = "CREATE STREAMING QUERY q AS INSERT INTO o SELECT k, count(*) FROM TUMBLE(e, ts, 'P1D') GROUP BY window_start, k";

async fn with_topics(storage: Storage, options: &str) -> TestDb {
    let db = TestDb::open(storage, Database::builder().with_workers(2)).await;
    db.run(&format!("CREATE TOPIC e (ts TIMESTAMP, k BIGINT, WATERMARK FOR ts AS ts) {options}"))
        .await;
    db.run("CREATE TOPIC o (k BIGINT, n BIGINT)").await;
    db
}

async fn insert_keys(db: &TestDb, first: i64, last: i64) {
    db.run(&format!(
        "INSERT INTO e SELECT '2024-01-01', value FROM generate_series({first}, {last})"
    ))
    .await;
}

/// Moves the clock past the interval, and waits for the checkpoint that this brings.
async fn checkpoint(db: &TestDb) {
    db.run(WAIT).await;
    db.clock.advance(Duration::from_secs(10));
    db.until(
        "SELECT LastCheckpointAt = CAST(now() AS TIMESTAMP) FROM `.sys/streaming_queries`",
        "true",
    )
    .await;
}

/// The number of result rows and the rows that they count, once the input has ended.
async fn totals(db: &TestDb) -> Vec<String> {
    db.run("ALTER TOPIC e SET (sealed = TRUE)").await;
    db.run(WAIT).await;
    db.run("SELECT count(*), sum(n) FROM o").await
}

#[tokio::test]
async fn a_query_passes_through_all_seven_statuses() {
    let faults = Faults::new();
    let db = with_topics(faults.storage(), "").await;
    let stalled = async |gate: &crate::faults::Gate, statement: &str, status: &str| {
        gate.set_shut(true);
        tokio::join!(db.run(statement), async {
            db.until(STATUS, status).await;
            gate.set_shut(false);
        });
    };

    stalled(
        &faults.log_syncs,
        &CREATE_QUERY.replace(" AS ", " WITH (RUN = FALSE) AS "),
        "CREATING",
    )
    .await;
    assert_eq!(db.run(STATUS).await, ["CREATED"]);
    db.run("ALTER STREAMING QUERY q SET (RUN = TRUE)").await;
    assert_eq!(db.run(STATUS).await, ["RUNNING"]);
    insert_keys(&db, 1, 1).await;
    db.run(WAIT).await;
    stalled(&faults.checkpoint_io, "ALTER STREAMING QUERY q SET (RUN = FALSE)", "STOPPING").await;
    assert_eq!(db.run(STATUS).await, ["STOPPED"]);
    stalled(&faults.checkpoint_io, "ALTER STREAMING QUERY q SET (RUN = TRUE)", "STARTING").await;
    db.run("INSERT INTO e VALUES (NULL, 1)").await;
    db.until(STATUS, "SUSPENDED").await;
}

#[tokio::test]
async fn a_passing_fault_is_retried_with_growing_waits() {
    let faults = Faults::new();
    let mut db = with_topics(faults.storage(), "").await;
    db.run(CREATE_QUERY).await;
    insert_keys(&db, 1, 3).await;
    db.run(WAIT).await;
    db.close().await;
    faults.fail_checkpoint_reads.store(true, Ordering::Relaxed);
    db.reopen(Database::builder()).await;

    let retry = format!(
        "SELECT Status, RetryCount, (CAST(SuspendedUntil AS BIGINT) - {START_OF_TEST}) / 1000000, Issues LIKE '%on fire%' FROM `.sys/streaming_queries`"
    );
    for (expected, wait) in [
        ("SUSPENDED 0 1000 true", 1000),
        ("SUSPENDED 1 2500 true", 1500),
        ("SUSPENDED 2 4750 true", 2250),
    ] {
        db.until(&retry, expected).await;
        faults.fail_checkpoint_reads.store(wait < 2250, Ordering::Relaxed);
        db.clock.advance(Duration::from_millis(wait));
    }
    db.until(&retry, "RUNNING 3 NULL false").await;
    assert_eq!(totals(&db).await, ["3 3"]);
}

#[tokio::test]
async fn wait_for_gives_up_at_its_timeout() {
    let faults = Faults::new();
    let mut db = with_topics(faults.storage(), "").await;
    db.run(CREATE_QUERY).await;
    insert_keys(&db, 1, 1).await;
    checkpoint(&db).await;
    faults.checkpoint_io.set_shut(true);
    db.reopen(Database::builder()).await;

    let (waited, ()) =
        tokio::join!(db.try_rows("WAIT FOR STREAMING QUERY q TIMEOUT 'PT30S'"), async {
            db.clock.advance(Duration::from_secs(30))
        });
    faults.checkpoint_io.set_shut(false);

    assert!(matches!(waited, Err(Error::Timeout { .. })), "{waited:?}");
}

#[tokio::test]
async fn checkpoints_write_only_what_changed_and_old_ones_go() {
    let faults = Faults::new();
    let mut db = with_topics(faults.storage(), "").await;
    db.run(CREATE_QUERY).await;
    insert_keys(&db, 1, 100_000).await;
    checkpoint(&db).await;
    let whole = faults.checkpoint_bytes_written.swap(0, Ordering::Relaxed);

    for round in 0..50 {
        insert_keys(&db, round * 100, round * 100 + 9).await;
        checkpoint(&db).await;
    }
    let changes = faults.checkpoint_bytes_written.swap(0, Ordering::Relaxed);
    assert!(
        changes < whole / 2,
        "50 small checkpoints wrote {changes} bytes, and the whole state is {whole}"
    );
    assert!(faults.checkpoints().await.len() <= 34);

    // Unchanged state is not written again, not even on a clean close.
    db.clock.advance(Duration::from_secs(100));
    db.close().await;
    assert_eq!(faults.checkpoint_bytes_written.load(Ordering::Relaxed), 0);

    db.reopen(Database::builder().with_workers(3)).await;
    assert_eq!(totals(&db).await, ["100001 100500"]);
    db.run("DROP STREAMING QUERY q").await;
    assert_eq!(faults.checkpoints().await, []);
}

#[tokio::test]
async fn a_failing_checkpoint_shows_in_issues_and_stops_nothing() {
    let faults = Faults::new();
    let mut db = with_topics(faults.storage(), "").await;
    db.run(CREATE_QUERY).await;
    faults.fail_checkpoint_writes.store(true, Ordering::Relaxed);
    insert_keys(&db, 1, 5).await;
    db.run(WAIT).await;
    db.clock.advance(Duration::from_secs(10));
    let health =
        "SELECT Status, Issues LIKE '%checkpoint failed%on fire%' FROM `.sys/streaming_queries`";
    db.until(health, "RUNNING true").await;

    faults.fail_checkpoint_writes.store(false, Ordering::Relaxed);
    insert_keys(&db, 1, 5).await;
    checkpoint(&db).await;
    assert_eq!(db.run(health).await, ["RUNNING false"]);
    db.reopen(Database::builder()).await;
    assert_eq!(totals(&db).await, ["5 10"]);
}

#[tokio::test]
async fn a_failing_clean_up_holds_up_no_checkpoint() {
    let faults = Faults::new();
    let mut db = with_topics(faults.storage(), "").await;
    db.run("CREATE STREAMING QUERY q AS INSERT INTO o SELECT k, 1 FROM e").await;
    faults.fail_deletes.store(true, Ordering::Relaxed);
    for _ in 0..5 {
        insert_keys(&db, 1, 1).await;
        checkpoint(&db).await;
    }
    assert_eq!(faults.checkpoints().await.len(), 5);

    faults.fail_deletes.store(false, Ordering::Relaxed);
    insert_keys(&db, 1, 1).await;
    db.run(WAIT).await;
    db.close().await;
    assert_eq!(faults.checkpoints().await.len(), 2);
}

#[tokio::test]
async fn a_backlog_is_read_from_the_input_that_is_furthest_behind() {
    let db = TestDb::open(Storage::memory(), Database::builder().with_memory_limit(20 << 20)).await;
    // Read in commit order, all of `a` would wait in open windows, which takes 40 MB.
    for topic in ["a", "b"] {
        db.run(&format!("CREATE TOPIC {topic} (ts TIMESTAMP, k BIGINT, WATERMARK FOR ts AS ts)"))
            .await;
    }
    db.run("INSERT INTO a SELECT to_timestamp_millis(value), value FROM range(2500000)").await;
    db.run("INSERT INTO b SELECT to_timestamp_seconds(value), -1 FROM range(2500)").await;
    let both = "(SELECT * FROM a UNION ALL SELECT * FROM b)";
    let select =
        format!("SELECT count(*) FROM TUMBLE({both}, ts, 'PT1M') GROUP BY window_start, k");
    db.run(&format!("CREATE STREAMING QUERY q WITH (READ_FROM = EARLIEST) AS INSERT INTO `.sys/blackhole` {select}")).await;
    db.run(WAIT).await;

    assert_eq!(
        db.run("SELECT InputRows, LateRows FROM `.sys/streaming_queries`").await,
        ["2502500 0"]
    );
}

#[tokio::test]
async fn a_damaged_checkpoint_falls_back_to_the_one_before() {
    let faults = Faults::new();
    let mut db = with_topics(faults.storage(), "").await;
    db.run(CREATE_QUERY).await;
    for _ in 0..3 {
        insert_keys(&db, 1, 5).await;
        checkpoint(&db).await;
    }
    db.close().await;
    let newest = faults.checkpoints().await.pop().unwrap();
    let mut bytes = faults.get(&newest).await.unwrap().bytes().await.unwrap().to_vec();
    bytes[100] ^= 1;
    faults.put(&newest, bytes.into()).await.unwrap();

    db.reopen(Database::builder()).await;
    assert_eq!(totals(&db).await, ["5 15"]);
    assert!(db.run("SELECT Issues FROM `.sys/streaming_queries`").await[0].contains("is damaged"));
}

#[tokio::test]
async fn retention_by_time_waits_for_a_stopped_query() {
    let db = with_topics(Storage::memory(), "WITH (retention_period = 'PT1M')").await;
    db.run("CREATE TOPIC unread (k INT) WITH (retention_period = 'PT1M')").await;
    db.run(CREATE_QUERY).await;
    db.run("ALTER STREAMING QUERY q SET (RUN = FALSE)").await;
    insert_keys(&db, 1, 5).await;
    db.run("INSERT INTO unread VALUES (1)").await;
    db.clock.advance(Duration::from_secs(3600));
    db.until("SELECT Rows FROM `.sys/topics` WHERE Path = 'unread'", "0").await;
    assert_eq!(db.run("SELECT count(*) FROM e").await, ["5"]);

    db.run("ALTER STREAMING QUERY q SET (RUN = TRUE)").await;
    db.run(WAIT).await;
    db.run("ALTER STREAMING QUERY q SET (RUN = FALSE)").await;
    db.clock.advance(Duration::from_secs(3600));
    db.until("SELECT count(*) FROM e", "0").await;
    db.run("ALTER STREAMING QUERY q SET (RUN = TRUE)").await;
    assert_eq!(totals(&db).await, ["5 5"]);
}

#[tokio::test]
async fn a_query_without_timed_checkpoints_recovers_by_replay() {
    let mut db = with_topics(Storage::memory(), "").await;
    let pragma = "AS DO BEGIN PRAGMA ydb.DisableCheckpoints = 'TRUE'; INSERT";
    db.run(&format!("{} END DO", CREATE_QUERY.replace("AS INSERT", pragma))).await;
    db.run(&CREATE_QUERY.replace(" q ", " timed ").replace("INTO o", "INTO `.sys/blackhole`"))
        .await;
    insert_keys(&db, 1, 5).await;
    db.run_all(&[WAIT, "WAIT FOR STREAMING QUERY timed"]).await;
    db.clock.advance(Duration::from_secs(60));
    db.until(
        "SELECT Path FROM `.sys/streaming_queries` WHERE LastCheckpointAt > '2030-01-01'",
        "timed",
    )
    .await;
    db.reopen(Database::builder()).await;
    assert_eq!(totals(&db).await, ["5 5"]);
}

#[tokio::test]
async fn a_reset_is_refused_once_retention_has_removed_input() {
    let db = with_topics(Storage::memory(), "WITH (retention_period = 'PT1M')").await;
    db.run("CREATE TOPIC held (k INT, CONSUMER c WITH (important = TRUE)) WITH (retention_period = 'PT1M')").await;
    db.run_all(&["INSERT INTO held VALUES (1)", CREATE_QUERY]).await;
    insert_keys(&db, 1, 5).await;
    db.run_all(&[WAIT, "ALTER STREAMING QUERY q SET (RUN = FALSE)"]).await;
    db.clock.advance(Duration::from_secs(3600));
    db.until("SELECT count(*) FROM e", "0").await;
    let error = db.try_rows("ALTER STREAMING QUERY q RESET").await.unwrap_err().to_string();
    assert!(error.contains("retention has removed offsets 0 to 4"), "{error}");
    db.run("ALTER STREAMING QUERY q SET (RUN = TRUE)").await;
    assert_eq!(totals(&db).await, ["5 5"]);

    // An important consumer has kept its topic's row all along.
    assert_eq!(db.run("SELECT * FROM held").await, ["1"]);
    db.run("ALTER TOPIC held DROP CONSUMER c").await;
    db.clock.advance(Duration::from_secs(3600));
    db.until("SELECT count(*) FROM held", "0").await;
}

#[tokio::test]
async fn a_size_cap_that_overtakes_a_query_suspends_it_until_the_user_agrees() {
    let db = with_topics(Storage::memory(), "WITH (retention_storage_mb = 1)").await;
    db.run(CREATE_QUERY).await;
    db.run("ALTER STREAMING QUERY q SET (RUN = FALSE)").await;
    insert_keys(&db, 1, 200_000).await;
    db.until("SELECT StoredBytes <= 1048576 FROM `.sys/topics` WHERE Path = 'e'", "true").await;
    let kept: u64 = db.run("SELECT count(*) FROM e").await[0].parse().unwrap();

    db.run("ALTER STREAMING QUERY q SET (RUN = TRUE)").await;
    let error = db.try_rows(WAIT).await.unwrap_err().to_string();
    assert!(
        error.contains(&format!("offsets 0 to {}", 200_000 - kept - 1))
            && error.contains("FORCE = TRUE"),
        "{error}"
    );

    db.run("ALTER STREAMING QUERY q SET (READ_FROM = EARLIEST, FORCE = TRUE)").await;
    assert_eq!(totals(&db).await, [format!("{kept} {kept}")]);
}

#[tokio::test]
async fn state_over_the_memory_limit_suspends_that_query_alone() {
    let mut db = with_topics(Storage::memory(), "").await;
    db.run(CREATE_QUERY).await;
    db.run("CREATE STREAMING QUERY small AS INSERT INTO `.sys/blackhole` SELECT count(*) FROM TUMBLE(e, ts, 'P1D') GROUP BY window_start").await;
    db.reopen(Database::builder().with_memory_limit(1 << 20)).await;
    insert_keys(&db, 1, 200_000).await;

    let error = db.try_rows(WAIT).await.unwrap_err().to_string();
    assert!(error.contains("suspended") && error.contains("allocate"), "{error}");
    db.run("WAIT FOR STREAMING QUERY small").await;

    assert_eq!(db.run("SELECT value FROM range(2) ORDER BY -value").await, ["1", "0"]);

    db.reopen(Database::builder()).await;
    assert_eq!(totals(&db).await, ["200000 200000"]);
}

#[tokio::test]
async fn rejected_rows_are_capped_and_their_counts_are_not() {
    let db = TestDb::new().await;
    db.run("CREATE TOPIC raw").await;
    db.run("CREATE STREAMING QUERY q WITH (ON_ERROR = QUARANTINE) AS INSERT INTO `.sys/blackhole` SELECT * FROM raw WITH (FORMAT = json_each_row, SCHEMA = (n INT))").await;
    db.run("INSERT INTO raw SELECT repeat('x', 10000) FROM generate_series(1, 3000)").await;
    db.run(WAIT).await;

    db.until("SELECT sum(length(Row)) BETWEEN 8 << 20 AND 16 << 20, max(\"Offset\") FROM `.sys/rejected_rows`", "true 2999").await;
    assert_eq!(db.run("SELECT RejectedRows FROM `.sys/streaming_queries`").await, ["3000"]);
    assert_eq!(
        db.notices(),
        ["streaming query `q`: 3000 row(s) were quarantined; see `.sys/rejected_rows`"]
    );
}
