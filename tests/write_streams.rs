//! Write streams and `insert_all` through the Rust API.

use std::sync::Arc;
use std::time::Duration;

use freshetdb::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use freshetdb::runtime::{Storage, StoreOptions};
use freshetdb::{Database, INSERT_ID_WINDOW, InsertAll, JsonRow, Result, WriteCode};
use futures::future::{join_all, try_join_all};

use crate::support::{TestDb, numbers, patiently};

fn code<T>(outcome: Result<T>) -> Option<WriteCode> {
    outcome.err()?.code()
}

fn bad_rows<T: std::fmt::Debug>(outcome: Result<T>) -> Vec<usize> {
    let error = outcome.unwrap_err();
    assert_eq!(error.code(), Some(WriteCode::FieldsError), "{error}");
    error.row_errors().iter().map(|row| row.index).collect()
}

fn request(rows: &[(&str, &str)]) -> InsertAll {
    let row = |(id, json): &(&str, &str)| JsonRow {
        insert_id: Some((*id).to_owned()),
        json: (*json).to_owned(),
    };
    InsertAll { rows: rows.iter().map(row).collect(), ..InsertAll::default() }
}

#[tokio::test]
async fn pipelined_appends_keep_their_order_and_stop_at_a_refusal() {
    for target in ["TOPIC t (n BIGINT)", "TABLE t (n BIGINT)"] {
        let db = TestDb::new().await;
        db.run(&format!("CREATE {target}")).await;
        db.run("CREATE WRITE STREAM s ON t").await;
        let (stream, mut sent) = (db.session.write_stream("s").await.unwrap(), Vec::new());
        for (rows, offset) in
            [(0..1, Some(0)), (1..3, None), (3..4, Some(3)), (3..5, Some(3)), (5..6, Some(5))]
        {
            sent.push(stream.send(numbers("n", rows), offset).await.unwrap());
        }
        let outcomes = join_all(sent)
            .await
            .into_iter()
            .map(|outcome| outcome.map(|ack| ack.offset).map_err(|error| error.code()));
        let refused = [WriteCode::OffsetAlreadyExists, WriteCode::OffsetOutOfRange]
            .map(|code| Err(Some(code)));
        assert_eq!(
            outcomes.collect::<Vec<_>>(),
            [&[Ok(Some(0)), Ok(Some(1)), Ok(Some(3))][..], &refused].concat()
        );
        assert_eq!(db.run("SELECT n FROM t").await, ["0", "1", "2", "3"]);
    }
}

#[tokio::test]
async fn opening_a_stream_fences_its_last_writer() {
    let mut db = TestDb::new().await;
    db.run("CREATE TABLE t (n BIGINT)").await;
    db.run("CREATE WRITE STREAM s ON t WITH (TYPE = BUFFERED)").await;
    let old = db.session.write_stream("s").await.unwrap();
    let unawaited = old.send(numbers("n", 0..5), Some(0)).await.unwrap();
    let new = db.session.write_stream("S").await.unwrap();
    assert_eq!((new.end_offset(), unawaited.await.unwrap().offset), (5, Some(0)));
    assert_eq!(code(old.append(numbers("n", 5..6), Some(5)).await), Some(WriteCode::Aborted));
    assert_eq!(code(old.flush(0).await), Some(WriteCode::Aborted));
    assert_eq!(code(old.finalize().await), Some(WriteCode::Aborted));
    new.flush(1).await.unwrap();

    db.reopen(Database::builder()).await;
    let stream = db.session.write_stream("s").await.unwrap();
    assert_eq!(stream.end_offset(), 5);
    stream.flush(3).await.unwrap();
    assert_eq!(db.run("SELECT n FROM t").await, ["0", "1", "2", "3"]);

    db.run("DROP TABLE t").await;
    assert_eq!(
        code(stream.append(numbers("n", 5..6), None).await),
        Some(WriteCode::StreamNotFound)
    );
    assert_eq!(code(db.session.default_stream("t")), Some(WriteCode::TableNotFound));
}

#[tokio::test]
async fn every_bad_row_is_named_and_none_is_stored() {
    let db = TestDb::new().await;
    db.run("CREATE TABLE t (n TINYINT PRIMARY KEY, note TEXT NOT NULL DEFAULT 'none')").await;
    let stream = db.session.default_stream("t").unwrap();
    let n: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), Some(999), Some(2), None, Some(3)]));
    let note: ArrayRef =
        Arc::new(StringArray::from(vec![Some("a"), Some("b"), None, Some("d"), Some("e")]));
    let rows = RecordBatch::try_from_iter([("NOTE", note.clone()), ("n", n)]).unwrap();
    assert_eq!(bad_rows(stream.append(rows, None).await), [1, 2, 3]);

    stream.append(numbers("n", [1, 3]), None).await.unwrap();
    assert_eq!(bad_rows(stream.append(numbers("n", [0, 1, 2, 3, 2]), None).await), [1, 3, 4]);
    let extra = RecordBatch::try_from_iter([("colour", note)]).unwrap();
    assert_eq!(code(stream.append(extra, None).await), Some(WriteCode::SchemaMismatchExtraFields));
    assert_eq!(
        code(stream.append(numbers("n", [9]), Some(0)).await),
        Some(WriteCode::InvalidArgument)
    );
    assert_eq!(code(stream.finalize().await), Some(WriteCode::InvalidStreamType));
    db.session.append("t", numbers("n", [2])).await.unwrap();
    assert_eq!(db.run("SELECT * FROM t ORDER BY n").await, ["1 none", "2 none", "3 none"]);
}

#[tokio::test]
async fn json_rows_are_refused_together_or_skipped() {
    let db = TestDb::new().await;
    db.run("CREATE TABLE t (n INT PRIMARY KEY, at TIMESTAMP, note TEXT DEFAULT 'none')").await;
    let rows = request(&[
        ("a", r#"{"n": 1, "at": 1704067200.5}"#),
        ("b", r#"{"n": "two"}"#),
        ("c", r#"{"n": 3, "note": null, "colour": "red"}"#),
        ("d", r#"{"note": "no key"}"#),
        ("e", r#"{"n": 1}"#),
        ("", "not JSON"),
    ]);
    assert_eq!(bad_rows(db.session.insert_all("t", rows.clone()).await), [1, 2, 3, 5]);
    assert_eq!(db.run("SELECT count(*) FROM t").await, ["0"]);

    let lenient = InsertAll { skip_invalid_rows: true, ignore_unknown_values: true, ..rows };
    let inserted = db.session.insert_all("t", lenient).await.unwrap();
    assert_eq!(
        (inserted.rows, inserted.errors.iter().map(|row| row.index).collect()),
        (2, vec![1, 3, 4, 5])
    );
    let mended = request(&[
        ("b", r#"{"n": 2}"#),
        ("f", r#"{"n": 3, "_CHANGE_TYPE": "UPSERT", "note": null}"#),
    ]);
    assert_eq!(db.session.insert_all("t", mended).await.unwrap().rows, 2);
    assert_eq!(
        db.run("SELECT * FROM t ORDER BY n").await,
        ["1 2024-01-01T00:00:00.500 none", "2 NULL none", "3 NULL NULL"]
    );

    db.run("CREATE TOPIC bytes").await;
    assert_eq!(
        bad_rows(db.session.insert_all("bytes", request(&[("a", "{}"), ("b", "{")])).await),
        [1]
    );
    db.session.insert_all("bytes", request(&[("a", r#"{"any": 1}"#)])).await.unwrap();
    assert_eq!(db.run("SELECT * FROM bytes").await, [r#"{"any": 1}"#]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_insert_id_is_stored_once_within_its_window() {
    let mut db = TestDb::new().await;
    db.run("CREATE TABLE t (n INT)").await;
    db.run("CREATE TOPIC other (n INT)").await;
    let rows = request(&[("a", r#"{"n": 1}"#), ("a", r#"{"n": 2}"#), ("b", r#"{"n": 3}"#)]);
    let racing = (0..16).map(|_| (db.session.clone(), rows.clone()));
    let racing = racing.map(|(session, rows)| {
        tokio::spawn(async move { session.insert_all("t", rows).await.unwrap().rows })
    });
    assert_eq!(try_join_all(racing).await.unwrap().iter().sum::<u64>(), 2);
    assert_eq!(db.session.insert_all("other", rows.clone()).await.unwrap().duplicates, [1]);

    db.clock.advance(INSERT_ID_WINDOW - Duration::from_nanos(1));
    db.reopen(Database::builder()).await;
    assert_eq!(db.session.insert_all("t", rows.clone()).await.unwrap().duplicates, [0, 1, 2]);
    assert_eq!(db.run("SELECT n FROM t").await, ["1", "3"]);
    for pause in [Duration::from_nanos(1), 2 * INSERT_ID_WINDOW] {
        db.clock.advance(pause);
        assert_eq!(db.session.insert_all("t", rows.clone()).await.unwrap().duplicates, [1]);
        assert_eq!(db.session.insert_all("t", rows.clone()).await.unwrap().rows, 0);
    }
}

#[tokio::test]
async fn a_pending_stream_outgrows_the_memory_for_rows_and_survives_a_crash() {
    let options = StoreOptions {
        flush_bytes: 64 << 10,
        max_tail_bytes: 256 << 10,
        ..StoreOptions::default()
    };
    let builder =
        || Database::builder().with_memory_limit(1 << 20).with_store_options(options.clone());
    let mut db = TestDb::open(Storage::memory(), builder()).await;
    db.run_all(&["CREATE TABLE t (n BIGINT)", "CREATE WRITE STREAM s ON t WITH (TYPE = PENDING)"])
        .await;
    let stream = db.session.write_stream("s").await.unwrap();
    for first in (0..400_000).step_by(4000) {
        patiently(stream.append(numbers("n", first..first + 4000), None)).await.unwrap();
    }
    db.reopen(builder()).await;
    assert_eq!(db.run("SELECT count(*) FROM t").await, ["0"]);
    db.run_all(&["FINALIZE WRITE STREAM s", "COMMIT WRITE STREAM s"]).await;
    assert_eq!(db.run("SELECT count(*), sum(n) FROM t").await, ["400000 79999800000"]);
}
