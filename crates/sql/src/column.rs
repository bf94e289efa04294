//! Column definitions.

use sqlparser::ast::{DataType, Ident};
use sqlparser::tokenizer::Token;

use crate::error::{Error, Result};
use crate::reader::{Reader, bare_word};

/// A column of a topic or of a `SCHEMA`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// Its name, as declared.
    pub name: Ident,
    /// Its type.
    pub data_type: DataType,
    /// False if it was declared `NOT NULL`.
    pub nullable: bool,
}

impl Reader<'_> {
    pub(crate) fn column(&mut self) -> Result<Column> {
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
        let data_type = self.parser.parse_data_type()?;
        let nullable = self.eat("NULL") || !self.eat("NOT NULL");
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
        Ok(Column { name, data_type, nullable })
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
