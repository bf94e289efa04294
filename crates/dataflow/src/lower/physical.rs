//! The last step of lowering: logical expressions become physical ones.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, DFSchemaRef, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};

use super::aggregate::Feed;
use super::branch::{Branch, Origin, Stage, positional_schema, show};
use super::lookup::{LogicalLookup, TableRows};
use super::{LogicalOperator, Lowering, intern};
use crate::arrays::nullable;
use crate::logical::StepClock;
use crate::meter::Meter;
use crate::operators::Punctual;
use crate::operators::aggregate::{Arguments, Function};
use crate::operators::keyed::Keyed;
use crate::operators::{
    Aggregation, AssignWindows, Lookup, LookupJoin, LookupRows, PartialAggregate, Transform, Unnest,
};
use crate::plan::{
    End, EventClock, FollowedInput, Operator, Pipeline, Source, TableInput, TimeBase,
};
use crate::{Dataflow, Reader};

/// The most windows that one row may be copied into. Aggregates over panes copy nothing.
const MAX_COPIES: i64 = 1000;

struct Compiler<'a> {
    props: &'a ExecutionProps,
    step_clock: StepClock,
    /// The columns that each reader of each source decodes.
    decoded: Vec<Vec<DFSchemaRef>>,
    lookups: Vec<Lookup>,
    tables: Vec<TableInput>,
}

impl Lowering<'_> {
    pub(super) fn into_dataflow(self, state_ttl: Option<std::time::Duration>) -> Result<Dataflow> {
        let mut compiler = Compiler {
            props: self.state.execution_props(),
            step_clock: StepClock::default(),
            decoded: Vec::new(),
            lookups: Vec::new(),
            tables: Vec::new(),
        };
        let mut sources = Vec::new();
        for source in &self.sources {
            let (mut readers, mut schemas) = (Vec::new(), Vec::new());
            for (decoding, columns) in &source.decodings {
                let projection: Vec<_> = columns.iter().copied().collect();
                let schema = positional_schema(&decoding.schema_with_metadata())?
                    .as_arrow()
                    .project(&projection)?;
                schemas.push(Arc::new(DFSchema::try_from(schema)?));
                readers.push(Reader::try_new(decoding, &projection)?);
            }
            // A typed topic has one reader, and a raw topic one column.
            let stored_columns =
                readers.iter().map(Reader::stored_columns).max().unwrap_or_default().to_vec();
            sources.push(Source {
                topic: source.topic,
                name: source.name.clone(),
                readers,
                stored_columns,
                meter: Meter::default(),
            });
            compiler.decoded.push(schemas);
        }

        let mut clocks = Vec::new();
        for (index, clock) in self.clocks.iter().enumerate() {
            clocks.push(EventClock {
                source: clock.source,
                reader: clock.reader,
                time: compiler.expr(&clock.time, &compiler.decoded[clock.source][clock.reader])?,
                label: show(&clock.time),
                delay: clock.delay,
                column: clock.column.clone(),
                options: clock.options,
                is_write_time: clock.is_write_time,
                peers: self.peers_of(index),
            });
        }

        let (mut pipelines, mut operators) = (Vec::new(), Vec::new());
        for (index, logical) in self.operators.iter().enumerate() {
            let operator = match logical {
                LogicalOperator::Window(logical) => {
                    let mut functions = Vec::new();
                    for feed in &logical.feeds {
                        let partial;
                        (functions, partial) = compiler.partial(feed)?;
                        pipelines.push(compiler.pipeline(
                            &feed.branch,
                            End::Operator { index, partial, watermark: feed.watermark },
                        )?);
                    }
                    let identity = self.identify(logical, &operators)?;
                    Operator::Window(Aggregation::new(
                        identity,
                        logical.windows,
                        logical.bounds.clone(),
                        functions,
                        Arc::clone(&logical.schema),
                    ))
                }
                LogicalOperator::Keyed(logical) => {
                    for (port, feeds) in logical.ports.iter().enumerate() {
                        for &(ref branch, watermark) in &feeds.0 {
                            pipelines.push(
                                compiler.pipeline(branch, End::Keyed { index, port, watermark })?,
                            );
                        }
                    }
                    let (id, meaning) = self.identify_keyed(logical, &operators)?;
                    // Forgetting the one key of an operator that has none would forget everything.
                    let has_keys = logical
                        .logic
                        .layouts()
                        .first()
                        .is_some_and(|layout| layout.key.width() > 0);
                    // A row that had been forgotten could not be taken back.
                    let feeds =
                        logical.ports.iter().flat_map(|port| &port.0).map(|(branch, _)| branch);
                    let may_forget = has_keys && self.cause_of_change(feeds).is_none();
                    let ttl = state_ttl.filter(|_| logical.traits.is_unbounded && may_forget);
                    Operator::Keyed(Keyed {
                        id,
                        label: logical.label.clone(),
                        meaning,
                        logic: Arc::clone(&logical.logic),
                        schema: Arc::clone(&logical.schema),
                        traits: logical.traits,
                        ttl: ttl.map(|ttl| ttl.as_nanos().min(1 << 62) as i64),
                    })
                }
            };
            operators.push(operator);
        }
        let changing_paths = self.changing_paths(&operators)?;
        let mut followed = Vec::new();
        for input in &self.followed {
            compiler.table(input.table, true);
            let names: Vec<_> =
                input.schema.fields().iter().map(|field| field.name().as_str()).collect();
            let label = format!("{}, columns=[{}]", input.name, names.join(", "));
            followed.push(FollowedInput {
                table: input.table,
                label,
                columns: input.columns.clone(),
                meter: Meter::default(),
            });
        }
        let mut sinks = Vec::new();
        for (index, sink) in self.sinks.into_iter().enumerate() {
            for (branch, watermarks) in sink.branches {
                pipelines.push(compiler.pipeline(&branch, End::Sink { index, watermarks })?);
            }
            sinks.push(sink.target);
        }
        Ok(Dataflow {
            sources,
            clocks,
            pipelines,
            meters: operators.iter().map(|_| Meter::default()).collect(),
            operators,
            window_starts: self.window_starts,
            followed,
            changing_paths,
            changed_tables: self.changed_tables,
            changelogs: self.changelogs,
            sinks,
            lookups: compiler.lookups,
            tables: compiler.tables,
            step_clock: compiler.step_clock,
        })
    }

    fn peers_of(&self, clock: usize) -> Vec<usize> {
        let clock_of = |mut base| loop {
            match base {
                TimeBase::Clock(index) => break Some(index),
                TimeBase::Names(index) | TimeBase::Starts(index) => {
                    base = self.window_starts[index].0.base
                }
                TimeBase::Operator(_) | TimeBase::End(_) => break None,
            }
        };
        let clocks_of = |operator: &LogicalOperator| -> Vec<usize> {
            operator
                .feeds()
                .into_iter()
                .filter_map(|(_, watermark)| clock_of(watermark?.base))
                .collect()
        };
        self.operators
            .iter()
            .map(clocks_of)
            .filter(|clocks| clocks.contains(&clock))
            .flatten()
            .chain([clock])
            .collect()
    }
}

impl Compiler<'_> {
    fn expr(&self, expr: &Expr, schema: &DFSchema) -> Result<PhysicalExprRef> {
        create_physical_expr(
            &self.step_clock.bind(expr.clone())?,
            schema,
            self.props,
            &PhysicalPlanningContext::default(),
        )
    }

    fn exprs(&self, exprs: &[Expr], schema: &DFSchema) -> Result<Vec<PhysicalExprRef>> {
        exprs.iter().map(|expr| self.expr(expr, schema)).collect()
    }

    fn pipeline(&mut self, branch: &Branch, end: End) -> Result<Pipeline> {
        let Some(input) = branch.origin.input() else {
            return internal_err!("a pipeline cannot start at a table");
        };
        let (transforms, labels, copies) = self.transforms(branch, end.operator().is_some())?;
        let meters = transforms.iter().map(|_| Meter::default()).collect();
        Ok(Pipeline { input, transforms, labels, meters, copies, end })
    }

    /// Also returns their labels, and the most windows that they copy a row into.
    fn transforms(
        &mut self,
        branch: &Branch,
        feeds_state: bool,
    ) -> Result<(Vec<Transform>, Vec<Option<String>>, u64)> {
        let (mut transforms, mut labels, mut copies) = (Vec::new(), Vec::new(), 1);
        for (index, stage) in branch.stages.iter().enumerate() {
            let input = &Arc::clone(match branch.origin {
                Origin::Source { source, reader, .. } if index == 0 => {
                    &self.decoded[source][reader]
                }
                _ => &branch.schemas[index],
            });
            let schema = nullable(branch.schemas[index + 1].as_arrow());
            let mut label = None;
            transforms.push(match stage {
                Stage::Filter(predicate) => {
                    label = Some(format!("Filter: {}", show(predicate)));
                    Transform::Filter(self.expr(predicate, input)?)
                }
                Stage::Project(exprs) => {
                    if exprs.iter().any(|expr| !matches!(expr, Expr::Column(_) | Expr::Literal(..))) { label = Some(format!("Project: {}", exprs.iter().map(show).collect::<Vec<_>>().join(", ")));
                    }
                    Transform::Project(self.exprs(exprs, input)?, schema)
                }
                Stage::Unnest { lists, structs, options, .. } => {
                    label = Some("Unnest".to_owned());
                    Transform::Unnest(Unnest { lists: lists.clone(), structs: structs.clone(), options: options.clone(), schema })
                }
                &Stage::Punctual { ref time, clock } => {
label = Some(format!("DropLate: time={}", show(time)));
Transform::Punctual(Punctual { time: self.expr(time, input)?, clock }) }
Stage::Lookup(lookup) => {
                    label = Some(lookup.label());
                    Transform::Join(self.join(lookup, input, schema, feeds_state)?)
                }
                &Stage::Window { ref time, windows, panes, clock, .. } => {
                    copies *= if panes { 1 } else { windows.overlap() };
                    if copies > MAX_COPIES {
                        return plan_err!(
                            "{} would copy each row into {copies} windows, and the limit on a stream is {MAX_COPIES}; \
                             there is no limit when the window's bounds are used only in GROUP BY and after it, \
                             and no aggregate depends on the order of its rows",
if windows.cumulates { "CUMULATE" } else { "HOP" }
                        );
                    }
                    label = Some(format!("Assign{}: time={}, {windows}", if panes { "Panes" } else { "Windows" }, show(time)));
                    Transform::AssignWindows(AssignWindows { time: self.expr(time, input)?, windows, panes, clock, schema })
                }
            });
            labels.push(label);
        }
        Ok((transforms, labels, copies as u64))
    }

    /// The index of a table among those of the dataflow.
    fn table(&mut self, table: freshetdb_store::TableId, feeds_state: bool) -> usize {
        let index =
            intern(&mut self.tables, TableInput { table, feeds_state }, |a, b| a.table == b.table);
        self.tables[index].feeds_state |= feeds_state;
        index
    }

    fn join(
        &mut self,
        logical: &LogicalLookup,
        input: &DFSchema,
        schema: SchemaRef,
        feeds_state: bool,
    ) -> Result<LookupJoin> {
        let rows = match &logical.rows {
            TableRows::Constant(rows) => LookupRows::Constant(rows.clone()),
            TableRows::Stored { table, columns, .. } => {
                LookupRows::Table(self.table(*table, feeds_state), columns.clone())
            }
        };
        let (mut transforms, ..) = self.transforms(&logical.side, feeds_state)?;
        let unsettled = transforms.split_off(logical.settled);
        let (ours, theirs): (Vec<_>, Vec<_>) = logical.keys.iter().cloned().unzip();
        let cached = &logical.side.schemas[logical.settled];
        let keys = self.exprs(&theirs, cached)?;
        let key_types =
            keys.iter().map(|key| key.data_type(cached.as_arrow())).collect::<Result<_>>()?;
        self.lookups.push(Lookup { rows, transforms, keys, key_types });
        Ok(LookupJoin {
            lookup: self.lookups.len() - 1,
            kind: logical.kind,
            keys: self.exprs(&ours, input)?,
            nulls_match: logical.nulls_match,
            transforms: unsettled,
            filter: logical
                .filter
                .as_ref()
                .map(|filter| self.expr(filter, &logical.pair_schema))
                .transpose()?,
            pair_schema: Arc::clone(logical.pair_schema.inner()),
            schema,
        })
    }

    fn partial(&self, feed: &Feed) -> Result<(Vec<Function>, PartialAggregate)> {
        let schema = feed.branch.schema();
        let (mut functions, mut arguments) = (Vec::new(), Vec::new());
        for call in &feed.calls {
            let Expr::AggregateFunction(mut call) = self.step_clock.bind(call.clone())? else {
                return internal_err!("{call} is not an aggregate");
            };
            let distinct = match &call.params.args[..] {
                [argument]
                    if call.params.distinct
                        && Function::PLAIN_DISTINCT.contains(&call.func.name()) =>
                {
                    call.params.distinct = false;
                    Some(argument.get_type(schema)?)
                }
                _ => None,
            };
            let (function, given) =
                aggregate_call(&Expr::AggregateFunction(call), schema, self.props)?;
            arguments.push(given);
            functions.push(Function::try_new(function, distinct)?);
        }
        let (pane, pane_shift) = &feed.pane;
        let partial = PartialAggregate {
            pane: self.expr(pane, schema)?,
            pane_shift: *pane_shift,
            keys: self.exprs(&feed.keys, schema)?,
            arguments,
        };
        Ok((functions, partial))
    }
}

pub(crate) fn aggregate_call(
    call: &Expr,
    schema: &DFSchema,
    props: &ExecutionProps,
) -> Result<(Arc<AggregateFunctionExpr>, Arguments)> {
    let context = PhysicalPlanningContext::default();
    let lowered =
        LoweredAggregateBuilder::new(call, schema, schema.as_arrow(), props, &context).build()?;
    let (values, order_by) =
        (lowered.aggregate.expressions(), lowered.aggregate.order_bys().to_vec());
    Ok((lowered.aggregate, Arguments { values, filter: lowered.filter, order_by }))
}
