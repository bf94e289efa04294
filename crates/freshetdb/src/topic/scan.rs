//! A topic as a finite table: all that is stored when the query starts, in commit order.

use std::ops::Range;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::{TableType, source_as_provider};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::Boundedness;
use freshetdb_dataflow::{Decoding, Reader, position_of};
use freshetdb_store::{Budget, Extent, Topic, TopicId};
use futures::{StreamExt, TryStreamExt, stream};

use super::prune::{can_prune, offset_ranges};
use crate::Result;
use crate::catalog::Snapshots;
use crate::engine::{Engine, upgrade};
use crate::planner::SourceExec;

/// About one stored block.
pub(super) const BATCH: Budget = Budget { rows: 4096, bytes: 512 << 10 };

#[derive(Debug)]
pub(crate) struct TopicTable {
    engine: Weak<Engine>,
    topic: TopicId,
    decoding: Decoding,
    schema: SchemaRef,
    /// Rows before these offsets are skipped.
    from: Vec<u64>,
    /// The declared watermark, over unqualified columns.
    watermark: Option<Expr>,
}

impl TopicTable {
    pub(crate) fn new(engine: &Arc<Engine>, topic: &Topic, decoding: Decoding) -> Self {
        Self {
            engine: Arc::downgrade(engine),
            topic: topic.id(),
            schema: decoding.schema_with_metadata(),
            decoding,
            from: Vec::new(),
            watermark: None,
        }
    }

    pub(crate) fn without_metadata(self) -> Self {
        Self { schema: Arc::clone(self.decoding.schema()), ..self }
    }

    pub(crate) fn starting_at(self, from: Vec<u64>) -> Self {
        Self { from, ..self }
    }

    pub(crate) fn with_watermark(self, watermark: Option<Expr>) -> Self {
        Self { watermark, ..self }
    }
}

/// The declared watermark of the topic that `scan` reads to its present end.
pub(crate) fn watermark_of(scan: &TableScan) -> Option<Expr> {
    source_as_provider(&scan.source).ok()?.downcast_ref::<TopicTable>()?.watermark.clone()
}

/// The topic that `scan` reads to its present end, if it reads one.
pub(crate) fn topic_of(scan: &TableScan) -> Option<TopicId> {
    Some(source_as_provider(&scan.source).ok()?.downcast_ref::<TopicTable>()?.topic)
}

#[async_trait]
impl TableProvider for TopicTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters
            .iter()
            .map(|filter| if can_prune(&self.decoding, filter) { Inexact } else { Unsupported })
            .collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let engine = upgrade(&self.engine)?;
        let topic = Snapshots::topic(&engine, state, self.topic)?;
        let projection =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let reader = Arc::new(Reader::try_new(&self.decoding, &projection)?);
        let ranges = offset_ranges(&topic, &self.decoding, &self.from, filters)?;

        let wanted = ranges.iter().enumerate().filter(|(_, range)| !range.is_empty());
        let wanted: Vec<_> =
            wanted.map(|(partition, range)| format!("{partition}: {range:?}")).collect();
        let label = format!("topic={}, offsets=[{}]", topic.spec().name, wanted.join(", "));
        let schema = Arc::clone(reader.schema());
        Ok(Arc::new(SourceExec::new(
            "TopicScanExec",
            label,
            schema,
            Boundedness::Bounded,
            move |_, _| {
                let (engine, topic, reader, mut ranges) =
                    (Arc::clone(&engine), Arc::clone(&topic), Arc::clone(&reader), ranges.clone());
                let read_ahead = 2 * engine.environment.scheduler.workers();
                let listed = Arc::clone(&topic);
                let batches = stream::iter(std::iter::from_fn(move || {
                    next_extents(&listed, &mut ranges).transpose()
                }));
                let read = move |extents: Vec<Extent>| {
                    let (topic, reader) = (Arc::clone(&topic), Arc::clone(&reader));
                    engine.compute(move || read_batch(&topic, &reader, &extents))
                };
                batches.map_ok(read).try_buffered(read_ahead).boxed()
            },
        )))
    }
}

/// Takes the next batch's extents off the front of `ranges`.
fn next_extents(topic: &Topic, ranges: &mut [Range<u64>]) -> Result<Option<Vec<Extent>>> {
    let from: Vec<_> =
        ranges.iter().map(|range| if range.is_empty() { u64::MAX } else { range.start }).collect();
    let mut extents = topic.extents(&from, BATCH)?;
    extents.retain_mut(|extent| {
        let range = &mut ranges[extent.partition as usize];
        range.start = extent.offsets.end;
        extent.offsets.end = extent.offsets.end.min(range.end);
        !extent.offsets.is_empty()
    });
    Ok(Some(extents).filter(|extents| !extents.is_empty()))
}

fn read_batch(topic: &Topic, reader: &Reader, extents: &[Extent]) -> Result<RecordBatch> {
    let decoded = reader.decode(&topic.read(extents, reader.stored_columns())?.batch, extents)?;
    match decoded.errors.into_iter().next() {
        None => Ok(decoded.batch),
        Some(error) => {
            let position = position_of(&topic.spec().name, extents, error.index);
            Err(freshetdb_dataflow::Error::BadInput { position, cause: error.cause }.into())
        }
    }
}
