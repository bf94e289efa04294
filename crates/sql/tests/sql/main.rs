//! Tests of the parser, through its public functions.

mod durations;
mod emit;
mod options;
mod queries;
mod robustness;
mod splitting;
mod statements;
mod yql;

/// Asserts that `sql` is refused with `message` in the error, which points at the text `fault`.
#[track_caller]
fn refused(sql: &str, message: &str, fault: &str) {
    let error = freshetdb_sql::parse(sql).expect_err(sql);
    assert!(error.message.contains(message), "{sql}\ngave: {error}");
    let span = error.span.unwrap_or_else(|| panic!("{sql}\ngave no span: {error}"));
    let line = sql.lines().nth(span.start.line as usize - 1).unwrap_or_default();
    let columns = line.chars().take(span.end.column as usize - 1);
    let found: String = columns.skip(span.start.column as usize - 1).collect();
    assert_eq!(found, fault, "{sql}\ngave: {error}");
}
