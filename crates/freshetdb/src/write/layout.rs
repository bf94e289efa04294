//! The columns of a topic or table as writers see them, and how given rows become stored ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use freshetdb_dataflow::{Formula, RowEncoder, Target};
use freshetdb_formats::{DecodeOptions, MessageOptions, conform};
use freshetdb_sql::ObjectKind;
use freshetdb_store::Topic;

use super::Destination;
use super::change_columns::{self, CHANGE_SEQUENCE, CHANGE_TYPE};
use crate::engine::{Engine, upgrade};
use crate::{Error, Result, RowError, Span, WriteCode};

/// The first thing found wrong with each bad row.
pub(super) type Causes = BTreeMap<usize, String>;

/// A stored expression. One that cannot be planned, for want of a function, fails only its use.
#[derive(Debug)]
pub(crate) struct Computed {
    pub sql: String,
    pub formula: Result<Formula, String>,
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub id: u64,
    pub name: String,
    pub kind: ObjectKind,
    pub raw: bool,
    /// Every stored column, with the type that a writer gives and with `NOT NULL` as declared.
    pub columns: SchemaRef,
    pub stored: SchemaRef,
    /// This many columns come before those that `*` shows.
    pub hidden: usize,
    pub key: Vec<usize>,
    pub defaults: BTreeMap<usize, Computed>,
    /// The column that is computed from the others.
    pub partition: Option<(usize, Computed)>,
    /// Where [`CHANGE_TYPE`] is, which [`CHANGE_SEQUENCE`] follows, if there is a key.
    pub change_type: Option<usize>,
}

/// Rows as a writer gives them.
#[derive(Clone, Copy)]
pub(crate) struct Given<'a> {
    pub batch: &'a RecordBatch,
    /// The stored column that each of its columns fills.
    pub columns: &'a [usize],
    /// The cells that take their default, by the index of their column in `batch`.
    pub absent: &'a [(usize, BooleanBuffer)],
    /// Whether a row replaces the one with its key, unless its `_CHANGE_TYPE` says otherwise.
    pub upserts: bool,
}

impl<'a> Given<'a> {
    pub(crate) fn new(batch: &'a RecordBatch, columns: &'a [usize]) -> Self {
        Self { batch, columns, absent: &[], upserts: false }
    }
}

impl Layout {
    pub(crate) fn of_topic(topic: &Topic) -> Self {
        let spec = topic.spec();
        Self {
            id: topic.id(),
            name: spec.name.clone(),
            kind: ObjectKind::Topic,
            raw: spec.raw,
            columns: Arc::clone(&spec.schema),
            stored: Arc::clone(&spec.schema),
            hidden: 0,
            key: Vec::new(),
            defaults: BTreeMap::new(),
            partition: None,
            change_type: None,
        }
    }

    /// The columns that `*` shows.
    pub(crate) fn visible(&self) -> std::ops::Range<usize> {
        self.hidden..self.columns.fields().len()
    }

    /// The columns that a writer may give.
    pub(crate) fn writable(&self) -> impl Iterator<Item = usize> {
        let computed = self.partition.as_ref().map(|(column, _)| *column);
        (0..self.columns.fields().len()).filter(move |&column| Some(column) != computed)
    }

    /// `columns`, all nullable: [`complete`](Self::complete) is what checks for NULL.
    pub(crate) fn schema_of(&self, columns: &[usize]) -> SchemaRef {
        let field = |&column: &usize| self.columns.field(column).clone().with_nullable(true);
        Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
    }

    /// The columns with these names, each of which may come with its place in a statement.
    pub(crate) fn find<'a>(
        &self,
        names: impl Iterator<Item = (&'a str, Span)>,
    ) -> Result<Vec<usize>> {
        let (mut found, mut is_named) = (Vec::new(), vec![false; self.columns.fields().len()]);
        for (name, span) in names {
            let name_of = |column: usize| self.columns.field(column).name();
            let next = found.last().map_or(self.hidden, |last| last + 1);
            let column = Some(next)
                .filter(|next| self.visible().contains(next) && name_of(*next) == name)
                .or_else(|| {
                    let lower = name.to_lowercase();
                    self.writable().find(|&column| name_of(column).to_lowercase() == lower)
                });
            let Some(column) = column else {
                let is_change = [CHANGE_TYPE, CHANGE_SEQUENCE]
                    .iter()
                    .any(|known| known.eq_ignore_ascii_case(name));
                let hint = if is_change { ", which needs a table with a primary key" } else { "" };
                let message =
                    format!("{} `{}` has no column `{name}` to write{hint}", self.kind, self.name);
                return Err(Error::refused(WriteCode::SchemaMismatchExtraFields, message).at(span));
            };
            if std::mem::replace(&mut is_named[column], true) {
                return Err(Error::refused(
                    WriteCode::InvalidArgument,
                    format!("column `{name}` is named twice"),
                )
                .at(span));
            }
            found.push(column);
        }
        Ok(found)
    }

    /// Whether rows with these columns can replace or delete others.
    pub(crate) fn takes_changes(&self, given: &[usize]) -> bool {
        self.change_type.is_some_and(|column| given.contains(&column))
    }

    /// Refuses a statement that could write no row, for leaving out a column.
    pub(crate) fn check_given(&self, given: &[usize]) -> Result<()> {
        let is_needed = |column: &usize| {
            let is_required =
                !self.columns.field(*column).is_nullable() && !self.defaults.contains_key(column);
            is_required && (self.key.contains(column) || !self.takes_changes(given))
        };
        match self.visible().filter(is_needed).find(|column| !given.contains(column)) {
            None => Ok(()),
            Some(column) => Err(Error::refused(
                WriteCode::InvalidArgument,
                format!(
                    "column `{}` of `{}` is NOT NULL, so INSERT must give it",
                    self.columns.field(column).name(),
                    self.name
                ),
            )),
        }
    }

    /// The stored form of a batch whose columns go by name, and convert as they would from JSON.
    pub(crate) fn fit(&self, batch: RecordBatch, now: i64) -> Result<RecordBatch> {
        if self.raw {
            return self.complete(Given::new(&batch, &[]), now);
        }
        let names =
            batch.schema_ref().fields().iter().map(|field| (field.name().as_str(), Span::empty()));
        let columns = self.find(names)?;
        let fits = |(array, &column): (&ArrayRef, _)| {
            array.data_type() == self.columns.field(column).data_type()
        };
        if batch.columns().iter().zip(&columns).all(fits) {
            return self.complete(Given::new(&batch, &columns), now);
        }
        let fitted = conform(&batch, &self.schema_of(&columns), &DecodeOptions::default())?;
        let completed = self.complete(Given::new(&fitted.batch, &columns), now);
        if fitted.errors.is_empty() {
            return completed;
        }
        let mut causes: Causes =
            fitted.errors.into_iter().map(|error| (error.index, error.cause)).collect();
        let kept: Vec<_> = (0..batch.num_rows()).filter(|row| !causes.contains_key(row)).collect();
        let later = completed.as_ref().err().map_or(&[][..], Error::row_errors);
        causes.extend(later.iter().map(|error| (kept[error.index], error.cause.clone())));
        Err(bad_rows(causes))
    }

    /// Fills in defaults and hidden columns, and checks every row.
    pub(crate) fn complete(&self, given: Given, now: i64) -> Result<RecordBatch> {
        if self.raw {
            return Ok(self.topic_target(None).encode(given.batch.clone())?);
        }
        let rows = given.batch.num_rows();
        let mut arrays: Vec<_> = vec![None; self.stored.fields().len()];
        for (array, &column) in given.batch.columns().iter().zip(given.columns) {
            arrays[column] = Some(Arc::clone(array));
        }
        for (&column, default) in &self.defaults {
            let absent = given.absent.iter().find(|(index, _)| given.columns[*index] == column);
            let values = || self.evaluate(default, column, given.batch, now);
            arrays[column] = Some(match (arrays[column].take(), absent) {
                (None, _) => values()?,
                (Some(array), Some((_, absent))) => {
                    zip(&BooleanArray::from(absent.clone()), &values()?, &array)?
                }
                (Some(array), None) => array,
            });
        }
        let mut causes = Causes::new();
        if let Some(column) = self.change_type {
            arrays[column] = Some(change_columns::actions(
                arrays[column].as_ref(),
                given.upserts,
                rows,
                &mut causes,
            )?);
            arrays[column + 1] = arrays[column + 1]
                .take()
                .map(|text| change_columns::sequences(text, &mut causes))
                .transpose()?;
        }

        let exact = CastOptions { safe: false, ..CastOptions::default() };
        let stored = |(array, field): (Option<ArrayRef>, &Arc<Field>)| match array {
            Some(array) if array.data_type() == field.data_type() => Ok(array),
            Some(array) => cast_with_options(&array, field.data_type(), &exact),
            None => Ok(new_null_array(field.data_type(), rows)),
        };
        let mut arrays = arrays
            .into_iter()
            .zip(self.stored.fields())
            .map(stored)
            .collect::<Result<Vec<_>, _>>()?;
        self.check_nulls(&arrays, &mut causes);
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch =
            |arrays| RecordBatch::try_new_with_options(Arc::clone(&self.stored), arrays, &options);
        if let Some((column, partition)) = &self.partition {
            let rest = batch(arrays.clone())?;
            match self.evaluate(partition, *column, &rest, now) {
                Ok(values) => arrays[*column] = values,
                Err(error) if partition.formula.is_err() => return Err(error),
                Err(_) => causes.extend((0..rows).filter_map(|row| {
                    let error =
                        self.evaluate(partition, *column, &rest.slice(row, 1), now).err()?;
                    Some((row, format!("PARTITION BY {} fails: {error}", partition.sql)))
                })),
            }
        }
        if causes.is_empty() { Ok(batch(arrays)?) } else { Err(bad_rows(causes)) }
    }

    fn evaluate(
        &self,
        computed: &Computed,
        column: usize,
        rows: &RecordBatch,
        now: i64,
    ) -> Result<ArrayRef> {
        let formula = computed.formula.as_ref().map_err(|cause| {
            let column = self.columns.field(column).name();
            Error::sql(
                format!("column `{column}` of `{}` needs {}: {cause}", self.name, computed.sql),
                Span::empty(),
            )
        })?;
        Ok(formula.evaluate(rows, now)?)
    }

    /// A row that deletes needs only its key.
    fn check_nulls(&self, arrays: &[ArrayRef], causes: &mut Causes) {
        for column in self.writable().filter(|&column| !self.columns.field(column).is_nullable()) {
            let Some(valid) = arrays[column].logical_nulls().filter(|valid| valid.null_count() > 0)
            else {
                continue;
            };
            let actions =
                self.change_type.filter(|_| !self.key.contains(&column)).map(|at| &arrays[at]);
            for row in (!valid.inner()).set_indices() {
                if actions.is_none_or(|actions| {
                    change_columns::action(actions, row) != freshetdb_store::Action::Delete
                }) {
                    let name = self.columns.field(column).name();
                    causes.entry(row).or_insert_with(|| {
                        format!("column `{name}` of {} `{}` cannot be NULL", self.kind, self.name)
                    });
                }
            }
        }
    }

    /// The target of a topic. A raw one takes rows in `format`, if there is one.
    pub(super) fn topic_target(&self, format: Option<MessageOptions>) -> Target {
        Target::Topic {
            id: self.id,
            name: self.name.clone(),
            schema: Arc::clone(&self.stored),
            raw: self.raw,
            format,
        }
    }

    /// Where a streaming query sends rows that have the columns `given`: for a topic, all of them.
    pub(crate) fn target(
        &self,
        engine: &Arc<Engine>,
        given: Vec<usize>,
        upserts: bool,
        format: Option<MessageOptions>,
    ) -> Target {
        if self.kind == ObjectKind::Topic {
            return self.topic_target(format);
        }
        let (engine, id) = (Arc::downgrade(engine), self.id);
        // The table may have gained columns, with defaults, since the query was planned.
        let encode = move |batch: RecordBatch| {
            let engine = upgrade(&engine)?;
            let layout = Destination::with_id(&engine, id)?.layout(&engine)?;
            layout.encode(Given { upserts, ..Given::new(&batch, &given) }, engine.clock.now())
        };
        Target::Table { id, name: self.name.clone(), encoder: RowEncoder(Arc::new(encode)) }
    }

    /// The target of a table whose columns never change, and have no defaults.
    pub(crate) fn fixed_target(self: &Arc<Self>, given: Vec<usize>) -> Target {
        let layout = Arc::clone(self);
        let encode = move |batch: RecordBatch| layout.encode(Given::new(&batch, &given), 0);
        Target::Table {
            id: self.id,
            name: self.name.clone(),
            encoder: RowEncoder(Arc::new(encode)),
        }
    }

    /// [`complete`](Self::complete) for a streaming query, which finds the bad rows by itself.
    fn encode(&self, given: Given, now: i64) -> datafusion::error::Result<RecordBatch> {
        let first_cause = |error: Error| {
            error.row_errors().first().map(|row| Error::Runtime(row.cause.clone())).unwrap_or(error)
        };
        Ok(self.complete(given, now).map_err(first_cause)?)
    }
}

pub(super) fn bad_rows(causes: Causes) -> Error {
    Error::bad_rows(causes.into_iter().map(|(index, cause)| RowError { index, cause }).collect())
}
