//! Rewriting the tokens of a query into some that `sqlparser` reads. Tokens keep their spans.

use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::Result;
use crate::options::Options;
use crate::reader::{Reader, is_word, keyword_of};

/// The functions whose first argument is a table.
const WINDOW_FUNCTIONS: [&str; 4] = ["TUMBLE", "HOP", "SESSION", "CUMULATE"];

/// The name of the argument that stands for a window function's `PARTITION BY`.
pub(super) const PARTITION_BY: &str = "PARTITION BY";

/// A query with its read options taken out.
#[derive(Default)]
pub(super) struct Lifted {
    /// The rewritten tokens, then the one that ended the statement.
    pub(super) tokens: Vec<TokenWithSpan>,
    pub(super) reads: Vec<Options>,
}

impl Lifted {
    /// Adds tokens that the user did not write, and that therefore have empty spans.
    pub(super) fn insert(&mut self, tokens: impl IntoIterator<Item = Token>) {
        self.tokens.extend(tokens.into_iter().map(TokenWithSpan::wrap));
    }

    /// Adds the alias of the table that came last, in front of its read options if it has any.
    pub(super) fn insert_alias(&mut self, alias: Vec<TokenWithSpan>) {
        let options = self.tokens.len().checked_sub(4).filter(|&at| {
            keyword_of(&self.tokens[at].token) == Keyword::WITH
                && self.tokens[at + 1].token == Token::LParen
        });
        let at = options.unwrap_or(self.tokens.len());
        self.tokens.splice(at..at, alias);
    }

    /// Whether the table argument of a window function would come next.
    fn awaits_table(&self) -> bool {
        let [.., name, last] = self.tokens.as_slice() else { return false };
        match last.token {
            Token::LParen => is_window_function(&name.token),
            Token::RArrow => is_word(&name.token, "DATA"),
            _ => false,
        }
    }

    /// Whether the last token ends the table argument of a window function.
    fn ends_table(&self) -> bool {
        let mut depth = 0_usize;
        for pair in self.tokens.windows(2).rev() {
            match (&pair[1].token, depth) {
                (Token::RParen, _) => depth += 1,
                (Token::LParen, 0) => return is_window_function(&pair[0].token),
                (Token::LParen, _) => depth -= 1,
                (Token::RArrow, 0) => return is_word(&pair[0].token, "DATA"),
                (Token::Comma, 0) => break,
                _ => {}
            }
        }
        false
    }
}

fn is_window_function(name: &Token) -> bool {
    WINDOW_FUNCTIONS.iter().any(|function| is_word(name, function))
}

/// `SELECT * FROM`
pub(super) fn select_all_from() -> [Token; 3] {
    [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]
}

impl Reader<'_> {
    /// Consumes tokens up to the end of the statement: a `;`, `END DO` or the end of the text.
    pub(super) fn lift(&mut self) -> Result<Lifted> {
        let lifted = self.lift_until(None)?;
        self.refuse_emit().map(|()| lifted)
    }

    /// Stops also at `closing` and at `EMIT`, outside brackets.
    pub(super) fn lift_until(&mut self, closing: Option<Token>) -> Result<Lifted> {
        let mut lifted = Lifted::default();
        let (mut open_cases, mut depth) = (0_usize, 0);
        while !matches!(self.peek(0), Token::SemiColon | Token::EOF) {
            match self.peek(0) {
                next if depth == 0 && Some(next) == closing.as_ref() => break,
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                _ => {}
            }
            let is_field = lifted.tokens.last().is_some_and(|last| last.token == Token::Period);
            if is_field || !matches!(self.peek(0), Token::Word(_)) {
                lifted.tokens.push(self.parser.next_token());
                continue;
            }
            let is_last = matches!(self.peek(2), Token::SemiColon | Token::EOF);
            if self.at("END DO") && (open_cases == 0 || is_last) {
                break;
            }
            if depth == 0 && self.at_emit() {
                break;
            }
            self.refuse_emit()?;
            self.refuse_foreign_clause()?;
            if self.at("FOR SYSTEM_TIME") {
                self.lift_as_of(&mut lifted)?;
            } else if self.at_options() {
                self.lift_read_options(&mut lifted)?;
            } else if self.at(PARTITION_BY) && lifted.ends_table() {
                self.eat(PARTITION_BY);
                let name = Token::make_word(PARTITION_BY, Some('`'));
                lifted.insert([Token::Comma, name, Token::RArrow]);
            } else if self.at("MATCH_RECOGNIZE") && *self.peek(1) == Token::LParen {
                self.lift_recognition(&mut lifted.tokens)?;
            } else if !self.lift_table_argument(&mut lifted)? {
                match keyword_of(self.peek(0)) {
                    Keyword::CASE => open_cases += 1,
                    Keyword::END => open_cases = open_cases.saturating_sub(1),
                    _ => {}
                }
                lifted.tokens.push(self.parser.next_token());
            }
        }
        // `END` or `EMIT` would pass for a name.
        let end = self.parser.peek_token();
        let is_clause = matches!(end.token, Token::Word(_));
        lifted.tokens.push(if is_clause { TokenWithSpan::new(Token::EOF, end.span) } else { end });
        Ok(lifted)
    }

    /// Names clauses that would otherwise be plain syntax errors.
    fn refuse_foreign_clause(&mut self) -> Result<()> {
        self.refuse("", &["ON DUPLICATE KEY"])?;
        if *self.peek(2) == Token::LParen || is_word(self.peek(2), "DO") {
            self.refuse("", &["ON CONFLICT"])?;
            self.refuse("the index hint ", &["USE INDEX", "FORCE INDEX", "IGNORE INDEX"])?;
        }
        Ok(())
    }

    /// Consumes and returns the tokens that `rule` reads.
    pub(super) fn tokens_of<T>(
        &mut self,
        rule: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
    ) -> Result<Vec<TokenWithSpan>> {
        let start = self.parser.index();
        rule(&mut self.parser)?;
        Ok((start..self.parser.index()).map(|at| self.parser.token_at(at).clone()).collect())
    }

    /// Turns `WITH (...) [alias]` into `[alias] WITH (index)`.
    pub(super) fn lift_read_options(&mut self, lifted: &mut Lifted) -> Result<()> {
        let with = self.parser.next_token();
        let index = Token::Number(lifted.reads.len().to_string(), false);
        lifted.reads.push(self.options()?);
        lifted.tokens.extend(self.tokens_of(|parser| parser.maybe_parse_table_alias())?);
        let span = with.span;
        lifted.tokens.push(with);
        lifted.insert([Token::LParen]);
        lifted.tokens.push(TokenWithSpan::new(index, span));
        lifted.insert([Token::RParen]);
        Ok(())
    }

    /// Turns the arguments `TABLE t` and `t WITH (...)` of a window function into subqueries, and
    /// `TABLE (subquery)` into `(subquery)`. Returns whether one of them was next.
    fn lift_table_argument(&mut self, lifted: &mut Lifted) -> Result<bool> {
        if !lifted.awaits_table() {
            return Ok(false);
        }
        let is_marked = matches!(self.peek(1), Token::Word(_) | Token::LParen) && self.eat("TABLE");
        if *self.peek(0) == Token::LParen {
            return Ok(is_marked);
        }
        let mut length = 1;
        while *self.peek(length) == Token::Period && matches!(self.peek(length + 1), Token::Word(_))
        {
            length += 2;
        }
        let has_options = keyword_of(self.peek(length)) == Keyword::WITH
            && *self.peek(length + 1) == Token::LParen;
        if !is_marked && !has_options {
            return Ok(false);
        }
        lifted.insert([Token::LParen]);
        lifted.insert(select_all_from());
        lifted.tokens.extend((0..length).map(|_| self.parser.next_token()));
        if has_options {
            self.lift_read_options(lifted)?;
        }
        lifted.insert([Token::RParen]);
        Ok(true)
    }
}
