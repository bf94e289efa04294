//! Lowers a join of a stream to a table.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_empty_array};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{
    DFSchema, DFSchemaRef, JoinType, NullEquality, ScalarValue, plan_datafusion_err, plan_err,
};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, lit};
use freshetdb_store::TableId;

use super::branch::{Branch, Origin, Stage, column, positional_schema, show, substitute};
use super::join::scans;
use super::{Lowering, refuse_subquery};
use crate::arrays::{batch_of, evaluate, nullable};
use crate::logical::is_stream;
use crate::operators::JoinKind;

const TABLE_SIDE: &str = "a table that is joined to a stream can be filtered and have columns computed, and no more; \
    for anything else, such as an aggregate or a join of tables, look up a materialized view, \
                          or read the table WITH (STREAMING = TRUE)";

/// The rows that a stream is joined to.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum TableRows {
    Stored { table: TableId, name: String, columns: Vec<usize> },
    Constant(RecordBatch),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct LogicalLookup {
    pub rows: TableRows,
    /// The work on the table's side.
    pub side: Branch,
    /// How many of its first stages give the same result at any time.
    pub settled: usize,
    pub kind: JoinKind,
    /// Over the stream's columns, and over those that the settled stages give.
    pub keys: Vec<(Expr, Expr)>,
    pub nulls_match: bool,
    pub filter: Option<Expr>,
    pub pair_schema: DFSchemaRef,
}

impl LogicalLookup {
    pub(super) fn exprs(&self) -> Vec<&Expr> {
        let keys = self.keys.iter().map(|(key, _)| key);
        self.side.stages.iter().flat_map(Stage::exprs).chain(keys).chain(&self.filter).collect()
    }

    pub(super) fn label(&self) -> String {
        let name = if let TableRows::Stored { name, .. } = &self.rows { name } else { "VALUES" };
        let keys = self.keys.iter().filter(|(ours, _)| *ours != lit(true));
        let keys = keys.map(|(ours, theirs)| format!("{} = {}", show(ours), show(theirs)));
        let filters = self.side.stages.iter().filter(|stage| matches!(stage, Stage::Filter(_)));
        let conditions: Vec<_> =
            keys.chain(filters.flat_map(Stage::exprs).chain(&self.filter).map(show)).collect();
        format!("Lookup: {name}, type={:?}, on=[{}]", self.kind, conditions.join(", "))
    }
}

fn varies(expr: &Expr) -> bool {
    expr.exists(|node| Ok(node.is_volatile_node())).unwrap_or(true)
}

impl Lowering<'_> {
    pub(super) fn join(&mut self, join: &Join) -> Result<Vec<Branch>> {
        let is_mirrored = !is_stream(&join.left)?;
        let (stream, table) =
            if is_mirrored { (&join.right, &join.left) } else { (&join.left, &join.right) };
        let rows = self.rows(stream)?;
        let changes = self.cause_of_change(&rows.branches).is_some();
        let (is_table, is_constant) = (!is_stream(table)?, !scans(table)?);
        if is_table && !changes && !is_constant {
            return self.lookup(join, is_mirrored, rows.branches);
        }
        if is_constant && let Ok(branches) = self.lookup(join, is_mirrored, rows.branches.clone()) {
            return Ok(branches);
        }
        // A retraction has to meet the rows that its row met, which a lookup would not ensure.
        let followed = self.follows_tables;
        self.follows_tables |= is_table;
        let other = self.rows(table)?;
        self.follows_tables = followed;
        let sides = if is_mirrored { [other, rows] } else { [rows, other] };
        Ok(vec![if join.null_aware {
            self.not_in(join, sides)?
        } else {
            self.stream_join(join, sides)?
        }])
    }

    fn lookup(
        &mut self,
        join: &Join,
        is_mirrored: bool,
        mut branches: Vec<Branch>,
    ) -> Result<Vec<Branch>> {
        let (stream, table, join_type) = match is_mirrored {
            false => (&join.left, &join.right, join.join_type),
            true => (&join.right, &join.left, join.join_type.swap()),
        };
        let kind = match join_type {
            JoinType::Inner => JoinKind::Inner,
            JoinType::Left => JoinKind::Left,
            JoinType::LeftSemi => JoinKind::Semi,
            JoinType::LeftAnti if join.null_aware => JoinKind::NotIn,
            JoinType::LeftAnti => JoinKind::Anti,
            JoinType::LeftMark => JoinKind::Mark,
            _ => {
                return plan_err!(
                    "this JOIN keeps rows of the table by whether the stream ever matches them, which a lookup never knows; \
                     put the stream first, in an inner, LEFT, semi or anti join, or read the table WITH (STREAMING = TRUE)"
                );
            }
        };
        let (rows, side) = self.table_side(table)?;
        let settled =
            side.stages.iter().take_while(|stage| !stage.exprs().into_iter().any(varies)).count();
        let logical_pair = stream.schema().join(table.schema())?;
        let pair_schema = positional_schema(logical_pair.as_arrow())?;
        let filter = (join.filter.clone())
            .map(|filter| {
                substitute(filter.unalias_nested().data, &logical_pair, |index| {
                    Some(column(&pair_schema, index))
                })
            })
            .transpose()?
            .map(|filter| {
                filter.ok_or_else(|| {
                    plan_datafusion_err!("cannot resolve the condition of a JOIN on a stream")
                })
            })
            .transpose()?;

        for branch in &mut branches {
            let mut keys = Vec::new();
            for (left, right) in &join.on {
                let (ours, theirs) = if is_mirrored { (right, left) } else { (left, right) };
                let mut theirs = Some(side.adopt(theirs, table.schema())?);
                for stage in (settled..side.stages.len()).rev() {
                    theirs = theirs.map(|key| side.before(stage, key)).transpose()?.flatten();
                }
                let Some(theirs) = theirs.filter(|key| !varies(key)) else {
                    return plan_err!(
                        "the table's side of an equality in a JOIN cannot depend on the clock or on chance"
                    );
                };
                keys.push((branch.adopt(ours, stream.schema())?, theirs));
            }
            if keys.is_empty() {
                keys.push((lit(true), lit(true)));
            }
            let lookup = Stage::Lookup(Box::new(LogicalLookup {
                rows: rows.clone(),
                side: side.clone(),
                settled,
                kind,
                keys,
                nulls_match: join.null_equality == NullEquality::NullEqualsNull,
                filter: filter.clone(),
                pair_schema: Arc::clone(&pair_schema),
            }));
            if is_mirrored && matches!(kind, JoinKind::Inner | JoinKind::Left) {
                branch.push(lookup, logical_pair.as_arrow())?;
                let mut columns: Vec<_> =
                    (0..pair_schema.fields().len()).map(|index| branch.column(index)).collect();
                columns.rotate_left(stream.schema().fields().len());
                branch.push(Stage::Project(columns), join.schema.as_arrow())?;
            } else {
                branch.push(lookup, join.schema.as_arrow())?;
            }
        }
        Ok(branches)
    }

    fn table_side(&self, plan: &LogicalPlan) -> Result<(TableRows, Branch)> {
        plan.apply_expressions(|expr| expr.apply(refuse_subquery))?;
        let schema = plan.schema().as_arrow();
        let rows = match plan {
            LogicalPlan::SubqueryAlias(alias) => return self.table_side(&alias.input),
            LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => {
                let (rows, mut side) = self.table_side(plan.inputs()[0])?;
                side.push(side.row_by_row(plan)?, schema)?;
                return Ok((rows, side));
            }
            LogicalPlan::TableScan(scan) => {
                let name = scan.table_name.table().to_owned();
                let Some(table) = (self.table_of)(scan).map(|stored| stored.table) else {
                    return plan_err!(
                        "`{name}` cannot be joined to a stream: only a table made by CREATE TABLE, or VALUES, can"
                    );
                };
                let columns =
                    scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
                TableRows::Stored { table, name, columns }
            }
            LogicalPlan::Values(values) => {
                TableRows::Constant(self.constant(&values.values, schema)?)
            }
            LogicalPlan::EmptyRelation(empty) => TableRows::Constant(
                self.constant(&vec![Vec::new(); usize::from(empty.produce_one_row)], schema)?,
            ),
            _ => return plan_err!("{TABLE_SIDE}"),
        };
        Ok((rows, Branch::new(Origin::Table, positional_schema(schema)?)))
    }

    pub(super) fn constant(&self, rows: &[Vec<Expr>], schema: &Schema) -> Result<RecordBatch> {
        let (nothing, one_row) =
            (DFSchema::empty(), batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?);
        let value = |cell: &Expr| match cell.as_literal() {
            Some(value) => Ok(value.clone()),
            None if varies(cell) => {
                plan_err!("VALUES in a stream must be constants")
            }
            None => ScalarValue::try_from_array(
                &evaluate(&self.state.create_physical_expr(cell.clone(), &nothing)?, &one_row)?,
                0,
            ),
        };
        let columns = schema.fields().iter().enumerate().map(|(index, field)| {
            let cells = rows.iter().map(|row| value(&row[index])?.cast_to(field.data_type()));
            match rows {
                [] => Ok(new_empty_array(field.data_type())),
                _ => ScalarValue::iter_to_array(cells.collect::<Result<Vec<_>>>()?),
            }
        });
        batch_of(&nullable(schema), columns.collect::<Result<_>>()?, rows.len())
    }
}
