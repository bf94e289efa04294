//! `MATCH_RECOGNIZE`, which both dialects read alike.
//!
//! The clause becomes a [`TableFactor::MatchRecognize`] in which each variable has one spelling,
//! whatever picks a row of the match is a call of [`NAVIGATE`], and `WITHIN` is the definition of
//! [`WITHIN`].

mod navigation;
mod terms;

use sqlparser::ast::{
    AfterMatchSkip, Expr, Ident, Measure, OrderByExpr, OrderByOptions, RowsPerMatch,
    SymbolDefinition, TableFactor,
};
use sqlparser::tokenizer::Token;

use self::terms::Variables;
use crate::reader::Reader;
use crate::{Error, Result};

/// `__navigate('of', value, 'variable')` is `variable.value`. The other forms are
/// `('first', value)`, `('last', value)`, `('prev', value, rows)` and `('classifier', '')`.
pub const NAVIGATE: &str = "__navigate";

/// The symbol whose definition is the interval of `WITHIN`. No variable has an empty name.
pub const WITHIN: &str = "";

/// The dialect's way to read an expression.
type ReadExpr<'a> = fn(&mut Reader<'a>) -> Result<Expr>;

impl<'a> Reader<'a> {
    /// Reads the brackets after `table MATCH_RECOGNIZE`.
    pub(crate) fn recognition(
        &mut self,
        table: TableFactor,
        expr: ReadExpr<'a>,
    ) -> Result<TableFactor> {
        self.parser.expect_token(&Token::LParen)?;
        let partition_by = self.section("PARTITION BY", |reader| {
            let key = expr(reader)?;
            Ok(match reader.eat("AS") {
                true => Expr::Named { expr: Box::new(key), name: reader.identifier("a name")? },
                false => key,
            })
        })?;
        let order_by = self.section("ORDER BY", |reader| reader.row_order(expr))?;
        let mut measures = self.section("MEASURES", |reader| reader.row_measure(expr))?;
        crate::column::check_distinct(measures.iter().map(|measure| &measure.alias))?;
        let rows_per_match = Some(self.rows_per_match()?);
        let after_match_skip = Some(self.skip()?);

        self.refuse("in MATCH_RECOGNIZE, ", &["INITIAL", "SEEK"])?;
        self.expect("PATTERN")?;
        let mut variables = Variables::default();
        let pattern = self.bracketed_pattern(&mut variables)?;
        let within = self.eat("WITHIN").then(|| expr(self)).transpose()?;
        self.refuse("in MATCH_RECOGNIZE, ", &["SUBSET"])?;
        let mut symbols = self.definitions(&variables, expr)?;
        self.parser.expect_token(&Token::RParen)?;

        for measure in &mut measures {
            navigation::mark(&mut measure.expr, &variables)?;
        }
        symbols.extend(
            within.map(|definition| SymbolDefinition { symbol: Ident::new(WITHIN), definition }),
        );
        Ok(TableFactor::MatchRecognize {
            table: Box::new(table),
            partition_by,
            order_by,
            measures,
            rows_per_match,
            after_match_skip,
            pattern,
            symbols,
            alias: None,
        })
    }

    /// Reads `heading item, ...`, if that is next.
    fn section<T>(
        &mut self,
        heading: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut items, mut has_more) = (Vec::new(), self.eat(heading));
        while has_more {
            items.push(item(self)?);
            has_more = self.parser.consume_token(&Token::Comma) && *self.peek(0) != Token::RParen;
        }
        Ok(items)
    }

    fn row_order(&mut self, expr: ReadExpr<'a>) -> Result<OrderByExpr> {
        let expr = expr(self)?;
        let ascends = self.eat("ASC") || !self.eat("DESC");
        // NULL is the least value in YQL, and the greatest in standard SQL.
        let nulls_first =
            self.eat("NULLS FIRST") || (!self.eat("NULLS LAST") && ascends == self.is_yql());
        let options = OrderByOptions { asc: Some(ascends), nulls_first: Some(nulls_first) };
        Ok(OrderByExpr { expr, options, with_fill: None })
    }

    fn row_measure(&mut self, expr: ReadExpr<'a>) -> Result<Measure> {
        if matches!([self.peek(1), self.peek(2)], [Token::Word(_), Token::LParen]) {
            self.refuse("in MEASURES, which see the whole match, ", &["RUNNING"])?;
            self.eat("FINAL");
        }
        let expr = expr(self)?;
        if !self.eat("AS") {
            return Err(self.expected("AS and a name for the measure"));
        }
        Ok(Measure { expr, alias: self.identifier("a name for the measure")? })
    }

    fn rows_per_match(&mut self) -> Result<RowsPerMatch> {
        if self.eat("ONE ROW PER MATCH") || !self.eat("ALL ROWS PER MATCH") {
            return Ok(RowsPerMatch::OneRow);
        }
        self.refuse("", &["SHOW EMPTY MATCHES", "WITH UNMATCHED ROWS"])?;
        self.eat("OMIT EMPTY MATCHES");
        Ok(RowsPerMatch::AllRows(None))
    }

    fn skip(&mut self) -> Result<AfterMatchSkip> {
        let start = self.span();
        if !self.eat("AFTER MATCH SKIP") || self.eat("PAST LAST ROW") {
            return Ok(AfterMatchSkip::PastLastRow);
        }
        if self.eat("TO NEXT ROW") {
            return Ok(AfterMatchSkip::ToNextRow);
        }
        if !self.eat("TO") {
            return Err(self.expected("PAST LAST ROW or TO NEXT ROW"));
        }
        let message = "AFTER MATCH SKIP TO a variable, or to its FIRST or LAST row, is not \
            supported; write PAST LAST ROW or TO NEXT ROW";
        Err(Error::new(message, self.span_from(start)))
    }

    fn definitions(
        &mut self,
        variables: &Variables,
        expr: ReadExpr<'a>,
    ) -> Result<Vec<SymbolDefinition>> {
        let mut defined = Vec::new();
        self.section("DEFINE", |reader| {
            let name = reader.identifier("a pattern variable")?;
            let fault = |what| Error::new(format!("DEFINE has {name}{what}"), name.span);
            let symbol = variables.find(&name).ok_or_else(|| fault(", which is not in PATTERN"))?;
            if defined.contains(&symbol) {
                return Err(fault(" twice"));
            }
            defined.push(symbol);
            reader.expect("AS")?;
            let mut definition = expr(reader)?;
            navigation::mark(&mut definition, variables)?;
            Ok(SymbolDefinition { symbol: symbol.clone(), definition })
        })
    }
}
