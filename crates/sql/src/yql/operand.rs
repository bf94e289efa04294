//! What operators work on: literals, columns, containers, `CASE` and `CAST`.

use sqlparser::ast::{BinaryOperator, Expr, Ident, Value};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::literal::{converted, interval, numeric};
use super::tokens::operator;
use super::tree::{binary, boolean, nested, null, text, typed};
use crate::reader::{Reader, bare_word, keyword_of, starts_query};
use crate::{Error, Result, duration};

/// Words that end an expression or a table, and so need backticks to be a name.
const RESERVED: &str = "ALL AND ANY AS ASC ASSUME BETWEEN BY CROSS DESC DISTINCT ELSE EXCEPT \
    EXCLUSION FLATTEN FROM FULL GROUP HAVING INNER INTERSECT INTO JOIN LEFT LIMIT MATCH_RECOGNIZE \
    NATURAL NOT ON OR ORDER OVER RETURNING RIGHT SAMPLE SELECT TABLESAMPLE THEN UNION USING WHEN \
    WHERE WINDOW WITH WITHOUT";

pub(super) fn is_reserved(token: &Token) -> bool {
    bare_word(token)
        .is_some_and(|word| RESERVED.split(' ').any(|known| known.eq_ignore_ascii_case(word)))
}

impl Reader<'_> {
    /// A value, with any `.field`, `[index]` and `(arguments)` after it.
    pub(super) fn operand(&mut self) -> Result<Expr> {
        let start = self.span();
        let mut value = self.primary()?;
        for _ in 0..crate::MAX_NESTING {
            if self.parser.consume_token(&Token::Period) {
                let field = match self.peek(0) {
                    Token::Number(..) => self.parser.next_token().to_string(),
                    _ => self.field_name()?.value,
                };
                value = typed(".", [value, text(field)]);
            } else if self.parser.consume_token(&Token::LBracket) {
                value = typed("[]", [value, self.yql_expr()?]);
                self.parser.expect_token(&Token::RBracket)?;
            } else if self.parser.consume_token(&Token::LParen) {
                let Expr::Lambda(lambda) = value else {
                    return Err(Error::new("only a function or a lambda can be called", start));
                };
                let arguments = self.items(&Token::RParen, Self::yql_expr)?;
                value = self.apply(lambda, arguments, self.span_from(start))?;
            } else {
                break;
            }
        }
        Ok(value)
    }

    fn primary(&mut self) -> Result<Expr> {
        let (span, token) = (self.span(), self.peek(0).clone());
        match token {
            Token::Word(_) => return self.word(),
            Token::LParen if self.at_lambda() => return self.lambda(),
            Token::LParen => return self.bracketed(),
            _ => {}
        }
        let wrong = self.expected("an expression");
        self.parser.advance_token();
        match token {
            Token::Number(digits, _) => numeric(&digits, false, span),
            Token::SingleQuotedString(string) => {
                let mut string = text(string);
                if let Expr::Value(value) = &mut string {
                    value.span = span;
                }
                Ok(string)
            }
            Token::HexStringLiteral(hex) => Ok(Expr::value(Value::HexStringLiteral(hex))),
            Token::NationalStringLiteral(json) => Ok(typed("Json", [text(json)])),
            Token::LBracket => Ok(typed("AsList", self.items(&Token::RBracket, Self::yql_expr)?)),
            Token::LBrace => Err(Error::unsupported("a dictionary or set literal", span)),
            _ if token == operator("<|") => struct_of(self.items(&operator("|>"), |reader| {
                let name = reader.field_name()?;
                reader.parser.expect_token(&Token::Colon)?;
                Ok((name, reader.yql_expr()?))
            })?),
            _ => Err(wrong),
        }
    }

    /// A subquery, a tuple, or a value in parentheses.
    fn bracketed(&mut self) -> Result<Expr> {
        self.parser.advance_token();
        if starts_query(self.peek(0)) {
            let query = self.query_tree()?;
            self.parser.expect_token(&Token::RParen)?;
            return Ok(Expr::Subquery(query));
        }
        let mut items = self.items(&Token::RParen, Self::yql_expr)?;
        let has_comma = self.parser.token_at(self.parser.index() - 2).token == Token::Comma;
        Ok(if items.len() == 1 && !has_comma { items.remove(0) } else { typed("AsTuple", items) })
    }

    fn word(&mut self) -> Result<Expr> {
        let is_call = matches!(self.peek(1), Token::LParen | Token::DoubleColon);
        if self.at_variable() {
            self.named_value()
        } else if self.eat("NULL") {
            Ok(null())
        } else if self.at("TRUE") || self.at("FALSE") {
            Ok(boolean(keyword_of(&self.parser.next_token().token) == Keyword::TRUE))
        } else if self.eat("CASE") {
            self.case()
        } else if is_call && self.eat("CAST") {
            self.parser.expect_token(&Token::LParen)?;
            let value = self.yql_expr()?;
            self.expect("AS")?;
            let to = self.yql_type()?;
            self.parser.expect_token(&Token::RParen)?;
            Ok(converted(value, &to))
        } else if is_call && self.eat("EXISTS") {
            match self.bracketed()? {
                Expr::Subquery(subquery) => Ok(nested(Expr::Exists { subquery, negated: false })),
                _ => Err(Error::new("EXISTS takes a query", self.span())),
            }
        } else if matches!(self.peek(1), Token::SingleQuotedString(_)) && self.eat("INTERVAL") {
            // Freshet's own statements are documented with this spelling.
            Ok(interval(duration(&self.parser.parse_interval()?)?.as_nanos() as i64))
        } else if is_reserved(self.peek(0)) || self.at("END DO") {
            Err(self.expected("an expression"))
        } else if is_call {
            self.call()
        } else {
            let first = self.column_name()?;
            if *self.peek(0) == Token::Period && matches!(self.peek(1), Token::Word(_)) {
                self.parser.advance_token();
                return Ok(Expr::CompoundIdentifier(vec![first, self.column_name()?]));
            }
            Ok(Expr::Identifier(first))
        }
    }

    /// A name, in backticks if standard SQL might take it for a keyword.
    fn column_name(&mut self) -> Result<Ident> {
        let is_keyword = !matches!(keyword_of(self.peek(0)), Keyword::NoKeyword | Keyword::DEFAULT);
        let mut name = self.identifier("a column name")?;
        name.quote_style = name.quote_style.or(is_keyword.then_some('`'));
        Ok(name)
    }

    fn case(&mut self) -> Result<Expr> {
        let mut subject = if self.at("WHEN") { None } else { Some(self.yql_expr()?) };
        let mut parts = Vec::new();
        while parts.is_empty() || self.at("WHEN") {
            self.expect("WHEN")?;
            let mut condition = self.yql_expr()?;
            if let Some(subject) = &mut subject {
                self.charge(subject, 1)?;
                condition = binary(subject.clone(), BinaryOperator::Eq, condition);
            }
            self.expect("THEN")?;
            parts.extend([condition, self.yql_expr()?]);
        }
        self.expect("ELSE")?;
        parts.push(self.yql_expr()?);
        self.expect("END")?;
        Ok(typed("CASE", parts))
    }
}

pub(super) fn struct_of(fields: Vec<(Ident, Expr)>) -> Result<Expr> {
    crate::column::check_distinct(fields.iter().map(|(name, _)| name))?;
    Ok(typed("AsStruct", fields.into_iter().flat_map(|(name, value)| [text(name.value), value])))
}
