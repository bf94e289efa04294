//! `COPY ... FROM`: one thread reads, the workers decode, and the rows are staged in file order.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use freshetdb_dataflow::{Reason, Rejection};
use freshetdb_formats::{FileChunk, FileFormat, FileOptions, FileReader, Loaded, expand_paths};
use freshetdb_sql::{CopySource, Name, Options};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use super::{Append, Changes, Destination, Given, Layout, Staging, StreamWrite};
use crate::engine::Engine;
use crate::sys::rejected;
use crate::{Error, ProgressUnit, Result, Session, Span};

const FORMATS: &str = "json_each_row, csv, tsv, parquet or raw";

/// Something to open on the reading thread.
enum Input {
    File(PathBuf, FileOptions),
    Stdin(Box<dyn std::io::Read + Send>, FileOptions),
}

/// A chunk with the name of its input, and the bytes read up to its end.
type Numbered<T> = (Arc<str>, u64, T);

/// Runs a `COPY`, and returns the number of rows loaded.
pub(crate) async fn copy(
    session: &Session,
    target: &Name,
    source: CopySource,
    mut options: Options,
) -> Result<u64> {
    let engine = &session.engine;
    let destination = Destination::named(engine, target)?;
    let layout = destination.layout(engine)?;
    let mut stream = StreamWrite::take(engine, &destination, &mut options)?;
    let mut load = Load::new(engine, &destination, &layout, stream).await?;
    drop(destination);
    let quarantine = options
        .take("on_error")
        .map(|policy| policy.choice(&["fail", "quarantine"]))
        .transpose()?
        == Some(1);
    let follow = match options.take("follow") {
        Some(follow) if follow.boolean()? && !matches!(source, CopySource::Stdin) => {
            return Err(Error::sql(
                "FOLLOW is supported only for COPY ... FROM STDIN",
                follow.span,
            ));
        }
        follow => follow.map_or(Ok(false), |follow| follow.boolean())?,
    };
    let (inputs, total) = inputs(session, layout.raw, target, source, options)?;
    let columns: Vec<_> = layout.visible().collect();
    let mut chunks =
        read_in_background(inputs, Arc::new(layout.columns.project(&columns)?), follow)?;
    let decode = |(name, bytes, chunk): Numbered<FileChunk>| {
        engine.compute(move || Ok((name, bytes, chunk.decode()?)))
    };
    let chunks = futures::stream::poll_fn(move |context| chunks.poll_recv(context));
    let mut decoded =
        chunks.map_ok(decode).try_buffered(2 * engine.environment.scheduler.workers()).boxed();

    let (mut rows, mut quarantined) = (0, 0);
    while let Some((name, bytes, loaded)) = decoded.try_next().await? {
        if let Some(bad) = loaded.rejected.first().filter(|_| !quarantine) {
            let outcome = if follow {
                format!("{rows} earlier rows stay committed")
            } else {
                "nothing was loaded".to_owned()
            };
            let cause = format!(
                "{}; {outcome}. WITH (ON_ERROR = QUARANTINE) loads past bad lines",
                bad.cause
            );
            return Err(Error::BadRow { place: format!("{name}, line {}", bad.line), cause });
        }
        rows += loaded.batch.num_rows() as u64;
        quarantined += loaded.rejected.len();
        load = load.add(engine, &columns, &name, loaded).await?;
        if follow {
            if let Some(StreamWrite { offset: Some(offset), .. }) = &mut stream {
                *offset += load.rows.rows;
            }
            load.commit(engine).await?;
            load = Load::new(engine, &Destination::with_id(engine, layout.id)?, &layout, stream)
                .await?;
        }
        session.reporter.progress(bytes, total, ProgressUnit::Bytes);
    }
    load.commit(engine).await?;
    if quarantined > 0 {
        session
            .reporter
            .notice(format!("{quarantined} line(s) were quarantined; see `.sys/rejected_rows`"));
    }
    Ok(rows)
}

pub(crate) fn take_format(options: &mut Options) -> Result<Option<FileFormat>> {
    let format = |name: freshetdb_sql::Setting| {
        FileFormat::from_name(&name.text()?)
            .ok_or_else(|| Error::sql(format!("option format must be {FORMATS}"), name.span))
    };
    options.take("format").map(format).transpose()
}

pub(crate) fn unclear_format(what: &dyn std::fmt::Display, span: Span) -> Error {
    Error::sql(
        format!(
            "the format of {what} is not clear from its name; add WITH (FORMAT = ...), with {FORMATS}"
        ),
        span,
    )
}

/// What to read, and its size if that is known.
fn inputs(
    session: &Session,
    is_raw: bool,
    target: &Name,
    source: CopySource,
    mut options: Options,
) -> Result<(Vec<Input>, Option<u64>)> {
    let format = take_format(&mut options)?;
    let file_options = |extension: Option<FileFormat>, what: &dyn std::fmt::Display| {
        let format = match (is_raw, format, extension) {
            (
                true,
                None | Some(FileFormat::Raw | FileFormat::JsonLines),
                None
                | Some(FileFormat::JsonLines | FileFormat::Csv | FileFormat::Tsv | FileFormat::Raw),
            )
            | (true, Some(FileFormat::Raw), _) => FileFormat::Raw,
            (true, ..) => {
                return Err(Error::sql(
                    format!(
                        "raw topic `{target}` takes one message a line; load other formats into a typed topic"
                    ),
                    target.span,
                ));
            }
            (false, Some(format), _) | (false, None, Some(format)) => format,
            (false, None, None) => return Err(unclear_format(what, target.span)),
        };
        let (mut file_options, mut unknown) = (FileOptions::new(format), options.clone());
        for setting in
            options.iter().filter(|setting| FileOptions::KEYS.contains(&setting.key.as_str()))
        {
            file_options
                .set(&setting.key, &setting.text()?)
                .map_err(|error| Error::sql(error.to_string(), setting.span))?;
            unknown.take(&setting.key);
        }
        unknown.finish(
            "COPY",
            &[&["format", "on_error", "follow"][..], &StreamWrite::KEYS, FileOptions::KEYS]
                .concat(),
        )?;
        Ok(file_options)
    };
    match source {
        CopySource::Stdin => {
            let options = file_options(Some(FileFormat::JsonLines), &"stdin")?;
            let unavailable = "there is no standard input to copy from: it holds the SQL, or an earlier COPY has read it";
            let stdin =
                session.stdin.lock().take().ok_or_else(|| Error::sql(unavailable, target.span))?;
            Ok((vec![Input::Stdin(stdin, options)], None))
        }
        CopySource::Path(pattern) => {
            let paths = expand_paths(&pattern)?;
            let total = paths.iter().map(|path| path.metadata().ok().map(|file| file.len())).sum();
            let input = |path: PathBuf| {
                file_options(FileFormat::from_path(&path), &path.display())
                    .map(|options| Input::File(path, options))
            };
            Ok((paths.into_iter().map(input).collect::<Result<_>>()?, total))
        }
    }
}

/// Reads on a thread of its own, because a read from a pipe cannot be cancelled.
fn read_in_background(
    inputs: Vec<Input>,
    schema: SchemaRef,
    follow: bool,
) -> Result<mpsc::Receiver<Result<Numbered<FileChunk>>>> {
    let (sender, receiver) = mpsc::channel(2);
    let read_all = move |sender: &mpsc::Sender<_>| -> Result<()> {
        let mut earlier = 0;
        for input in inputs {
            let (name, mut reader): (Arc<str>, _) = match input {
                Input::File(path, options) => (
                    path.display().to_string().into(),
                    FileReader::open(&path, Arc::clone(&schema), &options)?,
                ),
                Input::Stdin(stdin, options) => (
                    "stdin".into(),
                    FileReader::from_reader("stdin", stdin, Arc::clone(&schema), &options, follow)?,
                ),
            };
            while let Some(chunk) = reader.next_chunk()? {
                if sender
                    .blocking_send(Ok((Arc::clone(&name), earlier + reader.bytes_read(), chunk)))
                    .is_err()
                {
                    return Ok(());
                }
            }
            earlier += reader.bytes_read();
        }
        Ok(())
    };
    let thread = std::thread::Builder::new().name("freshet-copy".into()).spawn(move || {
        // A panic must not look like the end of the input, which would commit a part of it.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read_all(&sender)));
        if let Err(error) =
            outcome.unwrap_or_else(|_| Err(Error::Runtime("the file reader panicked".into())))
        {
            let _ = sender.blocking_send(Err(error));
        }
    });
    thread.map_err(|error| Error::Runtime(format!("cannot start a thread: {error}")))?;
    Ok(receiver)
}

/// The rows of one commit, and the lines that it sets aside.
struct Load {
    rows: Append,
    quarantined: Option<Staging>,
}

impl Load {
    async fn new(
        engine: &Engine,
        destination: &Destination,
        layout: &Arc<Layout>,
        stream: Option<StreamWrite>,
    ) -> Result<Self> {
        Ok(Self {
            rows: Append::begin(engine, destination, Arc::clone(layout), stream).await?,
            quarantined: None,
        })
    }

    async fn add(
        mut self,
        engine: &Engine,
        columns: &[usize],
        name: &str,
        loaded: Loaded,
    ) -> Result<Self> {
        self.rows = self
            .rows
            .write(engine, Given { absent: &loaded.absent, ..Given::new(&loaded.batch, columns) })
            .await?;
        if !loaded.rejected.is_empty() {
            let lines = loaded.rejected.into_iter().map(|bad| Rejection {
                reason: Reason::Quarantined,
                message: format!("{name}, line {}: {}", bad.line, bad.cause),
                row: bad.text,
                position: None,
            });
            let batch = rejected::batch(
                &format!("COPY {}", self.rows.layout.name),
                &lines.collect::<Vec<_>>(),
                engine.clock.now(),
            )?;
            let staging = match self.quarantined {
                Some(staging) => staging,
                None => {
                    Staging::new(engine, &Destination::Topic(rejected::copy_topic(engine).await?))
                        .await?
                }
            };
            self.quarantined = Some(staging.write(engine, vec![batch.into()]).await?);
        }
        Ok(self)
    }

    async fn commit(self, engine: &Engine) -> Result<()> {
        let mut changes = self.rows.finish(engine, Changes::default()).await?;
        if let Some(quarantined) = self.quarantined {
            changes = quarantined.finish(engine, changes).await?;
        }
        changes.submit(engine).await.await?;
        Ok(())
    }
}
