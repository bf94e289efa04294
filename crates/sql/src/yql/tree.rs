//! Builders of syntax trees. Each tree prints as standard SQL that reads back the same.

use sqlparser::ast::{
    self, BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, ObjectName, Select, SetExpr, TableAlias,
    TableFactor, TableWithJoins, Value,
};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;

use super::TYPED;
use crate::Result;

/// A string.
pub fn text(text: impl Into<String>) -> Expr {
    let text = text.into();
    // `sqlparser` prints these as if they were escaped already.
    Expr::value(match text.contains("''") || text.contains("\\'") {
        true => Value::EscapedStringLiteral(text),
        false => Value::SingleQuotedString(text),
    })
}

/// A call of [`TYPED`].
pub fn typed(operation: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let marker = call(TYPED, [text(operation)].into_iter().chain(arguments));
    binary(marker, BinaryOperator::Plus, null())
}

/// The arguments of `expr`, if it calls `function`.
pub fn arguments_of<'a>(expr: &'a Expr, function: &str) -> Option<Vec<&'a Expr>> {
    let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    let plain = |argument: &'a FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    };
    (name.0.first()?.as_ident()?.value == function)
        .then(|| list.args.iter().map(plain).collect())?
}

/// The arguments of `expr`, if it is `operation` as [`typed`] writes it.
pub(super) fn typed_arguments<'a>(expr: &'a Expr, operation: &str) -> Option<Vec<&'a Expr>> {
    let Expr::Nested(inner) = expr else { return None };
    let Expr::BinaryOp { left, .. } = inner.as_ref() else { return None };
    let mut arguments = arguments_of(left, TYPED)?;
    (text_of(arguments.first()?)? == operation).then(|| arguments.split_off(1))
}

/// The value of `expr`, if it is a string.
pub fn text_of(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ast::ValueWithSpan {
            value: Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text),
            ..
        }) => Some(text),
        _ => None,
    }
}

pub(super) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(crate) fn boolean(value: bool) -> Expr {
    Expr::value(Value::Boolean(value))
}

pub(crate) fn number(digits: impl ToString) -> Expr {
    Expr::value(Value::Number(digits.to_string(), false))
}

pub(super) fn nested(expr: Expr) -> Expr {
    Expr::Nested(Box::new(expr))
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    nested(Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) })
}

pub(super) fn not(expr: Expr) -> Expr {
    nested(Expr::UnaryOp { op: ast::UnaryOperator::Not, expr: Box::new(expr) })
}

pub(super) fn is_not_null(expr: Expr) -> Expr {
    nested(Expr::IsNotNull(Box::new(expr)))
}

/// The standard `CAST`, which fails where YQL's gives NULL.
pub(super) fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

pub(crate) fn argument_list(arguments: impl IntoIterator<Item = Expr>) -> FunctionArgumentList {
    let args = arguments.into_iter().map(|expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)));
    FunctionArgumentList { duplicate_treatment: None, args: args.collect(), clauses: Vec::new() }
}

pub(crate) fn function(name: Ident, arguments: FunctionArgumentList) -> Function {
    Function {
        name: ObjectName::from(vec![name]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(arguments),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    }
}

pub(crate) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::Function(function(Ident::new(name), argument_list(arguments)))
}

/// NULL sorts before every value.
pub(super) fn sort_key(expr: Expr, ascends: bool) -> ast::OrderByExpr {
    let options = ast::OrderByOptions { asc: Some(ascends), nulls_first: Some(ascends) };
    ast::OrderByExpr { expr, options, with_fill: None }
}

pub(super) fn query_of(body: SetExpr) -> Box<ast::Query> {
    Box::new(ast::Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    })
}

/// `SELECT * [FROM table]`
pub(super) fn select_all(table: Option<TableFactor>) -> Result<Box<Select>> {
    let mut select = Parser::new(&GenericDialect).try_with_sql("SELECT *")?.parse_select()?;
    select.from.extend(table.map(|relation| TableWithJoins { relation, joins: Vec::new() }));
    Ok(Box::new(select))
}

pub(super) fn table_alias(name: Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}

pub(super) fn derived(subquery: Box<ast::Query>, alias: TableAlias) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery, alias: Some(alias), sample: None }
}
