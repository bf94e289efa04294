//! `x -> x + 1`. The arrow is also JSON's, so it starts a lambda only in a later argument of a
//! function that takes one.

use sqlparser::ast::{
    Expr, Ident, LambdaFunction, LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens,
};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// DataFusion's higher-order functions, without their prefix `array_` or `list_`.
const HIGHER_ORDER: [&str; 4] = ["any_match", "filter", "first", "transform"];

/// Parses a lambda, if one starts here.
pub(crate) fn parse_lambda(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let starts_here = matches!(parser.peek_token_ref().token, Token::Word(_))
        && parser.peek_nth_token_ref(1).token == Token::Arrow;
    (starts_here && is_later_argument_of_higher_order(parser)).then(|| {
        let name: Ident = parser.parse_identifier()?;
        parser.expect_token(&Token::Arrow)?;
        Ok(Expr::Lambda(LambdaFunction {
            params: OneOrManyWithParens::One(LambdaFunctionParameter { name, data_type: None }),
            body: Box::new(parser.parse_expr()?),
            syntax: LambdaSyntax::Arrow,
        }))
    })
}

fn is_later_argument_of_higher_order(parser: &Parser) -> bool {
    let before = (0..parser.index()).rev().map(|index| &parser.token_at(index).token);
    let mut before = before.filter(|token| !matches!(token, Token::Whitespace(_)));
    if before.next() != Some(&Token::Comma) {
        return false;
    }
    let mut depth = 0;
    let opening = before.find(|token| {
        match token {
            Token::RParen | Token::RBracket | Token::RBrace => depth += 1,
            Token::LParen | Token::LBracket | Token::LBrace => depth -= 1,
            _ => {}
        }
        depth < 0
    });
    let (Some(Token::LParen), Some(Token::Word(function))) = (opening, before.next()) else {
        return false;
    };
    let name = function.value.to_lowercase();
    HIGHER_ORDER.contains(&name.trim_start_matches("array_").trim_start_matches("list_"))
}
