//! YQL's text as `sqlparser`'s tokens.
//!
//! A string is single-quoted, or hexadecimal if it is not UTF-8, or national if it has the suffix
//! of JSON. A number keeps its suffix.

use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use crate::lexeme::yql_quoted;
use crate::{Dialect, Error, LexemeKind, Result};

pub(crate) fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    let (mut tokens, mut rest, mut start) =
        (Vec::<TokenWithSpan>::new(), text, Location::new(1, 1));
    while let Some(lexeme) = Dialect::Yql.lexemes(rest).next() {
        let fault = |message: &str| Error::new(message, Span::new(start, start));
        let whole = &rest[lexeme.range];
        let (token, length) = match lexeme.kind {
            LexemeKind::Comment if whole.starts_with("--!ansi_lexer") => {
                return Err(fault("--!ansi_lexer is not supported"));
            }
            LexemeKind::Space | LexemeKind::Comment => (None, whole.len()),
            LexemeKind::OpenComment => return Err(fault("this comment is not closed")),
            LexemeKind::Word => (Some(Token::make_word(whole, None)), whole.len()),
            LexemeKind::Number => {
                let is_index = tokens.last().is_some_and(|last| last.token == Token::Period);
                let length = if is_index { whole.len() } else { number_length(rest) };
                (Some(Token::Number(rest[..length].to_owned(), false)), length)
            }
            LexemeKind::QuotedName => {
                let name = String::from_utf8(contents(whole).map_err(fault)?)
                    .map_err(|_| fault("a name must be UTF-8"))?;
                (Some(Token::make_word(&name, Some('`'))), whole.len())
            }
            LexemeKind::String => {
                let suffix = word_at(&rest[whole.len()..]).to_ascii_lowercase();
                let suffix = if suffix.len() == 1 { suffix.as_str() } else { "" };
                let token = contents(whole).and_then(|bytes| string(bytes, suffix));
                (Some(token.map_err(fault)?), whole.len() + suffix.len())
            }
            LexemeKind::Symbol => {
                let (token, length) = symbol(rest);
                (Some(token), length.unwrap_or(whole.len()))
            }
        };
        let end = rest[..length].chars().fold(start, |at, character| match character {
            '\n' => Location::new(at.line + 1, 1),
            _ => Location::new(at.line, at.column + 1),
        });
        tokens.extend(token.map(|token| TokenWithSpan::new(token, Span::new(start, end))));
        (rest, start) = (&rest[length..], end);
    }
    Ok(tokens)
}

/// An operator that `sqlparser` has no token for.
pub(super) fn operator(text: &str) -> Token {
    Token::CustomBinaryOperator(text.to_owned())
}

fn word_at(text: &str) -> &str {
    &text[..text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())]
}

fn number_length(text: &str) -> usize {
    let mut length = word_at(text).len();
    if text[length..].starts_with('.') {
        length += 1 + word_at(&text[length + 1..]).len();
    }
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    if !is_hex && text[..length].ends_with(['e', 'E']) && text[length..].starts_with(['+', '-']) {
        length += 1 + word_at(&text[length + 1..]).len();
    }
    length
}

/// The symbol that starts `text`, and its length if that is more than a character.
fn symbol(text: &str) -> (Token, Option<usize>) {
    let pair = match text.get(..2).unwrap_or_default() {
        "==" => Token::DoubleEq,
        "!=" | "<>" => Token::Neq,
        "<=" => Token::LtEq,
        ">=" => Token::GtEq,
        "||" => Token::StringConcat,
        "::" => Token::DoubleColon,
        "->" => Token::Arrow,
        pair @ ("??" | "<|" | "|>" | "<<") => operator(pair),
        _ => return (single(text.chars().next().unwrap_or_default()), None),
    };
    (pair, Some(2))
}

fn single(character: char) -> Token {
    match character {
        '(' => Token::LParen,
        ')' => Token::RParen,
        '[' => Token::LBracket,
        ']' => Token::RBracket,
        '{' => Token::LBrace,
        '}' => Token::RBrace,
        ',' => Token::Comma,
        ';' => Token::SemiColon,
        ':' => Token::Colon,
        '.' => Token::Period,
        '=' => Token::Eq,
        '<' => Token::Lt,
        '>' => Token::Gt,
        '+' => Token::Plus,
        '-' => Token::Minus,
        '*' => Token::Mul,
        '/' => Token::Div,
        '%' => Token::Mod,
        '?' => Token::Question,
        other => Token::Char(other),
    }
}

fn string(bytes: Vec<u8>, suffix: &str) -> Result<Token, &'static str> {
    match (String::from_utf8(bytes), suffix) {
        (Ok(text), "" | "s" | "u") => Ok(Token::SingleQuotedString(text)),
        (Ok(text), "j") => Ok(Token::NationalStringLiteral(text)),
        (Err(bytes), "" | "s") => Ok(Token::HexStringLiteral(
            bytes.as_bytes().iter().map(|byte| format!("{byte:02x}")).collect(),
        )),
        (Err(_), "u" | "j") => Err("this string is not UTF-8"),
        (_, "y") => Err("a Yson literal is not supported; use Json"),
        _ => Err("the suffix of a string must be s, u or j"),
    }
}

/// What stands between the quotes, with its escapes undone.
fn contents(quoted: &str) -> Result<Vec<u8>, &'static str> {
    yql_quoted(quoted).ok_or("this quote is not closed")?;
    if quoted.starts_with('@') {
        return Ok(quoted[2..quoted.len() - 2].replace("@@@@", "@@").into_bytes());
    }
    let (mut bytes, mut rest) = (Vec::new(), &quoted.as_bytes()[1..quoted.len() - 1]);
    while let Some(&first) = rest.first() {
        let length = match rest {
            [b'\\', escape @ ..] => {
                1 + unescape(escape, &mut bytes).ok_or("this text has a malformed escape")?
            }
            _ => {
                bytes.push(first);
                1 + usize::from(first == b'`' && quoted.starts_with('`'))
            }
        };
        rest = rest.get(length..).unwrap_or_default();
    }
    Ok(bytes)
}

/// Appends the value of the escape that starts `text`, after its backslash, and returns its length.
fn unescape(text: &[u8], bytes: &mut Vec<u8>) -> Option<usize> {
    let number = |digits: std::ops::Range<usize>, radix| {
        let mut digits = text.get(digits)?.iter().map(|&digit| char::from(digit).to_digit(radix));
        digits.try_fold(0, |value, digit| Some(value * radix + digit?))
    };
    let (byte, length) = match *text.first()? {
        b'a' => (7, 1),
        b'b' => (8, 1),
        b't' => (9, 1),
        b'n' => (10, 1),
        b'v' => (11, 1),
        b'f' => (12, 1),
        b'r' => (13, 1),
        b'x' => (u8::try_from(number(1..3, 16)?).ok()?, 3),
        b'0'..=b'7' => (u8::try_from(number(0..3, 8)?).ok()?, 3),
        letter @ (b'u' | b'U') => {
            let length = if letter == b'u' { 5 } else { 9 };
            bytes.extend(char::from_u32(number(1..length, 16)?)?.encode_utf8(&mut [0; 4]).bytes());
            return Some(length);
        }
        plain @ (b'\\' | b'\'' | b'"' | b'`' | b'?') => (plain, 1),
        other => {
            bytes.push(b'\\');
            (other, 1)
        }
    };
    bytes.push(byte);
    Some(length)
}
