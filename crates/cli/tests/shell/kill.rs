//! Exactly once across SIGKILL.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// A window, and a chain through JSON into another, with checkpoints always under way.
const SETUP: [&str; 7] = [
    "CREATE TOPIC events (ts TIMESTAMP, batch BIGINT, n BIGINT, WATERMARK FOR ts AS ts - INTERVAL '2' SECOND)
       WITH (partitions = 3, key = n, watermark_idle_timeout = 'P1D')",
    "CREATE TOPIC copies",
    "CREATE TOPIC counts (batch BIGINT, n BIGINT)",
    "CREATE TOPIC chained_counts (batch BIGINT, n BIGINT)",
    "CREATE VIEW copied AS SELECT * FROM copies
       WITH (FORMAT = json_each_row, SCHEMA = (ts TIMESTAMP, batch BIGINT, n BIGINT))",
    "CREATE STREAMING QUERY first WITH (CHECKPOINT_INTERVAL = 'PT0.05S') AS DO BEGIN
       INSERT INTO copies SELECT * FROM events;
       INSERT INTO counts SELECT batch, count(*) FROM TUMBLE(events, ts, 'PT20S') GROUP BY window_start, batch, n % 1500;
     END DO",
    "CREATE STREAMING QUERY second WITH (CHECKPOINT_INTERVAL = 'PT0.2S') AS
       INSERT INTO chained_counts SELECT batch, count(*) FROM HOP(copied, ts, 'PT5S', 'PT15S') GROUP BY window_start, batch",
];

fn freshet(data: &Path, workers: usize) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_freshet"));
    command.args(["-q", "--format", "csv", "--workers", &workers.to_string(), "--data"]).arg(data);
    command
}

/// Runs statements to their end, and returns the rows of the last, which has two integer columns.
fn query(data: &Path, statements: &[&str]) -> BTreeMap<u64, u64> {
    let output =
        freshet(data, 2).args(statements.iter().flat_map(|sql| ["-c", sql])).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows = String::from_utf8(output.stdout).unwrap();
    let pair = |line: &str| {
        line.split_once(',')
            .map(|(key, value)| (key.parse().unwrap(), value.parse().unwrap()))
            .unwrap()
    };
    rows.lines().skip(1).map(pair).collect()
}

/// Every seventh batch is large enough to bypass the log.
fn rows_in(batch: u64) -> u64 {
    if batch.is_multiple_of(7) { 20_000 } else { 1 + batch * 37 % 500 }
}

/// Feeds the shell batches from `first` on, and kills it at a random moment, which may fall in its
/// recovery. Returns the batches that it acknowledged.
fn live_once(data: &Path, workers: usize, first: u64, random: &mut StdRng) -> Vec<u64> {
    let mut child = freshet(data, workers)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let feeder = std::thread::spawn(move || {
        for batch in first.. {
            // The SELECT runs only once the INSERT is acknowledged.
            let insert = format!(
                "INSERT INTO events SELECT to_timestamp({batch}), {batch}, value FROM range({})",
                rows_in(batch)
            );
            if writeln!(stdin, "{insert}; SELECT {batch} AS acknowledged;").is_err() {
                break;
            }
        }
    });
    let mut batches = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .filter_map(|line| line.unwrap().parse::<u64>().ok());
    let mut acknowledged: Vec<_> =
        batches.by_ref().take(random.random_range(0..16usize).saturating_sub(3)).collect();
    std::thread::sleep(Duration::from_micros(random.random_range(0..200_000)));
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(9), "the shell ended by itself");
    acknowledged.extend(batches);
    feeder.join().unwrap();
    acknowledged
}

#[test]
fn every_acknowledged_row_is_counted_once_across_sigkill() {
    let kills = std::env::var("FRESHET_KILLS").map_or(20, |kills| kills.parse().unwrap());
    let (directory, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(kills));
    let data = directory.path();
    query(data, &SETUP);
    let (mut acknowledged, mut next) = (Vec::new(), 0);
    for life in 0..kills {
        let batches = live_once(data, 1 + life as usize % 4, next, &mut random);
        // The batch after the last acknowledged one may have been committed too.
        next = batches.last().map_or(next, |last| last + 1) + 1;
        acknowledged.extend(batches);
    }
    query(data, &["ALTER TOPIC events SET (sealed = TRUE)", "WAIT FOR STREAMING QUERY second"]);

    let stored = query(data, &["SELECT batch, count(*) FROM events GROUP BY batch"]);
    assert!(acknowledged.len() as u64 > kills);
    assert!(
        acknowledged.iter().all(|batch| stored.contains_key(batch)),
        "an acknowledged batch is lost"
    );
    assert!(
        stored.iter().all(|(&batch, &rows)| rows == rows_in(batch)),
        "a batch is stored in part, or twice"
    );
    for select in [
        "SELECT batch, count(*) FROM copied GROUP BY batch",
        "SELECT batch, count(DISTINCT n) FROM copied GROUP BY batch",
    ] {
        assert_eq!(query(data, &[select]), stored, "{select}");
    }
    let counters =
        query(data, &["SELECT DISTINCT InputRows, LateRows FROM `.sys/streaming_queries`"]);
    assert_eq!(counters, [(stored.values().sum(), 0)].into());
    assert_eq!(query(data, &["SELECT batch, sum(n) FROM counts GROUP BY batch"]), stored);
    let in_three_windows = stored.iter().map(|(&batch, rows)| (batch, 3 * rows)).collect();
    assert_eq!(
        query(data, &["SELECT batch, sum(n) FROM chained_counts GROUP BY batch"]),
        in_three_windows
    );
}
