//! What one changed row costs a materialized view, by the size of its table.

use std::time::Instant;

use freshetdb::{Result, Session};

use crate::{report, temporary_database};

const CHANGES: u64 = 400;
const VIEWS: [(&str, &str); 5] = [
    ("filter", "SELECT id, v FROM t WHERE v % 2 = 0"),
    (
        "100 groups",
        "SELECT id % 100 AS g, count(*) AS n, sum(v) AS s, max(v) AS m FROM t GROUP BY 1",
    ),
    ("join", "SELECT t.id, v, name FROM t JOIN names ON t.k = names.id"),
    ("top 10", "SELECT id, v FROM t ORDER BY v DESC, id LIMIT 10"),
    ("lag", "SELECT id, v - lag(v) OVER (ORDER BY id) AS rise FROM t"),
];

/// Times `UPSERT` and `WAIT FOR` together, on rows from all over the table.
async fn change_rows(session: &Session, rows: u64, name: &str, select: &str) -> Result<()> {
    let started = Instant::now();
    session.sql(&format!("CREATE MATERIALIZED VIEW v AS {select}")).await?;
    session.sql("WAIT FOR STREAMING QUERY v").await?;
    let filled = started.elapsed();
    // A stop takes the first checkpoint, which is no part of a change's cost.
    session.sql("ALTER STREAMING QUERY v SET (RUN = FALSE)").await?;
    session.sql("ALTER STREAMING QUERY v SET (RUN = TRUE)").await?;
    let mut times = Vec::new();
    for change in 0..CHANGES {
        let (id, value) =
            (change * 2_654_435_761 % rows, started.elapsed().as_micros() as u64 + rows);
        let upsert = format!("UPSERT INTO t VALUES ({id}, {}, {})", id % 1000, 2 * value);
        let started = Instant::now();
        session.sql(&upsert).await?;
        session.sql("WAIT FOR STREAMING QUERY v").await?;
        times.push(started.elapsed());
    }
    report(&format!("{name} over {rows} rows, filled in {filled:.2?}; one change"), times);
    session.sql("DROP MATERIALIZED VIEW v").await.map(drop)
}

pub async fn run() -> Result<()> {
    for rows in [100_000, 10_000_000] {
        let (_directory, database) = temporary_database().await?;
        let session = database.session();
        for statement in [
            "CREATE TABLE t (id BIGINT PRIMARY KEY, k BIGINT, v BIGINT)",
            &format!(
                "INSERT INTO t SELECT value, value % 1000, value * 7919 % {rows} FROM range({rows})"
            ),
            "CREATE TABLE names (id BIGINT PRIMARY KEY, name TEXT)",
            "INSERT INTO names SELECT value, 'name ' || value FROM range(1000)",
        ] {
            session.sql(statement).await?;
        }
        for (name, select) in VIEWS {
            change_rows(&session, rows, name, select).await?;
        }
        database.close().await?;
    }
    Ok(())
}
