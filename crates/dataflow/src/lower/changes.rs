//! Whether rows may be retracted, and which columns tell them apart.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::branch::{Branch, Origin, Stage, column_index, show};
use super::time::peel;
use super::{LogicalOperator, Lowering};
use crate::logical::{is_clock, is_reproducible};
use crate::operators::JoinKind;
use crate::operators::aggregate::Bound;

pub(super) const CLOCK_USES: &str = "The clock is followed only where a whole term of WHERE compares a value with it, \
     as in t > now() - INTERVAL '1' HOUR or t >= current_date, with no OR and no months";

/// Keys multiply through joins and repeated columns, and only this many are followed.
const MOST_KEYS: usize = 64;

/// Every key that takes one of the `choices` for each of its columns.
pub(super) fn combinations(choices: impl IntoIterator<Item = Vec<Vec<usize>>>) -> Vec<Vec<usize>> {
    choices.into_iter().fold(vec![Vec::new()], |keys, choices| {
        let longer =
            keys.iter().flat_map(|key| choices.iter().map(|choice| [&key[..], choice].concat()));
        longer.take(MOST_KEYS).collect()
    })
}

/// The column of which `expr` has a different value for each.
pub(super) fn column_behind(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match peel(expr.clone(), schema, &mut 0) {
        Expr::Cast(cast) => {
            let (from, to) = (cast.expr.get_type(schema).ok()?, cast.field.data_type());
            let is_faithful = from == *to
                || from.is_integer() && (to.is_integer() || to.is_decimal() || to.is_string())
                || from.is_string() && to.is_string();
            column_behind(&cast.expr, schema).filter(|_| is_faithful)
        }
        other => column_index(&other, schema),
    }
}

impl Lowering<'_> {
    /// The clause that makes some of these rows change, if one does.
    pub(super) fn cause_of_change<'b>(
        &self,
        branches: impl IntoIterator<Item = &'b Branch>,
    ) -> Option<&str> {
        branches.into_iter().find_map(|branch| match branch.origin {
            Origin::Followed(index) => Some(self.followed[index].cause.as_str()),
            Origin::Operator(index) => self.operators[index].keyed()?.cause.as_deref(),
            Origin::Source { .. } | Origin::Table => None,
        })
    }

    /// Sets of columns in which no two of the rows are alike.
    pub(super) fn unique(&self, branches: &[Branch]) -> Vec<Vec<usize>> {
        let [branch] = branches else { return Vec::new() };
        let mut keys = match branch.origin {
            Origin::Followed(index) => self.followed[index].unique.clone(),
            Origin::Operator(index) => match &self.operators[index] {
                LogicalOperator::Keyed(keyed) => keyed.unique.clone(),
                LogicalOperator::Window(window) => {
                    let columns = |is_bound| {
                        (0..window.bounds.len())
                            .filter(move |&at| window.bounds[at].is_some() == is_bound)
                    };
                    let names = columns(true)
                        .filter(|&at| window.bounds[at].is_some_and(Bound::tells_windows_apart));
                    names.map(|bound| columns(false).chain([bound]).collect()).collect()
                }
            },
            Origin::Source { .. } | Origin::Table => Vec::new(),
        };
        for (stage, input) in branch.stages.iter().zip(&branch.schemas) {
            match stage {
                Stage::Filter(_) | Stage::Punctual { .. } => {}
                Stage::Lookup(lookup)
                    if !matches!(lookup.kind, JoinKind::Inner | JoinKind::Left) => {}
                Stage::Lookup(_) | Stage::Unnest { .. } => keys.clear(),
                Stage::Window { windows, .. } if windows.overlap() == 1 => {}
                Stage::Window { .. } => {
                    keys.iter_mut().for_each(|key| key.push(input.fields().len()))
                }
                Stage::Project(_) if keys.is_empty() => {}
                Stage::Project(exprs) => {
                    let behind: Vec<_> =
                        exprs.iter().map(|expr| column_behind(expr, input)).collect();
                    let copies = |&column: &usize| {
                        (0..exprs.len())
                            .filter(|&at| behind[at] == Some(column))
                            .map(|at| vec![at])
                            .collect()
                    };
                    keys =
                        keys.iter().flat_map(|key| combinations(key.iter().map(copies))).collect();
                    keys.truncate(MOST_KEYS);
                }
            }
        }
        keys
    }

    /// Recovery rebuilds state by running steps again, so all that feeds state must repeat.
    pub(super) fn check_reproducible(&self, branch: &Branch, exprs: &[Expr]) -> Result<()> {
        match first_node(branch.stages.iter().flat_map(Stage::exprs).chain(exprs), |node| {
            !is_reproducible(node)
        })? {
            Some(call) => plan_err!(
                "{call} may give another value when recovery computes it again, so it cannot feed a window or \
                 other state; compute it in a query of its own, and read that query's output"
            ),
            None => Ok(()),
        }
    }

    /// A retraction must come out as its row did, in all but the last `free` stages.
    pub(super) fn check_retractable(&self, branch: &Branch, free: usize) -> Result<()> {
        let Some(cause) = self.cause_of_change([branch]) else { return Ok(()) };
        let stages = &branch.stages[..branch.stages.len() - free];
        match first_node(stages.iter().flat_map(Stage::exprs), is_clock)? {
            Some(_) => plan_err!(
                "now() would have another value when a row is retracted, and {cause} makes these rows change. {CLOCK_USES}"
            ),
            None => Ok(()),
        }
    }
}

/// The first node of `exprs` that passes `test`, as messages show it.
fn first_node<'e>(
    exprs: impl Iterator<Item = &'e Expr>,
    test: impl Fn(&Expr) -> bool,
) -> Result<Option<String>> {
    let mut found = None;
    for expr in exprs {
        expr.exists(|node| {
            found = found.take().or_else(|| test(node).then(|| show(node)));
            Ok(found.is_some())
        })?;
    }
    Ok(found)
}
