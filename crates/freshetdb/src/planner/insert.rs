//! Plans the rows of an `INSERT`, in its target's columns and types.

use std::borrow::Cow;
use std::collections::HashSet;

use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use freshetdb_dataflow::Target;
use freshetdb_formats::DecodeOptions;
use freshetdb_sql::sqlparser::ast::{self, CastKind, SelectItem, SetExpr, UnaryOperator, Value};
use freshetdb_sql::{Insert, Query};

use super::Planner;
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
        if spec.raw {
            let plan = self.named_query(&insert.source, &names)?;
            let fields = plan.schema().fields();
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
        let mut source = typed_values(&insert.source, &spec.schema, &given);
        if !matches!(*source.ast.body, SetExpr::Values(_)) {
            name_by_position(&mut source.to_mut().ast.body);
        }
        let plan = self.query(&source)?;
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
                Some(position) => convert(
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
fn given_columns(insert: &Insert, schema: &Schema) -> Result<Vec<usize>> {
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

fn convert(
    value: Expr,
    from: &DataType,
    column: &Field,
    unit: Option<TimeUnit>,
) -> Result<Expr, String> {
    let (name, to) = (column.name(), column.data_type());
    match (to, unit) {
        _ if from == to => Ok(value),
        (DataType::Timestamp(_, zone), Some(unit)) if from.is_integer() => {
            Ok(cast(cast(value, DataType::Timestamp(unit, zone.clone())), to.clone()))
        }
        (DataType::Timestamp(..), _) if from.is_numeric() => Err(format!(
            "a number for TIMESTAMP column `{name}` must be an integer with a unit: INSERT INTO t WITH (TIMESTAMP_UNIT = s|ms|us|ns)"
        )),
        _ if can_cast_types(from, to) => Ok(cast(value, to.clone())),
        _ => Err(format!("column `{name}` is {to}, and cannot take a value of type {from}")),
    }
}

/// Numbers in `VALUES` that are bound for a decimal column, as text, so that they do not pass
/// through a float.
fn typed_values<'a>(source: &'a Query, schema: &Schema, given: &[usize]) -> Cow<'a, Query> {
    let decimal_type = |position: usize| match schema.field(*given.get(position)?).data_type() {
        &(DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)) => {
            Some(ast::DataType::Decimal(ast::ExactNumberInfo::PrecisionAndScale(
                precision.into(),
                scale.into(),
            )))
        }
        _ => None,
    };
    let mut source = Cow::Borrowed(source);
    if (0..given.len()).any(|position| decimal_type(position).is_some())
        && let SetExpr::Values(values) = source.to_mut().ast.body.as_mut()
    {
        for (position, cell) in values.rows.iter_mut().flat_map(|row| row.iter_mut().enumerate()) {
            let Some(data_type) = decimal_type(position) else {
                continue;
            };
            let exact = number_text(cell).map_or_else(
                || cell.clone(),
                |text| ast::Expr::value(Value::SingleQuotedString(text)),
            );
            *cell = ast::Expr::Cast {
                kind: CastKind::Cast,
                expr: Box::new(exact),
                data_type,
                array: false,
                format: None,
            };
        }
    }
    source
}

fn number_text(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::Value(value)
            if let Value::Number(digits, _) = &value.value
                && !digits.contains(['e', 'E']) =>
        {
            Some(digits.clone())
        }
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr }
            if matches!(**expr, ast::Expr::Value(_)) =>
        {
            Some(format!("-{}", number_text(expr)?))
        }
        _ => None,
    }
}
