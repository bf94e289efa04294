//! A streaming `SELECT`: a dataflow whose results go to the caller, with no checkpoints.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execution_plan::Boundedness;
use freshetdb_dataflow::logical::stream_tables;
use freshetdb_dataflow::{
    Changes, Environment, Executor, OnError, Output, Progress, Settings, Target, lower,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::stepper::Stepper;
use crate::access::{self, Access};
use crate::engine::Engine;
use crate::observer::Reporter;
use crate::planner::SourceExec;
use crate::{Error, Result, Span, table};

/// The unbounded execution plan of `plan`. Its stream ends only when all its topics have.
pub(crate) fn plan_select(
    engine: &Arc<Engine>,
    state: &SessionState,
    plan: &LogicalPlan,
) -> Result<SourceExec> {
    let reads = stream_tables(plan)?;
    let mut starts = HashMap::new();
    for table in &reads {
        let start = starts.entry(table.read.topic).or_insert_with(|| table.start.clone());
        if *start != table.start {
            return Err(Error::sql(
                format!(
                    "a stream reads `{}` once, so it can have only one READ_FROM",
                    table.read.name
                ),
                Span::empty(),
            ));
        }
    }
    let flow = Arc::new(lower(
        state,
        &reads,
        vec![Output {
            plan: plan.clone(),
            target: Target::Caller,
            changes: Changes::Refused,
            emits_early: None,
            follows_clock: false,
        }],
        Settings { table_of: table::table_of, state_ttl: None },
    )?);
    let start = Progress::starting_at(
        flow.inputs().into_iter().filter_map(|topic| starts.remove_entry(&topic)),
    );

    let (engine, schema) = (Arc::clone(engine), Arc::clone(plan.schema().inner()));
    let label = flow.to_string().lines().skip(1).map(str::trim).collect::<Vec<_>>().join(" <- ");
    let unbounded = Boundedness::Unbounded { requires_infinite_memory: false };
    Ok(SourceExec::new("StreamExec", label, Arc::clone(&schema), unbounded, move |_, context| {
        let executor = Executor::try_new(
            "SELECT",
            Arc::clone(&flow),
            Environment { memory: Arc::clone(context.memory_pool()), ..engine.environment.clone() },
            start.clone().into(),
        );
        let follower = executor.map_err(Error::from).map(|executor| Follower {
            stepper: Stepper::new(&engine, executor),
            engine: Arc::clone(&engine),
            reporter: context.session_config().get_extension().unwrap_or_default(),
            schema: Arc::clone(&schema),
            user: access::user_of(context.session_config()),
            more: true,
        });
        let steps = stream::try_unfold(follower, |follower| async {
            follower?
                .next()
                .await
                .map(|next| next.map(|(batches, follower)| (batches, Ok(follower))))
        });
        steps.map_ok(stream::iter).try_flatten().boxed()
    }))
}

struct Follower {
    engine: Arc<Engine>,
    stepper: Stepper,
    reporter: Arc<Reporter>,
    schema: SchemaRef,
    user: String,
    more: bool,
}

impl Follower {
    /// The results of the next step.
    async fn next(mut self) -> Result<Option<(Vec<Result<RecordBatch>>, Self)>> {
        if !self.more {
            if self.stepper.executor.progress().has_ended() {
                return Ok(None);
            }
            self.stepper.changed().await;
        }
        let flow = self.stepper.executor.flow();
        Access::connected(&self.engine, &self.user)?
            .require_reading(flow.inputs().into_iter().chain(flow.tables()))?;
        let late_before = self.stepper.executor.progress().counters.late_rows;
        let step;
        (self.stepper, step) = self.stepper.step(&self.engine, OnError::Suspend).await?;
        self.more = step.more;
        if let Some(last) = step.rejected.last() {
            let late = self.stepper.executor.progress().counters.late_rows - late_before;
            self.reporter.notice(format!(
                "{late} row(s) were late, the last being {}: {}",
                last.row, last.message
            ));
        }
        let batches = step.outputs.into_iter().flat_map(|output| output.rows).map(|rows| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows.batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&self.schema),
                rows.batch.columns().to_vec(),
                &options,
            )?)
        });
        Ok(Some((batches.collect(), self)))
    }
}
