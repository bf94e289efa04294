//! The bytes of a log file: a header, then frames.

use bytes::Bytes;

use super::FileName;
use crate::envelope::{self, Kind, u32_at, u64_at};
use crate::{Error, Result};

/// Where the first frame of a file starts.
pub(super) const FIRST_FRAME: usize = envelope::HEADER_BYTES + 16;

const HEADER_BYTES: usize = 24;
const HEADER_CHECKSUM_AT: usize = HEADER_BYTES - 4;
const ALIGNMENT: usize = 8;

/// Frame kind: commits, one after another.
pub(super) const ENTRIES: u32 = 1;
/// Frame kind: the log goes on in the next file, which is already durable.
pub(super) const CONTINUED: u32 = 2;

/// The header of log file `number`. The salt goes into every frame's checksum, so that neither a
/// frame of another file nor one quoted in a row passes for a frame of this file.
pub(super) fn file_header(number: u64, salt: u64) -> Vec<u8> {
    let payload = [number.to_le_bytes(), salt.to_le_bytes()].concat();
    envelope::seal(Kind::LogFile, vec![payload.into()]).concat()
}

/// Verifies the header of log file `number` and returns its salt.
pub(super) fn read_file_header(number: u64, file: &Bytes) -> Result<u64> {
    let payload = envelope::open(Kind::LogFile, &FileName(number), file)?;
    if payload.len() != 16 || u64_at(&payload, 0) != number {
        return Err(Error::damaged(FileName(number), "it is another log file"));
    }
    Ok(u64_at(&payload, 8))
}

/// A frame being filled.
pub(crate) struct Frame {
    /// Room for the header, then the payload so far.
    bytes: Vec<u8>,
    entries: u64,
}

impl Frame {
    pub fn new() -> Self {
        let mut bytes = Vec::with_capacity(1024);
        bytes.resize(HEADER_BYTES, 0);
        Self { bytes, entries: 0 }
    }

    /// Adds an entry, or leaves the frame as it was.
    pub fn push(&mut self, entry: &impl serde::Serialize) -> Result<()> {
        let before = self.bytes.len();
        envelope::encode_into(&mut self.bytes, entry)
            .inspect(|()| self.entries += 1)
            .inspect_err(|_| self.bytes.truncate(before))
    }

    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// Completes the frame for writing at `synced`, the position up to which the file is durable.
    pub(super) fn finish(mut self, kind: u32, salt: u64, synced: u64) -> Vec<u8> {
        let (header, payload) = self.bytes.split_at_mut(HEADER_BYTES);
        header[..8].copy_from_slice(&synced.to_le_bytes());
        header[8..12].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        header[12..16].copy_from_slice(&kind.to_le_bytes());
        header[16..20].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        let checksum = header_checksum(header, salt);
        header[HEADER_CHECKSUM_AT..].copy_from_slice(&checksum.to_le_bytes());
        self.bytes.resize(self.bytes.len().next_multiple_of(ALIGNMENT), 0);
        self.bytes
    }
}

/// A frame that passed its checks.
pub(super) struct StoredFrame<'a> {
    pub kind: u32,
    pub payload: &'a [u8],
    /// Where the next frame starts.
    pub end: usize,
}

/// The frame at `at`, if there is a whole one.
pub(super) fn read(file: &[u8], at: usize, salt: u64) -> Option<StoredFrame<'_>> {
    let header = header_at(file, at, salt)?;
    let len = u32_at(header, 8) as usize;
    let end = (at + HEADER_BYTES + len).next_multiple_of(ALIGNMENT);
    let payload = &file.get(at + HEADER_BYTES..end)?[..len];
    (crc32fast::hash(payload) == u32_at(header, 16)).then(|| StoredFrame {
        kind: u32_at(header, 12),
        payload,
        end,
    })
}

/// Whether a later frame shows that the file was once synced beyond `at`.
pub(super) fn was_synced_past(file: &[u8], at: usize, salt: u64) -> bool {
    (at + ALIGNMENT..file.len()).step_by(ALIGNMENT).any(|at| header_at(file, at, salt).is_some())
}

fn header_at(file: &[u8], at: usize, salt: u64) -> Option<&[u8]> {
    file.get(at..at + HEADER_BYTES).filter(|header| {
        u64_at(header, 0) == at as u64
            && u32_at(header, HEADER_CHECKSUM_AT) == header_checksum(header, salt)
    })
}

fn header_checksum(header: &[u8], salt: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&salt.to_le_bytes());
    hasher.update(&header[..HEADER_CHECKSUM_AT]);
    hasher.finalize()
}
