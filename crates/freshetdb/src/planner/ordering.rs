//! Rewrites the `ORDER BY` clauses that DataFusion cannot plan as they are written.

use freshetdb_sql::sqlparser::ast::{self, Distinct, OrderByKind, SelectItem, SetExpr, Value};

use super::walk::{Walker, walk};
use crate::Result;

pub(super) fn simplify(query: &mut ast::Query) -> Result<()> {
    walk(query, &mut Orders)
}

struct Orders;

impl Walker for Orders {
    /// Under `DISTINCT`, a key that repeats an expression of the select list becomes its position.
    fn enter_query(&mut self, query: &mut ast::Query) -> Result<()> {
        if let SetExpr::Select(select) = query.body.as_ref()
            && select.distinct == Some(Distinct::Distinct)
            && let Some(ast::OrderBy { kind: OrderByKind::Expressions(keys), .. }) =
                &mut query.order_by
        {
            let items = select.projection.iter().map_while(|item| match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    Some(expr)
                }
                _ => None,
            });
            for key in keys {
                // A bare name may be an alias, and a number is a position already.
                if !matches!(key.expr, ast::Expr::Identifier(_) | ast::Expr::Value(_))
                    && let Some(index) = items.clone().position(|item| *item == key.expr)
                {
                    key.expr = ast::Expr::value(Value::Number((index + 1).to_string(), false));
                }
            }
        }
        Ok(())
    }

    /// A subquery in an expression is a set, so its order matters only if it picks the rows.
    fn leave_expr(&mut self, expr: &mut ast::Expr) -> Result<()> {
        if let ast::Expr::Exists { subquery, .. }
        | ast::Expr::InSubquery { subquery, .. }
        | ast::Expr::Subquery(subquery) = expr
            && subquery.limit_clause.is_none()
            && subquery.fetch.is_none()
            && subquery.pipe_operators.is_empty()
            && (subquery.body.as_select())
                .is_none_or(|select| !matches!(select.distinct, Some(Distinct::On(_))))
        {
            subquery.order_by = None;
        }
        Ok(())
    }
}
