//! What SQL files cannot show of tables: concurrency, plans, files and recovery.

use freshetdb::Database;
use freshetdb::runtime::{Storage, StoreOptions};
use futures::TryStreamExt;
use futures::future::try_join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{TestDb, patiently};

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_statements_lose_no_update() {
    let db = TestDb::new().await;
    db.run("CREATE TABLE counters (id INT PRIMARY KEY, n INT)").await;
    db.run("CREATE TABLE unkeyed (id INT, n INT)").await;
    db.run("INSERT INTO counters VALUES (1, 0), (2, 0)").await;
    let count = |table: &str, id: &str| {
        format!(
            "MERGE INTO {table} AS t USING (SELECT {id} AS id) AS s ON t.id = s.id
         WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (id, 1)"
        )
    };
    let statements = [
        "UPDATE counters SET n = n + 1 WHERE id = 1".to_owned(),
        "UPDATE counters SET n = n + 1 WHERE id < 3".to_owned(),
        "UPSERT INTO counters SELECT id, n + 1 FROM counters WHERE id = 1".to_owned(),
        count("counters", "1"),
        count("counters", "100 + $round"),
        count("unkeyed", "$round"),
        "INSERT INTO unkeyed SELECT -1 - $round, 0 WHERE NOT EXISTS (SELECT 1 FROM unkeyed WHERE id = -1 - $round)".to_owned(),
    ];
    let workers = statements.iter().chain(&statements).map(|sql| {
        let (session, sql) = (db.session.clone(), sql.clone());
        tokio::spawn(async move {
            for round in 0..10 {
                session.sql(&sql.replace("$round", &round.to_string())).await.unwrap();
            }
        })
    });
    patiently(try_join_all(workers)).await.unwrap();
    assert_eq!(
        db.run("SELECT n, count(*) FROM counters GROUP BY n ORDER BY n").await,
        ["2 10", "20 1", "80 1"]
    );
    assert_eq!(
        db.run("SELECT n, count(*) FROM unkeyed GROUP BY n ORDER BY n").await,
        ["0 10", "2 10"]
    );
}

#[tokio::test]
async fn filters_read_only_what_they_can_match() {
    let db = TestDb::new().await;
    db.run(
        "CREATE TABLE t (PRIMARY KEY (id)) PARTITION BY DATE(at) AS
         SELECT value AS id, to_timestamp_seconds(value % 10 * 86400 + value % 100) AS at FROM generate_series(1, 40000)",
    ).await;
    db.run("CREATE TABLE hashed PARTITION BY id % 8 AS SELECT id, at FROM t").await;
    db.run("CREATE TABLE log (id BIGINT) PARTITION BY _PARTITIONDATE").await;
    db.run("INSERT INTO log (id, _PARTITIONTIME) SELECT id, date_trunc('day', at) FROM t").await;
    for (rows, read) in [
        ("t WHERE id IN (7, 8, 99999)", "by key, rows=2 of 40000"),
        ("t WHERE DATE(at) = '1970-01-03'", "rows=4000 of 40000"),
        ("t WHERE at >= '1970-01-09'", "rows=8000 of 40000"),
        ("t WHERE id > 40000", "rows=0 of 40000"),
        ("hashed WHERE id % 8 = 3", "rows=5000 of 40000"),
        ("log WHERE _PARTITIONDATE = '1970-01-03'", "rows=4000 of 40000"),
        ("log WHERE _PARTITIONTIME < '1970-01-03'", "rows=8000 of 40000"),
    ] {
        let plan = db.run(&format!("EXPLAIN SELECT * FROM {rows}")).await.concat();
        assert!(plan.contains(read), "{rows}: {plan}");
    }
}

#[tokio::test]
async fn a_file_loads_back_and_absent_fields_take_defaults() {
    let (db, directory) = (TestDb::new().await, tempfile::tempdir().unwrap());
    let path = |name: &str| directory.path().join(name).display().to_string();
    db.run("CREATE TABLE t (id INT PRIMARY KEY, note TEXT DEFAULT 'none', tags TEXT[])").await;
    std::fs::write(path("in.jsonl"), "{\"id\": 1}\n{\"id\": 2, \"note\": null}\n{\"id\": 3, \"note\": \"=a\", \"tags\": [\"x\"]}\n").unwrap();
    db.run(&format!("COPY t FROM '{}'", path("in.jsonl"))).await;
    let rows = ["1 none NULL", "2 NULL NULL", "3 =a [x]"];
    for (file, options) in [
        ("t.parquet", ""),
        ("t.jsonl.gz", ""),
        ("t.csv", "WITH (NULL = '', ESCAPE_FORMULAS = TRUE)"),
    ] {
        assert_eq!(
            db.run(&format!("COPY (SELECT * FROM t ORDER BY id) TO '{}'", path(file))).await,
            ["3"]
        );
        db.run("TRUNCATE t").await;
        db.run(&format!("COPY t FROM '{}' {options}", path(file))).await;
        assert_eq!(db.run("SELECT * FROM t ORDER BY id").await, rows, "{file}");
    }
    assert!(db.notices().concat().starts_with("1 cell(s) got a leading '"));
    assert!(db.try_rows(&format!("COPY t TO '{}'", path("t.csv"))).await.is_err());
    assert!(
        db.try_rows(&format!("COPY (SELECT 1 / (id - 3) FROM t) TO '{}'", path("failed.csv")))
            .await
            .is_err()
    );
    assert!(!directory.path().join("failed.csv").exists());
}

/// The stateless output shows what each row met, and the window, which recovery rebuilds, must agree.
#[tokio::test]
async fn recovery_looks_tables_up_as_each_step_saw_them() {
    let options = StoreOptions { flush_bytes: 1, inline_bytes: 4096, ..StoreOptions::default() };
    let builder =
        |workers| Database::builder().with_workers(workers).with_store_options(options.clone());
    let (mut db, mut random) =
        (TestDb::open(Storage::memory(), builder(2)).await, StdRng::seed_from_u64(1));
    db.run("CREATE TOPIC sales (at TIMESTAMP, item BIGINT, WATERMARK FOR at AS at)").await;
    db.run("CREATE TABLE prices (PRIMARY KEY (item)) PARTITION BY item % 3 AS SELECT value AS item, value AS price FROM generate_series(0, 2999)").await;
    db.run("CREATE TABLE priced (price BIGINT)").await;
    db.run("CREATE TABLE total (total BIGINT, sales BIGINT)").await;
    db.run(
        "CREATE STREAMING QUERY q AS DO BEGIN
           $priced = SELECT at, price FROM sales LEFT JOIN prices USING (item);
           INSERT INTO priced SELECT price FROM $priced;
           INSERT INTO total SELECT sum(price), count(price) FROM $priced GROUP BY HOP(at, 'P1D', 'P1D');
         END DO",
    ).await;
    for round in 0..24 {
        db.run("INSERT INTO sales SELECT '2024-01-01', value * 7 FROM generate_series(0, 450)")
            .await;
        let part = random.random_range(0..4);
        db.run(&match random.random_range(0..4) {
            0 => format!("DELETE FROM prices WHERE item % 4 = {part}"),
            1 => format!(
                "UPSERT INTO prices SELECT value, {round} FROM generate_series({part}, 2999, 2)"
            ),
            _ => "UPDATE prices SET price = price * 3 % 1009".to_owned(),
        })
        .await;
        match random.random_range(0..6) {
            0 => db.clock.advance(std::time::Duration::from_secs(11)),
            1 => db.close().await,
            _ => {}
        }
        if db.is_closed() || round % 3 == 2 {
            db.reopen(builder(1 + round % 4)).await;
        }
    }
    db.run("ALTER TOPIC sales SET (sealed = TRUE)").await;
    db.run("WAIT FOR STREAMING QUERY q").await;
    assert_eq!(
        db.run("SELECT * FROM total").await,
        db.run("SELECT sum(price), count(price) FROM priced").await
    );
    assert_eq!(db.run("SELECT count(*) FROM priced").await, [(24 * 451).to_string()]);

    // A stopped query keeps no old rows, so their files go.
    db.run("ALTER STREAMING QUERY q SET (RUN = FALSE)").await;
    for table in ["prices", "priced", "total"] {
        db.run(&format!("TRUNCATE {table}")).await;
    }
    patiently(async {
        while db.storage.objects().list(Some(&"tables".into())).try_next().await.unwrap().is_some()
        {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    })
    .await;
}
