//! Plans `UPDATE`, `DELETE` and `MERGE` as queries. DataFusion's own plans for them lose a
//! `WHERE` that is false or has a subquery, which would mean every row.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Case, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ident, lit,
};
use freshetdb_dataflow::logical::exact_arithmetic;
use freshetdb_sql::sqlparser::ast::{self, Ident, SelectItem, SetExpr, Spanned, TableFactor};
use freshetdb_sql::{Change, Clause, Effect, Match};

use super::Planner;
use super::assign::assign;
use super::formulas::is_aggregate;
use super::spelling::alias_of;
use super::values::{CellPlanner, default_of, is_default};
use super::walk::{Walker, walk};
use crate::write::Layout;
use crate::{Error, Result};

const SOURCE_MARK: &str = "#source";
const CLAUSE: &str = "#clause";

pub(crate) struct ChangePlan {
    /// One row for each change: the old row's number, which is NULL for an insert, and its key.
    /// Unless the statement only deletes, there follow whether there is a new row, and its values.
    pub plan: LogicalPlan,
    /// The stored columns that those values are for.
    pub written: Vec<usize>,
}

/// A value for a column.
enum Value {
    Constant(Expr),
    /// The item of the `SELECT` at this index.
    Selected(usize),
}

/// The expressions of a statement, gathered into one `SELECT` so that their names are resolved.
struct Items<'a> {
    exprs: Vec<ast::Expr>,
    layout: &'a Layout,
    target: &'a Ident,
    source: Option<Ident>,
    state: &'a SessionState,
}

impl Planner<'_> {
    pub(crate) fn change(&mut self, change: &Change, layout: &Layout) -> Result<ChangePlan> {
        let mut query = change.rows.clone();
        let SetExpr::Select(select) = query.ast.body.as_mut() else {
            return Err(Error::Runtime("the rows of a change are not a SELECT".into()));
        };
        let wants = |rows| change.clauses.iter().any(|clause| clause.when == rows);
        let source = select.from[0]
            .joins
            .first_mut()
            .map(|join| name_source(&mut join.relation, wants(Match::TargetOnly)));
        let mut items = Items {
            exprs: Vec::new(),
            layout,
            target: &change.alias,
            source: source.transpose()?,
            state: self.state,
        };

        if let Some(source) = items
            .source
            .as_ref()
            .filter(|source| source.value.to_lowercase() == change.alias.value.to_lowercase())
        {
            return Err(Error::sql(
                "the source has the same name as the target; give it another with AS",
                source.span,
            ));
        }
        let written: Vec<_> =
            layout.writable().filter(|&column| Some(column) != layout.change_type).collect();
        let mut add_old = |column| items.add(items.of_target(name_of(layout, column)));
        let number = add_old(layout.stored.fields().len());
        let old: HashMap<_, _> = written.iter().map(|&column| (column, add_old(column))).collect();
        let mark = wants(Match::TargetOnly).then(|| items.add(items.of_source(SOURCE_MARK)));
        let mut clauses = Vec::new();
        for clause in &change.clauses {
            let condition = clause
                .condition
                .clone()
                .map(|condition| items.resolve(condition, clause.when))
                .transpose()?;
            clauses.push((
                clause,
                condition.map(|(condition, _)| items.add(condition)),
                items.values(clause)?,
            ));
        }
        let named = |(index, expr)| SelectItem::ExprWithAlias {
            expr,
            alias: Ident::new(format!("#{index}")),
        };
        select.projection = items.exprs.into_iter().enumerate().map(named).collect();

        // Taken apart, so that each value is computed only for the rows of its own clause.
        self.changed_table = Some(change.target.span);
        let LogicalPlan::Projection(selected) = self.query(&query)? else {
            return Err(Error::sql(
                format!("{} cannot be planned", change.verb),
                change.target.span,
            ));
        };
        let item = |index: usize| selected.expr[index].clone().unalias();
        let schema = Arc::clone(selected.input.schema());
        let mut plan = LogicalPlanBuilder::from(Arc::clone(&selected.input));
        let is_simple = matches!(clauses[..], [(Clause { when: Match::Both, .. }, None, _)]);
        if !is_simple {
            let choices = (0..).zip(&clauses).map(|(index, (clause, condition, _))| {
                let has_source = mark.map(|mark| item(mark).is_not_null());
                let sides = match clause.when {
                    Match::Both => {
                        has_source.into_iter().fold(item(number).is_not_null(), Expr::and)
                    }
                    Match::SourceOnly => item(number).is_null(),
                    Match::TargetOnly => !has_source.unwrap_or(lit(true)),
                };
                (
                    Box::new(condition.map(item).into_iter().fold(sides, Expr::and)),
                    Box::new(lit(index)),
                )
            });
            let chosen = Expr::Case(Case::new(None, choices.collect(), None)).alias(CLAUSE);
            plan = plan
                .project(schema.columns().into_iter().map(Expr::Column).chain([chosen]))?
                .filter(ident(CLAUSE).is_not_null())?;
        }
        let by_clause = |mut values: Vec<(i32, Expr)>, otherwise: Expr| match values.pop() {
            None => otherwise,
            Some((_, value)) if is_simple => value,
            Some(last) => {
                let arms = values
                    .into_iter()
                    .chain([last])
                    .map(|(index, value)| (Box::new(lit(index)), Box::new(value)));
                Expr::Case(Case::new(
                    Some(Box::new(ident(CLAUSE))),
                    arms.collect(),
                    Some(Box::new(otherwise)),
                ))
            }
        };

        let mut outputs: Vec<_> = [number]
            .into_iter()
            .chain(layout.key.iter().map(|&column| old[&column]))
            .map(item)
            .collect();
        let deletes =
            (0..).zip(&clauses).filter(|(_, (clause, ..))| matches!(clause.effect, Effect::Delete));
        let deletes: Vec<_> = deletes.map(|(index, _)| (index, lit(false))).collect();
        if deletes.len() < clauses.len() {
            outputs.push(by_clause(deletes, lit(true)));
            for &column in &written {
                let mut values = Vec::new();
                for (index, (_, _, given)) in (0..).zip(&clauses) {
                    values.extend(match given.iter().find(|(known, _)| *known == column) {
                        Some((_, Value::Constant(value))) => Some((index, value.clone())),
                        Some((_, Value::Selected(at))) => {
                            Some((index, assigned(item(*at), &schema, layout, column, change)?))
                        }
                        None => None,
                    });
                }
                outputs.push(by_clause(values, item(old[&column])));
            }
        }
        let outputs =
            outputs.into_iter().enumerate().map(|(index, expr)| expr.alias(format!("#{index}")));
        Ok(ChangePlan { plan: plan.project(outputs)?.build()?, written })
    }
}

/// What the statement's own query calls a stored column, or the row number that follows them. The
/// hidden ones get names that no source column has.
pub(super) fn name_of(layout: &Layout, column: usize) -> &str {
    match layout.stored.fields().get(column) {
        None => "#row",
        Some(_) if layout.change_type.is_some_and(|first| column == first + 1) => "#sequence",
        Some(field) => field.name(),
    }
}

fn assigned(
    value: Expr,
    schema: &DFSchema,
    layout: &Layout,
    column: usize,
    change: &Change,
) -> Result<Expr> {
    let is_decimal = layout.stored.field(column).data_type().is_decimal();
    let value = if is_decimal { exact_arithmetic(value, schema)? } else { value };
    let from = value.get_type(schema)?;
    assign(value, &from, layout.stored.field(column), None)
        .map_err(|message| Error::sql(message, change.target.span))
}

/// The name of a `MERGE`'s source. With `marked`, it gains a column that is never NULL.
fn name_source(source: &mut TableFactor, marked: bool) -> Result<Ident> {
    let own_name = match source {
        TableFactor::Table { name, args: None, .. } => {
            name.0.last().and_then(|part| part.as_ident()).cloned()
        }
        _ => None,
    };
    let span = source.span();
    let name = alias_of(source).map(|alias| alias.name.clone()).or(own_name);
    let name =
        name.ok_or_else(|| Error::sql("the source of a MERGE needs a name; add AS and one", span))?;
    if marked {
        let mut subquery =
            freshetdb_sql::parse_query(&format!("SELECT *, TRUE AS `{SOURCE_MARK}` FROM source"))?
                .ast;
        if let SetExpr::Select(select) = subquery.body.as_mut() {
            select.from[0].relation = source.clone();
        }
        let alias =
            ast::TableAlias { explicit: true, name: name.clone(), columns: Vec::new(), at: None };
        *source =
            TableFactor::Derived { lateral: false, subquery, alias: Some(alias), sample: None };
    }
    Ok(name)
}

impl Items<'_> {
    fn add(&mut self, expr: ast::Expr) -> usize {
        self.exprs.push(expr);
        self.exprs.len() - 1
    }

    fn of_target(&self, column: &str) -> ast::Expr {
        ast::Expr::CompoundIdentifier(vec![self.target.clone(), Ident::with_quote('`', column)])
    }

    fn of_source(&self, column: &str) -> ast::Expr {
        ast::Expr::CompoundIdentifier(
            self.source.iter().cloned().chain([Ident::with_quote('`', column)]).collect(),
        )
    }

    /// Makes a bare column mean the only side that its clause has. Also says whether the
    /// expression is a constant.
    fn resolve(&self, mut expr: ast::Expr, when: Match) -> Result<(ast::Expr, bool)> {
        let side = match when {
            Match::Both => None,
            Match::SourceOnly => self.source.as_ref(),
            Match::TargetOnly => Some(self.target),
        };
        let mut resolver = Resolver { items: self, side, depth: 0, is_constant: true };
        walk(&mut expr, &mut resolver)?;
        Ok((expr, resolver.is_constant))
    }

    /// The columns that a clause sets, with their values.
    fn values(&mut self, clause: &Clause) -> Result<Vec<(usize, Value)>> {
        let layout = self.layout;
        let (mut columns, mut exprs) = match &clause.effect {
            Effect::Delete => return Ok(Vec::new()),
            Effect::InsertRow => (
                layout.visible().collect(),
                layout
                    .visible()
                    .map(|column| self.of_source(layout.stored.field(column).name()))
                    .collect(),
            ),
            Effect::Insert(names, exprs) if names.is_empty() => {
                (layout.visible().collect(), exprs.clone())
            }
            Effect::Insert(names, exprs) | Effect::Update(names, exprs) => {
                (self.columns(names)?, exprs.clone())
            }
        };
        if columns.len() != exprs.len() {
            let message =
                format!("INSERT has {} value(s) for {} column(s)", exprs.len(), columns.len());
            return Err(Error::sql(
                message,
                exprs.first().map_or(crate::Span::empty(), Spanned::span),
            ));
        }
        if clause.when == Match::SourceOnly {
            layout.check_given(&columns)?;
            for &column in layout
                .defaults
                .keys()
                .filter(|column| !columns.contains(column))
                .collect::<Vec<_>>()
            {
                columns.push(column);
                exprs.push(default_of(layout, column)?);
            }
        }
        let cells = CellPlanner::new(self.state, None);
        let mut values = Vec::new();
        for (column, expr) in columns.into_iter().zip(exprs) {
            let (field, span) = (layout.stored.field(column), expr.span());
            let expr = if is_default(&expr) { default_of(layout, column)? } else { expr };
            values.push((
                column,
                match self.resolve(expr, clause.when)? {
                    (expr, false) => Value::Selected(self.add(expr)),
                    (ast::Expr::Value(value), true) if value.value == ast::Value::Null => {
                        Value::Constant(lit(ScalarValue::try_from(field.data_type())?))
                    }
                    (expr, true) => Value::Constant(cells.plan(expr, field).map_err(|error| {
                        error.within(format!("column `{}`", field.name()), span)
                    })?),
                },
            ));
        }
        Ok(values)
    }

    fn columns(&self, names: &[Ident]) -> Result<Vec<usize>> {
        let bare = names.iter().map(|name| match name.value.split_once('.') {
            Some((table, column)) if table.to_lowercase() == self.target.value.to_lowercase() => {
                (column, name.span)
            }
            _ => (name.value.as_str(), name.span),
        });
        let is_column =
            |name: &str| self.layout.find([(name, crate::Span::empty())].into_iter()).is_ok();
        let is_field = |name: &str| {
            !is_column(name) && name.split_once('.').is_some_and(|(column, _)| is_column(column))
        };
        if let Some((name, span)) = bare.clone().find(|(name, _)| is_field(name)) {
            return Err(Error::sql(
                format!("{name} is a field of a struct, which can only be set as a whole"),
                span,
            ));
        }
        let columns = self.layout.find(bare)?;
        let is_change = |column: usize| {
            self.layout.change_type.is_some_and(|first| column == first || column == first + 1)
        };
        match columns.iter().zip(names).find(|(column, _)| is_change(**column)) {
            Some((_, name)) => Err(Error::sql(
                format!("{} can be given only to INSERT and UPSERT", name.value),
                name.span,
            )),
            None => Ok(columns),
        }
    }
}

struct Resolver<'a> {
    items: &'a Items<'a>,
    side: Option<&'a Ident>,
    /// How many subqueries enclose the walk.
    depth: usize,
    is_constant: bool,
}

impl Walker for Resolver<'_> {
    fn enter_query(&mut self, _query: &mut ast::Query) -> Result<()> {
        (self.depth, self.is_constant) = (self.depth + 1, false);
        Ok(())
    }

    fn leave_query(&mut self, _query: &mut ast::Query) {
        self.depth -= 1;
    }

    fn leave_expr(&mut self, expr: &mut ast::Expr) -> Result<()> {
        match expr {
            _ if self.depth > 0 => {}
            ast::Expr::Identifier(name) => {
                self.is_constant = false;
                let is_shared =
                    self.items.layout.find([(name.value.as_str(), name.span)].into_iter()).is_ok();
                if let Some(side) = self.side.filter(|_| is_shared) {
                    *expr = ast::Expr::CompoundIdentifier(vec![
                        Ident { span: name.span, ..side.clone() },
                        name.clone(),
                    ]);
                }
            }
            ast::Expr::CompoundIdentifier(_) => self.is_constant = false,
            ast::Expr::Function(call) if is_aggregate(self.items.state, call) => {
                return Err(Error::sql(
                    format!("{} is an aggregate, so it needs a subquery here", call.name),
                    call.name.span(),
                ));
            }
            ast::Expr::Function(call) => self.is_constant &= call.over.is_none(),
            _ => {}
        }
        Ok(())
    }
}
