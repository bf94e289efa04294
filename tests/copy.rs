//! `COPY ... FROM`. The formats crate tests the spellings of values and files.

use std::io::Write;
use std::path::Path;

use freshetdb::ReadFrom;
use freshetdb::datafusion::parquet::arrow::ArrowWriter;
use futures::TryStreamExt;

use crate::support::{TestDb, cells, patiently};

fn write(directory: &Path, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = directory.join(name);
    std::fs::write(&path, content).unwrap();
    path.display().to_string()
}

fn json_lines(numbers: std::ops::Range<i64>) -> String {
    numbers
        .map(|n| format!("{{\"n\": {n}, \"note\": \"some text to fill several chunks\"}}\n"))
        .collect()
}

#[tokio::test]
async fn a_glob_loads_every_format_in_file_order() {
    let (db, directory) = (TestDb::new().await, tempfile::tempdir().unwrap());
    let directory = directory.path();
    write(directory, "a.jsonl", json_lines(0..60_000));
    write(directory, "b.CSV", "Note;N\r\nx;60000\r\n");
    write(
        directory,
        "c.jsonl.zst",
        zstd::encode_all(json_lines(60_001..60_002).as_bytes(), 1).unwrap(),
    );
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"n\tnote\n60002\ty\n").unwrap();
    write(directory, "d.tsv.gz", gzip.finish().unwrap());
    let rows =
        db.session.sql("SELECT 60003 AS N").await.unwrap().collect().await.unwrap().remove(0);
    let mut parquet = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    parquet.write(&rows).unwrap();
    write(directory, "e.parquet", parquet.into_inner().unwrap());
    db.run("CREATE TOPIC t (n BIGINT, note TEXT)").await;

    assert_eq!(db.run(&format!("COPY t FROM '{}/*'", directory.display())).await, ["60004"]);
    assert_eq!(db.run("SELECT count(*) FROM t WHERE n = _offset").await, ["60004"]);
}

#[tokio::test]
async fn a_bad_line_loads_nothing_unless_it_is_quarantined() {
    let (db, directory) = (TestDb::new().await, tempfile::tempdir().unwrap());
    let path = write(
        directory.path(),
        "events.txt",
        json_lines(0..60_000) + "{\"n\": \"many\"}\n" + &json_lines(0..1),
    );
    db.run("CREATE TOPIC t (n BIGINT)").await;

    let unknown = db.try_rows(&format!("COPY t FROM '{path}'")).await.unwrap_err().to_string();
    let bad = db
        .try_rows(&format!("COPY t FROM '{path}' WITH (FORMAT = json_each_row)"))
        .await
        .unwrap_err()
        .to_string();
    assert!(unknown.contains("FORMAT"), "{unknown}");
    assert!(bad.starts_with(&format!("{path}, line 60001: ")) && bad.contains("many"), "{bad}");
    assert_eq!(db.run("SELECT count(*) FROM t").await, ["0"]);

    assert_eq!(
        db.run(&format!(
            "COPY t FROM '{path}' WITH (FORMAT = json_each_row, ON_ERROR = QUARANTINE)"
        ))
        .await,
        ["60001"]
    );
    assert_eq!(
        db.run("SELECT Query, Row, Message LIKE '%line 60001%' FROM `.sys/rejected_rows`").await,
        ["COPY t {\"n\": \"many\"} true"]
    );
    assert!(db.notices()[0].starts_with("1 line(s) were quarantined"));
}

#[tokio::test]
async fn follow_commits_lines_as_they_arrive() {
    let db = TestDb::new().await;
    db.run("CREATE TOPIC t").await;
    let (reader, mut writer) = std::io::pipe().unwrap();
    db.session.set_stdin(Box::new(reader));
    let mut rows = db.session.subscribe("t", ReadFrom::Earliest).await.unwrap();

    let feed = async move {
        for line in ["a", "not {json"] {
            writeln!(writer, "{line}").unwrap();
            assert_eq!(cells(&[patiently(rows.try_next()).await.unwrap().unwrap()]), [[line]]);
        }
    };
    let (copied, ()) = tokio::join!(db.run("COPY t FROM STDIN WITH (FOLLOW = TRUE)"), feed);
    assert_eq!(copied, ["2"]);
}

#[tokio::test]
async fn options_that_mean_nothing_are_refused() {
    let (db, directory) = (TestDb::new().await, tempfile::tempdir().unwrap());
    let path = write(directory.path(), "a.jsonl", json_lines(0..1));
    db.run("CREATE TOPIC t (n BIGINT)").await;
    db.run("CREATE TOPIC raw").await;
    for (statement, cause) in [
        (format!("COPY t FROM '{path}' WITH (SPEED = 1)"), "unknown option speed"),
        (format!("COPY t FROM '{path}' WITH (DELIMITER = ';')"), "delimiter"),
        (format!("COPY t FROM '{path}' WITH (FOLLOW = TRUE)"), "STDIN"),
        (format!("COPY t FROM '{path}.missing'"), "a.jsonl.missing"),
        (format!("COPY raw FROM '{path}' WITH (FORMAT = parquet)"), "one message a line"),
        ("COPY t FROM STDIN".to_owned(), "no standard input"),
    ] {
        let error = db.try_rows(&statement).await.unwrap_err().to_string();
        assert!(error.to_lowercase().contains(&cause.to_lowercase()), "{statement}: {error}");
    }
}
