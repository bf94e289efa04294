//! The answers at rest, from a database of their own that runs no stream and is never restarted.

use freshetdb::datafusion::arrow::array::RecordBatch;
use freshetdb::datafusion::execution::SessionState;
use freshetdb::datafusion::logical_expr::LogicalPlan;
use freshetdb::datafusion::physical_plan::collect;
use freshetdb::runtime::Storage;
use freshetdb::{Database, Result};

use super::rows::{Rows, attempt, rows_of};
use crate::support::TestDb;

pub struct Oracle(pub TestDb);

/// A query that is optimized once, as that costs more than running it.
pub struct Prepared {
    state: SessionState,
    plan: LogicalPlan,
}

impl Oracle {
    pub async fn new() -> Self {
        Self(TestDb::open(Storage::memory(), Database::builder().with_workers(1)).await)
    }

    pub async fn prepare(&self, select: &str) -> Result<Prepared, String> {
        attempt(async {
            let (state, plan) = self.0.session.sql(select).await?.into_parts();
            Ok(Prepared { plan: state.optimize(&plan)?, state })
        })
        .await
    }
}

impl Prepared {
    /// The answer over the rows that are stored now.
    pub async fn answer(&self) -> Result<Rows, String> {
        Ok(rows_of(&attempt(self.batches()).await?))
    }

    async fn batches(&self) -> Result<Vec<RecordBatch>> {
        let Self { state, plan } = self;
        let plan = state.query_planner().create_physical_plan(plan, state).await?;
        Ok(collect(plan, state.task_ctx()).await?)
    }
}
