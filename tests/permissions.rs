//! Who may do what, and who gets to see which rows.

use freshetdb::{Database, Error, InsertAll, ReadFrom, Session};
use futures::StreamExt;

use crate::support::{TestDb, numbers, patiently, rows_of};

const SELECT: &str = "SELECT ROW";
const UPDATE: &str = "UPDATE ROW";
const ERASE: &str = "ERASE ROW";
const TABLE: &str = "CREATE TABLE";
const DESCRIBE: &str = "DESCRIBE SCHEMA";
const ALTER: &str = "ALTER SCHEMA";
const REMOVE: &str = "REMOVE SCHEMA";
/// Every right but `CONNECT`. Whoever has them all on `/` is an administrator.
const ALL: &[&str] = &[
    "CREATE",
    "DROP",
    SELECT,
    UPDATE,
    ERASE,
    "CREATE DIRECTORY",
    TABLE,
    "CREATE QUEUE",
    DESCRIBE,
    ALTER,
    REMOVE,
    "GRANT",
];
const EVERYWHERE: &str = "`/`, `.metadata/workload_manager/pools`";

const OBJECTS: &[&str] = &[
    "CREATE USER ann",
    "CREATE USER bob",
    "CREATE GROUP ops",
    "CREATE TOPIC e (n BIGINT)",
    "CREATE TOPIC o (n BIGINT)",
    "CREATE TOPIC spare (n BIGINT)",
    "CREATE TABLE t (k BIGINT PRIMARY KEY, v BIGINT)",
    "CREATE VIEW v AS SELECT n FROM e",
    "CREATE WRITE STREAM b ON t WITH (TYPE = BUFFERED)",
    "INSERT INTO t WITH (STREAM = b) VALUES (9, 9)",
    "CREATE WRITE STREAM done ON t WITH (TYPE = PENDING)",
    "FINALIZE WRITE STREAM done",
    "CREATE RESOURCE POOL p WITH (QUEUE_SIZE = 5)",
    "CREATE RESOURCE POOL CLASSIFIER c WITH (RESOURCE_POOL = 'default', MEMBER_NAME = 'bob')",
    "CREATE STREAMING QUERY q AS INSERT INTO o SELECT n FROM e",
];

/// Each kind of statement, and the rights that it needs. `@` is a temporary directory.
const STATEMENTS: &[(&str, &[&str])] = &[
    ("SELECT * FROM e", &[SELECT]),
    ("SELECT count(*) FROM t", &[SELECT]),
    ("SELECT * FROM v", &[SELECT]),
    ("SELECT 1 WHERE EXISTS (SELECT 1 FROM t)", &[SELECT]),
    ("WITH x AS (SELECT * FROM e) SELECT (SELECT max(n) FROM x)", &[SELECT]),
    ("SELECT * FROM e WITH (STREAMING = TRUE) LIMIT 0", &[SELECT]),
    ("EXPLAIN ANALYZE SELECT * FROM t", &[SELECT]),
    ("DESCRIBE t", &[DESCRIBE]),
    ("SHOW CREATE TOPIC e", &[DESCRIBE]),
    ("SHOW CREATE STREAMING QUERY q", &[DESCRIBE]),
    ("INSERT INTO e VALUES (1)", &[UPDATE]),
    ("INSERT INTO o SELECT n FROM e", &[UPDATE, SELECT]),
    ("UPSERT INTO t VALUES (1, 1)", &[UPDATE]),
    ("INSERT INTO t (k, _CHANGE_TYPE) VALUES (1, 'DELETE')", &[UPDATE, ERASE]),
    ("UPDATE t SET v = v + 1", &[UPDATE, SELECT]),
    ("DELETE FROM t WHERE v = 1", &[ERASE, SELECT]),
    (
        "MERGE INTO t USING e ON k = n WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (n, n)",
        &[UPDATE, ERASE, SELECT],
    ),
    ("TRUNCATE TABLE t", &[ERASE]),
    ("COPY e FROM '@/in.jsonl'", ALL),
    ("COPY t TO '@/out.csv'", ALL),
    ("CREATE WRITE STREAM s ON t", &[UPDATE]),
    ("INSERT INTO t WITH (STREAM = b) VALUES (2, 2)", &[UPDATE]),
    ("FLUSH WRITE STREAM b TO OFFSET 0", &[UPDATE]),
    ("FINALIZE WRITE STREAM b", &[UPDATE]),
    ("COMMIT WRITE STREAM done", &[UPDATE]),
    ("DROP WRITE STREAM done", &[UPDATE]),
    ("CREATE TOPIC new", &["CREATE QUEUE"]),
    ("CREATE TOPIC `new/one`", &["CREATE QUEUE", "CREATE DIRECTORY"]),
    ("ALTER TOPIC spare SET (partitions = 2)", &[ALTER]),
    ("ALTER TOPIC spare ADD CONSUMER c", &[ALTER]),
    ("ALTER TABLE t ADD COLUMN w INT", &[ALTER]),
    ("DROP TOPIC spare", &[REMOVE]),
    ("CREATE TABLE new (n INT)", &[TABLE]),
    ("CREATE TABLE new AS SELECT * FROM e", &[TABLE, SELECT]),
    ("CREATE TABLE new CLONE t", &[TABLE, SELECT]),
    ("CREATE VIEW new AS SELECT * FROM t", &[TABLE, SELECT]),
    ("CREATE OR REPLACE VIEW v AS SELECT 1", &[TABLE, REMOVE]),
    ("DROP VIEW v", &[REMOVE]),
    ("CREATE MATERIALIZED VIEW new AS SELECT count(*) FROM e", &[TABLE, SELECT]),
    ("CREATE OR REPLACE MATERIALIZED VIEW m AS SELECT v FROM t", &[TABLE, SELECT, REMOVE]),
    ("DROP MATERIALIZED VIEW m", &[REMOVE]),
    (
        "CREATE STREAMING QUERY new AS UPSERT INTO t SELECT n, count(*) FROM e GROUP BY n",
        &[TABLE, SELECT, UPDATE, ERASE],
    ),
    ("EXPLAIN ANALYZE STREAMING QUERY q", &[DESCRIBE]),
    ("CREATE STREAMING QUERY new AS INSERT INTO spare SELECT n FROM e", &[TABLE, SELECT, UPDATE]),
    (
        "CREATE OR REPLACE STREAMING QUERY q AS INSERT INTO o SELECT n + 1 FROM e",
        &[ALTER, SELECT, UPDATE],
    ),
    ("ALTER STREAMING QUERY q SET (RUN = FALSE)", &[ALTER]),
    ("ALTER STREAMING QUERY q SET (RESOURCE_POOL = p)", &[ALTER, SELECT]),
    (
        "ALTER STREAMING QUERY q SET (RUN = TRUE) AS INSERT INTO o SELECT n + 1 FROM e",
        &[ALTER, SELECT, UPDATE],
    ),
    ("ALTER STREAMING QUERY q SET (READ_FROM = EARLIEST, FORCE = TRUE)", &[ALTER, SELECT, UPDATE]),
    ("ALTER STREAMING QUERY q RESET", &[ALTER, SELECT, UPDATE]),
    ("ALTER STREAMING QUERY q RESET TRUNCATE OUTPUTS", &[ALTER, SELECT, UPDATE, ERASE]),
    ("WAIT FOR STREAMING QUERY q", &[DESCRIBE]),
    ("EXPLAIN STREAMING QUERY q", &[DESCRIBE]),
    ("DROP STREAMING QUERY q", &[REMOVE]),
    ("CREATE RESOURCE POOL new WITH (QUEUE_SIZE = 1)", &[TABLE]),
    ("ALTER RESOURCE POOL p SET (QUEUE_SIZE = 1)", &[ALTER]),
    ("DROP RESOURCE POOL p", &[REMOVE]),
    ("CREATE RESOURCE POOL CLASSIFIER new WITH (RESOURCE_POOL = 'p')", ALL),
    ("ALTER RESOURCE POOL CLASSIFIER c SET (RANK = 1)", ALL),
    ("DROP RESOURCE POOL CLASSIFIER c", ALL),
    ("GRANT ERASE ROW ON t TO bob", &["GRANT", ERASE]),
    ("REVOKE ERASE ROW ON t FROM bob", &["GRANT", ERASE]),
    ("REVOKE CONNECT ON `/` FROM bob", ALL),
    ("CREATE USER new", ALL),
    ("ALTER USER bob PASSWORD 'x'", ALL),
    ("DROP USER IF EXISTS nobody", ALL),
    ("CREATE GROUP new", ALL),
    ("ALTER GROUP ops ADD USER ann", ALL),
    ("DROP GROUP ops", ALL),
    ("SET datafusion.execution.batch_size = 7", ALL),
    ("SET dialect = 'yql'", &[]),
    ("SHOW TABLES", &[]),
];

async fn populated() -> (TestDb, Session) {
    let db = TestDb::new().await;
    db.run_all(OBJECTS).await;
    let ann = db.database().session_as("ann").unwrap();
    (db, ann)
}

async fn text(session: &Session, sql: &str) -> String {
    let rows = rows_of(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join("\n")
}

async fn refusal(session: &Session, sql: &str) -> String {
    rows_of(session, sql).await.expect_err(sql).to_string()
}

/// Tries each statement with no right, each right alone, all but one that it needs, and just those.
#[tokio::test]
async fn every_statement_against_every_right() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("in.jsonl"), "{\"n\":1}").unwrap();
    let mut faults = Vec::new();
    for (sql, needs) in STATEMENTS {
        let sql = sql.replace('@', directory.path().to_str().unwrap());
        let all_but = |right| ALL.iter().copied().filter(|other| other != right).collect();
        let mut sets: Vec<Vec<&str>> = vec![Vec::new()];
        sets.extend(ALL.iter().map(|right| vec![*right]).chain(needs.iter().map(all_but)));
        sets.push(needs.to_vec());

        let populated = async || {
            let (db, ann) = populated().await;
            if sql.contains("VIEW m") {
                db.run("CREATE MATERIALIZED VIEW m AS SELECT k FROM t").await;
            }
            (db, ann)
        };
        let (mut db, mut ann) = populated().await;
        db.run_all(&[
            &format!("GRANT FULL ON {EVERYWHERE} TO ann"),
            "REVOKE CONNECT ON `/` FROM ann",
        ])
        .await;
        assert!(refusal(&ann, &sql).await.contains("CONNECT"), "{sql}");
        db.run("GRANT CONNECT ON `/` TO ann").await;
        for held in sets {
            db.run(&format!("REVOKE ALL ON {EVERYWHERE} FROM ann")).await;
            if !held.is_empty() {
                db.run(&format!("GRANT {} ON {EVERYWHERE} TO ann", held.join(", "))).await;
            }
            let has =
                |right: &&str| held.contains(right) || (*right == DESCRIBE && !held.is_empty());
            let is_administrator = ALL.iter().all(|right| held.contains(right));
            let is_allowed = if *needs == ALL { is_administrator } else { needs.iter().all(has) };
            match rows_of(&ann, &sql).await {
                Ok(_) if is_allowed && needs.len() == 1 && needs[0] != DESCRIBE => {
                    (db, ann) = populated().await
                }
                Ok(_) if is_allowed => {}
                Err(Error::Denied { .. }) if !is_allowed => {}
                other => faults.push(format!("{sql} with {held:?}: {other:?}")),
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn calls_are_checked_like_statements() {
    let (db, ann) = populated().await;
    let attempts = async || {
        let through = async |stream: freshetdb::Result<freshetdb::WriteStream>, column| {
            stream?.append(numbers(column, [1]), None).await.map(drop)
        };
        [
            ann.append("e", numbers("n", [1])).await.map(drop),
            through(ann.default_stream("e"), "n").await,
            through(ann.write_stream("b").await, "k").await,
            ann.commit_write_streams(&["done"]).await.map(drop),
            ann.insert_all("e", InsertAll::default()).await.map(drop),
            ann.subscribe("e", ReadFrom::Earliest).await.map(drop),
        ]
        .map(|result| match result {
            Ok(()) => true,
            Err(Error::Denied { .. }) => false,
            Err(error) => panic!("{error}"),
        })
    };
    assert_eq!(attempts().await, [false; 6]);
    db.run("GRANT INSERT ON e, t TO ann").await;
    assert_eq!(attempts().await, [true, true, true, true, true, false]);

    // What is open already ends with the right.
    db.run("GRANT SELECT ON e TO ann").await;
    let (stream, mut rows) =
        (ann.default_stream("e").unwrap(), ann.subscribe("e", ReadFrom::Latest).await.unwrap());
    let mut select = ann
        .sql("SELECT * FROM e WITH (STREAMING = TRUE)")
        .await
        .unwrap()
        .execute_stream()
        .await
        .unwrap();
    db.run_all(&["REVOKE ALL ON e FROM ann", "INSERT INTO e VALUES (5)"]).await;
    assert!(matches!(stream.append(numbers("n", [1]), None).await, Err(Error::Denied { .. })));
    assert!(patiently(rows.next()).await.unwrap().is_err());
    assert!(patiently(select.next()).await.unwrap().is_err());
}

#[tokio::test]
async fn a_query_runs_with_the_rights_of_its_author() {
    let (mut db, ann) = populated().await;
    let status = "SELECT Status, Owner, RunsAs FROM `.sys/streaming_queries`";
    db.run_all(&["GRANT ALTER SCHEMA ON q TO ann", "GRANT INSERT ON spare TO ann"]).await;
    let edit = "ALTER STREAMING QUERY q SET (RUN = TRUE) AS INSERT INTO spare SELECT n FROM e";
    assert!(refusal(&ann, edit).await.contains("SELECT ROW on `e`"));
    text(&ann, "ALTER STREAMING QUERY q SET (CHECKPOINT_INTERVAL = 'PT1S')").await;
    db.until(status, "RUNNING root root").await;

    db.run_all(&["ALTER GROUP ops ADD USER ann", "GRANT SELECT ON e TO ops"]).await;
    text(&ann, edit).await;
    db.until(status, "RUNNING root ann").await;
    db.run_all(&["ALTER GROUP ops DROP USER ann", "INSERT INTO e VALUES (1)"]).await;
    assert_eq!(db.run(status).await, ["SUSPENDED root ann"]);
    db.reopen(Database::builder()).await;
    db.until(status, "SUSPENDED root ann").await;
    assert!(refusal(&db.session, "WAIT FOR STREAMING QUERY q").await.contains("SELECT ROW on `e`"));
    assert_eq!(db.run("SELECT count(*) FROM spare").await, ["0"]);
    db.run_all(&["GRANT SELECT ON e TO ann", "WAIT FOR STREAMING QUERY q"]).await;
    assert_eq!(db.run("SELECT * FROM spare").await, ["1"]);
}

#[tokio::test]
async fn row_contents_need_select_on_every_input() {
    let (db, ann) = populated().await;
    db.run_all(&[
        "CREATE TOPIC words (word TEXT)",
        "CREATE STREAMING QUERY halts AS INSERT INTO o SELECT CAST(word AS BIGINT) FROM words",
        "CREATE STREAMING QUERY skips WITH (ON_ERROR = QUARANTINE) AS INSERT INTO spare SELECT CAST(word AS BIGINT) FROM words",
        "INSERT INTO words VALUES ('swordfish')",
        "WAIT FOR STREAMING QUERY skips",
        "GRANT DESCRIBE SCHEMA ON halts, skips TO ann",
    ])
    .await;
    db.until("SELECT Status FROM `.sys/streaming_queries` WHERE Path = 'halts'", "SUSPENDED").await;
    let seen = async || {
        [
            text(&ann, "SELECT * FROM `.sys/streaming_queries`").await,
            text(&ann, "SELECT * FROM `.sys/rejected_rows`").await,
            refusal(&ann, "WAIT FOR STREAMING QUERY halts").await,
        ]
        .map(|text| text.contains("swordfish"))
    };
    assert_eq!(seen().await, [false; 3]);
    db.run("GRANT SELECT ON words TO ann").await;
    assert_eq!(seen().await, [true; 3]);
}

#[tokio::test]
async fn users_see_only_what_they_may_describe() {
    let (db, ann) = populated().await;
    db.run_all(&["ALTER TOPIC e ADD CONSUMER c", "GRANT INSERT ON o TO ann"]).await;
    for (column, view, expected) in [
        ("Path", "`.sys/topics`", "o"),
        ("Path", "`.sys/streaming_queries`", ""),
        ("Path", "`.sys/permissions`", "/\no"),
        ("Topic", "`.sys/topic_consumers`", ""),
        ("Name", "`.sys/resource_pools`", "default"),
        ("Name", "`.sys/resource_pool_classifiers`", ""),
        ("1", "`.sys/write_streams`", ""),
        (
            "table_name",
            "information_schema.columns WHERE table_name NOT LIKE '.sys%' AND table_schema <> 'information_schema'",
            "o",
        ),
        ("table_name", "information_schema.views WHERE table_name = 'v'", ""),
    ] {
        assert_eq!(
            text(&ann, &format!("SELECT DISTINCT {column} FROM {view} ORDER BY 1")).await,
            expected,
            "{view}"
        );
    }
    // An error does not tell what is missing from what is forbidden.
    assert_eq!(
        refusal(&ann, "SELECT * FROM t").await.replace("`t`", "`x`"),
        refusal(&ann, "SELECT * FROM x").await
    );
}

#[tokio::test]
async fn owners_pass_and_grants_end_with_their_object() {
    let (db, ann) = populated().await;
    let bob = db.database().session_as("bob").unwrap();
    db.run("GRANT CREATE TABLE ON team TO ann").await;
    for sql in [
        "CREATE TABLE `team/a` (n INT)",
        "GRANT SELECT ON `team/a` TO bob",
        "INSERT INTO `team/a` VALUES (1)",
    ] {
        text(&ann, sql).await;
    }
    assert_eq!(text(&bob, "SELECT * FROM `team/a`").await, "1");
    assert!(refusal(&bob, "GRANT SELECT ON `team/a` TO ops").await.contains("GRANT on `team/a`"));
    assert!(
        refusal(&ann, "CREATE TABLE `teams/a` (n INT)").await.contains("CREATE TABLE on `teams`")
    );
    db.run_all(&["DROP TABLE `team/a`", "CREATE TABLE `team/a` (n INT)"]).await;
    for user in [&ann, &bob] {
        assert!(refusal(user, "SELECT * FROM `team/a`").await.contains("SELECT ROW"));
    }
}

#[tokio::test]
async fn passwords_are_checked_and_survive_a_crash() {
    let (mut db, ann) = populated().await;
    text(&ann, "ALTER USER ann PASSWORD 'open sesame'").await;
    db.reopen(Database::builder()).await;
    assert_eq!(db.database().log_in("Ann", "open sesame").unwrap().user(), "ann");
    for (user, password) in
        [("ann", "open"), ("ann", ""), ("bob", ""), ("root", ""), ("nobody", "x")]
    {
        assert!(matches!(db.database().log_in(user, password), Err(Error::Login { .. })));
    }
    db.run("ALTER USER ann NOLOGIN").await;
    assert!(db.database().log_in("ann", "open sesame").is_err());
}

#[tokio::test]
async fn errors_hide_other_users_names_and_keys() {
    let (db, ann) = populated().await;
    db.run_all(&[
        "GRANT FULL ON e, o, spare TO ann",
        "GRANT INSERT ON t TO ann",
        "GRANT CREATE TABLE ON mine TO ann",
        "ALTER TOPIC e ADD CONSUMER c",
        "CREATE STREAMING QUERY secret AS DO BEGIN PRAGMA pq.Consumer = 'c'; INSERT INTO spare SELECT n FROM e END DO",
        "INSERT INTO t VALUES (9, 0)",
    ])
    .await;
    for sql in [
        "DROP TOPIC spare",
        "ALTER TOPIC e DROP CONSUMER c",
        "CREATE STREAMING QUERY `mine/q` AS INSERT INTO e SELECT n FROM spare",
        "CREATE STREAMING QUERY `mine/q` AS DO BEGIN PRAGMA pq.Consumer = 'c'; INSERT INTO o SELECT n FROM e END DO",
        "FLUSH WRITE STREAM b TO OFFSET 0",
    ] {
        let message = refusal(&ann, sql).await;
        assert!(
            message.contains("(hidden)") && !message.contains("secret") && !message.contains('9'),
            "{message}"
        );
    }
}

#[tokio::test]
async fn moving_an_important_consumer_needs_alter_and_running_needs_connect() {
    let (db, ann) = populated().await;
    db.run_all(&[
        "GRANT SELECT, INSERT, CREATE TABLE ON `/` TO ann",
        "ALTER TOPIC e ADD CONSUMER c WITH (important = TRUE)",
    ])
    .await;
    let create = "CREATE STREAMING QUERY mine AS DO BEGIN PRAGMA pq.Consumer = 'c'; INSERT INTO spare SELECT n FROM e END DO";
    assert!(refusal(&ann, create).await.contains("ALTER SCHEMA on `e`"));
    db.run("GRANT ALTER SCHEMA ON e TO ann").await;
    text(&ann, create).await;
    db.run("REVOKE CONNECT ON `/` FROM ann").await;
    assert!(refusal(&db.session, "WAIT FOR STREAMING QUERY mine").await.contains("CONNECT"));
    db.run_all(&["GRANT CONNECT ON `/` TO ann", "WAIT FOR STREAMING QUERY mine"]).await;
}

#[tokio::test]
async fn a_delete_that_goes_by_name_needs_erase_row() {
    let (db, ann) = populated().await;
    db.run_all(&[
        "INSERT INTO t VALUES (1, 1)",
        "GRANT SELECT, UPDATE ROW, CREATE TABLE ON `/` TO ann",
    ])
    .await;
    text(&ann, "SET dialect = 'yql'").await;
    let delete = "INSERT INTO t SELECT 1 AS k, 'DELETE' AS _CHANGE_TYPE";
    for sql in [delete, &format!("CREATE STREAMING QUERY d AS DO BEGIN {delete} FROM e END DO")] {
        assert!(refusal(&ann, sql).await.contains("ERASE ROW on `t`"), "{sql}");
    }
    db.run("GRANT ERASE ROW ON t TO ann").await;
    text(&ann, delete).await;
    assert_eq!(db.run("SELECT count(*) FROM t").await, ["0"]);
}

#[tokio::test]
async fn replacing_a_table_that_came_meanwhile_needs_remove_schema() {
    let (db, ann) = populated().await;
    db.run_all(&[
        "GRANT CREATE TABLE ON `/` TO ann",
        "CREATE RESOURCE POOL CLASSIFIER slow WITH (RESOURCE_POOL = 'p', MEMBER_NAME = 'ann')",
        "ALTER RESOURCE POOL p SET (CONCURRENT_QUERY_LIMIT = 1)",
        "ALTER STREAMING QUERY q SET (RESOURCE_POOL = p)",
    ])
    .await;
    let meanwhile = async {
        db.until("SELECT max(QueuedQueries) FROM `.sys/resource_pools`", "1").await;
        db.run_all(&["CREATE TABLE x AS SELECT 1 AS n", "DROP STREAMING QUERY q"]).await;
    };
    let (message, ()) =
        tokio::join!(refusal(&ann, "CREATE OR REPLACE TABLE x AS SELECT 2 AS n"), meanwhile);
    assert!(message.contains("REMOVE SCHEMA on `x`"), "{message}");
    assert_eq!(db.run("SELECT n FROM x").await, ["1"]);
}
