//! Aggregate functions.

use sqlparser::ast::{
    DataType, DuplicateTreatment, Expr, FunctionArgumentClause, FunctionArgumentList, Ident,
};
use sqlparser::tokenizer::Token;

use super::literal::untyped;
use super::tree::{argument_list, cast, function, is_not_null, number, sort_key, typed};
use super::types::DOUBLE;
use crate::reader::Reader;
use crate::{Error, Result};

/// Each one's name, the standard aggregate under it, and its number of arguments.
const AGGREGATES: &[(&str, &str, usize)] = &[
    ("count", "count", 1),
    ("countif", "count", 1),
    ("sum", "sum", 1),
    ("sumif", "sum", 2),
    ("avg", "avg", 1),
    ("avgif", "avg", 2),
    ("min", "min", 1),
    ("max", "max", 1),
    // Any value will do, and the least does not depend on the order of the rows.
    ("some", "min", 1),
    ("minby", "first_value", 2),
    ("maxby", "first_value", 2),
    ("aggregatelist", "array_agg", 1),
    ("agglist", "array_agg", 1),
    ("aggregatelistdistinct", "array_agg", 1),
    ("agglistdistinct", "array_agg", 1),
    ("booland", "bool_and", 1),
    ("boolor", "bool_or", 1),
    ("percentile", "percentile_cont", 2),
    ("median", "median", 1),
    ("stddev", "stddev", 1),
    ("variance", "var_samp", 1),
];

impl Reader<'_> {
    /// Reads the arguments of the function `key`, if it is an aggregate.
    pub(super) fn aggregate(&mut self, key: &str, name: &Ident) -> Result<Option<Expr>> {
        let Some(&(_, standard, count)) = AGGREGATES.iter().find(|(known, ..)| *known == key)
        else {
            return Ok(None);
        };
        let is_distinct = self.eat("DISTINCT") || key.ends_with("distinct");
        let mut arguments = if key == "count" && self.parser.consume_token(&Token::Mul) {
            self.parser.expect_token(&Token::RParen)?;
            vec![number(1)]
        } else {
            self.items(&Token::RParen, Self::yql_expr)?
        };
        if arguments.len() != count {
            return Err(Error::new(format!("{name} takes {count} argument(s)"), name.span));
        }
        self.charge(
            &mut arguments[count - 1],
            usize::from(matches!(standard, "array_agg" | "first_value")),
        )?;
        let (mut filter, mut clauses) = (None, Vec::new());
        match (key, standard) {
            ("countif", _) => filter = Some(std::mem::replace(&mut arguments[0], number(1))),
            ("sumif" | "avgif", _) => filter = arguments.pop(),
            (_, "first_value") => {
                let by = arguments.remove(1);
                filter = Some(is_not_null(by.clone()));
                clauses.push(FunctionArgumentClause::OrderBy(vec![sort_key(by, key == "minby")]));
            }
            (_, "array_agg") => filter = Some(is_not_null(arguments[0].clone())),
            (_, "percentile_cont" | "median") => {
                let value = cast(arguments.remove(0), DOUBLE);
                arguments = [value].into_iter().chain(arguments.into_iter().map(untyped)).collect();
            }
            _ => {}
        }
        let list = FunctionArgumentList {
            duplicate_treatment: is_distinct.then_some(DuplicateTreatment::Distinct),
            clauses,
            ..argument_list(arguments)
        };
        let mut call = function(Ident::with_span(name.span, standard), list);
        call.filter = filter.map(Box::new);
        self.over(&mut call, name)?;
        let call = Expr::Function(call);
        Ok(Some(match standard {
            "count" => cast(call, DataType::BigIntUnsigned(None)),
            "array_agg" => typed("COALESCE", [call, typed("AsList", [])]),
            _ => call,
        }))
    }
}
