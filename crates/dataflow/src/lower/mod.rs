//! Turns optimized logical plans into a [`Dataflow`], or refuses them by clause.

mod aggregate;
mod branch;
mod identity;
mod lookup;
mod physical;
mod time;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{internal_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use self::aggregate::LogicalAggregation;
use self::branch::{Branch, Origin, Stage, positional_schema};
use self::time::LogicalClock;
use crate::logical::{StreamTable, WindowNode};
use crate::plan::Watermark;
use crate::{Dataflow, Decoding, Target, TopicRead};

/// One `INSERT` of a streaming query, or a streaming `SELECT`.
#[derive(Debug)]
pub struct Output {
    /// The optimized plan of the rows.
    pub plan: LogicalPlan,
    /// Where they go.
    pub target: Target,
}

/// Tells which stored table a scan reads, if any. Its provider must have the stored columns.
pub type TableOf = fn(&TableScan) -> Option<freshetdb_store::TableId>;

/// Builds the dataflow that computes `outputs`. `reads` lists the streams of the plans as they were
/// before optimizing, so that which topics a query follows does not depend on the optimizer.
pub fn lower(
    state: &SessionState,
    reads: &[StreamTable],
    outputs: Vec<Output>,
    table_of: TableOf,
) -> Result<Dataflow> {
    let mut lowering = Lowering { table_of, ..Lowering::new(state) };
    for table in reads {
        lowering.origin_of(&table.read);
    }
    for output in outputs {
        lowering.output(output)?;
    }
    lowering.into_dataflow()
}

/// Checks that a read's declared watermark is a time less a fixed delay.
pub fn check_watermark(state: &SessionState, read: &TopicRead) -> Result<()> {
    Lowering::new(state).declared_watermark(read).map(drop)
}

struct Lowering<'a> {
    state: &'a SessionState,
    table_of: TableOf,
    sources: Vec<LogicalSource>,
    clocks: Vec<LogicalClock>,
    aggregations: Vec<LogicalAggregation>,
    sinks: Vec<LogicalSink>,
}

struct LogicalSource {
    topic: freshetdb_store::TopicId,
    name: String,
    /// Each way to decode the topic, with the columns that any scan needs of it.
    decodings: Vec<(Decoding, BTreeSet<usize>)>,
}

struct LogicalSink {
    target: Target,
    branches: Vec<(Branch, BTreeMap<String, Watermark>)>,
}

impl<'a> Lowering<'a> {
    fn new(state: &'a SessionState) -> Self {
        Self {
            state,
            table_of: |_| None,
            sources: Vec::new(),
            clocks: Vec::new(),
            aggregations: Vec::new(),
            sinks: Vec::new(),
        }
    }

    /// The indexes of a read's source and of its decoding.
    fn origin_of(&mut self, read: &TopicRead) -> (usize, usize) {
        let source =
            LogicalSource { topic: read.topic, name: read.name.clone(), decodings: Vec::new() };
        let source = intern(&mut self.sources, source, |a, b| a.topic == b.topic);
        let decoding = (read.decoding.clone(), BTreeSet::new());
        (source, intern(&mut self.sources[source].decodings, decoding, |a, b| a.0 == b.0))
    }

    fn output(&mut self, Output { plan, target }: Output) -> Result<()> {
        let mut branches = Vec::new();
        for mut branch in self.branches(&plan)? {
            self.follow_declared_watermark(&branch)?;
            // The last projection restores the names that JSON output and callers see.
            branch.rename(plan.schema());
            let mut watermarks = BTreeMap::new();
            for (index, field) in plan.schema().fields().iter().enumerate() {
                if matches!(field.data_type(), DataType::Timestamp(..))
                    && let Some(watermark) = self.output_watermark(&branch, index)?
                {
                    watermarks.insert(field.name().to_lowercase(), watermark);
                }
            }
            branches.push((branch, watermarks));
        }
        self.sinks.push(LogicalSink { target, branches });
        Ok(())
    }

    /// The stateless paths whose union is `plan`.
    fn branches(&mut self, plan: &LogicalPlan) -> Result<Vec<Branch>> {
        plan.apply_expressions(|expr| expr.apply(refuse_subquery))?;
        match plan {
            LogicalPlan::TableScan(scan) => Ok(vec![self.scan(scan)?]),
            LogicalPlan::SubqueryAlias(alias) => self.branches(&alias.input),
            LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => Ok(Vec::new()),
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.branches(input));
                Ok(inputs.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
            }
            LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => {
                self.extend(plan, plan.inputs()[0], |branch| branch.row_by_row(plan))
            }
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Unnest(unnest) => {
                self.extend(plan, &unnest.input, |_| Ok(Stage::unnest(unnest)))
            }
            LogicalPlan::Extension(extension) => {
                match extension.node.as_any().downcast_ref::<WindowNode>() {
                    Some(window) => self.extend(plan, &window.input, |branch| {
                        Ok(Stage::Window {
                            time: branch.adopt(&window.time, window.input.schema())?,
                            windows: window.windows,
                            delay: window.delay,
                            panes: false,
                            clock: None,
                        })
                    }),
                    None => plan_err!("{} cannot run on a stream", extension.node.name()),
                }
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            other => plan_err!("{}", refusal(other)),
        }
    }

    /// Adds the stage that computes `plan` to each branch of its input.
    fn extend(
        &mut self,
        plan: &LogicalPlan,
        input: &LogicalPlan,
        stage: impl Fn(&Branch) -> Result<Stage>,
    ) -> Result<Vec<Branch>> {
        let mut branches = self.branches(input)?;
        for branch in &mut branches {
            branch.push(stage(branch)?, plan.schema().as_arrow())?;
        }
        Ok(branches)
    }

    fn scan(&mut self, scan: &TableScan) -> Result<Branch> {
        let Some(StreamTable { read, .. }) = StreamTable::of(scan) else {
            return plan_err!(
                "`{}` is not a stream: every input of a stream must be a topic, or a table that is \
                 joined to one, and in a SELECT a topic must be read WITH (STREAMING = TRUE)",
                scan.table_name.table()
            );
        };
        if !scan.filters.is_empty() {
            return internal_err!("a stream takes no filters");
        }
        let (source, reader) = self.origin_of(&read);
        let schema = read.decoding.schema_with_metadata();
        let projection =
            scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
        self.sources[source].decodings[reader].1.extend(&projection);
        let mut branch = Branch::new(
            Origin::Source { source, reader, read: Arc::new(read) },
            positional_schema(&schema)?,
        );
        let columns = projection.iter().map(|&index| branch.column(index)).collect();
        branch.push(Stage::Project(columns), scan.projected_schema.as_arrow())?;
        Ok(branch)
    }
}

/// The index of `item`, which is added unless the same is there already.
fn intern<T>(items: &mut Vec<T>, item: T, same: impl Fn(&T, &T) -> bool) -> usize {
    items.iter().position(|known| same(known, &item)).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

fn refuse_subquery(expr: &Expr) -> Result<TreeNodeRecursion> {
    match expr {
        Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) => {
            plan_err!("a subquery in an expression cannot run on a stream; JOIN the table instead")
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}

fn refusal(plan: &LogicalPlan) -> String {
    match plan {
        LogicalPlan::Sort(_) => {
            "ORDER BY cannot run on a stream, which never ends; sort when you read the result"
                .into()
        }
        LogicalPlan::Limit(_) => {
            "LIMIT and OFFSET cannot run in a streaming query, which never ends".into()
        }
        LogicalPlan::Window(_) => {
            "OVER (...) is not supported on a stream; use GROUP BY with TUMBLE or HOP".into()
        }
        LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => {
            "VALUES, or a SELECT without FROM, cannot be part of a stream".into()
        }
        LogicalPlan::RecursiveQuery(_) => "WITH RECURSIVE cannot run on a stream".into(),
        other => format!("{} cannot run on a stream", other.display()),
    }
}
