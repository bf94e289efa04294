//! `VALUES` as an input of a stream.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;

use super::{Emitter, Encoded, Layout, Ledger, Logic, Turn};
use crate::Chunk;
use crate::error::Result;

/// Emits its rows in the query's first step.
#[derive(Debug)]
pub(crate) struct Constant(pub RecordBatch);

impl Logic for Constant {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        Vec::new()
    }

    fn prepare(&self, _: usize, _: &Chunk) -> datafusion::error::Result<Vec<(usize, Encoded)>> {
        Ok(Vec::new())
    }

    fn advance(&self, _: &mut [Ledger], _: &mut Turn, out: &mut Emitter) -> Result<()> {
        out.emit(self.0.columns().to_vec(), vec![1; self.0.num_rows()])
    }
}
