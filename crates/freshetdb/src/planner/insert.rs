//! Plans the rows of an `INSERT`, in its target's columns and types.

use std::collections::HashSet;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use freshetdb_dataflow::Target;
use freshetdb_formats::DecodeOptions;
use freshetdb_sql::Insert;
use freshetdb_sql::sqlparser::ast::{self, SelectItem, SetExpr};

use super::Planner;
use super::assign::{JSON_VALUE, assign};
use super::values::{are_messages, plain_values, plan_values};
use crate::{Error, Result, catalog, sys};

impl Planner<'_> {
    pub(crate) fn insert(&mut self, insert: &Insert) -> Result<(LogicalPlan, Target)> {
        let refuse = |message: String| Error::sql(message, insert.target.span);
        let mut options = insert.options.clone();
        let mut decode = DecodeOptions::default();
        if let Some(unit) = options.take("timestamp_unit") {
            decode
                .set(&unit.key, &unit.text()?)
                .map_err(|error| Error::sql(error.to_string(), unit.span))?;
        }
        options.finish("INSERT", &["timestamp_unit"])?;
        let names: Vec<_> = insert.columns.iter().map(|column| column.value.clone()).collect();
        if insert.target.text.eq_ignore_ascii_case(sys::BLACKHOLE) {
            return Ok((self.named_query(&insert.source, &names)?, Target::Blackhole));
        }

        let topic = catalog::topic(self.engine, &insert.target)?;
        let (spec, target) = (topic.spec(), Target::topic(&topic));
        self.uses.insert(spec.name.to_lowercase());
        let values = plain_values(insert);
        if let Some(messages) = values.filter(|values| spec.raw && are_messages(values)) {
            return Ok((plan_values(self.state, messages, &spec.schema, None)?, target));
        }
        if spec.raw {
            let plan = self.named_query(&insert.source, &names)?;
            let fields = plan.schema().fields();
            if fields.iter().any(|field| matches!(field.data_type(), DataType::Union(..))) {
                return Err(refuse(format!("topic `{}` {JSON_VALUE}", spec.name)));
            }
            if let Some((_, twice)) = fields.iter().enumerate().find(|(index, field)| {
                fields[..*index].iter().any(|other| other.name() == field.name())
            }) {
                return Err(refuse(format!(
                    "two columns are named `{}`, and a JSON object needs distinct names",
                    twice.name()
                )));
            }
            return Ok((plan, target));
        }

        let given = given_columns(insert, &spec.schema)?;
        let plan = match values {
            Some(values) => plan_values(
                self.state,
                values,
                &spec.schema.project(&given)?,
                decode.timestamp_unit,
            )?,
            None => {
                let mut source = insert.source.clone();
                name_by_position(&mut source.ast.body);
                self.query(&source)?
            }
        };
        let source = plan.schema();
        if source.fields().len() != given.len() {
            return Err(refuse(format!(
                "INSERT into `{}` needs {} column(s), but the query gives {}",
                spec.name,
                given.len(),
                source.fields().len()
            )));
        }
        let mut columns = Vec::new();
        for (index, field) in spec.schema.fields().iter().enumerate() {
            let value = match given.iter().position(|&column| column == index) {
                Some(position) => assign(
                    Expr::Column(source.qualified_field(position).into()),
                    source.field(position).data_type(),
                    field,
                    decode.timestamp_unit,
                )
                .map_err(refuse)?,
                None if field.is_nullable() => lit(ScalarValue::try_from(field.data_type())?),
                None => {
                    return Err(refuse(format!(
                        "column `{}` of `{}` is NOT NULL, so INSERT must give it",
                        field.name(),
                        spec.name
                    )));
                }
            };
            columns.push(value.alias(field.name()));
        }
        Ok((LogicalPlanBuilder::from(plan).project(columns)?.build()?, target))
    }
}

/// The index in `schema` of each column that the statement gives.
pub(super) fn given_columns(insert: &Insert, schema: &Schema) -> Result<Vec<usize>> {
    if insert.columns.is_empty() {
        return Ok((0..schema.fields().len()).collect());
    }
    let mut given = Vec::new();
    for name in &insert.columns {
        match schema
            .fields()
            .iter()
            .position(|field| field.name().to_lowercase() == name.value.to_lowercase())
        {
            Some(index) if given.contains(&index) => {
                return Err(Error::sql(
                    format!("column `{}` is named twice", name.value),
                    name.span,
                ));
            }
            Some(index) => given.push(index),
            None => {
                return Err(Error::sql(
                    format!("topic `{}` has no column `{}`", insert.target, name.value),
                    name.span,
                ));
            }
        }
    }
    Ok(given)
}

/// Columns go by position, so `SELECT NULL, NULL` must not fail for having one name twice.
fn name_by_position(query: &mut SetExpr) {
    match query {
        SetExpr::Select(select) => {
            let mut columns = HashSet::new();
            for (position, item) in select.projection.iter_mut().enumerate() {
                let SelectItem::UnnamedExpr(expr) = item else { continue };
                let keeps_name = match expr {
                    ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) => {
                        columns.insert(expr.to_string().to_lowercase())
                    }
                    // It may give several columns.
                    ast::Expr::Function(call) => {
                        call.name.to_string().eq_ignore_ascii_case("unnest")
                    }
                    _ => false,
                };
                if !keeps_name {
                    *item = SelectItem::ExprWithAlias {
                        expr: expr.clone(),
                        alias: ast::Ident::new(format!("#{}", position + 1)),
                    };
                }
            }
        }
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|side| name_by_position(side))
        }
        SetExpr::Query(query) => name_by_position(&mut query.body),
        _ => {}
    }
}
