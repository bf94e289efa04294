//! Runs the sqllogictest files in `sql/tests/`, whose README describes the extra statements.

mod stream_case;

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use freshetdb::{Database, Error};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::TestDb;

const CHANGING_VERBS: &str = "ALTER COMMIT CREATE DELETE DROP FINALIZE FLUSH GRANT INSERT MERGE REVOKE SET TRUNCATE UPDATE UPSERT";

struct Connection {
    db: TestDb,
    /// Whether the database is restarted after each statement that changes it.
    restarts: bool,
    /// The statements that have changed the database.
    history: Vec<String>,
}

impl Connection {
    /// Alternates between a clean close and a crash, and between worker counts.
    async fn restart(&mut self) {
        if self.history.len().is_multiple_of(3) {
            self.db.close().await;
        }
        self.db.reopen(Database::builder().with_workers(1 + self.history.len() % 2 * 2)).await;
        for setting in self.history.iter().filter(|sql| sql.starts_with("SET ")) {
            self.db.run(setting).await;
        }
    }

    async fn rows(&mut self, sql: &str) -> Result<Option<Vec<Vec<String>>>, Error> {
        if let Some(seconds) = sql.strip_prefix("ADVANCE SECONDS ") {
            self.db.clock.advance(Duration::from_secs(seconds.parse().unwrap()));
            return Ok(None);
        }
        if sql == "NOTICES" {
            return Ok(Some(self.db.notices().into_iter().map(|notice| vec![notice]).collect()));
        }
        if let Some(select) = sql.strip_prefix("STREAM") {
            let rows = self.db.try_rows(select).await?;
            if !self.restarts {
                Box::pin(stream_case::check(&self.db, &self.history, select)).await?;
            }
            return Ok(Some(rows));
        }
        if let Some(select) = sql.strip_prefix("MATERIALIZE") {
            let at_rest =
                select.trim_end_matches(" EMIT FINAL").replace(" WITH (STREAMING = TRUE)", "");
            let mut rows = self.db.try_rows(&at_rest).await?;
            rows.sort();
            if !self.restarts {
                Box::pin(stream_case::check_view(&rows, &self.history, select)).await?;
            }
            return Ok(Some(rows));
        }
        let rows = self.db.try_rows(sql).await?;
        let verb = sql.split_whitespace().next().unwrap_or_default();
        if !CHANGING_VERBS.split(' ').any(|changing| changing == verb) {
            return Ok(Some(rows));
        }
        self.history.push(sql.to_owned());
        if self.restarts {
            self.restart().await;
        }
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let rows = self.rows(sql).await?;
        Ok(rows.map_or(DBOutput::StatementComplete(0), |rows| DBOutput::Rows {
            types: Vec::new(),
            rows,
        }))
    }

    async fn shutdown(&mut self) {}
}

async fn run_file(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../sql/{name}.slt"));
    let mut failures = Vec::new();
    for restarts in [false, true] {
        let mut runner = Runner::new(|| async move {
            Ok(Connection { db: TestDb::new().await, restarts, history: Vec::new() })
        });
        for record in sqllogictest::parse_file(&path).unwrap() {
            failures.extend(
                runner.run_async(record).await.err().map(|error| error.display(false).to_string()),
            );
        }
        assert!(failures.is_empty(), "with restarts = {restarts}:\n{}", failures.join("\n"));
    }
}

/// `FRESHET_YDB_FILE` narrows it to the files that have that in their name.
#[tokio::test]
async fn ydb_examples() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../sql/ydb")).unwrap();
    let names = files
        .filter_map(|file| Some(file.ok()?.file_name().to_str()?.strip_suffix(".slt")?.to_owned()));
    let wanted = std::env::var("FRESHET_YDB_FILE").unwrap_or_default();
    for name in names.filter(|name| name.contains(&wanted)) {
        run_file(&format!("ydb/{name}")).await;
    }
}

macro_rules! sql_files {
    ($($name:ident),*) => {
        $(
            #[tokio::test]
            async fn $name() {
                run_file(concat!("tests/", stringify!($name))).await;
            }
        )*

        #[test]
        fn every_file_is_run() {
            let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../sql/tests")).unwrap();
            for path in files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|extension| extension == "slt")) {
                assert!([$(stringify!($name)),*].contains(&path.file_stem().unwrap().to_str().unwrap()), "{path:?} is not listed");
            }
        }
    };
}

sql_files!(
    aggregates,
    as_of,
    bad_rows,
    chains,
    changelogs,
    changing_aggregates,
    expiry,
    materialized_views,
    over,
    sessions,
    stream_joins,
    top,
    clock,
    columns,
    cumulate,
    dml,
    expressions,
    identifiers,
    intervals,
    json,
    lifecycle,
    message_formats,
    lookups,
    merge,
    nexmark,
    overflow,
    patterns,
    refusals,
    sessions_at_rest,
    stateless,
    subqueries,
    table_outputs,
    tables,
    topics,
    values,
    views,
    watermarks,
    weaknesses,
    windows,
    write_streams,
    zones
);
