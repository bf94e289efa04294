//! Criterion benchmarks of appends, decoding, operators, checkpoints and recovery.

mod bids;

use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use freshetdb_formats::{DecodeOptions, JsonDecoder, encode_json};

use crate::bids::{Bench, bids};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: usize = 1_000_000;
const WAIT: &str = "WAIT FOR STREAMING QUERY q";

/// One window that never closes, with a key for nearly every row.
const LARGE_STATE: &str = "SELECT price, count(*), max(bidder) FROM TUMBLE(bid, date_time, 'P1D') GROUP BY window_start, price";

fn create_query(select: &str) -> String {
    format!(
        "CREATE STREAMING QUERY q WITH (READ_FROM = EARLIEST, CHECKPOINT_INTERVAL = 'P1D') AS INSERT INTO `.sys/blackhole` {select}"
    )
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append");
    for rows in [1, 1000, 100_000] {
        let (bench, batch) = (Bench::new(), bids(rows));
        bench.run("ALTER TOPIC bid SET (retention_storage_mb = 1000)");
        group.throughput(Throughput::Elements(rows as u64));
        group.bench_function(format!("{rows} rows"), |bencher| {
            bencher.iter(|| bench.append("bid", &batch))
        });
    }
    let bench = Bench::new();
    let insert = "INSERT INTO bid VALUES (1, 2, 3, 'url', '2025-01-01T12:00:00', 'extra')";
    group
        .throughput(Throughput::Elements(1))
        .bench_function("INSERT of 1 row", |bencher| bencher.iter(|| bench.run(insert)));
}

fn decode(criterion: &mut Criterion) {
    let rows = bids(4096);
    let messages = encode_json(&rows).unwrap();
    let mut group = criterion.benchmark_group("json");
    group.throughput(Throughput::Bytes(messages.values().len() as u64));
    for (name, projection) in
        [("decode 3 of 6 fields", &[0, 2, 4][..]), ("decode all fields", &[0, 1, 2, 3, 4, 5])]
    {
        let decoder =
            JsonDecoder::try_new(rows.schema(), projection, &DecodeOptions::default()).unwrap();
        group.bench_function(name, |bencher| bencher.iter(|| decoder.decode(&messages)));
    }
    group.bench_function("encode", |bencher| bencher.iter(|| encode_json(&rows).unwrap()));
}

/// Each from `CREATE` to the end of `WAIT FOR`, over a sealed typed topic.
fn operators(criterion: &mut Criterion) {
    let bench = Bench::new();
    bench.append("bid", &bids(ROWS));
    bench.run("ALTER TOPIC bid SET (sealed = TRUE)");
    let mut group = criterion.benchmark_group("operator");
    group.throughput(Throughput::Elements(ROWS as u64));
    for (name, select) in [
        ("filter", "SELECT auction FROM bid WHERE auction % 123 = 0"),
        ("project", "SELECT auction + 1, 0.908 * price FROM bid"),
        ("union", "SELECT auction FROM bid UNION ALL SELECT bidder FROM bid"),
        ("unnest", "SELECT unnest([auction, bidder]) FROM bid"),
        (
            "tumble",
            "SELECT auction, count(*), sum(price) FROM TUMBLE(bid, date_time, 'PT10S') GROUP BY window_start, auction",
        ),
        (
            "hop",
            "SELECT bidder, count(*), sum(price) FROM HOP(bid, date_time, 'PT2S', 'PT60S') GROUP BY window_start, bidder",
        ),
        (
            "distinct",
            "SELECT auction, count(DISTINCT bidder) FROM TUMBLE(bid, date_time, 'PT10S') GROUP BY window_start, auction",
        ),
        (
            "text keys",
            "SELECT url, count(*) FROM TUMBLE(bid, date_time, 'PT10S') GROUP BY window_start, url",
        ),
        ("a million keys", LARGE_STATE),
    ] {
        let once = || {
            let time = timed(|| {
                [create_query(select).as_str(), WAIT].into_iter().for_each(|sql| bench.run(sql))
            });
            bench.run("DROP STREAMING QUERY q");
            time
        };
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|runs| (0..runs).map(|_| once()).sum())
        });
    }
}

/// Stopping a query writes a checkpoint, and starting it restores one.
fn checkpoints(criterion: &mut Criterion) {
    let (stop, start) =
        ("ALTER STREAMING QUERY q SET (RUN = FALSE)", "ALTER STREAMING QUERY q SET (RUN = TRUE)");
    let mut bench = Bench::new();
    bench.append("bid", &bids(ROWS));
    let mut group = criterion.benchmark_group("a million keys");
    let mut measure = |name: &str, bench: &mut Bench, once: &dyn Fn(&mut Bench) -> Duration| {
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|runs| (0..runs).map(|_| once(bench)).sum())
        });
    };
    let rebuild = |bench: &Bench| {
        ["DROP STREAMING QUERY IF EXISTS q", &create_query(LARGE_STATE), WAIT]
            .into_iter()
            .for_each(|sql| bench.run(sql))
    };

    rebuild(&bench);
    measure("recovery by replay", &mut bench, &|bench| {
        timed(|| {
            bench.crash();
            bench.run(WAIT);
        })
    });
    measure("first checkpoint", &mut bench, &|bench| {
        rebuild(bench);
        timed(|| bench.run(stop))
    });
    measure("recovery from a checkpoint", &mut bench, &|bench| {
        bench.run(stop);
        timed(|| bench.run(start))
    });
    let few = bids(1000);
    measure("checkpoint after 1000 more rows", &mut bench, &|bench| {
        bench.run(start);
        bench.append("bid", &few);
        bench.run(WAIT);
        timed(|| bench.run(stop))
    });
}

fn main() {
    let brief = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2));
    let mut criterion = brief.configure_from_args();
    for benchmarks in [append, decode, operators, checkpoints] {
        benchmarks(&mut criterion);
    }
    criterion.final_summary();
}
