//! Result rows on stdout.

mod delimited;
mod json;
mod table;

use std::fmt;
use std::io::{BufWriter, Write, stdout};
use std::time::Duration;

use clap::ValueEnum;
use freshetdb::datafusion::arrow::array::RecordBatch;
use freshetdb::datafusion::arrow::datatypes::SchemaRef;
use freshetdb::datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use self::json::Json;
use self::table::Table;
use crate::error::Error;
use freshetdb_formats::DelimitedEncoder;

/// The most rows that are turned into text at once, and so still written after an interruption.
const SLICE_ROWS: usize = 1024;

/// How long an interrupted result may take to end neatly, as its reader may have stalled.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Tsv,
    Json,
    Ndjson,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

/// Writes one result in one format.
trait Layout: Send {
    /// Called once, before any rows.
    fn begin(&mut self, out: &mut dyn Write) -> Result<(), Error>;
    fn rows(&mut self, batch: &RecordBatch, out: &mut dyn Write) -> Result<(), Error>;
    /// Not called if the query fails, so that part of a result does not pass for the whole.
    fn end(&mut self, out: &mut dyn Write) -> Result<(), Error>;
}

enum Message {
    Rows(RecordBatch),
    End,
}

/// Writes on a thread of its own, so that a full pipe holds the query back but not a signal.
pub struct Printer {
    sender: Option<mpsc::Sender<Message>>,
    writer: JoinHandle<Result<(), Error>>,
}

impl Printer {
    pub fn start(format: Format, schema: SchemaRef, is_endless: bool) -> Self {
        let layout: Box<dyn Layout> = match format {
            Format::Table => Box::new(Table::new(&schema, is_endless)),
            Format::Csv => Box::new(DelimitedEncoder::new(schema, b',')),
            Format::Tsv => Box::new(DelimitedEncoder::new(schema, b'\t')),
            Format::Json => Box::new(Json::array()),
            Format::Ndjson => Box::new(Json::lines()),
        };
        let (sender, receiver) = mpsc::channel(1);
        let writer = tokio::task::spawn_blocking(move || write(layout, receiver, is_endless));
        Self { sender: Some(sender), writer }
    }

    /// Prints all of `rows`, and counts them.
    pub async fn print_all(&mut self, rows: SendableRecordBatchStream) -> Result<usize, Error> {
        let count = self.send_all(rows).await;
        self.sender = None;
        (&mut self.writer).await??;
        count
    }

    /// Ends the result after the rows that have been sent. For when `print_all` was dropped.
    pub async fn cut_short(mut self) {
        let ending = async {
            self.send(Message::End).await;
            (&mut self.writer).await
        };
        let _ = tokio::time::timeout(GRACE, ending).await;
    }

    async fn send_all(&self, mut rows: SendableRecordBatchStream) -> Result<usize, Error> {
        let mut count = 0;
        while let Some(batch) = rows.next().await.transpose()? {
            for offset in (0..batch.num_rows()).step_by(SLICE_ROWS) {
                let slice = batch.slice(offset, SLICE_ROWS.min(batch.num_rows() - offset));
                if !self.send(Message::Rows(slice)).await {
                    return Ok(count);
                }
            }
            count += batch.num_rows();
        }
        self.send(Message::End).await;
        Ok(count)
    }

    /// False if the writer has stopped; joining it tells why.
    async fn send(&self, message: Message) -> bool {
        match &self.sender {
            Some(sender) => sender.send(message).await.is_ok(),
            None => false,
        }
    }
}

fn write(
    mut layout: Box<dyn Layout>,
    mut receiver: mpsc::Receiver<Message>,
    is_endless: bool,
) -> Result<(), Error> {
    let mut out = BufWriter::with_capacity(64 << 10, stdout());
    // A finite query that fails at once prints nothing. An endless one shows that it has started.
    let mut first = None;
    if !is_endless {
        let Some(message) = receiver.blocking_recv() else { return Ok(()) };
        first = Some(message);
    }
    layout.begin(&mut out)?;
    loop {
        out.flush()?;
        match first.take().or_else(|| receiver.blocking_recv()) {
            Some(Message::Rows(batch)) => layout.rows(&batch, &mut out)?,
            Some(Message::End) => {
                layout.end(&mut out)?;
                return Ok(out.flush()?);
            }
            None => return Ok(()),
        }
    }
}
