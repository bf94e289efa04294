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

use crate::access::{self, Access};
use crate::engine::{Engine, upgrade};
use crate::topic::consumers;
use crate::{Result, pools};

/// The target that counts rows and discards them.
pub(crate) const BLACKHOLE: &str = ".sys/blackhole";
const REJECTED: &str = ".sys/rejected_rows";

/// Makes the rows that a user may see.
type Rows = fn(&Access) -> Result<RecordBatch>;

const TABLES: [(&str, Rows); 8] = [
    (".sys/permissions", access::permissions),
    (".sys/resource_pool_classifiers", pools::classifier_rows),
    (".sys/resource_pools", pools::pool_rows),
    (".sys/streaming_queries", queries::rows),
    (".sys/tables", objects::tables),
    (".sys/topic_consumers", consumers::rows),
    (".sys/topics", objects::topics),
    (".sys/write_streams", objects::write_streams),
];

/// The tables that can be read.
pub(crate) fn names() -> impl Iterator<Item = String> {
    [REJECTED].into_iter().chain(TABLES.map(|(name, _)| name)).map(str::to_owned)
}

/// The table of this name, as `user` sees it.
pub(crate) fn table(
    engine: &Arc<Engine>,
    user: &str,
    name: &str,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let access = Access::of(engine, user)?;
    if name.eq_ignore_ascii_case(REJECTED) {
        return rejected::table(engine, &access).map(Some);
    }
    let Some((_, rows)) = TABLES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
    else {
        return Ok(None);
    };
    Ok(Some(Arc::new(SystemTable {
        engine: Arc::downgrade(engine),
        schema: rows(&access)?.schema(),
        user: access.user,
        rows,
    })))
}

/// A table whose rows are made when it is scanned.
#[derive(Debug)]
struct SystemTable {
    engine: Weak<Engine>,
    schema: SchemaRef,
    user: String,
    rows: Rows,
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
        let rows = (self.rows)(&Access::of(upgrade(&self.engine)?.as_ref(), &self.user)?)?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}
