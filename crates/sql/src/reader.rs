//! The token cursor on which the grammar is written.

use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Word};

use crate::dialect::Standard;
use crate::error::{Error, Result};
use crate::limits::{self, MAX_NESTING};
use crate::{Dialect, Language, yql};

/// Enough for any statement within the limits, in a debug build. Only what is used is touched.
const DEEP_STACK_BYTES: usize = 256 << 20;

/// A position in a text. Whitespace is gone, so the parser's index counts real tokens.
pub(crate) struct Reader<'a> {
    pub(crate) parser: Parser<'a>,
    pub(crate) dialect: &'a Standard,
    /// What reading YQL has to remember. There is none in the standard dialect.
    pub(crate) yql: Option<yql::Scope>,
    /// The `MATCH_RECOGNIZE` clauses that were taken out of the tokens.
    pub(crate) recognitions: Vec<sqlparser::ast::TableFactor>,
    text: &'a str,
    line_starts: Vec<usize>,
}

/// Applies `rule` to `text`, all of which it must consume, apart from final semicolons.
pub(crate) fn read_all<T: Send>(
    language: &Language,
    text: &str,
    rule: impl FnOnce(&mut Reader) -> Result<T> + Send,
) -> Result<T> {
    let is_yql = language.dialect == Dialect::Yql;
    let mut tokens = if is_yql { yql::tokenize(text)? } else { tokenize(text)? };
    let end = tokens.last().map_or(Location::new(1, 1), |token| token.span.end);
    tokens.push(TokenWithSpan::new(Token::EOF, end.span_to(end)));
    let depth = limits::measure(&tokens)?;
    let read = move || {
        let dialect = Standard::for_text(text.len());
        let mut reader = Reader::new(text, &dialect, tokens);
        if is_yql {
            reader.recall(&language.definitions)?;
        }
        rule(&mut reader)
            .and_then(|value| reader.finish().map(|()| value))
            .map_err(|error| reader.widen(error))
    };
    // The tokens of YQL do not show how deep its names expand.
    if depth.is_shallow() && !is_yql {
        return read();
    }
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES);
        let thread = builder.spawn_scoped(scope, read).map_err(|error| {
            Error::new(format!("cannot start a thread to parse on: {error}"), Span::empty())
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The tokens of `text`. `$name` becomes a word, so that it can stand for a table; normalising
/// turns it back into a placeholder in expressions.
fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    let dialect = Standard::for_text(text.len());
    let mut tokens = Tokenizer::new(&dialect, text).tokenize_with_location()?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    for token in &mut tokens {
        if let Token::Placeholder(name) = &token.token
            && is_variable(name)
        {
            token.token = Token::make_word(name, None);
        }
    }
    Ok(tokens)
}

/// Whether a bare word is a `$name`, as opposed to an identifier or `$1`.
pub(crate) fn is_variable(word: &str) -> bool {
    word.strip_prefix('$').is_some_and(|name| name.starts_with(|c: char| !c.is_ascii_digit()))
}

pub(crate) fn keyword_of(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

pub(crate) fn starts_query(token: &Token) -> bool {
    matches!(keyword_of(token), Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::FROM)
}

/// The text of an unquoted word.
pub(crate) fn bare_word(token: &Token) -> Option<&str> {
    match token {
        Token::Word(Word { value, quote_style: None, .. }) => Some(value),
        _ => None,
    }
}

pub(crate) fn is_word(token: &Token, word: &str) -> bool {
    bare_word(token).is_some_and(|text| text.eq_ignore_ascii_case(word))
}

pub(crate) fn new_parser(dialect: &Standard, tokens: Vec<TokenWithSpan>) -> Parser<'_> {
    // A bracket costs `sqlparser` up to three levels: an operand, a relation and a query.
    Parser::new(dialect).with_recursion_limit(4 * MAX_NESTING).with_tokens_with_locations(tokens)
}

pub(crate) fn expected(what: &str, found: &TokenWithSpan) -> Error {
    let message = match &found.token {
        Token::EOF => format!("expected {what}, found the end of the statement"),
        token => format!("expected {what}, found {token}"),
    };
    Error::new(message, found.span)
}

impl<'a> Reader<'a> {
    fn new(text: &'a str, dialect: &'a Standard, tokens: Vec<TokenWithSpan>) -> Self {
        let later_lines = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = std::iter::once(0).chain(later_lines).collect();
        let parser = new_parser(dialect, tokens);
        Self { parser, dialect, yql: None, recognitions: Vec::new(), text, line_starts }
    }

    /// The token that is `ahead` places after the next one.
    pub(crate) fn peek(&self, ahead: usize) -> &Token {
        &self.parser.token_at(self.parser.index() + ahead).token
    }

    /// The span of the next token.
    pub(crate) fn span(&self) -> Span {
        self.parser.peek_token_ref().span
    }

    /// From the start of `first` to the end of the token last consumed.
    pub(crate) fn span_from(&self, first: Span) -> Span {
        first.start.span_to(self.parser.get_current_token().span.end)
    }

    /// Whether the next tokens are the bare words of `phrase`, in any case.
    pub(crate) fn at(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, word)| is_word(self.peek(ahead), word))
    }

    /// Consumes `phrase` if it is next.
    pub(crate) fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            phrase.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    pub(crate) fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    pub(crate) fn expected(&self, what: &str) -> Error {
        expected(what, self.parser.peek_token_ref())
    }

    /// Refuses the first of `phrases` that is next, naming it after `prefix`.
    pub(crate) fn refuse(&mut self, prefix: &str, phrases: &[&str]) -> Result<()> {
        let start = self.span();
        match phrases.iter().find(|phrase| self.eat(phrase)) {
            Some(phrase) => {
                Err(Error::unsupported(&format!("{prefix}{phrase}"), self.span_from(start)))
            }
            None => Ok(()),
        }
    }

    /// Reads `(item, ...)`, which has at least one item and may have a trailing comma.
    pub(crate) fn list(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.parser.expect_token(&Token::LParen)?;
        loop {
            item(self)?;
            let has_comma = self.parser.consume_token(&Token::Comma);
            if self.parser.consume_token(&Token::RParen) {
                return Ok(());
            }
            if !has_comma {
                return Err(self.expected("a comma or )"));
            }
        }
    }

    /// The text that `span` covers. For the expression that was just read it is standard SQL, as
    /// a table's defaults and partitioning are stored without a dialect.
    pub(crate) fn text(&self, span: Span) -> String {
        if let Some(translated) = self.yql.as_ref().and_then(|scope| scope.translation(span)) {
            return translated;
        }
        self.text.get(self.offset(span.start)..self.offset(span.end)).unwrap_or("").to_owned()
    }

    fn offset(&self, at: Location) -> usize {
        let line = self.line_starts.get(at.line.saturating_sub(1) as usize);
        let start = line.copied().unwrap_or(self.text.len());
        let column = self.text[start..].char_indices().nth(at.column.saturating_sub(1) as usize);
        column.map_or(self.text.len(), |(offset, _)| start + offset)
    }

    fn finish(&mut self) -> Result<()> {
        let mut is_ended = false;
        while self.parser.consume_token(&Token::SemiColon) {
            is_ended = true;
        }
        match self.peek(0) {
            Token::EOF => Ok(()),
            _ if is_ended => Err(self.expected("only one statement")),
            _ => Err(self.expected("the end of the statement")),
        }
    }

    /// Stretches an error that has only a position over the token there.
    fn widen(&self, mut error: Error) -> Error {
        if let Some(span) = &mut error.span
            && span.start == span.end
            && let Some(token) = (0..)
                .map(|index| self.parser.token_at(index))
                .take_while(|token| token.token != Token::EOF)
                .find(|token| token.span.start == span.start)
        {
            *span = token.span;
        }
        error
    }
}
