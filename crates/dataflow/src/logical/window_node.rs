//! The logical node that puts rows into windows.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::{Column, DFSchema, DFSchemaRef, ScalarValue, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNodeCore,
    ident, lit,
};

use super::window_start::window_start;
use crate::Windows;
use crate::windows::MILLISECOND;

/// The columns that a window table function adds.
pub const WINDOW_COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];

/// The one column that [`WindowNode`] adds, which the bounds follow from.
pub(super) fn name_column(windows: Windows) -> &'static str {
    if windows.is_regular() { "__window_start" } else { "__window_time" }
}

/// Repeats each row once for every window that holds it, with that window's name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct WindowNode {
    pub input: LogicalPlan,
    /// A timestamp in nanoseconds.
    pub time: Expr,
    pub windows: Windows,
    /// A watermark delay that the window declares for its source.
    pub delay: Option<i64>,
    schema: DFSchemaRef,
}

impl WindowNode {
    pub(super) fn plan(
        input: LogicalPlan,
        time: Expr,
        windows: Windows,
        delay: Option<i64>,
    ) -> Result<LogicalPlan> {
        let data_type = window_type(&time.get_type(input.schema())?)?;
        let time = time.cast_to(&data_type, input.schema())?;
        let schema = with_times(input.schema(), &[name_column(windows)], &data_type)?;
        let node = Arc::new(Self { input, time, windows, delay, schema });
        Ok(LogicalPlan::Extension(Extension { node }))
    }
}

/// The columns of `input`, then timestamps with these names.
pub(super) fn with_times(
    input: &DFSchema,
    names: &[&str],
    data_type: &DataType,
) -> Result<DFSchemaRef> {
    let fields = input.iter().map(|(table, field)| (table.cloned(), Arc::clone(field)));
    let times =
        names.iter().map(|&name| (None, Arc::new(Field::new(name, data_type.clone(), false))));
    let fields = fields.chain(times);
    Ok(Arc::new(DFSchema::new_with_metadata(fields.collect(), input.metadata().clone())?))
}

/// The type of the bounds of windows over a time of this type.
pub(super) fn window_type(time: &DataType) -> Result<DataType> {
    match time {
        DataType::Timestamp(_, zone) => Ok(DataType::Timestamp(TimeUnit::Nanosecond, zone.clone())),
        DataType::Date32 | DataType::Date64 => Ok(DataType::Timestamp(TimeUnit::Nanosecond, None)),
        other => plan_err!(
            "a window's time must be a TIMESTAMP, not {other}; convert it with CAST or to_timestamp"
        ),
    }
}

pub(super) fn plus_nanos(time: Expr, nanos: i64) -> Expr {
    time + lit(ScalarValue::DurationNanosecond(Some(nanos)))
}

/// Plans `TUMBLE`, `HOP` or `CUMULATE` over `input`. [`WINDOW_COLUMNS`] replace input columns of those names.
pub fn window_table(input: LogicalPlan, time: Expr, windows: Windows) -> Result<LogicalPlan> {
    let columns = input.schema().columns();
    let name = || ident(name_column(windows));
    let bounds = [
        window_start(windows, name()),
        plus_nanos(name(), windows.reach()),
        if windows.is_regular() { plus_nanos(name(), windows.size - MILLISECOND) } else { name() },
    ];
    with_bounds(WindowNode::plan(input, time, windows, None)?, columns, bounds)
}

/// Selects `columns`, and then `bounds` as the [`WINDOW_COLUMNS`].
pub(super) fn with_bounds(
    windowed: LogicalPlan,
    columns: Vec<Column>,
    bounds: [Expr; 3],
) -> Result<LogicalPlan> {
    let replaced =
        |name: &str| WINDOW_COLUMNS.iter().any(|column| column.eq_ignore_ascii_case(name));
    let kept = columns.into_iter().filter(|column| !replaced(&column.name));
    let bounds = bounds.into_iter().zip(WINDOW_COLUMNS).map(|(bound, name)| bound.alias(name));
    LogicalPlanBuilder::from(windowed).project(kept.map(Expr::Column).chain(bounds))?.build()
}

/// The columns of `input` that a node passes on as `output_columns`, or reads in `exprs`.
pub(super) fn needed_columns(
    input: &DFSchema,
    output_columns: &[usize],
    exprs: &[Expr],
) -> Vec<usize> {
    let read = exprs.iter().flat_map(Expr::column_refs);
    let read = read.filter_map(|column| input.maybe_index_of_column(column));
    let passed = output_columns.iter().copied().filter(|&index| index < input.fields().len());
    let mut needed: Vec<_> = passed.chain(read).collect();
    needed.sort_unstable();
    needed.dedup();
    needed
}

impl PartialOrd for WindowNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.input, &self.time, self.windows, self.delay).partial_cmp(&(
            &other.input,
            &other.time,
            other.windows,
            other.delay,
        ))
    }
}

impl UserDefinedLogicalNodeCore for WindowNode {
    fn name(&self) -> &str {
        "AssignWindows"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        vec![self.time.clone()]
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        HashSet::from([name_column(self.windows).to_owned()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "AssignWindows: time={}, {}", self.time, self.windows)
    }

    fn with_exprs_and_inputs(
        &self,
        mut exprs: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        let (Some(time), Some(input), Some(name)) =
            (exprs.pop(), inputs.pop(), self.schema.fields().last())
        else {
            return internal_err!("AssignWindows takes one expression and one input");
        };
        let schema = with_times(input.schema(), &[name_column(self.windows)], name.data_type())?;
        Ok(Self { input, time, windows: self.windows, delay: self.delay, schema })
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![needed_columns(self.input.schema(), output_columns, &self.expressions())])
    }
}
