//! Preparing rows for a commit.

mod cutter;
mod resources;
mod stager;

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::datatypes::Field;

use self::cutter::Cutter;
pub(crate) use self::resources::{Reservation, Resources, TailMemory, Upload};
use self::stager::Stager;
use crate::rows::{batch_of, conform_column};
use crate::topic::Content;
use crate::{Error, Result, Rows, StoreOptions, Topic, TopicId, TopicSpec};

/// Checks, routes and stages rows for one topic, in bounded memory.
///
/// Nothing is visible until the result of [`finish`](Self::finish) is committed. Dropping the
/// writer deletes what it has written.
pub struct TopicWriter {
    topic: TopicId,
    spec: Arc<TopicSpec>,
    first_columns: usize,
    rows: u64,
    cutter: Cutter,
    stager: Stager,
    /// Set once rows that were accepted have been lost.
    failure: Option<Error>,
}

impl TopicWriter {
    pub(crate) fn new(topic: &Topic, memory: Arc<TailMemory>, options: StoreOptions) -> Self {
        let spec = topic.head.spec.clone();
        Self {
            topic: topic.id(),
            first_columns: topic.first_columns,
            rows: 0,
            cutter: Cutter::new(spec.clone(), topic.head.end_offsets.iter().sum()),
            stager: Stager::new(topic, memory, options),
            failure: None,
            spec,
        }
    }

    /// Adds rows, whose columns match the topic's by position. Those that were added to it may be
    /// missing, and are then NULL.
    ///
    /// If they break the schema none of them is taken, and the writer can go on. After any other
    /// error it fails for good.
    pub fn write(&mut self, rows: Rows) -> Result<()> {
        self.check_usable()?;
        let rows = self.conform(rows)?;
        self.rows += rows.len() as u64;
        self.cutter
            .push(&rows, &mut |block| self.stager.push(block))
            .inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Ends the input. Any segments are durable when this returns.
    pub fn finish(mut self) -> Result<Staged> {
        self.check_usable()?;
        self.cutter.flush(&mut |block| self.stager.push(block))?;
        let (contents, resources) = self.stager.finish()?;
        Ok(Staged { topic: self.topic, spec: self.spec, rows: self.rows, contents, resources })
    }

    fn check_usable(&self) -> Result<()> {
        self.stager.check_writable()?;
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Checks `rows` and gives them the topic's own schema.
    fn conform(&self, Rows { batch, lag }: Rows) -> Result<Rows> {
        let (fields, rows) = (self.spec.schema.fields(), batch.num_rows());
        if !(self.first_columns..=fields.len()).contains(&batch.num_columns()) {
            let (expected, given) = (fields.len(), batch.num_columns());
            return Err(self.mismatch(format!("it has {expected} columns, not {given}")));
        }
        if let Some(lag) = lag.as_ref().filter(|lag| lag.len() != rows) {
            return Err(self.mismatch(format!("{rows} rows come with {} lags", lag.len())));
        }
        let columns = (fields.iter().enumerate())
            .map(|(index, field)| match batch.columns().get(index) {
                Some(column) => self.conform_column(field, column),
                None => Ok(new_null_array(field.data_type(), rows)),
            })
            .collect::<Result<_>>()?;
        Ok(Rows {
            batch: batch_of(&self.spec.schema, columns, rows)?,
            lag: lag.filter(|lag| lag.null_count() < rows),
        })
    }

    fn conform_column(&self, field: &Field, column: &ArrayRef) -> Result<ArrayRef> {
        let conformed = conform_column(field, column).map_err(|reason| self.mismatch(reason))?;
        if !field.is_nullable() && column.logical_null_count() > 0 {
            let nulls = column.logical_nulls();
            let row = nulls.and_then(|nulls| nulls.iter().position(|valid| !valid));
            return Err(Error::NullValue {
                topic: self.spec.name.clone(),
                column: field.name().clone(),
                row: self.rows + row.unwrap_or(0) as u64,
            });
        }
        Ok(conformed)
    }

    fn mismatch(&self, reason: String) -> Error {
        Error::SchemaMismatch { topic: self.spec.name.clone(), reason }
    }
}

impl fmt::Debug for TopicWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TopicWriter({} rows for {})", self.rows, self.spec.name)
    }
}

/// Rows ready for [`Commit::append`](crate::Commit::append). Dropping them deletes their segments.
pub struct Staged {
    pub(crate) topic: TopicId,
    /// The definition under which the rows were checked and routed.
    pub(crate) spec: Arc<TopicSpec>,
    rows: u64,
    pub(crate) contents: Vec<Content>,
    pub(crate) resources: Resources,
}

impl Staged {
    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.rows
    }
}

impl fmt::Debug for Staged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Staged({} rows for {})", self.rows, self.spec.name)
    }
}
