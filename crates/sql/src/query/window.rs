//! One form for every spelling of the window table functions.

use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Query,
    SetExpr, TableAlias, TableFactor, TableFunctionArgs,
};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token};

use super::lift::{PARTITION_BY, select_all_from};
use super::named_table;
use crate::duration::zone_name;
use crate::error::{Error, Result};

/// A window table function.
struct Signature {
    name: &'static str,
    parameters: &'static [&'static str],
    /// How many of the parameters, from the first, must be given.
    required: usize,
    usage: &'static str,
}

const SIGNATURES: [Signature; 4] = [
    Signature {
        name: "tumble",
        parameters: &["DATA", "TIMECOL", "SIZE", "OFFSET", "ZONE"],
        required: 3,
        usage: "TUMBLE(table, time, size [, offset] [, zone])",
    },
    Signature {
        name: "hop",
        parameters: &["DATA", "TIMECOL", "SLIDE", "SIZE", "OFFSET", "ZONE"],
        required: 4,
        usage: "HOP(table, time, slide, size [, offset] [, zone])",
    },
    Signature {
        name: "cumulate",
        parameters: &["DATA", "TIMECOL", "STEP", "SIZE", "OFFSET", "ZONE"],
        required: 4,
        usage: "CUMULATE(table, time, step, size [, offset] [, zone])",
    },
    Signature {
        name: "session",
        parameters: &["DATA", "TIMECOL", "GAP"],
        required: 3,
        usage: "SESSION(table [PARTITION BY key | (key, ...)], time, gap)",
    },
];

/// Rewrites `table` if it calls a window function.
pub(super) fn normalise(table: &mut TableFactor) -> Result<()> {
    let (name, arguments, alias) = match table {
        TableFactor::Table { name, args: Some(args), alias, .. } => (&*name, &mut args.args, alias),
        TableFactor::Function { name, args, alias, .. } => (&*name, args, alias),
        TableFactor::TableFunction { expr, alias } => match plain_call(expr) {
            Some((name, args)) if signature(name).is_some() => (name, args, alias),
            _ => {
                let what =
                    "TABLE(...) around anything but a call of TUMBLE, HOP, CUMULATE or SESSION";
                return Err(Error::unsupported(what, Span::empty()));
            }
        },
        _ => return Ok(()),
    };
    let Some((signature, span)) = signature(name) else { return Ok(()) };
    let keys = take_partition(arguments);
    if keys.is_some() && signature.name != "session" {
        return Err(signature.misuse("only SESSION takes PARTITION BY", span));
    }
    let mut arguments = signature.arrange(std::mem::take(arguments), span)?;

    let input = subquery(arguments.remove(0))?.ok_or_else(|| {
        signature.misuse("the first argument must be a name or a subquery in parentheses", span)
    })?;
    let time = without_descriptor(arguments.remove(0))
        .ok_or_else(|| signature.misuse("DESCRIPTOR takes one column", span))?;
    let alias = alias.take().or_else(|| implied_alias(&input));
    let args =
        [Expr::Subquery(input), time].into_iter().chain(arguments).chain(keys.unwrap_or_default());
    let args = TableFunctionArgs {
        args: args.map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect(),
        settings: None,
    };
    *table = named_table(Ident::with_span(span, signature.name), alias, Some(args), Vec::new());
    Ok(())
}

/// Takes out the keys of `PARTITION BY`, if it is there.
fn take_partition(arguments: &mut Vec<FunctionArg>) -> Option<Vec<Expr>> {
    let (index, keys) =
        arguments.iter().enumerate().find_map(|(index, argument)| match argument {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(keys), .. }
                if name.value == PARTITION_BY =>
            {
                Some((index, keys.clone()))
            }
            _ => None,
        })?;
    arguments.remove(index);
    Some(if let Expr::Tuple(keys) = keys { keys } else { vec![keys] })
}

fn simple_name(name: &ObjectName) -> Option<&Ident> {
    match name.0.as_slice() {
        [part] => part.as_ident(),
        _ => None,
    }
}

fn signature(name: &ObjectName) -> Option<(&'static Signature, Span)> {
    let ident = simple_name(name)?;
    let found = SIGNATURES.iter().find(|known| known.name.eq_ignore_ascii_case(&ident.value));
    Some((found?, ident.span))
}

impl Signature {
    /// Puts positional and named arguments in the order of the parameters.
    fn arrange(&self, arguments: Vec<FunctionArg>, span: Span) -> Result<Vec<Expr>> {
        let count = arguments.len();
        let wrong_count = || self.misuse(&format!("wrong number of arguments ({count})"), span);
        let mut slots: Vec<Option<Expr>> = vec![None; self.parameters.len()];
        for (position, argument) in arguments.into_iter().enumerate() {
            let (index, value) = match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (position, value),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                    (self.index_of(&name)?, value)
                }
                _ => return Err(self.misuse("* cannot be an argument", span)),
            };
            if self.parameters.get(index) == Some(&"ZONE") && zone_name(&value).is_none() {
                return Err(self.misuse("ZONE must be a name such as 'Europe/Berlin'", span));
            }
            if slots.get_mut(index).ok_or_else(wrong_count)?.replace(value).is_some() {
                let fault = format!("the argument {} is given twice", self.parameters[index]);
                return Err(self.misuse(&fault, span));
            }
        }
        match slots[..self.required].iter().position(Option::is_none) {
            Some(index) => {
                Err(self
                    .misuse(&format!("the argument {} is missing", self.parameters[index]), span))
            }
            None => Ok(slots.into_iter().flatten().collect()),
        }
    }

    fn index_of(&self, name: &Ident) -> Result<usize> {
        let index =
            self.parameters.iter().position(|known| known.eq_ignore_ascii_case(&name.value));
        index.ok_or_else(|| {
            let fault = format!("{name} is none of {}", self.parameters.join(", "));
            self.misuse(&fault, name.span)
        })
    }

    fn misuse(&self, fault: &str, span: Span) -> Error {
        Error::new(format!("{fault}; write {}", self.usage), span)
    }
}

/// The name and arguments of a call that has nothing else to it.
fn plain_call(expr: &mut Expr) -> Option<(&ObjectName, &mut Vec<FunctionArg>)> {
    match expr {
        Expr::Function(Function {
            name,
            parameters: FunctionArguments::None,
            args: FunctionArguments::List(list),
            filter: None,
            null_treatment: None,
            over: None,
            within_group,
            ..
        }) if within_group.is_empty()
            && list.duplicate_treatment.is_none()
            && list.clauses.is_empty() =>
        {
            Some((name, &mut list.args))
        }
        _ => None,
    }
}

fn without_descriptor(mut time: Expr) -> Option<Expr> {
    match plain_call(&mut time) {
        Some((name, args))
            if simple_name(name)
                .is_some_and(|name| name.value.eq_ignore_ascii_case("DESCRIPTOR")) =>
        {
            match args.pop()? {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(column)) if args.is_empty() => {
                    Some(column)
                }
                _ => None,
            }
        }
        _ => Some(time),
    }
}

/// The table argument as a query, if it is a name or a subquery.
fn subquery(argument: Expr) -> Result<Option<Box<Query>>> {
    let table = match argument {
        Expr::Subquery(query) => return Ok(Some(query)),
        Expr::Nested(inner) => return subquery(*inner),
        Expr::Identifier(ident) => ObjectName::from(vec![ident]),
        Expr::CompoundIdentifier(parts) => ObjectName::from(parts),
        // A name such as `user` reads as a function with no parentheses.
        Expr::Function(Function { name, args: FunctionArguments::None, .. }) => name,
        _ => return Ok(None),
    };
    let template = select_all_from().into_iter().chain([Token::make_word("t", None)]);
    let mut query = Parser::new(&GenericDialect).with_tokens(template.collect()).parse_query()?;
    if let SetExpr::Select(select) = &mut *query.body
        && let TableFactor::Table { name, .. } = &mut select.from[0].relation
    {
        *name = table;
    }
    Ok(Some(query))
}

/// The name of the table, if `input` is a `SELECT * FROM table` that the user did not write.
fn implied_alias(input: &Query) -> Option<TableAlias> {
    let select = input.body.as_select().filter(|s| s.select_token.0.span == Span::empty())?;
    let TableFactor::Table { name, .. } = &select.from.first()?.relation else { return None };
    let name = name.0.last()?.as_ident()?.clone();
    Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None })
}
