//! Scripts in the `yql` dialect.

use crate::support::run;

#[test]
fn a_script_is_split_by_the_dialect_in_force() {
    let script = r#"
        SELECT 'a\' AS v;
        SET dialect = 'yql';
        $twice = ($s) -> { $t = $s || $s; RETURN $t; };
        SELECT $twice('\';') || @@;'@@ AS v;
        SET dialect = 'standard';
        SELECT 'b\' AS v;"#;
    let rows = run(&["--format", "ndjson", "-c", script]).rows();
    assert_eq!(rows, "{\"v\":\"a\\\\\"}\n{\"v\":\"';';;'\"}\n{\"v\":\"b\\\\\"}\n");
}
