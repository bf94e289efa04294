use std::time::Duration;

use freshetdb_sql::{
    BodyStatement, CopySource, Definition, ObjectKind, Statement, parse, parse_body,
};

use crate::refused;

macro_rules! parses {
    ($sql:expr, $pattern:pat $(if $guard:expr)?) => {
        let statement = parse($sql).unwrap_or_else(|error| panic!("{}: {error}", $sql));
        assert!(matches!(&statement, $pattern $(if $guard)?), "{}: {statement:?}", $sql);
    };
}

#[test]
fn a_topic_has_columns_a_watermark_and_options() {
    let sql = "create topic if not exists `/a/b` (at TIMESTAMP NOT NULL, key TEXT NULL, value INT,
        time TEXT, hour INT, watermark INT, WATERMARK FOR at AS at - INTERVAL '2' HOUR,)
        WITH (partitions = 4, key = key);";
    let Ok(Statement::CreateTopic {
        name, if_not_exists: true, columns, watermark, options, ..
    }) = parse(sql)
    else {
        panic!("{:?}", parse(sql))
    };
    assert_eq!(name.text, "a/b");
    let names: Vec<_> = columns.iter().map(|column| column.name.value.as_str()).collect();
    assert_eq!(names, ["at", "key", "value", "time", "hour", "watermark"]);
    assert!(!columns[0].nullable && columns[1].nullable && columns[2].nullable);
    assert_eq!(watermark.unwrap().1.to_string(), "at - INTERVAL '2' HOUR");
    assert_eq!(options.iter().map(|s| s.key.as_str()).collect::<Vec<_>>(), ["partitions", "key"]);
}

#[test]
fn bad_names_and_columns_are_refused() {
    for name in ["``", "`/`", "`a//b`", "`a/`", "\"a/../b\"", "`.`", "`a\tb`"] {
        refused(&format!("CREATE TOPIC {name}"), "not a valid name", name);
    }
    refused("CREATE TOPIC a/b", "backticks", "a/");
    refused("CREATE TOPIC t (id INT, ID INT)", "differ only by case", "ID");
    refused("CREATE TOPIC t (a INT DEFAULT 1)", "DEFAULT is not supported", "DEFAULT");
    refused("CREATE TOPIC t (a INT, PRIMARY KEY (a))", "PRIMARY KEY is not", "PRIMARY KEY");
    refused("CREATE TOPIC t (a, b INT)", "a type for column a", ",");
    refused("CREATE TOPIC t ()", "a column name", ")");
}

#[test]
fn each_statement_is_recognised() {
    use Statement as S;
    parses!("CREATE TOPIC raw", S::CreateTopic { columns, .. } if columns.is_empty());
    parses!("ALTER TOPIC IF EXISTS t SET (a = 1) RESET (b, c)",
        S::AlterTopic { if_exists: true, set, reset, .. } if !set.is_empty() && reset.len() == 2);
    parses!("CREATE OR REPLACE VIEW v (a) AS\n SELECT  'é' -- x\n;",
        S::CreateView { or_replace: true, columns, query, .. }
            if columns.len() == 1 && query.text == "SELECT  'é'");
    parses!("CREATE STREAMING QUERY q AS INSERT INTO o SELECT 1;",
        S::CreateStreamingQuery { body, .. } if body.text == "INSERT INTO o SELECT 1");
    parses!("ALTER STREAMING QUERY q SET (RUN = FALSE)", S::AlterStreamingQuery { body: None, .. });
    parses!(
        "ALTER STREAMING QUERY q SET (FORCE = TRUE) AS DO BEGIN INSERT INTO o SELECT 1 END DO",
        S::AlterStreamingQuery { body: Some(_), .. }
    );
    parses!(
        "DROP STREAMING QUERY IF EXISTS q",
        S::Drop { kind: ObjectKind::StreamingQuery, if_exists: true, .. }
    );
    parses!("WAIT FOR STREAMING QUERY q TIMEOUT 'PT30S'",
        S::WaitFor { timeout, .. } if *timeout == Some(Duration::from_secs(30)));
    parses!("EXPLAIN STREAMING QUERY q", S::ExplainStreamingQuery { analyze: false, .. });
    parses!("EXPLAIN ANALYZE STREAMING QUERY q", S::ExplainStreamingQuery { analyze: true, .. });
    parses!("CREATE OR REPLACE MATERIALIZED VIEW v (a, b) WITH (x = 1) AS SELECT 1, 2",
        S::CreateMaterializedView { or_replace: true, columns, options, query, .. }
            if columns.len() == 2 && !options.is_empty() && query.text == "SELECT 1, 2");
    parses!("CREATE MATERIALIZED VIEW IF NOT EXISTS v AS WITH w AS (SELECT 1) SELECT * FROM w",
        S::CreateMaterializedView { if_not_exists: true, options, .. } if options.is_empty());
    parses!("DROP MATERIALIZED VIEW IF EXISTS v", S::DropMaterializedView { if_exists: true, .. });
    parses!("SHOW CREATE MATERIALIZED VIEW v", S::ShowCreate { name } if name.text == "v");
    parses!("EXPLAIN ANALYZE (SELECT 1)", S::Explain { analyze: true, verbose: false, .. });
    parses!("COPY t FROM 'a/*.gz'",
        S::CopyFrom { source: CopySource::Path(path), .. } if path == "a/*.gz");
    parses!("COPY t FROM stdin WITH (FOLLOW = TRUE)",
        S::CopyFrom { source: CopySource::Stdin, options, .. } if !options.is_empty());
    parses!("DESC information_schema.tables",
        S::Describe { name } if name.text == "information_schema.tables");
    parses!("SHOW COLUMNS FROM `.sys/topics`", S::Describe { name } if name.text == ".sys/topics");
    parses!("SHOW TABLES", S::ShowObjects(None));
    parses!("SHOW STREAMING QUERIES", S::ShowObjects(Some(ObjectKind::StreamingQuery)));
    parses!("SHOW CREATE STREAMING QUERY q", S::ShowCreate { .. });
    for sql in ["SET a.b = 1", "RESET a.b", "SHOW ALL", "SHOW FUNCTIONS"] {
        parses!(sql, S::Other(_));
    }
}

#[test]
fn insert_tells_columns_and_options_from_its_query() {
    for (tail, columns, has_options, source) in [
        ("(a, b)", 2, false, "VALUES (1, 2)"),
        ("(values)", 1, false, "(SELECT 1)"),
        ("", 0, false, "((SELECT 1)) UNION SELECT 2"),
        ("", 0, false, "WITH c AS (SELECT 1) SELECT * FROM c"),
        ("WITH (x = 1) (a)", 1, true, "SELECT 1"),
        ("(a) WITH (x = 1)", 1, true, "WITH c AS (SELECT 1) SELECT * FROM c"),
    ] {
        parses!(&format!("INSERT INTO t {tail} {source}"), Statement::Insert(insert)
            if insert.columns.len() == columns
                && insert.options.is_empty() != has_options
                && insert.source.text == source);
    }
}

#[test]
fn a_body_keeps_its_text_and_reads_again_from_it() {
    let text = " -- é\n $a = SELECT 1; $b = (SELECT 1) UNION (SELECT 2); $c = ((SELECT 1) + 1);
        $d = 5;; INSERT INTO o SELECT CASE WHEN $d THEN 1 END FROM $a;
        INSERT INTO p SELECT CASE WHEN true THEN 1 END ";
    let sql = format!("CREATE STREAMING QUERY q AS DO BEGIN{text}END DO;");
    let Statement::CreateStreamingQuery { body, .. } = parse(&sql).unwrap() else { panic!() };
    assert_eq!(body.text, text);
    for body in [body, parse_body(text).unwrap()] {
        let outline = body.statements.iter().map(|statement| match statement {
            BodyStatement::Define { name, value: Definition::Query(_) } => format!("query {name}"),
            BodyStatement::Define { name, value: Definition::Expr(_) } => format!("expr {name}"),
            BodyStatement::Pragma(pragma) => format!("pragma {}", pragma.key),
            BodyStatement::Insert(insert) => format!("into {}", insert.target),
        });
        let expected = ["query $a", "query $b", "expr $c", "expr $d", "into o", "into p"];
        assert_eq!(outline.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_body_holds_only_definitions_and_inserts() {
    for (body, message, fault) in [
        ("SELECT 1;", "goes nowhere", "SELECT"),
        ("DROP TOPIC t;", "DROP is not allowed", "DROP"),
        ("MERGE INTO t;", "MERGE is not allowed", "MERGE"),
        ("$a = 1;", "at least one INSERT", "END"),
        ("INSERT INTO o SELECT 1;\n INSERT INTO o SELECT 1 + ]", "an expression", "]"),
        ("$a = 1 + (SELECT 1 FROM t WITH (x = 1));", "read options", "x = 1"),
    ] {
        refused(&format!("CREATE STREAMING QUERY q AS DO BEGIN\n{body}\nEND DO"), message, fault);
    }
    refused("CREATE STREAMING QUERY q AS DO BEGIN INSERT INTO o SELECT 1;", "END DO", "");
    refused("CREATE OR REPLACE STREAMING QUERY IF NOT EXISTS q", "together", "IF NOT EXISTS");
}

#[test]
fn other_statements_are_named_as_not_supported() {
    for (sql, name, fault) in [
        ("create index i ON t (a)", "CREATE INDEX", "create index"),
        ("CREATE EXTERNAL TABLE t", "CREATE EXTERNAL TABLE", "CREATE EXTERNAL TABLE"),
        ("UPDATE t SET a = 1 RETURNING a", "RETURNING", "UPDATE"),
        ("ALTER TABLE t RENAME TO u", "ALTER TABLE ... RENAME", "RENAME"),
        ("BEGIN", "BEGIN", "BEGIN"),
        ("COPY t TO STDOUT", "COPY ... TO STDOUT", "STDOUT"),
        ("ALTER STREAMING QUERY q RENAME", "ALTER STREAMING QUERY ... RENAME", "RENAME"),
        ("INSERT OVERWRITE t VALUES (1)", "INSERT OVERWRITE", "OVERWRITE"),
        ("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", "ON CONFLICT", "ON CONFLICT"),
        ("INSERT INTO t SELECT a FROM u RETURNING a", "RETURNING", "RETURNING"),
        ("EXPLAIN DELETE FROM t", "EXPLAIN DELETE", "DELETE"),
    ] {
        refused(sql, &format!("{name} is not supported"), fault);
    }
    refused("SELEC 1", "expected a statement", "SELEC");
}
