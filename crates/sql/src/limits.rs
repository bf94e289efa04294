//! Bounds on the depth of a syntax tree, checked on tokens, before any tree exists.
//!
//! Dropping, cloning and planning a tree all recurse, so a deep one must never be built.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use crate::error::{Error, Result};
use crate::reader::{keyword_of, starts_query};

/// How deep brackets, `CASE` expressions and nested types may go.
pub const MAX_NESTING: usize = 48;

/// How many operators, joins and set operations may be chained. Items of a list, such as rows of
/// `VALUES`, members of `IN` and branches of `CASE`, count separately.
pub const MAX_OPERATORS: usize = 1024;

/// `sqlparser` may read a subquery once for each parenthesis directly around it, and those counts
/// multiply as subqueries nest.
const MAX_READINGS: usize = 1024;

/// Upper bounds on the depth of a statement.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Depth {
    nesting: usize,
    operators: usize,
}

impl Depth {
    /// Whether parsing fits the stack of an ordinary thread, even in a debug build.
    pub(crate) fn is_shallow(self) -> bool {
        self.nesting <= 4 && self.operators <= 16
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Opener {
    #[default]
    Bracket,
    Case,
    TypeArguments,
}

/// The tokens between an opener and its closer.
#[derive(Default)]
struct Group {
    opener: Opener,
    /// Joins and set operations, whose chains run across commas.
    relational: usize,
    /// Operators in the current list item, and in the deepest group inside it.
    item: usize,
    inner: usize,
    deepest_item: usize,
    /// How many openers in a row end with this one.
    run: usize,
    /// How many times the parser may read these tokens.
    readings: usize,
}

impl Group {
    fn end_item(&mut self) {
        self.deepest_item = self.deepest_item.max(self.item + self.inner);
        (self.item, self.inner) = (0, 0);
    }

    fn operators(&self) -> usize {
        self.relational + self.deepest_item.max(self.item + self.inner)
    }
}

#[derive(Default)]
struct Groups {
    current: Group,
    enclosing: Vec<Group>,
}

impl Groups {
    fn open(&mut self, opener: Opener) {
        let group =
            Group { opener, run: 1, readings: self.current.readings.max(1), ..Group::default() };
        self.enclosing.push(std::mem::replace(&mut self.current, group));
    }

    fn close(&mut self) {
        if let Some(mut outer) = self.enclosing.pop() {
            outer.inner = outer.inner.max(self.current.operators());
            self.current = outer;
        }
    }

    fn close_if(&mut self, opener: Opener) {
        if self.current.opener == opener {
            self.close();
        }
    }

    fn advance(&mut self, previous: &Token, token: &Token) {
        use Keyword as K;
        if *previous == Token::LParen && starts_query(token) {
            self.current.readings *= self.current.run;
        }
        match token {
            Token::LParen if *previous == Token::LParen => {
                let run = self.current.run + 1;
                self.open(Opener::Bracket);
                self.current.run = run;
            }
            Token::LParen | Token::LBrace => self.open(Opener::Bracket),
            Token::LBracket => {
                self.current.item += 1;
                self.open(Opener::Bracket);
            }
            Token::RParen | Token::RBrace | Token::RBracket => {
                while self.current.opener != Opener::Bracket {
                    self.close();
                }
                self.close();
            }
            Token::Lt if matches!(keyword_of(previous), K::ARRAY | K::STRUCT | K::MAP) => {
                self.current.item += 1;
                self.open(Opener::TypeArguments);
            }
            Token::Gt | Token::ShiftRight if self.current.opener == Opener::TypeArguments => {
                self.close();
                if *token == Token::ShiftRight {
                    self.close_if(Opener::TypeArguments);
                }
            }
            Token::Comma => self.current.end_item(),
            Token::SemiColon => {
                self.current.end_item();
                self.current.relational = 0;
            }
            Token::Word(_) if *previous == Token::Period => {}
            Token::Word(word) => self.keyword(word.keyword),
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Period | Token::EOF => {}
            _ => self.current.item += 1,
        }
    }

    #[rustfmt::skip]
    fn keyword(&mut self, keyword: Keyword) {
        use Keyword as K;
        match keyword {
            K::CASE => self.open(Opener::Case),
            K::END => self.close_if(Opener::Case),
            K::WHEN if self.current.opener == Opener::Case => self.current.end_item(),
            K::UNION | K::EXCEPT | K::INTERSECT | K::MINUS => {
                self.current.end_item();
                self.current.relational += 1;
            }
            K::JOIN | K::PIVOT | K::UNPIVOT => self.current.relational += 1,
            K::AND | K::OR | K::XOR | K::NOT | K::IS | K::IN | K::BETWEEN | K::LIKE | K::ILIKE
            | K::RLIKE | K::REGEXP | K::SIMILAR | K::MATCH | K::MEMBER | K::OVERLAPS | K::DIV
            | K::OPERATOR | K::NOTNULL | K::COLLATE | K::ZONE | K::INTERVAL | K::ARRAY => {
                self.current.item += 1;
            }
            _ => {}
        }
    }
}

/// Measures `tokens`, and refuses them if they pass a limit.
pub(crate) fn measure(tokens: &[TokenWithSpan]) -> Result<Depth> {
    let mut groups = Groups::default();
    let mut depth = Depth { nesting: 0, operators: 0 };
    let mut previous = &Token::EOF;
    for token in tokens {
        groups.advance(previous, &token.token);
        depth.include(&groups, token.span)?;
        previous = &token.token;
    }
    while !groups.enclosing.is_empty() {
        groups.close();
        depth.include(&groups, Span::empty())?;
    }
    Ok(depth)
}

impl Depth {
    fn include(&mut self, groups: &Groups, span: Span) -> Result<()> {
        self.nesting = self.nesting.max(groups.enclosing.len());
        self.operators = self.operators.max(groups.current.operators());
        let message = if self.nesting > MAX_NESTING {
            format!("the statement is nested too deeply: the limit is {MAX_NESTING} levels")
        } else if groups.current.readings > MAX_READINGS {
            "the statement is nested too deeply: remove doubled parentheses from its subqueries"
                .into()
        } else if self.operators > MAX_OPERATORS {
            format!("more than {MAX_OPERATORS} operators are chained; use a list, such as IN (...)")
        } else {
            return Ok(());
        };
        Err(Error::new(message, span))
    }
}
