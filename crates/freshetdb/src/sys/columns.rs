//! Builds a batch from a list of things, column by column.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampNanosecondArray,
};

use crate::Result;

/// Every column is nullable.
pub(crate) struct Columns<'a, T> {
    rows: &'a [T],
    columns: Vec<(&'static str, ArrayRef, bool)>,
}

impl<'a, T> Columns<'a, T> {
    pub(crate) fn of(rows: &'a [T]) -> Self {
        Self { rows, columns: Vec::new() }
    }

    pub(crate) fn add<A, V>(
        mut self,
        name: &'static str,
        value: impl Fn(&'a T) -> Option<V>,
    ) -> Self
    where
        A: Array + FromIterator<Option<V>> + 'static,
    {
        self.columns.push((name, Arc::new(self.rows.iter().map(value).collect::<A>()), true));
        self
    }

    pub(crate) fn text<V: Into<Option<String>>>(
        self,
        name: &'static str,
        value: impl Fn(&T) -> V,
    ) -> Self {
        self.add::<StringArray, String>(name, |row| value(row).into())
    }

    /// A `BIGINT`, which unlike an unsigned type mixes with literals without becoming a decimal.
    pub(crate) fn count<V: Into<Option<u64>>>(
        self,
        name: &'static str,
        value: impl Fn(&T) -> V,
    ) -> Self {
        self.add::<Int64Array, i64>(name, |row| value(row).into().map(|count| count as i64))
    }

    pub(crate) fn time<V: Into<Option<i64>>>(
        self,
        name: &'static str,
        value: impl Fn(&T) -> V,
    ) -> Self {
        self.add::<TimestampNanosecondArray, i64>(name, |row| value(row).into())
    }

    pub(crate) fn flag(self, name: &'static str, value: impl Fn(&T) -> bool) -> Self {
        self.add::<BooleanArray, bool>(name, |row| Some(value(row)))
    }

    pub(crate) fn float(self, name: &'static str, value: impl Fn(&T) -> f64) -> Self {
        self.add::<Float64Array, f64>(name, |row| Some(value(row)))
    }

    pub(crate) fn finish(self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter_with_nullable(self.columns)?)
    }
}
