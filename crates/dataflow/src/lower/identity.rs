//! Names an operator's state.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::Lowering;
use super::aggregate::{Feed, LogicalAggregation};
use super::branch::{Branch, Stage, column, show};
use crate::OperatorId;
use crate::error::external;
use crate::operators::Aggregation;
use crate::operators::aggregate::Identity;
use crate::plan::Input;

impl Lowering<'_> {
    /// An operator's id and label, from its windows, its inputs and the names that SQL gave its
    /// columns, none of which the optimizer changes.
    pub(super) fn identify(
        &self,
        logical: &LogicalAggregation,
        earlier: &[Aggregation],
    ) -> Result<Identity> {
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
        let (mut meaning, mut filters) = (logical.windows.to_string(), String::new());
        let mut call_meanings = vec![String::new(); calls.len()];
        for Feed { branch, keys, calls, .. } in &logical.feeds {
            meaning += &match branch.origin.input() {
                Some(Input::Source { source, .. }) => {
                    format!(" from {}", self.sources[source].topic)
                }
                Some(Input::Operator(index)) => {
                    let mut calls = earlier[index].calls.clone();
                    calls.sort();
                    format!(" from ({} {calls:?})", earlier[index].meaning)
                }
                None => String::new(),
            };
            for (index, stage) in branch.stages.iter().enumerate() {
                match stage {
                    Stage::Filter(predicate) => filters += &origin_of(branch, index, predicate)?,
                    Stage::Window { time, windows, .. } => {
                        meaning += &format!(" {windows} of {}", origin_of(branch, index, time)?)
                    }
                    Stage::Unnest { lists, structs, .. } => {
                        for &list in lists.iter().map(|(list, _)| list).chain(structs) {
                            meaning +=
                                &origin_of(branch, index, &column(&branch.schemas[index], list))?;
                        }
                    }
                    Stage::Lookup(lookup) => {
                        // A join that adds no column is a filter.
                        let width = |stage: usize| branch.schemas[stage].fields().len();
                        let part = if width(index + 1) == width(index) {
                            &mut filters
                        } else {
                            &mut meaning
                        };
                        *part += &lookup.label();
                        lookup
                            .side
                            .stages
                            .iter()
                            .flat_map(Stage::exprs)
                            .for_each(|expr| *part += &show(expr));
                    }
                    Stage::Project(_) => {}
                }
            }
            for key in keys {
                meaning += &origin_of(branch, branch.stages.len(), key)?;
            }
            for (meaning, call) in call_meanings.iter_mut().zip(calls) {
                *meaning += &origin_of(branch, branch.stages.len(), call)?;
            }
        }
        Ok(Identity { id: OperatorId(id), label, meaning, calls: call_meanings, filters })
    }
}

/// An expression over the input of the stage at `stage`, as far back as it can be traced.
fn origin_of(branch: &Branch, stage: usize, expr: &Expr) -> Result<String> {
    let mut expr = expr.clone();
    for earlier in (0..stage).rev() {
        match branch.before(earlier, expr.clone())? {
            Some(traced) => expr = traced,
            None => break,
        }
    }
    Ok(format!("; {}", show(&expr)))
}
