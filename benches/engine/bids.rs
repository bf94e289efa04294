//! Input in the shape of NEXMark's bids, and a database to run on.

use std::sync::Arc;

use freshetdb::datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray,
};
use freshetdb::{Database, Session};
use rand::distr::{Alphabetic, SampleString};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub const CREATE_TOPIC: &str = "CREATE TOPIC bid (auction BIGINT, bidder BIGINT, price BIGINT, url TEXT, date_time TIMESTAMP, \
    extra TEXT, WATERMARK FOR date_time AS date_time - INTERVAL '4' SECOND)";

/// 10,000 bids for each second of event time, one in ten of them up to 2 s out of order.
pub fn bids(rows: usize) -> RecordBatch {
    let mut random = StdRng::seed_from_u64(1);
    let mut numbers = |value: fn(&mut StdRng, i64) -> i64| {
        (0..rows as i64).map(|row| value(&mut random, row)).collect::<Vec<_>>()
    };
    let auction = numbers(|random, row| row / 15 + random.random_range(0..100));
    let bidder = numbers(|random, row| row / 50 + random.random_range(0..1000));
    let price = numbers(|random, _| random.random_range(100..100_000_000));
    let time = numbers(|random, row| {
        let lag = if random.random_ratio(1, 10) { random.random_range(0..2000) } else { 0 };
        (1_735_732_800_000 + row / 10 - lag) * 1_000_000
    });
    let mut text = || {
        StringArray::from_iter_values((0..rows).map(|_| Alphabetic.sample_string(&mut random, 70)))
    };
    let columns: [(&str, ArrayRef); 6] = [
        ("auction", Arc::new(Int64Array::from(auction))),
        ("bidder", Arc::new(Int64Array::from(bidder))),
        ("price", Arc::new(Int64Array::from(price))),
        ("url", Arc::new(text())),
        ("date_time", Arc::new(TimestampNanosecondArray::from(time))),
        ("extra", Arc::new(text())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// A database on disk, with the topic `bid`.
pub struct Bench {
    pub runtime: Runtime,
    pub session: Session,
    database: Option<Database>,
    directory: TempDir,
}

impl Bench {
    pub fn new() -> Self {
        let (runtime, directory) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
        let database = runtime.block_on(Database::open(directory.path())).unwrap();
        let bench =
            Self { runtime, session: database.session(), database: Some(database), directory };
        bench.run(CREATE_TOPIC);
        bench
    }

    pub fn run(&self, sql: &str) {
        self.runtime
            .block_on(async { self.session.sql(sql).await.unwrap().collect().await.unwrap() });
    }

    pub fn append(&self, topic: &str, rows: &RecordBatch) {
        self.runtime.block_on(self.session.append(topic, rows.clone())).unwrap();
    }

    /// Drops the database without a checkpoint, and opens it again.
    pub fn crash(&mut self) {
        self.database = None;
        let database = self.runtime.block_on(Database::open(self.directory.path())).unwrap();
        (self.session, self.database) = (database.session(), Some(database));
    }
}
