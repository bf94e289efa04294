//! A database that tests can crash, reopen and question.

use std::sync::Arc;
use std::time::Duration;

use freshetdb::datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use freshetdb::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use freshetdb::runtime::{ManualClock, Storage};
use freshetdb::{Database, DatabaseBuilder, Observer, Result, Session};
use parking_lot::Mutex;

/// 2030-01-01, in nanoseconds.
pub const START_OF_TEST: i64 = 1_893_456_000_000_000_000;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Notices(Mutex<Vec<String>>);

impl Observer for Notices {
    fn notice(&self, message: &str) {
        self.0.lock().push(message.to_owned());
    }
}

/// A database whose clock moves only when told to.
pub struct TestDb {
    pub session: Session,
    pub clock: Arc<ManualClock>,
    pub storage: Storage,
    notices: Arc<Notices>,
    database: Option<Database>,
}

impl TestDb {
    pub async fn new() -> Self {
        Self::open(Storage::memory(), Database::builder().with_workers(2)).await
    }

    pub async fn open(storage: Storage, builder: DatabaseBuilder) -> Self {
        let clock = Arc::new(ManualClock::new(START_OF_TEST));
        let database =
            builder.with_clock(clock.clone()).open_storage(storage.clone()).await.unwrap();
        let (session, notices) = (database.session(), Arc::new(Notices::default()));
        session.set_observer(notices.clone());
        Self { session, clock, storage, notices, database: Some(database) }
    }

    /// Ends the database with a last checkpoint of each query.
    pub async fn close(&mut self) {
        self.database.take().unwrap().close().await.unwrap();
    }

    pub fn database(&self) -> &Database {
        self.database.as_ref().unwrap()
    }

    /// Runs statements that must work.
    pub async fn run_all(&self, statements: &[&str]) {
        for sql in statements {
            self.run(sql).await;
        }
    }

    pub fn is_closed(&self) -> bool {
        self.database.is_none()
    }

    /// Opens the database again. If it was not closed it is dropped, which takes no checkpoint.
    pub async fn reopen(&mut self, builder: DatabaseBuilder) {
        self.database = None;
        let database = builder
            .with_clock(self.clock.clone())
            .open_storage(self.storage.clone())
            .await
            .unwrap();
        self.session = database.session();
        self.session.set_observer(self.notices.clone());
        self.database = Some(database);
    }

    pub async fn try_rows(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        rows_of(&self.session, sql).await
    }

    /// Runs a statement that must work, and returns its rows with their cells joined by spaces.
    pub async fn run(&self, sql: &str) -> Vec<String> {
        let rows = self.try_rows(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        rows.iter().map(|row| row.join(" ")).collect()
    }

    /// Waits until a query gives the one row `expected`.
    pub async fn until(&self, sql: &str, expected: &str) {
        let (started, mut rows) = (std::time::Instant::now(), self.run(sql).await);
        while rows != [expected] {
            assert!(started.elapsed() < PATIENCE, "{sql} still gives {rows:?}, not {expected}");
            tokio::time::sleep(Duration::from_millis(5)).await;
            rows = self.run(sql).await;
        }
    }

    /// The notices since the last call.
    pub fn notices(&self) -> Vec<String> {
        std::mem::take(&mut self.notices.0.lock())
    }
}

pub async fn rows_of(session: &Session, sql: &str) -> Result<Vec<Vec<String>>> {
    patiently(async { Ok(cells(&session.sql(sql).await?.collect().await?)) }).await
}

/// Fails the test if `future` hangs.
pub async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("timed out")
}

/// A batch with one column.
pub fn numbers(name: &str, values: impl IntoIterator<Item = i64>) -> RecordBatch {
    RecordBatch::try_from_iter([(name, Arc::new(Int64Array::from_iter_values(values)) as ArrayRef)])
        .unwrap()
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let cell = |column: &dyn Array, row| match column
        .as_binary_opt::<i32>()
        .filter(|bytes| bytes.is_valid(row))
    {
        Some(bytes) => String::from_utf8_lossy(bytes.value(row)).into_owned(),
        None => ArrayFormatter::try_new(column, &FormatOptions::new().with_null("NULL"))
            .unwrap()
            .value(row)
            .to_string(),
    };
    let row =
        |batch: &RecordBatch, row| batch.columns().iter().map(|column| cell(column, row)).collect();
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index)))
        .collect()
}
