//! The DDL of tables and write streams, each from just after the kind of object.

use sqlparser::ast::{Expr, Ident};
use sqlparser::tokenizer::Token;

use crate::column::check_distinct;
use crate::reader::Reader;
use crate::{Column, Error, Name, ObjectKind, Query, Result, Statement};

/// What follows the name in `CREATE TABLE`.
#[derive(Debug, Clone)]
pub enum TableDefinition {
    /// `[(columns [, PRIMARY KEY (names)])] [PARTITION BY expression] [AS query]`
    New {
        /// Empty if the query gives them.
        columns: Vec<Column>,
        /// The columns of the primary key, if there is one.
        key: Vec<Ident>,
        /// `PARTITION BY`, as a tree and as written.
        partition: Option<(Box<Expr>, String)>,
        /// The first rows.
        query: Option<Box<Query>>,
    },
    /// `COPY source` or `CLONE source`
    Copy(Name),
}

impl Reader<'_> {
    pub(crate) fn create_table(&mut self, or_replace: bool) -> Result<Statement> {
        let if_not_exists = self.if_not_exists(or_replace)?;
        let name = self.name()?;
        let definition = match self.eat("COPY") || self.eat("CLONE") {
            true => TableDefinition::Copy(self.name()?),
            false => self.new_table()?,
        };
        Ok(Statement::CreateTable { name, or_replace, if_not_exists, definition })
    }

    fn new_table(&mut self) -> Result<TableDefinition> {
        let (mut columns, mut key) = (Vec::new(), Vec::new());
        if *self.peek(0) == Token::LParen {
            self.list(|reader| {
                reader.refuse("in a table, ", &["WATERMARK FOR"])?;
                if reader.at("PRIMARY KEY") {
                    reader.primary_key(&key)?;
                    key = reader.column_names()?;
                    reader.refuse("a primary key that is ", &["NOT ENFORCED"])
                } else {
                    reader.column_of(Some(&mut key)).map(|column| columns.push(column))
                }
            })?;
        }
        check_distinct(columns.iter().map(|column| &column.name))?;
        let mut partition = None;
        if self.eat("PARTITION BY") {
            let start = self.span();
            partition = Some((Box::new(self.expr()?), self.text(self.span_from(start))));
        }
        self.refuse("CREATE TABLE ... ", &["LIKE", "CLUSTER BY", "OPTIONS", "ORDER BY"])?;
        self.final_options()?.finish("CREATE TABLE", &[])?;
        let query = if self.eat("AS") { Some(Box::new(self.inner_query(None)?)) } else { None };
        if columns.is_empty() && query.is_none() {
            return Err(self.expected("columns, AS, COPY or CLONE"));
        }
        Ok(TableDefinition::New { columns, key, partition, query })
    }

    pub(crate) fn alter_table(&mut self) -> Result<Statement> {
        let if_exists = self.eat("IF EXISTS");
        let name = self.name()?;
        self.refuse("ALTER TABLE ... ", &["DROP", "ALTER", "RENAME", "SET", "RESET", "MODIFY"])?;
        self.add_columns(ObjectKind::Table, name, if_exists)
    }

    pub(crate) fn add_columns(
        &mut self,
        kind: ObjectKind,
        name: Name,
        if_exists: bool,
    ) -> Result<Statement> {
        let (mut columns, mut key) = (Vec::new(), Vec::new());
        while columns.is_empty() || self.parser.consume_token(&Token::Comma) {
            self.expect("ADD")?;
            self.eat("COLUMN");
            let if_not_exists = self.eat("IF NOT EXISTS");
            columns.push((
                self.column_of((kind == ObjectKind::Table).then_some(&mut key))?,
                if_not_exists,
            ));
        }
        if let Some(column) = key.first() {
            return Err(Error::new("a table's primary key cannot be changed", column.span));
        }
        check_distinct(columns.iter().map(|(column, _)| &column.name))?;
        Ok(Statement::AddColumns { kind, name, if_exists, columns })
    }

    pub(crate) fn create_write_stream(&mut self) -> Result<Statement> {
        let if_not_exists = self.if_not_exists(false)?;
        let name = self.name()?;
        self.expect("ON")?;
        let target = self.name()?;
        Ok(Statement::CreateWriteStream {
            name,
            if_not_exists,
            target,
            options: self.final_options()?,
        })
    }

    pub(crate) fn flush_write_stream(&mut self) -> Result<Statement> {
        let (name, mut offset) = (self.name()?, None);
        if self.eat("TO") {
            self.expect("OFFSET")?;
            let digits = if let Token::Number(digits, _) = self.peek(0) { digits } else { "" };
            offset = Some(digits.parse().map_err(|_| self.expected("an offset, counted from 0"))?);
            self.parser.advance_token();
        }
        Ok(Statement::FlushWriteStream { name, offset })
    }

    pub(crate) fn commit_write_streams(&mut self) -> Result<Statement> {
        Ok(Statement::CommitWriteStreams { names: self.several(Self::name)? })
    }
}
