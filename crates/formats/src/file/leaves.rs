//! Choosing the Arrow types in which the leaves of a Parquet schema are read.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::ParquetError;

/// `metadata`, changed to read each leaf, depth first, in the type that `choose` gives for it.
pub(crate) fn with_leaf_types(
    metadata: &ArrowReaderMetadata,
    mut choose: impl FnMut(&DataType) -> DataType,
) -> Result<ArrowReaderMetadata, ParquetError> {
    let fields = metadata.schema().fields().iter();
    let fields: Fields =
        fields.map(|field| retyped(field, map_leaves(field.data_type(), &mut choose))).collect();
    if fields == *metadata.schema().fields() {
        return Ok(metadata.clone());
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)
}

pub(crate) fn map_leaves(
    data_type: &DataType,
    choose: &mut dyn FnMut(&DataType) -> DataType,
) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => map_leaves(values, choose),
        nested if nested.is_nested() => map_children(nested, |child| map_leaves(child, choose)),
        leaf => choose(leaf),
    }
}

pub(super) fn map_children(
    nested: &DataType,
    mut map: impl FnMut(&DataType) -> DataType,
) -> DataType {
    let mut child = |field: &FieldRef| retyped(field, map(field.data_type()));
    match nested {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        DataType::List(item) => DataType::List(child(item)),
        DataType::LargeList(item) => DataType::LargeList(child(item)),
        DataType::ListView(item) => DataType::ListView(child(item)),
        DataType::LargeListView(item) => DataType::LargeListView(child(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(child(item), *size),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        other => other.clone(),
    }
}

pub(super) fn retyped(field: &Field, data_type: DataType) -> FieldRef {
    Arc::new(field.clone().with_data_type(data_type))
}
