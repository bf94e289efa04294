use freshetdb_sql::sqlparser::ast::{Expr, TableFactor, Value};
use freshetdb_sql::sqlparser::dialect::GenericDialect;
use freshetdb_sql::sqlparser::parser::Parser;
use freshetdb_sql::{parse_expr, parse_query, read_index};

use crate::refused;

fn normal(sql: &str) -> String {
    parse_query(sql).unwrap_or_else(|error| panic!("{sql}: {error}")).ast.to_string()
}

#[test]
fn read_options_are_lifted_from_anywhere() {
    let query = parse_query(
        "WITH c AS (SELECT * FROM a WITH (n = 0)) SELECT * FROM b WITH (n = 1) x \
         JOIN $d AS y WITH (n = 2) ON true WHERE 1 IN (SELECT 1 FROM e WITH (n = 3) AS z LIMIT 1)",
    )
    .unwrap();
    assert_eq!(
        query.ast.to_string(),
        "WITH c AS (SELECT * FROM a WITH (0)) SELECT * FROM b x WITH (1) \
         JOIN $d AS y WITH (2) ON true WHERE 1 IN (SELECT 1 FROM e AS z WITH (3) LIMIT 1)"
    );
    let values: Vec<_> =
        query.reads.iter().map(|read| read.settings[0].integer().unwrap()).collect();
    assert_eq!(values, [0, 1, 2, 3]);
    let table = &query.ast.body.as_select().unwrap().from[0].relation;
    let TableFactor::Table { with_hints, .. } = table else { panic!("{table:?}") };
    assert_eq!(read_index(with_hints), Some(1));
}

#[test]
fn a_variable_in_an_expression_is_a_placeholder() {
    let Expr::Value(value) = parse_expr("$limit").unwrap() else { panic!() };
    assert_eq!(value.value, Value::Placeholder("$limit".into()));
    assert!(matches!(parse_expr("`$limit`"), Ok(Expr::Identifier(_))));
}

#[test]
fn window_functions_have_one_form() {
    for (spelling, form) in [
        ("Tumble(t, ts, 'PT1S')", "tumble((SELECT * FROM t), ts, 'PT1S') AS t"),
        ("TUMBLE(user, ts, 1, 2) w", "tumble((SELECT * FROM user), ts, 1, 2) w"),
        ("TUMBLE($x, ts, 1)", "tumble((SELECT * FROM $x), ts, 1) AS $x"),
        ("TUMBLE(t WITH (a = 1), ts, 1)", "tumble((SELECT * FROM t WITH (0)), ts, 1) AS t"),
        ("HOP((SELECT * FROM t), ts, 1, 2)", "hop((SELECT * FROM t), ts, 1, 2)"),
        ("SESSION(t PARTITION BY (a, b), ts, 1)", "session((SELECT * FROM t), ts, 1, a, b) AS t"),
        ("SESSION((SELECT 1) PARTITION BY k, ts, 1)", "session((SELECT 1), ts, 1, k)"),
        ("HOP(TABLE (SELECT 1), ts, 1, 2)", "hop((SELECT 1), ts, 1, 2)"),
        ("TABLE(HOP(TABLE t, DESCRIPTOR(ts), 1, 2))", "hop((SELECT * FROM t), ts, 1, 2) AS t"),
        (
            "TABLE(HOP(SIZE => 2, OFFSET => 3, DATA => TABLE `a/b`, TIMECOL => DESCRIPTOR(at), SLIDE => 1)) AS w",
            "hop((SELECT * FROM `a/b`), at, 1, 2, 3) AS w",
        ),
    ] {
        assert_eq!(normal(&format!("SELECT * FROM {spelling}")), format!("SELECT * FROM {form}"));
    }
}

#[test]
fn misused_window_functions_are_refused() {
    refused("SELECT * FROM TUMBLE(t, ts)", "SIZE is missing", "TUMBLE");
    refused("SELECT * FROM HOP(t, ts, 1, 2, 3, 'UTC', 4)", "wrong number of arguments", "HOP");
    refused("SELECT * FROM TUMBLE(1, ts, 1)", "must be a name or a subquery", "TUMBLE");
    refused("SELECT * FROM TUMBLE(t, ts, 1, SIZE => 2)", "SIZE is given twice", "TUMBLE");
    refused("SELECT * FROM TUMBLE(t, ts, GAP => 2)", "GAP is none of", "GAP");
    refused("SELECT * FROM TUMBLE(t, DESCRIPTOR(a, b), 1)", "one column", "TUMBLE");
    refused("SELECT * FROM TUMBLE(t, ts, 1) WITH (a = 1)", "must follow the name", "WITH");
    refused("SELECT * FROM (SELECT 1) WITH (a = 1)", "must follow the name", "WITH");
    refused(
        "SELECT * FROM CUMULATE(t, ts, 1, 2, ZONE => 'PT1H')",
        "ZONE must be a name",
        "CUMULATE",
    );
    refused("SELECT * FROM HOP(TABLE t PARTITION BY k, ts, 1, 2)", "only SESSION takes", "HOP");
    refused("SELECT * FROM SESSION(t PARTITION BY a, b, ts, 1)", "wrong number", "SESSION");
}

#[test]
fn ordinary_sql_reads_as_in_the_generic_dialect() {
    for sql in [
        "SELECT k, HOP_END() FROM t GROUP BY k, HOP(ts, 'PT1S', \"PT2S\"), HoppingWindow(ts, 1, 2)",
        "SELECT * EXCEPT (a), count(*) FILTER (WHERE x), {a: 1}, [1, 2][1], E'a\\'b', FROM t",
        "SELECT at, key, value, t.end, j->>'a', $1, x::INT[] FROM t GROUP BY ROLLUP (a) LIMIT 1, 2",
        "FROM t |> WHERE a IS DISTINCT FROM b",
        "SELECT CASE WHEN a THEN 1 END do FROM unnest([1]) AS u (x), generate_series(1, 2)",
    ] {
        assert_eq!(normal(sql), Parser::parse_sql(&GenericDialect, sql).unwrap()[0].to_string());
    }
    assert_eq!(normal("SELECT 1 /*! + 1 */"), "SELECT 1");
    assert_eq!(normal("SELECT at - Interval('PT1M')"), "SELECT at - INTERVAL '60 seconds'");
}

#[test]
fn the_time_of_an_as_of_join_leads_its_condition() {
    let join =
        |right: &str| normal(&format!("SELECT * FROM d LEFT JOIN {right} ON a OR b AND c OR e"));
    for (right, table) in [
        ("t FOR SYSTEM_TIME AS OF d.ts", "t"),
        ("t FOR SYSTEM_TIME AS OF d.ts AS w", "t AS w"),
        ("t w FOR SYSTEM_TIME AS OF d.ts", "t w"),
        ("t WITH (x = 1) FOR SYSTEM_TIME AS OF d.ts w", "t w WITH (0)"),
        ("t FOR SYSTEM_TIME AS OF d.ts w WITH (x = 1)", "t w WITH (0)"),
        ("(SELECT 1) FOR SYSTEM_TIME AS OF d.ts w", "(SELECT 1) w"),
    ] {
        let on = "ON __as_of(d.ts) AND (a OR b AND c OR e)";
        assert_eq!(join(right), format!("SELECT * FROM d LEFT JOIN {table} {on}"));
    }
    for from in [
        "t FOR SYSTEM_TIME AS OF x",
        "d JOIN t FOR SYSTEM_TIME AS OF x USING (k)",
        "d FULL JOIN t FOR SYSTEM_TIME AS OF x ON a",
    ] {
        refused(&format!("SELECT * FROM {from}"), "an inner or a left join", "FOR SYSTEM_TIME");
    }
}

#[test]
fn clauses_with_no_effect_are_refused_by_name() {
    for (tail, clause, fault) in [
        ("FOR UPDATE", "FOR UPDATE", "FOR"),
        ("FOR XML AUTO", "FOR XML", "FOR"),
        ("TABLESAMPLE (10 PERCENT)", "TABLESAMPLE", "TABLESAMPLE"),
        ("USE INDEX (i)", "USE INDEX", "USE INDEX"),
        ("PARTITION (p)", "PARTITION (...)", "PARTITION"),
        ("SETTINGS a = 1", "SETTINGS", "SETTINGS"),
        ("FORMAT JSON", "FORMAT", "FORMAT"),
        ("PREWHERE a", "PREWHERE", "PREWHERE"),
        ("CONNECT BY a = b", "CONNECT BY", "CONNECT"),
        ("GROUP BY a WITH ROLLUP", "WITH ROLLUP", "WITH"),
        ("GLOBAL JOIN u ON true", "GLOBAL JOIN", "GLOBAL"),
        (", f(1) WITH ORDINALITY", "WITH ORDINALITY", "WITH"),
    ] {
        let message = format!("{clause} is not supported");
        refused(&format!("SELECT * FROM t {tail}"), &message, fault);
        refused(&format!("SELECT * FROM TUMBLE((SELECT * FROM t {tail}), ts, 1)"), &message, fault);
    }
    refused("SELECT a INTO u FROM t", "INTO in a SELECT", "INTO");
    refused("SELECT * ILIKE 'a%' FROM t", "ILIKE", "ILIKE");
    refused("WITH c AS (SELECT 1) INSERT INTO t SELECT 1", "inside a query", "INSERT");
}

#[test]
fn syntax_errors_point_at_the_fault() {
    refused("SELECT 'é' FROM t WITH (a = 1) x\nWHERE 'ü' = = 1", "expected an expression", "=");
    refused("SELECT * FROM (SELECT * FROM (SELECT a FROM t WHERE ] ))", "an expression", "]");
    refused("SELECT 1 +", "found the end of the statement", "");
    refused("SELECT 1; SELECT 2", "only one statement", "SELECT");
    refused("SELECT 'open", "unterminated string", "");
}
