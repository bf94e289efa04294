//! Plans the bodies of streaming queries and materialized views, and lowers them.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::tree_node::Transformed;
use datafusion::datasource::provider_as_source;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Distinct, DistinctOn, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, TableScan, WindowFrame,
    ident, lit,
};
use freshetdb_dataflow::logical::{StreamTable, guard_filters, is_stream, stream_tables};
use freshetdb_dataflow::{Changes, Dataflow, Output, Settings, Target, lower, result_keys};
use freshetdb_sql::sqlparser::ast::Spanned;
use freshetdb_sql::{Body, BodyStatement, Definition, Emit, Query};

use super::{Defined, Planner};
use crate::access::{self, Access, Rights, Space};
use crate::write::Layout;
use crate::{Error, Result, Span, catalog, table};

/// Makes every stored table in `plan` one that is followed.
pub(super) fn follow_tables(plan: LogicalPlan) -> Result<LogicalPlan> {
    let followed = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::TableScan(scan) if let Some(table) = table::table_of(&scan) => {
            let source = provider_as_source(Arc::new(table));
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok(followed.data)
}

/// `DISTINCT ON ... ORDER BY` as a top-1, without the sort of its result that DataFusion would add.
fn first_rows_by_rank(node: LogicalPlan) -> datafusion::error::Result<Transformed<LogicalPlan>> {
    const RANK: &str = "__rank";
    let LogicalPlan::Distinct(Distinct::On(DistinctOn {
        on_expr,
        select_expr,
        sort_expr: Some(order),
        input,
        schema,
    })) = node
    else {
        return Ok(Transformed::no(node));
    };
    let order = order.into_iter().filter(|key| !on_expr.contains(&key.expr)).collect();
    let rank = row_number()
        .partition_by(on_expr)
        .order_by(order)
        .window_frame(WindowFrame::new(None))
        .build()?;
    let first = LogicalPlanBuilder::from(input)
        .window([rank.alias(RANK)])?
        .filter(ident(RANK).eq(lit(1_u64)))?;
    let columns = select_expr.into_iter().zip(schema.iter());
    let columns = columns
        .map(|(expr, (table, field))| expr.unalias().alias_qualified(table.cloned(), field.name()));
    Ok(Transformed::yes(first.project(columns)?.build()?))
}

/// The query of a materialized view.
pub(crate) struct Materialized {
    reads: Vec<StreamTable>,
    output: Output,
}

impl Materialized {
    pub(crate) fn plan(&self) -> &LogicalPlan {
        &self.output.plan
    }
}

impl Planner<'_> {
    /// The output of a statement whose rows are `plan`, and the topics that it reads.
    fn streamed(
        &self,
        mut plan: LogicalPlan,
        query: &Query,
        target: Target,
        changes: Changes,
        span: Span,
    ) -> Result<(Output, Vec<StreamTable>)> {
        let reads = stream_tables(&plan)?;
        if reads.is_empty() {
            plan = follow_tables(plan)?;
        }
        if !is_stream(&plan)? {
            let message = "each INSERT of a streaming query, and a materialized view, must read a topic or a table";
            return Err(Error::sql(message, span));
        }
        let plan = plan.transform_up_with_subqueries(first_rows_by_rank)?.data;
        let output = Output {
            plan: guard_filters(self.state.optimize(&plan)?)?,
            follows_clock: matches!(changes, Changes::Changelog | Changes::Numbered(_)),
            target,
            changes,
            emits_early: query.emit.map(|emit| emit == Emit::Changes),
        };
        Ok((output, reads))
    }

    fn lower(
        &self,
        reads: &[StreamTable],
        outputs: Vec<Output>,
        state_ttl: Option<Duration>,
    ) -> Result<Dataflow> {
        Ok(lower(self.state, reads, outputs, Settings { table_of: table::table_of, state_ttl })?)
    }

    /// Plans and lowers the body of a streaming query.
    pub(crate) fn body(&mut self, body: &Body, state_ttl: Option<Duration>) -> Result<Dataflow> {
        let (mut reads, mut outputs) = (Vec::new(), Vec::new());
        for statement in &body.statements {
            match statement {
                BodyStatement::Define { name, value } => {
                    let defined = match value {
                        Definition::Query(query) => Defined::Query(Box::new(self.part(query)?)),
                        Definition::Expr(expr) => {
                            let mut expr = expr.clone();
                            self.expand_definitions(&mut expr)?;
                            Defined::Expr(expr)
                        }
                    };
                    self.definitions.insert(name.to_lowercase(), defined);
                }
                // The query's options take these, and refuse those that mean nothing.
                BodyStatement::Pragma(_) => {}
                BodyStatement::Insert(insert) => {
                    let (plan, target, changes) = self.output(insert)?;
                    let (output, streams) =
                        self.streamed(plan, &insert.source, target, changes, insert.target.span)?;
                    reads.extend(streams);
                    outputs.push(output);
                }
            }
        }
        let flow = self.lower(&reads, outputs, state_ttl)?;
        let access = Access::of(self.engine, &access::user_of(self.state.config()))?;
        for name in flow.changed_tables().iter().filter_map(|&id| catalog::name_of(self.engine, id))
        {
            access.require(Space::Object, &name, Rights::ERASE_ROW)?;
        }
        Ok(flow)
    }

    /// A query that others read, and that therefore has no say in when results are emitted.
    pub(super) fn part(&mut self, query: &Query) -> Result<LogicalPlan> {
        refuse_emit(query)?;
        self.query(query)
    }

    pub(crate) fn materialized(
        &mut self,
        query: &Query,
        columns: &[String],
    ) -> Result<Materialized> {
        let (plan, changes) =
            (self.named_query(query, columns)?, Changes::Numbered(Target::Blackhole));
        let (output, reads) =
            self.streamed(plan, query, Target::Blackhole, changes, query.ast.span())?;
        Ok(Materialized { reads, output })
    }

    /// See [`result_keys`].
    pub(crate) fn keys_of(&self, view: &Materialized) -> Result<Option<Vec<Vec<usize>>>> {
        Ok(result_keys(self.state, &view.output, table::table_of)?)
    }

    /// The dataflow that keeps the table with `layout` up to date.
    pub(crate) fn maintain(
        &self,
        Materialized { reads, output }: Materialized,
        layout: &Arc<Layout>,
        state_ttl: Option<Duration>,
    ) -> Result<Dataflow> {
        let target = |more: &[usize]| {
            layout.fixed_target(layout.visible().chain(more.iter().copied()).collect())
        };
        let changes = match (layout.change_type, &layout.key[..]) {
            (None, _) => Changes::Refused,
            (Some(change), &[key]) if key < layout.hidden => {
                Changes::Numbered(target(&[change, key]))
            }
            (Some(change), key) => Changes::Upserts {
                key: key.iter().map(|key| key - layout.hidden).collect(),
                target: target(&[change]),
            },
        };
        self.lower(&reads, vec![Output { target: target(&[]), changes, ..output }], state_ttl)
    }
}

pub(super) fn refuse_emit(query: &Query) -> Result<()> {
    match query.emit {
        Some(_) => Err(Error::sql(
            "EMIT belongs at the end of an INSERT of a streaming query, or of a materialized view",
            query.ast.span(),
        )),
        None => Ok(()),
    }
}
