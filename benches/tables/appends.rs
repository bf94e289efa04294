//! Durable appends. Each figure is the median of rounds in which the engines take turns.

use std::process::Command;
use std::time::Instant;

use futures::future::try_join_all;

use crate::{Bench, COLUMNS, device, median, reading, readings, timed};

const ROUNDS: usize = 7;

/// Rows a second, from `writers` tasks that each wait for every append.
async fn freshet(key: &str, writers: i64, appends: i64, rows: i64) -> f64 {
    let bench = Bench::new(&format!("CREATE TABLE t ({COLUMNS}{key})")).await;
    let batches = |writer| {
        (0..appends)
            .map(move |append| (writer * appends + append) * rows)
            .map(|first| readings(first..first + rows))
    };
    let batches: Vec<Vec<_>> = (0..writers).map(|writer| batches(writer).collect()).collect();
    let write = |batches: Vec<_>| {
        let stream = bench.session.default_stream("t").unwrap();
        tokio::spawn(async move {
            for batch in batches {
                stream.append(batch, None).await.unwrap();
            }
        })
    };
    let elapsed =
        timed(async { try_join_all(batches.into_iter().map(write)).await.unwrap() }).await;
    (writers * appends * rows) as f64 / elapsed.as_secs_f64()
}

/// One writer, as more would only wait for its lock.
fn sqlite(rows: i64) -> f64 {
    let directory = tempfile::tempdir().unwrap();
    let db = rusqlite::Connection::open(directory.path().join("db")).unwrap();
    db.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t ({COLUMNS})"
    ))
    .unwrap();
    let mut insert = db.prepare("INSERT INTO t VALUES (?, ?, ?)").unwrap();
    let values: Vec<_> = (0..rows).map(|id| (id, device(id), reading(id))).collect();
    let started = Instant::now();
    for row in values {
        insert.execute(row).unwrap();
    }
    rows as f64 / started.elapsed().as_secs_f64()
}

fn duckdb(key: &str, appends: i64, rows: i64) -> f64 {
    let mut peer = Command::new(std::env::var("PYTHON").unwrap_or_else(|_| "python3".to_owned()));
    peer.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/duckdb_inserts.py"));
    let output = peer
        .args([format!("{COLUMNS}{key}"), appends.to_string(), rows.to_string()])
        .output()
        .unwrap();
    assert!(output.status.success(), "DuckDB failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().parse().unwrap()
}

pub async fn single_rows() {
    let (mut peer, mut one, mut many) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        peer.push(sqlite(5000));
        one.push(freshet("", 1, 5000, 1).await);
        many.push(freshet("", 64, 1000, 1).await);
    }
    let [peer, one, many] = [peer, one, many].map(median);
    println!("single rows a second: SQLite {peer:.0}");
    println!(
        "  one writer {one:.0} ({:.2}x), 64 writers {many:.0} ({:.1}x)",
        one / peer,
        many / peer
    );
}

pub async fn batches() {
    for (name, key) in [("no key", ""), ("a key", ", PRIMARY KEY (id)")] {
        let (mut peer, mut own) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            peer.push(duckdb(key, 2000, 1000));
            own.push(freshet(key, 1, 2000, 1000).await);
        }
        let [peer, own] = [peer, own].map(median);
        println!(
            "rows a second in batches of 1,000, {name}: DuckDB {peer:.0}, Freshet {own:.0} ({:.2}x)",
            own / peer
        );
    }
}
