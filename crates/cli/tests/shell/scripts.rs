use freshetdb_sql::{MAX_NESTING, MAX_OPERATORS};

use crate::support::{Process, freshet, run, run_in};

const PASSES_OVER_A_ROW: &str = "CREATE TOPIC i (n INT); CREATE TOPIC o (n INT);
    INSERT INTO i VALUES (1);
    CREATE STREAMING QUERY q AS DO BEGIN INSERT INTO o SELECT * FROM i; END DO;
    INSERT INTO i VALUES (2), (3); WAIT FOR STREAMING QUERY q; SELECT * FROM o";

#[test]
fn only_rows_go_to_stdout() {
    let loud = run(&["--format", "csv", "-c", PASSES_OVER_A_ROW]);
    assert!(loud.stderr.contains("INSERT 2\n") && loud.stderr.ends_with("2 rows\n"), "{loud:?}");
    assert_eq!(loud.rows(), "n\n2\n3\n");

    let quiet = run(&["-q", "--format", "csv", "-c", "\\timing on", "-c", PASSES_OVER_A_ROW]);
    assert!(quiet.stderr.starts_with("notice: ") && quiet.stderr.lines().count() == 1, "{quiet:?}");
    assert_eq!(quiet.rows(), "n\n2\n3\n");
}

#[test]
fn commands_and_files_run_in_the_order_given() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("b.sql"), "\u{feff}SELECT 2 b").unwrap();
    let args =
        ["--format=csv", "-c", "-- a\nSELECT 1 a", "-f", "b.sql", "-f", "-", "-c", "SELECT 4 d"];
    assert_eq!(run_in(dir.path(), &args, "SELECT 3 c").rows(), "a\n1\nb\n2\nc\n3\nd\n4\n");
}

#[test]
fn piped_statements_run_as_they_complete() {
    let dir = tempfile::tempdir().unwrap();
    let mut process = Process::start(dir.path(), &["--format", "csv"]);
    process.send(b"SELECT 1 a; SELECT ';\xc3");
    process.stdout.until("a\n1\n");
    process.send(b"\xa9' b;");
    process.stdout.until("b\n;é\n");
    process.send("\n\\q\nSELECT 3;");
    assert_eq!(process.wait().rows(), "");
}

#[test]
fn backslash_commands_work_in_scripts() {
    let script = "CREATE TOPIC `a/b` (n INT); -- it's a topic
        CREATE STREAMING QUERY q AS INSERT INTO `.sys/blackhole` SELECT n FROM `a/b`;
        \\format csv
        \\d
        \\d a/b
        \\d q";
    let rows = run(&["-c", script]).rows();
    for expected in ["a/b,topic\n", "q,RUNNING\n", "n,Int32,YES\n", "SELECT n FROM `a/b`"] {
        assert!(rows.contains(expected), "{rows}");
    }
}

#[test]
fn copy_reads_stdin_unless_the_sql_does() {
    let dir = tempfile::tempdir().unwrap();
    let sql = "CREATE TOPIC t; COPY t FROM STDIN; SELECT * FROM t";
    assert_eq!(run_in(dir.path(), &["--format=csv", "-c", sql], "a\nb\n").rows(), "Data\na\nb\n");
    let failed = run_in(dir.path(), &[], "COPY t FROM STDIN;");
    assert!(failed.status == Some(1) && failed.stderr.contains("STDIN"), "{failed:?}");
}

#[test]
fn the_deepest_statements_have_stack_enough() {
    let chain = format!("SELECT true{} AS n", " OR true".repeat(MAX_OPERATORS));
    let (open, close) = ("(SELECT n FROM ".repeat(MAX_NESTING - 1), ")".repeat(MAX_NESTING - 1));
    let nest = format!("SELECT n FROM {open}(SELECT 7 AS n){close}");
    let rows = run(&["--format=csv", "-c", &chain, "-c", &nest]).rows();
    assert_eq!(rows, "n\ntrue\nn\n7\n");
}

#[test]
fn the_quickstart_counts_every_request_in_any_host_zone() {
    let quickstart = concat!(env!("CARGO_MANIFEST_DIR"), "/../../sql/quickstart.sql");
    let dir = tempfile::tempdir().unwrap();
    let mut command = freshet(dir.path(), &["--format", "csv", "-f", quickstart]);
    let output = command.env("TZ", "Asia/Tokyo").output().unwrap();

    let rows = String::from_utf8(output.stdout).unwrap();
    assert!(rows.contains("\n2025-01-01T12:01:00,www,40000,40,523\n"), "{rows}");
    assert!(rows.ends_with("\ntraffic,RUNNING,180000,6,0,0\n"), "{rows}");
}
