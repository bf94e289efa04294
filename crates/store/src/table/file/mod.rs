//! Table files: Parquet, with an envelope of our own just before Parquet's footer.
//!
//! ```text
//! row groups | page index | envelope: row numbers, checksums | Parquet footer
//! ```
//!
//! Parquet readers find their footer from the end and all else from the start, so they never see
//! the envelope.

mod builder;
mod intervals;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use object_store::path::Path;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, RowSelection, RowSelectionPolicy};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataPushDecoder};
use serde::{Deserialize, Serialize};

pub(super) use self::builder::can_hold;
pub(crate) use self::builder::{FILE_BYTES, FILE_ROWS, FileBuilder};
pub(super) use self::intervals::from_stored;
use super::RowSet;
use crate::envelope::{self, Kind};
use crate::segment::{SegmentId, Segments};
use crate::spec::BLOCK_ROWS;
use crate::{Error, Result};

/// All that comes before the envelope has a checksum for each this many bytes.
const CHECKED_BYTES: u64 = 16 << 10;

/// What the catalog keeps of a file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FileRef {
    pub id: SegmentId,
    /// From the envelope to the end.
    pub trailer: Range<u64>,
    /// Its row numbers, less the base, lie here.
    pub span: Range<u64>,
    pub rows: u64,
    /// The size of the values in memory.
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredFooter {
    id: SegmentId,
    /// For each row group, the numbers of its rows less the base. They ascend within the group.
    groups: Vec<RowSet>,
    checksums: Vec<u32>,
    parquet_footer_checksum: u32,
}

/// A footer ready for reads.
pub(crate) struct FileFooter {
    pub groups: Vec<RowSet>,
    pub parquet: ArrowReaderMetadata,
    checksums: Vec<u32>,
}

/// A file that a table names. It is deleted once no table and no snapshot has it.
pub(crate) struct TableFile {
    pub stored: FileRef,
    pub base: u64,
    segments: Arc<Segments>,
}

/// Lets tables that share a file share its handle, as they are loaded.
#[derive(Default)]
pub(crate) struct OpenFiles(HashMap<SegmentId, Arc<TableFile>>);

impl OpenFiles {
    pub fn open(&mut self, stored: FileRef, base: u64, segments: &Arc<Segments>) -> Arc<TableFile> {
        let (id, segments) = (stored.id, segments.clone());
        self.0.entry(id).or_insert_with(|| Arc::new(TableFile { stored, base, segments })).clone()
    }
}

impl Drop for TableFile {
    /// The catalog outlives the store's access to objects, so closing deletes nothing.
    fn drop(&mut self) {
        self.segments.discard(self.path());
    }
}

impl TableFile {
    fn path(&self) -> Path {
        self.stored.id.table_path()
    }

    fn damaged(&self, reason: impl std::fmt::Display) -> Error {
        Error::damaged(self.path(), reason)
    }

    pub fn footer(&self) -> Result<Arc<FileFooter>> {
        if let Some(footer) = self.segments.file_footers.lock().get(self.stored.id) {
            return Ok(footer);
        }
        let (path, range) = (self.path(), &self.stored.trailer);
        let trailer =
            self.segments.objects.get_ranges(&path, std::slice::from_ref(range))?.remove(0);
        let own = envelope::open(Kind::TableFile, &path, &trailer)?;
        let stored: StoredFooter =
            postcard::from_bytes(&own).map_err(|cause| self.damaged(cause))?;
        let theirs = trailer.slice(envelope::HEADER_BYTES + own.len()..);
        if stored.id != self.stored.id {
            return Err(self.damaged("it is another file"));
        }
        if crc32fast::hash(&theirs) != stored.parquet_footer_checksum {
            return Err(self.damaged("its Parquet footer fails its checksum"));
        }

        let mut decoder = ParquetMetaDataPushDecoder::try_new(range.end)?
            .with_column_index_policy(PageIndexPolicy::Skip)
            .with_offset_index_policy(PageIndexPolicy::Required);
        decoder.push_range(range.end - theirs.len() as u64..range.end, theirs)?;
        let metadata = loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => {
                    let data = self.fetch(&stored.checksums, &ranges)?;
                    decoder.push_ranges(ranges, data)?;
                }
                DecodeResult::Data(metadata) => break metadata,
                DecodeResult::Finished => return Err(self.damaged("it has no metadata")),
            }
        };
        let memory = (metadata.memory_size() + 2 * own.len()) as u64;
        let footer = Arc::new(FileFooter {
            groups: stored.groups.into_iter().map(|rows| rows.shifted(self.base)).collect(),
            parquet: ArrowReaderMetadata::try_new(Arc::new(metadata), Default::default())?,
            checksums: stored.checksums,
        });
        self.segments.file_footers.lock().insert(self.stored.id, footer.clone(), memory);
        Ok(footer)
    }

    /// Decodes `columns` (ascending) of one row group. With a selection, only the pages that hold
    /// its rows are fetched.
    pub fn read(
        &self,
        footer: &FileFooter,
        group: usize,
        columns: &[usize],
        selection: Option<RowSelection>,
    ) -> Result<Vec<RecordBatch>> {
        let projection =
            ProjectionMask::roots(footer.parquet.parquet_schema(), columns.iter().copied());
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(footer.parquet.clone())
            .with_projection(projection)
            .with_row_groups(vec![group])
            .with_batch_size(selection.as_ref().map_or(BLOCK_ROWS, RowSelection::row_count));
        if let Some(selection) = selection {
            builder = builder
                .with_row_selection(selection)
                .with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        let (mut decoder, mut batches) = (builder.build()?, Vec::new());
        loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => {
                    let data = self.fetch(&footer.checksums, &ranges)?;
                    decoder.push_ranges(ranges, data)?;
                }
                DecodeResult::Data(batch) => batches.push(batch),
                DecodeResult::Finished => return Ok(batches),
            }
        }
    }

    /// Reads and verifies `ranges`, which lie before the envelope. Neighbours share one read.
    fn fetch(&self, checksums: &[u32], ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let widen = |range: &Range<u64>| {
            let end = range.end.next_multiple_of(CHECKED_BYTES).min(self.stored.trailer.start);
            range.start / CHECKED_BYTES * CHECKED_BYTES..end
        };
        let mut reads: Vec<_> = ranges.iter().map(widen).collect();
        reads.sort_unstable_by_key(|read| read.start);
        reads.dedup_by(|next, read| {
            let touches = next.start <= read.end;
            if touches {
                read.end = read.end.max(next.end);
            }
            touches
        });
        let fetched = self.segments.objects.get_ranges(&self.path(), &reads)?;
        for (read, data) in reads.iter().zip(&fetched) {
            for (index, block) in
                (read.start / CHECKED_BYTES..).zip(data.chunks(CHECKED_BYTES as usize))
            {
                if checksums.get(index as usize) != Some(&crc32fast::hash(block)) {
                    let at = index * CHECKED_BYTES;
                    return Err(self.damaged(format!("the block at byte {at} fails its checksum")));
                }
            }
        }
        let cut = |range: &Range<u64>| {
            let index = reads.partition_point(|read| read.start <= range.start) - 1;
            let start = reads[index].start;
            fetched[index].slice((range.start - start) as usize..(range.end - start) as usize)
        };
        Ok(ranges.iter().map(cut).collect())
    }
}
