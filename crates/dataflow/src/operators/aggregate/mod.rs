//! Aggregation over event-time windows.
//!
//! State is immutable *runs*: batches of keys and accumulator state. Each chunk of input becomes a
//! run for every pane it touches ([`PartialAggregate`]). Runs are merged as they pile up, and a
//! window's result is the merge of its panes. No accumulator lives between steps, so a checkpoint
//! is a list of runs, of which only the new ones need writing.
//!
//! Every choice of what to merge depends on the rows alone. That makes results repeat bit for bit
//! at any worker count, whenever checkpoints were taken.

mod distinct;
mod function;
mod pane;
mod partial;
mod shard;
mod state;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

pub(crate) use function::{Function, ignores_order};
pub(crate) use pane::{Pane, Run};
pub(crate) use partial::{Arguments, PartialAggregate};
pub(crate) use shard::Shard;
pub(crate) use state::AggregateState;

use crate::arrays::{batch_of, detach, nullable};
use crate::{OperatorId, Windows};

/// How a `GROUP BY` key follows from the name of a window.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Bound {
    /// It lies this many nanoseconds after the name.
    Shift(i64),
    /// It is the start of the window with that name among these.
    Start(Windows),
}

impl Bound {
    /// Whether no two windows have the same value of it.
    pub(crate) fn tells_windows_apart(self) -> bool {
        !matches!(self, Self::Start(windows) if windows.cumulates)
    }

    fn of(self, name: i64) -> i64 {
        match self {
            Self::Shift(shift) => name.saturating_add(shift),
            Self::Start(windows) => windows.start(name),
        }
    }
}

/// What a window aggregate computes.
#[derive(Debug)]
pub(crate) struct Aggregation {
    pub id: OperatorId,
    pub label: String,
    pub meaning: String,
    pub calls: Vec<String>,
    pub filters: String,
    pub windows: Windows,
    /// For each `GROUP BY` key, the bound of the window that it is, if any.
    pub bounds: Vec<Option<Bound>>,
    pub functions: Vec<Function>,
    /// The keys that are not bounds.
    pub key_schema: SchemaRef,
    /// Those keys, then each function's state.
    pub run_schema: SchemaRef,
    /// All keys, then each function's result.
    pub output_schema: SchemaRef,
}

pub(crate) struct Identity {
    pub id: OperatorId,
    pub label: String,
    /// Its inputs, windows and keys, in terms of its sources' columns and not of the text's names.
    pub meaning: String,
    /// Each function, in the same terms.
    pub calls: Vec<String>,
    /// The filters on its inputs, in the same terms.
    pub filters: String,
}

impl Aggregation {
    pub(crate) fn new(
        Identity { id, label, meaning, calls, filters }: Identity,
        windows: Windows,
        bounds: Vec<Option<Bound>>,
        functions: Vec<Function>,
        output_schema: SchemaRef,
    ) -> Self {
        // A result may be NULL whatever its function declares, such as after a FILTER.
        let output_schema = nullable(&output_schema);
        let keys = output_schema.fields().iter().zip(&bounds).filter(|(_, bound)| bound.is_none());
        let keys: Vec<_> = keys.map(|(field, _)| Arc::clone(field)).collect();
        let states = functions.iter().flat_map(|function| &function.state_types);
        let types = keys.iter().map(|key| key.data_type()).chain(states);
        let fields = types
            .enumerate()
            .map(|(index, data_type)| Field::new(index.to_string(), data_type.clone(), true));
        let run_schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self {
            id,
            label,
            meaning,
            calls,
            filters,
            windows,
            bounds,
            functions,
            key_schema: Arc::new(Schema::new(keys)),
            run_schema,
            output_schema,
        }
    }

    pub(crate) fn key_count(&self) -> usize {
        self.key_schema.fields().len()
    }

    /// Merges runs, oldest first, into one with a row for each key.
    pub(crate) fn merge<'a>(
        &self,
        runs: impl IntoIterator<Item = &'a RecordBatch>,
    ) -> Result<RecordBatch> {
        let (keys, accumulators) = self.accumulate(runs)?;
        let rows = keys.len();
        self.run_of(keys.finish()?, accumulators, rows)
    }

    /// The result rows of the window named `name`, whose runs are given.
    pub(crate) fn finish<'a>(
        &self,
        name: i64,
        runs: impl IntoIterator<Item = &'a RecordBatch>,
    ) -> Result<RecordBatch> {
        let (keys, accumulators) = self.accumulate(runs)?;
        let rows = keys.len();
        let mut columns = self.with_bounds(name, keys.finish()?, rows);
        for mut accumulator in accumulators {
            columns.push(accumulator.evaluate(EmitTo::All)?);
        }
        batch_of(&self.output_schema, columns, rows)
    }

    /// The `GROUP BY` columns of a run's rows in the window named `name`.
    pub(crate) fn keys_of(&self, name: i64, run: &RecordBatch) -> Result<RecordBatch> {
        let columns =
            self.with_bounds(name, run.columns()[..self.key_count()].to_vec(), run.num_rows());
        let schema = Schema::new(self.output_schema.fields()[..self.bounds.len()].to_vec());
        batch_of(&Arc::new(schema), columns, run.num_rows())
    }

    fn with_bounds(&self, name: i64, keys: Vec<ArrayRef>, rows: usize) -> Vec<ArrayRef> {
        let mut keys = keys.into_iter();
        let column = |bound: &Option<Bound>| match bound {
            Some(bound) => Some(Arc::new(Int64Array::from_value(bound.of(name), rows)) as ArrayRef),
            None => keys.next(),
        };
        self.bounds.iter().filter_map(column).collect()
    }

    fn accumulate<'a>(
        &self,
        runs: impl IntoIterator<Item = &'a RecordBatch>,
    ) -> Result<(Keys, Vec<Box<dyn GroupsAccumulator>>)> {
        let mut keys = Keys::try_new(&self.key_schema)?;
        let mut accumulators =
            self.functions.iter().map(Function::accumulator).collect::<Result<Vec<_>>>()?;
        let mut groups = Vec::new();
        for run in runs {
            let (key_columns, mut states) = run.columns().split_at(self.key_count());
            keys.intern(key_columns, run.num_rows(), &mut groups)?;
            for (function, accumulator) in self.functions.iter().zip(&mut accumulators) {
                let (state, rest) = states.split_at(function.state_types.len());
                accumulator.merge_batch(state, &groups, keys.len())?;
                states = rest;
            }
        }
        Ok((keys, accumulators))
    }

    fn run_of(
        &self,
        mut columns: Vec<ArrayRef>,
        accumulators: Vec<Box<dyn GroupsAccumulator>>,
        rows: usize,
    ) -> Result<RecordBatch> {
        for mut accumulator in accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        batch_of(&self.run_schema, columns.into_iter().map(detach).collect(), rows)
    }
}

/// Numbers distinct keys in order of appearance. With no key columns there is one key.
pub(crate) struct Keys(Option<Box<dyn GroupValues>>);

impl Keys {
    pub(crate) fn try_new(schema: &SchemaRef) -> Result<Self> {
        let keyed = !schema.fields().is_empty();
        Ok(Self(
            keyed
                .then(|| new_group_values(Arc::clone(schema), &GroupOrdering::None))
                .transpose()?,
        ))
    }

    pub(crate) fn intern(
        &mut self,
        columns: &[ArrayRef],
        rows: usize,
        groups: &mut Vec<usize>,
    ) -> Result<()> {
        groups.clear();
        match &mut self.0 {
            Some(values) => values.intern(columns, groups)?,
            None => groups.resize(rows, 0),
        }
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.as_ref().map_or(1, |values| values.len())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |values| values.size())
    }

    pub(crate) fn finish(self) -> Result<Vec<ArrayRef>> {
        self.0.map_or(Ok(Vec::new()), |mut values| values.emit(EmitTo::All))
    }
}
