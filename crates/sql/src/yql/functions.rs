//! The functions that have a translation. Any other is refused.

use sqlparser::ast::{DataType, Expr, Ident};
use sqlparser::tokenizer::Token;

use super::TABLE_ROW;
use super::literal::{converted, interval_of, null_of, typed_literal};
use super::operand::struct_of;
use super::tree::{argument_list, arguments_of, boolean, call, cast, function, null, text, typed};
use super::types::{DATETIME, TIMESTAMP, Type};
use crate::reader::Reader;
use crate::{Error, Result};

const MANY: usize = usize::MAX;
const SECOND: i64 = 1_000_000_000;

/// The functions that the planner translates, with their least and most arguments.
const TYPED: &[(&str, usize, usize)] = &[
    ("ABS", 1, 1),
    ("AsList", 0, MANY),
    ("AsTuple", 1, MANY),
    ("COALESCE", 1, MANY),
    ("DictContains", 2, 2),
    ("DictLookup", 2, 2),
    ("Dsv::Parse", 1, 2),
    ("EndsWith", 2, 2),
    ("FIND", 2, 2),
    ("LENGTH", 1, 1),
    ("ListHas", 2, 2),
    ("ListLength", 1, 1),
    ("MAX_OF", 1, MANY),
    ("MIN_OF", 1, MANY),
    ("StartsWith", 2, 2),
    ("String::AsciiToLower", 1, 1),
    ("String::AsciiToUpper", 1, 1),
    ("String::Base64Decode", 1, 1),
    ("String::Base64Encode", 1, 1),
    ("String::Contains", 2, 2),
    ("String::JoinFromList", 2, 2),
    ("String::Strip", 1, 1),
    ("SUBSTRING", 2, 3),
    ("ToBytes", 1, 1),
    ("Unwrap", 1, 2),
    ("Yson::From", 1, 1),
    ("Yson::Lookup", 2, 2),
    ("Yson::ParseJson", 1, 1),
    ("Yson::SerializeJson", 1, 1),
];

/// The units of `DateTime::IntervalFrom...`, in nanoseconds.
const UNITS: [(&str, i64); 6] = [
    ("microseconds", 1000),
    ("milliseconds", 1_000_000),
    ("seconds", SECOND),
    ("minutes", 60 * SECOND),
    ("hours", 3600 * SECOND),
    ("days", 86_400 * SECOND),
];

/// A function's name as YQL compares it: in any case, and without underscores.
fn key_of(name: &str) -> String {
    let key = name.to_lowercase().replace('_', "").replace("yson2::", "yson::");
    match key.as_str() {
        "json::serializejson" => "yson::serializejson".to_owned(),
        "nvl" => "coalesce".to_owned(),
        "len" => "length".to_owned(),
        "greatest" => "maxof".to_owned(),
        "least" => "minof".to_owned(),
        _ => key,
    }
}

/// A call whose arguments have been read.
struct Call {
    name: Ident,
    arguments: Vec<Expr>,
    /// Those written `value AS Name`.
    named: Vec<(Ident, Expr)>,
}

impl Reader<'_> {
    /// Reads `[Module::]name(arguments)`.
    pub(super) fn call(&mut self) -> Result<Expr> {
        let mut name = self.identifier("a function")?;
        if self.parser.consume_token(&Token::DoubleColon) {
            name.value = format!("{name}::{}", self.identifier("a function")?);
            name.span = self.span_from(name.span);
        }
        self.parser.expect_token(&Token::LParen)?;
        let key = key_of(&name.value);
        let value = match key.as_str() {
            "jsonvalue" | "jsonexists" | "jsonquery" => self.json_path_call(&name)?,
            "yson::convertto" => {
                let document = self.yql_expr()?;
                self.parser.expect_token(&Token::Comma)?;
                let to = self.yql_type()?;
                self.end_call()?;
                convert_to(document, &to)
            }
            "nothing" => {
                let of = self.yql_type()?;
                self.end_call()?;
                null_of(&of)
            }
            _ if let Some(call) = self.window_function(&key, &name)? => call,
            _ => match self.aggregate(&key, &name)? {
                Some(aggregate) => aggregate,
                None => self.arguments(name)?.translate(&key)?,
            },
        };
        self.refuse("a function that is not an aggregate with ", &["OVER"])?;
        Ok(value)
    }

    fn end_call(&mut self) -> Result<()> {
        let _ = self.parser.consume_token(&Token::Comma);
        Ok(self.parser.expect_token(&Token::RParen).map(drop)?)
    }

    fn arguments(&mut self, name: Ident) -> Result<Call> {
        let mut call = Call { name, arguments: Vec::new(), named: Vec::new() };
        self.items(&Token::RParen, |reader| {
            let value = reader.yql_expr()?;
            match reader.eat("AS") {
                true => call.named.push((reader.field_name()?, value)),
                false => call.arguments.push(value),
            }
            Ok(())
        })?;
        Ok(call)
    }

    fn json_path_call(&mut self, name: &Ident) -> Result<Expr> {
        let mut arguments = vec![self.yql_expr()?];
        self.parser.expect_token(&Token::Comma)?;
        arguments.push(self.yql_expr()?);
        let operation = format!("JSON_{}", key_of(&name.value)[4..].to_uppercase());
        if operation == "JSON_VALUE" && self.eat("RETURNING") {
            arguments.push(null_of(&self.yql_type()?));
        }
        let clauses = ["PASSING", "DEFAULT", "ERROR", "NULL", "WITH", "WITHOUT", "EMPTY"];
        self.refuse(&format!("{operation} with "), &clauses)?;
        self.end_call()?;
        Ok(typed(&operation, arguments))
    }
}

fn convert_to(document: Expr, to: &Type) -> Expr {
    typed("Yson::ConvertTo", [document, null_of(to), text(to.nullability())])
}

/// The type that ends a name such as `Yson::ConvertToInt64` or `Yson::ConvertToStringList`.
fn type_in_name(suffix: &str) -> Option<Type> {
    match suffix.strip_suffix("list") {
        Some(item) => Some(Type::List(Box::new(Type::named(item)?))),
        None => Some(Type::Optional(Box::new(Type::named(suffix)?))),
    }
}

impl Call {
    fn translate(mut self, key: &str) -> Result<Expr> {
        let value = match key {
            "asstruct" => {
                let [] = self.exactly()?;
                struct_of(std::mem::take(&mut self.named))?
            }
            "string::splittolist" => {
                let options = [("DelimeterString", true), ("SkipEmpty", false)]
                    .map(|(name, default)| self.take(name).unwrap_or(boolean(default)));
                typed("String::SplitToList", self.exactly::<2>()?.into_iter().chain(options))
            }
            _ => self.positional(key)?,
        };
        match self.named.first() {
            Some((name, _)) => Err(Error::unsupported(
                &format!("the argument {} of {}", name.value, self.name),
                name.span,
            )),
            None => Ok(value),
        }
    }

    fn positional(&mut self, key: &str) -> Result<Expr> {
        let span = self.name.span;
        let as_written = |name, arguments| {
            Expr::Function(function(Ident::with_span(span, name), argument_list(arguments)))
        };
        Ok(match key {
            "hop" => as_written("hop", self.between(4, 4)?),
            "hoppingwindow" => as_written("hoppingwindow", self.between(3, 3)?),
            "sessionwindow" => as_written("sessionwindow", self.between(2, 2)?),
            "sessionstart" => as_written("sessionstart", self.between(0, 0)?),
            "hopstart" => as_written("hop_start", self.between(0, 0)?),
            "hopend" => as_written("hop_end", self.between(0, 0)?),
            "tablerow" => as_written(TABLE_ROW, self.between(0, 0)?),
            // MATCH_RECOGNIZE gives these their meaning.
            "first" | "last" | "prev" | "classifier" => as_written(key, self.between(0, MANY)?),
            "just" => self.between(1, 1)?.remove(0),
            // A bound is never NULL, and must stay plain to keep its watermark.
            "unwrap" if self.arguments.first().is_some_and(is_window_bound) => {
                self.between(1, 2)?.remove(0)
            }
            "if" => typed("CASE", self.between(2, 3)?.into_iter().chain([null()]).take(3)),
            "listmap" => call("array_transform", self.exactly::<2>()?),
            "listfilter" => call("array_filter", self.exactly::<2>()?),
            // Their arguments only say how often to read the clock, which a stream does each step.
            "currentutctimestamp" => cast(call("now", []), TIMESTAMP),
            "currentutcdatetime" => cast(call("now", []), DATETIME),
            "currentutcdate" => cast(call("now", []), DataType::Date),
            _ => return self.by_rule(key),
        })
    }

    /// The functions that are listed, or that have a type or a unit in their name.
    fn by_rule(&mut self, key: &str) -> Result<Expr> {
        let unit = |prefix| {
            let suffix = key.strip_prefix(prefix)?;
            UNITS.iter().find(|(name, _)| *name == suffix).map(|&(_, nanoseconds)| nanoseconds)
        };
        if let Some(&(name, least, most)) = TYPED.iter().find(|(name, ..)| key_of(name) == key) {
            Ok(typed(name, self.between(least, most)?))
        } else if let Some(of) = Type::named(key) {
            let [value] = self.exactly()?;
            typed_literal(&of, value, self.name.span)
        } else if let Some(to) = key.strip_prefix("yson::convertto").and_then(type_in_name) {
            let [document] = self.exactly()?;
            Ok(convert_to(document, &to))
        } else if let Some(to) = key.strip_prefix("yson::lookup").and_then(Type::named) {
            let found = typed("Yson::Lookup", self.exactly::<2>()?);
            Ok(convert_to(found, &Type::Optional(Box::new(to))))
        } else if let Some(nanoseconds) = unit("datetime::intervalfrom") {
            let [count] = self.exactly()?;
            Ok(interval_of(count, nanoseconds))
        } else if let Some(nanoseconds) = unit("datetime::from").filter(|&unit| unit <= SECOND) {
            let [count] = self.exactly()?;
            let microseconds = typed("*", [count, super::tree::number(nanoseconds / 1000)]);
            Ok(converted(microseconds, &Type::Plain(TIMESTAMP)))
        } else {
            Err(Error::unsupported(&format!("in YQL, the function {}", self.name), self.name.span))
        }
    }

    fn take(&mut self, name: &str) -> Option<Expr> {
        let at = self.named.iter().position(|(given, _)| given.value.eq_ignore_ascii_case(name))?;
        Some(self.named.remove(at).1)
    }

    fn between(&mut self, least: usize, most: usize) -> Result<Vec<Expr>> {
        match (least..=most).contains(&self.arguments.len()) {
            true => Ok(std::mem::take(&mut self.arguments)),
            false => Err(self.wrong_count(least, most)),
        }
    }

    fn exactly<const N: usize>(&mut self) -> Result<[Expr; N]> {
        std::mem::take(&mut self.arguments).try_into().map_err(|_| self.wrong_count(N, N))
    }

    fn wrong_count(&self, least: usize, most: usize) -> Error {
        let count = match most {
            MANY => format!("at least {least}"),
            _ if least == most => least.to_string(),
            _ => format!("{least} to {most}"),
        };
        Error::new(format!("{} takes {count} unnamed argument(s)", self.name), self.name.span)
    }
}

fn is_window_bound(expr: &Expr) -> bool {
    ["hop_start", "hop_end", "sessionstart"].iter().any(|bound| arguments_of(expr, bound).is_some())
}
