//! The Rust interface: appends, subscriptions, DataFrames and user-defined functions.

use std::sync::Arc;

use freshetdb::datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringArray,
};
use freshetdb::datafusion::arrow::datatypes::{DataType, Int64Type};
use freshetdb::datafusion::common::ScalarValue;
use freshetdb::datafusion::datasource::MemTable;
use freshetdb::datafusion::error::Result as DataFusionResult;
use freshetdb::datafusion::logical_expr::{
    Accumulator, AggregateUDF, ColumnarValue, ScalarUDF, Volatility, col, create_udaf, create_udf,
    lit,
};
use freshetdb::datafusion::physical_plan::ExecutionPlanProperties;
use freshetdb::datafusion::physical_plan::execution_plan::Boundedness;
use freshetdb::runtime::Storage;
use freshetdb::{Database, Error, ReadFrom};
use futures::{StreamExt, TryStreamExt};

use crate::support::{TestDb, cells, numbers, patiently};

#[tokio::test]
async fn an_append_is_readable_at_once_and_all_or_nothing() {
    let db = TestDb::new().await;
    db.run("CREATE TOPIC t (n TINYINT NOT NULL, note TEXT)").await;

    assert_eq!(db.session.append("T", numbers("N", [1, 2])).await.unwrap().offsets, [(0, 0..2)]);
    let too_large = db.session.append("t", numbers("n", [3, 300])).await.unwrap_err();
    let misspelt = db.session.append("t", numbers("m", [4])).await.unwrap_err();

    assert!(
        matches!(&too_large, Error::BadRow { place, .. } if place == "row 1 of the batch"),
        "{too_large}"
    );
    assert!(misspelt.to_string().contains('m'), "{misspelt}");
    assert_eq!(db.run("SELECT * FROM t").await, ["1 NULL", "2 NULL"]);
}

#[tokio::test]
async fn a_write_is_complete_without_collect() {
    let db = TestDb::new().await;
    drop(db.session.sql("CREATE TOPIC t").await.unwrap());
    let written = db.session.sql("INSERT INTO t VALUES ('a'), ('b')").await.unwrap();

    assert_eq!(db.run("SELECT count(*) FROM t").await, ["2"]);
    assert_eq!(cells(&written.collect().await.unwrap()), [["2"]]);
    assert_eq!(db.run("SELECT count(*) FROM t").await, ["2"]);
}

#[tokio::test]
async fn a_subscription_resumes_from_its_offsets_and_ends_at_the_seal() {
    let mut db = TestDb::new().await;
    db.run("CREATE TOPIC t (n BIGINT) WITH (partitions = 2)").await;
    db.session.append("t", numbers("n", [0])).await.unwrap();
    let mut subscription = db.session.subscribe("t", ReadFrom::Latest).await.unwrap();
    db.session.append("t", numbers("n", [1])).await.unwrap();
    assert_eq!(cells(&[patiently(subscription.try_next()).await.unwrap().unwrap()]), [["1"]]);
    let offsets = subscription.offsets().to_vec();

    db.session.append("t", numbers("n", [2])).await.unwrap();
    db.reopen(Database::builder()).await;
    assert!(subscription.try_next().await.unwrap_err().to_string().contains("closed"));
    let resumed = db.session.subscribe("t", ReadFrom::Offsets(offsets)).await.unwrap();
    db.run("ALTER TOPIC t SET (sealed = TRUE)").await;

    assert_eq!(cells(&patiently(resumed.try_collect::<Vec<_>>()).await.unwrap()), [["2"]]);
    assert!(db.session.subscribe("t", ReadFrom::Offsets(vec![9])).await.is_err());
}

#[tokio::test]
async fn a_streaming_dataframe_is_unbounded_and_gives_each_row_promptly() {
    let db = TestDb::new().await;
    db.run("CREATE TOPIC t (n BIGINT)").await;
    db.session.append("t", numbers("n", [100])).await.unwrap();
    let frame = db.session.sql("SELECT n + 1 AS m FROM t WITH (STREAMING = TRUE)").await.unwrap();
    let frame = frame.filter(col("m").gt(lit(2))).unwrap();
    let finite = db.session.sql("SELECT * FROM t").await.unwrap();

    assert!(matches!(
        frame.create_physical_plan().await.unwrap().boundedness(),
        Boundedness::Unbounded { .. }
    ));
    assert_eq!(finite.create_physical_plan().await.unwrap().boundedness(), Boundedness::Bounded);
    let mut rows = frame.execute_stream().await.unwrap();
    for n in [2, 3] {
        db.session.append("t", numbers("n", [0, n])).await.unwrap();
        assert_eq!(
            cells(&[patiently(rows.next()).await.unwrap().unwrap()]),
            [[(n + 1).to_string()]]
        );
    }
}

#[tokio::test]
async fn dropping_a_stream_releases_its_state() {
    let db = TestDb::new().await;
    db.run("CREATE TOPIC t (ts TIMESTAMP, WATERMARK FOR ts AS ts)").await;
    let select =
        "SELECT count(*) FROM TUMBLE(t WITH (STREAMING = TRUE), ts, 'P1D') GROUP BY window_start";
    let frame = db.session.sql(select).await.unwrap();
    let memory = Arc::clone(frame.task_ctx().memory_pool());
    let mut rows = frame.execute_stream().await.unwrap();
    db.run("INSERT INTO t VALUES ('2024-01-01'), ('2024-01-02')").await;
    patiently(rows.try_next()).await.unwrap();

    assert!(memory.reserved() > 0);
    drop(rows);
    assert_eq!(memory.reserved(), 0);
}

#[tokio::test]
async fn a_streaming_select_reports_late_rows() {
    let db = TestDb::new().await;
    db.run("CREATE TOPIC t (ts TIMESTAMP, WATERMARK FOR ts AS ts)").await;
    db.run("INSERT INTO t VALUES ('2024-01-01'), ('2024-01-03'), ('2024-01-01')").await;

    let stream = "t WITH (STREAMING = TRUE, READ_FROM = EARLIEST)";
    assert_eq!(
        db.run(&format!(
            "SELECT count(*) FROM TUMBLE({stream}, ts, 'P1D') GROUP BY window_start LIMIT 1"
        ))
        .await,
        ["1"]
    );
    assert!(db.notices()[0].starts_with("1 row(s) were late"));
}

#[tokio::test]
async fn scans_skip_the_offsets_that_filters_rule_out() {
    let db = TestDb::new().await;
    db.run("CREATE TOPIC t (n BIGINT) WITH (partitions = 2)").await;
    for _ in 0..3 {
        db.session.append("t", numbers("n", 0..20)).await.unwrap();
        db.clock.advance(std::time::Duration::from_secs(1));
    }
    for (filter, offsets, rows) in [
        ("_partition = 1", "[1: 0..30]", "30"),
        ("_offset BETWEEN 5 AND 7 AND n >= 0", "[0: 5..8, 1: 5..8]", "6"),
        ("_write_time > '2030-01-01T00:00:01' AND _partition < 1", "[0: 20..30]", "10"),
        (
            "(_partition = 0 AND _offset < 2) OR (_partition = 1 AND _offset >= 29)",
            "[0: 0..2, 1: 29..30]",
            "3",
        ),
        ("_offset = 1 OR n = 0", "[0: 0..30, 1: 0..30]", "5"),
    ] {
        let plan = db.run(&format!("EXPLAIN SELECT n FROM t WHERE {filter}")).await.join("\n");
        assert!(plan.contains(&format!("TopicScanExec: topic=t, offsets={offsets}")), "{plan}");
        assert_eq!(db.run(&format!("SELECT count(*) FROM t WHERE {filter}")).await, [rows]);
    }
}

/// Triples its argument, and panics at 13.
fn triple() -> ScalarUDF {
    let function = |arguments: &[ColumnarValue]| {
        let values = ColumnarValue::values_to_arrays(arguments)?;
        let tripled: Int64Array = values[0]
            .as_primitive::<Int64Type>()
            .unary(|n| if n == 13 { panic!("unlucky") } else { 3 * n });
        Ok(ColumnarValue::Array(Arc::new(tripled)))
    };
    create_udf(
        "triple",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(function),
    )
}

#[derive(Debug)]
struct Product(i64);

impl Accumulator for Product {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        self.0 *= values[0].as_primitive::<Int64Type>().iter().flatten().product::<i64>();
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        Ok(vec![self.0.into()])
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        Ok(self.0.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

fn product() -> AggregateUDF {
    let (input, state) = (vec![DataType::Int64], Arc::new(vec![DataType::Int64]));
    create_udaf(
        "product",
        input,
        Arc::new(DataType::Int64),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(Product(1)))),
        state,
    )
}

#[tokio::test]
async fn a_missing_function_suspends_its_query_with_the_state_intact() {
    let with_functions = || Database::builder().with_udf(triple()).with_udaf(product());
    let mut db = TestDb::open(Storage::memory(), with_functions()).await;
    db.run("CREATE TOPIC t (n BIGINT)").await;
    db.run("CREATE TOPIC o (n BIGINT)").await;
    db.run("CREATE STREAMING QUERY q AS INSERT INTO o SELECT product(triple(n)) FROM t GROUP BY HOP(_write_time, 'P1D', 'P1D', 'PT0S')").await;
    db.run("INSERT INTO t VALUES (1), (2)").await;
    db.run("WAIT FOR STREAMING QUERY q").await;
    db.close().await;

    db.reopen(Database::builder().with_udf(triple())).await;
    db.run("INSERT INTO t VALUES (5)").await;
    let error = db.try_rows("WAIT FOR STREAMING QUERY q").await.unwrap_err();
    assert!(
        matches!(&error, Error::NotRunning { cause, .. } if cause.contains("product")),
        "{error}"
    );
    db.close().await;

    // The same name with another state is no substitute.
    let other = freshetdb::datafusion::functions_aggregate::average::avg_udaf();
    db.reopen(
        Database::builder()
            .with_udf(triple())
            .with_udaf(other.as_ref().clone().with_aliases(["product"])),
    )
    .await;
    let error = db.try_rows("WAIT FOR STREAMING QUERY q").await.unwrap_err();
    assert!(error.to_string().contains("stored state cannot be restored"), "{error}");
    db.close().await;

    db.reopen(with_functions()).await;
    db.run("ALTER TOPIC t SET (sealed = TRUE)").await;
    db.run("WAIT FOR STREAMING QUERY q").await;
    assert_eq!(db.run("SELECT * FROM o").await, ["270"]);
}

#[tokio::test]
async fn a_panic_in_a_function_is_a_bad_row() {
    let db = TestDb::open(Storage::memory(), Database::builder().with_udf(triple())).await;
    db.run("CREATE TOPIC t (n BIGINT)").await;
    db.run("CREATE STREAMING QUERY bad AS INSERT INTO `.sys/blackhole` SELECT triple(n) FROM t")
        .await;
    db.run("CREATE STREAMING QUERY good AS INSERT INTO `.sys/blackhole` SELECT n FROM t").await;
    db.session.append("t", numbers("n", 0..50_000)).await.unwrap();

    let error = db.try_rows("WAIT FOR STREAMING QUERY bad").await.unwrap_err();
    db.run("WAIT FOR STREAMING QUERY good").await;

    assert!(error.to_string().contains("offset 13: a function panicked: unlucky"), "{error}");
    let status = "SELECT Status, OutputRows FROM `.sys/streaming_queries`";
    assert_eq!(db.run(status).await, ["SUSPENDED 13", "RUNNING 50000"]);
    db.run("ALTER STREAMING QUERY bad SET (ON_ERROR = QUARANTINE)").await;
    db.run("WAIT FOR STREAMING QUERY bad").await;
    assert_eq!(db.run(status).await, ["RUNNING 49999", "RUNNING 50000"]);
    for at_rest in ["SELECT triple(n) FROM t", "SELECT n, max(triple(n)) FROM t GROUP BY n"] {
        assert!(db.try_rows(at_rest).await.unwrap_err().to_string().contains("unlucky"));
    }
}

#[tokio::test]
async fn a_registered_table_joins_a_topic_at_rest() {
    let names: ArrayRef = Arc::new(StringArray::from(vec!["one"]));
    let rows =
        RecordBatch::try_from_iter([("Id", numbers("n", [1]).column(0).clone()), ("Name", names)])
            .unwrap();
    let table = Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]]).unwrap());
    let db = TestDb::open(Storage::memory(), Database::builder().with_table("Names", table)).await;
    db.run("CREATE TOPIC t (n BIGINT)").await;
    db.session.append("t", numbers("n", 0..3)).await.unwrap();

    assert_eq!(db.run("SELECT n, name FROM t JOIN names ON id = n").await, ["1 one"]);
}

#[tokio::test]
async fn a_directory_has_one_owner_and_dropping_it_loses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let first = Database::open(directory.path()).await.unwrap();
    let session = first.session();
    session.sql("CREATE TOPIC t (n BIGINT)").await.unwrap();
    session.append("t", numbers("n", 0..100_000)).await.unwrap();
    let refusal = Database::open(directory.path()).await.unwrap_err().to_string();
    drop(first);

    assert!(refusal.contains(&std::process::id().to_string()), "{refusal}");
    assert!(
        session.append("t", numbers("n", [1])).await.unwrap_err().to_string().contains("closed")
    );
    let second = Database::open(directory.path()).await.unwrap();
    let total =
        second.session().sql("SELECT sum(n) FROM t").await.unwrap().collect().await.unwrap();
    assert_eq!(cells(&total), [["4999950000"]]);
}

#[tokio::test]
async fn errors_point_at_the_sql() {
    let db = TestDb::new().await;
    db.run("CREATE TOPIC t (n BIGINT)").await;
    for (sql, line, column) in [
        ("SELECT n,\n  nothing FROM t", 2, 3),
        ("SELECT * FROM nowhere", 1, 15),
        ("CREATE STREAMING QUERY q AS DO BEGIN\nINSERT INTO t SELECT m FROM t; END DO", 2, 22),
        ("ALTER TOPIC t SET (colour = 1)", 1, 20),
    ] {
        let start = db.try_rows(sql).await.unwrap_err().span().expect(sql).start;
        assert_eq!((start.line, start.column), (line, column), "{sql}");
    }
}
