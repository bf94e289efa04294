//! Refuses the clauses of aggregates on other functions, where DataFusion would ignore them.

use datafusion::execution::SessionState;
use freshetdb_sql::sqlparser::ast::{self, FunctionArguments, Spanned, VisitMut};

use super::walk::walk_exprs;
use crate::{Error, Result};

pub(super) fn check_calls(tree: &mut impl VisitMut, state: &SessionState) -> Result<()> {
    walk_exprs(tree, |expr| {
        let ast::Expr::Function(call) = expr else { return Ok(()) };
        let arguments =
            if let FunctionArguments::List(list) = &call.args { Some(list) } else { None };
        let clauses = [
            ("FILTER", call.filter.is_some()),
            ("OVER", call.over.is_some()),
            ("WITHIN GROUP", !call.within_group.is_empty()),
            ("IGNORE NULLS or RESPECT NULLS", call.null_treatment.is_some()),
            ("DISTINCT or ALL", arguments.is_some_and(|list| list.duplicate_treatment.is_some())),
            (
                "a clause among its arguments",
                arguments.is_some_and(|list| !list.clauses.is_empty()),
            ),
        ];
        let Some((clause, _)) = clauses.into_iter().find(|&(_, is_given)| is_given) else {
            return Ok(());
        };
        let name = call.name.to_string().to_lowercase();
        let is_scalar = state.scalar_functions().contains_key(&name)
            || state.higher_order_functions().contains_key(&name);
        match is_scalar {
            true => Err(Error::sql(
                format!("{name} is not an aggregate, so it cannot take {clause}"),
                call.name.span(),
            )),
            false => Ok(()),
        }
    })
}
