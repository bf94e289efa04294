//! An expression that is planned once and evaluated for as long as its table lives.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};
use parking_lot::Mutex;

use crate::arrays::evaluate;
use crate::error::guarded;
use crate::logical::{StepClock, read_step_clock};

/// A column's default, or a partition expression.
#[derive(Debug)]
pub struct Formula {
    expr: Expr,
    physical: PhysicalExprRef,
    /// Absent if the result depends on the row alone.
    clock: Option<Mutex<StepClock>>,
}

impl Formula {
    /// Plans `expr`, which reads the columns of `schema`, under the rules that a query has.
    pub fn try_new(state: &SessionState, expr: Expr, schema: &SchemaRef) -> Result<Self> {
        let schema = Arc::new(DFSchema::try_from(Arc::clone(schema))?);
        let input = LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: true,
            schema: Arc::clone(&schema),
        });
        let plan = LogicalPlanBuilder::from(input).project([expr])?.build()?;
        let plan = read_step_clock(plan, state.config_options())?;
        let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
        let mut expr = Expr::default();
        plan.apply_expressions(|analyzed| {
            expr = analyzed.clone().unalias_nested().data;
            Ok(TreeNodeRecursion::Stop)
        })?;
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&schema))
            .with_config_options(Arc::clone(state.config_options()));
        let expr = ExprSimplifier::new(context.build()).simplify(expr)?;

        let (clock, context) = (StepClock::default(), PhysicalPlanningContext::default());
        let physical = create_physical_expr(
            &clock.bind(expr.clone())?,
            &schema,
            state.execution_props(),
            &context,
        )?;
        let varies = expr.exists(|node| Ok(node.is_volatile_node()))?;
        Ok(Self { expr, physical, clock: varies.then(|| Mutex::new(clock)) })
    }

    /// The expression as the optimizer leaves it in a filter.
    pub fn expr(&self) -> &Expr {
        &self.expr
    }

    /// Whether the result depends on the row alone.
    pub fn is_immutable(&self) -> bool {
        self.clock.is_none()
    }

    /// The value for each of `rows`, when the time is `now`.
    pub fn evaluate(&self, rows: &RecordBatch, now: i64) -> Result<ArrayRef> {
        let _clock = self.clock.as_ref().map(Mutex::lock).inspect(|clock| clock.set(now));
        guarded(|| evaluate(&self.physical, rows))
    }
}
