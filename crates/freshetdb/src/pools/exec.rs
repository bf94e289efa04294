//! Holds a finite query, or a streaming `SELECT`, to its pool's limits.

use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{Pool, Share, Slot};

/// The operators that poll their inputs in tasks of their own, where the root's meter does not reach.
const SPAWNERS: [&str; 4] =
    ["RepartitionExec", "CoalescePartitionsExec", "SortPreservingMergeExec", "AnalyzeExec"];

/// `plan`, as one that keeps to the CPU and memory of `pool`, and first waits for a slot if it `queues`.
pub(crate) fn govern(
    plan: Arc<dyn ExecutionPlan>,
    pool: Arc<Pool>,
    queues: bool,
) -> Result<Arc<dyn ExecutionPlan>> {
    let share = Share::current().unwrap_or_else(|| pool.share());
    let wrap = |input, root| {
        Arc::new(PoolExec { input, share: Arc::clone(&share), root }) as Arc<dyn ExecutionPlan>
    };
    let inside = plan.transform_up(|node| {
        if node.children().is_empty() {
            return Ok(Transformed::yes(wrap(node, None)));
        }
        if !SPAWNERS.contains(&node.name()) {
            return Ok(Transformed::no(node));
        }
        node.map_children(|input| Ok(Transformed::yes(wrap(input, None))))
    })?;
    Ok(wrap(inside.data, Some(Arc::new(Root { pool, queues, running: Mutex::default() }))))
}

#[derive(Debug)]
struct Root {
    pool: Arc<Pool>,
    queues: bool,
    /// What the partitions of the plan share while any of them runs.
    running: Mutex<Weak<Running>>,
}

#[derive(Debug)]
struct Running {
    slot: Option<Slot>,
    share: Arc<Share>,
    context: Arc<TaskContext>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.share.set_busy(false);
    }
}

impl Root {
    fn start(&self, share: &Arc<Share>, context: &TaskContext) -> Result<Arc<Running>> {
        let mut running = self.running.lock();
        if let Some(running) = running.upgrade() {
            return Ok(running);
        }
        let runtime = RuntimeEnv {
            memory_pool: self.pool.query_memory(),
            ..RuntimeEnv::clone(&context.runtime_env())
        };
        let context = TaskContext::new(
            context.task_id(),
            context.session_id(),
            context.session_config().clone(),
            context.scalar_functions().clone(),
            context.higher_order_functions().clone(),
            context.aggregate_functions().clone(),
            context.window_functions().clone(),
            Arc::new(runtime),
        );
        let started = Arc::new(Running {
            slot: self.queues.then(|| self.pool.enter()).transpose()?,
            share: Arc::clone(share),
            context: Arc::new(context),
        });
        *running = Arc::downgrade(&started);
        Ok(started)
    }
}

#[derive(Debug)]
struct PoolExec {
    input: Arc<dyn ExecutionPlan>,
    share: Arc<Share>,
    root: Option<Arc<Root>>,
}

impl DisplayAs for PoolExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for PoolExec {
    fn name(&self) -> &str {
        "PoolExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            input: Arc::clone(&children[0]),
            share: Arc::clone(&self.share),
            root: self.root.clone(),
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let running =
            self.root.as_ref().map(|root| root.start(&self.share, &context)).transpose()?;
        let (input, share) = (Arc::clone(&self.input), Arc::clone(&self.share));
        let start = async move {
            if let Some(slot) = running.as_ref().and_then(|running| running.slot.as_ref()) {
                slot.admitted().await;
                share.set_busy(true);
            }
            let batches = input.execute(
                partition,
                running.as_ref().map_or(context, |running| Arc::clone(&running.context)),
            )?;
            // The slot goes with the state, at the end of the stream.
            Ok::<_, datafusion::error::DataFusionError>(stream::unfold(
                (batches, share, running),
                |(mut batches, share, running)| async {
                    let batch = share.run(true, batches.next()).await?;
                    Some((batch, (batches, share, running)))
                },
            ))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            stream::once(start).try_flatten(),
        )))
    }
}
