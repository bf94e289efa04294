//! `CREATE`, `ALTER` and `DROP`, each from just after the kind of object.

use sqlparser::ast::{Expr, Ident};
use sqlparser::tokenizer::Token;

use crate::column::{Column, check_distinct};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::reader::Reader;
use crate::statement::{ObjectKind, Statement};

type Watermark = (Ident, Box<Expr>);

impl Reader<'_> {
    pub(crate) fn create_topic(&mut self) -> Result<Statement> {
        let if_not_exists = self.if_not_exists(false)?;
        let name = self.name()?;
        let (columns, watermark) =
            if *self.peek(0) == Token::LParen { self.topic_schema()? } else { (Vec::new(), None) };
        let options = self.final_options()?;
        self.refuse("CREATE TOPIC ... ", &["AS", "PARTITION BY"])?;
        Ok(Statement::CreateTopic { name, if_not_exists, columns, watermark, options })
    }

    fn topic_schema(&mut self) -> Result<(Vec<Column>, Option<Watermark>)> {
        let start = self.span();
        let (mut columns, mut watermark) = (Vec::new(), None);
        self.list(|reader| {
            let start = reader.span();
            if !reader.eat("WATERMARK FOR") {
                columns.push(reader.column()?);
                return Ok(());
            }
            let column = reader.identifier("a column name")?;
            reader.expect("AS")?;
            match watermark.replace((column, Box::new(reader.expr()?))) {
                Some(_) => Err(Error::new("a topic has only one watermark", start)),
                None => Ok(()),
            }
        })?;
        if columns.is_empty() {
            let message = "a topic with a watermark needs columns";
            return Err(Error::new(message, self.span_from(start)));
        }
        check_distinct(columns.iter().map(|column| &column.name))?;
        Ok((columns, watermark))
    }

    pub(crate) fn alter_topic(&mut self) -> Result<Statement> {
        let if_exists = self.eat("IF EXISTS");
        let name = self.name()?;
        self.refuse("ALTER TOPIC ... ", &["ADD CONSUMER"])?;
        if self.at("ADD") {
            return self.add_columns(ObjectKind::Topic, name, if_exists);
        }
        let (mut set, mut reset) = (Options::default(), Vec::new());
        loop {
            if self.eat("SET") {
                set.settings.extend(self.options()?.settings);
            } else if self.eat("RESET") {
                self.list(|r| r.identifier("the name of an option").map(|key| reset.push(key)))?;
            } else {
                self.refuse("ALTER TOPIC ... ", &["DROP", "ALTER", "RENAME"])?;
                return Err(self.expected("SET, RESET or ADD COLUMN"));
            }
            let has_comma = self.parser.consume_token(&Token::Comma);
            if !(has_comma || self.at("SET") || self.at("RESET")) {
                break;
            }
        }
        let mut seen = std::collections::HashSet::new();
        let set_keys = set.iter().map(|setting| (setting.key.clone(), setting.span));
        let reset_keys = reset.iter().map(|key| (key.value.to_lowercase(), key.span));
        let repeated = set_keys.chain(reset_keys).find(|(key, _)| !seen.insert(key.clone()));
        match repeated {
            Some((key, span)) => Err(Error::new(format!("option {key} is given twice"), span)),
            None => Ok(Statement::AlterTopic { name, if_exists, set, reset }),
        }
    }

    pub(crate) fn create_view(&mut self, or_replace: bool) -> Result<Statement> {
        let if_not_exists = self.if_not_exists(or_replace)?;
        let name = self.name()?;
        let columns =
            if *self.peek(0) == Token::LParen { self.column_names()? } else { Vec::new() };
        self.refuse("CREATE VIEW ... ", &["WITH"])?;
        self.expect("AS")?;
        let query = self.query()?;
        Ok(Statement::CreateView { name, or_replace, if_not_exists, columns, query })
    }

    pub(crate) fn create_streaming_query(&mut self, or_replace: bool) -> Result<Statement> {
        let if_not_exists = self.if_not_exists(or_replace)?;
        let name = self.name()?;
        let options = self.final_options()?;
        self.expect("AS")?;
        let body = self.body()?;
        Ok(Statement::CreateStreamingQuery { name, or_replace, if_not_exists, options, body })
    }

    pub(crate) fn alter_streaming_query(&mut self) -> Result<Statement> {
        let if_exists = self.eat("IF EXISTS");
        let name = self.name()?;
        self.refuse("ALTER STREAMING QUERY ... ", &["RESET", "RENAME"])?;
        let options = if self.eat("SET") { self.options()? } else { Options::default() };
        let body = if self.eat("AS") { Some(self.body()?) } else { None };
        if options.is_empty() && body.is_none() {
            return Err(self.expected("SET or AS"));
        }
        Ok(Statement::AlterStreamingQuery { name, if_exists, options, body })
    }

    pub(crate) fn drop_object(&mut self, kind: ObjectKind) -> Result<Statement> {
        let if_exists = self.eat("IF EXISTS");
        let name = self.name()?;
        self.refuse("DROP ... ", &["CASCADE"])?;
        Ok(Statement::Drop { kind, name, if_exists })
    }

    /// Options where no query can follow, so that any `WITH` must start them.
    pub(crate) fn final_options(&mut self) -> Result<Options> {
        if self.eat("WITH") { self.options() } else { Ok(Options::default()) }
    }

    pub(crate) fn if_not_exists(&mut self, or_replace: bool) -> Result<bool> {
        let start = self.span();
        let found = self.eat("IF NOT EXISTS");
        if found && or_replace {
            let message = "OR REPLACE and IF NOT EXISTS cannot be used together";
            return Err(Error::new(message, self.span_from(start)));
        }
        Ok(found)
    }
}
