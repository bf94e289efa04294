//! What stands inside `PATTERN (...)`.

use sqlparser::ast::{
    Ident, MatchRecognizePattern as Pattern, MatchRecognizeSymbol, RepetitionQuantifier,
};
use sqlparser::tokenizer::Token;

use crate::reader::Reader;
use crate::{Error, Result};

/// The most variables that a pattern may have.
const MAX_VARIABLES: usize = 60;

/// The variables of a pattern, as they were first spelled.
#[derive(Default)]
pub(super) struct Variables(Vec<Ident>);

impl Variables {
    pub(super) fn find(&self, name: &Ident) -> Option<&Ident> {
        self.0.iter().find(|known| known.value.to_lowercase() == name.value.to_lowercase())
    }

    fn declare(&mut self, name: Ident) -> Result<Ident> {
        if let Some(known) = self.find(&name) {
            return Ok(known.clone());
        }
        if name.value.is_empty() {
            return Err(Error::new("a pattern variable needs a name", name.span));
        }
        if self.0.len() == MAX_VARIABLES {
            let message = format!("PATTERN can have at most {MAX_VARIABLES} variables");
            return Err(Error::new(message, name.span));
        }
        self.0.push(name.clone());
        Ok(name)
    }
}

impl Reader<'_> {
    pub(super) fn bracketed_pattern(&mut self, variables: &mut Variables) -> Result<Pattern> {
        self.group(variables, false)
    }

    fn group(&mut self, variables: &mut Variables, is_excluded: bool) -> Result<Pattern> {
        self.parser.expect_token(&Token::LParen)?;
        let pattern = self.alternatives(variables, is_excluded)?;
        self.parser.expect_token(&Token::RParen)?;
        Ok(Pattern::Group(Box::new(pattern)))
    }

    /// The dialects have different tokens for the same symbols, so these go by their text.
    fn eat_symbol(&mut self, symbol: &str) -> bool {
        let is_next = self.peek(0).to_string() == symbol;
        if is_next {
            self.parser.advance_token();
        }
        is_next
    }

    fn alternatives(&mut self, variables: &mut Variables, is_excluded: bool) -> Result<Pattern> {
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.eat_symbol("|") {
            let mut terms = Vec::new();
            while terms.is_empty() || !matches!(&*self.peek(0).to_string(), "|" | ")" | "-") {
                let term = self.term(variables, is_excluded)?;
                terms.push(match self.quantifier()? {
                    Some(quantifier) => Pattern::Repetition(Box::new(term), quantifier),
                    None => term,
                });
            }
            alternatives.push(Pattern::Concat(terms));
        }
        Ok(Pattern::Alternation(alternatives))
    }

    /// An exclusion is passed down to the variables in it.
    fn term(&mut self, variables: &mut Variables, is_excluded: bool) -> Result<Pattern> {
        if let anchor @ ("^" | "$") = &*self.peek(0).to_string() {
            return Err(Error::unsupported(
                &format!("in PATTERN, the anchor {anchor}"),
                self.span(),
            ));
        }
        if *self.peek(1) == Token::LParen {
            self.refuse("in PATTERN, ", &["PERMUTE"])?;
        }
        if *self.peek(0) == Token::LParen {
            return self.group(variables, is_excluded);
        }
        if self.parser.consume_tokens(&[Token::LBrace, Token::Minus]) {
            let pattern = self.alternatives(variables, true)?;
            self.parser.expect_token(&Token::Minus)?;
            self.parser.expect_token(&Token::RBrace)?;
            return Ok(Pattern::Group(Box::new(pattern)));
        }
        let name = variables.declare(self.identifier("a pattern variable")?)?;
        let symbol = MatchRecognizeSymbol::Named(name);
        Ok(if is_excluded { Pattern::Exclude(symbol) } else { Pattern::Symbol(symbol) })
    }

    fn quantifier(&mut self) -> Result<Option<RepetitionQuantifier>> {
        let start = self.span();
        let quantifier = if self.eat_symbol("*") {
            Some(RepetitionQuantifier::ZeroOrMore)
        } else if self.eat_symbol("+") {
            Some(RepetitionQuantifier::OneOrMore)
        } else if self.eat_symbol("?") {
            Some(RepetitionQuantifier::AtMostOne)
        } else if *self.peek(1) != Token::Minus && self.eat_symbol("{") {
            Some(self.bounds()?)
        } else {
            None
        };
        if self.eat_symbol("?") || self.eat_symbol("??") {
            let message = "a reluctant quantifier is not supported, as the longest match wins; \
                make the variable's condition rule out the row that should end the run";
            return Err(Error::new(message, self.span_from(start)));
        }
        Ok(quantifier)
    }

    /// What follows the `{` of a quantifier.
    fn bounds(&mut self) -> Result<RepetitionQuantifier> {
        let (start, least) = (self.span(), self.bound()?);
        let quantifier = if self.parser.consume_token(&Token::Comma) {
            match (least.unwrap_or(0), self.bound()?) {
                (least, None) => RepetitionQuantifier::AtLeast(least),
                (least, Some(most)) if least <= most => RepetitionQuantifier::Range(least, most),
                _ => {
                    let message = "in the quantifier {n,m}, n cannot be greater than m";
                    return Err(Error::new(message, self.span_from(start)));
                }
            }
        } else {
            RepetitionQuantifier::Exactly(least.ok_or_else(|| self.expected("a number of rows"))?)
        };
        self.parser.expect_token(&Token::RBrace)?;
        Ok(quantifier)
    }

    fn bound(&mut self) -> Result<Option<u32>> {
        let Token::Number(digits, _) = self.peek(0) else { return Ok(None) };
        let bound = digits.parse().map_err(|_| self.expected("a small whole number of rows"))?;
        self.parser.advance_token();
        Ok(Some(bound))
    }
}
