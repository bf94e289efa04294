//! `.sys/topics`, `.sys/tables` and `.sys/write_streams`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use freshetdb_store::Topic;

use super::Columns;
use crate::engine::Engine;
use crate::table::{self, Definition};
use crate::write::Destination;
use crate::{Result, catalog, topic, write_stream};

pub(super) fn topics(engine: &Engine) -> Result<RecordBatch> {
    let total = |offsets: Vec<u64>| offsets.into_iter().sum::<u64>();
    let key = |topic: &Arc<Topic>| {
        Some(topic::key_names(topic.spec()).join(", ")).filter(|key| !key.is_empty())
    };
    Columns::of(&catalog::topics(engine))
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

pub(super) fn tables(engine: &Engine) -> Result<RecordBatch> {
    Columns::of(&catalog::tables(engine))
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

pub(super) fn write_streams(engine: &Engine) -> Result<RecordBatch> {
    Columns::of(&write_stream::all(engine))
        .text("Name", |stream| stream.spec.name.clone())
        .text("Target", |stream| {
            Some(Destination::with_id(engine, stream.spec.target).ok()?.name().to_owned())
        })
        .text("Type", |stream| stream.spec.kind.to_string())
        .text("State", |stream| stream.position.state.to_string())
        .count("EndOffset", |stream| stream.position.end_offset)
        .count("VisibleRows", |stream| stream.position.visible_rows)
        .time("CreatedAt", |stream| stream.created)
        .time("LastCallAt", |stream| stream.position.last_call)
        .text("Ttl", |stream| stream.spec.ttl.map(topic::iso_duration))
        .finish()
}
