use freshetdb_sql::{split, split_first};

fn pieces(script: &str) -> (Vec<&str>, Option<&str>) {
    let split = split(script);
    let statements = split.statements.into_iter().map(|range| &script[range]).collect();
    (statements, split.rest.map(|range| &script[range]))
}

#[test]
fn semicolons_in_quotes_comments_and_blocks_end_nothing() {
    for statement in [
        "SELECT ';', 'it''s;', E'\\';', '\\', \"a;\", `b;`",
        "SELECT $$;$$, $tag$ $$; $tag$, a$b$c",
        "SELECT /* ; /* ; */ ; */ 1 -- ;\n + 2",
        "AS do /* */ begin $a = 1; SELECT CASE WHEN a THEN t.end END do FROM t; END DO",
        "AS DO BEGIN a; SELECT CASE WHEN a THEN 1 END END DO",
        "AS DO BEGIN a; SELECT CASE WHEN a THEN 1 END DO",
    ] {
        let script = format!("-- first\n{statement} ;; /* none */; é; -- last");
        assert_eq!(pieces(&script), (vec![statement, "é"], None));
        assert_eq!(split_first(&script).statements, split(&script).statements[..1]);
    }
}

#[test]
fn an_unfinished_statement_is_the_rest() {
    for rest in ["b", "SELECT 'a;", "/* a;", "AS DO BEGIN a; b;", "SELECT $x$ ;", "E'\\"] {
        assert_eq!(pieces(&format!("a; {rest}")), (vec!["a"], Some(rest)));
    }
}
