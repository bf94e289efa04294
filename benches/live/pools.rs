//! Caps, weights and isolation, under backfills that would use every core.

use std::time::{Duration, Instant};

use freshetdb::datafusion::arrow::array::AsArray;
use freshetdb::datafusion::arrow::datatypes::Int64Type;
use freshetdb::{Result, Session};

use crate::{latency, process_cpu, temporary_database};

const BACKLOG: i64 = 20_000_000;
/// Dear enough that no measurement reaches the end of the backlog.
const WORK: &str =
    "SELECT md5(md5(md5(md5(md5(md5(md5(md5(CAST(n AS TEXT))))))))) AS digest FROM backlog";
const SETTLE: Duration = Duration::from_millis(500);
const MEASURE: Duration = Duration::from_secs(4);

pub async fn run() -> Result<()> {
    let (_directory, database) = temporary_database().await?;
    let session = &database.session();
    session.sql("CREATE TOPIC backlog (n BIGINT)").await?;
    session.sql(&format!("INSERT INTO backlog SELECT value FROM range({BACKLOG})")).await?;

    backfill(session, "unlimited", "resource_weight = -1").await?;
    println!("no cap: {:.1}% of the CPU", cpu_percent().await);
    end(session, "unlimited").await?;

    let half_of_half =
        "total_cpu_limit_percent_per_node = 50, query_cpu_limit_percent_per_node = 50";
    backfill(session, "single", half_of_half).await?;
    println!("one query, 50% of a cap of 50%: {:.1}% of the CPU", cpu_percent().await);
    end(session, "single").await?;

    backfill(session, "capped", "total_cpu_limit_percent_per_node = 25").await?;
    println!("streaming query, cap of 25%: {:.1}% of the CPU", cpu_percent().await);
    session.sql("DROP STREAMING QUERY capped").await?;
    session.sql("CREATE RESOURCE POOL CLASSIFIER everyone WITH (resource_pool = capped)").await?;
    let finite =
        tokio::spawn(session.sql(&format!("SELECT max(digest) FROM ({WORK})")).await?.collect());
    println!("finite query, cap of 25%: {:.1}% of the CPU", cpu_percent().await);
    assert!(!finite.is_finished());
    finite.abort();
    session.sql("DROP RESOURCE POOL CLASSIFIER everyone").await?;

    backfill(session, "heavy", "resource_weight = 3").await?;
    backfill(session, "light", "resource_weight = 1").await?;
    tokio::time::sleep(SETTLE).await;
    let before = (rows_read(session, "heavy").await?, rows_read(session, "light").await?);
    let percent = cpu_percent().await;
    let after = (rows_read(session, "heavy").await?, rows_read(session, "light").await?);
    let ratio = (after.0 - before.0) as f64 / (after.1 - before.1) as f64;
    println!("weights 3 and 1: {ratio:.2} times the rows, on {percent:.1}% of the CPU");
    end(session, "heavy").await?;
    end(session, "light").await?;

    backfill(session, "bulk", "resource_weight = -1").await?;
    println!("beside a backfill in another pool:");
    latency(session, 10_000).await?;
    end(session, "bulk").await?;
    database.close().await
}

/// Starts a query on the backlog, in a pool of the same name.
async fn backfill(session: &Session, name: &str, limits: &str) -> Result<()> {
    session.sql(&format!("CREATE RESOURCE POOL {name} WITH ({limits})")).await?;
    let options = format!("READ_FROM = EARLIEST, RESOURCE_POOL = {name}");
    session
        .sql(&format!(
            "CREATE STREAMING QUERY {name} WITH ({options}) AS INSERT INTO `.sys/blackhole` {WORK}"
        ))
        .await
        .map(drop)
}

async fn end(session: &Session, name: &str) -> Result<()> {
    assert!(rows_read(session, name).await? < BACKLOG, "{name} ran out of work");
    session.sql(&format!("DROP STREAMING QUERY {name}")).await?;
    session.sql(&format!("DROP RESOURCE POOL {name}")).await.map(drop)
}

async fn rows_read(session: &Session, query: &str) -> Result<i64> {
    let sql = format!("SELECT InputRows FROM `.sys/streaming_queries` WHERE Path = '{query}'");
    Ok(session.sql(&sql).await?.collect().await?[0].column(0).as_primitive::<Int64Type>().value(0))
}

/// What the whole process uses of all cores, by the system's account.
async fn cpu_percent() -> f64 {
    tokio::time::sleep(SETTLE).await;
    let (before, started) = (process_cpu(), Instant::now());
    tokio::time::sleep(MEASURE).await;
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
    100.0 * (process_cpu() - before).div_duration_f64(started.elapsed()) / cores
}
