//! Checks that a `SELECT` gives, as a streaming query, the rows that it gives at rest.

use std::sync::Arc;

use freshetdb::runtime::{SerialScheduler, SerializedExchange, Storage};
use freshetdb::{Database, DatabaseBuilder, Result};

use crate::support::TestDb;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mode {
    /// All input is there before the query starts, and one thread does everything.
    Whole,
    /// Each `INSERT` is a step of its own, and every exchange is serialized.
    Live,
    /// After each `INSERT` the database restarts, at another worker count.
    Restarted,
}

/// `history` is what made `at_rest`. Tables are filled before any topic.
pub async fn check(at_rest: &TestDb, history: &[String], select: &str) -> Result<()> {
    at_rest.run("CREATE TOPIC result").await;
    at_rest.run(&format!("INSERT INTO result {select}")).await;
    let expected = at_rest.run(RESULT).await;
    at_rest.run("DROP TOPIC result").await;
    for mode in [Mode::Whole, Mode::Live, Mode::Restarted] {
        assert_eq!(streamed(history, select, mode).await?, expected, "{mode:?}: {select}");
    }
    Ok(())
}

const RESULT: &str = "SELECT Data FROM result ORDER BY Data";
const WAIT: &str = "WAIT FOR STREAMING QUERY under_test";

fn builder(mode: Mode) -> DatabaseBuilder {
    match mode {
        Mode::Whole => Database::builder().with_scheduler(Arc::new(SerialScheduler)),
        Mode::Live => {
            Database::builder().with_workers(4).with_exchange(Arc::new(SerializedExchange))
        }
        Mode::Restarted => Database::builder().with_workers(2),
    }
}

async fn streamed(history: &[String], select: &str, mode: Mode) -> Result<Vec<String>> {
    let mut db = TestDb::open(Storage::memory(), builder(mode)).await;
    let (mut inserts, mut topics) = (Vec::new(), Vec::new());
    for sql in history {
        let target =
            sql.strip_prefix("INSERT INTO ").and_then(|rest| rest.split([' ', '\n']).next());
        let is_target = |topic: &String| {
            target.is_some_and(|target| target.trim_matches('`').eq_ignore_ascii_case(topic))
        };
        if topics.iter().any(is_target) {
            inserts.push(sql);
        } else {
            db.run(sql).await;
            topics = db.run("SELECT Path FROM `.sys/topics`").await;
        }
    }
    db.run("CREATE TOPIC result").await;
    let run = mode != Mode::Whole;
    db.try_rows(&format!("CREATE STREAMING QUERY under_test WITH (RUN = {run}, READ_FROM = EARLIEST) AS INSERT INTO result {select}")).await?;
    feed(&mut db, history, inserts, mode).await?;
    Ok(db.run(RESULT).await)
}

/// Checks a `SELECT` as a materialized view, which is there before any row is written.
pub async fn check_view(expected: &[Vec<String>], history: &[String], select: &str) -> Result<()> {
    let is_write = |sql: &&String| {
        ["INSERT", "UPSERT", "UPDATE", "DELETE", "TRUNCATE"]
            .iter()
            .any(|verb| sql.starts_with(verb))
    };
    for mode in [Mode::Whole, Mode::Live, Mode::Restarted] {
        let mut db = TestDb::open(Storage::memory(), builder(mode)).await;
        for sql in history.iter().filter(|sql| !is_write(sql)) {
            db.run(sql).await;
        }
        let run = mode != Mode::Whole;
        db.try_rows(&format!("CREATE MATERIALIZED VIEW under_test WITH (RUN = {run}) AS {select}"))
            .await?;
        feed(&mut db, history, history.iter().filter(is_write).collect(), mode).await?;
        let mut rows = db.try_rows("SELECT * FROM under_test").await?;
        rows.sort();
        assert_eq!(rows, expected, "{mode:?}: {select}");
    }
    Ok(())
}

/// Runs the writes, seals every topic but the result, and waits for the query. A restart keeps
/// the settings in `history`.
async fn feed(db: &mut TestDb, history: &[String], writes: Vec<&String>, mode: Mode) -> Result<()> {
    for (index, sql) in writes.into_iter().enumerate() {
        db.run(sql).await;
        if mode != Mode::Whole {
            db.try_rows(WAIT).await?;
        }
        if mode == Mode::Restarted {
            if index % 2 == 1 {
                db.close().await;
            }
            db.reopen(Database::builder().with_workers(1 + index % 3)).await;
            for setting in history.iter().filter(|sql| sql.starts_with("SET ")) {
                db.run(setting).await;
            }
        }
    }
    for topic in db.run("SELECT Path FROM `.sys/topics` WHERE Path <> 'result'").await {
        db.run(&format!("ALTER TOPIC `{topic}` SET (sealed = TRUE)")).await;
    }
    db.run("ALTER STREAMING QUERY under_test SET (RUN = TRUE)").await;
    db.try_rows(WAIT).await.map(drop)
}
