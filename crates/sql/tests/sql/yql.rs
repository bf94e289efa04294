//! The `yql` dialect. What its translations compute is tested in `sql/ydb/`.

use freshetdb_sql::{Dialect, Language, Statement, TableDefinition};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

fn error_of(sql: &str) -> String {
    Dialect::Yql.parse(sql).expect_err(sql).message
}

#[test]
fn a_statement_ends_outside_strings_and_lambdas() {
    for first in [
        r#"SELECT "a\";b", 'c\';d'"#,
        "SELECT @@a;'@@@@;@@",
        "$f = ($a) -> { $b = $a; RETURN $b; }",
        "SELECT /* /* */ 1",
        "CREATE STREAMING QUERY q AS DO BEGIN $f = () -> { RETURN 1; }; END DO",
    ] {
        let script = format!("{first}; SELECT 2;");
        let statements = Dialect::Yql.split_first(&script).statements;
        assert_eq!(&script[statements[0].clone()], first);
    }
    assert!(Dialect::Yql.split_first("SELECT @@open;").statements.is_empty());
}

#[test]
fn a_body_is_kept_as_written() {
    let text = " $n = \"é\\n\"; INSERT INTO t SELECT $n || @@x@@ FROM s ";
    let sql = format!("CREATE STREAMING QUERY q AS DO BEGIN{text}END DO");
    let Ok(Statement::CreateStreamingQuery { body, .. }) = Dialect::Yql.parse(&sql) else {
        panic!("{sql}");
    };
    assert_eq!(body.text, text);
}

#[test]
fn a_default_is_kept_as_standard_sql() {
    for default in [r#""it\'s \\' ''""#, "-5", r#"Interval("PT1S")"#, "NOT TRUE ?? 1 / 2 > 0"] {
        let sql = format!("CREATE TABLE t (c Utf8 DEFAULT {default} NOT NULL)");
        let Ok(Statement::CreateTable { definition: TableDefinition::New { columns, .. }, .. }) =
            Dialect::Yql.parse(&sql)
        else {
            panic!("{sql}");
        };
        let (tree, text) = columns[0].default.clone().unwrap();
        assert_eq!(freshetdb_sql::parse_expr(&text).unwrap(), *tree, "{text}");
    }
}

#[test]
fn a_name_means_what_it_meant_when_it_was_used() {
    let definitions = ["$a = 'old'", "$b = $a", "$a = 'new'"].map(String::from).into();
    let language = Language { dialect: Dialect::Yql, definitions };
    let query = language.parse_query("SELECT $a AS a, $b AS b").unwrap();
    assert_eq!(query.ast.to_string(), "SELECT 'new' AS a, 'old' AS b");
}

#[test]
fn expansion_is_bounded() {
    let body = |first: &str, step: &str| {
        let steps = step.repeat(200);
        format!(
            "CREATE STREAMING QUERY q AS DO BEGIN {first} {steps} INSERT INTO t SELECT 1 END DO"
        )
    };
    for (first, step, cause) in [
        ("$a = 1;", "$a = $a + $a;", "terms"),
        ("$a = 1;", "$a = $a + 1;", "nested too deeply"),
        ("$f = ($x) -> ($x OR $x);", "$f = ($x) -> ($f($f($x)));", "terms"),
        ("$q = SELECT 1;", "$q = SELECT * FROM $q;", "nested too deeply"),
    ] {
        let message = error_of(&body(first, step));
        assert!(message.contains(cause), "{step} gave: {message}");
    }
    assert!(error_of(&format!("SELECT {}", "<|a: ".repeat(300))).contains("nested too deeply"));
}

#[test]
fn an_error_points_at_its_text() {
    let span = Dialect::Yql.parse("SELECT \"é\",\n  Url::Host(x)").unwrap_err().span.unwrap();
    assert_eq!((span.start.line, span.start.column, span.end.column), (2, 3, 12));
}

#[test]
fn no_text_panics() {
    let pieces: Vec<_> = r#"SELECT|FROM|t|AS|(|)|,|.|$a|->|{|}|;|RETURN|@@|@|"|'|`|\|é|1|0x|1e|-|<|>|?|::|[|]|CAST|List|FLATTEN|BY|JOIN|ANY|ON|=|GROUP|COUNT|*|IN|UPDATE|SET|VALUES|/*| | | "#
        .split('|')
        .collect();
    let (mut random, mut accepted) = (StdRng::seed_from_u64(1), 0);
    for start in ["SELECT ", "$a = ", "SELECT 1 FROM ", "UPDATE t SET "].repeat(1500) {
        let length = random.random_range(1..8);
        let rest: Vec<_> = (0..length).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        let sql = format!("{start}{}", rest.join(if random.random() { " " } else { "" }));
        accepted += usize::from(Dialect::Yql.parse(&sql).is_ok());
    }
    assert!(accepted > 0);
}
