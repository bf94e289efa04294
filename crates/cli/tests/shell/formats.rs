use crate::support::{run, run_in};

const ROWS: &str = "SELECT * FROM (VALUES (1, 'a,\"b\"', TIMESTAMP '2031-03-01 08:00:00.5'),
    (20, '', NULL), (NULL, '日本', NULL)) AS t (n, s, ts)";

fn printed(format: &str, sql: &str) -> String {
    run(&["--data", "memory://", "--format", format, "-c", sql]).rows()
}

#[test]
fn a_table_is_aligned() {
    let expected = "\
+------+-------+-------------------------+
|    n | s     | ts                      |
+------+-------+-------------------------+
|    1 | a,\"b\" | 2031-03-01T08:00:00.500 |
|   20 |       | NULL                    |
| NULL | 日本  | NULL                    |
+------+-------+-------------------------+
";
    assert_eq!(printed("table", ROWS), expected);
}

#[test]
fn csv_and_tsv_tell_null_from_empty_text() {
    let csv = "n,s,ts\n1,\"a,\"\"b\"\"\",2031-03-01T08:00:00.500\n20,\"\",\n,日本,\n";
    assert_eq!(printed("csv", ROWS), csv);
    assert_eq!(
        printed("tsv", "SELECT 'a,b' x, E'c\\td' y, [1, NULL] z"),
        "x\ty\tz\na,b\t\"c\td\"\t[1,null]\n"
    );
}

#[test]
fn json_writes_nulls() {
    let sql = "SELECT * FROM (VALUES (1, 'a'), (2, NULL)) AS t (n, s)";
    assert_eq!(printed("ndjson", sql), "{\"n\":1,\"s\":\"a\"}\n{\"n\":2,\"s\":null}\n");
    assert_eq!(printed("json", sql), "[\n{\"n\":1,\"s\":\"a\"},\n{\"n\":2,\"s\":null}\n]\n");
}

#[test]
fn a_result_with_no_rows_keeps_its_frame() {
    for (format, expected) in
        [("table", "+---+\n| n |\n+---+\n"), ("csv", "n\n"), ("json", "[]\n"), ("ndjson", "")]
    {
        assert_eq!(printed(format, "SELECT 1 AS n WHERE false"), expected);
    }
}

#[test]
fn raw_messages_show_as_text_where_they_can() {
    let sql = "CREATE TOPIC t; INSERT INTO t VALUES (X'c3a9'), (X'ff00'); SELECT * FROM t";
    assert_eq!(printed("csv", sql), "Data\né\n\\xff00\n");
    assert!(printed("table", sql).contains("| é      |\n| \\xff00 |"));
    assert!(printed("ndjson", sql).starts_with("{\"Data\":\"é\"}\n"));
}

#[test]
fn a_table_passes_no_control_characters() {
    let table =
        printed("table", "SELECT chr(27) || '[2J' || chr(13) || chr(10) || chr(155) AS \"\x07\"");
    assert!(!table.replace('\n', "").contains(char::is_control), "{table:?}");
    assert!(table.contains("| \\u{1b}[2J\\r |\n| \\u{9b}      |"), "{table}");
}

#[test]
fn a_long_table_widens_and_loses_no_row() {
    let table = printed("table", "SELECT value AS n FROM generate_series(80001, 100000)");
    assert_eq!(table.matches("n |").count(), 2);
    let numbers =
        table.lines().filter_map(|line| line.trim_matches(['|', ' ']).parse::<u32>().ok());
    assert!(numbers.eq(80_001..=100_000));
}

#[test]
fn csv_and_tsv_load_back() {
    let values =
        "SELECT * FROM (VALUES (' a', E'b\\t'), (NULL, NULL), ('', ''), (' ', NULL)) AS t (x, y)";
    for format in ["csv", "tsv"] {
        let sql = format!(
            "CREATE TOPIC t (x TEXT, y TEXT);
             COPY t FROM STDIN WITH (FORMAT = {format}, NULL = ''); SELECT x, y FROM t"
        );
        let args = ["--data", "memory://", "--format", "ndjson", "-c", &sql];
        let loaded = run_in(tempfile::tempdir().unwrap().path(), &args, printed(format, values));
        assert_eq!(loaded.rows(), printed("ndjson", values));
    }
}

#[test]
fn csv_writes_nested_values_as_json() {
    let sql = "SELECT * FROM (VALUES (1, ['a, b', '', NULL]), (2, NULL)) AS t (n, l)";
    assert_eq!(printed("csv", sql), "n,l\n1,\"[\"\"a, b\"\",\"\"\"\",null]\"\n2,\n");
}

#[test]
fn json_repeats_no_key() {
    let sql = "SELECT * FROM (SELECT 1 AS a) AS l, (SELECT 2 AS a) AS r";
    assert_eq!(printed("ndjson", sql), "{\"a\":1,\"a_2\":2}\n");
}
