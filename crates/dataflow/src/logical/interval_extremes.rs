//! `min` and `max` of intervals, by length.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

use super::intervals::nanoseconds;

/// What stands for the aggregate `name` over intervals, if it is `min` or `max`. The state is one
/// interval, as theirs is, so a checkpoint of either restores into it.
pub(super) fn extreme_by_length(name: &str) -> Option<Arc<AggregateUDF>> {
    let signature = Signature::any(1, Volatility::Immutable);
    matches!(name, "min" | "max")
        .then(|| Arc::new(Extreme { longest: name == "max", signature }.into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme {
    longest: bool,
    signature: Signature,
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        if self.longest { "longest_interval" } else { "shortest_interval" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(arg_types[0].clone())
    }

    fn accumulator(&self, _args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Candidates { longest: self.longest, slides: false, counts: BTreeMap::new() }))
    }

    fn create_sliding_accumulator(&self, _args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Candidates { longest: self.longest, slides: true, counts: BTreeMap::new() }))
    }
}

/// The interval itself breaks ties, so that the order of arrival does not.
type Key = (i128, IntervalMonthDayNano);

fn keys(values: &ArrayRef) -> impl Iterator<Item = Key> {
    let intervals = values.as_primitive::<IntervalMonthDayNanoType>().iter().flatten();
    intervals.map(|interval| (nanoseconds(interval), interval))
}

/// The intervals that can still be the result: one, unless rows may leave.
#[derive(Debug)]
struct Candidates {
    longest: bool,
    slides: bool,
    counts: BTreeMap<Key, usize>,
}

impl Accumulator for Candidates {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for key in keys(&values[0]) {
            *self.counts.entry(key).or_default() += 1;
            if !self.slides && self.counts.len() > 1 {
                if self.longest {
                    self.counts.pop_first()
                } else {
                    self.counts.pop_last()
                };
            }
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for key in keys(&values[0]) {
            if let Some(count @ 2..) = self.counts.remove(&key) {
                self.counts.insert(key, count - 1);
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.slides
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut keys = self.counts.keys();
        let best = if self.longest { keys.next_back() } else { keys.next() };
        Ok(ScalarValue::IntervalMonthDayNano(best.map(|(_, interval)| *interval)))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.counts.len() * size_of::<(Key, usize)>()
    }
}
