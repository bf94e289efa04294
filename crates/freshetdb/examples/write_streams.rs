//! Exactly-once ingestion through write streams, and JSON rows with `insertId`s.

use std::ops::Range;
use std::sync::Arc;

use freshetdb::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use freshetdb::{Database, InsertAll, JsonRow, WriteCode};
use futures::future::try_join_all;

fn orders(ids: Range<i64>) -> freshetdb::Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([(
        "id",
        Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef,
    )])?)
}

#[tokio::main]
async fn main() -> freshetdb::Result<()> {
    let db = Database::open("memory://").await?;
    let session = db.session();
    session.sql("CREATE TABLE orders (id BIGINT PRIMARY KEY, item TEXT DEFAULT 'tea')").await?;
    session.default_stream("orders")?.append(orders(-1..0)?, None).await?;

    // Pipelined appends, each at its offset.
    session.sql("CREATE WRITE STREAM feed ON orders").await?;
    let feed = session.write_stream("feed").await?;
    let mut sent = Vec::new();
    for first in [0, 10, 20] {
        sent.push(feed.send(orders(first..first + 10)?, Some(first as u64)).await?);
    }
    try_join_all(sent).await?;

    // A writer that takes over learns where to go on, and cannot store a batch twice.
    let feed = session.write_stream("feed").await?;
    assert_eq!(feed.end_offset(), 30);
    let retry = feed.append(orders(20..30)?, Some(20)).await;
    assert_eq!(retry.err().and_then(|error| error.code()), Some(WriteCode::OffsetAlreadyExists));

    session.sql("CREATE WRITE STREAM ahead ON orders WITH (TYPE = BUFFERED)").await?;
    let ahead = session.write_stream("ahead").await?;
    ahead.append(orders(100..110)?, Some(0)).await?;
    ahead.flush(4).await?;

    session.sql("CREATE WRITE STREAM load ON orders WITH (TYPE = PENDING)").await?;
    let load = session.write_stream("load").await?;
    load.append(orders(1000..2000)?, Some(0)).await?;
    load.finalize().await?;
    session.commit_write_streams(&["load"]).await?;

    let row =
        JsonRow { insert_id: Some("a".into()), json: r#"{"id": 5000, "item": "jam"}"#.into() };
    let request = InsertAll { rows: vec![row], ..InsertAll::default() };
    session.insert_all("orders", request.clone()).await?;
    assert_eq!(session.insert_all("orders", request).await?.duplicates, [0]);

    session.sql("SELECT item, count(*) FROM orders GROUP BY item").await?.show().await?;
    session.sql("SELECT * FROM `.sys/write_streams`").await?.show().await?;
    db.close().await
}
