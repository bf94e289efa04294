//! Decoding messages that each hold a Parquet file.

mod limits;
mod thrift;
mod views;

use std::sync::Arc;

use arrow::array::{Array, BinaryArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};

use self::limits::{Allowance, check_footer};
use self::views::{as_view, without_views};
use crate::conform::{conform_from, match_columns};
use crate::file::{Batches, guarded, with_leaf_types};
use crate::value::Conventions;
use crate::{DecodedMessages, Result, RowError};

/// How many rows are read between two looks at the memory that they take.
const BATCH_ROWS: usize = 16_384;

#[derive(Debug)]
pub(super) struct ParquetMessages {
    declared: SchemaRef,
    projection: Vec<usize>,
    schema: SchemaRef,
    conventions: Conventions,
}

impl ParquetMessages {
    pub fn try_new(
        declared: &SchemaRef,
        projection: &[usize],
        conventions: Conventions,
    ) -> Result<Self> {
        let schema = Arc::new(declared.project(projection)?);
        Ok(Self {
            declared: Arc::clone(declared),
            projection: projection.to_vec(),
            schema,
            conventions,
        })
    }

    pub fn decode(&self, messages: &BinaryArray) -> Result<DecodedMessages> {
        let (mut batches, mut origins, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..messages.len() {
            // The library's own failures are described where it is called; this is for its panics.
            match guarded(|| Ok::<_, String>(self.read(messages.value(index)))).flatten() {
                Ok(read) => {
                    let rows: usize = read.iter().map(RecordBatch::num_rows).sum();
                    origins.resize(origins.len() + rows, index as u32);
                    batches.extend(read);
                }
                Err(cause) => errors.push(RowError { index, cause }),
            }
        }
        let batch = concat_batches(&self.schema, &batches)?;
        Ok(DecodedMessages { batch, messages: origins.into(), errors })
    }

    fn read(&self, message: &[u8]) -> Result<Vec<RecordBatch>, String> {
        check_footer(message)?;
        let file = Bytes::copy_from_slice(message);
        let metadata = guarded(|| {
            with_leaf_types(&ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?, as_view)
        })?;
        let sources = match_columns(
            metadata.schema().fields(),
            self.declared.fields(),
            self.conventions.strict,
        )
        .map_err(|error| error.to_string())?;
        let sources = self.projection.iter().map(|&column| sources[column]);
        let mut roots: Vec<_> = sources.clone().flatten().collect();
        roots.sort_unstable();
        let sources: Vec<_> = sources.map(|root| roots.binary_search(&root?).ok()).collect();
        Allowance::of(message).spend_on_pages(message, metadata.metadata(), &roots)?;

        let mut batches = Batches::try_new(|| Ok(file.clone()), &metadata, roots, BATCH_ROWS)?;
        let (mut allowance, mut read, mut rows) = (Allowance::of(message), Vec::new(), 0);
        while let Some(batch) = batches.next_batch()? {
            allowance.spend_on_rows(&batch, sources.len())?;
            let fitted = without_views(&batch)
                .and_then(|batch| conform_from(&batch, &self.schema, &sources, self.conventions))
                .map_err(|error| error.to_string())?;
            if let Some(RowError { index, cause }) = fitted.errors.first() {
                return Err(format!("row {}: {cause}", rows + index + 1));
            }
            rows += batch.num_rows();
            read.push(fitted.batch);
        }
        Ok(read)
    }
}
