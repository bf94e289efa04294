//! The operators of a dataflow. They are synchronous, and have no threads, clock or I/O.

pub(crate) mod aggregate;
mod assign;
pub(crate) mod keyed;
mod lookup;
mod punctual;
mod sink;
mod unnest;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;

pub(crate) use aggregate::{Aggregation, PartialAggregate};
pub(crate) use assign::{AssignWindows, Lags, LateRow};
pub(crate) use lookup::{Cache, JoinKind, Lookup, LookupJoin, LookupRows};
pub(crate) use punctual::Punctual;
pub use sink::{RowEncoder, Target};
pub(crate) use unnest::Unnest;

use crate::Chunk;
use crate::arrays::{batch_of, evaluate, evaluate_all};

/// A stateless operator. What it makes of a row does not depend on the rows beside it.
#[derive(Debug)]
pub(crate) enum Transform {
    Filter(PhysicalExprRef),
    Project(Vec<PhysicalExprRef>, SchemaRef),
    Unnest(Unnest),
    Join(LookupJoin),
    AssignWindows(AssignWindows),
    Punctual(Punctual),
}

impl Transform {
    pub(crate) fn apply(
        &self,
        chunk: Chunk,
        caches: &[Cache],
        lags: &Lags,
        late: &mut Vec<LateRow>,
    ) -> Result<Chunk> {
        match self {
            Self::Filter(predicate) => {
                let keep = evaluate(predicate, &chunk.batch)?;
                chunk.filter(as_boolean_array(&keep)?)
            }
            Self::Project(exprs, schema) => {
                let batch = batch_of(schema, evaluate_all(exprs, &chunk.batch)?, chunk.len())?;
                Ok(chunk.with_batch(batch))
            }
            Self::Punctual(punctual) => punctual.apply(chunk, lags, late),
            Self::Unnest(unnest) => unnest.apply(chunk),
            Self::Join(join) => join.apply(chunk, &caches[join.lookup]),
            Self::AssignWindows(assign) => assign.apply(chunk, lags, late),
        }
    }
}

/// Takes `chunk` through filters and projections.
pub(crate) fn apply_all(transforms: &[Transform], chunk: Chunk) -> Result<Chunk> {
    transforms
        .iter()
        .try_fold(chunk, |chunk, transform| transform.apply(chunk, &[], &[], &mut Vec::new()))
}
