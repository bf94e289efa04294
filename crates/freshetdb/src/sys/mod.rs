//! The system's tables, under `.sys/`.

mod columns;
mod queries;
pub(crate) mod rejected;

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use freshetdb_store::Topic;

pub(crate) use columns::Columns;

use crate::engine::{Engine, upgrade};
use crate::{Result, catalog, topic};

/// The target that counts rows and discards them.
pub(crate) const BLACKHOLE: &str = ".sys/blackhole";
const QUERIES: &str = ".sys/streaming_queries";
const REJECTED: &str = ".sys/rejected_rows";
const TOPICS: &str = ".sys/topics";

/// The tables that can be read.
pub(crate) const TABLES: [&str; 3] = [REJECTED, QUERIES, TOPICS];

pub(crate) fn table(engine: &Arc<Engine>, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
    let rows = match name.to_lowercase().as_str() {
        QUERIES => queries::rows,
        TOPICS => topic_rows,
        REJECTED => return rejected::table(engine).map(Some),
        _ => return Ok(None),
    };
    Ok(Some(Arc::new(SystemTable {
        engine: Arc::downgrade(engine),
        schema: rows(engine)?.schema(),
        rows,
    })))
}

/// A table whose rows are made when it is scanned.
#[derive(Debug)]
struct SystemTable {
    engine: Weak<Engine>,
    schema: SchemaRef,
    rows: fn(&Engine) -> Result<RecordBatch>,
}

#[async_trait]
impl TableProvider for SystemTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let rows = (self.rows)(upgrade(&self.engine)?.as_ref())?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}

fn topic_rows(engine: &Engine) -> Result<RecordBatch> {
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
