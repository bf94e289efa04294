//! `.sys/topics`, `.sys/tables` and `.sys/write_streams`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use freshetdb_store::Topic;

use super::Columns;
use crate::access::{Access, Space};
use crate::table::{self, Definition};
use crate::{Result, catalog, topic, write_stream};

pub(super) fn topics(access: &Access) -> Result<RecordBatch> {
    let total = |offsets: Vec<u64>| offsets.into_iter().sum::<u64>();
    let key = |topic: &Arc<Topic>| {
        Some(topic::key_names(topic.spec()).join(", ")).filter(|key| !key.is_empty())
    };
    let mut topics = catalog::topics(access.engine);
    topics.retain(|topic| access.may_describe(Space::Object, &topic.spec().name));
    Columns::of(&topics)
        .text("Path", |topic| topic.spec().name.clone())
        .text("Kind", |topic| if topic.spec().raw { "raw" } else { "typed" }.to_owned())
        .count("Partitions", |topic| u64::from(topic.spec().partitions))
        .text("Key", key)
        .flag("Sealed", |topic| topic.spec().sealed)
        .count("Rows", |topic| total(topic.end_offsets()) - total(topic.start_offsets()))
        .count("RemovedRows", |topic| total(topic.start_offsets()))
        .count("StoredBytes", |topic| topic.stored_bytes())
        .text("RetentionPeriod", |topic| topic.spec().retention_period.map(topic::iso_duration))
        .count("RetentionStorageMb", |topic| topic.spec().retention_bytes.map(|bytes| bytes >> 20))
        .text("Watermark", |topic| topic::watermark_text(topic.spec()).map(str::to_owned))
        .finish()
}

pub(super) fn tables(access: &Access) -> Result<RecordBatch> {
    let mut tables = catalog::tables(access.engine);
    tables.retain(|table| access.may_describe(Space::Object, &table.spec().name));
    Columns::of(&tables)
        .text("Path", |table| table.spec().name.clone())
        .text("Key", |table| {
            Some(table::key_names(table.spec()).join(", ")).filter(|key| !key.is_empty())
        })
        .text("PartitionBy", |table| Definition::of(table.spec()).ok()?.partition_by)
        .count("Rows", |table| table.rows().len())
        .count("Files", |table| table.file_count() as u64)
        .count("StoredBytes", |table| table.stored_bytes())
        .finish()
}

pub(super) fn write_streams(access: &Access) -> Result<RecordBatch> {
    Columns::of(&write_stream::visible(access))
        .text("Name", |stream| stream.spec.name.clone())
        .text("Target", |stream| catalog::name_of(access.engine, stream.spec.target))
        .text("Type", |stream| stream.spec.kind.to_string())
        .text("State", |stream| stream.position.state.to_string())
        .count("EndOffset", |stream| stream.position.end_offset)
        .count("VisibleRows", |stream| stream.position.visible_rows)
        .time("CreatedAt", |stream| stream.created)
        .time("LastCallAt", |stream| stream.position.last_call)
        .text("Ttl", |stream| stream.spec.ttl.map(topic::iso_duration))
        .finish()
}
