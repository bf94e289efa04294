//! Making stored rows ready for a commit, without blocking the calling task.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use freshetdb_sql::{Name, ObjectKind};
use freshetdb_store::{
    Action, Commit, PendingCommit, Rows, Table, TableId, TableWriter, Topic, TopicWriter,
};

use super::{Layout, change_columns};
use crate::catalog::{self, Object};
use crate::engine::Engine;
use crate::{Error, Result};

/// A writer given less than this in all does no I/O, so it needs no thread of its own.
const INLINE_BYTES: u64 = 128 << 10;

/// Something that takes rows.
#[derive(Clone)]
pub(crate) enum Destination {
    Topic(Arc<Topic>),
    Table(Arc<Table>),
}

impl Destination {
    /// The topic or table of this name, even if it is sealed.
    pub(crate) fn named(engine: &Arc<Engine>, name: &Name) -> Result<Self> {
        match catalog::lookup(engine, &name.text)? {
            Some(Object::Topic(topic)) => Ok(Self::Topic(topic)),
            Some(Object::Table(table)) if !crate::table::is_view(&table) => Ok(Self::Table(table)),
            Some(other) => Err(Error::sql(
                format!("`{name}` is a {}, and cannot be written", other.description()),
                name.span,
            )),
            None => Err(Error::not_found(catalog::WRITABLE, name)),
        }
    }

    pub(crate) fn with_id(engine: &Engine, id: u64) -> Result<Self> {
        let found = (engine.store.table(id).map(Self::Table))
            .or_else(|| engine.store.topic(id).map(Self::Topic));
        Ok(found
            .ok_or_else(|| freshetdb_store::Error::TableNotFound { table: format!("#{id}") })?)
    }

    pub(crate) fn id(&self) -> u64 {
        match self {
            Self::Topic(topic) => topic.id(),
            Self::Table(table) => table.id(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Topic(topic) => &topic.spec().name,
            Self::Table(table) => &table.spec().name,
        }
    }

    pub(crate) fn kind(&self) -> ObjectKind {
        if let Self::Topic(_) = self { ObjectKind::Topic } else { ObjectKind::Table }
    }

    pub(crate) fn layout(&self, engine: &Engine) -> Result<Arc<Layout>> {
        match self {
            Self::Topic(topic) => Ok(Arc::new(Layout::of_topic(topic))),
            Self::Table(table) => engine.tables.layout(engine, table),
        }
    }

    pub(crate) fn check_not_sealed(&self) -> Result<()> {
        match self {
            Self::Topic(topic) if topic.spec().sealed => {
                Err(freshetdb_store::Error::TopicSealed { topic: self.name().to_owned() }.into())
            }
            _ => Ok(()),
        }
    }
}

enum Writer {
    Topic(TopicWriter),
    /// With the column that says what each row does, if the table has a key.
    Table(TableWriter, Option<usize>),
}

pub(crate) struct Staging {
    id: u64,
    writer: Box<Writer>,
    bytes: u64,
}

impl Staging {
    pub(crate) async fn new(engine: &Engine, destination: &Destination) -> Result<Self> {
        let writer = match destination {
            Destination::Topic(topic) => Writer::Topic(engine.store.writer(topic)),
            Destination::Table(table) => {
                if !table.is_indexed() {
                    let table = Arc::clone(table);
                    engine.blocking(move || Ok(table.load_index()?)).await?;
                }
                let change_type = table.spec().sequence_column.map(|sequence| sequence - 1);
                Writer::Table(engine.store.table_writer(table)?, change_type)
            }
        };
        Ok(Self { id: destination.id(), writer: Box::new(writer), bytes: 0 })
    }

    /// Takes rows that have the stored columns.
    pub(crate) async fn write(mut self, engine: &Engine, rows: Vec<Rows>) -> Result<Self> {
        self.bytes += rows.iter().map(Rows::size).sum::<u64>();
        let is_small = self.bytes < INLINE_BYTES;
        let write = move || {
            for rows in rows {
                match self.writer.as_mut() {
                    Writer::Topic(writer) => writer.write(rows)?,
                    Writer::Table(writer, change_type) => {
                        let actions = change_type.map(|column| rows.batch.column(column));
                        writer.write(&rows.batch, |row| {
                            actions.map_or(Action::Insert, |actions| {
                                change_columns::action(actions, row)
                            })
                        })?;
                    }
                }
            }
            Ok(self)
        };
        if is_small { write() } else { engine.blocking(write).await }
    }

    /// Removes a table's rows by number. Returns how many of them had been given before.
    pub(crate) fn remove(&mut self, numbers: &UInt64Array, keys: &[ArrayRef]) -> Result<usize> {
        match self.writer.as_mut() {
            Writer::Table(writer, _) => Ok(writer.remove(numbers.values(), keys)?),
            Writer::Topic(_) => Err(Error::Runtime("the rows of a topic cannot be removed".into())),
        }
    }

    /// Ends the input, and adds it to `changes`.
    pub(crate) async fn finish(self, engine: &Engine, mut changes: Changes) -> Result<Changes> {
        let is_small = self.bytes < INLINE_BYTES;
        let finish = move || {
            match *self.writer {
                Writer::Topic(writer) => changes.commit.append(writer.finish()?),
                Writer::Table(writer, _) => {
                    changes.commit.write(writer.finish()?);
                    changes.gates.insert(self.id);
                }
            }
            Ok(changes)
        };
        if is_small { finish() } else { engine.blocking(finish).await }
    }
}

/// A commit, and the tables whose gates it has to pass.
#[derive(Default)]
pub(crate) struct Changes {
    pub commit: Commit,
    gates: BTreeSet<TableId>,
}

impl Changes {
    /// Adds rows that have the stored columns of `destination`.
    pub(crate) async fn with_rows(
        self,
        engine: &Engine,
        destination: &Destination,
        rows: Vec<Rows>,
    ) -> Result<Self> {
        Staging::new(engine, destination)
            .await?
            .write(engine, rows)
            .await?
            .finish(engine, self)
            .await
    }

    pub(crate) async fn with_batch(
        self,
        engine: &Engine,
        destination: &Destination,
        batch: RecordBatch,
    ) -> Result<Self> {
        self.with_rows(engine, destination, vec![batch.into()]).await
    }

    /// Queues the commit. Gates are passed in the order of their ids, so none can deadlock.
    pub(crate) async fn submit(self, engine: &Engine) -> PendingCommit {
        let mut passes = Vec::new();
        for gate in self.gates.iter().filter_map(|&table| engine.tables.gate(table)) {
            passes.push(gate.read_owned().await);
        }
        engine.store.commit(self.commit)
    }
}
