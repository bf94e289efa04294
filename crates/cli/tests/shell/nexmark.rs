//! The NEXMark queries, as materialized views, across SIGKILL.

use std::path::Path;

use rustix::process::Signal;

use crate::support::{Process, run_in};

/// A sample of 20 s of events, with the joins as dense as in the whole.
const INPUT: [(&str, &str); 3] =
    [("person", "id % 4"), ("auction", "id % 123"), ("bid", "auction % 123")];

/// The time of the first event, in seconds.
const START: i64 = 1_735_732_800;

fn file(name: &str) -> String {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../sql/nexmark");
    std::fs::read_to_string(directory.join(format!("{name}.sql"))).unwrap()
}

fn for_each_query(statement: impl Fn(&str) -> String) -> String {
    (0..23).map(|query| statement(&format!("q{query}"))).collect()
}

/// Writes the events whose times are in a range of seconds.
fn write(from: i64, to: i64) -> String {
    let insert = |(topic, _)| {
        format!(
            "INSERT INTO {topic} SELECT * FROM all_{topic}
             WHERE to_unixtime(date_time) - {START} BETWEEN {from} AND {to} ORDER BY date_time;\n"
        )
    };
    INPUT.map(insert).concat()
}

#[test]
fn every_nexmark_view_gives_the_batch_answer_across_sigkill() {
    let directory = tempfile::tempdir().unwrap();
    let arguments = |workers| ["-q", "--format", "ndjson", "--workers", workers];
    let wait = for_each_query(|name| format!("WAIT FOR STREAMING QUERY {name};\n"));

    let mut first = Process::start(directory.path(), &arguments("3"));
    first.send(file("schema"));
    for (topic, sample) in INPUT {
        first.send(format!(
            "CREATE TABLE all_{topic} AS SELECT * FROM nexmark_{topic}(200000) WHERE {sample} = 0;\n"
        ));
    }
    first.send(for_each_query(|name| format!("CREATE MATERIALIZED VIEW {name} AS {}", file(name))));
    first.send([&write(-2, 6), &wait, &write(7, 15), "SELECT 'written' AS state;\n"].concat());
    first.stdout.until("written");
    first.child.signal(Signal::KILL);
    assert_eq!(first.wait().status, None);

    let seal = INPUT.map(|(topic, _)| format!("ALTER TOPIC {topic} SET (sealed = TRUE);\n"));
    let results = for_each_query(|name| {
        format!(
            "SELECT * FROM {name}; SELECT 1 AS end_of_rows;\n{}SELECT 1 AS end_of_rows;\n",
            file(name)
        )
    });
    let script = [write(16, 20), seal.concat(), wait, results].concat();
    let output = run_in(directory.path(), &arguments("2"), script).rows();
    let results: Vec<_> = output.split_terminator("{\"end_of_rows\":1}\n").collect();
    assert_eq!(results.len(), 2 * 23);
    for (query, pair) in results.chunks(2).enumerate() {
        let [mut view, mut answer] = [0, 1].map(|side| pair[side].lines().collect::<Vec<_>>());
        view.sort_unstable();
        answer.sort_unstable();
        assert!(
            !answer.is_empty() && view == answer,
            "q{query}: {} for {}",
            view.len(),
            answer.len()
        );
    }
}
