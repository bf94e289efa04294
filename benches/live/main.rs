//! Measures what criterion cannot: latency under a steady load, the cost of doing nothing, the cost
//! of a change to a view, and how resource pools share the CPU. The argument `latency`, `views` or
//! `pools` runs only that part.

mod pools;
mod views;

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshetdb::datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use freshetdb::datafusion::arrow::datatypes::Int64Type;
use freshetdb::{Database, ReadFrom, Result, Session};
use futures::TryStreamExt;
use rustix::time::{ClockId, clock_gettime};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SECONDS: u32 = 10;
const APPENDS_PER_SECOND: u32 = 1000;

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e3;
    println!("{what}: median {:.2} ms, p99 {:.2} ms", at(50), at(99));
}

/// The floor for any durable write on this disk.
fn bare_sync() -> std::io::Result<()> {
    let mut file = tempfile::tempfile()?;
    file.write_all(&vec![0; 4 << 20])?;
    file.sync_all()?;
    let mut times = Vec::new();
    for index in 0..2000 {
        let started = Instant::now();
        std::os::unix::fs::FileExt::write_all_at(&file, &[1; 500], index * 500)?;
        file.sync_data()?;
        times.push(started.elapsed());
    }
    report("bare fdatasync", times);
    Ok(())
}

/// Appends on a fixed schedule, without waiting for earlier appends, and times each one's way
/// through a filtering query to a subscriber.
async fn latency(session: &Session, rows_per_second: u32) -> Result<()> {
    session.sql("CREATE TOPIC input (append BIGINT, n BIGINT)").await?;
    session.sql("CREATE TOPIC output (append BIGINT)").await?;
    session
        .sql("CREATE STREAMING QUERY q AS INSERT INTO output SELECT append FROM input WHERE n = 0")
        .await?;
    let mut output = session.subscribe("output", ReadFrom::Latest).await?;
    let (appends, rows) =
        ((SECONDS * APPENDS_PER_SECOND) as usize, i64::from(rows_per_second / APPENDS_PER_SECOND));

    let subscriber = tokio::spawn(async move {
        let (mut seen, mut count) = (vec![Instant::now(); appends], 0);
        while count < appends
            && let Some(batch) = output.try_next().await?
        {
            let now = Instant::now();
            batch
                .column(0)
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .for_each(|&append| seen[append as usize] = now);
            count += batch.num_rows();
        }
        Ok::<_, freshetdb::Error>(seen)
    });
    let (started, mut writers) = (Instant::now(), Vec::new());
    for append in 0..appends as u32 {
        std::thread::sleep(
            (Duration::from_secs(1) * append / APPENDS_PER_SECOND)
                .saturating_sub(started.elapsed()),
        );
        let columns: [(&str, ArrayRef); 2] = [
            ("append", Arc::new(Int64Array::from_value(append.into(), rows as usize))),
            ("n", Arc::new(Int64Array::from_iter_values(0..rows))),
        ];
        let (session, batch, called) =
            (session.clone(), RecordBatch::try_from_iter(columns)?, Instant::now());
        writers.push(tokio::spawn(async move {
            session.append("input", batch).await.map(|_| (called, Instant::now()))
        }));
    }
    let (mut from_call, mut from_acknowledgement) = (Vec::new(), Vec::new());
    for (writer, seen) in writers.into_iter().zip(subscriber.await??) {
        let (called, acknowledged) = writer.await??;
        from_call.push(seen - called);
        from_acknowledgement.push(seen.saturating_duration_since(acknowledged));
    }
    report(
        &format!("{rows_per_second} rows/s, acknowledgement to subscriber"),
        from_acknowledgement,
    );
    report(&format!("{rows_per_second} rows/s, append call to subscriber"), from_call);
    Ok(())
}

async fn temporary_database() -> Result<(tempfile::TempDir, Database)> {
    let directory = tempfile::tempdir().expect("a temporary directory");
    let database = Database::open(directory.path()).await?;
    Ok((directory, database))
}

fn process_cpu() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}

async fn idle() -> Result<()> {
    let (_directory, database) = temporary_database().await?;
    let session = database.session();
    session.sql("CREATE TOPIC input (at TIMESTAMP, n BIGINT, WATERMARK FOR at AS at)").await?;
    for query in 0..100 {
        let select = format!(
            "SELECT count(*) FROM TUMBLE(input, at, 'PT1M') WHERE n >= {query} GROUP BY window_start"
        );
        session.sql(&format!("CREATE STREAMING QUERY q{query} WITH (CHECKPOINT_INTERVAL = 'PT1S') AS INSERT INTO `.sys/blackhole` {select}")).await?;
    }
    session.sql("INSERT INTO input VALUES (now(), 100)").await?;
    // Long enough for each query's one checkpoint.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let before = process_cpu();
    tokio::time::sleep(Duration::from_secs(SECONDS.into())).await;
    println!(
        "100 idle queries: {:.3}% of a core",
        100.0 * (process_cpu() - before).as_secs_f64() / f64::from(SECONDS)
    );
    database.close().await
}

#[tokio::main]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    bare_sync()?;
    let parts: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    if is_wanted("latency") {
        for rows_per_second in [10_000, 100_000] {
            let (_directory, database) = temporary_database().await?;
            latency(&database.session(), rows_per_second).await?;
            database.close().await?;
        }
        idle().await?;
    }
    if is_wanted("views") {
        views::run().await?;
    }
    if is_wanted("pools") {
        pools::run().await?;
    }
    Ok(())
}
