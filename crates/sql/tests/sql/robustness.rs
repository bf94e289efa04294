//! No text may panic, overflow the stack or take the parser for ever.

use freshetdb_sql::{MAX_NESTING, MAX_OPERATORS, Statement, lexemes, parse, parse_body, split};
use rand::prelude::*;

/// Statements of depth `n`, as the text before, each opening, the middle and each closing.
const NESTED: [[&str; 4]; 8] = [
    ["SELECT ", "(", "1", ")"],
    ["SELECT ", "f(", "1", ")"],
    ["SELECT ", "[", "1", "]"],
    ["SELECT ", "CASE WHEN a THEN ", "1", " END"],
    ["SELECT ", "(SELECT ", "1", ")"],
    ["SELECT * FROM ", "(SELECT * FROM ", "t", ")"],
    ["SELECT a::", "ARRAY<", "INT", " >"],
    ["SELECT a::", "STRUCT<a INT, b ", "INT", " >"],
];

const CHAINED: [[&str; 2]; 7] = [
    ["SELECT 1", " + 1"],
    ["SELECT a", " OR a"],
    ["SELECT a", " IS NULL"],
    ["SELECT a", "::INT"],
    ["SELECT a", " + CASE WHEN a THEN 1 END"],
    ["SELECT 1, 2", " UNION SELECT 1, 2"],
    ["SELECT 1 FROM t", " JOIN t USING (a, b)"],
];

#[test]
fn nesting_is_limited() {
    for [head, open, middle, close] in NESTED {
        let sql = |n| format!("{head}{}{middle}{}", open.repeat(n), close.repeat(n));
        for depth in 1..=MAX_NESTING {
            parse(&sql(depth)).unwrap_or_else(|error| panic!("{open} at {depth}: {error}"));
        }
        for depth in [MAX_NESTING + 1, 20_000] {
            assert!(parse(&sql(depth)).unwrap_err().message.contains("too deeply"), "{open}");
        }
    }
}

#[test]
fn chains_are_limited() {
    for [head, link] in CHAINED {
        let sql = |n| format!("{head}{}", link.repeat(n));
        parse(&sql(MAX_OPERATORS)).unwrap_or_else(|error| panic!("{link}: {error}"));
        for length in [MAX_OPERATORS + 1, 20_000] {
            assert!(parse(&sql(length)).unwrap_err().message.contains("chained"), "{link}");
        }
    }
    for prefix in ["NOT ", "- ", "INTERVAL ", "a.", "EXPLAIN "] {
        for length in [16, 1_000, 20_000] {
            assert!(parse(&format!("SELECT {})", prefix.repeat(length))).is_err(), "{prefix}");
        }
    }
}

#[test]
fn backtracking_is_limited() {
    assert!(parse(&format!("SELECT {}", "CAST(".repeat(MAX_NESTING))).is_err());
    assert!(
        parse(&format!("SELECT * FROM {}", "((SELECT * FROM ".repeat(MAX_NESTING / 2))).is_err()
    );
}

#[test]
fn lists_are_not_limited() {
    let rows = vec!["(-1, 'a')"; 100_000].join(",");
    assert!(matches!(parse(&format!("INSERT INTO t VALUES {rows}")), Ok(Statement::Insert(_))));
    parse(&format!("SELECT CASE {} END", "WHEN a = 1 THEN -1 ".repeat(5_000))).unwrap();
}

#[test]
fn mutated_statements_never_panic() {
    let seeds = [
        "CREATE TOPIC `é/b` (at TIMESTAMP NOT NULL, WATERMARK FOR at AS at - Interval('PT1.5S')) WITH (key = (a, b))",
        "CREATE STREAMING QUERY q WITH (RUN = TRUE) AS DO BEGIN $a = (SELECT 1);\r\n INSERT INTO o (a) SELECT CASE WHEN $a THEN 1 END FROM $a x; END DO;",
        "SELECT * FROM TABLE(HOP(DATA => TABLE a.t WITH (SCHEMA (a INT)) u, DESCRIPTOR(ts), 1, 2)) w -- ü",
        "WAIT FOR STREAMING QUERY q TIMEOUT INTERVAL '1 hour 30 minutes'",
        "COPY t FROM $x$ a $x$ /* b */ WITH (a = E'\\n', b = \"c\")",
        "ALTER TOPIC t SET (a = 1), RESET (b); SHOW CREATE VIEW v; SET a = (SELECT 1)",
    ];
    let pieces = |text: &'static str| lexemes(text).map(move |lexeme| &text[lexeme.range]);
    let stray = ["'", "\"", "`", "$", "/*", "\0", "\u{feff}", "\\", "😀"];
    let pool: Vec<_> = seeds.into_iter().flat_map(pieces).chain(stray).collect();
    let mut random = StdRng::seed_from_u64(7);
    for _ in 0..20_000 {
        let mut parts: Vec<_> = pieces(seeds.choose(&mut random).unwrap()).collect();
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..parts.len());
            match random.random_range(0..4) {
                0 => parts[at] = "",
                1 => parts.truncate(at + 1),
                2 => parts[at] = pool.choose(&mut random).unwrap(),
                _ => parts.insert(at, pool.choose(&mut random).unwrap()),
            }
        }
        let sql = parts.concat();
        assert!(split(&sql).statements.into_iter().all(|range| sql.get(range).is_some()), "{sql}");
        for error in [parse(&sql).err(), parse_body(&sql).err()].into_iter().flatten() {
            assert!(!error.message.contains("at Line"), "{sql}: {error}");
            let lines = 1..=sql.split('\n').count() as u64;
            assert!(error.span.is_none_or(|span| lines.contains(&span.start.line)), "{sql}");
        }
    }
}
