//! `INSERT ... VALUES`. Each cell is converted for its column on its own; as a query, the rows
//! would first be given a common type, and `('007'), (8)` would lose its zeros.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit,
};
use freshetdb_formats::MessageFormat;
use freshetdb_sql::Insert;
use freshetdb_sql::sqlparser::ast::{self, SetExpr, Spanned, UnaryOperator, Value};

use super::assign::assign;
use super::clauses::check_calls;
use super::insert::given_columns;
use super::scalar;
use super::spelling::respell_expr;
use super::walk::walk_exprs;
use crate::write::Layout;
use crate::{Error, Result, RowError};

/// The rows of a statement that is `VALUES` and nothing more.
pub(super) fn plain_values(insert: &Insert) -> Option<&ast::Values> {
    let ast::Query {
        with: None,
        order_by: None,
        limit_clause: None,
        fetch: None,
        body,
        pipe_operators,
        ..
    } = insert.source.ast.as_ref()
    else {
        return None;
    };
    match body.as_ref() {
        SetExpr::Values(values) if pipe_operators.is_empty() => Some(values),
        _ => None,
    }
}

/// Whether each row is one message for a raw topic, and not a field of one.
pub(super) fn are_messages(insert: &Insert, values: &ast::Values) -> bool {
    let mut formats = insert.options.iter().filter(|setting| setting.key == "format");
    if formats.any(|format| format.choice(&[MessageFormat::Raw.name()]).is_err()) {
        return false;
    }
    let is_bytes = |cell| {
        matches!(literal(cell), Some(Value::SingleQuotedString(_) | Value::HexStringLiteral(_)))
    };
    values.rows.iter().all(|row| row.len() == 1) && values.rows.iter().any(|row| is_bytes(&row[0]))
}

/// Cuts `VALUES` that are encoded as messages into runs whose cells have the same types, so that no
/// cell takes the type of its neighbours. Any other statement is one run.
pub(crate) fn runs_of_one_shape(mut insert: Insert) -> Vec<Insert> {
    if plain_values(&insert).is_none_or(|values| are_messages(&insert, values)) {
        return vec![insert];
    }
    let SetExpr::Values(values) = insert.source.ast.body.as_mut() else {
        return vec![insert];
    };
    let rows = std::mem::take(&mut values.rows);
    // Cells that are not simple literals have no shape, and match nothing.
    let shape = |cell: &ast::Expr| match (number_text(cell), literal(cell)) {
        (Some(number), _) if number.parse::<i64>().is_ok() => Some("integer"),
        (Some(number), _) if number.contains(['.', 'e', 'E']) => Some("float"),
        (_, Some(Value::SingleQuotedString(_))) => Some("text"),
        (_, Some(Value::Boolean(_))) => Some("boolean"),
        (_, Some(Value::Null)) => Some("null"),
        _ => None,
    };
    let runs = rows.chunk_by(|above, below| {
        // Rows of different lengths stay together, to be refused.
        above.len() != below.len()
            || above
                .iter()
                .zip(below.iter())
                .all(|(a, b)| shape(a).is_some() && shape(a) == shape(b))
    });
    runs.map(|rows| {
        let mut run = insert.clone();
        if let SetExpr::Values(values) = run.source.ast.body.as_mut() {
            values.rows = rows.to_vec();
        }
        run
    })
    .collect()
}

/// Plans rows whose cells go into the `columns` of `layout`.
pub(super) fn plan_values(
    state: &SessionState,
    values: &ast::Values,
    layout: &Layout,
    columns: &[usize],
    unit: Option<TimeUnit>,
) -> Result<LogicalPlan> {
    let (planner, mut rows) = (CellPlanner::new(state, unit), Vec::new());
    for (index, row) in values.rows.iter().enumerate() {
        let bad = |cause, span| Error::bad_rows(vec![RowError { index, cause }]).at(span);
        if row.len() != columns.len() {
            let cause = format!("it has {} value(s) for {} column(s)", row.len(), columns.len());
            return Err(bad(cause, row.first().map_or(crate::Span::empty(), Spanned::span)));
        }
        let cells = row.iter().zip(columns).map(|(cell, &column)| {
            let field = layout.columns.field(column);
            let planned = planner.plan(
                if is_default(cell) { default_of(layout, column)? } else { cell.clone() },
                field,
            );
            planned.map_err(|error| bad(format!("column `{}`: {error}", field.name()), cell.span()))
        });
        rows.push(cells.collect::<Result<_>>()?);
    }
    let schema = Arc::new(DFSchema::try_from(layout.schema_of(columns))?);
    Ok(LogicalPlanBuilder::values_with_schema(rows, &schema)?.build()?)
}

/// Whether a value is the word `DEFAULT`.
pub(super) fn is_default(cell: &ast::Expr) -> bool {
    matches!(cell, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

pub(super) fn default_of(layout: &Layout, column: usize) -> Result<ast::Expr> {
    Ok(freshetdb_sql::parse_expr(
        layout.defaults.get(&column).map_or("NULL", |default| &default.sql),
    )?)
}

/// Plans values that read no column, each in the type of the column that it is for.
pub(super) struct CellPlanner<'a> {
    state: &'a SessionState,
    /// Reads numbers as decimals, which keeps every digit.
    exact: SessionState,
    unit: Option<TimeUnit>,
}

impl<'a> CellPlanner<'a> {
    pub(super) fn new(state: &'a SessionState, unit: Option<TimeUnit>) -> Self {
        let mut exact = state.clone();
        exact.config_mut().options_mut().sql_parser.parse_float_as_decimal = true;
        Self { state, exact, unit }
    }

    pub(super) fn plan(&self, mut cell: ast::Expr, column: &Field) -> Result<Expr> {
        let &Self { state, ref exact, unit } = self;
        let refuse = |message: String| Error::sql(message, crate::Span::empty());
        check_calls(&mut cell, state)?;
        if column.data_type().is_nested() {
            respell_expr(&mut cell, &Schema::new(vec![column.clone()]));
        }
        // Decimals would change the meaning of arithmetic, and cannot hold every float.
        let mut is_exact = !column.data_type().is_floating();
        walk_exprs(&mut cell, |part| {
            is_exact &= !matches!(part, ast::Expr::BinaryOp { .. } | ast::Expr::Function(_))
                && !number_text(part).is_some_and(|text| text.contains(['e', 'E']));
            Ok(())
        })?;
        let nothing = DFSchema::empty();
        let number = number_text(&cell);
        let mut value = match &number {
            Some(text) if column.data_type().is_string() || column.data_type().is_binary() => {
                lit(text)
            }
            _ => scalar(if is_exact { exact } else { state }, cell, &nothing)?,
        };
        let from = value.get_type(&nothing)?;
        value = assign(value, &from, column, unit).map_err(refuse)?;
        if let Expr::Cast(cast) = &value
            && let Some(constant) = cast.expr.as_literal()
        {
            value = lit(constant.cast_to(column.data_type())?);
        }
        let overflows = match value.as_literal() {
            Some(ScalarValue::Float32(Some(float))) => float.is_infinite(),
            Some(ScalarValue::Float64(Some(float))) => float.is_infinite(),
            _ => false,
        };
        match number.filter(|_| overflows) {
            Some(number) => Err(refuse(format!("{number} is out of range"))),
            None => Ok(value),
        }
    }
}

/// The rows of a statement that has only simple literals, and their stored columns, without the
/// planner, which would cost far more than the write. `None` for anything else, errors included.
pub(crate) fn literal_rows(insert: &Insert, layout: &Layout) -> Option<(RecordBatch, Vec<usize>)> {
    let (values, given) =
        (plain_values(insert)?, given_columns(insert, layout, layout.columns.fields().len()).ok()?);
    let is_json = layout.raw && !(insert.columns.is_empty() && are_messages(insert, values));
    if is_json
        || !insert.options.is_empty()
        || values.rows.iter().any(|row| row.len() != given.len())
    {
        return None;
    }
    let schema = layout.schema_of(&given);
    let columns = schema.fields().iter().enumerate();
    let columns = columns.map(|(at, field)| {
        literal_column(values.rows.iter().map(|row| &row[at]), field.data_type())
    });
    Some((RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Option<_>>()?).ok()?, given))
}

fn literal_column<'a>(
    cells: impl Iterator<Item = &'a ast::Expr>,
    data_type: &DataType,
) -> Option<ArrayRef> {
    let literals: ArrayRef = match data_type {
        DataType::Boolean => {
            Arc::new(read::<_, BooleanArray>(cells, |cell| match literal(cell)? {
                Value::Boolean(value) => Some(*value),
                _ => None,
            })?)
        }
        DataType::Float64 => Arc::new(read::<f64, Float64Array>(cells, |cell| {
            number_text(cell)?.parse().ok().filter(|float: &f64| float.is_finite())
        })?),
        integer if integer.is_integer() => {
            Arc::new(read::<i64, Int64Array>(cells, |cell| number_text(cell)?.parse().ok())?)
        }
        // A cast would wrap each value in a list, a NULL included.
        nested if nested.is_nested() => return None,
        _ => Arc::new(read::<_, StringArray>(cells, |cell| match literal(cell)? {
            Value::SingleQuotedString(text) => Some(text),
            _ => None,
        })?),
    };
    ColumnarValue::Array(Arc::clone(&literals))
        .cast_to(data_type, None)
        .ok()?
        .into_array(literals.len())
        .ok()
}

/// The cells as an array, if each is NULL or has a `value`.
fn read<'a, T, A: FromIterator<Option<T>>>(
    cells: impl Iterator<Item = &'a ast::Expr>,
    value: impl Fn(&'a ast::Expr) -> Option<T>,
) -> Option<A> {
    cells
        .map(
            |cell| {
                if literal(cell) == Some(&Value::Null) { Some(None) } else { value(cell).map(Some) }
            },
        )
        .collect()
}

fn literal(cell: &ast::Expr) -> Option<&Value> {
    if let ast::Expr::Value(value) = cell { Some(&value.value) } else { None }
}

fn number_text(cell: &ast::Expr) -> Option<String> {
    let (sign, magnitude) = match cell {
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", expr.as_ref()),
        other => ("", other),
    };
    if let Value::Number(digits, _) = literal(magnitude)? {
        Some(format!("{sign}{digits}"))
    } else {
        None
    }
}
