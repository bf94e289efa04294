//! Seeded comparisons of windows with a row-by-row model, however the input is cut up and run.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshetdb::Database;
use freshetdb::datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, TimestampSecondArray,
};
use freshetdb::runtime::{SerializedExchange, Storage};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::TestDb;

const WAIT: &str = "WAIT FOR STREAMING QUERY q";

#[derive(Debug, Clone, Copy)]
struct Event {
    time: i64,
    key: i64,
    value: f64,
}

/// Mostly rising times that start before 1970, with stragglers and jumps.
fn events(random: &mut StdRng, count: usize, keys: i64, per_second: u32) -> Vec<Event> {
    let mut now = -50;
    let event = |_| {
        now += i64::from(random.random_ratio(1, per_second))
            + if random.random_ratio(1, 100 * per_second) { 1000 } else { 0 };
        let lag = if random.random_ratio(1, 5) { random.random_range(0..40) } else { 0 };
        Event {
            time: now - lag,
            key: random.random_range(0..keys),
            value: random.random_range(-1e9..1e9),
        }
    };
    (0..count).map(event).collect()
}

fn batch(events: &[Event]) -> RecordBatch {
    let columns: [(&str, ArrayRef); 3] = [
        (
            "ts",
            Arc::new(TimestampSecondArray::from_iter_values(events.iter().map(|event| event.time))),
        ),
        ("k", Arc::new(Int64Array::from_iter_values(events.iter().map(|event| event.key)))),
        ("v", Arc::new(Float64Array::from_iter_values(events.iter().map(|event| event.value)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

#[derive(Debug, Clone, Copy)]
struct Shape {
    slide: i64,
    size: i64,
    delay: i64,
    partitions: usize,
}

/// The rows of each (window start, key), and the number of late rows.
fn model(
    events: &[Event],
    Shape { slide, size, delay, partitions }: Shape,
) -> (BTreeMap<(i64, i64), u64>, u64) {
    let (mut counts, mut late, mut watermarks) = (BTreeMap::new(), 0, vec![i64::MIN; partitions]);
    for (index, event) in events.iter().enumerate() {
        let watermark = &mut watermarks[index % partitions];
        let starts: Vec<_> = (event.time - size + 1..=event.time)
            .filter(|start| start.rem_euclid(slide) == 0)
            .collect();
        if starts[0] + size <= *watermark {
            late += 1;
        } else {
            starts
                .into_iter()
                .for_each(|start| *counts.entry((start, event.key)).or_default() += 1);
        }
        *watermark = (event.time - delay).max(*watermark);
    }
    (counts, late)
}

async fn check_against_model(seed: u64, count: usize, keys: i64, per_second: u32) {
    let mut random = StdRng::seed_from_u64(seed);
    let slide = random.random_range(1..8);
    let size = [slide, slide * random.random_range(2..30), slide + random.random_range(1..20)]
        [seed as usize % 3];
    let shape = Shape {
        slide,
        size,
        delay: random.random_range(0..30),
        partitions: random.random_range(1..4),
    };
    let events = events(&mut random, count, keys, per_second);
    let chained = random.random_bool(0.3);

    let mut db = TestDb::open(
        Storage::memory(),
        Database::builder().with_exchange(Arc::new(SerializedExchange)),
    )
    .await;
    let Shape { delay, partitions, .. } = shape;
    db.run(&format!("CREATE TOPIC e (ts TIMESTAMP, k BIGINT, v DOUBLE, WATERMARK FOR ts AS ts - INTERVAL '{delay}' SECOND) WITH (partitions = {partitions})")).await;
    db.run("CREATE TOPIC relayed (ts TIMESTAMP, k BIGINT, v DOUBLE) WITH (partitions = 2)").await;
    db.run("CREATE TOPIC o (start BIGINT, k BIGINT, n BIGINT)").await;
    db.run("CREATE STREAMING QUERY relay AS INSERT INTO relayed SELECT * FROM e").await;
    let windows =
        format!("HOP({}, ts, 'PT{slide}S', 'PT{size}S')", if chained { "relayed" } else { "e" });
    db.run(&format!("CREATE STREAMING QUERY q AS INSERT INTO o SELECT to_unixtime(window_start), k, count(*) FROM {windows} GROUP BY window_start, k")).await;

    let mut rest = &events[..];
    while !rest.is_empty() {
        let some;
        (some, rest) = rest.split_at(random.random_range(1..=count / 4).min(rest.len()));
        db.session.append("e", batch(some)).await.unwrap();
        let action = random.random_range(0..6);
        if action < 3 {
            db.run(WAIT).await;
        }
        if action == 0 {
            db.close().await;
        }
        if action % 2 == 0 {
            db.reopen(Database::builder().with_workers(random.random_range(1..5))).await;
        }
    }
    db.run("ALTER TOPIC e SET (sealed = TRUE)").await;
    db.run(WAIT).await;

    let (counts, late) = model(&events, shape);
    let expected: Vec<_> =
        counts.iter().map(|((start, key), count)| format!("{start} {key} {count}")).collect();
    let context = format!("seed {seed}, {shape:?}, chained: {chained}");
    assert!(db.run("SELECT * FROM o ORDER BY start, k").await == expected, "{context}");
    assert_eq!(
        db.run("SELECT InputRows, LateRows FROM `.sys/streaming_queries` WHERE Path = 'q'").await,
        [format!("{count} {late}")],
        "{context}"
    );
}

#[tokio::test]
async fn windows_and_late_rows_match_the_model() {
    let seeds = std::env::var("FRESHET_SEEDS").map_or(24, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        check_against_model(seed, 300, 4, 2).await;
    }
}

/// Enough keys to split the state into shards and to merge runs.
#[tokio::test]
async fn large_state_matches_the_model() {
    for seed in 100..103 {
        check_against_model(seed, 40_000, 6_000, 4_000).await;
    }
}

/// Float sums show any change in the order of additions.
#[tokio::test]
async fn recovery_repeats_float_sums_bit_for_bit() {
    let events = events(&mut StdRng::seed_from_u64(7), 60_000, 3_000, 3_000);
    let mut results = Vec::new();
    for restarts in [false, true] {
        let mut db = TestDb::new().await;
        db.run("CREATE TOPIC e (ts TIMESTAMP, k BIGINT, v DOUBLE, WATERMARK FOR ts AS ts - INTERVAL '10' SECOND)").await;
        db.run("CREATE TOPIC o").await;
        db.run("CREATE STREAMING QUERY q AS INSERT INTO o SELECT window_start, k, sum(v) FROM HOP(e, ts, 'PT5S', 'PT40S') GROUP BY window_start, k").await;
        for (index, some) in events.chunks(10_000).enumerate() {
            db.session.append("e", batch(some)).await.unwrap();
            db.run(WAIT).await;
            if restarts {
                if index == 2 {
                    db.close().await;
                }
                db.reopen(Database::builder().with_workers(1 + index % 4)).await;
            }
        }
        db.run("ALTER TOPIC e SET (sealed = TRUE)").await;
        db.run(WAIT).await;
        results.push(db.run("SELECT * FROM o").await);
    }
    assert!(results[0].len() > 20_000 && results[0] == results[1]);
}

#[tokio::test]
async fn a_day_sliding_by_the_second_shares_its_panes() {
    let db = TestDb::new().await;
    db.run("CREATE TOPIC e (ts TIMESTAMP, WATERMARK FOR ts AS ts)").await;
    db.run("CREATE TOPIC o (n BIGINT)").await;
    db.run("CREATE STREAMING QUERY q AS INSERT INTO o SELECT count(*) FROM HOP(e, ts, 'PT1S', 'P1D') GROUP BY window_start").await;
    db.run("INSERT INTO e SELECT to_timestamp(value / 10) FROM generate_series(0, 19999)").await;
    db.run(WAIT).await;

    // Copies would be 1.7 billion rows.
    assert_eq!(db.run("SELECT count(*), max(n) FROM o").await, ["1999 19990"]);
    assert_eq!(
        db.run("SELECT StateBytes < 10000000 FROM `.sys/streaming_queries`").await,
        ["true"]
    );
}
