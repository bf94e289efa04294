//! `count`, `sum` and `avg` that can take a value back.
//!
//! Totals are exact, so a value that is retracted leaves no trace: not in the last bits of a float,
//! and not as a NaN or an infinity.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Decimal256Array, Float64Array, Int64Array,
};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type, i256,
};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use crate::error::external;

/// The bits between the places of one term of a float's total and the next.
const FLOAT_STEP: i32 = 32;
/// The terms that count NaNs and infinities.
const SPECIALS: [(u8, f64); 3] = [(253, f64::NAN), (254, f64::INFINITY), (255, f64::NEG_INFINITY)];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Total {
    count: i64,
    /// By place, and none is zero. An integer has its low 64 bits at 0 and the rest at 1.
    terms: Vec<(u8, i128)>,
}

impl Total {
    fn add_term(&mut self, place: u8, amount: i128) {
        match self.terms.binary_search_by_key(&place, |term| term.0) {
            _ if amount == 0 => {}
            Ok(at) if self.terms[at].1 == -amount => drop(self.terms.remove(at)),
            Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(amount),
            Err(at) => self.terms.insert(at, (place, amount)),
        }
    }

    fn add_integer(&mut self, value: i128, weight: i64) {
        let low = i128::from(value as i64);
        self.add_term(0, low * i128::from(weight));
        self.add_term(1, ((value - low) >> 64) * i128::from(weight));
    }

    fn add_float(&mut self, value: f64, weight: i64) {
        let is_it =
            |(_, special): &&(u8, f64)| *special == value || special.is_nan() && value.is_nan();
        if let Some((place, _)) = SPECIALS.iter().find(is_it) {
            return self.add_term(*place, weight.into());
        }
        let (bits, fraction) = (value.to_bits(), (1 << 52) - 1);
        let exponent = (bits >> 52 & 0x7ff) as i32;
        let digits = i128::from(bits & fraction | u64::from(exponent > 0) << 52);
        let shift = (exponent - 1).max(0);
        let amount = (if value < 0.0 { -digits } else { digits }) << (shift % FLOAT_STEP);
        self.add_term((shift / FLOAT_STEP) as u8, amount.wrapping_mul(weight.into()));
    }

    pub(super) fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let other: Self = postcard::from_bytes(stored).map_err(external)?;
        self.count += other.count;
        other.terms.into_iter().for_each(|(place, amount)| self.add_term(place, amount));
        Ok(())
    }

    fn integer(&self) -> i256 {
        let term = |&(place, amount): &(u8, i128)| i256::from_i128(amount) << (64 * place);
        self.terms.iter().map(term).fold(i256::ZERO, i256::wrapping_add)
    }

    fn float(&self) -> f64 {
        let term = |&(place, amount): &(u8, i128)| {
            // In halves, as the least powers of two are not normal numbers.
            let half = 2_f64.powi((i32::from(place) * FLOAT_STEP - 1074) / 2);
            let special = SPECIALS.iter().find(|(at, _)| *at == place);
            special.map_or(amount as f64 * half * half, |(_, value)| *value)
        };
        self.terms.iter().rev().map(term).fold(0.0, |sum, term| sum + term)
    }

    pub(super) fn store(totals: &[Self]) -> Result<ArrayRef> {
        let stored = totals.iter().map(|total| postcard::to_stdvec(total).map(Some));
        Ok(Arc::new(stored.collect::<Result<BinaryArray, _>>().map_err(external)?))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exact {
    Count,
    Sum,
    Average,
}

impl Exact {
    /// The exact form of the built-in function `name` of one argument, if it has one.
    pub(crate) fn of(name: &str, argument: &DataType) -> Option<Self> {
        use DataType::{Decimal128, Float64, Int64, UInt64};
        match (name, argument) {
            ("count", _) => Some(Self::Count),
            ("sum", Int64 | UInt64 | Float64 | Decimal128(..)) => Some(Self::Sum),
            ("avg", Float64 | Decimal128(..)) => Some(Self::Average),
            _ => None,
        }
    }

    /// Adds each of `rows`: an index into `values`, a group and a weight.
    pub(super) fn add(
        self,
        totals: &mut [Total],
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, usize, i64)>,
    ) {
        let nulls = values.logical_nulls();
        let rows = rows.filter(|(row, ..)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
        let each = |add: &dyn Fn(&mut Total, usize, i64)| {
            for (row, group, weight) in rows {
                totals[group].count += weight;
                add(&mut totals[group], row, weight);
            }
        };
        if self == Self::Count {
            each(&|_, _, _| {});
        } else if let Some(values) = values.as_primitive_opt::<Float64Type>() {
            each(&|total, row, weight| total.add_float(values.value(row), weight));
        } else if let Some(values) = values.as_primitive_opt::<Int64Type>() {
            each(&|total, row, weight| total.add_integer(values.value(row).into(), weight));
        } else if let Some(values) = values.as_primitive_opt::<UInt64Type>() {
            each(&|total, row, weight| total.add_integer(values.value(row).into(), weight));
        } else {
            let values = values.as_primitive::<Decimal128Type>();
            each(&|total, row, weight| total.add_integer(values.value(row), weight));
        }
    }

    /// `totals` as the state of the function's own accumulator, whose last column has this type.
    pub(super) fn states(self, totals: &[Total], sum_type: &DataType) -> Result<Vec<ArrayRef>> {
        let filled = || totals.iter().map(|total| (total.count > 0).then_some(total));
        if self == Self::Count {
            let counts = totals.iter().map(|total| total.count.max(0));
            return Ok(vec![Arc::new(Int64Array::from_iter_values(counts))]);
        }
        let sums: ArrayRef = match sum_type {
            DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => {
                let sums: Decimal256Array =
                    filled().map(|total| total.map(Total::integer)).collect();
                Arc::new(sums.with_precision_and_scale(76, *scale)?)
            }
            _ => Arc::new(filled().map(|total| total.map(Total::float)).collect::<Float64Array>()),
        };
        let counts = (self == Self::Average).then(|| -> ArrayRef {
            Arc::new(filled().map(|total| Some(total?.count)).collect::<Int64Array>())
        });
        Ok(counts.into_iter().chain([sums]).collect())
    }
}
