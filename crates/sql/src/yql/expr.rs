//! Operators, by YQL's precedence.

use sqlparser::ast::{BinaryOperator, Expr};
use sqlparser::tokenizer::Token;

use super::literal::{numeric, untyped};
use super::tokens::operator;
use super::tree::{binary, call, is_not_null, nested, not, text, text_of, typed, typed_arguments};
use crate::reader::Reader;
use crate::{Error, Result};

/// From the loosest to the tightest. `NOT` is tighter still.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Any,
    Or,
    And,
    Xor,
    Equality,
    Order,
    Coalesce,
    Sum,
    Product,
    Concat,
}

const TESTS: [&str; 7] = ["IN", "BETWEEN", "LIKE", "ILIKE", "REGEXP", "RLIKE", "MATCH"];

impl Reader<'_> {
    /// An expression outside a query: an option, a default or a watermark.
    pub(crate) fn lone_expr(&mut self) -> Result<Expr> {
        let start = self.span();
        let mut expr = untyped(self.yql_expr()?);
        self.measure(&mut expr)?;
        self.scope().latest = Some((self.span_from(start), expr.clone()));
        Ok(expr)
    }

    pub(super) fn yql_expr(&mut self) -> Result<Expr> {
        self.above(Level::Any)
    }

    /// Items with commas between and perhaps after them, and then `end`.
    pub(super) fn items<T>(
        &mut self,
        end: &Token,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.parser.consume_token(end) {
            items.push(item(self)?);
            if !self.parser.consume_token(&Token::Comma) && self.peek(0) != end {
                return Err(self.expected(&format!("a comma or {end}")));
            }
        }
        Ok(items)
    }

    fn above(&mut self, floor: Level) -> Result<Expr> {
        let mut left = self.unary()?;
        while let Some(level) = self.next_level()?.filter(|&level| level > floor) {
            left = self.infix(left, level)?;
        }
        Ok(left)
    }

    fn next_level(&self) -> Result<Option<Level>> {
        let is_test = |test: &&str| self.at(test) || self.at(&format!("NOT {test}"));
        Ok(Some(match self.peek(0) {
            token @ Token::Char('&' | '|' | '^') => {
                return Err(Error::unsupported(&format!("the operator {token}"), self.span()));
            }
            Token::StringConcat => Level::Concat,
            Token::Mul | Token::Div | Token::Mod => Level::Product,
            Token::Plus | Token::Minus => Level::Sum,
            Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => Level::Order,
            Token::Eq | Token::DoubleEq | Token::Neq => Level::Equality,
            Token::Word(_) if self.at("OR") => Level::Or,
            Token::Word(_) if self.at("AND") => Level::And,
            Token::Word(_) if self.at("XOR") => Level::Xor,
            Token::Word(_) if self.at("IS") || TESTS.iter().any(is_test) => Level::Equality,
            token @ Token::CustomBinaryOperator(_) if *token == operator("??") => Level::Coalesce,
            _ => return Ok(None),
        }))
    }

    fn infix(&mut self, left: Expr, level: Level) -> Result<Expr> {
        if level == Level::Equality && matches!(self.peek(0), Token::Word(_)) {
            let is_negated = self.eat("IS NOT") || self.eat("NOT");
            let test = self.test(left)?;
            return Ok(if is_negated { not(test) } else { test });
        }
        let token = self.parser.next_token().token;
        let right = self.above(level)?;
        let op = match (level, &token) {
            (Level::Coalesce, _) => {
                // DataFusion copies a first argument, so a chain must be one call.
                let earlier = typed_arguments(&left, "COALESCE").unwrap_or_else(|| vec![&left]);
                return Ok(typed("COALESCE", earlier.into_iter().cloned().chain([right])));
            }
            (Level::Sum | Level::Product | Level::Concat, _) => {
                return Ok(typed(&token.to_string(), [left, right]));
            }
            (Level::Xor, _) => return Ok(binary(not(left), BinaryOperator::NotEq, not(right))),
            (Level::Or, _) => BinaryOperator::Or,
            (Level::And, _) => BinaryOperator::And,
            (_, Token::Lt) => BinaryOperator::Lt,
            (_, Token::LtEq) => BinaryOperator::LtEq,
            (_, Token::Gt) => BinaryOperator::Gt,
            (_, Token::GtEq) => BinaryOperator::GtEq,
            (_, Token::Neq) => BinaryOperator::NotEq,
            _ => BinaryOperator::Eq,
        };
        // A long chain of AND or OR stays flat.
        let left = match left {
            Expr::Nested(inner)
                if level <= Level::And
                    && matches!(&*inner, Expr::BinaryOp { op: same, .. } if *same == op) =>
            {
                *inner
            }
            other => other,
        };
        Ok(binary(left, op, right))
    }

    /// What follows `value`, and any `IS NOT` or `NOT`.
    fn test(&mut self, value: Expr) -> Result<Expr> {
        self.eat("IS");
        if self.eat("NULL") {
            return Ok(not(is_not_null(value)));
        }
        if self.eat("DISTINCT FROM") {
            let other = Box::new(self.above(Level::Equality)?);
            return Ok(nested(Expr::IsDistinctFrom(Box::new(value), other)));
        }
        if self.eat("IN") {
            return self.membership(value);
        }
        if self.eat("BETWEEN") {
            let low = Box::new(self.above(Level::Equality)?);
            self.expect("AND")?;
            let high = Box::new(self.above(Level::Equality)?);
            return Ok(nested(Expr::Between { expr: Box::new(value), negated: false, low, high }));
        }
        let Some(test) = TESTS.into_iter().find(|test| self.eat(test)) else {
            return Err(self.expected("NULL or DISTINCT FROM"));
        };
        let pattern = self.above(Level::Equality)?;
        if !test.ends_with("LIKE") || test == "RLIKE" {
            return Ok(typed(if test == "MATCH" { test } else { "REGEXP" }, [value, pattern]));
        }
        let pattern = match self.eat("ESCAPE") {
            true => self.escaped(&pattern)?,
            // In YQL a backslash is an ordinary character.
            false => call("replace", [pattern, text("\\"), text("\\\\")]),
        };
        Ok(typed(test, [value, pattern]))
    }

    /// Reads an escape character, and returns `pattern` with backslashes in its place.
    fn escaped(&mut self, pattern: &Expr) -> Result<Expr> {
        let (span, escape) = (self.span(), self.unary()?);
        let escape = text_of(&escape).and_then(|escape| escape.parse::<char>().ok());
        let (Some(pattern), Some(escape)) = (text_of(pattern), escape) else {
            return Err(Error::new("ESCAPE needs a literal pattern and one character", span));
        };
        let (mut standard, mut characters) = (String::new(), pattern.chars());
        while let Some(character) = characters.next() {
            if character == escape || character == '\\' {
                standard.push('\\');
            }
            standard.extend(if character == escape { characters.next() } else { Some(character) });
        }
        Ok(text(standard))
    }

    fn membership(&mut self, value: Expr) -> Result<Expr> {
        self.eat("COMPACT");
        let is_bracketed = *self.peek(0) == Token::LParen;
        let collection = self.above(Level::Equality)?;
        let listed = typed_arguments(&collection, "AsTuple")
            .or_else(|| typed_arguments(&collection, "AsList"))
            .map(|items| items.into_iter().cloned().collect::<Vec<_>>());
        let list = match (listed, collection) {
            (Some(list), _) if list.is_empty() => return Ok(super::tree::boolean(false)),
            (Some(list), _) => list,
            (_, Expr::Subquery(subquery)) => {
                let expr = Box::new(value);
                return Ok(nested(Expr::InSubquery { expr, subquery, negated: false }));
            }
            (_, item) if is_bracketed => vec![item],
            (_, list) => return Ok(typed("IN", [value, list])),
        };
        Ok(nested(Expr::InList { expr: Box::new(value), list, negated: false }))
    }

    fn unary(&mut self) -> Result<Expr> {
        self.deeper(|reader| {
            if reader.eat("NOT") {
                return reader.unary().map(not);
            }
            if reader.parser.consume_token(&Token::Plus) {
                return reader.unary();
            }
            if !reader.parser.consume_token(&Token::Minus) {
                return reader.operand();
            }
            match reader.peek(0).clone() {
                Token::Number(digits, _) => numeric(&digits, true, reader.parser.next_token().span),
                _ => Ok(typed("-", [reader.unary()?])),
            }
        })
    }
}
