//! The aggregate functions of a keyed operator, and their state as one row for each group.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, RecordBatch,
};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;

use super::exact::Total;
use super::{Codec, Exact};
use crate::arrays::{batch_of, evaluate};
use crate::operators::aggregate::{Arguments, Function};

/// How a function follows its rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    /// By merging the states of its own accumulator, which can take nothing back.
    Merged,
    Exact(Exact),
    /// Exactly, as each value comes for the first time or goes for the last.
    Distinct(Exact),
    /// As the last of the group's values, or the first.
    Extreme {
        greatest: bool,
    },
    /// By going over all the group's rows again.
    Recomputed {
        distinct: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Call {
    pub method: Method,
    pub function: Function,
    /// Over the columns of `input`.
    pub arguments: Arguments,
    pub input: Codec,
    /// Where those are among the values of a chunk.
    pub columns: Vec<usize>,
}

impl Call {
    pub(super) fn input_of(&self, values: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        let columns = self.columns.iter().map(|&column| Arc::clone(&values[column]));
        batch_of(self.input.schema(), columns.collect(), rows)
    }

    /// The rows that its `FILTER` keeps, if it has one.
    pub(super) fn kept(&self, input: &RecordBatch) -> Result<Option<BooleanArray>> {
        let kept = |filter| Ok(as_boolean_array(&evaluate(filter, input)?)?.clone());
        self.arguments.filter.as_ref().map(kept).transpose()
    }

    /// Its first argument, and the rows in which that counts.
    pub(super) fn counted(&self, input: &RecordBatch) -> Result<(ArrayRef, Vec<usize>)> {
        let (values, kept) = (evaluate(&self.arguments.values[0], input)?, self.kept(input)?);
        let nulls = values.logical_nulls();
        let counts = |&row: &usize| {
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
                && kept.as_ref().is_none_or(|kept| kept.is_valid(row) && kept.value(row))
        };
        Ok((Arc::clone(&values), (0..values.len()).filter(counts).collect()))
    }

    fn state_types(&self) -> Vec<DataType> {
        match self.method {
            Method::Merged => self.function.state_types.clone(),
            Method::Exact(_) | Method::Distinct(_) => vec![DataType::Binary],
            Method::Extreme { .. } | Method::Recomputed { .. } => Vec::new(),
        }
    }

    /// The result for each row of its state.
    pub(super) fn finish(&self, state: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let (mut state, types) = (state.to_vec(), &self.function.state_types);
        if let Method::Exact(exact) | Method::Distinct(exact) = self.method {
            let totals = totals_of(&state[0], 0..rows, rows)?;
            let own = Codec::of_types(types.iter().cloned())?;
            state = exact.states(&totals, &types[types.len() - 1])?;
            state = batch_of(own.schema(), state, rows)?.into_parts().1;
        }
        let mut accumulator = self.function.accumulator()?;
        accumulator.merge_batch(&state, &(0..rows).collect::<Vec<_>>(), rows)?;
        accumulator.evaluate(EmitTo::All)
    }
}

fn totals_of(
    stored: &ArrayRef,
    groups: impl Iterator<Item = usize>,
    total: usize,
) -> Result<Vec<Total>> {
    let mut totals = vec![Total::default(); total];
    let mut rows = stored.as_binary::<i32>().iter().flatten().zip(groups);
    rows.try_for_each(|(stored, group)| totals[group].merge(stored))?;
    Ok(totals)
}

#[derive(Debug)]
pub(crate) struct Measures {
    pub calls: Vec<Call>,
    /// The number of rows, then the state of each call.
    pub states: Arc<Codec>,
    places: Vec<Range<usize>>,
}

impl Measures {
    pub(crate) fn try_new(calls: Vec<Call>) -> Result<Self> {
        let (mut types, mut places) = (vec![DataType::Int64], Vec::new());
        for call in &calls {
            let start = types.len();
            types.extend(call.state_types());
            places.push(start..types.len());
        }
        Ok(Self { calls, states: Arc::new(Codec::of_types(types)?), places })
    }

    /// Each call with its columns of `states`.
    pub(super) fn each<'a>(
        &'a self,
        states: &'a RecordBatch,
    ) -> impl Iterator<Item = (&'a Call, &'a [ArrayRef])> {
        self.calls.iter().zip(&self.places).map(|(call, at)| (call, &states.columns()[at.clone()]))
    }

    /// The state of each of `total` groups, from the values of one chunk. No group is empty.
    pub(super) fn partial(
        &self,
        values: &[ArrayRef],
        weights: Option<&Int64Array>,
        groups: &[usize],
        total: usize,
    ) -> Result<BinaryArray> {
        let weight = |row| weights.map_or(1, |weights| weights.value(row));
        let mut counts = vec![0; total];
        groups.iter().enumerate().for_each(|(row, &group)| counts[group] += weight(row));
        let mut states: Vec<ArrayRef> = vec![Arc::new(Int64Array::from(counts))];
        for call in &self.calls {
            let input = call.input_of(values, groups.len())?;
            match call.method {
                Method::Merged => {
                    let mut accumulator = call.function.accumulator()?;
                    call.arguments.update(accumulator.as_mut(), &input, groups, total)?;
                    states.extend(accumulator.state(EmitTo::All)?);
                }
                Method::Exact(exact) => {
                    let ((values, rows), mut totals) =
                        (call.counted(&input)?, vec![Total::default(); total]);
                    let rows = rows.into_iter().map(|row| (row, groups[row], weight(row)));
                    exact.add(&mut totals, &values, rows);
                    states.push(Total::store(&totals)?);
                }
                Method::Distinct(_) => states.push(Total::store(&vec![Total::default(); total])?),
                Method::Extreme { .. } | Method::Recomputed { .. } => {}
            }
        }
        self.states.encode(&states, total)
    }

    /// Merges states, oldest first, into one for each of `total` groups. `add_distinct` is given
    /// the index and the totals of each `DISTINCT` call.
    pub(super) fn merge<'a>(
        &self,
        states: impl IntoIterator<Item = &'a [u8]>,
        (groups, total): (&[usize], usize),
        mut add_distinct: impl FnMut(usize, Exact, &mut [Total]) -> Result<()>,
    ) -> Result<RecordBatch> {
        let (states, mut counts) = (self.states.decode(states)?, vec![0; total]);
        let partial_counts = states.column(0).as_primitive::<Int64Type>().values();
        groups.iter().zip(partial_counts).for_each(|(&group, count)| counts[group] += count);
        let mut merged: Vec<ArrayRef> = vec![Arc::new(Int64Array::from(counts))];
        for (index, (call, state)) in self.each(&states).enumerate() {
            match call.method {
                Method::Merged => {
                    let mut accumulator = call.function.accumulator()?;
                    accumulator.merge_batch(state, groups, total)?;
                    merged.extend(accumulator.state(EmitTo::All)?);
                }
                Method::Exact(exact) | Method::Distinct(exact) => {
                    let mut totals = totals_of(&state[0], groups.iter().copied(), total)?;
                    if call.method == Method::Distinct(exact) {
                        add_distinct(index, exact, &mut totals)?;
                    }
                    merged.push(Total::store(&totals)?);
                }
                Method::Extreme { .. } | Method::Recomputed { .. } => {}
            }
        }
        batch_of(self.states.schema(), merged, total)
    }
}
