//! YQL's types.

use sqlparser::ast::{
    ArrayElemTypeDef, DataType, ExactNumberInfo, Ident, StructBracketKind, StructField,
    TimezoneInfo,
};
use sqlparser::tokenizer::Token;

use super::tokens::operator;
use crate::reader::Reader;
use crate::{Error, Result};

/// `Json` in a column definition: text, in a spelling that no other YQL type has.
pub const JSON: DataType = DataType::Varchar(None);

pub(super) const TIMESTAMP: DataType = DataType::Timestamp(Some(6), TimezoneInfo::None);
pub(super) const DATETIME: DataType = DataType::Timestamp(Some(0), TimezoneInfo::None);
pub(super) const DOUBLE: DataType = DataType::Double(ExactNumberInfo::None);
pub(super) const INTERVAL: DataType = DataType::Interval { fields: None, precision: None };

/// A type as written.
#[derive(Debug, Clone)]
pub(crate) enum Type {
    /// Text, or bytes where the value already is.
    String,
    Json,
    Uuid,
    Plain(DataType),
    Optional(Box<Type>),
    List(Box<Type>),
    Struct(Vec<(Ident, Type)>),
}

impl Type {
    /// The type with this name in lower case, if it has no arguments.
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(Self::Plain(match name {
            "string" | "varchar" => return Some(Self::String),
            "json" | "jsondocument" => return Some(Self::Json),
            "uuid" => return Some(Self::Uuid),
            "utf8" | "text" => DataType::Text,
            "bytes" | "bytea" => DataType::Bytea,
            "bool" | "boolean" => DataType::Boolean,
            "int8" | "tinyint" => DataType::TinyInt(None),
            "int16" | "smallint" => DataType::SmallInt(None),
            "int32" | "int" | "integer" => DataType::Int(None),
            "int64" | "bigint" => DataType::BigInt(None),
            "uint8" => DataType::TinyIntUnsigned(None),
            "uint16" => DataType::SmallIntUnsigned(None),
            "uint32" => DataType::IntUnsigned(None),
            "uint64" => DataType::BigIntUnsigned(None),
            "float" => DataType::Real,
            "double" => DOUBLE,
            "date" => DataType::Date,
            "datetime" => DATETIME,
            "timestamp" => TIMESTAMP,
            "interval" => INTERVAL,
            _ => return None,
        }))
    }

    /// The standard type that holds its values.
    pub(crate) fn sql(&self) -> DataType {
        match self {
            Self::String => DataType::String(None),
            Self::Json => JSON,
            Self::Uuid => DataType::Text,
            Self::Plain(sql) => sql.clone(),
            Self::Optional(inner) => inner.sql(),
            Self::List(item) => {
                DataType::Array(ArrayElemTypeDef::SquareBracket(Box::new(item.sql()), None))
            }
            Self::Struct(fields) => {
                let field = |(name, of): &(Ident, Self)| StructField {
                    field_name: Some(Ident::with_quote('`', &name.value)),
                    field_type: of.sql(),
                    options: None,
                };
                DataType::Struct(
                    fields.iter().map(field).collect(),
                    StructBracketKind::AngleBrackets,
                )
            }
        }
    }

    /// `?` or `!` for this type and then each type inside it: whether it takes NULL.
    pub(super) fn nullability(&self) -> String {
        match self {
            Self::Optional(inner) => format!("?{}", &inner.nullability()[1..]),
            Self::List(item) => format!("!{}", item.nullability()),
            Self::Struct(fields) => {
                fields.iter().fold("!".to_owned(), |all, (_, field)| all + &field.nullability())
            }
            _ => "!".to_owned(),
        }
    }
}

impl Reader<'_> {
    pub(crate) fn yql_type(&mut self) -> Result<Type> {
        let inner = self.deeper(Self::required_type)?;
        let is_optional = self.parser.consume_token(&Token::Question)
            || self.parser.consume_token(&operator("??"));
        Ok(if is_optional { Type::Optional(Box::new(inner)) } else { inner })
    }

    fn required_type(&mut self) -> Result<Type> {
        let name = self.identifier("a type")?;
        let inner = |reader: &mut Self| -> Result<_> {
            reader.parser.expect_token(&Token::Lt)?;
            let inner = reader.yql_type()?;
            reader.parser.expect_token(&Token::Gt)?;
            Ok(Box::new(inner))
        };
        match name.value.to_lowercase().as_str() {
            "optional" => inner(self).map(Type::Optional),
            "list" => inner(self).map(Type::List),
            "struct" => {
                self.parser.expect_token(&Token::Lt)?;
                let fields = self.items(&Token::Gt, |reader| {
                    let name = reader.field_name()?;
                    reader.parser.expect_token(&Token::Colon)?;
                    Ok((name, reader.yql_type()?))
                })?;
                crate::column::check_distinct(fields.iter().map(|(name, _)| name))?;
                Ok(Type::Struct(fields))
            }
            "decimal" => {
                let digits = self.parser.parse_exact_number_optional_precision_scale()?;
                Ok(Type::Plain(DataType::Decimal(digits)))
            }
            lower => Type::named(lower)
                .ok_or_else(|| Error::unsupported(&format!("the type {name}"), name.span)),
        }
    }

    /// The name of a struct's field, which may be in quotes.
    pub(super) fn field_name(&mut self) -> Result<Ident> {
        let Token::SingleQuotedString(name) = self.peek(0).clone() else {
            return self.identifier("the name of a field");
        };
        Ok(Ident::with_span(self.parser.next_token().span, name))
    }
}
