use std::time::Duration;

use freshetdb_sql::{Result, duration, parse_expr};

fn read(sql: &str) -> Result<Duration> {
    duration(&parse_expr(sql)?)
}

#[test]
fn every_spelling_is_read_exactly() {
    for (sql, milliseconds) in [
        ("INTERVAL '2' HOUR", 7_200_000),
        ("INTERVAL '1 hour 30 minutes'", 5_400_000),
        ("INTERVAL 10 SECOND", 10_000),
        ("interval '1.5' minutes", 90_000),
        ("INTERVAL '250 ms'", 250),
        ("'PT0.5S'", 500),
        ("'P1DT6H'", 108_000_000),
        ("('P2W')", 1_209_600_000),
        ("\"PT1M\"", 60_000),
        ("'PT0H'", 0),
        ("Interval('P3D')", 259_200_000),
        ("(Interval(\"PT5.025S\"))", 5_025),
    ] {
        assert_eq!(read(sql), Ok(Duration::from_millis(milliseconds)), "{sql}");
    }
    assert_eq!(read("'PT9223372036.854775807S'"), Ok(Duration::from_nanos(i64::MAX as u64)));
}

#[test]
fn a_refusal_says_what_to_write() {
    for (advice, cases) in [
        (
            "'PT10S'",
            &["'10s'", "''", "'P'", "'P1DT'", "'PT1S1H'", "10", "INTERVAL '5'", "a + b"][..],
        ),
        ("negative", &["'-PT1S'", "INTERVAL '-1' DAY", "-INTERVAL '1' DAY", "INTERVAL -1 DAY"]),
        ("write days", &["'P1M'", "'P1Y'", "INTERVAL '1' MONTH", "INTERVAL '2 years'"]),
        ("longest", &["'PT9223372036.854775808S'", "INTERVAL '99999999999999999999999' WEEK"]),
        ("nanoseconds", &["'PT0.0000000001S'"]),
    ] {
        for sql in cases {
            let error = read(sql).expect_err(sql);
            assert!(error.message.contains(advice), "{sql}: {error}");
        }
    }
}
