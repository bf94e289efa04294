//! Resolves the YQL that depends on the columns of its `FROM`: `TableRow()`, and whether `a.b` is a
//! table's column or a column's field.

use datafusion::execution::SessionState;
use freshetdb_sql::sqlparser::ast::{self, Expr, Ident, JoinOperator, SelectItem};
use freshetdb_sql::yql::{TABLE_ROW, arguments_of, text, typed};

use super::formulas::is_aggregate;
use super::relations::Relation;
use super::walk::{Walker, walk, walk_exprs};
use crate::Result;

pub(super) fn resolve(
    query: &mut ast::Query,
    relations: &[Relation],
    state: &SessionState,
) -> Result<()> {
    walk(query, &mut Resolver { state, relations, scopes: Vec::new() })
}

/// Resolves an expression over one table.
pub(super) fn resolve_expr(expr: &mut Expr, table: &Relation, state: &SessionState) -> Result<()> {
    walk(expr, &mut Resolver { state, relations: &[], scopes: vec![vec![table]] })
}

struct Resolver<'a> {
    state: &'a SessionState,
    relations: &'a [Relation],
    /// For each enclosing query, the tables whose columns its latest `SELECT` can give.
    scopes: Vec<Vec<&'a Relation>>,
}

fn columns(table: &Relation) -> impl Iterator<Item = &String> {
    table.plan.schema().fields().iter().map(|field| field.name())
}

impl Resolver<'_> {
    fn tables(&self) -> &[&Relation] {
        self.scopes.last().map_or(&[], Vec::as_slice)
    }

    /// The column and the field, if `expr` is the field of a column.
    fn field_access<'e>(&self, expr: &'e Expr) -> Option<(&'e Ident, &'e Ident)> {
        let Expr::CompoundIdentifier(parts) = expr else { return None };
        let [first, second] = &parts[..] else { return None };
        let is = |name: &str, written: &Ident| name.to_lowercase() == written.value.to_lowercase();
        let has = |table, column| columns(table).any(|name| is(name, column));
        let is_column =
            self.tables().iter().any(|table| is(&table.alias, first) && has(table, second));
        (!is_column && self.tables().iter().any(|table| has(table, first)))
            .then_some((first, second))
    }

    /// Names the table of a bare column, if only one has it.
    fn qualify(&self, expr: &mut Expr) {
        let Expr::Identifier(column) = expr else { return };
        let has = |table: &&&Relation| {
            columns(table).any(|name| name.eq_ignore_ascii_case(&column.value))
        };
        if let [table] = self.tables().iter().filter(has).collect::<Vec<_>>()[..] {
            *expr = Expr::CompoundIdentifier(vec![
                Ident::with_quote('`', &table.alias),
                column.clone(),
            ]);
        }
    }

    fn table_row(&self) -> Expr {
        let fields = self.tables().iter().flat_map(|table| {
            let shown = columns(table).filter(|name| !table.metadata.contains(&name.as_str()));
            shown.flat_map(|name| {
                let path = [&table.alias, name].map(|part| Ident::with_quote('`', part));
                [text(name), Expr::CompoundIdentifier(path.into())]
            })
        });
        typed("AsStruct", fields)
    }
}

impl Walker for Resolver<'_> {
    fn enter_query(&mut self, _query: &mut ast::Query) -> Result<()> {
        self.scopes.push(Vec::new());
        Ok(())
    }

    fn leave_query(&mut self, _query: &mut ast::Query) {
        self.scopes.pop();
    }

    fn enter_select(&mut self, select: &mut ast::Select) -> Result<()> {
        let relation = |factor| self.relations.get(Relation::index(factor)?);
        let mut tables = Vec::new();
        for table in &select.from {
            tables.extend(relation(&table.relation));
            for join in &table.joins {
                match join.join_operator {
                    JoinOperator::LeftSemi(_) | JoinOperator::LeftAnti(_) => continue,
                    JoinOperator::RightSemi(_) | JoinOperator::RightAnti(_) => tables.clear(),
                    _ => {}
                }
                tables.extend(relation(&join.relation));
            }
        }
        self.scopes.pop();
        self.scopes.push(tables);
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && let Some((_, field)) = self.field_access(expr)
            {
                *item = SelectItem::ExprWithAlias { alias: field.clone(), expr: expr.clone() };
            }
        }
        Ok(())
    }

    /// The expressions of `MATCH_RECOGNIZE` see its input. In YQL it has a query to itself.
    fn enter_table(&mut self, factor: &mut ast::TableFactor) -> Result<()> {
        if let ast::TableFactor::MatchRecognize { table, .. } = factor
            && let Some(tables) = self.scopes.last_mut()
        {
            tables.extend(Relation::index(table).and_then(|index| self.relations.get(index)));
        }
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let Some((column, field)) = self.field_access(expr) {
            *expr = typed(".", [Expr::Identifier(column.clone()), text(&field.value)]);
        } else if arguments_of(expr, TABLE_ROW).is_some() {
            *expr = self.table_row();
        } else if matches!(expr, Expr::Function(call) if is_aggregate(self.state, call)) {
            // In `SUM(n) AS n ... ORDER BY SUM(n)`, DataFusion would take `n` for the result.
            return walk_exprs(expr, |part| {
                self.qualify(part);
                Ok(())
            });
        }
        Ok(())
    }
}
