//! The state of joins, changing aggregates and their kin: in checkpoints, in edits and as users see it.

use freshetdb::Database;

use crate::support::TestDb;

const WAIT: &str = "WAIT FOR STREAMING QUERY v";

/// Takes a checkpoint without stopping the query, and waits for it.
async fn checkpoint(db: &TestDb) {
    db.run_all(&[WAIT]).await;
    db.clock.advance(std::time::Duration::from_secs(10));
    db.until("SELECT LastCheckpointAt = now() FROM `.sys/streaming_queries`", "true").await;
}

async fn checkpoint_sizes(db: &TestDb) -> Vec<u64> {
    use futures::TryStreamExt;
    let listed: Vec<_> = db.storage.objects().list(None).try_collect().await.unwrap();
    let checkpoints =
        listed.iter().filter(|object| object.location.as_ref().contains("checkpoints/"));
    checkpoints.map(|object| object.size).collect()
}

/// There are enough checkpoints for early ones to be folded into later ones, from storage.
#[tokio::test]
async fn checkpoints_add_only_what_changed() {
    let mut db = TestDb::new().await;
    db.run_all(&[
        "CREATE TOPIC e (k BIGINT)",
        "CREATE MATERIALIZED VIEW v AS SELECT k, count(*) AS n FROM e GROUP BY k",
        "INSERT INTO e SELECT value FROM range(50000)",
    ])
    .await;
    checkpoint(&db).await;
    let whole = checkpoint_sizes(&db).await[0];
    for round in 0..40 {
        db.run(&format!("INSERT INTO e VALUES ({round}), (50000 + {round})")).await;
        checkpoint(&db).await;
        let newest = *checkpoint_sizes(&db).await.last().unwrap();
        assert!(newest < whole / 50, "{newest} bytes after {whole}");
    }
    assert!(checkpoint_sizes(&db).await.len() <= 34);
    db.reopen(Database::builder().with_workers(3)).await;
    db.run_all(&["INSERT INTO e SELECT value FROM range(50040)", WAIT]).await;
    let counts = db.run("SELECT n, count(*) FROM v GROUP BY n ORDER BY n").await;
    assert_eq!(counts, ["2 50000", "3 40"]);
}

#[tokio::test]
async fn bounded_operators_keep_level_state() {
    for select in [
        "SELECT a.k FROM e a LEFT JOIN e b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '5' SECOND",
        "SELECT a.k FROM TUMBLE(e, ts, 'PT5S') a JOIN TUMBLE(e, ts, 'PT5S') b USING (k, window_end)",
        "SELECT count(*) AS n FROM e GROUP BY k, SESSION(ts, 'PT2S')",
        "SELECT k FROM SESSION(e PARTITION BY k, ts, 'PT2S')",
        "SELECT k FROM TUMBLE(e, ts, 'PT5S') QUALIFY row_number() OVER (PARTITION BY window_end ORDER BY k) <= 2",
        "SELECT count(*) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '3' SECOND PRECEDING) AS n FROM e",
        "SELECT window_end, count(DISTINCT k) AS n FROM TUMBLE(e, ts, 'PT5S') GROUP BY window_end EMIT CHANGES",
        "SELECT a.k FROM e a JOIN e FOR SYSTEM_TIME AS OF a.ts AS b ON a.k % 2 = b.k % 2",
    ] {
        let (db, mut sizes) = (TestDb::new().await, Vec::new());
        db.run("CREATE TOPIC e (ts TIMESTAMP, k BIGINT, WATERMARK FOR ts AS ts)").await;
        db.run(&format!("CREATE MATERIALIZED VIEW v AS {select}")).await;
        for seconds in ["0, 100", "100, 1000"] {
            db.run(&format!(
                "INSERT INTO e SELECT to_timestamp(value), value FROM range({seconds})"
            ))
            .await;
            db.run(WAIT).await;
            sizes.extend(db.run("SELECT StateBytes FROM `.sys/streaming_queries`").await);
        }
        assert!(sizes[0] != "0" && sizes[0] == sizes[1], "{sizes:?} bytes for {select}");
    }
}

#[tokio::test]
async fn explain_tells_of_state_and_of_what_was_measured() {
    let db = TestDb::new().await;
    db.run_all(&[
        "CREATE TOPIC e (k BIGINT)",
        "CREATE MATERIALIZED VIEW v WITH (RUN = FALSE) AS SELECT k, count(*) FROM e WHERE k > 0 GROUP BY k",
    ])
    .await;
    assert!(db.run("EXPLAIN STREAMING QUERY v").await.concat().contains("state=unbounded"));
    let unmeasured = db.try_rows("EXPLAIN ANALYZE STREAMING QUERY v").await.unwrap_err();
    assert!(unmeasured.to_string().contains("nothing is measured"), "{unmeasured}");

    db.run("INSERT INTO e VALUES (0), (1), (1), (2)").await;
    db.run_all(&["ALTER STREAMING QUERY v SET (RUN = TRUE, STATE_TTL = 'PT1M')", WAIT]).await;
    let line =
        |lines: &[String], name| lines.iter().find(|line| line.contains(name)).unwrap().clone();
    let plan = db.run("EXPLAIN ANALYZE STREAMING QUERY v").await;
    for (name, measured) in
        [("Read:", "[rows=4, time="), ("Filter:", "[rows=3, "), ("Aggregate:", "[rows=2, ")]
    {
        assert!(line(&plan, name).contains(measured), "{plan:#?}");
    }
    assert!(!line(&plan, "Aggregate:").contains("state_bytes=0"), "{plan:#?}");

    db.clock.advance(std::time::Duration::from_secs(60));
    db.until("SELECT StateBytes FROM `.sys/streaming_queries`", "0").await;
    let aggregate = line(&db.run("EXPLAIN ANALYZE STREAMING QUERY v").await, "Aggregate:");
    assert!(
        aggregate.contains("state_ttl=60s") && aggregate.contains("expired_keys=2"),
        "{aggregate}"
    );
}

#[tokio::test]
async fn edits_keep_the_state_that_fits() {
    let db = TestDb::new().await;
    let text = |select: &str| format!("AS INSERT INTO o SELECT {select} FROM a JOIN b USING (k)");
    db.run_all(&["CREATE TOPIC a (k INT)", "CREATE TOPIC b (k INT)", "CREATE TOPIC o (k INT)"])
        .await;
    db.run(&format!("CREATE STREAMING QUERY v {}", text("a.k"))).await;
    db.run_all(&["INSERT INTO a VALUES (1), (2)", WAIT]).await;
    db.run(&format!("ALTER STREAMING QUERY v {}", text("a.k * 10"))).await;
    db.run_all(&["INSERT INTO b VALUES (1)", WAIT]).await;

    let other = format!("{} WHERE b.k > 1", text("a.k"));
    let refused = db.try_rows(&format!("ALTER STREAMING QUERY v {other}")).await.unwrap_err();
    assert!(refused.to_string().contains("Join: type=Inner"), "{refused}");
    db.run(&format!("ALTER STREAMING QUERY v SET (FORCE = TRUE) {other}")).await;
    db.run_all(&["INSERT INTO b VALUES (2)", WAIT]).await;
    assert_eq!(db.run("SELECT k FROM o").await, ["10"]);
}

/// A table is taken in over several steps, and changes meanwhile.
#[tokio::test]
async fn a_large_table_is_followed_while_it_changes() {
    let mut db = TestDb::new().await;
    db.run_all(&[
        "CREATE TABLE t AS SELECT value AS id FROM range(1100000)",
        "CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n, sum(id) AS total FROM t",
        "DELETE FROM t WHERE id IN (0, 1, 1099999)",
    ])
    .await;
    db.reopen(Database::builder().with_workers(1)).await;
    db.run_all(&["UPDATE t SET id = -id WHERE id % 100000 = 5", WAIT]).await;
    assert_eq!(db.run("SELECT * FROM v").await, db.run("SELECT count(*), sum(id) FROM t").await);
}

#[tokio::test]
async fn a_join_that_outgrows_its_memory_stops_alone() {
    let builder = Database::builder().with_memory_limit(4 << 20);
    let db = TestDb::open(freshetdb::runtime::Storage::memory(), builder).await;
    db.run_all(&[
        "CREATE TOPIC e (k BIGINT)",
        "CREATE MATERIALIZED VIEW v AS SELECT a.k FROM e a JOIN e b ON a.k = -b.k",
        "CREATE MATERIALIZED VIEW small AS SELECT count(*) FROM e",
        "INSERT INTO e SELECT value FROM range(50000)",
    ])
    .await;
    let error = db.try_rows(WAIT).await.unwrap_err().to_string();
    assert!(error.contains("is suspended") && error.contains("memory pool"), "{error}");
    db.run("WAIT FOR STREAMING QUERY small").await;
    assert_eq!(db.run("SELECT * FROM small").await, ["50000"]);
}
