//! Bounds the memory that one Parquet message may take.
//!
//! The library allocates for whatever sizes a file claims, so they are checked before it sees them.

use arrow::array::{Array, RecordBatch};
use parquet::basic::Compression;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

use super::thrift::{Found, walk};
use super::views::viewed_bytes;
use crate::file::damaged;

const BASE_BYTES: u64 = 1 << 20;
const MAX_EXPANSION: u64 = 1000;
const MAX_BYTES: u64 = 256 << 20;

/// The least that a row or a value counts for.
const VALUE_BYTES: u64 = 8;

/// The library follows a schema's groups by recursion.
const MAX_GROUP_DEPTH: usize = 64;

/// How much more one message may unpack to. It depends on that message alone.
pub(super) struct Allowance {
    limit: u64,
    used: u64,
}

impl Allowance {
    pub fn of(message: &[u8]) -> Self {
        Self { limit: (BASE_BYTES + MAX_EXPANSION * message.len() as u64).min(MAX_BYTES), used: 0 }
    }

    fn spend(&mut self, bytes: u64) -> Result<(), String> {
        self.used = self.used.saturating_add(bytes);
        if self.used <= self.limit {
            return Ok(());
        }
        Err(format!(
            "it unpacks to over {} bytes, the limit for a Parquet message of its size; \
             put fewer rows in each message",
            self.limit
        ))
    }

    /// Accounts for what the pages of the top-level columns `roots` claim to hold.
    pub fn spend_on_pages(
        &mut self,
        message: &[u8],
        metadata: &ParquetMetaData,
        roots: &[usize],
    ) -> Result<(), String> {
        let schema = metadata.file_metadata().schema_descr();
        let chunks =
            metadata.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
        chunks
            .filter(|&(leaf, _)| roots.contains(&schema.get_column_root_idx(leaf)))
            .try_for_each(|(_, chunk)| self.spend_on_chunk(message, chunk))
    }

    fn spend_on_chunk(
        &mut self,
        message: &[u8],
        chunk: &ColumnChunkMetaData,
    ) -> Result<(), String> {
        if matches!(chunk.compression(), Compression::BROTLI(_)) {
            return Err("it is compressed with Brotli, which can unpack to any size; \
                        use Snappy, zstd, LZ4 or gzip"
                .to_owned());
        }
        let malformed = || damaged("a page is malformed");
        let width = VALUE_BYTES.max(chunk.column_descr().type_length().max(0) as u64);
        let (start, length) = chunk.byte_range();
        let pages = message.get(start as usize..).and_then(|rest| rest.get(..length as usize));
        let mut pages = pages.ok_or_else(malformed)?;
        while !pages.is_empty() {
            let (mut stored, mut unpacked) = (0, 0);
            let header = walk(pages, |found| match found {
                Found::Integer([2], bytes) => unpacked = unpacked.max(bytes as u64),
                Found::Integer([3], bytes) => stored = bytes as usize,
                // The number of values in a data page, a dictionary, or a data page of version 2.
                Found::Integer([5 | 7 | 8, 1], values) => {
                    unpacked = unpacked.max(width.saturating_mul(values as u64));
                }
                _ => {}
            });
            pages =
                header.and_then(|header| pages[header..].get(stored..)).ok_or_else(malformed)?;
            self.spend(unpacked)?;
        }
        Ok(())
    }

    /// Accounts for rows that have been read, as they would be if no two shared their text.
    pub fn spend_on_rows(
        &mut self,
        batch: &RecordBatch,
        declared_columns: usize,
    ) -> Result<(), String> {
        let cells = (batch.num_rows() * declared_columns.max(1)) as u64;
        let text: u64 = batch.columns().iter().map(|column| viewed_bytes(&column.to_data())).sum();
        self.spend(cells * VALUE_BYTES + text)
    }
}

/// Checks that the footer holds all that it claims to, and that its schema is not too deep.
pub(super) fn check_footer(message: &[u8]) -> Result<(), String> {
    let footer = message
        .strip_suffix(b"PAR1")
        .and_then(<[u8]>::split_last_chunk)
        .and_then(|(rest, length)| {
            rest.get(rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?..)
        })
        .ok_or_else(|| damaged("it has no footer"))?;
    // The schema is a list of elements, depth first. These are the children still to come.
    let (mut open, mut children, mut depth) = (Vec::<i64>::new(), 0, 0);
    let walked = walk(footer, |found| match found {
        Found::Integer([2, 5], count) => children = count,
        Found::EndOfStruct([2]) => {
            if let Some(siblings) = open.last_mut() {
                *siblings = siblings.saturating_sub(1);
            }
            open.push(std::mem::take(&mut children));
            depth = depth.max(open.len());
            while open.pop_if(|rest| *rest == 0).is_some() {}
        }
        _ => {}
    });
    if walked.is_none() || !open.is_empty() {
        return Err(damaged("its footer is malformed"));
    }
    if depth > MAX_GROUP_DEPTH {
        return Err(format!("its schema is nested more than {MAX_GROUP_DEPTH} levels deep"));
    }
    Ok(())
}
