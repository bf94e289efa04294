//! Makes identifiers match in any case, and keep their declared spelling in output.
//!
//! DataFusion compares names exactly. So each name gets one spelling for the whole query, that of
//! its first declaration, and the result's columns get their own spellings back at the end.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use freshetdb_dataflow::logical::WINDOW_COLUMNS;
use freshetdb_sql::sqlparser::ast::{
    self, AccessExpr, ExcludeSelectItem, Ident, JoinConstraint, JoinOperator, ObjectName,
    ObjectNamePart, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor,
    TableWithJoins, VisitMut, WildcardAdditionalOptions,
};

use super::relations::{Relation, WindowCall};
use super::walk::{Walker, walk};
use crate::Result;

/// Spellings by name in lower case.
#[derive(Default)]
struct Spellings(HashMap<String, String>);

impl Spellings {
    fn declare(&mut self, name: &str) {
        self.0.entry(name.to_lowercase()).or_insert_with(|| name.to_owned());
    }

    fn declare_nested(&mut self, field: &Field) {
        match field.data_type() {
            DataType::Struct(fields) => fields.iter().for_each(|field| {
                self.declare(field.name());
                self.declare_nested(field);
            }),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                self.declare_nested(item)
            }
            _ => {}
        }
    }

    fn of(&self, name: &str) -> Option<&String> {
        self.0.get(&name.to_lowercase())
    }

    fn apply(&self, tree: &mut impl VisitMut) {
        for_each_name(tree, |name, _| {
            if let Some(spelling) = self.of(&name.value) {
                name.value.clone_from(spelling);
            }
        });
    }
}

/// Spells the columns of `schema` in `expr` as `schema` does.
pub(super) fn respell_expr(expr: &mut ast::Expr, schema: &Schema) {
    let mut spellings = Spellings::default();
    schema.fields().iter().for_each(|field| spellings.declare(field.name()));
    schema.fields().iter().for_each(|field| spellings.declare_nested(field));
    spellings.apply(expr);
}

/// How the columns that a query can return were declared.
#[derive(Default)]
pub(super) struct Declared {
    /// The aliases of the outermost `SELECT`.
    outermost: Spellings,
    /// By table, in lower case.
    columns: HashMap<String, Spellings>,
    /// The first alias of each name.
    aliases: Spellings,
}

pub(super) fn respell(query: &mut ast::Query, relations: &mut [Relation]) -> Result<Declared> {
    let mut spellings = Spellings::default();
    let mut declared = Declared::default();
    // Names that DataFusion makes up cannot be spelled any other way, so they come first.
    for_each_name(query, |name, role| {
        if role == Role::BuiltIn {
            spellings.declare(&name.value);
        }
    });
    for relation in relations.iter() {
        let own = declared.columns.entry(relation.alias.to_lowercase()).or_default();
        for field in relation.plan.schema().fields() {
            spellings.declare(field.name());
            own.declare(field.name());
        }
    }
    relations
        .iter()
        .flat_map(|relation| relation.plan.schema().fields())
        .for_each(|field| spellings.declare_nested(field));
    if let SetExpr::Select(select) = query.body.as_ref() {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                declared.outermost.declare(&alias.value);
            }
        }
    }
    for wanted in [Role::ColumnAlias, Role::OtherName] {
        for_each_name(query, |name, role| {
            if role == wanted {
                spellings.declare(&name.value);
            }
            if role == Role::ColumnAlias {
                declared.aliases.declare(&name.value);
            }
        });
    }
    spellings.apply(query);
    for relation in relations {
        relation.plan = rename(relation.plan.clone(), |_, name| spellings.of(name))?;
    }
    Ok(declared)
}

impl Declared {
    pub(super) fn restore(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        rename(plan, |table, name| {
            let own = table.and_then(|table| self.columns.get(&table.to_lowercase())?.of(name));
            self.outermost.of(name).or(own).or_else(|| self.aliases.of(name))
        })
    }
}

/// Gives each column the name that `spelling` has for its table and name, if that differs.
fn rename<'a>(
    plan: LogicalPlan,
    spelling: impl Fn(Option<&str>, &str) -> Option<&'a String>,
) -> Result<LogicalPlan> {
    let columns = plan.schema().columns().into_iter().map(|column| {
        match spelling(column.relation.as_ref().map(|table| table.table()), &column.name)
            .filter(|name| **name != column.name)
        {
            Some(name) => Expr::Column(column.clone()).alias_qualified(column.relation, name),
            None => Expr::Column(column),
        }
    });
    let columns: Vec<_> = columns.collect();
    if columns.iter().all(|column| column.try_as_col().is_some()) {
        return Ok(plan);
    }
    Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Use,
    ColumnAlias,
    /// The declaration of a table, a struct's field or a lambda's parameter.
    OtherName,
    /// A column that a function or `VALUES` makes. The name is not in the tree.
    BuiltIn,
}

fn for_each_name(tree: &mut impl VisitMut, visit: impl FnMut(&mut Ident, Role)) {
    // No step of this walk can fail.
    let _ = walk(tree, &mut Names(visit));
}

struct Names<F>(F);

impl<F: FnMut(&mut Ident, Role)> Names<F> {
    fn built_in(&mut self, name: impl Into<String>) {
        (self.0)(&mut Ident::new(name), Role::BuiltIn);
    }

    fn path(&mut self, name: &mut ObjectName) {
        for part in &mut name.0 {
            if let ObjectNamePart::Identifier(name) = part {
                (self.0)(name, Role::Use);
            }
        }
    }

    fn table_alias(&mut self, alias: &mut TableAlias) {
        (self.0)(&mut alias.name, Role::OtherName);
        alias.columns.iter_mut().for_each(|column| (self.0)(&mut column.name, Role::ColumnAlias));
    }

    fn wildcard(&mut self, options: &mut WildcardAdditionalOptions) {
        match &mut options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => self.path(name),
            Some(ExcludeSelectItem::Multiple(names)) => {
                names.iter_mut().for_each(|name| self.path(name))
            }
            None => {}
        }
        let excepted = options.opt_except.iter_mut().flat_map(|except| {
            [&mut except.first_element].into_iter().chain(&mut except.additional_elements)
        });
        let replaced = options
            .opt_replace
            .iter_mut()
            .flat_map(|replace| &mut replace.items)
            .map(|item| &mut item.column_name);
        excepted.chain(replaced).for_each(|name| (self.0)(name, Role::Use));
    }

    fn joins(&mut self, table: &mut TableWithJoins) {
        for join in &mut table.joins {
            if let Some(JoinConstraint::Using(names)) = constraint(&mut join.join_operator) {
                names.iter_mut().for_each(|name| self.path(name));
            }
        }
    }
}

pub(super) fn constraint(join: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::{
        Anti, FullOuter, Inner, Join, Left, LeftAnti, LeftOuter, LeftSemi, Right, RightAnti,
        RightOuter, RightSemi, Semi,
    };
    match join {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) | Semi(on) | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on)
        | RightAnti(on) => Some(on),
        _ => None,
    }
}

impl<F: FnMut(&mut Ident, Role)> Walker for Names<F> {
    fn enter_query(&mut self, query: &mut ast::Query) -> Result<()> {
        query
            .with
            .iter_mut()
            .flat_map(|with| &mut with.cte_tables)
            .for_each(|cte| self.table_alias(&mut cte.alias));
        if let SetExpr::Values(values) = query.body.as_ref() {
            (1..=values.rows.first().map_or(0, |row| row.len()))
                .for_each(|number| self.built_in(format!("column{number}")));
        }
        Ok(())
    }

    fn enter_select(&mut self, select: &mut ast::Select) -> Result<()> {
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => (self.0)(alias, Role::ColumnAlias),
                SelectItem::Wildcard(options) => self.wildcard(options),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    self.path(table);
                    self.wildcard(options);
                }
                _ => {}
            }
        }

        select.from.iter_mut().for_each(|table| self.joins(table));
        Ok(())
    }

    fn enter_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let is_window = WindowCall::of(factor).is_some();
        match factor {
            TableFactor::Table { name, args: None, .. } => self.path(name),
            TableFactor::Table { .. } if is_window => {
                WINDOW_COLUMNS.into_iter().for_each(|name| self.built_in(name))
            }
            TableFactor::Table { name, .. } => {
                *name = ObjectName::from(vec![Ident::new(name.to_string().to_lowercase())]);
                self.built_in("value");
            }
            TableFactor::NestedJoin { table_with_joins, .. } => self.joins(table_with_joins),
            TableFactor::MatchRecognize { partition_by, measures, .. } => {
                let keys = partition_by.iter_mut().filter_map(|key| match key {
                    ast::Expr::Named { name, .. } => Some(name),
                    _ => None,
                });
                let names = keys.chain(measures.iter_mut().map(|measure| &mut measure.alias));
                names.for_each(|name| (self.0)(name, Role::ColumnAlias));
            }
            _ => {}
        }
        if let Some(alias) = alias_of(factor) {
            self.table_alias(alias);
        }
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut ast::Expr) -> Result<()> {
        match expr {
            ast::Expr::Identifier(name) => (self.0)(name, Role::Use),
            ast::Expr::CompoundIdentifier(parts) => {
                parts.iter_mut().for_each(|part| (self.0)(part, Role::Use))
            }
            ast::Expr::Dictionary(fields) => {
                fields.iter_mut().for_each(|field| (self.0)(&mut field.key, Role::OtherName))
            }
            ast::Expr::Lambda(ast::LambdaFunction {
                params: ast::OneOrManyWithParens::One(parameter),
                ..
            }) => (self.0)(&mut parameter.name, Role::OtherName),
            ast::Expr::CompoundFieldAccess { access_chain, .. } => {
                for access in access_chain {
                    if let AccessExpr::Dot(ast::Expr::Identifier(name)) = access {
                        (self.0)(name, Role::Use);
                    }
                }
            }

            _ => {}
        }
        Ok(())
    }
}

pub(super) fn alias_of(factor: &mut TableFactor) -> Option<&mut TableAlias> {
    use TableFactor::{Derived, Function, MatchRecognize, NestedJoin, Table, UNNEST};
    match factor {
        Table { alias, .. }
        | Derived { alias, .. }
        | Function { alias, .. }
        | UNNEST { alias, .. }
        | MatchRecognize { alias, .. }
        | NestedJoin { alias, .. } => alias.as_mut(),
        _ => None,
    }
}
