//! Names an operator's state.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::Lowering;
use super::aggregate::{Feed, LogicalAggregation};
use super::branch::{Branch, Stage, column, show};
use super::keyed::LogicalKeyed;
use crate::OperatorId;
use crate::error::external;
use crate::operators::aggregate::Identity;
use crate::plan::{Input, Operator};

impl Lowering<'_> {
    /// An operator's id and label, from its windows, its inputs and the names that SQL gave its
    /// columns, none of which the optimizer changes.
    pub(super) fn identify(
        &self,
        logical: &LogicalAggregation,
        earlier: &[Operator],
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
        let id = self.id(&label, logical.feeds.iter().map(|feed| &feed.branch), earlier)?;
        let (mut meaning, mut filters) = (logical.windows.to_string(), String::new());
        let mut call_meanings = vec![String::new(); calls.len()];
        for Feed { branch, keys, calls, .. } in &logical.feeds {
            meaning += &match branch.origin.input() {
                Some(Input::Source { source, .. }) => {
                    format!(" from {}", self.sources[source].topic)
                }
                Some(Input::Operator(index)) if let Operator::Window(window) = &earlier[index] => {
                    let mut calls = window.calls.clone();
                    calls.sort();
                    format!(" from ({} {calls:?})", window.meaning)
                }
                _ => self.origin_meaning(branch, earlier),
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
                    Stage::Project(_) | Stage::Punctual { .. } => {}
                }
            }
            for key in keys {
                meaning += &origin_of(branch, branch.stages.len(), key)?;
            }
            for (meaning, call) in call_meanings.iter_mut().zip(calls) {
                *meaning += &origin_of(branch, branch.stages.len(), call)?;
            }
        }
        Ok(Identity { id, label, meaning, calls: call_meanings, filters })
    }

    /// A hash of `name` and of the inputs. Operators that differ in nothing else are told apart by
    /// their order in the text.
    fn id<'b>(
        &self,
        name: &str,
        feeds: impl Iterator<Item = &'b Branch>,
        earlier: &[Operator],
    ) -> Result<OperatorId> {
        let inputs = feeds.filter_map(|branch| branch.origin.input()).map(|input| match input {
            Input::Source { source, .. } => self.sources[source].topic,
            Input::Operator(index) => earlier[index].id().0,
            Input::Table(index) => self.followed[index].table,
        });
        let mut id = hash(format!("{name} from {:?}", inputs.collect::<Vec<_>>()))?;
        while earlier.iter().any(|operator| operator.id().0 == id) {
            id = id.wrapping_add(1);
        }
        Ok(OperatorId(id))
    }

    /// A keyed operator's id, from its kind and its inputs, and its meaning.
    pub(super) fn identify_keyed(
        &self,
        logical: &LogicalKeyed,
        earlier: &[Operator],
    ) -> Result<(OperatorId, u64)> {
        let feeds = || logical.ports.iter().flat_map(|port| &port.0).map(|(branch, _)| branch);
        let kind = logical.label.split(':').next().unwrap_or_default();
        let paths: Vec<_> = feeds().map(|branch| self.meaning(branch, earlier)).collect();
        let meaning =
            hash(format!("{} {} {:?} {paths:?}", logical.label, logical.detail, logical.traits))?;
        Ok((self.id(kind, feeds(), earlier)?, meaning))
    }

    /// A hash of every path that carries retractions, or 0 if there is none.
    pub(super) fn changing_paths(&self, operators: &[Operator]) -> Result<u64> {
        let feeds =
            self.operators.iter().flat_map(|operator| operator.feeds()).map(|(branch, _)| branch);
        let ends = self.sinks.iter().flat_map(|sink| &sink.branches).map(|(branch, _)| branch);
        let is_published = |branch: &Branch| {
            matches!(branch.origin.input(), Some(Input::Operator(index))
   if self.cause_of_change(self.operators[index].feeds().into_iter().map(|(branch, _)| branch)).is_some())
        };
        let changing = feeds
            .chain(ends)
            .filter(|branch| self.cause_of_change([*branch]).is_some() || is_published(branch));
        let mut paths: Vec<_> = changing.map(|branch| self.meaning(branch, operators)).collect();
        paths.sort();
        if paths.is_empty() { Ok(0) } else { hash(paths.concat()) }
    }

    /// All that decides the rows of a branch.
    fn meaning(&self, branch: &Branch, earlier: &[Operator]) -> String {
        let stage = |stage: &Stage| {
            let own = match stage {
                Stage::Window { windows, .. } => windows.to_string(),
                Stage::Lookup(lookup) => lookup.label(),
                Stage::Unnest { .. } => format!("{stage:?}"),
                Stage::Filter(_) | Stage::Project(_) | Stage::Punctual { .. } => String::new(),
            };
            format!("; {own} {}", super::keyed::listed(&stage.exprs()))
        };
        self.origin_meaning(branch, earlier) + &branch.stages.iter().map(stage).collect::<String>()
    }

    fn origin_meaning(&self, branch: &Branch, earlier: &[Operator]) -> String {
        match branch.origin.input() {
            Some(Input::Source { source, .. }) => format!(" from {}", self.sources[source].topic),
            Some(Input::Table(index)) => format!(" from {}", self.followed[index].table),
            Some(Input::Operator(index)) => match &earlier[index] {
                Operator::Window(window) => {
                    format!(" from {} {:?} {}", window.meaning, window.calls, window.filters)
                }
                Operator::Keyed(keyed) => format!(" from {}", keyed.meaning),
            },
            None => String::new(),
        }
    }
}

fn hash(text: String) -> Result<u64> {
    let text: ArrayRef = Arc::new(StringArray::from(vec![text]));
    Ok(freshetdb_store::hash_rows(&[text], 1).map_err(external)?[0])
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
