use freshetdb_sql::{BodyStatement, Dialect, Emit, Language, Query, Statement};

use crate::refused;

const DIALECTS: [Dialect; 2] = [Dialect::Standard, Dialect::Yql];

fn last_query(dialect: Dialect, sql: &str) -> Query {
    match dialect.parse(sql).unwrap_or_else(|error| panic!("{sql}: {error}")) {
        Statement::Query(query)
        | Statement::CreateView { query, .. }
        | Statement::CreateMaterializedView { query, .. } => query,
        Statement::Insert(insert) => insert.source,
        Statement::CreateStreamingQuery { mut body, .. } => match body.statements.pop() {
            Some(BodyStatement::Insert(insert)) => insert.source,
            other => panic!("{other:?}"),
        },
        other => panic!("{other:?}"),
    }
}

#[test]
fn emit_ends_the_outermost_query_and_stays_in_its_text() {
    let clauses = [
        ("EMIT CHANGES", Emit::Changes),
        ("emit on update", Emit::Changes),
        ("EMIT FINAL", Emit::Final),
        ("EMIT ON WINDOW CLOSE", Emit::Final),
    ];
    let queries = [
        "SELECT a FROM t",
        "SELECT a FROM t WHERE b = 'x'",
        "SELECT a FROM t GROUP BY a",
        "(SELECT a FROM t) UNION ALL (SELECT 1)",
    ];
    let statements = [
        "{};",
        "INSERT INTO o {}",
        "CREATE VIEW v AS {}",
        "CREATE MATERIALIZED VIEW v AS {}",
        "CREATE STREAMING QUERY q AS DO BEGIN INSERT INTO o {} END DO",
    ];
    for (dialect, plain) in DIALECTS.into_iter().flat_map(|d| queries.map(|query| (d, query))) {
        for (clause, emit) in clauses {
            let text = format!("{plain} {clause}");
            for statement in statements {
                let query = last_query(dialect, &statement.replace("{}", &text));
                assert_eq!((query.emit, &query.text), (Some(emit), &text));
                assert_eq!(query.ast.to_string(), last_query(dialect, plain).ast.to_string());
            }
            assert_eq!(Language::from(dialect).parse_query(&text).unwrap().emit, Some(emit));
        }
    }
}

#[test]
fn emit_is_still_a_name() {
    for sql in [
        "SELECT emit, a emit, b AS emit FROM t emit",
        "SELECT emit changes, 1 + emit final, t.emit final FROM t ORDER BY emit",
        "SELECT * FROM emit changes",
        "SELECT * FROM t JOIN u emit ON emit.k = t.k",
    ] {
        assert_eq!(DIALECTS.map(|dialect| last_query(dialect, sql).emit), [None, None], "{sql}");
    }
}

#[test]
fn emit_is_refused_anywhere_else() {
    for sql in [
        "SELECT * FROM (SELECT a FROM t EMIT CHANGES)",
        "SELECT a FROM t EMIT FINAL UNION ALL SELECT 1",
        "SELECT a FROM t EMIT ON UPDATE LIMIT 1",
        "COPY (SELECT a FROM t EMIT CHANGES) TO 'f'",
        "CREATE TABLE u AS SELECT a FROM t EMIT CHANGES",
        "CREATE STREAMING QUERY q AS DO BEGIN $a = SELECT a FROM t EMIT FINAL; END DO",
    ] {
        refused(sql, "EMIT can stand only at the very end", "EMIT");
        let error = Dialect::Yql.parse(sql).expect_err(sql);
        assert!(error.message.contains("EMIT can stand only"), "{sql}: {error}");
    }
    refused("DELETE FROM t WHERE a = 1 EMIT CHANGES", "EMIT can stand only", "EMIT");
}
