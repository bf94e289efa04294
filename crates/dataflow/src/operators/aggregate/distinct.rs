//! `DISTINCT` for all groups at once, in one hash table of (group, value) pairs.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, UInt32Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{filter, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use crate::arrays::detach;

/// Its state is each group's list of values; `inner` sees them only when it is evaluated. It
/// always emits every group.
pub(super) struct Distinct {
    pairs: Box<dyn GroupValues>,
    groups: usize,
    inner: Box<dyn GroupsAccumulator>,
}

impl Distinct {
    pub(super) fn try_new(argument: &DataType, inner: Box<dyn GroupsAccumulator>) -> Result<Self> {
        let fields = vec![
            Field::new("group", DataType::UInt32, false),
            Field::new("value", argument.clone(), true),
        ];
        Ok(Self {
            pairs: new_group_values(Arc::new(Schema::new(fields)), &GroupOrdering::None)?,
            groups: 0,
            inner,
        })
    }

    fn take_pairs(&mut self) -> Result<(Vec<usize>, ArrayRef)> {
        let pairs = self.pairs.emit(EmitTo::All)?;
        let groups =
            pairs[0].as_primitive::<UInt32Type>().values().iter().map(|&group| group as usize);
        Ok((groups.collect(), Arc::clone(&pairs[1])))
    }
}

impl GroupsAccumulator for Distinct {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        keep: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.groups = total;
        let groups: ArrayRef =
            Arc::new(UInt32Array::from_iter_values(groups.iter().map(|&group| group as u32)));
        let pairs = match keep {
            Some(keep) => [filter(&groups, keep)?, filter(&values[0], keep)?],
            None => [groups, Arc::clone(&values[0])],
        };
        self.pairs.intern(&pairs, &mut Vec::new())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let lists = states[0].as_list::<i32>();
        let repeated = lists
            .offsets()
            .lengths()
            .zip(groups)
            .flat_map(|(length, &group)| std::iter::repeat_n(group, length));
        let repeated: Vec<_> = repeated.collect();
        let values = lists.values().slice(lists.value_offsets()[0] as usize, repeated.len());
        self.update_batch(&[values], &repeated, None, total)
    }

    fn state(&mut self, _all: EmitTo) -> Result<Vec<ArrayRef>> {
        let (groups, values) = self.take_pairs()?;
        let mut lengths = vec![0; self.groups];
        groups.iter().for_each(|&group| lengths[group] += 1);
        let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
        let mut next = offsets.to_vec();
        let mut order = vec![0; groups.len()];
        for (pair, &group) in groups.iter().enumerate() {
            order[next[group] as usize] = pair as u32;
            next[group] += 1;
        }
        let values = detach(take(&values, &UInt32Array::from(order), None)?);
        let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        Ok(vec![Arc::new(ListArray::try_new(item, offsets, values, None)?)])
    }

    fn evaluate(&mut self, all: EmitTo) -> Result<ArrayRef> {
        let (groups, values) = self.take_pairs()?;
        self.inner.update_batch(&[values], &groups, None, self.groups)?;
        self.inner.evaluate(all)
    }

    fn convert_to_state(
        &self,
        _values: &[ArrayRef],
        _filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        internal_err!("window aggregates never skip grouping")
    }

    fn size(&self) -> usize {
        self.pairs.size() + self.inner.size()
    }
}
