//! A table as DataFusion reads it: the rows that it has when the query starts.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::{TableType, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::Boundedness;
use freshetdb_dataflow::logical::FollowedTable;
use freshetdb_store::{Slice, Table, TableId};
use futures::future::{Either, ready};
use futures::{StreamExt, TryStreamExt, stream};

use super::definition::ROW_NUMBER;
use super::prune::Pruning;
use crate::Result;
use crate::catalog::Snapshots;
use crate::engine::{Engine, upgrade};
use crate::planner::SourceExec;
use crate::write::Layout;

/// A scan is split among the workers only if each gets this many rows. A smaller one keeps its
/// rows in order.
const PARTITION_ROWS: u64 = 128 << 10;

/// Its columns are the stored ones, and then [`ROW_NUMBER`].
#[derive(Debug)]
pub(crate) struct StoredTable {
    engine: Weak<Engine>,
    layout: Arc<Layout>,
    schema: SchemaRef,
}

impl StoredTable {
    pub(crate) fn new(engine: &Arc<Engine>, layout: Arc<Layout>) -> Self {
        let fields = layout.stored.fields().iter().zip(layout.columns.fields());
        let fields = fields
            .map(|(stored, declared)| Field::clone(stored).with_nullable(declared.is_nullable()));
        let number = Field::new(ROW_NUMBER, DataType::UInt64, false);
        let schema = Arc::new(Schema::new(fields.chain([number]).collect::<Vec<_>>()));
        Self { engine: Arc::downgrade(engine), layout, schema }
    }
}

/// The stored table that `scan` reads, if it reads one.
pub(crate) fn table_of(scan: &TableScan) -> Option<FollowedTable> {
    let provider = source_as_provider(&scan.source).ok()?;
    let StoredTable { layout, schema, .. } = provider.downcast_ref()?;
    Some(FollowedTable { table: layout.id, schema: Arc::clone(schema), key: layout.key.clone() })
}

/// How many times `plan` reads `table`.
pub(crate) fn scans_of(plan: &LogicalPlan, table: TableId) -> Result<usize> {
    let mut scans = 0;
    plan.apply_with_subqueries(|node| {
        scans += usize::from(
            matches!(node, LogicalPlan::TableScan(scan) if table_of(scan).is_some_and(|read| read.table == table)),
        );
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(scans)
}

#[async_trait]
impl TableProvider for StoredTable {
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
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let engine = upgrade(&self.engine)?;
        let table = Snapshots::table(&engine, state, self.layout.id)?;
        let pruning = Pruning::new(state, &self.layout, filters);
        let keys = pruning.keys(&self.layout)?;
        if keys.is_some() && !table.is_indexed() {
            engine.tables.load_index(&engine, &table);
        }
        let keys = keys.filter(|_| table.is_indexed());
        let (shared, is_lookup) = (Arc::clone(&table), keys.is_some());
        let find = move || match keys {
            Some(keys) => Ok(shared.slices(&shared.find(&keys)?)?),
            None => pruning.slices(&shared),
        };
        let slices = if table.file_count() == 0 { find()? } else { engine.compute(find).await? };

        let projection =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let schema = Arc::new(self.schema.project(&projection)?);
        let stored = |column: usize| match column {
            stored if stored < self.layout.stored.fields().len() => stored,
            _ => table.row_number_column(),
        };
        let columns: Vec<_> = projection.into_iter().map(stored).collect();
        let rows: u64 = slices.iter().map(|slice| slice.rows().len()).sum();
        let label = format!(
            "table={}, {}rows={rows} of {}",
            self.layout.name,
            if is_lookup { "by key, " } else { "" },
            table.rows().len()
        );

        let workers = engine.environment.scheduler.workers();
        let partitions = workers.min((rows / PARTITION_ROWS) as usize).max(1);
        let scan = Arc::new(Scan { table, slices, columns, schema: Arc::clone(&schema) });
        let open = move |partition, _: &_| {
            let (engine, shared) = (Arc::clone(&engine), Arc::clone(&scan));
            let read = move |slice: usize| {
                let scan = Arc::clone(&shared);
                match scan.slices[slice].is_in_memory() {
                    true => Either::Left(ready(scan.read(slice))),
                    false => Either::Right(engine.compute(move || scan.read(slice))),
                }
            };
            let slices = stream::iter((partition..scan.slices.len()).step_by(partitions));
            let batches = slices.map(read).buffered(1 + workers / partitions);
            batches.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
        };
        Ok(Arc::new(
            SourceExec::new("TableScanExec", label, schema, Boundedness::Bounded, open)
                .with_size(partitions, rows),
        ))
    }
}

struct Scan {
    table: Arc<Table>,
    slices: Vec<Slice>,
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl Scan {
    fn read(&self, slice: usize) -> Result<Vec<RecordBatch>> {
        let declared = |batch: RecordBatch| {
            let (_, columns, rows) = batch.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
        };
        self.table.read(&self.slices[slice], &self.columns)?.into_iter().map(declared).collect()
    }
}
