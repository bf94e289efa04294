//! A finite query that is optimized once, as that costs more than running it.

use freshetdb::Session;
use freshetdb::datafusion::arrow::array::RecordBatch;
use freshetdb::datafusion::execution::SessionState;
use freshetdb::datafusion::logical_expr::LogicalPlan;
use freshetdb::datafusion::physical_plan::collect;

use super::rows::attempt;

pub struct Prepared {
    state: SessionState,
    plan: LogicalPlan,
}

impl Prepared {
    pub async fn new(session: &Session, select: &str) -> Result<Self, String> {
        attempt(async {
            let (state, plan) = session.sql(select).await?.into_parts();
            Ok(Self { plan: state.optimize(&plan)?, state })
        })
        .await
    }

    /// The result over the rows that are stored now.
    pub async fn run(&self) -> Result<Vec<RecordBatch>, String> {
        let Self { state, plan } = self;
        attempt(async {
            let plan = state.query_planner().create_physical_plan(plan, state).await?;
            Ok(collect(plan, state.task_ctx()).await?)
        })
        .await
    }
}
