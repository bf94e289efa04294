//! Hands DataFusion's SQL planner the tables that were bound, and plans the window functions.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use freshetdb_dataflow::logical::{session_table, window_table};
use freshetdb_sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, Ident, TableAlias, TableFactor,
};

use super::window_arguments::WindowArguments;
use crate::Error;

/// No object's name can hold a control character, so this cannot be taken for one.
const REFERENCE: &str = "\u{1}";

/// A table of a query, planned.
#[derive(Debug)]
pub(super) struct Relation {
    pub plan: LogicalPlan,
    /// The name that the query knows it by.
    pub alias: String,
    /// The metadata columns that it shows, which `*` must leave out.
    pub metadata: Vec<&'static str>,
}

impl Relation {
    /// The name that stands for the relation at `index`.
    pub(super) fn reference(index: usize) -> Ident {
        Ident::new(format!("{REFERENCE}{index}"))
    }

    /// The index of the relation that `factor` stands for.
    pub(super) fn index(factor: &TableFactor) -> Option<usize> {
        let TableFactor::Table { name, args: None, .. } = factor else {
            return None;
        };
        name.0.first()?.as_ident()?.value.strip_prefix(REFERENCE)?.parse().ok()
    }
}

/// A call of a window function in `FROM`.
pub(super) struct WindowCall<'a> {
    /// In lower case.
    name: &'static str,
    pub table: &'a ast::Query,
    /// The time, then the lengths, then the keys of a session.
    arguments: Vec<&'a ast::Expr>,
    alias: &'a Option<TableAlias>,
}

impl<'a> WindowCall<'a> {
    pub(super) fn of(factor: &'a TableFactor) -> Option<Self> {
        let TableFactor::Table { name, args: Some(args), alias, .. } = factor else {
            return None;
        };
        let name = ["tumble", "hop", "cumulate", "session"]
            .into_iter()
            .find(|known| name.to_string() == *known)?;
        let mut arguments = args.args.iter().filter_map(plain_argument);
        let ast::Expr::Subquery(table) = arguments.next()? else {
            return None;
        };
        Some(Self { name, table, arguments: arguments.collect(), alias })
    }

    fn plan(&self, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
        let Some((time, lengths)) = self.arguments.split_first() else {
            return plan_err!("a window needs a time");
        };
        let subquery = Box::new(self.table.clone());
        let input = context.plan(TableFactor::Derived {
            lateral: false,
            subquery,
            alias: None,
            sample: None,
        })?;
        let time = context.sql_to_expr((*time).clone(), input.schema())?;
        if let ("session", [gap, keys @ ..]) = (self.name, lengths) {
            let gap = freshetdb_sql::duration(gap).map_err(Error::from)?;
            let keys = keys.iter().map(|&key| context.sql_to_expr(key.clone(), input.schema()));
            let keys = keys.collect::<Result<_>>()?;
            return session_table(input, time, gap, keys);
        }
        let Some(arguments) = WindowArguments::read(self.name, lengths)? else {
            return plan_err!("{} has the wrong number of arguments", self.name.to_uppercase());
        };
        window_table(input, time, arguments.with_offset()?)
    }
}

pub(super) fn plain_argument(argument: &FunctionArg) -> Option<&ast::Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    }
}

#[derive(Debug)]
pub(super) struct BoundRelations(pub Vec<Relation>);

impl RelationPlanner for BoundRelations {
    fn plan_relation(
        &self,
        factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let bound = Relation::index(&factor).and_then(|index| self.0.get(index));
        let (plan, alias) = match (&factor, bound, WindowCall::of(&factor)) {
            (TableFactor::Table { alias, .. }, Some(relation), _) => {
                (relation.plan.clone(), alias.clone())
            }
            (_, _, Some(call)) => (call.plan(context)?, call.alias.clone()),
            (TableFactor::MatchRecognize { alias, .. }, ..) => {
                (super::pattern::plan(&factor, &self.0, context)?, alias.clone())
            }
            _ => return Ok(RelationPlanning::Original(Box::new(factor))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}
