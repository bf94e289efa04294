//! Topics and tables that are read without end.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::{TableType, provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::physical_plan::ExecutionPlan;

use crate::TopicRead;

/// The unbounded [`TableProvider`] of a topic. Its columns include the metadata columns.
#[derive(Debug, Clone)]
pub struct StreamTable {
    /// What is read.
    pub read: TopicRead,
    /// The offsets at which a streaming `SELECT` starts.
    pub start: Vec<u64>,
}

impl StreamTable {
    /// The table behind a scan, if it is a stream.
    pub fn of(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }

    /// A plan that scans this table.
    pub fn into_plan(self, projection: Option<Vec<usize>>) -> Result<LogicalPlanBuilder> {
        let name = TableReference::bare(self.read.name.as_str());
        LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(self)), projection)
    }
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        self.read.decoding.schema_with_metadata()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The session's planner knows the database, so it makes the unbounded plan.
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        state.create_physical_plan(&self.clone().into_plan(projection.cloned())?.build()?).await
    }
}

/// Every stream that a plan reads, subqueries included.
pub fn stream_tables(plan: &LogicalPlan) -> Result<Vec<StreamTable>> {
    let mut tables = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.extend(StreamTable::of(scan));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}

/// A table whose present rows, and then its changes, are the input of a stream.
#[derive(Debug, Clone)]
pub struct FollowedTable {
    /// The table.
    pub table: freshetdb_store::TableId,
    /// Its stored columns.
    pub schema: SchemaRef,
    /// The columns of its primary key, if it has one.
    pub key: Vec<usize>,
}

impl FollowedTable {
    /// The table behind a scan, if it is followed.
    pub(crate) fn of(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }
}

#[async_trait]
impl TableProvider for FollowedTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        _projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        datafusion::common::plan_err!(
            "only a streaming query or a materialized view can follow a table"
        )
    }
}

/// Whether a plan reads a topic without end, or follows a table.
pub fn is_stream(plan: &LogicalPlan) -> Result<bool> {
    let found = plan.apply_with_subqueries(|node| {
        Ok(match node {
            LogicalPlan::TableScan(scan)
                if StreamTable::of(scan).is_some() || FollowedTable::of(scan).is_some() =>
            {
                TreeNodeRecursion::Stop
            }
            _ => TreeNodeRecursion::Continue,
        })
    })?;
    Ok(found == TreeNodeRecursion::Stop)
}
