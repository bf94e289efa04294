//! Watermarks that follow the clock, where no statement prompts a step.

use std::time::Duration;

use freshetdb::Database;
use futures::TryStreamExt;

use crate::support::{START_OF_TEST, TestDb, cells, patiently};

const SECOND: i64 = 1_000_000_000;

async fn counting(select: &str) -> TestDb {
    let db = TestDb::new().await;
    db.run_all(&[
        "CREATE TOPIC t (at TIMESTAMP, WATERMARK FOR at AS at) WITH (partitions = 2)",
        "CREATE TOPIC o (second INT, n BIGINT)",
        &format!(
            "CREATE STREAMING QUERY q WITH (WATERMARK_IDLE_ADVANCE = 'PT1S') AS INSERT INTO o {select}"
        ),
        "INSERT INTO t VALUES ('2024-01-01T00:00:02')",
        "WAIT FOR STREAMING QUERY q",
    ])
    .await;
    db
}

fn per_window(time: &str) -> String {
    format!(
        "SELECT date_part('second', window_end), count(*) FROM TUMBLE(t, {time}, 'PT10S') GROUP BY window_end"
    )
}

#[tokio::test]
async fn a_timer_closes_the_last_window() {
    for (time, wait) in [("at", 8), ("PROCTIME()", 10)] {
        let db = counting(&per_window(time)).await;
        db.clock.advance(Duration::from_secs(wait));
        db.until("SELECT * FROM o", "10 1").await;
    }
}

#[tokio::test]
async fn a_timer_reaches_through_windows_over_windows() {
    let db = counting(
        "SELECT date_part('second', window_end), sum(n) FROM TUMBLE(
           (SELECT window_time AS ended, count(*) AS n FROM TUMBLE(t, at, 'PT7S') GROUP BY window_time),
           ended, 'PT30S') GROUP BY window_end",
    )
    .await;
    db.clock.advance(Duration::from_secs(15));
    db.run("WAIT FOR STREAMING QUERY q").await;
    assert_eq!(db.run("SELECT count(*) FROM o").await, ["0"]);
    db.clock.advance(Duration::from_secs(20));
    db.until("SELECT * FROM o", "30 1").await;
}

#[tokio::test]
async fn there_is_no_timer_while_nothing_waits() {
    let db = counting(&per_window("at")).await;
    let watermark = "SELECT Watermark FROM `.sys/streaming_queries`";
    db.clock.advance(Duration::from_secs(8));
    db.until(watermark, "2024-01-01T00:00:10").await;
    db.clock.advance(Duration::from_secs(3600));
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(db.run(watermark).await, ["2024-01-01T00:00:10"]);
}

#[tokio::test]
async fn no_row_is_late_for_processing_time_when_the_clock_steps_back() {
    for restarts in [false, true] {
        let mut db = counting(&per_window("_write_time")).await;
        db.clock.set(START_OF_TEST + 10 * SECOND);
        db.until("SELECT * FROM o", "10 1").await;
        db.clock.set(START_OF_TEST + 3 * SECOND);
        if restarts {
            db.reopen(Database::builder()).await;
        }
        db.run_all(&["INSERT INTO t VALUES (NULL)", "WAIT FOR STREAMING QUERY q"]).await;
        db.clock.set(START_OF_TEST + 20 * SECOND);
        db.run("WAIT FOR STREAMING QUERY q").await;
        assert_eq!(db.run("SELECT * FROM o").await, ["10 1", "20 1"]);
    }
}

/// A streaming `SELECT` commits nothing, so only the store keeps the next write out of its past.
#[tokio::test]
async fn a_streaming_select_follows_the_clock() {
    let db = TestDb::new().await;
    db.run_all(&["CREATE TOPIC t (n INT)", "INSERT INTO t VALUES (1)"]).await;
    let select = "SELECT sum(n) FROM t WITH (STREAMING = TRUE, READ_FROM = EARLIEST)
        GROUP BY TUMBLE(PROCTIME(), 'PT10S')";
    let mut rows = db.session.sql(select).await.unwrap().execute_stream().await.unwrap();
    for (end, sum) in [(10, "1"), (20, "2")] {
        db.clock.set(START_OF_TEST + end * SECOND);
        assert_eq!(cells(&[patiently(rows.try_next()).await.unwrap().unwrap()]), [[sum]]);
        db.clock.set(START_OF_TEST);
        db.run("INSERT INTO t VALUES (2)").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_that_race_with_the_clock_are_all_counted() {
    let db = counting(&per_window("PROCTIME()")).await;
    let write = async {
        for _ in 0..200 {
            db.run("INSERT INTO t VALUES (NULL)").await;
        }
    };
    let tick = async {
        loop {
            db.clock.advance(Duration::from_secs(10));
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        () = write => {}
        () = tick => {}
    }
    db.clock.advance(Duration::from_secs(10));
    db.run("WAIT FOR STREAMING QUERY q").await;
    assert_eq!(db.run("SELECT sum(n) FROM o").await, ["201"]);
}
