//! The NEXMark queries, as materialized views, against the same queries at rest.

use std::path::Path;
use std::time::Duration;

use freshetdb::Database;
use freshetdb::datafusion::arrow::array::RecordBatch;
use freshetdb::datafusion::arrow::compute::concat_batches;
use freshetdb::datafusion::arrow::datatypes::DataType;
use freshetdb::datafusion::logical_expr::{Volatility, create_udf};
use freshetdb::runtime::Storage;

use crate::support::TestDb;

const QUERIES: usize = 23;

/// 32 s of events, so that windows close on the way. A sample of the auctions, with all their bids
/// and the hot people, keeps the joins as dense as in the whole.
const INPUT: [(&str, &str); 3] = [
    ("person", "nexmark_person(320000) WHERE id % 4 = 0"),
    ("auction", "nexmark_auction(320000) WHERE id % 41 = 0"),
    ("bid", "nexmark_bid(320000) WHERE auction % 41 = 0"),
];
const SLICES: usize = 4;

/// What happens after a slice of the input has been written.
#[derive(Debug, Clone, Copy)]
enum Then {
    Wait,
    /// Checkpoint, and open with this many workers.
    Close(usize),
    /// Drop the database while its queries work, and open it with this many workers.
    Crash(usize),
}

fn file(name: &str) -> String {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../sql/nexmark");
    std::fs::read_to_string(directory.join(format!("{name}.sql"))).unwrap()
}

async fn generate() -> Vec<(&'static str, RecordBatch)> {
    let (db, mut input) = (TestDb::new().await, Vec::new());
    for (topic, from) in INPUT {
        let rows = db.session.sql(&format!("SELECT * FROM {from}")).await.unwrap();
        let batches = rows.collect().await.unwrap();
        input.push((topic, concat_batches(&batches[0].schema(), &batches).unwrap()));
    }
    input
}

async fn database(workers: usize) -> TestDb {
    let db = TestDb::open(Storage::memory(), Database::builder().with_workers(workers)).await;
    for statement in file("schema").trim().split_terminator(';') {
        db.run(statement).await;
    }
    db
}

/// Each slice arrives 6 s after the last, which fixes the processing times.
async fn write_slice(db: &TestDb, input: &[(&str, RecordBatch)], slice: usize) {
    db.clock.advance(Duration::from_secs(6));
    for (topic, rows) in input {
        let [start, end] = [slice, slice + 1].map(|bound| rows.num_rows() * bound / SLICES);
        db.session.append(topic, rows.slice(start, end - start)).await.unwrap();
    }
}

async fn create_views(db: &TestDb) {
    for query in 0..QUERIES {
        let select = file(&format!("q{query}"));
        db.run(&format!("CREATE MATERIALIZED VIEW q{query} AS {select}")).await;
    }
}

async fn wait(db: &TestDb) {
    for query in 0..QUERIES {
        db.run(&format!("WAIT FOR STREAMING QUERY q{query}")).await;
    }
}

async fn sorted(db: &TestDb, select: &str) -> Vec<String> {
    let mut rows = db.run(select).await;
    rows.sort_unstable();
    rows
}

/// Seals the input, and compares. Prices are integers, so their means are exact.
async fn check(db: &TestDb, answers: &[Vec<String>], history: &str) {
    for (topic, _) in INPUT {
        db.run(&format!("ALTER TOPIC {topic} SET (sealed = TRUE)")).await;
    }
    wait(db).await;
    let mut wrong = Vec::new();
    for (query, answer) in answers.iter().enumerate() {
        let rows = sorted(db, &format!("SELECT * FROM q{query}")).await;
        if rows != *answer {
            let first = rows.iter().zip(answer).find(|(row, expected)| row != expected);
            wrong.push(format!("q{query}: {} rows for {}; {first:?}", rows.len(), answer.len()));
        }
    }
    assert!(wrong.is_empty(), "{history}: {wrong:#?}");
    assert_eq!(db.run("SELECT sum(LateRows) FROM `.sys/streaming_queries`").await, ["0"]);
}

#[tokio::test]
async fn every_view_gives_the_batch_answer() {
    let (input, whole) = (generate().await, database(2).await);
    for slice in 0..SLICES {
        write_slice(&whole, &input, slice).await;
    }
    let mut answers = Vec::new();
    for query in 0..QUERIES {
        answers.push(sorted(&whole, &file(&format!("q{query}"))).await);
        assert!(!answers[query].is_empty(), "q{query} has no rows");
    }
    create_views(&whole).await;
    check(&whole, &answers, "whole").await;

    use Then::{Close, Crash, Wait};
    for (workers, history) in
        [(2, [Wait, Wait, Crash(2), Wait]), (3, [Close(1), Wait, Crash(4), Wait])]
    {
        let mut db = database(workers).await;
        create_views(&db).await;
        for (slice, then) in history.into_iter().enumerate() {
            write_slice(&db, &input, slice).await;
            if !matches!(then, Crash(_)) {
                wait(&db).await;
            }
            if matches!(then, Close(_)) {
                db.close().await;
            }
            if let Close(workers) | Crash(workers) = then {
                db.reopen(Database::builder().with_workers(workers)).await;
            }
        }
        check(&db, &answers, &format!("{history:?}")).await;
    }
}

#[tokio::test]
async fn a_registered_mod_replaces_the_built_in_one() {
    let second = std::sync::Arc::new(|arguments: &[_]| Ok(Clone::clone(&arguments[1])));
    let types = vec![DataType::Int64; 2];
    let function = create_udf("mod", types, DataType::Int64, Volatility::Immutable, second);
    let db = TestDb::open(Storage::memory(), Database::builder().with_udf(function)).await;
    assert_eq!(db.run("SELECT MOD(7, 4), 7 % 4").await, ["4 3"]);
}
