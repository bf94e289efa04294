//! A model of queries under concurrent stops, moves, edits, writes and crashes.
//!
//! Each query copies every row, and counts the rows of each window. Its text carries a version,
//! which edits raise. So whatever happens, each row is copied once, versions never fall along the
//! input, and each window is whole.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use freshetdb::{Database, Session};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{TestDb, rows_of};

const SEEDS: u64 = 3;
const CRASHES: usize = 5;
const QUERIES: usize = 2;
const BATCH: u64 = 7;
const SETTLED: [&str; 5] = ["CREATED", "STARTING", "RUNNING", "SUSPENDED", "STOPPED"];

fn text(query: usize, version: u64) -> String {
    format!(
        "DO BEGIN INSERT INTO copy{query} SELECT n, {version} FROM e;
         INSERT INTO counts{query} SELECT window_start, count(*), {version} FROM TUMBLE(e, at, 'PT10S') GROUP BY window_start; END DO"
    )
}

async fn run(session: &Session, sql: &str) -> Vec<Vec<String>> {
    rows_of(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

async fn write(session: &Session) -> ! {
    let mut next: u64 = run(session, "SELECT count(*) FROM e").await[0][0].parse().unwrap();
    loop {
        run(
            session,
            &format!(
                "INSERT INTO e SELECT to_timestamp_seconds(value), value FROM range({next}, {})",
                next + BATCH
            ),
        )
        .await;
        next += BATCH;
    }
}

/// Alters one query, and compares what it then shows with what was asked.
async fn alter(session: &Session, query: usize, seed: u64, versions: &AtomicU64) -> ! {
    let mut random = StdRng::seed_from_u64(seed);
    loop {
        let (runs, pool) =
            (random.random_bool(0.7), ["default", "wide", "narrow"][random.random_range(0..3)]);
        let (options, version) =
            (format!("(RUN = {runs}, RESOURCE_POOL = '{pool}')"), versions.fetch_add(1, SeqCst));
        let alter = format!("ALTER STREAMING QUERY q{query} SET {options}");
        match random.random_range(0..5) {
            0 => drop(run(session, &format!("{alter} AS {}", text(query, version))).await),
            1 => drop(
                run(
                    session,
                    &format!(
                        "CREATE OR REPLACE STREAMING QUERY q{query} WITH {options} AS {}",
                        text(query, version)
                    ),
                )
                .await,
            ),
            2 => {
                rows_of(session, &format!("{alter} AS INSERT INTO missing SELECT n FROM e"))
                    .await
                    .unwrap_err();
                continue;
            }
            _ => drop(run(session, &alter).await),
        }
        let shown = run(session, &format!("SELECT Status, Run, ResourcePool FROM `.sys/streaming_queries` WHERE Path = 'q{query}'")).await.remove(0);
        let statuses: &[_] = if runs { &["STARTING", "RUNNING"] } else { &["STOPPED"] };
        assert!(statuses.contains(&shown[0].as_str()), "{shown:?} after {options}");
        assert_eq!(shown[1..], [runs.to_string(), pool.to_owned()]);
    }
}

async fn create_and_drop(session: &Session) -> ! {
    loop {
        run(session, "CREATE STREAMING QUERY IF NOT EXISTS brief AS INSERT INTO `.sys/blackhole` SELECT n FROM e").await;
        let status =
            run(session, "SELECT Status FROM `.sys/streaming_queries` WHERE Path = 'brief'").await;
        assert!(SETTLED.contains(&status[0][0].as_str()), "{status:?}");
        run(session, "DROP STREAMING QUERY brief").await;
    }
}

/// Looks on until `versions` has reached `end`.
async fn watch(session: &Session, versions: &AtomicU64, end: u64) {
    while versions.load(SeqCst) < end {
        for row in run(session, "SELECT Status FROM `.sys/streaming_queries`").await {
            let status = row[0].as_str();
            assert!(
                SETTLED.contains(&status) || ["CREATING", "STOPPING"].contains(&status),
                "{status}"
            );
        }
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_row_is_lost_or_doubled_by_ddl_and_crashes() {
    for seed in 0..SEEDS {
        let (mut db, mut random, versions) =
            (TestDb::new().await, StdRng::seed_from_u64(seed), AtomicU64::new(1));
        db.run_all(&[
            "CREATE TOPIC e (at TIMESTAMP, n BIGINT, WATERMARK FOR at AS at)",
            "CREATE RESOURCE POOL wide WITH (RESOURCE_WEIGHT = 2)",
            "CREATE RESOURCE POOL narrow WITH (CONCURRENT_QUERY_LIMIT = 1)",
        ])
        .await;
        for query in 0..QUERIES {
            db.run(&format!("CREATE TOPIC copy{query} (n BIGINT, version BIGINT)")).await;
            db.run(&format!(
                "CREATE TABLE counts{query} (at TIMESTAMP, total BIGINT, version BIGINT)"
            ))
            .await;
            db.run(&format!("CREATE STREAMING QUERY q{query} AS {}", text(query, 0))).await;
        }
        for _ in 0..CRASHES {
            let (session, end) = (&db.session, versions.load(SeqCst) + random.random_range(5..25));
            // The others are cut off in the middle of a statement.
            tokio::select! {
                () = watch(session, &versions, end) => {}
                _ = write(session) => {}
                _ = alter(session, 0, random.random(), &versions) => {}
                _ = alter(session, 1, random.random(), &versions) => {}
                _ = create_and_drop(session) => {}
            }
            db.reopen(Database::builder().with_workers(random.random_range(1..4))).await;
        }

        db.run("ALTER TOPIC e SET (sealed = TRUE)").await;
        let rows = db.run("SELECT count(*) FROM e").await.remove(0);
        for query in 0..QUERIES {
            db.run(&format!(
                "ALTER STREAMING QUERY q{query} SET (RUN = TRUE, RESOURCE_POOL = 'default')"
            ))
            .await;
            db.run(&format!("WAIT FOR STREAMING QUERY q{query}")).await;
            let copies = format!(
                "SELECT count(*), count(DISTINCT n), count(DISTINCT version) > 1, count(*) FILTER (WHERE version < before)
                 FROM (SELECT n, version, lag(version) OVER (ORDER BY n) AS before FROM copy{query})"
            );
            assert_eq!(db.run(&copies).await, [format!("{rows} {rows} true 0")], "seed {seed}");
            assert_eq!(
                db.run(&format!("SELECT at, total FROM counts{query} ORDER BY at")).await,
                db.run("SELECT window_start, count(*) FROM TUMBLE(e, at, 'PT10S') GROUP BY window_start ORDER BY 1").await,
                "seed {seed}"
            );
        }
    }
}
