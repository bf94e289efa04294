//! The columns that every topic has beside its own.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Int32Array, Int64Array, TimestampNanosecondArray, UInt64Array, new_null_array,
};
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use freshetdb_store::Extent;

/// What a metadata column says about a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fact {
    /// Its partition.
    Partition,
    /// Its offset in that partition.
    Offset,
    /// When it was committed.
    WriteTime,
    /// Something that YDB takes from a producer, and Freshet does not. It is always NULL.
    Unknown,
}

/// A column that every topic has.
#[derive(Debug, PartialEq, Eq)]
pub struct MetadataColumn {
    /// Its name.
    pub name: &'static str,
    /// What it holds.
    pub fact: Fact,
    data_type: DataType,
}

const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);

pub(super) static COLUMNS: [MetadataColumn; 9] = [
    MetadataColumn::new("_partition", Fact::Partition, DataType::Int32),
    MetadataColumn::new("_offset", Fact::Offset, DataType::Int64),
    MetadataColumn::new("_write_time", Fact::WriteTime, TIMESTAMP),
    MetadataColumn::new("__ydb_partition_id", Fact::Partition, DataType::UInt64),
    MetadataColumn::new("__ydb_offset", Fact::Offset, DataType::UInt64),
    MetadataColumn::new("__ydb_write_time", Fact::WriteTime, TIMESTAMP),
    MetadataColumn::new("__ydb_create_time", Fact::Unknown, TIMESTAMP),
    MetadataColumn::new("__ydb_message_group_id", Fact::Unknown, DataType::Utf8),
    MetadataColumn::new("__ydb_seq_no", Fact::Unknown, DataType::UInt64),
];

/// The names of the columns that every topic has, in the order in which they follow its own.
pub const METADATA_COLUMNS: [&str; 9] = {
    let (mut names, mut at) = ([""; 9], 0);
    while at < names.len() {
        names[at] = COLUMNS[at].name;
        at += 1;
    }
    names
};

impl MetadataColumn {
    const fn new(name: &'static str, fact: Fact, data_type: DataType) -> Self {
        Self { name, fact, data_type }
    }

    pub(super) fn field(&self) -> Field {
        Field::new(self.name, self.data_type.clone(), self.fact == Fact::Unknown)
    }

    /// Its value for each message of `extents`.
    pub(super) fn values(&self, extents: &[Extent]) -> ArrayRef {
        let messages = extents
            .iter()
            .flat_map(|extent| extent.offsets.clone().map(move |offset| (extent, offset)));
        let partitions = messages.clone().map(|(extent, _)| extent.partition);
        let offsets = messages.clone().map(|(_, offset)| offset);
        match (self.fact, &self.data_type) {
            (Fact::Partition, DataType::Int32) => {
                Arc::new(Int32Array::from_iter_values(partitions.map(|partition| partition as i32)))
            }
            (Fact::Partition, _) => {
                Arc::new(UInt64Array::from_iter_values(partitions.map(u64::from)))
            }
            (Fact::Offset, DataType::Int64) => {
                Arc::new(Int64Array::from_iter_values(offsets.map(|offset| offset as i64)))
            }
            (Fact::Offset, _) => Arc::new(UInt64Array::from_iter_values(offsets)),
            (Fact::WriteTime, _) => Arc::new(TimestampNanosecondArray::from_iter_values(
                messages.map(|(extent, _)| extent.write_time),
            )),
            (Fact::Unknown, data_type) => new_null_array(data_type, messages.count()),
        }
    }
}
