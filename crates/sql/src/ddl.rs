//! `CREATE`, `ALTER` and `DROP`, each from just after the kind of object.

use sqlparser::ast::{Expr, Ident};
use sqlparser::tokenizer::Token;

use crate::admin::ConsumerAction;
use crate::column::{Column, check_distinct};
use crate::error::{Error, Result};
use crate::name::Name;
use crate::options::Options;
use crate::reader::Reader;
use crate::statement::{ObjectKind, Statement};

type Watermark = (Ident, Box<Expr>);

impl Reader<'_> {
    pub(crate) fn create_topic(&mut self) -> Result<Statement> {
        let if_not_exists = self.if_not_exists(false)?;
        let name = self.name()?;
        let mut consumers = Vec::new();
        let (columns, watermark) = match *self.peek(0) == Token::LParen {
            true => self.topic_schema(&mut consumers)?,
            false => (Vec::new(), None),
        };
        let options = self.final_options()?;
        self.refuse("CREATE TOPIC ... ", &["AS", "PARTITION BY"])?;
        Ok(Statement::CreateTopic { name, if_not_exists, columns, watermark, consumers, options })
    }

    fn topic_schema(
        &mut self,
        consumers: &mut Vec<ConsumerAction>,
    ) -> Result<(Vec<Column>, Option<Watermark>)> {
        let start = self.span();
        let (mut columns, mut watermark) = (Vec::new(), None);
        self.list(|reader| {
            let start = reader.span();
            if reader.at_consumer() && reader.eat("CONSUMER") {
                return reader.new_consumer().map(|consumer| consumers.push(consumer));
            }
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
        if columns.is_empty() && watermark.is_some() {
            let message = "a topic with a watermark needs columns";
            return Err(Error::new(message, self.span_from(start)));
        }
        check_distinct(columns.iter().map(|column| &column.name))?;
        Ok((columns, watermark))
    }

    pub(crate) fn alter_topic(&mut self) -> Result<Statement> {
        let if_exists = self.eat("IF EXISTS");
        let name = self.name()?;
        if self.at("ADD") && !self.at("ADD CONSUMER") {
            return self.add_columns(ObjectKind::Topic, name, if_exists);
        }
        let mut consumers = Vec::new();
        let (set, reset) =
            self.changed_options("SET, RESET, ADD COLUMN or an action on a CONSUMER", |reader| {
                let action = reader.consumer_action()?;
                if action.is_none() {
                    reader.refuse("ALTER TOPIC ... ", &["DROP", "ALTER", "RENAME"])?;
                }
                Ok(action.map(|action| consumers.push(action)).is_some())
            })?;
        Ok(Statement::AlterTopic { name, if_exists, set, reset, consumers })
    }

    /// `(key, ...)`
    pub(crate) fn option_names(&mut self) -> Result<Vec<Ident>> {
        let mut names = Vec::new();
        self.list(|reader| {
            reader.identifier("the name of an option").map(|name| names.push(name))
        })?;
        Ok(names)
    }

    /// `SET (...)`, `RESET (...)` and whatever `other` says that it has read, in any order.
    pub(crate) fn changed_options(
        &mut self,
        wanted: &str,
        mut other: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<(Options, Vec<Ident>)> {
        let (mut set, mut reset) = (Options::default(), Vec::new());
        loop {
            if self.eat("SET") {
                set.settings.extend(self.options()?.settings);
            } else if self.eat("RESET") {
                reset.extend(self.option_names()?);
            } else if !other(self)? {
                return Err(self.expected(wanted));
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
            None => Ok((set, reset)),
        }
    }

    pub(crate) fn create_view(&mut self, or_replace: bool) -> Result<Statement> {
        let if_not_exists = self.if_not_exists(or_replace)?;
        let name = self.name()?;
        let columns = self.view_columns()?;
        self.refuse("CREATE VIEW ... ", &["WITH"])?;
        self.expect("AS")?;
        let query = self.query()?;
        Ok(Statement::CreateView { name, or_replace, if_not_exists, columns, query })
    }

    pub(crate) fn create_materialized_view(&mut self, or_replace: bool) -> Result<Statement> {
        let if_not_exists = self.if_not_exists(or_replace)?;
        let name = self.name()?;
        let columns = self.view_columns()?;
        let options = self.final_options()?;
        self.expect("AS")?;
        let query = self.query()?;
        Ok(Statement::CreateMaterializedView {
            name,
            or_replace,
            if_not_exists,
            columns,
            options,
            query,
        })
    }

    fn view_columns(&mut self) -> Result<Vec<Ident>> {
        if *self.peek(0) == Token::LParen { self.column_names() } else { Ok(Vec::new()) }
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
        self.refuse("ALTER STREAMING QUERY ... ", &["RENAME"])?;
        if self.eat("RESET") {
            return Ok(Statement::ResetStreamingQuery {
                name,
                if_exists,
                truncates: self.eat("TRUNCATE OUTPUTS"),
            });
        }
        let options = if self.eat("SET") { self.options()? } else { Options::default() };
        let body = if self.eat("AS") { Some(self.body()?) } else { None };
        if options.is_empty() && body.is_none() {
            return Err(self.expected("SET, AS or RESET"));
        }
        Ok(Statement::AlterStreamingQuery { name, if_exists, options, body })
    }

    pub(crate) fn drop_object(&mut self, kind: ObjectKind) -> Result<Statement> {
        let (name, if_exists) = self.dropped()?;
        Ok(Statement::Drop { kind, name, if_exists })
    }

    pub(crate) fn drop_materialized_view(&mut self) -> Result<Statement> {
        let (name, if_exists) = self.dropped()?;
        Ok(Statement::DropMaterializedView { name, if_exists })
    }

    /// `[IF EXISTS] name`
    fn dropped(&mut self) -> Result<(Name, bool)> {
        let if_exists = self.eat("IF EXISTS");
        let name = self.name()?;
        self.refuse("DROP ... ", &["CASCADE"])?;
        Ok((name, if_exists))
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
