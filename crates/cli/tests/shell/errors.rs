use crate::support::{Process, run, run_in};

#[test]
fn the_first_error_ends_the_run_and_keeps_what_came_before() {
    let dir = tempfile::tempdir().unwrap();
    let args = ["-q", "-c", "CREATE TOPIC a; SELEC; CREATE TOPIC b", "-c", "CREATE TOPIC c"];
    let failed = run_in(dir.path(), &args, "");
    assert_eq!((failed.status, failed.stdout.as_str()), (Some(1), ""));
    assert!(failed.stderr.starts_with("error: expected a statement"), "{failed:?}");
    let topics = run_in(dir.path(), &["--format", "csv", "-c", "SHOW TOPICS"], "");
    assert_eq!(topics.rows(), "name,kind\na,topic\n");
}

#[test]
fn an_error_shows_its_file_line_and_text() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a.sql"), "SELECT 1;\r\n\r\nSELECT\r\n\t'日本' FROM absent;")
        .unwrap();
    let stderr = run_in(dir.path(), &["-q", "-c", "\\i a.sql"], "").stderr;
    let place = " --> a.sql:4:12\n 4 |     '日本' FROM absent\n   |                 ^^^^^^\n";
    assert!(stderr.ends_with(place), "{stderr}");

    let stderr = run(&["-q", "-c", "SELECT 1; SELECT ]"]).stderr;
    assert!(stderr.contains("<command>:1:18\n"), "{stderr}");
}

#[test]
fn a_long_line_is_cut_around_the_fault() {
    let filler = "1, ".repeat(500);
    let stderr = run(&["-c", &format!("SELECT {filler}], {filler}1")]).stderr;
    let lines: Vec<_> = stderr.lines().collect();
    assert!(lines[2].len() < 200, "{stderr}");
    assert_eq!(lines[2].find(']').unwrap(), lines[3].find('^').unwrap());
}

#[test]
fn a_query_that_fails_while_running_prints_no_frame() {
    let failed = run(&["--format", "json", "-c", "\nSELECT 1 / value FROM generate_series(0, 1)"]);
    assert_eq!((failed.status, failed.stdout.as_str()), (Some(1), ""));
    assert!(failed.stderr.ends_with(" --> <command>:2\n"), "{failed:?}");
}

#[test]
fn bad_arguments_are_refused_before_a_database_is_made() {
    let dir = tempfile::tempdir().unwrap();
    for (args, status, named) in [
        (&["--dialect", "cobol"][..], 2, "yql"),
        (&["--workers", "0"], 2, "--workers"),
        (&["--memory-limit", "lots"], 2, "512M"),
        (&["-c", "CREATE TOPIC t", "-f", "absent.sql"], 1, "absent.sql"),
    ] {
        let failed = run_in(dir.path(), args, "");
        assert!(failed.status == Some(status) && failed.stderr.contains(named), "{failed:?}");
    }
    assert!(!dir.path().join("freshet-data").exists());
}

#[test]
fn bad_scripts_are_errors() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("loop.sql"), "\\i loop.sql").unwrap();
    for (input, message) in [
        (&b"SELECT 1;\nSELECT '\xff';"[..], "line 2: the text is not UTF-8"),
        (b"\\i loop.sql\n", "nested more than"),
        (b"\\nope\n", "unknown command \\nope"),
        (b"/* open", "comment"),
    ] {
        let failed = run_in(dir.path(), &[], input);
        assert!(failed.status == Some(1) && failed.stderr.contains(message), "{failed:?}");
    }
}

#[test]
fn a_second_owner_is_told_of_the_first() {
    let dir = tempfile::tempdir().unwrap();
    let mut first = Process::start(dir.path(), &[]);
    first.send("CREATE TOPIC t;");
    first.stderr.until("CREATE TOPIC");
    let second = run_in(dir.path(), &["-c", "SELECT 1"], "");
    assert_eq!(second.status, Some(1));
    assert!(second.stderr.contains(&first.child.0.id().to_string()), "{second:?}");
    first.finish().rows();
}
