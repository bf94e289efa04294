//! The logical node of `JOIN ... FOR SYSTEM_TIME AS OF`.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, DFSchemaRef, internal_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unalias;
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::utils::{conjunction, find_valid_equijoin_key_pair};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Extension, JoinType, LogicalPlan, Operator,
    UserDefinedLogicalNodeCore, build_join_schema,
};

use super::window_node::window_type;

/// Joins each left row to the newest right row that has its keys and whose time is not after its
/// own. Of rows with one time, the last counts. A NULL key or time matches nothing.
///
/// The left columns come first, then the right ones.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct AsOfNode {
    pub left: LogicalPlan,
    pub right: LogicalPlan,
    /// Left and right keys. Those of a pair have one type.
    pub on: Vec<(Expr, Expr)>,
    /// Over both sides. It judges the one row that was picked, and never picks another.
    pub filter: Option<Expr>,
    /// A timestamp in nanoseconds.
    pub left_time: Expr,
    /// A timestamp in nanoseconds.
    pub right_time: Expr,
    /// Whether a left row without a match is padded with NULLs.
    pub keeps_unmatched: bool,
    schema: DFSchemaRef,
}

/// Plans an as-of join of two inputs, each with its time, on the conjunction of `terms`.
pub fn as_of_join(
    (left, left_time): (LogicalPlan, Expr),
    (right, right_time): (LogicalPlan, Expr),
    terms: Vec<Expr>,
    keeps_unmatched: bool,
) -> Result<LogicalPlan> {
    let schema = joined(&left, &right, keeps_unmatched)?;
    let (mut on, mut rest) = (Vec::new(), Vec::new());
    for term in terms {
        match key_pair(&term, left.schema(), right.schema())? {
            Some(pair) => on.push(in_one_type(pair, &schema)?),
            None => rest.push(term),
        }
    }
    let filter = conjunction(rest).map(|filter| match filter.get_type(&schema)? {
        DataType::Boolean | DataType::Null => filter.cast_to(&DataType::Boolean, &schema),
        other => plan_err!("the condition of a join must be a BOOLEAN, not {other}"),
    });
    let node = AsOfNode {
        left_time: in_nanoseconds(left_time, left.schema())?,
        right_time: in_nanoseconds(right_time, right.schema())?,
        filter: filter.transpose()?,
        left,
        right,
        on,
        keeps_unmatched,
        schema,
    };
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
}

fn joined(left: &LogicalPlan, right: &LogicalPlan, keeps_unmatched: bool) -> Result<DFSchemaRef> {
    let kind = if keeps_unmatched { JoinType::Left } else { JoinType::Inner };
    build_join_schema(left.schema(), right.schema(), &kind).map(Arc::new)
}

fn key_pair(term: &Expr, left: &DFSchema, right: &DFSchema) -> Result<Option<(Expr, Expr)>> {
    let Expr::BinaryExpr(BinaryExpr { left: first, op, right: second }) = term else {
        return Ok(None);
    };
    match (op, find_valid_equijoin_key_pair(first, second, left, right)?) {
        (Operator::Eq, pair) => Ok(pair),
        // As a filter it would judge the newest row of any key, which is never what is meant.
        (Operator::IsNotDistinctFrom, Some(_)) => plan_err!(
            "the keys of FOR SYSTEM_TIME AS OF are compared with =, not IS NOT DISTINCT FROM; \
             to match NULLs, put coalesce around both"
        ),
        _ => Ok(None),
    }
}

fn in_one_type((left, right): (Expr, Expr), schema: &DFSchema) -> Result<(Expr, Expr)> {
    let types = [left.get_type(schema)?, right.get_type(schema)?];
    let common =
        if types.iter().any(DataType::is_decimal) && types.iter().any(DataType::is_floating) {
            DataType::Float64
        } else {
            BinaryTypeCoercer::new(&types[0], &Operator::Eq, &types[1]).get_input_types()?.0
        };
    Ok((left.cast_to(&common, schema)?, right.cast_to(&common, schema)?))
}

fn in_nanoseconds(time: Expr, schema: &DFSchema) -> Result<Expr> {
    let found = time.get_type(schema)?;
    match window_type(&found) {
        Ok(wanted) => time.cast_to(&wanted, schema),
        Err(_) => plan_err!(
            "the time of FOR SYSTEM_TIME AS OF must be a TIMESTAMP, not {found}; \
             convert it with CAST or to_timestamp"
        ),
    }
}

impl PartialOrd for AsOfNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let parts = |node: &Self| (node.expressions(), node.keeps_unmatched);
        (&self.left, &self.right, parts(self)).partial_cmp(&(
            &other.left,
            &other.right,
            parts(other),
        ))
    }
}

impl UserDefinedLogicalNodeCore for AsOfNode {
    fn name(&self) -> &str {
        "AsOfJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.left, &self.right]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        let keys = self.on.iter().flat_map(|(left, right)| [left, right]);
        let times = [&self.left_time, &self.right_time];
        times.into_iter().chain(keys).chain(&self.filter).cloned().collect()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.right.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.keeps_unmatched { "Left" } else { "Inner" };
        write!(f, "{kind} AsOfJoin: {} <= {}", self.right_time, self.left_time)?;
        self.on.iter().try_for_each(|(left, right)| write!(f, ", {left} = {right}"))?;
        self.filter.iter().try_for_each(|filter| write!(f, " Filter: {filter}"))
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let missing = || internal_datafusion_err!("AsOfJoin lacks an input or an expression");
        let [left, right] = inputs.try_into().map_err(|_| missing())?;
        // The optimizer pushes a filter into every input of a node or into none. On the right it
        // would bring older rows to light, so there it is taken off again.
        let right = match right {
            LogicalPlan::Filter(pushed) if *pushed.input == self.right => self.right.clone(),
            other => other,
        };
        let mut exprs = exprs.into_iter().map(unalias);
        let mut next = || exprs.next().ok_or_else(missing);
        // The columns of a UNION get their types only when the plan is analyzed.
        let schema = joined(&left, &right, self.keeps_unmatched)?;
        Ok(Self {
            left_time: in_nanoseconds(next()?, &schema)?,
            right_time: in_nanoseconds(next()?, &schema)?,
            on: self
                .on
                .iter()
                .map(|_| in_one_type((next()?, next()?), &schema))
                .collect::<Result<_>>()?,
            filter: self.filter.as_ref().map(|_| next()).transpose()?,
            keeps_unmatched: self.keeps_unmatched,
            schema,
            left,
            right,
        })
    }

    /// The optimizer adds the columns of the node's own expressions.
    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let width = self.left.schema().fields().len();
        let columns = || output_columns.iter().copied();
        Some(vec![
            columns().filter(|&index| index < width).collect(),
            columns().filter_map(|index| index.checked_sub(width)).collect(),
        ])
    }
}
