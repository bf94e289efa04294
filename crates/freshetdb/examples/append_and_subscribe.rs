//! Appends Arrow batches, subscribes to a query's output, and resumes the subscription.

use std::sync::Arc;

use freshetdb::datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use freshetdb::datafusion::arrow::util::pretty::print_batches;
use freshetdb::{Database, ReadFrom, Result};
use futures::TryStreamExt;

fn readings(sensors: &[&str], celsius: &[f64]) -> Result<RecordBatch> {
    let sensors: ArrayRef = Arc::new(StringArray::from(sensors.to_vec()));
    let celsius: ArrayRef = Arc::new(Float64Array::from(celsius.to_vec()));
    Ok(RecordBatch::try_from_iter([("sensor", sensors), ("celsius", celsius)])?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let db = Database::open("memory://").await?;
    let session = db.session();
    session.sql("CREATE TOPIC readings (sensor TEXT NOT NULL, celsius DOUBLE)").await?;
    session.sql("CREATE TOPIC alerts (sensor TEXT, celsius DOUBLE)").await?;
    let hot = "INSERT INTO alerts SELECT * FROM readings WHERE celsius > 90";
    session.sql(&format!("CREATE STREAMING QUERY hot AS {hot}")).await?;

    let mut alerts = session.subscribe("alerts", ReadFrom::Latest).await?;
    let appended =
        session.append("readings", readings(&["boiler", "hall"], &[97.5, 19.0])?).await?;
    println!("appended at {:?}", appended.offsets);
    print_batches(alerts.try_next().await?.as_slice())?;

    // A program would store these offsets with what it made of the rows.
    let resume_at = alerts.offsets().to_vec();
    drop(alerts);
    session.append("readings", readings(&["kiln"], &[640.0])?).await?;
    let mut alerts = session.subscribe("alerts", ReadFrom::Offsets(resume_at)).await?;
    print_batches(alerts.try_next().await?.as_slice())?;
    db.close().await
}
