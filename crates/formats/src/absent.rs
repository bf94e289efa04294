//! Telling a value that was not given from a NULL, so that a table can apply its defaults.

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, FieldRef, Fields, Schema, SchemaRef};

use crate::column::Column;

/// The metadata key, with any value, that marks a top-level field as having a default.
///
/// Input may leave such a column out, even under `NOT NULL`. It is then NULL in the batch, where the
/// field is always nullable. An explicit NULL is still checked against the declaration.
pub const HAS_DEFAULT: &str = "freshet.has_default";

/// The columns that have absent values, ascending, each with one bit for each row.
pub(crate) type Absent = Vec<(usize, BooleanBuffer)>;

pub(crate) fn has_default(field: &Field) -> bool {
    field.metadata().contains_key(HAS_DEFAULT)
}

/// Whether input that lacks this column is an error.
pub(crate) fn is_required(field: &Field) -> bool {
    !field.is_nullable() && !has_default(field)
}

/// `schema` with every column that has a default made nullable.
pub(crate) fn relax(schema: &SchemaRef) -> SchemaRef {
    if !schema.fields().iter().any(|field| has_default(field)) {
        return Arc::clone(schema);
    }
    let relaxed = |field: &FieldRef| field.as_ref().clone().with_nullable(!is_required(field));
    let fields: Fields = schema.fields().iter().map(relaxed).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// The columns with a default that the input lacks altogether, in a batch of `rows` rows.
pub(crate) fn without_source(schema: &Schema, sources: &[Option<usize>], rows: usize) -> Absent {
    (0..sources.len())
        .filter(|&at| rows > 0 && sources[at].is_none() && has_default(schema.field(at)))
        .map(|at| (at, BooleanBuffer::new_set(rows)))
        .collect()
}

/// The absent values that `columns` noted row by row.
pub(crate) fn noted_in(columns: &[Column]) -> Absent {
    let bits = |(at, column): (usize, &Column)| {
        let rows = column.absent.as_ref().filter(|rows| !rows.is_empty())?;
        let mut bits = BooleanBufferBuilder::new(column.len());
        bits.append_n(column.len(), false);
        rows.iter().for_each(|&row| bits.set_bit(row, true));
        Some((at, bits.finish()))
    };
    columns.iter().enumerate().filter_map(bits).collect()
}
