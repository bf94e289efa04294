//! Lowers `OVER`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Window, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit,
};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_planner::create_window_expr_with_name;

use super::Lowering;
use super::branch::Branch;
use super::grouping::{hoist, hoisted_schema};
use super::keyed::{Columns, LogicalKeyed, Rows, listed};
use super::time::{fixed_length, is_utc};
use crate::operators::keyed::{
    Codec, Emission, History, InOrder, OrderedOver, Over, OverFunctions, Rank, Reach,
};

pub(super) fn window_functions(window: &Window) -> Result<Vec<WindowFunction>> {
    let function = |expr: &Expr| match expr.clone().unalias_nested().data {
        Expr::WindowFunction(function) => Ok(*function),
        other => internal_err!("{other} is not a window function"),
    };
    window.window_expr.iter().map(function).collect()
}

fn count(value: &ScalarValue) -> Option<i64> {
    match value.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(count)) => count,
        _ => None,
    }
}

fn skips_nulls(function: &WindowFunction) -> bool {
    function.params.null_treatment == Some(NullTreatment::IgnoreNulls)
}

fn uses_frame(function: &WindowFunction) -> bool {
    matches!(function.fun, WindowFunctionDefinition::AggregateUDF(_))
        || ["first_value", "last_value", "nth_value"].contains(&function.fun.name())
}

fn reach(function: &WindowFunction) -> Reach {
    let (name, frame) = (function.fun.name(), &function.params.window_frame);
    if uses_frame(function) {
        let rows = |value| count(value).filter(|_| frame.units == WindowFrameUnits::Rows);
        let rows = |value| rows(value).map_or(usize::MAX, |rows| rows as usize);
        let back =
            if let WindowFrameBound::Preceding(by) = &frame.start_bound { rows(by) } else { 0 };
        let ahead =
            if let WindowFrameBound::Following(by) = &frame.end_bound { rows(by) } else { 0 };
        return Reach { back, ahead };
    }
    let offset = function.params.args.get(1).map_or(Some(1), |by| count(by.as_literal()?));
    match (name, offset.filter(|_| !skips_nulls(function))) {
        ("lag" | "lead", Some(by)) if (name == "lag") == (by > 0) => {
            Reach { back: by.unsigned_abs() as usize, ahead: 0 }
        }
        ("lag" | "lead", Some(by)) => Reach { back: 0, ahead: by.unsigned_abs() as usize },
        _ if Rank::named(name).is_some() => Reach { back: usize::MAX, ahead: 0 },
        _ => Reach::ALL,
    }
}

/// How a function is computed as rows come in the order of time.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Framed,
    Counted(Rank),
    Running,
}

/// How each function can be computed in the order of `time`, and what they need between them.
fn ways(functions: &[WindowFunction], time: &DataType) -> Option<(Vec<Way>, History)> {
    let (mut ways, mut history, mut needs_peers) = (Vec::new(), History::default(), false);
    for function in functions {
        let (name, frame, Reach { back, ahead }) =
            (function.fun.name(), &function.params.window_frame, reach(function));
        let is_aggregate = matches!(function.fun, WindowFunctionDefinition::AggregateUDF(_));
        let is_running =
            frame.start_bound.is_unbounded() && frame.end_bound == WindowFrameBound::CurrentRow;
        needs_peers |= uses_frame(function) && frame.units != WindowFrameUnits::Rows;
        let mut way = Way::Framed;
        match (&frame.start_bound, Rank::named(name)) {
            _ if ahead == usize::MAX => return None,
            _ if back < usize::MAX => history.rows_back = history.rows_back.max(back),
            (_, Some(rank)) => {
                (way, needs_peers) = (Way::Counted(rank), needs_peers || rank != Rank::RowNumber)
            }
            _ if is_running && is_aggregate && !function.params.distinct => way = Way::Running,
            _ if is_running && name == "first_value" && !skips_nulls(function) => {
                history.first_rows = 1
            }
            _ if is_running && name == "last_value" && !skips_nulls(function) => {}
            (WindowFrameBound::Preceding(by), _) if frame.units == WindowFrameUnits::Range => {
                let days_are_fixed = matches!(time, DataType::Timestamp(_, zone) if is_utc(zone));
                history.time_back =
                    history.time_back.max(Some(fixed_length(&lit(by.clone()), days_are_fixed)?));
            }
            _ => return None,
        }
        history.rows_ahead = history.rows_ahead.max(ahead);
        ways.push(way);
    }
    // Rows that wait for later ones may be parted from their peers.
    (history.rows_ahead == 0 || !needs_peers).then_some((ways, history))
}

impl Lowering<'_> {
    pub(super) fn over(&mut self, window: &Window, mut rows: Rows) -> Result<Vec<Branch>> {
        let functions = window_functions(window)?;
        let is_alike = |a: &WindowFunction, b: &WindowFunction| {
            (&a.params.partition_by, &a.params.order_by)
                == (&b.params.partition_by, &b.params.order_by)
        };
        for functions in functions.chunk_by(is_alike) {
            let (before, width) =
                (rows.schema.fields().len(), rows.schema.fields().len() + functions.len());
            let fields = window
                .schema
                .iter()
                .take(width)
                .map(|(table, field)| (table.cloned(), Arc::clone(field)));
            let schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
            let results = schema.fields()[before..].iter().map(|field| Field::clone(field));
            let branch = self.alike_over(functions, results.collect(), rows)?;
            let all = branch.schema().fields().len();
            let branch = branch.keeping((0..before).chain(all - functions.len()..all), &schema)?;
            rows = Rows::new(vec![branch], &Arc::new(schema));
        }
        Ok(rows.branches)
    }

    /// `rows` by the first term of the functions' order, if that is an event time that goes up.
    pub(super) fn in_time_order(
        &mut self,
        rows: &Rows,
        functions: &[WindowFunction],
    ) -> Result<Option<Rows>> {
        match functions[0].params.order_by.first() {
            Some(first)
                if first.asc
                    && !self.emits_early
                    && !self.is_padded(rows, &first.expr)?
                    && ways(functions, &first.expr.get_type(&rows.schema)?).is_some() =>
            {
                self.timed(rows, &first.expr, None)
            }
            _ => Ok(None),
        }
    }

    /// Functions with one partition and order. The result has the columns of `rows`, then what
    /// the functions read, and last their `results`.
    fn alike_over(
        &mut self,
        functions: &[WindowFunction],
        results: Vec<Field>,
        mut rows: Rows,
    ) -> Result<Branch> {
        let (key, order) =
            (&functions[0].params.partition_by[..], &functions[0].params.order_by[..]);
        let (emission, closing) = self.emission(&mut rows, key)?;
        let (unique, mut value, mut planned) =
            (self.unique(&rows.branches), rows.columns(), Vec::new());
        for function in functions {
            planned.push(self.window_expr(function.clone(), &rows, &mut value)?);
        }
        let shown: Vec<_> = functions.iter().cloned().map(Expr::from).collect();
        let label = format!("Over: [{}]", listed(&shown));
        let timed = if closing.is_none() { self.in_time_order(&rows, functions)? } else { None };
        let ways = order.first().map(|first| first.expr.get_type(&rows.schema)).transpose()?;
        let Some((rows, (ways, history))) =
            timed.zip(ways.and_then(|time| self::ways(functions, &time)))
        else {
            let fields = [rows.fields(&value)?, results].concat();
            let columns = Columns {
                time: closing.as_ref(),
                key,
                order,
                value: &value,
                lifetime: emission.lifetime(),
            };
            let (port, layout) = self.port(&rows, columns)?;
            let reach = functions.iter().map(reach).fold(Reach::default(), |all, one| Reach {
                back: all.back.max(one.back),
                ahead: all.ahead.max(one.ahead),
            });
            let (output, takes_changes) =
                (Codec::try_new(fields.clone())?, self.cause_of_change(&rows.branches).is_some());
            let logic = Over::new(
                layout,
                output,
                (OverFunctions::Window(planned), reach),
                emission,
                takes_changes,
            );
            let keyed = LogicalKeyed::new(label, logic, vec![port], fields).emitting(
                emission,
                "OVER that is neither partitioned by a window nor ordered by a watermarked time",
            );
            let times = self.closing_times(&rows, &value, closing.as_ref())?;
            return self.add(LogicalKeyed { times, unique, ..keyed });
        };
        let mut in_order = Vec::new();
        for ((function, planned), way) in functions.iter().zip(planned).zip(&ways) {
            in_order.push(match (way, &function.fun) {
                (Way::Running, WindowFunctionDefinition::AggregateUDF(aggregate)) => {
                    let params = function.params.clone();
                    let call = AggregateFunction::new_udf(
                        Arc::clone(aggregate),
                        params.args,
                        false,
                        params.filter,
                        Vec::new(),
                        params.null_treatment,
                    );
                    let call =
                        Box::new(self.call(&Expr::AggregateFunction(call), &rows, &mut value)?);
                    InOrder::Running {
                        call,
                        by_peers: params.window_frame.units != WindowFrameUnits::Rows,
                    }
                }
                (&Way::Counted(rank), _) => InOrder::Counted(planned, rank),
                _ => InOrder::Framed(planned),
            });
        }
        let (time, fields) = (&order[0].expr, [rows.fields(&value)?, results].concat());
        let columns = Columns {
            time: Some(time),
            key,
            order: &order[1..],
            value: &value,
            lifetime: Emission::Final.lifetime(),
        };
        let (port, layout) = self.port(&rows, columns)?;
        let logic = OrderedOver::try_new(layout, in_order, history)?;
        let mut keyed = LogicalKeyed::new(format!("Ordered{label}"), logic, vec![port], fields);
        let forgets = ways.iter().all(|way| *way == Way::Framed)
            && History { time_back: None, ..history } == History::default();
        keyed.traits.is_unbounded = !forgets && !key.is_empty();
        // A row that waits for later ones may do so for any time.
        let times =
            self.closing_times(&rows, &value, Some(time).filter(|_| history.rows_ahead == 0))?;
        self.add(LogicalKeyed { times, unique, ..keyed })
    }

    /// Plans a function over one partition, and adds what it reads to `value`.
    fn window_expr(
        &self,
        mut function: WindowFunction,
        rows: &Rows,
        value: &mut Vec<Expr>,
    ) -> Result<Arc<dyn WindowExpr>> {
        let params = &mut function.params;
        params.partition_by.clear();
        let sorted = params.order_by.iter_mut().map(|sort| &mut sort.expr);
        for expr in params.args.iter_mut().chain(sorted).chain(params.filter.as_deref_mut()) {
            hoist(expr, value);
        }
        let (schema, context) = (hoisted_schema(rows, value)?, PhysicalPlanningContext::default());
        let name = function.fun.name().to_owned();
        let planned = create_window_expr_with_name(
            &function.into(),
            name,
            &schema,
            self.state.execution_props(),
            &context,
        )?;
        // Refuses now a function that cannot follow its frame.
        planned.create_window_fn()?;
        Ok(planned)
    }
}
