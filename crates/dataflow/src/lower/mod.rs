//! Turns optimized logical plans into a [`Dataflow`], or refuses them by clause.

mod aggregate;
mod as_of;
mod branch;
mod changes;
mod conditions;
mod filter;
mod grouping;
mod grouping_sets;
mod identity;
mod join;
mod keyed;
mod lookup;
mod over;
mod pattern;
mod physical;
mod session;
mod sink;
mod subquery;
mod time;
mod top;
mod window_time;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{internal_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, UserDefinedLogicalNode};
use freshetdb_store::TableId;

use self::aggregate::LogicalAggregation;
use self::branch::{Branch, Origin, Stage, positional_schema};
use self::keyed::{LogicalKeyed, fields_of};
pub(crate) use self::physical::aggregate_call;
pub use self::sink::{Changes, Output};
use self::time::LogicalClock;
use crate::logical::{AsOfNode, FollowedTable, PatternNode, SessionNode, StreamTable, WindowNode};
use crate::operators::keyed::Constant;
use crate::plan::Watermark;
use crate::{Dataflow, Decoding, Target, TopicRead, Windows};

/// Tells which stored table a scan reads, if any. Its provider must have the stored columns.
pub type TableOf = fn(&TableScan) -> Option<FollowedTable>;

/// What lowering needs beside the plans.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// How to know a stored table.
    pub table_of: TableOf,
    /// How long state that has no bound keeps a key after its last row.
    pub state_ttl: Option<Duration>,
}

/// Builds the dataflow that computes `outputs`. `reads` lists the streams of the plans as they were
/// before optimizing, so that which topics a query follows does not depend on the optimizer.
pub fn lower(
    state: &SessionState,
    reads: &[StreamTable],
    outputs: Vec<Output>,
    settings: Settings,
) -> Result<Dataflow> {
    let mut lowering = Lowering { table_of: settings.table_of, ..Lowering::new(state) };
    for table in reads {
        lowering.origin_of(&table.read);
    }
    for output in outputs {
        lowering.output(output)?;
    }
    lowering.into_dataflow(settings.state_ttl)
}

/// `None` if the rows of `output` never change. Otherwise, the sets of its columns in which no two
/// of them are alike, of which there may be none.
pub fn result_keys(
    state: &SessionState,
    output: &Output,
    table_of: TableOf,
) -> Result<Option<Vec<Vec<usize>>>> {
    let mut lowering = Lowering { table_of, ..Lowering::new(state) };
    let branches = lowering.result(output)?.branches;
    Ok(lowering.cause_of_change(&branches).map(|_| lowering.unique(&branches)))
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
    window_starts: Vec<(Watermark, Windows)>,
    followed: Vec<LogicalFollowed>,
    /// An operator comes after those that feed it.
    operators: Vec<LogicalOperator>,
    sinks: Vec<LogicalSink>,
    changed_tables: Vec<TableId>,
    changelogs: Vec<freshetdb_store::TopicId>,
    /// Whether the statement at hand says `EMIT CHANGES`.
    emits_early: bool,
    /// See [`Output::follows_clock`].
    follows_clock: bool,
    /// Whether every table in the plan at hand is followed, as it is joined to changing rows.
    follows_tables: bool,
    /// How many subqueries have been given a name.
    subqueries: usize,
}

#[derive(Debug, PartialEq)]
enum LogicalOperator {
    Window(LogicalAggregation),
    Keyed(LogicalKeyed),
}

impl LogicalOperator {
    fn keyed(&self) -> Option<&LogicalKeyed> {
        if let Self::Keyed(keyed) = self { Some(keyed) } else { None }
    }

    /// The branches into it, each with the watermark that it goes by.
    fn feeds(&self) -> Vec<(&Branch, Option<Watermark>)> {
        match self {
            Self::Window(window) => {
                window.feeds.iter().map(|feed| (&feed.branch, Some(feed.watermark))).collect()
            }
            Self::Keyed(keyed) => keyed
                .ports
                .iter()
                .flat_map(|port| &port.0)
                .map(|(branch, watermark)| (branch, *watermark))
                .collect(),
        }
    }
}

/// Some stored columns of a table that is followed.
#[derive(PartialEq)]
struct LogicalFollowed {
    table: TableId,
    name: String,
    columns: Vec<usize>,
    schema: Schema,
    unique: Vec<Vec<usize>>,
    cause: String,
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
            window_starts: Vec::new(),
            followed: Vec::new(),
            operators: Vec::new(),
            sinks: Vec::new(),
            changed_tables: Vec::new(),
            changelogs: Vec::new(),
            emits_early: false,
            follows_clock: false,
            follows_tables: false,
            subqueries: 0,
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

    /// The stateless paths whose union is `plan`.
    fn branches(&mut self, plan: &LogicalPlan) -> Result<Vec<Branch>> {
        if let Some(joined) = subquery::with_subqueries_joined(plan, &mut self.subqueries)? {
            return self.branches(&joined);
        }
        self.check_expressions(plan)?;
        match plan {
            LogicalPlan::TableScan(scan) => Ok(vec![self.scan(scan)?]),
            LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => Ok(Vec::new()),
            LogicalPlan::EmptyRelation(_) => self.values(&[Vec::new()], plan),
            LogicalPlan::Values(values) => self.values(&values.values, plan),
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.branches(input));
                Ok(inputs.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
            }
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
                let branches = self.branches(plan.inputs()[0])?;
                self.row_by_row(plan, branches)
            }
            LogicalPlan::Filter(filter) => self.filter(filter),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Unnest(unnest) => {
                self.extend(plan, &unnest.input, |_| Ok(Stage::unnest(unnest)))
            }
            LogicalPlan::Extension(extension) => self.extension(plan, extension.node.as_ref()),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => {
                let rows = self.rows(&window.input)?;
                self.over(window, rows)
            }
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Sort(_) => self.sorted(plan, 0, None),
            LogicalPlan::Subquery(_) => plan_err!(
                "this LATERAL subquery cannot run on a stream; write a JOIN, with QUALIFY row_number() OVER (...) <= n for its first rows"
            ),
            LogicalPlan::RecursiveQuery(_) => plan_err!(
                "WITH RECURSIVE cannot run on a stream; store its result in a table, and join that"
            ),
            other => plan_err!("{} cannot run on a stream", other.display()),
        }
    }

    fn check_expressions(&self, plan: &LogicalPlan) -> Result<()> {
        let checked = plan.apply_expressions(|expr| {
            if self.follows_clock && !matches!(plan, LogicalPlan::Filter(_)) {
                filter::refuse_clock(expr)?;
            }
            expr.apply(refuse_subquery)
        });
        checked.map(drop)
    }

    fn extension(
        &mut self,
        plan: &LogicalPlan,
        node: &dyn UserDefinedLogicalNode,
    ) -> Result<Vec<Branch>> {
        if let Some(session) = node.as_any().downcast_ref::<SessionNode>() {
            return Ok(vec![self.session(session)?]);
        }
        if let Some(pattern) = node.as_any().downcast_ref::<PatternNode>() {
            return Ok(vec![self.pattern(pattern)?]);
        }
        if let Some(join) = node.as_any().downcast_ref::<AsOfNode>() {
            return Ok(vec![self.as_of_join(join, plan.schema())?]);
        }
        let Some(window) = node.as_any().downcast_ref::<WindowNode>() else {
            return plan_err!("{} cannot run on a stream", node.name());
        };
        self.extend(plan, &window.input, |branch| {
            Ok(Stage::Window {
                time: branch.adopt(&window.time, window.input.schema())?,
                windows: window.windows,
                delay: window.delay,
                panes: false,
                clock: None,
            })
        })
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

    /// Takes the `branches` of its input through a projection or an alias.
    fn row_by_row(&self, plan: &LogicalPlan, mut branches: Vec<Branch>) -> Result<Vec<Branch>> {
        self.check_expressions(plan)?;
        for branch in branches.iter_mut().filter(|_| matches!(plan, LogicalPlan::Projection(_))) {
            branch.push(branch.row_by_row(plan)?, plan.schema().as_arrow())?;
        }
        Ok(branches)
    }

    fn values(&mut self, rows: &[Vec<Expr>], plan: &LogicalPlan) -> Result<Vec<Branch>> {
        let logic = Constant(self.constant(rows, plan.schema().as_arrow())?);
        let mut keyed = LogicalKeyed::new(
            format!("Values: rows={}", rows.len()),
            logic,
            Vec::new(),
            fields_of(plan.schema()),
        );
        (keyed.traits.begins, keyed.detail) = (true, format!("{rows:?}"));
        Ok(vec![self.add(keyed)?])
    }

    fn follow(&mut self, scan: &TableScan) -> Result<Branch> {
        let (name, stored) = (
            scan.table_name.table().to_owned(),
            (self.table_of)(scan).filter(|_| self.follows_tables),
        );
        let Some(FollowedTable { table, schema, key }) = FollowedTable::of(scan).or(stored) else {
            return plan_err!(
                "`{name}` is not a stream: every input of a stream must be a topic, a table that is joined to one, or \
                 a table that is read WITH (STREAMING = TRUE), as a topic must be in a SELECT"
            );
        };
        let columns =
            scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let places = key.iter().map(|key| columns.iter().position(|column| column == key));
        let unique =
            places.collect::<Option<Vec<_>>>().filter(|key| !key.is_empty()).into_iter().collect();
        let (schema, cause) = (schema.project(&columns)?, format!("following table `{name}`"));
        let positional = positional_schema(&schema)?;
        let followed = LogicalFollowed { table, name, columns, schema, unique, cause };
        Ok(Branch::new(
            Origin::Followed(intern(&mut self.followed, followed, LogicalFollowed::eq)),
            positional,
        ))
    }

    fn scan(&mut self, scan: &TableScan) -> Result<Branch> {
        let Some(StreamTable { read, .. }) = StreamTable::of(scan) else {
            return self.follow(scan);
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
            plan_err!(
                "this subquery cannot run on a stream; write it as a JOIN, or move it to WHERE or to the SELECT list"
            )
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}
