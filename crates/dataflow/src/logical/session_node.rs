//! The logical node that puts rows into sessions.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{DFSchemaRef, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, LogicalPlan, UserDefinedLogicalNodeCore, expr_vec_fmt, ident,
};

use super::window_node::{needed_columns, plus_nanos, window_type, with_bounds, with_times};
use crate::windows::{MILLISECOND, length};

/// The least time of a row's session.
pub(super) const SESSION_START: &str = "__session_start";

/// The greatest time of a row's session, plus the gap.
pub(super) const SESSION_END: &str = "__session_end";

/// Adds the start and the end of each row's session, and keeps the rows in their order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct SessionNode {
    pub input: LogicalPlan,
    /// A timestamp in nanoseconds.
    pub time: Expr,
    /// More nanoseconds than this between consecutive times of a partition end a session.
    pub gap: i64,
    /// What rows are partitioned by. NULL is a value like any other.
    pub keys: Vec<Expr>,
    schema: DFSchemaRef,
}

impl SessionNode {
    pub(super) fn plan(
        input: LogicalPlan,
        time: Expr,
        gap: Duration,
        keys: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let gap = length("gap", gap)?;
        let data_type = window_type(&time.get_type(input.schema())?)?;
        let time = time.cast_to(&data_type, input.schema())?;
        let schema = with_times(input.schema(), &[SESSION_START, SESSION_END], &data_type)?;
        let node = Arc::new(Self { input, time, gap, keys, schema });
        Ok(LogicalPlan::Extension(Extension { node }))
    }
}

/// Plans `SESSION` over `input`. [`super::WINDOW_COLUMNS`] replace input columns of those names.
pub fn session_table(
    input: LogicalPlan,
    time: Expr,
    gap: Duration,
    keys: Vec<Expr>,
) -> Result<LogicalPlan> {
    if !find_aggregate_exprs(&keys).is_empty() || !find_window_exprs(&keys).is_empty() {
        return plan_err!(
            "the PARTITION BY of SESSION cannot hold an aggregate or OVER; compute it in a subquery"
        );
    }
    let columns = input.schema().columns();
    let end = || ident(SESSION_END);
    let bounds = [ident(SESSION_START), end(), plus_nanos(end(), -MILLISECOND)];
    with_bounds(SessionNode::plan(input, time, gap, keys)?, columns, bounds)
}

impl PartialOrd for SessionNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let theirs = (&other.input, &other.time, other.gap, &other.keys);
        (&self.input, &self.time, self.gap, &self.keys).partial_cmp(&theirs)
    }
}

impl UserDefinedLogicalNodeCore for SessionNode {
    fn name(&self) -> &str {
        "AssignSessions"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.keys.iter().chain([&self.time]).cloned().collect()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (gap, keys) = (Duration::from_nanos(self.gap as u64), expr_vec_fmt!(self.keys));
        write!(f, "AssignSessions: time={}, gap={gap:?}, keys=[{keys}]", self.time)
    }

    fn with_exprs_and_inputs(
        &self,
        mut keys: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        let (Some(time), Some(input), Some(end)) =
            (keys.pop(), inputs.pop(), self.schema.fields().last())
        else {
            return internal_err!("AssignSessions takes a time and one input");
        };
        let schema = with_times(input.schema(), &[SESSION_START, SESSION_END], end.data_type())?;
        let keys = keys.into_iter().map(Expr::unalias).collect();
        Ok(Self { input, time: time.unalias(), gap: self.gap, keys, schema })
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![needed_columns(self.input.schema(), output_columns, &self.expressions())])
    }
}
