//! Tables against their peers, in one run: appends against SQLite and DuckDB, scans against
//! DataFusion on one Parquet file, and the cost of keys as a table grows.
//!
//! `PYTHON` names an interpreter that has `duckdb` and `pyarrow`. An argument picks one part.

mod appends;
mod reads;

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshetdb::datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray,
};
use freshetdb::{Database, Session};
use tempfile::TempDir;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COLUMNS: &str = "id BIGINT, device TEXT, reading DOUBLE";

/// A database in a directory of its own.
struct Bench {
    session: Session,
    _database: Database,
    directory: TempDir,
}

impl Bench {
    async fn new(ddl: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let database = Database::open(directory.path().join("db")).await.unwrap();
        let bench = Self { session: database.session(), _database: database, directory };
        bench.run(ddl).await;
        bench
    }

    async fn run(&self, sql: &str) -> Vec<RecordBatch> {
        self.session.sql(sql).await.unwrap().collect().await.unwrap()
    }
}

fn device(id: i64) -> String {
    format!("device-{}", id * 7919 % 1000)
}

fn reading(id: i64) -> f64 {
    (id * 104_729 % 100_003) as f64 / 8.0
}

fn readings(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    let ids = Int64Array::from_iter_values(ids);
    let devices = StringArray::from_iter_values(ids.values().iter().map(|&id| device(id)));
    let values = Float64Array::from_iter_values(ids.values().iter().map(|&id| reading(id)));
    let columns: [(_, ArrayRef); 3] =
        [("id", Arc::new(ids)), ("device", Arc::new(devices)), ("reading", Arc::new(values))];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

async fn timed(work: impl Future) -> Duration {
    let started = Instant::now();
    work.await;
    started.elapsed()
}

#[tokio::main]
async fn main() {
    let part = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let wants = |name: &str| part.as_ref().is_none_or(|part| part == name);
    if wants("rows") {
        appends::single_rows().await;
    }
    if wants("batches") {
        appends::batches().await;
    }
    if wants("scans") {
        reads::scans().await;
    }
    if wants("keys") {
        reads::keys().await;
    }
    if wants("statements") {
        reads::statements().await;
    }
}
