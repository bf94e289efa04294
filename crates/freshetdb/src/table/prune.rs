//! What a query's filters say about where its rows can be. The filters are still applied to all
//! that is read, so a filter that cannot be used here is only left out.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ident};
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee, collect_columns};
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use freshetdb_store::{ColumnStatistics, Slice, Table};

use crate::Result;
use crate::write::Layout;

/// With more keys than this to look up, a scan is as fast.
const MOST_KEYS: usize = 100_000;

pub(super) struct Pruning {
    /// Over the stored columns.
    predicate: Option<PhysicalExprRef>,
    schema: SchemaRef,
}

impl Pruning {
    pub(super) fn new(state: &dyn Session, layout: &Layout, filters: &[Expr]) -> Self {
        let partition = layout.partition.as_ref().and_then(|(column, computed)| {
            Some((computed.formula.as_ref().ok()?.expr(), layout.stored.field(*column).name()))
        });
        let plan = |filter: &Expr| {
            let filter = filter.clone().transform_down(|expr| {
                Ok(match partition {
                    Some((computed, column)) if expr == *computed => {
                        Transformed::yes(ident(column))
                    }
                    _ => Transformed::no(expr),
                })
            });
            state
                .create_physical_expr(
                    filter.ok()?.data,
                    &DFSchema::try_from(layout.stored.clone()).ok()?,
                )
                .ok()
        };
        Self {
            predicate: conjunction_opt(filters.iter().filter_map(plan)),
            schema: layout.stored.clone(),
        }
    }

    /// The only primary keys that can pass, as one array for each key column.
    pub(super) fn keys(&self, layout: &Layout) -> Result<Option<Vec<ArrayRef>>> {
        let guarantees = self
            .predicate
            .iter()
            .filter(|_| !layout.key.is_empty())
            .flat_map(LiteralGuarantee::analyze);
        let guarantees: Vec<_> =
            guarantees.filter(|found| found.guarantee == Guarantee::In).collect();
        let values = layout.key.iter().map(|&column| {
            let field = layout.stored.field(column);
            let found = guarantees.iter().find(|found| found.column.name == *field.name())?;
            ScalarValue::iter_to_array(found.literals.iter().cloned())
                .ok()
                .filter(|values| values.data_type() == field.data_type())
        });
        let Some(values) = values.collect::<Option<Vec<_>>>().filter(|values| !values.is_empty())
        else {
            return Ok(None);
        };
        let count =
            values.iter().fold(1, |count: usize, values| count.saturating_mul(values.len()));
        let mut period = 1;
        let combine = |values: ArrayRef| {
            let picks = UInt32Array::from_iter_values(
                (0..count).map(|key| (key / period % values.len()) as u32),
            );
            period *= values.len();
            Ok(take(&values, &picks, None)?)
        };
        (count <= MOST_KEYS).then(|| values.into_iter().map(combine).collect()).transpose()
    }

    /// The table's rows, less the row groups whose statistics rule them out.
    pub(super) fn slices(&self, table: &Table) -> Result<Vec<Slice>> {
        let mut slices = table.slices(table.rows())?;
        let Some(predicate) =
            self.predicate.as_ref().filter(|_| !slices.iter().all(Slice::is_in_memory))
        else {
            return Ok(slices);
        };
        let Some(pruner) = PruningPredicateBuilder::new()
            .with_file_schema(self.schema.clone())
            .build(predicate.clone())
        else {
            return Ok(slices);
        };
        let columns = collect_columns(predicate).into_iter();
        let columns = columns.map(|column| {
            Ok((column.name().to_owned(), table.statistics(&slices, column.index())?))
        });
        let known = Known { slices: slices.len(), columns: columns.collect::<Result<_>>()? };
        let mut may_match = pruner.prune(&known).unwrap_or_default().into_iter();
        slices.retain(|_| may_match.next() != Some(false));
        Ok(slices)
    }
}

struct Known {
    slices: usize,
    columns: HashMap<String, ColumnStatistics>,
}

impl PruningStatistics for Known {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.columns.get(&column.name)?.min.clone())
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.columns.get(&column.name)?.max.clone())
    }

    fn num_containers(&self) -> usize {
        self.slices
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.columns.get(&column.name)?.nulls.clone())
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(self.columns.values().next()?.rows.clone())
    }

    fn contained(&self, _column: &Column, _values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
