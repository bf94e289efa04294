use std::io::Read;

use rustix::process::Signal;

use crate::support::{Process, Running, Transcript, freshet, run_in};

const FOLLOW: &str = "CREATE TOPIC t (n INT); INSERT INTO t VALUES (71), (72);
    SELECT * FROM t WITH (STREAMING = TRUE, READ_FROM = EARLIEST); DROP TOPIC t";

const MANY_ROWS: &str = "SELECT * FROM generate_series(1, 1000000000000)";

#[test]
fn a_streaming_select_prints_at_once_and_ends_neatly_on_ctrl_c() {
    for (format, ending) in [
        ("table", " |\n+------------+\n"),
        ("csv", "\n"),
        ("tsv", "\n"),
        ("json", "}\n]\n"),
        ("ndjson", "}\n"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let mut process = Process::start(dir.path(), &["--format", format, "-c", FOLLOW]);
        process.stdout.until("72");
        process.child.signal(Signal::INT);
        let run = process.wait();
        assert_eq!((run.status, run.stdout.as_str()), (Some(130), ending), "{run:?}");
        assert!(!run.stderr.contains("DROP TOPIC"), "{run:?}");
    }
}

#[test]
fn a_followed_copy_feeds_queries_until_stdin_ends() {
    let dir = tempfile::tempdir().unwrap();
    let sql = "CREATE TOPIC i (n INT); CREATE TOPIC o (n INT);
        CREATE STREAMING QUERY q AS INSERT INTO o SELECT n * 2 FROM i;
        COPY i FROM STDIN WITH (FOLLOW = TRUE); WAIT FOR STREAMING QUERY q; SELECT * FROM o";
    let run = run_in(dir.path(), &["--format=csv", "-c", sql], "{\"n\":1}\n{\"n\":2}\n");
    assert!(run.stderr.contains("COPY 2\n"), "{run:?}");
    assert_eq!(run.rows(), "n\n2\n4\n");
}

#[test]
fn sigterm_ends_a_copy_that_waits_for_input() {
    let dir = tempfile::tempdir().unwrap();
    let sql = "CREATE TOPIC t; COPY t FROM STDIN WITH (FOLLOW = TRUE)";
    let mut process = Process::start(dir.path(), &["-c", sql]);
    process.stderr.until("CREATE TOPIC\n");
    process.child.signal(Signal::TERM);
    let run = process.wait();
    assert_eq!((run.status, run.stderr.as_str()), (Some(143), ""));
}

#[test]
fn a_reader_that_leaves_or_stalls_does_not_hold_the_shell() {
    for stalls in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let mut child = Running(freshet(dir.path(), &["-c", MANY_ROWS]).spawn().unwrap());
        let mut stderr = Transcript::of(child.0.stderr.take().unwrap());
        child.0.stdout.as_mut().unwrap().read_exact(&mut [0; 100]).unwrap();
        if stalls {
            child.signal(Signal::TERM);
        } else {
            child.0.stdout = None;
        }
        assert_eq!(stderr.rest(), "");
        assert_eq!(child.status(), Some(if stalls { 143 } else { 0 }));
    }
}
