//! `INSERT` and `UPSERT`, and the bodies of streaming queries.

use sqlparser::ast::{Expr, Ident};
use sqlparser::tokenizer::Token;

use crate::error::{Error, Result};
use crate::reader::{Reader, bare_word, is_variable};
use crate::{Name, Options, Query, Setting, yql};

/// `{INSERT | UPSERT} INTO target [(columns)] [WITH (...)] source`
#[derive(Debug, Clone)]
pub struct Insert {
    /// Whether a row replaces the one that has its key.
    pub upserts: bool,
    /// Where the rows go.
    pub target: Name,
    /// The columns that are given, or none for all of them.
    pub columns: Vec<Ident>,
    /// `WITH (...)`, before or after the columns.
    pub options: Options,
    /// The rows.
    pub source: Query,
}

/// What a streaming query does.
#[derive(Debug, Clone)]
pub struct Body {
    /// Exactly what stands between `DO BEGIN` and `END DO`, or the single `INSERT`.
    pub text: String,
    /// The statements in order. At least one is an `INSERT`.
    pub statements: Vec<BodyStatement>,
}

/// A statement of a [`Body`].
#[derive(Debug, Clone)]
pub enum BodyStatement {
    /// `$name = value`
    Define {
        /// The name as written, with its `$`.
        name: String,
        /// What it stands for in later statements.
        value: Definition,
    },
    /// `PRAGMA name = value`. The key is the name in lower case, dots included.
    Pragma(Setting),
    /// An output.
    Insert(Insert),
}

/// The value of a `$name`. In YQL the parser itself replaces each use of a name, and this is only
/// a string that holds the whole definition as written.
#[derive(Debug, Clone)]
pub enum Definition {
    /// A query, in parentheses or not.
    Query(Query),
    /// Any other expression.
    Expr(Box<Expr>),
}

impl Reader<'_> {
    pub(crate) fn at_insert(&self) -> bool {
        self.at("INSERT") || self.at("UPSERT")
    }

    /// Reads an `INSERT` or an `UPSERT`.
    pub(crate) fn insert(&mut self) -> Result<Insert> {
        let upserts = self.at("UPSERT");
        self.parser.advance_token();
        self.refuse("INSERT ", &["OVERWRITE", "IGNORE", "OR REPLACE", "OR IGNORE"])?;
        self.expect("INTO")?;
        let target = self.name()?;
        let mut options = self.with_options()?;
        let is_column_list = *self.peek(0) == Token::LParen
            && (matches!(self.peek(2), Token::Comma | Token::RParen)
                && *self.peek(1) != Token::LParen
                || !self.at_query());
        let columns = if is_column_list { self.column_names()? } else { Vec::new() };
        if options.is_empty() {
            options = self.with_options()?;
        }
        self.refuse("INSERT ... ", &["DEFAULT VALUES", "PARTITION"])?;
        let mut insert = Insert { upserts, target, columns, options, source: self.query()? };
        if self.is_yql() {
            yql::prepare_values(&mut insert);
        }
        Ok(insert)
    }

    /// `DO BEGIN ... END DO`, or a single `INSERT`.
    pub(crate) fn body(&mut self) -> Result<Body> {
        let start = self.span();
        if self.eat("DO BEGIN") {
            let opening = self.span_from(start);
            let statements = self.body_statements()?;
            let text = self.text(opening.end.span_to(self.span().start));
            self.expect("END DO")?;
            Ok(Body { text, statements })
        } else if self.at_insert() {
            let statements = vec![BodyStatement::Insert(self.insert()?)];
            Ok(Body { text: self.text(self.span_from(start)), statements })
        } else {
            Err(self.not_for_a_body("DO BEGIN, INSERT or UPSERT"))
        }
    }

    pub(crate) fn body_statements(&mut self) -> Result<Vec<BodyStatement>> {
        let mut statements = Vec::new();
        loop {
            while self.parser.consume_token(&Token::SemiColon) {}
            if *self.peek(0) == Token::EOF || self.at("END") {
                break;
            }
            statements.push(if self.at_insert() {
                BodyStatement::Insert(self.insert()?)
            } else if self.eat("PRAGMA") {
                BodyStatement::Pragma(self.setting()?)
            } else if self.at_variable() {
                self.define()?
            } else {
                return Err(self.not_for_a_body("INSERT, UPSERT, a $name definition or END DO"));
            });
        }
        if !statements.iter().any(|statement| matches!(statement, BodyStatement::Insert(_))) {
            let message = "a streaming query needs at least one INSERT, or it has no output";
            return Err(Error::new(message, self.span()));
        }
        Ok(statements)
    }

    /// A definition or a `PRAGMA` on its own.
    pub(crate) fn session_statement(&mut self) -> Result<BodyStatement> {
        if self.is_yql() && self.at_variable() {
            return self.define();
        }
        let message = "a $name can be defined only in the body of a streaming query";
        Err(if self.at("PRAGMA") {
            Error::unsupported("PRAGMA", self.span())
        } else {
            Error::new(message, self.span())
        })
    }

    pub(crate) fn at_variable(&self) -> bool {
        bare_word(self.peek(0)).is_some_and(is_variable)
    }

    fn define(&mut self) -> Result<BodyStatement> {
        if self.is_yql() {
            let start = self.span();
            let name = self.define_name()?;
            let value = Definition::Expr(Box::new(yql::text(self.text(self.span_from(start)))));
            return Ok(BodyStatement::Define { name, value });
        }
        let name = self.parser.next_token().to_string();
        self.parser.expect_token(&Token::Eq)?;
        Ok(BodyStatement::Define { name, value: self.definition()? })
    }

    fn not_for_a_body(&self, wanted: &str) -> Error {
        let verb = bare_word(self.peek(0)).unwrap_or_default().to_uppercase();
        let message = match verb.as_str() {
            _ if self.at_query() => {
                "the result of this query goes nowhere; put INSERT INTO and a topic before it"
                    .into()
            }
            "CREATE" | "ALTER" | "DROP" | "COPY" | "UPDATE" | "DELETE" | "MERGE" | "TRUNCATE"
            | "SET" => {
                format!(
                    "{verb} is not allowed in a streaming query, which holds only INSERT and UPSERT statements \
                 and $name definitions"
                )
            }
            _ => return self.expected(wanted),
        };
        Error::new(message, self.span())
    }
}
