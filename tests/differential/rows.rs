//! Results as multisets of rows.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use freshetdb::Session;
use freshetdb::datafusion::arrow::array::{Array, AsArray, RecordBatch};
use freshetdb::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::FutureExt;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// How often each row occurs.
pub type Rows = BTreeMap<String, usize>;

/// Turns an error, a panic or a hang into its description.
pub async fn attempt<T>(work: impl Future<Output = freshetdb::Result<T>>) -> Result<T, String> {
    match tokio::time::timeout(PATIENCE, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(result)) => result.map_err(|error| error.to_string()),
        Ok(Err(panic)) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Err(format!("panic: {}", text.or(panic.downcast_ref().copied()).unwrap_or_default()))
        }
        Err(_) => Err("no answer in time".into()),
    }
}

pub async fn execute(session: &Session, sql: &str) -> Result<Vec<RecordBatch>, String> {
    attempt(async {
        match session.execute(sql).await? {
            freshetdb::Outcome::Rows(rows) => Ok(rows.collect().await?),
            _ => Ok(Vec::new()),
        }
    })
    .await
}

fn texts(columns: &[impl AsRef<dyn Array>], rows: usize) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let formatter = |column| ArrayFormatter::try_new(AsRef::as_ref(column), &options).unwrap();
    let columns: Vec<_> = columns.iter().map(formatter).collect();
    let cells =
        |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>();
    (0..rows).map(|row| cells(row).join(" | ")).collect()
}

pub fn rows_of(batches: &[RecordBatch]) -> Rows {
    let mut rows = Rows::new();
    for row in batches.iter().flat_map(|batch| texts(batch.columns(), batch.num_rows())) {
        *rows.entry(row).or_default() += 1;
    }
    rows
}

/// Applies changes, with the columns `before`, `after` and `op`, in their order.
pub fn fold(changes: &[RecordBatch]) -> Result<Rows, String> {
    let mut rows = Rows::new();
    for batch in changes {
        let [before, after] = [0, 1].map(|column| {
            let images = batch.column(column).as_struct();
            let texts = texts(images.columns(), images.len()).into_iter().enumerate();
            texts.map(|(row, text)| images.is_valid(row).then_some(text))
        });
        for ((before, after), op) in before.zip(after).zip(batch.column(2).as_string::<i32>()) {
            if !matches!(
                (op, &before, &after),
                (Some("c"), None, Some(_))
                    | (Some("u"), Some(_), Some(_))
                    | (Some("d"), Some(_), None)
            ) {
                return Err(format!("a change is malformed\n{op:?} from {before:?} to {after:?}"));
            }
            if let Some(before) = before {
                match rows.remove(&before) {
                    None => return Err(format!("a change removes an absent row\n{before}")),
                    Some(count) => rows.extend((count > 1).then(|| (before, count - 1))),
                }
            }
            after.into_iter().for_each(|after| *rows.entry(after).or_default() += 1);
        }
    }
    Ok(rows)
}

/// A line for each of the first few rows that `rows` has more often than `other`.
pub fn surplus(label: &str, rows: &Rows, other: &Rows) -> String {
    let line = |(row, &count): (&String, &usize)| {
        let more = count.saturating_sub(other.get(row).copied().unwrap_or(0));
        (more > 0).then(|| format!("\n{label} {more} of: {row}"))
    };
    rows.iter().filter_map(line).take(5).collect()
}
