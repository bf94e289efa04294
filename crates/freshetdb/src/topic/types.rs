//! Column definitions as Arrow schemas, and back.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ExprSchemable;
use freshetdb_formats::sql_name;
use freshetdb_sql::Column;
use freshetdb_sql::sqlparser::ast::{self, CastKind};

use crate::catalog::quote;
use crate::planner::scalar;
use crate::{Error, Result};

pub(crate) fn schema_of(
    state: &SessionState,
    columns: &[Column],
    reserved: &[&str],
) -> Result<SchemaRef> {
    let field = |Column { name, data_type, nullable, .. }: &Column| {
        if reserved.iter().any(|reserved| reserved.eq_ignore_ascii_case(&name.value)) {
            return Err(Error::sql(
                format!("the name {} is reserved for a column that Freshet adds", name.value),
                name.span,
            ));
        }
        let data_type = arrow_type(state, data_type)
            .map_err(|error| error.within(format!("column `{}`", name.value), name.span))?;
        Ok(Field::new(&name.value, data_type, *nullable))
    };
    Ok(Arc::new(Schema::new(columns.iter().map(field).collect::<Result<Vec<_>>>()?)))
}

fn arrow_type(state: &SessionState, sql: &ast::DataType) -> Result<DataType> {
    use ast::DataType::{
        Binary, Blob, Bytes, Char, Character, CharacterVarying, Datetime, Varbinary, Varchar,
    };
    match sql {
        Binary(None) | Varbinary(None) | Blob(None) | Bytes(None) => Ok(DataType::Binary),
        Datetime(None) => Ok(DataType::Timestamp(TimeUnit::Nanosecond, None)),
        Char(Some(_)) | Character(Some(_)) | CharacterVarying(Some(_)) | Varchar(Some(_)) => {
            Err(Error::sql(
                format!("the length of {sql} would not be enforced; use TEXT"),
                crate::Span::empty(),
            ))
        }
        _ => {
            let null = Box::new(ast::Expr::value(ast::Value::Null));
            let cast = ast::Expr::Cast {
                kind: CastKind::Cast,
                expr: null,
                data_type: sql.clone(),
                array: false,
                format: None,
            };
            // A stored time is UTC, whatever the zone of the session that declares it.
            let mut state = state.clone();
            state.config_mut().options_mut().execution.time_zone = Some("+00:00".to_owned());
            let nothing = DFSchema::empty();
            Ok(scalar(&state, cast, &nothing)?.get_type(&nothing)?)
        }
    }
}

/// A column's name, type and `NOT NULL`, as its definition spells them.
pub(crate) fn column_sql(field: &Field, nullable: bool) -> String {
    format!(
        "{} {}{}",
        quote(field.name()),
        sql_type(field.data_type()),
        if nullable { "" } else { " NOT NULL" }
    )
}

fn sql_type(data_type: &DataType) -> String {
    match data_type {
        DataType::Timestamp(_, Some(_)) => format!("{} WITH TIME ZONE", sql_name(data_type)),
        DataType::List(item) => format!("{}[]", sql_type(item.data_type())),
        DataType::FixedSizeList(item, size) => format!("{}[{size}]", sql_type(item.data_type())),
        DataType::Struct(fields) => {
            let field = |field: &Arc<Field>| {
                format!("{} {}", quote(field.name()), sql_type(field.data_type()))
            };
            format!("STRUCT<{}>", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        other => sql_name(other),
    }
}
