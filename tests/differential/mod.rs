//! Generated queries over generated histories: after each commit, a stream's result must be that
//! of the same `SELECT` at rest.
//!
//! A case is a seed. `FRESHET_CASES` of them are run, from `FRESHET_SEED` on, and `FRESHET_SCRIPTS`
//! failures of each kind are shrunk and printed.

mod event_time;
mod expressions;
mod generator;
mod history;
mod prepared;
mod query;
mod random;
mod ranking;
mod rows;
mod shrink;
mod trial;
mod values;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use self::history::History;
use self::shrink::{Failure, kind};
use self::trial::Verdict;

const DEFAULT_CASES: u64 = 160;
/// Neighbouring seeds share a history and a database.
const CASES_PER_HISTORY: u64 = 16;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn history_of(seed: u64) -> History {
    History::generate(seed / CASES_PER_HISTORY)
}

/// Runs `work` for each item, on all cores, and returns the results in any order.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl AsyncFn(&T) -> R + Sync) -> Vec<R> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let worker = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            let result = runtime.block_on(work(item));
            results.lock().push(result);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, worker).unwrap();
        }
    });
    results.into_inner()
}

fn run(seeds: Range<u64>) -> BTreeMap<u64, Verdict> {
    let seeds: Vec<_> = seeds.collect();
    let groups: Vec<_> =
        seeds.chunk_by(|a, b| a / CASES_PER_HISTORY == b / CASES_PER_HISTORY).collect();
    let verdicts = in_parallel(&groups, async |seeds| {
        let history = history_of(seeds[0]);
        let queries: Vec<_> =
            seeds.iter().map(|&seed| generator::generate(seed, &history)).collect();
        seeds.iter().copied().zip(trial::run(&history, &queries).await).collect::<Vec<_>>()
    });
    verdicts.into_iter().flatten().collect()
}

/// The seeds and descriptions of each kind.
type ByKind<'a> = BTreeMap<String, Vec<(u64, &'a String)>>;

fn print_kinds(title: &str, kinds: &ByKind) {
    for (kind, cases) in kinds {
        let seeds: Vec<_> = cases.iter().take(12).map(|(seed, _)| seed).collect();
        println!("{title}, {} time(s): {kind}\n  seeds {seeds:?}", cases.len());
    }
}

fn print_scripts(failed: &ByKind) {
    let each = setting("FRESHET_SCRIPTS", 2) as usize;
    let shown: Vec<_> = failed.values().flat_map(|cases| cases.iter().take(each)).collect();
    let scripts = in_parallel(&shown, async |(seed, description)| {
        let history = history_of(*seed);
        let query = generator::generate(*seed, &history);
        let mut failure = Failure { history, query, description: description.to_string() };
        failure.shrink().await;
        failure.script()
    });
    println!("{}", scripts.join("\n"));
}

#[test]
fn generated_streams_give_the_batch_answer() {
    let (first, count) = (setting("FRESHET_SEED", 0), setting("FRESHET_CASES", DEFAULT_CASES));
    let verdicts = run(first..first + count);

    let (mut agreed, mut overflowed, mut compared, mut filled) = (0, 0, 0, 0);
    let (mut unanswered, mut failed) = (ByKind::new(), ByKind::new());
    for (&seed, verdict) in &verdicts {
        match verdict {
            Verdict::Agreed { comparisons, with_rows } => {
                (agreed, compared, filled) =
                    (agreed + 1, compared + comparisons, filled + with_rows);
            }
            Verdict::Overflowed => overflowed += 1,
            Verdict::Unanswered(error) => {
                unanswered.entry(kind(error)).or_default().push((seed, error))
            }
            Verdict::Failed(error) => failed.entry(kind(error)).or_default().push((seed, error)),
        }
    }
    print_scripts(&failed);
    print_kinds("does not run at rest", &unanswered);
    for &(seed, error) in unanswered.values().map(|cases| &cases[0]) {
        println!(
            "-- seed {seed}: {error}\n{};",
            generator::generate(seed, &history_of(seed)).at_rest()
        );
    }
    print_kinds("FAILED", &failed);
    let [unanswered, failed] =
        [unanswered, failed].map(|kinds| kinds.values().flatten().count() as u64);
    println!(
        "{count} cases: {agreed} agreed in {compared} comparisons ({filled} with rows), \
         {overflowed} overflowed at rest, {unanswered} do not run at rest, {failed} failed"
    );
    assert_eq!(failed, 0, "FRESHET_SEED=<seed> FRESHET_CASES=1 runs one case again");
    // A generator that made only errors or empty answers would find nothing.
    assert!(count < DEFAULT_CASES || (agreed > count * 9 / 10 && filled > compared / 2));
}
