//! Turns `A.x`, `FIRST`, `LAST`, `PREV` and `CLASSIFIER` into calls of [`NAVIGATE`].

use sqlparser::ast::{
    AccessExpr, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
};

use super::NAVIGATE;
use super::terms::Variables;
use crate::yql::tree::{argument_list, boolean, call, function, number};
use crate::yql::walk::{Node, walk};
use crate::yql::{arguments_of, text};
use crate::{Error, Result};

pub(super) fn mark(expr: &mut Expr, variables: &Variables) -> Result<()> {
    let mut outcome = Ok(());
    walk(expr, &mut |node, _| {
        if let (Node::Expr(expr), Ok(())) = (node, &outcome) {
            mark_variable(expr, variables);
            outcome = mark_call(expr);
        }
    });
    outcome
}

fn of(value: Expr, variable: &Ident) -> Expr {
    call(NAVIGATE, [text("of"), value, text(&variable.value)])
}

fn mark_variable(expr: &mut Expr, variables: &Variables) {
    match expr {
        Expr::CompoundIdentifier(parts) if let Some(variable) = variables.find(&parts[0]) => {
            let column = match &parts[1..] {
                [column] => Expr::Identifier(column.clone()),
                path => Expr::CompoundIdentifier(path.to_vec()),
            };
            *expr = of(column, variable);
        }
        // As in `A.tags[1]`.
        Expr::CompoundFieldAccess { root, access_chain } => {
            if let Expr::Identifier(name) = root.as_ref()
                && let Some(variable) = variables.find(name)
                && let Some(AccessExpr::Dot(column)) = access_chain.first()
            {
                **root = column.clone();
                access_chain.remove(0);
                *expr = of(expr.clone(), variable);
            }
        }
        // As in `count(A.*)`.
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) => {
            if let [FunctionArg::Unnamed(argument)] = &mut list.args[..]
                && let FunctionArgExpr::QualifiedWildcard(path) = &*argument
                && let [part] = &path.0[..]
                && let Some(variable) = part.as_ident().and_then(|name| variables.find(name))
                && name.to_string().eq_ignore_ascii_case("count")
            {
                *argument = FunctionArgExpr::Expr(of(boolean(true), variable));
            }
        }
        _ => {}
    }
}

fn mark_call(expr: &mut Expr) -> Result<()> {
    let Expr::Function(written) = &*expr else { return Ok(()) };
    let Some(name) = written.name.0.first().and_then(|part| part.as_ident()) else { return Ok(()) };
    let kind = name.value.to_lowercase();
    let usage = match kind.as_str() {
        "first" | "last" => "(value), with no offset; PREV(value, rows) looks further back",
        "prev" => "(value [, rows])",
        "classifier" => "()",
        "next" | "match_number" | "match_rowtime" | "match_proctime" => {
            let what = format!("in MATCH_RECOGNIZE, {}", kind.to_uppercase());
            return Err(Error::unsupported(&what, name.span));
        }
        _ => return Ok(()),
    };
    let arguments = arguments_of(expr, &name.value).filter(|arguments| {
        *written == function(name.clone(), argument_list(arguments.iter().copied().cloned()))
    });
    let arguments = match (kind.as_str(), arguments.as_deref()) {
        ("first" | "last", Some(&[value])) => vec![value.clone()],
        ("prev", Some(&[value])) => vec![value.clone(), number(1)],
        ("prev", Some(&[value, rows])) => vec![value.clone(), rows.clone()],
        ("classifier", Some([])) => vec![text("")],
        _ => return Err(Error::new(format!("write {}{usage}", kind.to_uppercase()), name.span)),
    };
    *expr = call(NAVIGATE, [text(kind)].into_iter().chain(arguments));
    Ok(())
}
