//! `WITH (key = value, ...)` lists.

use std::collections::HashSet;
use std::time::Duration;

use sqlparser::ast::{Expr, Value};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token};

use crate::column::Column;
use crate::duration::duration;
use crate::error::{Error, Result};
use crate::reader::{Reader, bare_word, is_variable, keyword_of};

/// Settings in the order written, with distinct keys.
///
/// [`take`](Self::take) those that apply and then call [`finish`](Self::finish), so that none is
/// ignored.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Options {
    /// The settings not yet taken.
    pub settings: Vec<Setting>,
}

/// One `key = value`. The errors of its accessors name the key and point at it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// The key, in lower case.
    pub key: String,
    /// The value.
    pub value: OptionValue,
    /// From the key to the end of the value.
    pub span: Span,
}

/// The value of a [`Setting`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OptionValue {
    /// A literal, a bare word or any other expression.
    Expr(Box<Expr>),
    /// The columns of a `SCHEMA`.
    Columns(Vec<Column>),
}

impl Options {
    /// Removes and returns the setting for `key`, given in any case.
    pub fn take(&mut self, key: &str) -> Option<Setting> {
        let index = self.iter().position(|setting| setting.key.eq_ignore_ascii_case(key))?;
        Some(self.settings.remove(index))
    }

    /// The settings not yet taken.
    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.settings.iter()
    }

    /// Whether no setting is left.
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
    }

    /// Refuses the first setting left, as "unknown option `key` for `what`", listing `known`.
    pub fn finish(self, what: &str, known: &[&str]) -> Result<()> {
        let Some(Setting { key, span, .. }) = self.settings.first() else {
            return Ok(());
        };
        let advice = match known {
            [] => "it takes none".to_owned(),
            _ => format!("the options are {}", known.join(", ")),
        };
        Err(Error::new(format!("unknown option {key} for {what}; {advice}"), *span))
    }
}

impl Setting {
    /// A bare word, a number, or text in either quote.
    pub fn text(&self) -> Result<String> {
        self.literal().ok_or_else(|| self.must_be("a word or a string"))
    }

    /// `TRUE` or `FALSE`, bare or quoted.
    pub fn boolean(&self) -> Result<bool> {
        let value = self.literal().and_then(|text| text.to_lowercase().parse().ok());
        value.ok_or_else(|| self.must_be("TRUE or FALSE"))
    }

    /// A whole number, bare or quoted.
    pub fn integer(&self) -> Result<u64> {
        let value = self.literal().and_then(|text| text.parse().ok());
        value.ok_or_else(|| self.must_be("a non-negative whole number of at most 64 bits"))
    }

    /// A duration, as [`duration`] reads it.
    pub fn duration(&self) -> Result<Duration> {
        duration(self.expr()?)
            .map_err(|error| Error::new(format!("option {}: {error}", self.key), self.span))
    }

    /// One name or more: `a`, `(a, b)` or `'a, b'`.
    pub fn names(&self) -> Result<Vec<String>> {
        let names: Option<Vec<_>> = match self.expr()? {
            Expr::Tuple(items) => items.iter().map(literal).collect(),
            Expr::Nested(item) => literal(item).map(|name| vec![name]),
            Expr::Identifier(name) if name.quote_style == Some('`') => {
                Some(vec![name.value.clone()])
            }
            other => literal(other)
                .map(|list| list.split(',').map(|name| name.trim().to_owned()).collect()),
        };
        names
            .filter(|names| !names.iter().any(String::is_empty))
            .ok_or_else(|| self.must_be("a name or a list of names"))
    }

    /// The index of the value among `choices`, compared in any case.
    pub fn choice(&self, choices: &[&str]) -> Result<usize> {
        self.literal()
            .and_then(|text| choices.iter().position(|choice| choice.eq_ignore_ascii_case(&text)))
            .ok_or_else(|| self.must_be(&format!("one of {}", choices.join(", "))))
    }

    /// The value as an expression.
    pub fn expr(&self) -> Result<&Expr> {
        match &self.value {
            OptionValue::Expr(expr) => Ok(expr),
            OptionValue::Columns(_) => Err(self.must_be("an expression")),
        }
    }

    /// The value as column definitions.
    pub fn columns(&self) -> Result<&[Column]> {
        match &self.value {
            OptionValue::Columns(columns) => Ok(columns),
            OptionValue::Expr(_) => Err(self.must_be("a list of columns, such as (host TEXT)")),
        }
    }

    fn literal(&self) -> Option<String> {
        match &self.value {
            OptionValue::Expr(expr) => literal(expr),
            OptionValue::Columns(_) => None,
        }
    }

    fn must_be(&self, what: &str) -> Error {
        let found = match &self.value {
            OptionValue::Expr(expr) => expr.to_string(),
            OptionValue::Columns(_) => "a list of columns".to_owned(),
        };
        Error::new(format!("option {} must be {what}, not {found}", self.key), self.span)
    }
}

/// The text of a word, a number or a string.
pub(crate) fn literal(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(ident) => Some(ident.value.clone()),
        Expr::Value(value) => match &value.value {
            Value::Number(digits, false) => Some(digits.clone()),
            Value::Boolean(value) => Some(value.to_string()),
            other => other.clone().into_string(),
        },
        _ => None,
    }
}

impl Reader<'_> {
    /// `WITH (...)`, if that is next. A `WITH` that starts a query is left alone.
    pub(crate) fn with_options(&mut self) -> Result<Options> {
        if self.at_options() && self.eat("WITH") { self.options() } else { Ok(Options::default()) }
    }

    pub(crate) fn at_options(&self) -> bool {
        keyword_of(self.peek(0)) == Keyword::WITH && *self.peek(1) == Token::LParen
    }

    pub(crate) fn options(&mut self) -> Result<Options> {
        let mut settings = Vec::new();
        let mut keys = HashSet::new();
        self.list(|reader| {
            let setting = reader.setting()?;
            if !keys.insert(setting.key.clone()) {
                let message = format!("option {} is given twice", setting.key);
                return Err(Error::new(message, setting.span));
            }
            settings.push(setting);
            Ok(())
        })?;
        Ok(Options { settings })
    }

    pub(crate) fn setting(&mut self) -> Result<Setting> {
        let start = self.span();
        let key = self.dotted("the name of an option")?.to_lowercase();
        let has_equals = self.parser.consume_token(&Token::Eq);
        let value = if key == "schema" && *self.peek(0) == Token::LParen {
            OptionValue::Columns(self.columns()?)
        } else if has_equals || (key == "watermark" && self.eat("AS")) {
            OptionValue::Expr(Box::new(match self.option_value()? {
                Expr::Nested(inner) if key == "watermark" => *inner,
                value => value,
            }))
        } else {
            return Err(self.expected(&format!("= and a value after option {key}")));
        };
        Ok(Setting { key, value, span: self.span_from(start) })
    }

    /// Words alone, or in a list, are names even where an expression would take them as keywords.
    fn option_value(&mut self) -> Result<Expr> {
        let ends_item = |token: &Token| matches!(token, Token::Comma | Token::RParen);
        if is_name(self.peek(0)) && ends_item(self.peek(1)) {
            return Ok(Expr::Identifier(self.identifier("a value")?));
        }
        if *self.peek(0) == Token::LParen && is_name(self.peek(1)) && ends_item(self.peek(2)) {
            let mut names: Vec<_> =
                self.column_names()?.into_iter().map(Expr::Identifier).collect();
            return Ok(match names.len() {
                1 => Expr::Nested(Box::new(names.remove(0))),
                _ => Expr::Tuple(names),
            });
        }
        self.expr()
    }
}

fn is_name(token: &Token) -> bool {
    matches!(token, Token::Word(_))
        && !matches!(keyword_of(token), Keyword::TRUE | Keyword::FALSE | Keyword::NULL)
        && !bare_word(token).is_some_and(is_variable)
}
