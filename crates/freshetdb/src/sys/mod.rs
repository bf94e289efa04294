//! The system's tables, under `.sys/`.

mod columns;
mod objects;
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

pub(crate) use columns::Columns;

use crate::Result;
use crate::engine::{Engine, upgrade};

/// The target that counts rows and discards them.
pub(crate) const BLACKHOLE: &str = ".sys/blackhole";
const QUERIES: &str = ".sys/streaming_queries";
const REJECTED: &str = ".sys/rejected_rows";
const STORED_TABLES: &str = ".sys/tables";
const WRITE_STREAMS: &str = ".sys/write_streams";
const TOPICS: &str = ".sys/topics";

/// The tables that can be read.
pub(crate) const TABLES: [&str; 5] = [REJECTED, QUERIES, STORED_TABLES, TOPICS, WRITE_STREAMS];

pub(crate) fn table(engine: &Arc<Engine>, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
    let rows = match name.to_lowercase().as_str() {
        QUERIES => queries::rows,
        TOPICS => objects::topics,
        STORED_TABLES => objects::tables,
        WRITE_STREAMS => objects::write_streams,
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
