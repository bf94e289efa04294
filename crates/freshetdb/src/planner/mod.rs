//! From Freshet's SQL to DataFusion's plans.
//!
//! DataFusion's SQL planner does the work. Before it sees a query, the tables are resolved
//! ([`bind`]), identifiers get their declared spelling ([`spelling`]), and windows in `GROUP BY`
//! become marker functions ([`group_windows`]).

mod as_of;
mod assign;
mod bind;
mod by_name;
mod carry;
mod change;
mod clauses;
mod dates;
mod digits;
mod false_orders;
mod flatten;
mod formulas;
mod group_windows;
mod insert;
mod json_columns;
mod named_windows;
mod navigation;
mod ordering;
mod outputs;
mod pattern;
mod physical;
mod proctime;
mod read;
mod relations;
mod row_access;
mod source_exec;
mod spelling;
mod unions;
mod unwind_exec;
mod values;
mod walk;
mod wildcards;
mod window_arguments;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{
    ExplainFormat, ExplainOption, Expr, LogicalPlan, LogicalPlanBuilder,
};
use freshetdb_dataflow::logical::is_stream;
use freshetdb_sql::Query;
use freshetdb_sql::sqlparser::ast::{self, Spanned};
use freshetdb_store::TopicId;
use futures::FutureExt;

use self::outputs::refuse_emit;
pub(crate) use change::ChangePlan;
pub(crate) use dates::{DateArithmetic, date_udf};
pub(crate) use false_orders::ForgetFalseOrders;
pub(crate) use formulas::{default_formula, partition_formula};
pub(crate) use navigation::navigate_udf;
pub(crate) use physical::PhysicalPlanner;
pub(crate) use read::{StreamInput, TimeSettings, watermark_expr};
pub(crate) use source_exec::SourceExec;
pub(crate) use values::{literal_rows, runs_of_one_shape};

use crate::catalog::View;
use crate::engine::Engine;
use crate::{Error, Result, Span, settings};

/// Views and `$names` are copied to each place that uses them, so their use can double a plan at
/// every level.
const MAX_PLAN_NODES: usize = 5000;
const MAX_VIEW_DEPTH: usize = 64;

/// Plans the queries of one statement.
pub(crate) struct Planner<'a> {
    engine: &'a Arc<Engine>,
    state: &'a SessionState,
    /// In a streaming query, its defaults for time. Every read is then a stream.
    streaming: Option<TimeSettings>,
    /// Whether `inputs` come from a stored query, and so are settled.
    is_stored: bool,
    definitions: HashMap<String, Defined>,
    view_depth: usize,
    /// What a streaming query knows of each topic that it reads.
    pub inputs: BTreeMap<TopicId, StreamInput>,
    /// Every topic, table and view that was used, in lower case.
    pub uses: BTreeSet<String>,
    pub widths: Widths,
    /// Whether `widths` come from a stored view or query.
    is_pinned: bool,
    /// Where the statement names the table whose rows it changes.
    changed_table: Option<Span>,
}

/// How many stored columns each topic and table had when a text was first planned. Columns that
/// are added later are no part of its `*`, nor of an `INSERT` that names no columns.
pub(crate) type Widths = BTreeMap<u64, usize>;

enum Defined {
    Query(Box<LogicalPlan>),
    Expr(Box<ast::Expr>),
}

impl<'a> Planner<'a> {
    pub(crate) fn finite(engine: &'a Arc<Engine>, state: &'a SessionState) -> Self {
        Self {
            engine,
            state,
            streaming: None,
            is_stored: false,
            definitions: HashMap::new(),
            view_depth: 0,
            inputs: BTreeMap::new(),
            uses: BTreeSet::new(),
            widths: Widths::new(),
            is_pinned: false,
            changed_table: None,
        }
    }

    /// For the body of a streaming query. `inputs` is empty unless the query is stored.
    pub(crate) fn streaming(
        engine: &'a Arc<Engine>,
        state: &'a SessionState,
        time: TimeSettings,
        inputs: BTreeMap<TopicId, StreamInput>,
    ) -> Self {
        Self {
            streaming: Some(time),
            is_stored: !inputs.is_empty(),
            inputs,
            ..Self::finite(engine, state)
        }
    }

    /// For a text that was planned before.
    pub(crate) fn pinned(self, widths: &Widths) -> Self {
        Self { widths: widths.clone(), is_pinned: true, ..self }
    }

    fn is_yql(&self) -> bool {
        crate::dialect::language(self.state.config()).dialect == freshetdb_sql::Dialect::Yql
    }

    /// How many of the `columns` of a topic or table this text knows.
    fn width(&mut self, id: u64, columns: usize) -> usize {
        // A text that was stored without widths is older than any added column.
        let first = self
            .engine
            .store
            .topic(id)
            .filter(|_| self.is_pinned)
            .map(|topic| topic.first_columns());
        *self.widths.entry(id).or_insert(first.unwrap_or(columns))
    }

    pub(crate) fn query(&mut self, query: &Query) -> Result<LogicalPlan> {
        if self.streaming.is_none() {
            refuse_emit(query)?;
        }
        let mut ast = query.ast.clone();
        self.expand_definitions(&mut ast)?;
        clauses::check_calls(&mut ast, self.state)?;
        named_windows::expand(&mut ast)?;
        let mut relations = self.bind(&mut ast, &query.reads)?;
        if self.is_yql() {
            row_access::resolve(&mut ast, &relations, self.state)?;
        }
        let spellings = spelling::respell(&mut ast, &mut relations)?;
        wildcards::hide_metadata(&mut ast, &relations)?;
        digits::keep(&mut ast)?;
        ordering::simplify(&mut ast)?;
        group_windows::mark(&mut ast)?;

        let mut state = self.state.clone();
        state.register_relation_planner(Arc::new(relations::BoundRelations(relations)))?;
        for function in [as_of::udf(), proctime::udf()] {
            if state.udf(function.name()).is_err() {
                state.register_udf(Arc::new(function))?;
            }
        }
        let plan = ready(settings::plan_builtin(&state, Box::new(ast::Statement::Query(ast))))?;
        let mut nodes = 0;
        plan.apply_with_subqueries(|_| {
            nodes += 1;
            Ok(if nodes > MAX_PLAN_NODES {
                TreeNodeRecursion::Stop
            } else {
                TreeNodeRecursion::Continue
            })
        })?;
        if nodes > MAX_PLAN_NODES {
            return Err(Error::sql(
                format!(
                    "the query has over {MAX_PLAN_NODES} operators once its views and names are expanded"
                ),
                Span::empty(),
            ));
        }
        let plan = plan
            .transform_up_with_subqueries(|node| {
                as_of::plan(node)?.transform_data(proctime::resolve)
            })?
            .data;
        spellings.restore(if self.is_yql() { unions::in_common_types(plan)? } else { plan })
    }

    /// A query whose columns take `names`, if there are any.
    pub(crate) fn named_query(&mut self, query: &Query, names: &[String]) -> Result<LogicalPlan> {
        let plan = self.query(query)?;
        let columns = plan.schema().columns();
        if names.is_empty() {
            return Ok(plan);
        }
        if names.len() != columns.len() {
            return Err(Error::sql(
                format!("{} names are given for {} columns", names.len(), columns.len()),
                Span::empty(),
            ));
        }
        let renamed =
            columns.into_iter().zip(names).map(|(column, name)| Expr::Column(column).alias(name));
        Ok(LogicalPlanBuilder::from(plan).project(renamed)?.build()?)
    }

    pub(crate) fn explain(
        &mut self,
        query: &Query,
        verbose: bool,
        analyze: bool,
    ) -> Result<LogicalPlan> {
        let plan = self.query(query)?;
        if analyze && is_stream(&plan)? {
            return Err(Error::sql(
                "EXPLAIN ANALYZE waits for the query's end, and a stream has none",
                query.ast.span(),
            ));
        }
        let option = ExplainOption::default()
            .with_verbose(verbose)
            .with_analyze(analyze)
            .with_format(ExplainFormat::Indent);
        Ok(LogicalPlanBuilder::from(plan).explain_option_format(option)?.build()?)
    }

    /// Plans a view under the settings that it was made with.
    pub(crate) fn view(&mut self, view: &View) -> Result<LogicalPlan> {
        if self.view_depth == MAX_VIEW_DEPTH {
            return Err(Error::sql(
                format!("views are nested more than {MAX_VIEW_DEPTH} deep"),
                Span::empty(),
            ));
        }
        let mut state = view.settings.state(self.engine)?;
        crate::access::inherit(&mut state, self.state);
        state.execution_props_mut().query_execution_start_time =
            self.state.execution_props().query_execution_start_time;
        let mut inner = Planner {
            streaming: self.streaming,
            is_stored: self.is_stored,
            view_depth: self.view_depth + 1,
            inputs: std::mem::take(&mut self.inputs),
            ..Planner::finite(self.engine, &state).pinned(&view.widths)
        };
        let plan =
            inner.named_query(&view.settings.dialect().parse_query(&view.text)?, &view.columns);
        self.inputs = inner.inputs;
        self.uses.extend(inner.uses);
        plan
    }
}

/// Plans an expression on its own.
pub(crate) fn scalar(state: &SessionState, expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(state.create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr, alias: None }, schema)?)
}

/// The result of a DataFusion call that is `async` only for catalogs that do I/O, as ours does not.
pub(crate) fn ready<T, E: Into<Error>>(call: impl Future<Output = Result<T, E>>) -> Result<T> {
    call.now_or_never()
        .ok_or_else(|| Error::Runtime("the catalog was not ready".into()))?
        .map_err(Into::into)
}
