//! Gives the columns of a union YQL's common types. DataFusion would make a decimal of `Uint64`
//! and `Int32`, and text of a number and a string.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union};

use crate::dialect::common_type_of;

pub(super) fn in_common_types(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut has_changed = false;
    let plan = plan.transform_up(|node| match node {
        LogicalPlan::Union(mut union) => {
            // A union by name labels each of its inputs with the types of the first.
            for input in &mut union.inputs {
                *input = Arc::new(input.as_ref().clone().recompute_schema()?);
            }
            has_changed = true;
            converted(&union).map(Transformed::yes)
        }
        other if has_changed => other.recompute_schema().map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    })?;
    Ok(plan.data)
}

fn converted(union: &Union) -> Result<LogicalPlan> {
    let common = |at: usize| {
        let types = union.inputs.iter().map(|input| input.schema().field(at).data_type().clone());
        common_type_of(types)
    };
    let types = (0..union.schema.fields().len()).map(common).collect::<Result<Vec<_>>>()?;
    let convert = |input: &Arc<LogicalPlan>| {
        let columns = input.schema().columns().into_iter().zip(&types).map(|(column, to)| {
            Ok(Expr::Column(column.clone()).cast_to(to, input.schema())?.alias(column.name))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        LogicalPlanBuilder::from(Arc::clone(input)).project(columns)?.build().map(Arc::new)
    };
    let inputs = union.inputs.iter().map(convert).collect::<Result<_>>()?;
    Union::try_new_with_loose_types(inputs).map(LogicalPlan::Union)
}
