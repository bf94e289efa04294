//! `--user`, and what is stored of a password.

use std::path::Path;

use crate::support::run_in;

fn is_stored(path: &Path, text: &str) -> bool {
    match path.read_dir() {
        Ok(mut entries) => entries.any(|entry| is_stored(&entry.unwrap().path(), text)),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(text),
    }
}

#[test]
fn the_shell_acts_as_a_user_whose_password_is_not_stored() {
    let dir = tempfile::tempdir().unwrap();
    let setup = "CREATE USER ann PASSWORD 'open sesame'; CREATE TABLE t AS SELECT 7 AS n; GRANT SELECT ON t TO ann";
    run_in(dir.path(), &["-c", setup], "").rows();
    assert!(is_stored(dir.path(), "SCRAM-SHA-256$4096:") && !is_stored(dir.path(), "open sesame"));

    let run_as = |user, sql| {
        run_in(dir.path(), &["--user", user, "--dialect", "yql", "--format", "csv", "-c", sql], "")
    };
    assert_eq!(run_as("ann", "SELECT n ?? 0 AS n FROM t").rows(), "n\n7\n");
    for (user, cause) in [("ann", "needs REMOVE SCHEMA on `t`"), ("bob", "cannot log in")] {
        let failed = run_as(user, "DROP TABLE t");
        assert!(failed.status == Some(1) && failed.stderr.contains(cause), "{failed:?}");
    }
}
