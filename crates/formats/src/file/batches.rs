//! Calling the Parquet library for the batches of a file or a message. A failure is given as the
//! cause to report.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use arrow::array::RecordBatch;
use arrow::datatypes::TimeUnit;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::reader::ChunkReader;

use super::int96;

/// Some columns of a Parquet file, in the types in which they are stored.
pub(crate) struct Batches {
    batches: ParquetRecordBatchReader,
    /// The columns that hold INT96 times, read in seconds, and where they are in `batches`.
    int96_seconds: Option<(ParquetRecordBatchReader, Vec<usize>)>,
}

impl Batches {
    /// Reads the top-level columns `roots`, which ascend. `open` gives a handle on the file.
    pub fn try_new<R: ChunkReader + 'static>(
        open: impl Fn() -> Result<R, String>,
        metadata: &ArrowReaderMetadata,
        roots: Vec<usize>,
        batch_rows: usize,
    ) -> Result<Self, String> {
        let (positions, int96_roots): (Vec<_>, Vec<_>) = roots
            .iter()
            .copied()
            .enumerate()
            .filter(|&(_, root)| int96::is_within(metadata, root))
            .unzip();
        let read = |roots: Vec<usize>, int96_unit| {
            let file = open()?;
            guarded(|| {
                let metadata = match int96_unit {
                    Some(unit) => int96::read_in(metadata, unit)?,
                    None => metadata.clone(),
                };
                let projection = ProjectionMask::roots(metadata.parquet_schema(), roots);
                ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
                    .with_projection(projection)
                    .with_batch_size(batch_rows)
                    .build()
            })
        };
        if positions.is_empty() {
            return Ok(Self { batches: read(roots, None)?, int96_seconds: None });
        }
        let int96_seconds = Some((read(int96_roots, Some(TimeUnit::Second))?, positions));
        Ok(Self { batches: read(roots, Some(TimeUnit::Nanosecond))?, int96_seconds })
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>, String> {
        guarded(|| match (self.batches.next().transpose()?, &mut self.int96_seconds) {
            (Some(batch), Some((seconds, positions))) => {
                let seconds = seconds.next().expect("both readers have the same rows")?;
                int96::restore(&batch, &seconds, positions).map(Some)
            }
            (batch, _) => Ok(batch),
        })
    }
}

/// Calls the Parquet library, which panics on some damaged files.
pub(crate) fn guarded<T, E: Display>(call: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match catch_quietly(call) {
        Some(outcome) => outcome.map_err(damaged),
        None => Err(damaged("its contents are inconsistent")),
    }
}

pub(crate) fn damaged(detail: impl Display) -> String {
    format!("it is not a Parquet file, or is damaged ({detail})")
}

/// Catches a panic in `call` without printing it, as it becomes an error.
///
/// The panic hook belongs to the whole process, so every other panic goes to the one that was there.
fn catch_quietly<T>(call: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_CATCHING: Cell<bool> = const { Cell::new(false) });
    static WRAP_HOOK: Once = Once::new();
    WRAP_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CATCHING.get() {
                report(info);
            }
        }));
    });
    let was_catching = IS_CATCHING.replace(cfg!(panic = "unwind"));
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    IS_CATCHING.set(was_catching);
    outcome.ok()
}
