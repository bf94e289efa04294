//! From logical plans to execution plans. The part of a plan that reads a stream becomes one
//! unbounded leaf, which runs a dataflow.

use std::fmt;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, TableScan, UNNAMED_TABLE, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{
    DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner as _,
};
use freshetdb_dataflow::logical::{
    AsOfPlanner, PatternPlanner, WindowPlanner, check_subqueries, guard_filters, is_stream,
};

use super::unwind_exec::CatchPanicExec;
use crate::access::{self, Access};
use crate::catalog::{self, Snapshots};
use crate::engine::{Engine, upgrade};
use crate::pools;
use crate::query::plan_select;

#[derive(Debug)]
pub(crate) struct PhysicalPlanner(pub Weak<Engine>);

fn state_of(session: &dyn Session) -> Result<&SessionState> {
    session
        .as_any()
        .downcast_ref()
        .ok_or_else(|| internal_datafusion_err!("the session is not a SessionState"))
}

#[async_trait]
impl QueryPlanner for PhysicalPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let engine = upgrade(&self.0)?;
        let mut state = state_of(session)?.clone();
        let access = Access::connected(&engine, &access::user_of(state.config()))?;
        // Whatever the pools' limits, it stays possible to see what they are doing.
        let is_status = is_status(plan)?;
        let is_governed = engine.pools.are_in_use() && !(is_status && access.is_administrator);
        let pool = is_governed.then(|| engine.pools.classify(&access)).transpose()?;
        state.config_mut().set_extension(Arc::new(Snapshots::take(&access, plan)?));
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![
            Arc::new(WindowPlanner),
            Arc::new(AsOfPlanner),
            Arc::new(PatternPlanner),
            Arc::new(StreamPlanner(Arc::clone(&engine))),
        ]);
        let plan = wrap_streams(guard_filters(plan.clone())?)?;
        check_subqueries(&plan)?;
        let mut plan = planner.create_physical_plan(&plan, &state).await?;
        if let Some(pool) = pool {
            plan = pools::govern(plan, pool, !is_status)?;
        }
        Ok(Arc::new(CatchPanicExec(plan)))
    }
}

/// Whether `plan` reads only system views, or holds the result of a statement that has run.
fn is_status(plan: &LogicalPlan) -> Result<bool> {
    let mut is_status = true;
    plan.apply_with_subqueries(|node| {
        is_status &= match node {
            LogicalPlan::TableScan(TableScan { table_name: name, .. }) => {
                catalog::is_reserved(name.table()) || name.table() == UNNAMED_TABLE
            }
            LogicalPlan::EmptyRelation(empty) => !empty.produce_one_row,
            other => !other.inputs().is_empty(),
        };
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_status)
}

/// Wraps the streams in `plan`, from as high up as there is no `LIMIT` below. What stands above a
/// limit has finite input, and is left to DataFusion.
fn wrap_streams(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !is_stream(&plan)? {
        return Ok(plan);
    }
    if matches!(plan, LogicalPlan::Explain(_))
        || plan.exists(|node| Ok(matches!(node, LogicalPlan::Limit(_))))?
    {
        return Ok(plan.map_children(|child| wrap_streams(child).map(Transformed::yes))?.data);
    }
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(StreamNode(plan)) }))
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct StreamNode(LogicalPlan);

impl UserDefinedLogicalNodeCore for StreamNode {
    fn name(&self) -> &str {
        "Stream"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.0.display_indent())
    }

    fn with_exprs_and_inputs(&self, _exprs: Vec<Expr>, _inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self(self.0.clone()))
    }
}

struct StreamPlanner(Arc<Engine>);

#[async_trait]
impl ExtensionPlanner for StreamPlanner {
    async fn plan_extension(
        &self,
        _planner: &dyn datafusion::physical_planner::PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _logical_inputs: &[&LogicalPlan],
        _physical_inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(StreamNode(plan)) = node.as_any().downcast_ref() else {
            return Ok(None);
        };
        Ok(Some(Arc::new(plan_select(&self.0, state_of(session)?, plan)?)))
    }
}
