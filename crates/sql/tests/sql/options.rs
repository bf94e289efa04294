use freshetdb_sql::{Options, parse_query};

use crate::refused;

fn options(list: &str) -> Options {
    parse_query(&format!("SELECT * FROM t WITH ({list})")).unwrap().reads.remove(0)
}

#[test]
fn values_may_be_bare_or_in_either_quote() {
    for value in ["default", "'default'", "\"default\"", "`default`"] {
        let setting = options(&format!("POOL = {value},")).take("pool").unwrap();
        assert_eq!(setting.text().unwrap(), "default");
        assert_eq!(setting.choice(&["other", "DEFAULT"]), Ok(1));
    }
    for value in ["TRUE", "true", "'True'", "\"TRUE\""] {
        assert_eq!(options(&format!("run = {value}")).take("RUN").unwrap().boolean(), Ok(true));
    }
    for value in ["user", "(user)", "'user'"] {
        assert_eq!(options(&format!("key = {value}")).settings[0].names().unwrap(), ["user"]);
    }
    for value in ["(user, Case)", "'user, Case'", "('user', \"Case\")"] {
        let names = options(&format!("key = {value}")).settings[0].names().unwrap();
        assert_eq!(names, ["user", "Case"]);
    }
    assert_eq!(options("n = '4'").settings[0].integer(), Ok(4));
}

#[test]
fn schemas_and_watermarks_have_two_spellings() {
    for list in [
        "SCHEMA = (at TIMESTAMP NOT NULL, s STRUCT<a INT, b TEXT>), WATERMARK = at - INTERVAL '5' SECOND",
        "SCHEMA (at TIMESTAMP NOT NULL, s STRUCT<a INT, b TEXT>), WATERMARK AS (at - INTERVAL '5' SECOND)",
    ] {
        let mut options = options(list);
        let schema = options.take("schema").unwrap();
        let nullable: Vec<_> = schema.columns().unwrap().iter().map(|c| c.nullable).collect();
        assert_eq!(nullable, [false, true]);
        let watermark = options.take("watermark").unwrap();
        assert_eq!(watermark.expr().unwrap().to_string(), "at - INTERVAL '5' SECOND");
        assert_eq!(options.finish("a read", &[]), Ok(()));
    }
}

#[test]
fn errors_name_the_key_and_point_at_it() {
    let setting = options("Limit = -1").take("limit").unwrap();
    for error in [
        setting.text().unwrap_err(),
        setting.boolean().unwrap_err(),
        setting.integer().unwrap_err(),
        setting.duration().unwrap_err(),
        setting.names().unwrap_err(),
        setting.choice(&["a"]).unwrap_err(),
        setting.columns().unwrap_err(),
    ] {
        assert!(error.message.starts_with("option limit"), "{error}");
        assert_eq!(error.span.map(|span| (span.start.column, span.end.column)), Some((23, 33)));
    }
    let error = options("colour = 1, b = 2").finish("a read", &["format", "schema"]).unwrap_err();
    assert_eq!(error.message, "unknown option colour for a read; the options are format, schema");
    refused("CREATE TOPIC t WITH (a = 1, A = 2)", "given twice", "A = 2");
    refused("CREATE TOPIC t WITH (a 1)", "expected = and a value", "1");
    refused("ALTER TOPIC t SET (a = 1), RESET (A)", "given twice", "A");
}
