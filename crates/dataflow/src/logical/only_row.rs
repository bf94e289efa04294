//! Lets a correlated scalar subquery do without an aggregate.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{exec_err, internal_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::array_agg;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;

/// DataFusion runs such a subquery only if it aggregates. So its rows are gathered in a list, and
/// the outer row that meets a list of several fails.
#[derive(Debug)]
pub struct GatherScalarSubqueries;

impl AnalyzerRule for GatherScalarSubqueries {
    fn name(&self) -> &str {
        "gather_scalar_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |expr, _| match expr {
            Expr::ScalarSubquery(scalar)
                if !scalar.outer_ref_columns.is_empty() && needs_gathering(&scalar.subquery) =>
            {
                let value = Expr::Column(scalar.subquery.schema().qualified_field(0).into());
                let gathered = LogicalPlanBuilder::from(Arc::clone(&scalar.subquery))
                    .aggregate(Vec::<Expr>::new(), [array_agg(value)])?;
                let list = Expr::ScalarSubquery(scalar.with_plan(Arc::new(gathered.build()?)));
                Ok(Transformed::yes(
                    ScalarUDF::from(OnlyRow(Signature::any(1, Volatility::Immutable)))
                        .call(vec![list]),
                ))
            }
            other => Ok(Transformed::no(other)),
        })
    }
}

fn needs_gathering(plan: &LogicalPlan) -> bool {
    plan.schema().fields().len() == 1 && plan.max_rows().is_none_or(|rows| rows > 1)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OnlyRow(Signature);

impl ScalarUDFImpl for OnlyRow {
    fn name(&self) -> &str {
        "only_row"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        match arg_types {
            [DataType::List(item)] => Ok(item.data_type().clone()),
            other => internal_err!("only_row cannot take {other:?}"),
        }
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let lists = args.args[0].to_array(args.number_rows)?;
        let lists = lists.as_list::<i32>();
        let only = |row: usize| match if lists.is_valid(row) { lists.value_length(row) } else { 0 }
        {
            0 => Ok(None),
            1 => Ok(Some(lists.value_offsets()[row] as u32)),
            rows => exec_err!("a subquery that is used as a value gave {rows} rows"),
        };
        let places = (0..lists.len()).map(only).collect::<Result<UInt32Array>>()?;
        Ok(ColumnarValue::Array(take(lists.values(), &places, None)?))
    }
}
