//! Column definitions.

use sqlparser::ast::{DataType, Expr, Ident};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::tokenizer::Token;

use crate::error::{Error, Result};
use crate::reader::{Reader, bare_word};

/// A column of a table, of a topic or of a `SCHEMA`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// Its name, as declared.
    pub name: Ident,
    /// Its type.
    pub data_type: DataType,
    /// False if it was declared `NOT NULL`.
    pub nullable: bool,
    /// `DEFAULT expression`, as a tree and as written. Only a table's column has one.
    pub default: Option<(Box<Expr>, String)>,
}

impl Reader<'_> {
    pub(crate) fn column(&mut self) -> Result<Column> {
        self.column_of(None)
    }

    /// A table's column if there is a `key`, to which `PRIMARY KEY` adds it.
    pub(crate) fn column_of(&mut self, mut key: Option<&mut Vec<Ident>>) -> Result<Column> {
        self.refuse("", &["PRIMARY KEY", "FOREIGN KEY", "CONSTRAINT"])?;
        if *self.peek(1) == Token::LParen {
            self.refuse("", &["UNIQUE", "CHECK", "INDEX"])?;
        }
        let name = self.identifier("a column name")?;
        if name.value.is_empty() {
            return Err(Error::new("a column name cannot be empty", name.span));
        }
        if self.at("NOT") || self.at("NULL") || !matches!(self.peek(0), Token::Word(_)) {
            return Err(self.expected(&format!("a type for column {name}")));
        }
        self.refuse("a computed column with ", &["AS"])?;
        let data_type =
            if self.is_yql() { self.yql_type()?.sql() } else { self.parser.parse_data_type()? };
        let (mut nullable, mut default) = (None, None);
        loop {
            if nullable.is_none() && (self.at("NULL") || self.at("NOT NULL")) {
                nullable = Some(!self.eat("NOT NULL") && self.eat("NULL"));
            } else if key.is_some() && default.is_none() && self.eat("DEFAULT") {
                default = Some(self.default_value()?);
            } else if let Some(key) = key.as_mut().filter(|_| self.at("PRIMARY KEY")) {
                self.primary_key(key)?;
                key.push(name.clone());
            } else {
                break;
            }
        }
        self.refuse(
            "the column option ",
            &[
                "PRIMARY KEY",
                "UNIQUE",
                "DEFAULT",
                "CHECK",
                "REFERENCES",
                "CONSTRAINT",
                "COLLATE",
                "COMMENT",
                "GENERATED",
                "AS",
                "AUTO_INCREMENT",
                "IDENTITY",
                "METADATA",
            ],
        )?;
        if bare_word(self.peek(0)).is_some() {
            return Err(self.expected(&format!("a comma or ) after column {name}")));
        }
        Ok(Column { name, data_type, nullable: nullable.unwrap_or(true), default })
    }

    /// Consumes `PRIMARY KEY`, unless `key` has been given.
    pub(crate) fn primary_key(&mut self, key: &[Ident]) -> Result<()> {
        if !key.is_empty() {
            let message =
                "a table has one primary key; for several columns write PRIMARY KEY (a, b)";
            return Err(Error::new(message, self.span()));
        }
        self.expect("PRIMARY KEY")
    }

    /// Stops before `NOT NULL`, which would otherwise be read as `IS NOT NULL`.
    fn default_value(&mut self) -> Result<(Box<Expr>, String)> {
        let start = self.span();
        let expr = self.expr_above(self.dialect.prec_value(Precedence::Like))?;
        Ok((Box::new(expr), self.text(self.span_from(start))))
    }

    pub(crate) fn columns(&mut self) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        self.list(|reader| reader.column().map(|column| columns.push(column)))?;
        check_distinct(columns.iter().map(|column| &column.name))?;
        Ok(columns)
    }

    /// `(a, b, ...)`, with no name repeated.
    pub(crate) fn column_names(&mut self) -> Result<Vec<Ident>> {
        let mut names = Vec::new();
        self.list(|reader| reader.identifier("a column name").map(|name| names.push(name)))?;
        check_distinct(&names)?;
        Ok(names)
    }
}

/// Identifiers match in any case, so two names that differ only by case are one.
pub(crate) fn check_distinct<'a>(names: impl IntoIterator<Item = &'a Ident>) -> Result<()> {
    let mut seen = std::collections::HashMap::new();
    for name in names {
        if let Some(first) = seen.insert(name.value.to_lowercase(), name) {
            let message = if first.value == name.value {
                format!("column {name} is listed twice")
            } else {
                format!("columns {first} and {name} differ only by case")
            };
            return Err(Error::new(message, name.span));
        }
    }
    Ok(())
}
