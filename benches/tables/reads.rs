//! Scans, keys and whole statements.

use freshetdb::datafusion::arrow::array::RecordBatch;
use freshetdb::datafusion::arrow::array::StringArray;
use freshetdb::datafusion::prelude::{ParquetReadOptions, SessionContext};
use futures::future::try_join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::{Bench, COLUMNS, median, readings, timed};

const APPENDS: i64 = 100_000;

/// The median time of `work`, in milliseconds.
async fn typical(rounds: usize, mut work: impl AsyncFnMut()) -> f64 {
    let mut times = Vec::new();
    for _ in 0..rounds {
        times.push(timed(work()).await.as_secs_f64() * 1e3);
    }
    median(times)
}

pub async fn scans() {
    for rows in [1, 10, 100] {
        let bench = Bench::new(&format!("CREATE TABLE t ({COLUMNS})")).await;
        let stream = bench.session.default_stream("t").unwrap();
        for wave in (0..APPENDS).step_by(100) {
            let mut sent = Vec::new();
            for append in wave..wave + 100 {
                sent.push(
                    stream.send(readings(append * rows..(append + 1) * rows), None).await.unwrap(),
                );
            }
            try_join_all(sent).await.unwrap();
        }
        let file = bench.directory.path().join("t.parquet").display().to_string();
        bench.run(&format!("COPY t TO '{file}'")).await;
        let peer = SessionContext::new();
        peer.register_parquet("t", &file, ParquetReadOptions::default()).await.unwrap();
        println!("scans after {APPENDS} appends of {rows} row(s), in ms:");
        for (name, sql) in [
            ("all columns", "SELECT * FROM t"),
            ("filter", "SELECT sum(reading) FROM t WHERE device = 'device-7'"),
            ("group", "SELECT device, count(*), avg(reading) FROM t GROUP BY device"),
        ] {
            let own = typical(21, async || drop(bench.run(sql).await)).await;
            let peer =
                typical(21, async || drop(peer.sql(sql).await.unwrap().collect().await.unwrap()))
                    .await;
            println!(
                "  {name}: DataFusion {peer:.1}, Freshet {own:.1} ({:.2}x its time)",
                own / peer
            );
        }
    }
}

fn rows_between(first: i64, last: i64) -> String {
    format!(
        "SELECT value, 'device-' || (value % 1000), value / 8.0 FROM generate_series({first}, {last})"
    )
}

fn upserts(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    let rows = readings(ids);
    let names = ["id", "device", "reading", "_CHANGE_TYPE"];
    let actions = std::sync::Arc::new(StringArray::from(vec!["UPSERT"; rows.num_rows()]));
    RecordBatch::try_from_iter(
        names.into_iter().zip(rows.columns().iter().cloned().chain([actions as _])),
    )
    .unwrap()
}

pub async fn keys() {
    let (mut random, mut costs) = (StdRng::seed_from_u64(3), Vec::new());
    for keys in [1_000_000, 10_000_000] {
        let bench = Bench::new(&format!("CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id))")).await;
        bench.run(&format!("INSERT INTO t {}", rows_between(0, keys - 1))).await;
        let stream = bench.session.default_stream("t").unwrap();
        let mut key = || random.random_range(0..keys);
        let lookup = typical(2000, async || {
            drop(bench.run(&format!("SELECT * FROM t WHERE id = {}", key())).await)
        })
        .await;
        let mut upsert = async |rounds: usize, rows: usize| {
            let batches: Vec<_> = (0..rounds).map(|_| upserts((0..rows).map(|_| key()))).collect();
            let elapsed = timed(async {
                for batch in batches {
                    stream.append(batch, None).await.unwrap();
                }
            });
            elapsed.await.as_secs_f64() * 1e3 / rounds as f64
        };
        costs.push([lookup, upsert(5000, 1).await, upsert(1000, 1000).await]);
    }
    println!("at 1M and 10M keys, in ms:");
    for (index, name) in ["a lookup in SQL", "an upsert of one row", "an upsert of 1,000 rows"]
        .into_iter()
        .enumerate()
    {
        let (small, large) = (costs[0][index], costs[1][index]);
        println!("  {name}: {small:.3} and {large:.3} ({:.2}x)", large / small);
    }
}

pub async fn statements() {
    let bench = Bench::new(&format!("CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id))")).await;
    let file = |name: &str| bench.directory.path().join(name).display().to_string();
    let wait = "WAIT FOR STREAMING QUERY q";
    let steps = [
        ("INSERT of 5M rows", vec![format!("INSERT INTO t {}", rows_between(1, 5_000_000))]),
        ("UPDATE of a tenth", vec!["UPDATE t SET reading = reading + 1 WHERE id % 10 = 0".to_owned()]),
        ("DELETE of a tenth", vec!["DELETE FROM t WHERE id % 10 = 1".to_owned()]),
        ("MERGE of 1M rows", vec![format!(
            "MERGE INTO t USING ({}) AS s (id, device, reading) ON t.id = s.id WHEN MATCHED THEN UPDATE SET reading = s.reading WHEN NOT MATCHED THEN INSERT ROW",
            rows_between(4_500_001, 5_500_000)
        )]),
        ("CLONE", vec!["CREATE TABLE copied CLONE t".to_owned()]),
        ("COPY TO Parquet", vec![format!("COPY t TO '{}'", file("t.parquet"))]),
        ("COPY TO CSV", vec![format!("COPY t TO '{}'", file("t.csv"))]),
        ("COPY FROM CSV into a pending stream", vec![
            format!("CREATE TABLE loaded ({COLUMNS})"),
            "CREATE WRITE STREAM s ON loaded WITH (TYPE = PENDING)".to_owned(),
            format!("COPY loaded FROM '{}' WITH (STREAM = s)", file("t.csv")),
        ]),
        ("its commit", vec!["FINALIZE WRITE STREAM s".to_owned(), "COMMIT WRITE STREAM s".to_owned()]),
        ("INSERT of 5M rows into a topic", vec![
            format!("CREATE TOPIC events ({COLUMNS})"),
            format!("INSERT INTO events {}", rows_between(1, 5_000_000)),
            "CREATE TABLE devices (PRIMARY KEY (device)) AS SELECT device, count(*) AS seen FROM t GROUP BY device".to_owned(),
        ]),
        ("a stream of them joined to 1,000 rows", vec![
            "CREATE STREAMING QUERY q WITH (READ_FROM = EARLIEST) AS INSERT INTO `.sys/blackhole` SELECT id, seen FROM events JOIN devices USING (device)".to_owned(),
            wait.to_owned(),
            "DROP STREAMING QUERY q".to_owned(),
        ]),
        ("a stream of them upserted", vec![
            "CREATE STREAMING QUERY q WITH (READ_FROM = EARLIEST) AS UPSERT INTO t SELECT * FROM events".to_owned(),
            wait.to_owned(),
        ]),
    ];
    println!("statements, in ms:");
    for (name, statements) in steps {
        let elapsed = timed(async {
            for sql in statements {
                bench.run(&sql).await;
            }
        });
        println!("  {name}: {:.0}", elapsed.await.as_secs_f64() * 1e3);
    }
    for (name, sql) in [
        ("UPSERT of one row", "UPSERT INTO t VALUES (7, 'device-7', 1.5)"),
        ("UPDATE of one row", "UPDATE t SET reading = reading + 1 WHERE id = 7"),
    ] {
        println!("  {name}: {:.2}", typical(500, async || drop(bench.run(sql).await)).await);
    }
}
