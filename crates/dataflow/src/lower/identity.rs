//! Names an operator's state.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::error::Result;

use super::Lowering;
use super::aggregate::LogicalAggregation;
use crate::OperatorId;
use crate::error::external;
use crate::operators::Aggregation;
use crate::plan::Input;

impl Lowering<'_> {
    /// An operator's id and label, from its windows, its inputs and the names that SQL gave its
    /// columns, none of which the optimizer changes.
    pub(super) fn identify(
        &self,
        logical: &LogicalAggregation,
        earlier: &[Aggregation],
    ) -> Result<(OperatorId, String)> {
        let names: Vec<_> =
            logical.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let (keys, calls) = names.split_at(logical.bounds.len());
        let keys = keys
            .iter()
            .zip(&logical.bounds)
            .filter(|(_, bound)| bound.is_none())
            .map(|(key, _)| *key);
        let label = format!(
            "{}, keys=[{}], aggregates=[{}]",
            logical.windows,
            keys.collect::<Vec<_>>().join(", "),
            calls.join(", ")
        );
        let inputs =
            logical.feeds.iter().filter_map(|feed| feed.branch.origin.input()).map(|input| {
                match input {
                    Input::Source { source, .. } => self.sources[source].topic,
                    Input::Operator(index) => earlier[index].id.0,
                }
            });
        let description: ArrayRef = Arc::new(StringArray::from(vec![format!(
            "{label} from {:?}",
            inputs.collect::<Vec<_>>()
        )]));
        let mut id = freshetdb_store::hash_rows(&[description], 1).map_err(external)?[0];
        // Operators that differ only in their filters are told apart by their order in the text.
        while earlier.iter().any(|operator| operator.id.0 == id) {
            id = id.wrapping_add(1);
        }
        Ok((OperatorId(id), label))
    }
}
