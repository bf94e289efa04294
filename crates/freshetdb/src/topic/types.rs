//! Column definitions as Arrow schemas, and back.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ExprSchemable;
use freshetdb_dataflow::METADATA_COLUMNS;
use freshetdb_sql::Column;
use freshetdb_sql::sqlparser::ast::{self, CastKind};

use crate::catalog::quote;
use crate::planner::scalar;
use crate::{Error, Result};

pub(crate) fn schema_of(state: &SessionState, columns: &[Column]) -> Result<SchemaRef> {
    let field = |Column { name, data_type, nullable }: &Column| {
        if METADATA_COLUMNS.iter().any(|reserved| reserved.eq_ignore_ascii_case(&name.value)) {
            return Err(Error::sql(
                format!("the name {} is reserved: every topic has that column", name.value),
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
            let nothing = DFSchema::empty();
            Ok(scalar(state, cast, &nothing)?.get_type(&nothing)?)
        }
    }
}

/// A type as a column definition spells it.
pub(super) fn sql_type(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Boolean => "BOOLEAN",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::UInt8 => "TINYINT UNSIGNED",
        DataType::UInt16 => "SMALLINT UNSIGNED",
        DataType::UInt32 => "INT UNSIGNED",
        DataType::UInt64 => "BIGINT UNSIGNED",
        DataType::Float32 => "REAL",
        DataType::Float64 => "DOUBLE",
        DataType::Utf8 | DataType::Utf8View => "TEXT",
        DataType::Binary => "BYTEA",
        DataType::Date32 => "DATE",
        DataType::Time64(_) => "TIME",
        DataType::Interval(_) => "INTERVAL",
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            return format!("DECIMAL({precision}, {scale})");
        }
        DataType::Timestamp(unit, zone) => {
            let digits = match unit {
                TimeUnit::Second => "(0)",
                TimeUnit::Millisecond => "(3)",
                TimeUnit::Microsecond => "(6)",
                TimeUnit::Nanosecond => "",
            };
            return format!(
                "TIMESTAMP{digits}{}",
                if zone.is_some() { " WITH TIME ZONE" } else { "" }
            );
        }
        DataType::List(item) => return format!("{}[]", sql_type(item.data_type())),
        DataType::FixedSizeList(item, size) => {
            return format!("{}[{size}]", sql_type(item.data_type()));
        }
        DataType::Struct(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|field| format!("{} {}", quote(field.name()), sql_type(field.data_type())))
                .collect();
            return format!("STRUCT<{}>", fields.join(", "));
        }
        other => return other.to_string(),
    };
    name.to_owned()
}
