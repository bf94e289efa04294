//! `UPDATE`, `DELETE` and `MERGE`, brought to one form: a query for rows, and what to do with each.

use sqlparser::ast::{
    self, Assignment, AssignmentTarget, Expr, FromTable, Ident, JoinConstraint, JoinOperator,
    MergeAction, MergeClauseKind, MergeInsertKind, ObjectName, SetExpr, Spanned, TableFactor,
    TableWithJoins, UpdateTableFromKind,
};
use sqlparser::tokenizer::Span;

use crate::column::check_distinct;
use crate::reader::Reader;
use crate::{Error, Name, Query, Result};

/// A statement that changes the rows which a table has.
#[derive(Debug, Clone)]
pub struct Change {
    /// `UPDATE`, `DELETE` or `MERGE`.
    pub verb: &'static str,
    /// The table.
    pub target: Name,
    /// What the statement's expressions call it.
    pub alias: Ident,
    /// A `SELECT` whose items are yet to be set, and whose first table is the target. In a `MERGE`, the source is
    /// joined to it, and each side keeps its unmatched rows if a clause wants them.
    pub rows: Query,
    /// The first that fits a row is applied to it.
    pub clauses: Vec<Clause>,
}

/// `WHEN ... THEN ...`
#[derive(Debug, Clone)]
pub struct Clause {
    /// The rows that it is for.
    pub when: Match,
    /// `AND condition`
    pub condition: Option<Expr>,
    /// What becomes of them.
    pub effect: Effect,
}

/// The sides that a joined row has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Match {
    /// The target, and the source if there is one.
    Both,
    /// `NOT MATCHED [BY TARGET]`
    SourceOnly,
    /// `NOT MATCHED BY SOURCE`
    TargetOnly,
}

/// What a [`Clause`] does.
#[derive(Debug, Clone)]
pub enum Effect {
    /// `DELETE`
    Delete,
    /// `UPDATE SET column = value, ...`
    Update(Vec<Ident>, Vec<Expr>),
    /// `INSERT [(columns)] VALUES (values)`
    Insert(Vec<Ident>, Vec<Expr>),
    /// `INSERT ROW`
    InsertRow,
}

fn refuse<const N: usize>(clauses: [(bool, &str); N], span: Span) -> Result<()> {
    clauses
        .iter()
        .find(|(is_present, _)| *is_present)
        .map_or(Ok(()), |(_, name)| Err(Error::unsupported(name, span)))
}

impl Reader<'_> {
    pub(crate) fn change(&mut self) -> Result<Change> {
        let span = self.span();
        let (statement, reads) = self.statement_with_reads()?;
        let only = |effect| vec![Clause { when: Match::Both, condition: None, effect }];
        let (verb, from, selection, clauses) = match statement {
            ast::Statement::Update(update) => {
                refuse(
                    [
                        (update.returning.is_some() || update.output.is_some(), "RETURNING"),
                        (update.or.is_some(), "UPDATE OR"),
                        (
                            update.limit.is_some() || !update.order_by.is_empty(),
                            "ORDER BY or LIMIT in UPDATE",
                        ),
                        (!update.table.joins.is_empty(), "JOIN before SET, in place of FROM,"),
                    ],
                    span,
                )?;
                let others = update.from.map(
                    |(UpdateTableFromKind::BeforeSet(from)
                     | UpdateTableFromKind::AfterSet(from))| from,
                );
                let from = [vec![update.table], others.unwrap_or_default()].concat();
                ("UPDATE", from, update.selection, only(assignments(update.assignments)?))
            }
            ast::Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) =
                    delete.from;
                refuse(
                    [
                        (delete.returning.is_some() || delete.output.is_some(), "RETURNING"),
                        (
                            delete.limit.is_some() || !delete.order_by.is_empty(),
                            "ORDER BY or LIMIT in DELETE",
                        ),
                        (
                            !delete.tables.is_empty() || from.len() != 1,
                            "DELETE from several tables",
                        ),
                        (
                            from.iter().any(|table| !table.joins.is_empty()),
                            "JOIN in DELETE, in place of USING,",
                        ),
                    ],
                    span,
                )?;
                let from = [from, delete.using.unwrap_or_default()].concat();
                ("DELETE", from, delete.selection, only(Effect::Delete))
            }
            ast::Statement::Merge(merge) => {
                refuse([(merge.output.is_some(), "RETURNING")], span)?;
                let clauses = merge.clauses.into_iter().map(clause).collect::<Result<Vec<_>>>()?;
                if clauses.is_empty() {
                    return Err(self.expected("WHEN"));
                }
                let wants = |rows| clauses.iter().any(|clause| clause.when == rows);
                let join_operator = match (wants(Match::TargetOnly), wants(Match::SourceOnly)) {
                    (true, true) => JoinOperator::FullOuter,
                    (true, false) => JoinOperator::LeftOuter,
                    (false, true) => JoinOperator::RightOuter,
                    (false, false) => JoinOperator::Inner,
                }(JoinConstraint::On(*merge.on));
                let joins =
                    vec![ast::Join { relation: merge.source, global: false, join_operator }];
                ("MERGE", vec![TableWithJoins { relation: merge.table, joins }], None, clauses)
            }
            _ => return Err(Error::unsupported("this statement", span)),
        };

        let (target, alias) = target(&from[0].relation)?;
        let mut rows = crate::parse_query("SELECT 1")?;
        if let SetExpr::Select(select) = rows.ast.body.as_mut() {
            (select.from, select.selection) = (from, selection);
        }
        Ok(Change { verb, target, alias, rows: Query { reads, ..rows }, clauses })
    }
}

fn target(table: &TableFactor) -> Result<(Name, Ident)> {
    if let TableFactor::Table { name, alias, args: None, with_hints, .. } = table
        && let [part] = &name.0[..]
        && let Some(name) = part.as_ident()
    {
        let renames = alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
        refuse(
            [
                (!with_hints.is_empty(), "WITH (...) on the table to change"),
                (renames, "renaming its columns"),
            ],
            name.span,
        )?;
        let alias = alias.as_ref().map_or(name, |alias| &alias.name);
        return Ok((Name::new(&name.value, name.span)?, alias.clone()));
    }
    Err(Error::new("expected the name of a table to change", table.span()))
}

fn clause(clause: ast::MergeClause) -> Result<Clause> {
    let span = clause.when_token.0.span;
    let effect = match clause.action {
        MergeAction::Delete { .. } => Effect::Delete,
        MergeAction::Update(update) => {
            refuse(
                [(
                    update.update_predicate.is_some() || update.delete_predicate.is_some(),
                    "WHERE after THEN",
                )],
                span,
            )?;
            assignments(update.assignments)?
        }
        MergeAction::Insert(insert) => {
            refuse([(insert.insert_predicate.is_some(), "WHERE after THEN")], span)?;
            let columns = column_names(insert.columns)?;
            match insert.kind {
                MergeInsertKind::Row if columns.is_empty() => Effect::InsertRow,
                MergeInsertKind::Values(mut values) if values.rows.len() == 1 => {
                    Effect::Insert(columns, values.rows.remove(0).content)
                }
                _ => {
                    return Err(Error::new(
                        "write INSERT ROW, or INSERT with one row of VALUES",
                        span,
                    ));
                }
            }
        }
    };
    let when = match clause.clause_kind {
        MergeClauseKind::Matched => Match::Both,
        MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => Match::SourceOnly,
        MergeClauseKind::NotMatchedBySource => Match::TargetOnly,
    };
    Ok(Clause { when, condition: clause.predicate, effect })
}

fn assignments(assignments: Vec<Assignment>) -> Result<Effect> {
    let (mut columns, mut values) = (Vec::new(), Vec::new());
    for Assignment { target, value } in assignments {
        match (target, value) {
            (AssignmentTarget::ColumnName(name), value) => {
                columns.push(name);
                values.push(value);
            }
            (AssignmentTarget::Tuple(names), Expr::Tuple(items)) if names.len() == items.len() => {
                columns.extend(names);
                values.extend(items);
            }
            (target, _) => {
                return Err(Error::new(
                    "SET (a, b) = (x, y) needs one value for each column",
                    target.span(),
                ));
            }
        }
    }
    Ok(Effect::Update(column_names(columns)?, values))
}

/// A qualified name is kept whole, for the planner to tell `t.column` from `column.field`.
fn column_names(names: Vec<ObjectName>) -> Result<Vec<Ident>> {
    let joined = |name: &ObjectName| {
        let parts: Vec<_> =
            name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
        Ident::with_span(name.span(), parts.join("."))
    };
    let names: Vec<_> = names.iter().map(joined).collect();
    check_distinct(&names)?;
    Ok(names)
}
