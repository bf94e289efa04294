//! Tables, `FLATTEN` and joins.

use sqlparser::ast::{
    self, BinaryOperator, DataType, Distinct, Expr, Ident, JoinConstraint, JoinOperator,
    ObjectName, SelectItem, SetExpr, TableAliasColumnDef, TableFactor, TableWithJoins,
};
use sqlparser::tokenizer::{Span, Token};

use super::FLATTEN;
use super::tree::{call, derived, number, query_of, select_all, table_alias, text};
use super::types::Type;
use crate::duration::unparenthesised;
use crate::query::named_table;
use crate::reader::Reader;
use crate::{Error, OptionValue, Options, Result};

type Join = fn(JoinConstraint) -> JoinOperator;

const JOINS: &[(&str, Join)] = &[
    ("JOIN", JoinOperator::Inner),
    ("INNER JOIN", JoinOperator::Inner),
    ("LEFT JOIN", JoinOperator::LeftOuter),
    ("LEFT OUTER JOIN", JoinOperator::LeftOuter),
    ("LEFT SEMI JOIN", JoinOperator::LeftSemi),
    ("LEFT ONLY JOIN", JoinOperator::LeftAnti),
    ("RIGHT JOIN", JoinOperator::RightOuter),
    ("RIGHT OUTER JOIN", JoinOperator::RightOuter),
    ("RIGHT SEMI JOIN", JoinOperator::RightSemi),
    ("RIGHT ONLY JOIN", JoinOperator::RightAnti),
    ("FULL JOIN", JoinOperator::FullOuter),
    ("FULL OUTER JOIN", JoinOperator::FullOuter),
    ("CROSS JOIN", JoinOperator::CrossJoin),
];

/// A table, and the name that its query knows it by.
pub(super) struct Source {
    pub(super) table: TableFactor,
    name: Ident,
}

impl Reader<'_> {
    pub(super) fn joined_tables(&mut self) -> Result<TableWithJoins> {
        let mut first_any = self.any();
        let (mut first, mut joins) = (self.source()?, Vec::new());
        while let Some((words, join)) = JOINS.iter().find(|(words, _)| self.eat(words)) {
            let any = self.any();
            let mut source = self.source()?;
            let constraint =
                if *words == "CROSS JOIN" { JoinConstraint::None } else { self.constraint()? };
            for (side, any) in [(&mut first, first_any.take()), (&mut source, any)] {
                if let Some(span) = any {
                    side.keep_one_for_each_key(&constraint, span)?;
                }
            }
            let join_operator = join(constraint);
            joins.push(ast::Join { relation: source.table, global: false, join_operator });
        }
        self.refuse("", &["EXCLUSION JOIN", "NATURAL"])?;
        if *self.peek(0) == Token::Comma {
            return Err(Error::new("write CROSS JOIN between tables, not a comma", self.span()));
        }
        match first_any {
            Some(span) => Err(Error::new("ANY needs a JOIN", span)),
            None => Ok(TableWithJoins { relation: first.table, joins }),
        }
    }

    fn any(&mut self) -> Option<Span> {
        let span = self.span();
        self.eat("ANY").then_some(span)
    }

    fn constraint(&mut self) -> Result<JoinConstraint> {
        if self.eat("USING") {
            let names = self.column_names()?.into_iter().map(|name| ObjectName::from(vec![name]));
            return Ok(JoinConstraint::Using(names.collect()));
        }
        self.expect("ON")?;
        self.yql_expr().map(JoinConstraint::On)
    }

    pub(super) fn source(&mut self) -> Result<Source> {
        let mut source = if self.at_variable() {
            let query = self.named_query()?;
            self.subquery(query)?
        } else if self.parser.consume_token(&Token::LParen) {
            let query = if self.at_variable() { self.named_query()? } else { self.query_tree()? };
            self.parser.expect_token(&Token::RParen)?;
            self.subquery(query)?
        } else {
            self.stored()?
        };
        if self.eat("FLATTEN") {
            for arguments in self.flattening()? {
                let mut select = select_all(Some(source.table))?;
                select.projection = vec![SelectItem::UnnamedExpr(call(FLATTEN, arguments))];
                let alias = table_alias(source.name.clone());
                source.table = derived(query_of(SetExpr::Select(select)), alias);
                self.measure(&mut source.table)?;
            }
        }
        if self.eat("MATCH_RECOGNIZE") {
            let matches = select_all(Some(self.recognition(source.table, Self::yql_expr)?))?;
            source = self.subquery(query_of(SetExpr::Select(matches)))?;
            self.measure(&mut source.table)?;
        }
        self.refuse("", &["SAMPLE", "TABLESAMPLE"])?;
        Ok(source)
    }

    fn subquery(&mut self, query: Box<ast::Query>) -> Result<Source> {
        let name = self.alias()?.unwrap_or_else(|| self.made_up_name());
        if self.at("WITH") {
            let message = "only a topic takes WITH (...); put the options where the topic is read";
            return Err(Error::new(message, self.span()));
        }
        let mut alias = table_alias(name.clone());
        if *self.peek(0) == Token::LParen {
            let column = |name| TableAliasColumnDef { name, data_type: None };
            alias.columns = self.column_names()?.into_iter().map(column).collect();
        }
        Ok(Source { table: derived(query, alias), name })
    }

    /// A topic, table or view, with its options before or after its alias.
    fn stored(&mut self) -> Result<Source> {
        let path = self.identifier("a table, a topic or a subquery")?;
        match self.peek(0) {
            Token::Period => {
                let what = format!("the external data source {path}");
                return Err(Error::unsupported(&what, path.span));
            }
            Token::LParen => {
                let what = format!("in YQL, the table function {path}");
                return Err(Error::unsupported(&what, path.span));
            }
            _ => {}
        }
        let mut options = self.final_options()?;
        let name = self.alias()?.unwrap_or_else(|| path.clone());
        if options.is_empty() {
            options = self.final_options()?;
        }
        let mut hints = Vec::new();
        if !options.is_empty() {
            hints.push(number(self.scope().reads.len()));
            self.scope().reads.push(read_options(options)?);
        }
        Ok(Source { table: named_table(path, Some(table_alias(name.clone())), None, hints), name })
    }

    /// The arguments of [`FLATTEN`] for each step of what follows that word.
    fn flattening(&mut self) -> Result<Vec<Vec<Expr>>> {
        if self.eat("COLUMNS") {
            return Ok(vec![vec![text("columns")]]);
        }
        self.refuse("FLATTEN ", &["DICT"])?;
        let kind = ["list", "optional"].into_iter().find(|kind| self.eat(kind)).unwrap_or("any");
        self.expect("BY")?;
        let step = |reader: &mut Self| {
            let value = reader.yql_expr()?;
            let name = match (reader.alias()?, &value) {
                (Some(name), _) => name.value,
                (None, Expr::Identifier(name)) => name.value.clone(),
                (None, Expr::CompoundIdentifier(parts)) => parts[parts.len() - 1].value.clone(),
                (None, _) => return Err(reader.expected("AS and a name for the items")),
            };
            Ok(vec![text(kind), value, text(name)])
        };
        match self.parser.consume_token(&Token::LParen) {
            true => self.items(&Token::RParen, step),
            false => Ok(vec![step(self)?]),
        }
    }
}

fn read_options(mut options: Options) -> Result<Options> {
    // Watermarks move with every row, which is finer than any granularity.
    options.take("watermark_granularity").map(|setting| setting.duration()).transpose()?;
    let is_raw =
        options.iter().all(|setting| setting.key != "format" || setting.choice(&["raw"]).is_ok());
    // A whole message need not be UTF-8.
    for setting in options.settings.iter_mut().filter(|_| is_raw) {
        if let OptionValue::Columns(columns) = &mut setting.value
            && let [column] = &mut columns[..]
            && column.data_type == Type::String.sql()
        {
            column.data_type = DataType::Bytea;
        }
    }
    Ok(options)
}

impl Source {
    /// `ANY`, as `DISTINCT ON` this side's keys.
    fn keep_one_for_each_key(&mut self, constraint: &JoinConstraint, span: Span) -> Result<()> {
        let keys = match constraint {
            JoinConstraint::On(condition) => self.keys_in(condition),
            JoinConstraint::Using(names) => names
                .iter()
                .map(|name| Some(Expr::Identifier(name.0.first()?.as_ident()?.clone())))
                .collect(),
            _ => None,
        };
        let message = "ANY needs a join on equalities with this table's columns, such as a.x = b.x";
        let mut select = select_all(Some(self.table.clone()))?;
        select.distinct = Some(Distinct::On(keys.ok_or_else(|| Error::new(message, span))?));
        self.table = derived(query_of(SetExpr::Select(select)), table_alias(self.name.clone()));
        Ok(())
    }

    fn keys_in(&self, condition: &Expr) -> Option<Vec<Expr>> {
        let own = |side: &Expr| match side {
            Expr::CompoundIdentifier(parts)
                if parts[0].value.eq_ignore_ascii_case(&self.name.value) =>
            {
                Some(vec![Expr::Identifier(parts.last()?.clone())])
            }
            _ => None,
        };
        match unparenthesised(condition) {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                Some([self.keys_in(left)?, self.keys_in(right)?].concat())
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => own(left).or(own(right)),
            _ => None,
        }
    }
}
