//! Computes the output of many matches at once.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::{EmitTo, Expr, UserDefinedLogicalNodeCore};

use super::labels::Stretch;
use super::read::Operands;
use super::{Anchor, Position, Read, RowStore, Rules, Sequence};
use crate::arrays::batch_of;
use crate::logical::PatternNode;
use crate::lower::aggregate_call;
use crate::operators::aggregate::{Arguments, Function};

/// A match whose rows have their variables.
pub(super) struct Labelled<'a> {
    pub rows: &'a Sequence,
    pub stretches: Vec<Stretch>,
}

impl Labelled<'_> {
    /// The rows of `variable`, or with `None` all.
    fn rows_of(&self, variable: Option<usize>) -> impl DoubleEndedIterator<Item = Position> {
        let is_own = move |stretch: &&Stretch| variable.is_none_or(|own| own == stretch.variable);
        self.stretches.iter().filter(is_own).flat_map(|stretch| stretch.rows.clone())
    }

    fn variable_at(&self, row: Position) -> Option<usize> {
        let index = self.stretches.partition_point(|stretch| stretch.rows.end <= row);
        Some(self.stretches.get(index).filter(|stretch| stretch.rows.start <= row)?.variable)
    }
}

#[derive(Debug)]
enum Value {
    Read(Read, usize),
    Aggregate {
        variable: Option<usize>,
        operands: Operands,
        arguments: Arguments,
        function: Function,
    },
}

#[derive(Debug)]
pub(super) struct Measures {
    values: Vec<Value>,
    pub schema: SchemaRef,
}

/// A match, by its index, and a row of it if there is one.
type Cell = (usize, Option<Position>);

impl Measures {
    pub(super) fn try_new(node: &PatternNode, props: &ExecutionProps) -> Result<Self> {
        let values = node.values.iter().zip(&node.shape.aggregated).map(|(value, &variable)| {
            let (operands, expr) = Operands::of(value, node.input.schema())?;
            match (expr, &operands.reads[..]) {
                (Expr::Column(_), &[(read, column)]) => Ok(Value::Read(read, column)),
                (call @ Expr::AggregateFunction(_), _) => {
                    let (function, arguments) = aggregate_call(&call, &operands.schema, props)?;
                    let function = Function::try_new(function, None)?;
                    Ok(Value::Aggregate { variable, operands, arguments, function })
                }
                _ => internal_err!("{value} is neither a read nor an aggregate"),
            }
        });
        let schema = Arc::clone(node.schema().inner());
        Ok(Self { values: values.collect::<Result<_>>()?, schema })
    }

    pub(super) fn evaluate(
        &self,
        rules: &Rules,
        store: &dyn RowStore,
        matches: &[Labelled],
    ) -> Result<RecordBatch> {
        let gather = |cells: &[Cell], read: Read, column| -> Result<ArrayRef> {
            if read.is_label {
                let names = cells.iter().map(|&(index, row)| {
                    Some(
                        &rules.variables
                            [matches[index].variable_at(row?.checked_sub(read.back)?)?],
                    )
                });
                return Ok(Arc::new(names.collect::<StringArray>()));
            }
            let ids = cells.iter().map(|&(index, row)| matches[index].rows.id(row?, read.back));
            store.take(column, &ids.collect::<Vec<_>>())
        };
        let numbered = || matches.iter().enumerate();
        let one_each = |anchor| -> Vec<Cell> {
            let row = |found: &Labelled| match anchor {
                Anchor::First(variable) => found.rows_of(variable).next(),
                Anchor::Last(variable) => found.rows_of(variable).next_back(),
                Anchor::Current | Anchor::Each(_) => found.rows_of(None).next_back(),
            };
            numbered().map(|(index, found)| (index, row(found))).collect()
        };
        let shown = numbered().flat_map(|(index, found)| {
            let stretches = found.stretches.iter().filter(|stretch| !stretch.is_excluded);
            stretches.flat_map(|stretch| stretch.rows.clone()).map(move |row| (index, Some(row)))
        });
        let output = if rules.gives_all_rows { shown.collect() } else { one_each(Anchor::Current) };
        let repeats = (rules.gives_all_rows)
            .then(|| UInt64Array::from_iter_values(output.iter().map(|cell| cell.0 as u64)));

        let columns = self.values.iter().map(|value| {
            let for_each_match = match value {
                &Value::Read(read @ Read { anchor: Anchor::Current, .. }, column) => {
                    return gather(&output, read, column);
                }
                &Value::Read(read, column) => gather(&one_each(read.anchor), read, column)?,
                Value::Aggregate { variable, operands, arguments, function } => {
                    let cells = numbered().flat_map(|(index, found)| {
                        found.rows_of(*variable).map(move |row| (index, Some(row)))
                    });
                    let cells: Vec<_> = cells.collect();
                    let rows = operands.gather(cells.len(), |read, at| gather(&cells, read, at))?;
                    let groups: Vec<_> = cells.iter().map(|cell| cell.0).collect();
                    let mut accumulator = function.accumulator()?;
                    arguments.update(accumulator.as_mut(), &rows, &groups, matches.len())?;
                    accumulator.evaluate(EmitTo::All)?
                }
            };
            match &repeats {
                Some(repeats) => Ok(take(&for_each_match, repeats, None)?),
                None => Ok(for_each_match),
            }
        });
        batch_of(&self.schema, columns.collect::<Result<_>>()?, output.len())
    }
}
