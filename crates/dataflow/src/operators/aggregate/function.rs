//! One aggregate function of a window.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::{AggregateUDF, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::distinct::Distinct;

#[derive(Debug)]
pub(crate) struct Function {
    expr: Arc<AggregateFunctionExpr>,
    /// The type of the argument, if `DISTINCT` is applied here before `expr` sees it.
    distinct: Option<DataType>,
    pub state_types: Vec<DataType>,
}

impl Function {
    /// Functions that ignore NULLs and order, so that one vectorized `DISTINCT` serves them all.
    pub(crate) const PLAIN_DISTINCT: [&str; 4] = ["count", "sum", "avg", "bit_xor"];

    pub(crate) fn try_new(
        expr: Arc<AggregateFunctionExpr>,
        distinct: Option<DataType>,
    ) -> Result<Self> {
        let state_types = match &distinct {
            Some(argument) => vec![DataType::new_list(argument.clone(), true)],
            None => expr.state_fields()?.iter().map(|field| field.data_type().clone()).collect(),
        };
        // Refuses at planning time a function that has no accumulator for its arguments.
        if expr.groups_accumulator_supported() {
            expr.create_groups_accumulator()?;
        } else {
            expr.create_accumulator()?;
        }
        Ok(Self { expr, distinct, state_types })
    }

    pub(crate) fn ignores_order(&self) -> bool {
        ignores_order(self.expr.fun())
    }

    /// An accumulator for one group.
    pub(crate) fn single(&self) -> Result<Box<dyn datafusion::logical_expr::Accumulator>> {
        self.expr.create_accumulator()
    }

    pub(crate) fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        let accumulator = if self.expr.groups_accumulator_supported() {
            self.expr.create_groups_accumulator()?
        } else {
            let expr = Arc::clone(&self.expr);
            Box::new(GroupsAccumulatorAdapter::new(move || expr.create_accumulator()))
        };
        match &self.distinct {
            Some(argument) => Ok(Box::new(Distinct::try_new(argument, accumulator)?)),
            None => Ok(accumulator),
        }
    }
}

/// Whether a function's result is known not to depend on the order of its rows, rounding aside.
/// DataFusion's own mostly do not declare that, so they go by name.
pub(crate) fn ignores_order(function: &AggregateUDF) -> bool {
    const ORDERED: [&str; 6] =
        ["any_value", "array_agg", "first_value", "last_value", "nth_value", "string_agg"];
    static BUILT_IN: LazyLock<Vec<Arc<AggregateUDF>>> =
        LazyLock::new(all_default_aggregate_functions);
    match BUILT_IN.iter().any(|built_in| **built_in == *function) {
        true => !ORDERED.contains(&function.name()),
        false => function.order_sensitivity().is_insensitive(),
    }
}
