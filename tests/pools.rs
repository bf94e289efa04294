//! Slots, queues and memory of resource pools. CPU shares are measured by the `live` benchmark.

use freshetdb::runtime::Storage;
use freshetdb::{Database, Error};

use crate::support::{TestDb, patiently, rows_of};

#[tokio::test]
async fn finite_queries_queue_behind_a_streaming_one() {
    let db = TestDb::new().await;
    db.run_all(&[
        "CREATE USER ann",
        "CREATE TOPIC e (n BIGINT)",
        "CREATE RESOURCE POOL p WITH (CONCURRENT_QUERY_LIMIT = 1, QUEUE_SIZE = 1)",
        "CREATE RESOURCE POOL CLASSIFIER c WITH (RESOURCE_POOL = 'p', MEMBER_NAME = 'ann')",
        "CREATE STREAMING QUERY q WITH (RESOURCE_POOL = p) AS INSERT INTO `.sys/blackhole` SELECT n FROM e",
    ])
    .await;
    let counts = "SELECT RunningQueries, QueuedQueries FROM `.sys/resource_pools` WHERE Name = 'p'";
    let ann = db.database().session_as("ann").unwrap();
    let queued = tokio::spawn(ann.sql("SELECT 1").await.unwrap().collect());
    db.until(counts, "1 1").await;
    let refused = ann.sql("SELECT 2").await.unwrap().collect().await.unwrap_err();
    assert!(matches!(refused.into(), Error::Pool { code: "OVERLOADED", .. }));
    for status in [
        counts,
        "SHOW TABLES",
        "SELECT * FROM information_schema.tables",
        "SET dialect = 'standard'",
    ] {
        rows_of(&ann, status).await.unwrap();
    }
    assert!(!queued.is_finished());

    db.run("ALTER STREAMING QUERY q SET (RUN = FALSE)").await;
    assert_eq!(patiently(queued).await.unwrap().unwrap()[0].num_rows(), 1);
    db.until(counts, "0 0").await;
}

#[tokio::test]
async fn a_query_over_its_memory_fails_alone() {
    let db =
        TestDb::open(Storage::memory(), Database::builder().with_memory_limit(100 << 20)).await;
    let select = "SELECT n, count(*) FROM TUMBLE(e, at, 'PT1H') GROUP BY window_start, n";
    db.run_all(&[
        "CREATE TOPIC e (at TIMESTAMP, n BIGINT, WATERMARK FOR at AS at)",
        "CREATE TOPIC o (n BIGINT, total BIGINT)",
        "CREATE RESOURCE POOL p WITH (TOTAL_MEMORY_LIMIT_PERCENT_PER_NODE = 1)",
        &format!("CREATE STREAMING QUERY big WITH (RESOURCE_POOL = p) AS INSERT INTO o {select}"),
        &format!("CREATE STREAMING QUERY free AS INSERT INTO `.sys/blackhole` {select}"),
        "CREATE STREAMING QUERY small WITH (RESOURCE_POOL = p) AS INSERT INTO `.sys/blackhole` SELECT n FROM e",
        "INSERT INTO e SELECT TIMESTAMP '2024-01-01', value FROM range(100000)",
        "WAIT FOR STREAMING QUERY free",
        "WAIT FOR STREAMING QUERY small",
    ])
    .await;
    let issue = "SELECT Status, Issues LIKE '%OVERLOADED%resource pool `p`%' FROM `.sys/streaming_queries` WHERE Path = 'big'";
    db.until(issue, "SUSPENDED true").await;

    db.run_all(&[
        "ALTER STREAMING QUERY big SET (RUN = TRUE, RESOURCE_POOL = 'default')",
        "INSERT INTO e VALUES ('2024-01-02', 0)",
        "WAIT FOR STREAMING QUERY big",
    ])
    .await;
    assert_eq!(db.run("SELECT count(*), sum(total) FROM o").await, ["100000 100000"]);
    assert_eq!(
        db.run("SELECT MemoryBytes FROM `.sys/resource_pools` WHERE Name = 'p'").await,
        ["0"]
    );

    let join = "SELECT count(*) FROM e AS a JOIN e AS b ON a.n = b.n";
    db.run_all(&[join, "CREATE RESOURCE POOL CLASSIFIER c WITH (RESOURCE_POOL = 'p')"]).await;
    let error = db.try_rows(join).await.unwrap_err().to_string();
    assert!(error.contains("OVERLOADED"), "{error}");
}

#[tokio::test]
async fn one_query_gets_its_part_of_the_pools_memory() {
    let db =
        TestDb::open(Storage::memory(), Database::builder().with_memory_limit(100 << 20)).await;
    let join = "SELECT count(*) FROM t AS a JOIN t AS b ON a.n = b.n";
    db.run_all(&[
        "CREATE TABLE t AS SELECT value AS n FROM range(100000)",
        "ALTER RESOURCE POOL default SET (TOTAL_MEMORY_LIMIT_PERCENT_PER_NODE = 50)",
        join,
        "ALTER RESOURCE POOL default SET (QUERY_MEMORY_LIMIT_PERCENT_PER_NODE = 1)",
    ])
    .await;
    let error = db.try_rows(join).await.unwrap_err().to_string();
    assert!(
        error.contains(
            "query_memory_limit_percent_per_node of resource pool `default` allows 524288"
        ),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_query_waits_while_the_load_is_above_the_threshold() {
    let db = TestDb::new().await;
    db.run_all(&[
        "CREATE TOPIC e (n BIGINT)",
        "CREATE RESOURCE POOL p WITH (DATABASE_LOAD_CPU_THRESHOLD = 0)",
    ])
    .await;
    let endless = db.session.sql("SELECT max(value) FROM range(1000000000000)").await.unwrap();
    let load = tokio::spawn(endless.collect());
    db.until("SELECT max(CpuSeconds) > 0.3 FROM `.sys/resource_pools`", "true").await;
    db.run("CREATE STREAMING QUERY q WITH (RESOURCE_POOL = p) AS INSERT INTO `.sys/blackhole` SELECT n FROM e").await;
    let status =
        "SELECT Status, Issues LIKE '%database_load_cpu_threshold%' FROM `.sys/streaming_queries`";
    assert_eq!(db.run(status).await, ["STARTING true"]);

    load.abort();
    // Asking is load too, so it is done seldom.
    patiently(async {
        while db.run(status).await != ["RUNNING false"] {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    })
    .await;
}
