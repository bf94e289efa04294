//! One aggregate function of a window.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::GroupsAccumulator;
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
    pub(crate) const PLAIN_DISTINCT: [&str; 3] = ["count", "sum", "avg"];

    pub(crate) fn try_new(
        expr: Arc<AggregateFunctionExpr>,
        distinct: Option<DataType>,
    ) -> Result<Self> {
        let state_types = match &distinct {
            Some(argument) => vec![DataType::new_list(argument.clone(), true)],
            None => expr
                .state_fields()?
                .iter()
                .map(|field| field.data_type().clone())
                .collect(),
        };
        // Refuses at planning time a function that has no accumulator for its arguments.
        if expr.groups_accumulator_supported() {
            expr.create_groups_accumulator()?;
        } else {
            expr.create_accumulator()?;
        }
        Ok(Self {
            expr,
            distinct,
            state_types,
        })
    }

    /// Whether the result is known not to depend on the order of the rows, rounding aside.
    pub(crate) fn ignores_order(&self) -> bool {
        matches!(
            self.expr.fun().name(),
            "count" | "sum" | "avg" | "min" | "max"
        )
    }

    pub(super) fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        let accumulator = if self.expr.groups_accumulator_supported() {
            self.expr.create_groups_accumulator()?
        } else {
            let expr = Arc::clone(&self.expr);
            Box::new(GroupsAccumulatorAdapter::new(move || {
                expr.create_accumulator()
            }))
        };
        match &self.distinct {
            Some(argument) => Ok(Box::new(Distinct::try_new(argument, accumulator)?)),
            None => Ok(accumulator),
        }
    }
}
