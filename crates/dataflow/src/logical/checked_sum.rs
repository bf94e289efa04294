//! A `sum` that fails when its result does not fit.
//!
//! It adds in a wider type and checks once, at the end, so whether it fails does not depend on the
//! order or the batching of the rows.

use std::collections::HashMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, BooleanArray, PrimitiveArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, DecimalType, Field, FieldRef,
    Int64Type, UInt64Type, i256,
};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};

/// The checked `sum` for values of this type, if they need one.
pub(super) fn checked_sum(input: &DataType) -> Option<AggregateUDF> {
    let sum = CheckedSum { builtin: sum_udaf() };
    matches!(input, DataType::Int64 | DataType::UInt64 | DataType::Decimal128(..))
        .then(|| sum.into())
}

/// A type with a wider one in which no realistic number of its values can overflow.
trait Summand: ArrowPrimitiveType<Native: Hash + Eq> + Debug + Send + Sync {
    type Wide: ArrowPrimitiveType<Native: Display>;
    fn widen(value: Self::Native) -> Wide<Self>;
    fn narrow(sum: Wide<Self>, result: &DataType) -> Option<Self::Native>;
}

type Wide<T> = <<T as Summand>::Wide as ArrowPrimitiveType>::Native;

macro_rules! integer_summand {
    ($($arrow:ty),*) => {$(
        impl Summand for $arrow {
            type Wide = Decimal128Type;
            fn widen(value: Self::Native) -> i128 {
                value.into()
            }
            fn narrow(sum: i128, _result: &DataType) -> Option<Self::Native> {
                sum.try_into().ok()
            }
        }
    )*};
}
integer_summand!(Int64Type, UInt64Type);

impl Summand for Decimal128Type {
    type Wide = Decimal256Type;
    fn widen(value: i128) -> i256 {
        i256::from_i128(value)
    }
    fn narrow(sum: i256, result: &DataType) -> Option<i128> {
        let DataType::Decimal128(precision, _) = result else {
            return None;
        };
        sum.to_i128().filter(|&sum| Self::is_valid_decimal_precision(sum, *precision))
    }
}

fn narrow<T: Summand>(sum: Wide<T>, result: &DataType) -> Result<T::Native> {
    T::narrow(sum, result)
        .ok_or_else(|| exec_datafusion_err!("overflow: a sum of {sum} does not fit in {result}"))
}

/// Evaluates `$body` with `$summand` bound to the Arrow type of `$result`.
macro_rules! with_summand {
    ($result:expr, $summand:ident => $body:expr) => {
        match $result {
            DataType::Int64 => {
                type $summand = Int64Type;
                $body
            }
            DataType::UInt64 => {
                type $summand = UInt64Type;
                $body
            }
            _ => {
                type $summand = Decimal128Type;
                $body
            }
        }
    };
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedSum {
    builtin: Arc<AggregateUDF>,
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.builtin.name()
    }

    fn signature(&self) -> &Signature {
        self.builtin.signature()
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        self.builtin.return_type(arg_types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let state = match args.is_distinct {
            true => DataType::new_list(args.return_type().clone(), true),
            false => with_summand!(args.return_type(), T => <T as Summand>::Wide::DATA_TYPE),
        };
        Ok(vec![Arc::new(Field::new(format!("{}[sum]", args.name), state, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let result = args.return_type().clone();
        let distinct = args.is_distinct;
        Ok(with_summand!(args.return_type(), T => Box::new(Sum::<T> {
            sum: Default::default(),
            count: 0,
            copies: distinct.then(HashMap::new),
            result,
        })))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let result = args.return_type().clone();
        Ok(with_summand!(args.return_type(), T => Box::new(Sums::<T>::new(result))))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

/// One sum, which can also retract for sliding frames.
#[derive(Debug)]
struct Sum<T: Summand> {
    sum: Wide<T>,
    count: usize,
    /// Under `DISTINCT`, how often each value is present.
    copies: Option<HashMap<T::Native, usize>>,
    result: DataType,
}

impl<T: Summand> Accumulator for Sum<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<T>().iter().flatten() {
            let repeated = self.copies.as_mut().is_some_and(|copies| {
                *copies.entry(value).and_modify(|n| *n += 1).or_insert(1) > 1
            });
            if !repeated {
                self.sum = self.sum.add_wrapping(T::widen(value));
                self.count += 1;
            }
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<T>().iter().flatten() {
            let remains = self.copies.as_mut().is_some_and(|copies| {
                *copies.entry(value).and_modify(|n| *n -= 1).or_default() > 0
            });
            if !remains {
                self.sum = self.sum.sub_wrapping(T::widen(value));
                self.count -= 1;
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        if self.copies.is_some() {
            return states[0]
                .as_list::<i32>()
                .iter()
                .flatten()
                .try_for_each(|values| self.update_batch(&[values]));
        }
        for sum in states[0].as_primitive::<T::Wide>().iter().flatten() {
            self.sum = self.sum.add_wrapping(sum);
            self.count += 1;
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![match &self.copies {
            Some(copies) => {
                let values = PrimitiveArray::<T>::from_iter_values(copies.keys().copied());
                SingleRowListArrayBuilder::new(Arc::new(values.with_data_type(self.result.clone())))
                    .build_list_scalar()
            }
            None => ScalarValue::new_primitive::<T::Wide>(
                (self.count > 0).then_some(self.sum),
                &T::Wide::DATA_TYPE,
            )?,
        }])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let sum = (self.count > 0).then(|| narrow::<T>(self.sum, &self.result)).transpose()?;
        ScalarValue::new_primitive::<T>(sum, &self.result)
    }

    fn size(&self) -> usize {
        size_of_val(self)
            + self
                .copies
                .as_ref()
                .map_or(0, |copies| copies.capacity() * size_of::<(T::Native, usize)>())
    }
}

/// A sum for each group.
struct Sums<T: Summand> {
    sums: Vec<Wide<T>>,
    seen: Vec<bool>,
    result: DataType,
    summand: PhantomData<T>,
}

impl<T: Summand> Sums<T> {
    fn new(result: DataType) -> Self {
        Self { sums: Vec::new(), seen: Vec::new(), result, summand: PhantomData }
    }

    fn add(
        &mut self,
        values: impl Iterator<Item = Wide<T>>,
        valid: Option<&NullBuffer>,
        groups: &[usize],
        total: usize,
    ) {
        self.sums.resize(total, Default::default());
        self.seen.resize(total, false);
        let (sums, seen) = (&mut self.sums[..total], &mut self.seen[..total]);
        let add = |(value, &group): (Wide<T>, &usize)| {
            sums[group] = sums[group].add_wrapping(value);
            seen[group] = true;
        };
        let rows = values.zip(groups);
        match valid.filter(|valid| valid.null_count() > 0) {
            None => rows.for_each(add),
            Some(valid) => {
                rows.zip(valid).filter_map(|(row, valid)| valid.then_some(row)).for_each(add)
            }
        }
    }

    fn take(&mut self, emit_to: EmitTo) -> PrimitiveArray<T::Wide> {
        let seen = NullBuffer::from(emit_to.take_needed(&mut self.seen));
        PrimitiveArray::new(
            emit_to.take_needed(&mut self.sums).into(),
            Some(seen).filter(|seen| seen.null_count() > 0),
        )
    }
}

/// The rows that are not NULL and that the filter keeps.
fn counted(values: &dyn Array, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let kept = filter.and_then(|filter| {
        NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls())
    });
    NullBuffer::union(values.nulls(), kept.as_ref())
}

impl<T: Summand> GroupsAccumulator for Sums<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        let values = values[0].as_primitive::<T>();
        self.add(
            values.values().iter().map(|&value| T::widen(value)),
            counted(values, filter).as_ref(),
            groups,
            total,
        );
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let sums = states[0].as_primitive::<T::Wide>();
        self.add(sums.values().iter().copied(), sums.nulls(), groups, total);
        Ok(())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.take(emit_to))])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let sums = self.take(emit_to).try_unary::<_, T, _>(|sum| narrow::<T>(sum, &self.result))?;
        Ok(Arc::new(sums.with_data_type(self.result.clone())))
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let values = values[0].as_primitive::<T>();
        let sums = values.values().iter().map(|&value| T::widen(value)).collect();
        Ok(vec![Arc::new(PrimitiveArray::<T::Wide>::new(sums, counted(values, filter)))])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<Wide<T>>() + self.seen.capacity()
    }
}
