//! Plans YQL's `FLATTEN`.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, TableReference, UnnestOptions};
use datafusion::execution::SessionState;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ident};
use freshetdb_sql::sqlparser::ast::{self, SelectItem, Spanned, TableFactor};
use freshetdb_sql::yql::{FLATTEN, arguments_of, text_of};

use super::relations::Relation;
use super::spelling::respell_expr;
use super::{row_access, scalar};
use crate::{Error, Result};

/// One step of a `FLATTEN`.
pub(super) enum Flattening {
    Columns,
    By { kind: String, value: Box<ast::Expr>, name: String },
}

/// The table and the step, if `query` is a `FLATTEN`.
pub(super) fn take(query: &ast::Query) -> Option<(TableFactor, Flattening)> {
    let select = query.body.as_select()?;
    let SelectItem::UnnamedExpr(marker) = select.projection.first()? else { return None };
    let step = match arguments_of(marker, FLATTEN)?[..] {
        [kind, value, name] => Flattening::By {
            kind: text_of(kind)?.to_owned(),
            value: Box::new(value.clone()),
            name: text_of(name)?.to_owned(),
        },
        _ => Flattening::Columns,
    };
    Some((select.from.first()?.relation.clone(), step))
}

pub(super) fn plan(
    state: &SessionState,
    input: &Relation,
    step: &Flattening,
) -> Result<LogicalPlan> {
    let rows = LogicalPlanBuilder::from(input.plan.clone())
        .alias(TableReference::bare(input.alias.as_str()))?;
    let Flattening::By { kind, value, name } = step else { return spread_structs(rows) };
    let (mut value, span) = (value.as_ref().clone(), value.span());
    row_access::resolve_expr(&mut value, input, state)?;
    respell_expr(&mut value, rows.schema().as_arrow());
    let value = scalar(state, value, rows.schema())?;
    let is_list = matches!(value.get_type(rows.schema())?, DataType::List(_));
    if kind == "list" && !is_list {
        return Err(Error::sql(format!("FLATTEN LIST BY needs a list for `{name}`"), span));
    }

    let mut columns = rows.schema().columns();
    let replaced = columns.iter().position(|old| old.name.to_lowercase() == name.to_lowercase());
    let name = replaced.map_or_else(|| name.clone(), |at| columns.remove(at).name);
    let mut columns: Vec<_> = columns.into_iter().map(Expr::Column).collect();
    columns.insert(replaced.unwrap_or(columns.len()), value.alias(&name));
    let rows = rows.project(columns)?;
    let rows = if is_list && kind != "optional" {
        let options = UnnestOptions::new().with_preserve_nulls(false);
        rows.unnest_column_with_options(Column::from_name(name), options)?
    } else {
        rows.filter(ident(name).is_not_null())?
    };
    Ok(rows.build()?)
}

fn spread_structs(rows: LogicalPlanBuilder) -> Result<LogicalPlan> {
    let mut columns = Vec::new();
    for (table, field) in rows.schema().iter() {
        let column = Expr::Column((table, field).into());
        match field.data_type() {
            DataType::Struct(members) => columns.extend(members.iter().map(|member| {
                get_field(column.clone(), member.name().as_str()).alias(member.name())
            })),
            _ => columns.push(column),
        }
    }
    Ok(rows.project(columns)?.build()?)
}
