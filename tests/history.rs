//! Writers in all four modes, DML, copies, readers and compaction, at once and under SIGKILL.
//!
//! A child process logs each call before it starts and after it returns, and what each read saw.
//! The parent kills it, starts another on the same directory, and checks the whole log.
//!
//! Each writer has a lane, and writes its batches 0, 1, 2... of `BATCH` rows in order. So a correct
//! read shows, for each lane, whole batches from 0 on, each once.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use freshetdb::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use freshetdb::runtime::StoreOptions;
use freshetdb::{Database, Session};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::cells;

const DIRECTORY: &str = "FRESHET_HISTORY_DIRECTORY";
const BATCH: u64 = 5;
const KILLS: usize = 12;
/// `left` and `right` are pending streams on two tables, committed together.
const LANES: [&str; 5] = ["default", "committed", "buffered", "left", "right"];

/// Logs an event. A line is one write, so events appear in the order that they happened.
fn log(event: String) {
    std::io::Write::write_all(&mut std::io::stdout().lock(), format!("@ {event}\n").as_bytes())
        .unwrap();
}

fn batch(lane: &str, number: u64) -> RecordBatch {
    let rows = (number * BATCH..(number + 1) * BATCH).map(|n| n as i64);
    let columns: [(_, ArrayRef); 2] = [
        ("lane", Arc::new(StringArray::from(vec![lane; BATCH as usize]))),
        ("n", Arc::new(Int64Array::from_iter_values(rows))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

async fn run(session: &Session, sql: &str) -> Vec<Vec<String>> {
    let frame = session.sql(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    cells(&frame.collect().await.unwrap())
}

async fn number(session: &Session, sql: &str) -> u64 {
    run(session, sql).await[0][0].parse().unwrap()
}

/// Runs `call`, which makes the first `batches` of each of `lanes` visible.
async fn publish<T>(
    lanes: &[&str],
    batches: u64,
    call: impl Future<Output = freshetdb::Result<T>>,
) {
    lanes.iter().for_each(|lane| log(format!("may {lane} {batches}")));
    call.await.unwrap();
    lanes.iter().for_each(|lane| log(format!("must {lane} {batches}")));
}

async fn write_default(session: Session) {
    for next in number(&session, "SELECT count(*) FROM a WHERE lane = 'default'").await / BATCH.. {
        publish(&["default"], next + 1, session.append("a", batch("default", next))).await;
    }
}

async fn write_committed(session: Session) {
    let stream = session.write_stream("committed").await.unwrap();
    for next in (stream.end_offset() / BATCH..).step_by(2) {
        let send = |next| stream.send(batch("committed", next), Some(next * BATCH));
        publish(&["committed"], next + 2, async {
            futures::try_join!(send(next).await?, send(next + 1).await?)
        })
        .await;
        assert!(send(next).await.unwrap().await.is_err());
    }
}

async fn write_buffered(session: Session) {
    let stream = session.write_stream("buffered").await.unwrap();
    for next in stream.end_offset() / BATCH.. {
        stream.append(batch("buffered", next), Some(next * BATCH)).await.unwrap();
        // The newest batch always stays hidden.
        if next % 3 == 2 {
            publish(&["buffered"], next, stream.flush(next * BATCH - 1)).await;
        }
    }
}

/// Goes on with the streams that a killed process left, with the rows that they hide.
async fn write_pending(session: Session) {
    for first in
        (number(&session, "SELECT count(*) FROM b WHERE lane = 'right'").await / BATCH..).step_by(4)
    {
        let names = ["left", "right"].map(|lane| format!("{lane}_{first}"));
        for ((lane, table), name) in [("left", "a"), ("right", "b")].into_iter().zip(&names) {
            run(
                &session,
                &format!(
                    "CREATE WRITE STREAM IF NOT EXISTS {name} ON {table} WITH (TYPE = PENDING)"
                ),
            )
            .await;
            let stream = session.write_stream(name).await.unwrap();
            for next in stream.end_offset() / BATCH..4 {
                stream.append(batch(lane, first + next), Some(next * BATCH)).await.unwrap();
            }
            assert_eq!(stream.finalize().await.unwrap(), 4 * BATCH);
        }
        publish(
            &["left", "right"],
            first + 4,
            session.commit_write_streams(&[&names[0], &names[1]]),
        )
        .await;
        for name in names {
            run(&session, &format!("DROP WRITE STREAM {name}")).await;
        }
    }
}

/// Rewrites whole batches of the writers, and adds to a counter in the same statement.
async fn update(session: Session, statement: &str) {
    for round in 0.. {
        log("begin update".to_owned());
        run(
            &session,
            &statement.replace(
                "$rows",
                &format!("(lane = 'counter' OR n / {BATCH} % 7 = {})", round % 7),
            ),
        )
        .await;
        log("end update".to_owned());
    }
}

/// One snapshot of both tables: for each lane its rows, distinct rows, end, and unevenly updated batches.
async fn read(session: &Session, reader: &str, tables: &str) {
    let sql = format!(
        "SELECT lane, sum(rows), sum(different), max(last) + 1, sum(spread), max(touched) FROM (
           SELECT lane, count(*) AS rows, count(DISTINCT n) AS different, max(n) AS last,
                  max(touched) - min(touched) AS spread, max(touched) AS touched
           FROM ({tables}) GROUP BY lane, n / {BATCH}) GROUP BY lane"
    );
    let lanes: Vec<_> = run(session, &sql).await.iter().map(|row| row.join(",")).collect();
    log(format!("saw {reader} {}", lanes.join(" ")));
}

async fn read_both(session: Session) {
    loop {
        log("read both".to_owned());
        read(&session, "both", "SELECT * FROM a UNION ALL SELECT * FROM b").await;
    }
}

async fn read_copies(session: Session) {
    for copy in ["CLONE a", "AS SELECT * FROM a"].iter().cycle() {
        log("read copy".to_owned());
        run(&session, &format!("CREATE OR REPLACE TABLE copied {copy}")).await;
        run(&session, "DELETE FROM copied WHERE lane = 'none'").await;
        read(&session, "copy", "SELECT * FROM copied").await;
    }
}

async fn work(directory: &str) {
    // Small enough that flushes, merges, purges and snapshots never stop.
    let options = StoreOptions {
        flush_bytes: 2 << 10,
        inline_bytes: 4 << 10,
        snapshot_log_bytes: 200 << 10,
        ..StoreOptions::default()
    };
    let db = Database::builder().with_store_options(options).open(directory).await.unwrap();
    let session = || db.session();
    for sql in [
        "CREATE TABLE IF NOT EXISTS a (lane TEXT, n BIGINT, touched BIGINT DEFAULT 0) PARTITION BY lane AS VALUES ('counter', 0, 0)",
        "CREATE TABLE IF NOT EXISTS b (lane TEXT, n BIGINT PRIMARY KEY, touched BIGINT DEFAULT 0)",
        "CREATE WRITE STREAM IF NOT EXISTS committed ON a",
        "CREATE WRITE STREAM IF NOT EXISTS buffered ON a WITH (TYPE = BUFFERED)",
    ] {
        run(&session(), sql).await;
    }
    let tasks = [
        tokio::spawn(write_default(session())),
        tokio::spawn(write_committed(session())),
        tokio::spawn(write_buffered(session())),
        tokio::spawn(write_pending(session())),
        tokio::spawn(update(session(), "UPDATE a SET touched = touched + 1 WHERE $rows")),
        tokio::spawn(update(
            session(),
            "MERGE INTO a USING (SELECT 1) AS s ON $rows WHEN MATCHED THEN UPDATE SET touched = touched + 1",
        )),
        tokio::spawn(read_both(session())),
        tokio::spawn(read_copies(session())),
    ];
    futures::future::select_all(tasks).await.0.unwrap();
}

/// For each lane, and for the counter, how much must be visible and how much may be.
#[derive(Default)]
struct Checker {
    must: BTreeMap<String, u64>,
    may: BTreeMap<String, u64>,
    /// What had to be visible when each reader's read began.
    reading: BTreeMap<String, BTreeMap<String, u64>>,
    reads: usize,
    updates: u64,
}

impl Checker {
    fn event(&mut self, event: &str) {
        match event.split(' ').collect::<Vec<_>>()[..] {
            ["may", lane, batches] => raise(&mut self.may, lane, batches.parse().unwrap()),
            ["must", lane, batches] => raise(&mut self.must, lane, batches.parse().unwrap()),
            ["begin", "update"] => *self.may.entry("counter".to_owned()).or_default() += 1,
            ["end", "update"] => {
                self.updates += 1;
                raise(&mut self.must, "counter", self.updates);
            }
            ["read", reader] => drop(self.reading.insert(reader.to_owned(), self.must.clone())),
            ["saw", reader, ref lanes @ ..] => self.check(reader, lanes),
            _ => panic!("unknown event {event}"),
        }
    }

    fn check(&mut self, reader: &str, lanes: &[&str]) {
        let mut seen = BTreeMap::new();
        for (lane, counts) in lanes.iter().filter_map(|lane| lane.split_once(',')) {
            let counts: Vec<u64> = counts.split(',').map(|count| count.parse().unwrap()).collect();
            let [rows, different, end, spread, touched] = counts[..] else { panic!("{lanes:?}") };
            assert_eq!(rows, different, "a row of {lane} is doubled");
            assert_eq!(rows, end, "a row of {lane} is missing");
            assert!(
                lane == "counter" || rows % BATCH == 0 && spread == 0,
                "a commit to {lane} is seen in part"
            );
            seen.insert(lane, if lane == "counter" { touched } else { rows / BATCH });
        }
        let of =
            |counts: &BTreeMap<String, u64>, lane: &str| counts.get(lane).copied().unwrap_or(0);
        for lane in
            LANES.into_iter().chain(["counter"]).filter(|lane| reader == "both" || *lane != "right")
        {
            let found = seen.get(lane).copied().unwrap_or(0);
            assert!(
                found >= of(&self.reading[reader], lane),
                "{reader} misses what {lane} acknowledged or showed: {lanes:?}"
            );
            assert!(found <= of(&self.may, lane), "{reader} sees {lane} early: {lanes:?}");
            raise(&mut self.must, lane, found);
        }
        assert!(
            reader != "both" || seen.get("left") == seen.get("right"),
            "a batch commit is seen in part: {lanes:?}"
        );
        self.reads += 1;
    }
}

fn raise(counts: &mut BTreeMap<String, u64>, lane: &str, to: u64) {
    let count = counts.entry(lane.to_owned()).or_default();
    *count = to.max(*count);
}

#[test]
fn every_read_is_of_a_whole_and_current_state() {
    if let Ok(directory) = std::env::var(DIRECTORY) {
        return tokio::runtime::Runtime::new().unwrap().block_on(work(&directory));
    }
    let (directory, mut random, mut checker) =
        (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(3), Checker::default());
    for _ in 0..KILLS {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args([
            "--exact",
            "history::every_read_is_of_a_whole_and_current_state",
            "--nocapture",
        ]);
        let mut child =
            child.env(DIRECTORY, directory.path()).stdout(Stdio::piped()).spawn().unwrap();
        let mut last_read = Some(checker.reads + random.random_range(2..6));
        for line in BufReader::new(child.stdout.take().unwrap()).lines() {
            if let Some((_, event)) = line.unwrap().split_once("@ ") {
                checker.event(event);
            }
            if last_read.take_if(|last| checker.reads >= *last).is_some() {
                std::thread::sleep(Duration::from_micros(random.random_range(0..20_000)));
                child.kill().unwrap();
            }
        }
        assert_eq!(child.wait().unwrap().signal(), Some(9), "the child failed by itself");
    }
    assert!(
        LANES.into_iter().chain(["counter"]).all(|lane| checker.must.get(lane) > Some(&3)),
        "too little ran: {:?}",
        checker.must
    );
    assert!(
        directory.path().join("objects/catalog/snapshot").exists()
            && directory.path().join("objects/tables").exists()
    );
}
