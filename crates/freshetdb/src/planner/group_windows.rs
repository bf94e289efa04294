//! Rewrites `GROUP BY HOP(...)`, `HOP_END()` and their kin into the dataflow's marker functions.

use freshetdb_dataflow::logical::{
    GROUP_SESSION, GROUP_START, GROUP_WINDOW, WINDOW_BOUND, window_literals,
};
use freshetdb_sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, GroupByExpr,
    Ident, ObjectName, SelectItem, SetExpr, Spanned, VisitMut,
};

use super::relations::plain_argument;
use super::walk::{Walker, walk, walk_exprs};
use super::window_arguments::WindowArguments;
use crate::{Error, Result};

/// `window_time` is the last millisecond of a window.
const MILLISECOND: i64 = 1_000_000;

pub(super) fn mark(query: &mut ast::Query) -> Result<()> {
    walk(query, &mut Marker)?;
    walk_exprs(query, |expr| match Call::of(expr) {
        Some(call) if call.is_window() => Err(Error::sql(
            format!("{} must be a key of GROUP BY", call.name.to_uppercase()),
            expr.span(),
        )),
        Some(call) if call.bound().is_some() => Err(Error::sql(
            format!("{}() needs a window in the GROUP BY of its SELECT", call.name.to_uppercase()),
            expr.span(),
        )),
        _ => Ok(()),
    })
}

struct Call<'a> {
    /// In lower case.
    name: String,
    arguments: &'a [FunctionArg],
}

#[derive(Clone, Copy)]
enum Bound {
    Start,
    End,
    Time,
}

impl<'a> Call<'a> {
    fn of(expr: &'a ast::Expr) -> Option<Self> {
        let ast::Expr::Function(ast::Function {
            name, args: FunctionArguments::List(list), ..
        }) = expr
        else {
            return None;
        };
        Some(Self { name: name.to_string().to_lowercase(), arguments: &list.args })
    }

    fn is_window(&self) -> bool {
        matches!(
            self.name.as_str(),
            "hop" | "hoppingwindow" | "tumble" | "cumulate" | "session" | "sessionwindow"
        )
    }

    fn bound(&self) -> Option<Bound> {
        if self.name == "sessionstart" {
            return Some(Bound::Start);
        }
        match ["hop_", "tumble_", "cumulate_", "session_"]
            .iter()
            .find_map(|kind| self.name.strip_prefix(kind))?
        {
            "start" => Some(Bound::Start),
            "end" => Some(Bound::End),
            "rowtime" => Some(Bound::Time),
            _ => None,
        }
    }
}

/// The window of one `SELECT`.
struct Window {
    /// The arguments as written, which a bound may repeat.
    arguments: String,
    start: ast::Expr,
    /// The key that the end follows from, and how many nanoseconds before the end it lies.
    anchor: (ast::Expr, i64),
}

impl Window {
    fn parse(expr: &ast::Expr, call: &Call) -> Result<Self> {
        let usage = || {
            Error::sql(
                "write HOP(time, slide, size [, delay] [, zone]), HoppingWindow(time, slide, size), \
                 TUMBLE(time, size [, offset] [, zone]), CUMULATE(time, step, size [, offset] [, zone]) \
                 or SESSION(time, gap)",
                expr.span(),
            )
        };
        let arguments: Vec<_> =
            call.arguments.iter().map(plain_argument).collect::<Option<_>>().ok_or_else(usage)?;
        let (time, lengths) = arguments.split_first().ok_or_else(usage)?;
        let arguments = normalized(call.arguments);
        let start = marker(GROUP_START, time, [], []);
        let windows = || match (call.name.as_str(), lengths.len()) {
            ("hoppingwindow", 3..) | ("session" | "sessionwindow", _) => Err(usage()),
            (function, _) => {
                let read = WindowArguments::read(function, lengths)?.ok_or_else(usage)?;
                if function == "hop" { read.with_delay() } else { Ok((read.with_offset()?, None)) }
            }
        };
        if let ("session" | "sessionwindow", [gap]) = (call.name.as_str(), lengths) {
            let gap = freshetdb_sql::duration(gap)?.as_nanos() as i64;
            return Ok(Self {
                arguments,
                start,
                anchor: (marker(GROUP_SESSION, time, [gap], []), 0),
            });
        }
        let (windows, delay) = windows().map_err(|error| match error {
            Error::Sql(_) => error,
            other => Error::sql(other.to_string(), expr.span()),
        })?;
        let (lengths, words) = window_literals(windows, delay);
        let name = marker(GROUP_WINDOW, time, lengths, words);
        let start = if windows.is_regular() { name.clone() } else { start };
        Ok(Self { arguments, start, anchor: (name, windows.reach()) })
    }

    /// The time that lies `nanos` before the end.
    fn before_end(&self, nanos: i64) -> ast::Expr {
        match &self.anchor {
            (end, 0) if nanos == 0 => end.clone(),
            (anchor, to_end) => marker(WINDOW_BOUND, anchor, [to_end - nanos], []),
        }
    }

    /// Replaces the bounds in `tree`. Returns whether there were any.
    fn replace_bounds(&self, tree: &mut impl VisitMut) -> Result<bool> {
        let mut replaced = false;
        walk_exprs(tree, |expr| {
            let Some((bound, arguments)) =
                Call::of(expr).and_then(|call| Some((call.bound()?, call.arguments)))
            else {
                return Ok(());
            };
            if !arguments.is_empty() && normalized(arguments) != self.arguments {
                return Err(Error::sql(
                    "a window's bound takes no arguments, or those of the window in GROUP BY",
                    expr.span(),
                ));
            }
            *expr = match bound {
                Bound::Start => self.start.clone(),
                Bound::End => self.before_end(0),
                Bound::Time => self.before_end(MILLISECOND),
            };
            replaced = true;
            Ok(())
        })?;
        Ok(replaced)
    }
}

/// Arguments in a form that does not depend on how their durations are spelled.
fn normalized(arguments: &[FunctionArg]) -> String {
    let show = |argument| {
        plain_argument(argument)
            .and_then(|expr| freshetdb_sql::signed_duration(expr).ok())
            .map_or_else(|| argument.to_string(), |nanos| nanos.to_string())
    };
    arguments.iter().map(show).collect::<Vec<_>>().join(",")
}

fn marker(
    name: &str,
    time: &ast::Expr,
    lengths: impl IntoIterator<Item = i64>,
    words: impl IntoIterator<Item = String>,
) -> ast::Expr {
    let lengths = lengths.into_iter().map(|length| ast::Value::Number(length.to_string(), false));
    let literals = lengths.chain(words.into_iter().map(ast::Value::SingleQuotedString));
    let args = [time.clone()]
        .into_iter()
        .chain(literals.map(ast::Expr::value))
        .map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)))
        .collect();
    ast::Expr::Function(ast::Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// Marks the window of one `SELECT`, if it has one that is not marked yet.
fn mark_select(select: &mut ast::Select) -> Result<Option<Window>> {
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else {
        return Ok(None);
    };
    let mut found = None;
    for key in keys.iter_mut() {
        let Some(call) = Call::of(key).filter(Call::is_window) else {
            continue;
        };
        if found.is_some() {
            return Err(Error::sql("GROUP BY can have only one window", key.span()));
        }
        let window = Window::parse(key, &call)?;
        *key = window.start.clone();
        found = Some(window);
    }
    let Some(window) = found else { return Ok(None) };
    if window.anchor.0 != window.start {
        keys.push(window.anchor.0.clone());
    }
    for item in &mut select.projection {
        let written = item.to_string();
        if window.replace_bounds(item)?
            && let SelectItem::UnnamedExpr(expr) = item
        {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::new(written) };
        }
    }
    window.replace_bounds(&mut select.having)?;
    window.replace_bounds(&mut select.qualify)?;
    Ok(Some(window))
}

struct Marker;

impl Walker for Marker {
    /// `ORDER BY` belongs to the query, but sees the window of its `SELECT`.
    fn enter_query(&mut self, query: &mut ast::Query) -> Result<()> {
        let SetExpr::Select(select) = query.body.as_mut() else {
            return Ok(());
        };
        if let Some(window) = mark_select(select)? {
            window.replace_bounds(&mut query.order_by)?;
        }
        Ok(())
    }

    fn enter_select(&mut self, select: &mut ast::Select) -> Result<()> {
        mark_select(select).map(drop)
    }
}
