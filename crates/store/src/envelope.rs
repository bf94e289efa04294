//! The versioned, checksummed wrapper around everything stored.
//!
//! The header's layout is the same in every version, so that any release can tell a newer object
//! from a damaged one.

use std::fmt::Display;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The version of the stored formats that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;

pub(crate) const HEADER_BYTES: usize = 64;
const HEADER_CHECKSUM_AT: usize = HEADER_BYTES - 4;

/// What an envelope holds.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    LogFile,
    Snapshot,
    CloseMark,
    Footer,
    Blob,
    TableFile,
}

impl Kind {
    fn magic(self) -> &'static [u8; 8] {
        match self {
            Self::LogFile => b"FRSH-LOG",
            Self::Snapshot => b"FRSH-CAT",
            Self::CloseMark => b"FRSH-END",
            Self::Footer => b"FRSH-SEG",
            Self::Blob => b"FRSH-BLB",
            Self::TableFile => b"FRSH-TAB",
        }
    }
}

/// The CRC-32 of `parts` laid end to end.
pub(crate) fn checksum(parts: &[Bytes]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

pub(crate) fn total_len(parts: &[Bytes]) -> u64 {
    parts.iter().map(|part| part.len() as u64).sum()
}

/// Puts a header before `parts`, without copying them.
pub(crate) fn seal(kind: Kind, mut parts: Vec<Bytes>) -> Vec<Bytes> {
    let mut header = Vec::with_capacity(HEADER_BYTES);
    header.extend(kind.magic());
    header.extend(FORMAT_VERSION.to_le_bytes());
    header.extend(checksum(&parts).to_le_bytes());
    header.extend(total_len(&parts).to_le_bytes());
    header.resize(HEADER_CHECKSUM_AT, 0);
    header.extend(crc32fast::hash(&header).to_le_bytes());
    parts.insert(0, header.into());
    parts
}

/// Verifies the envelope at the start of `data` and returns its payload.
pub(crate) fn open(kind: Kind, object: &dyn Display, data: &Bytes) -> Result<Bytes> {
    let damaged = |reason| Err(Error::damaged(object, reason));
    if data.len() < HEADER_BYTES {
        return damaged("its header is cut short");
    }
    if crc32fast::hash(&data[..HEADER_CHECKSUM_AT]) != u32_at(data, HEADER_CHECKSUM_AT) {
        return damaged("its header fails its checksum");
    }
    let found = version(data);
    if found > FORMAT_VERSION {
        return Err(Error::NewerVersion {
            object: object.to_string(),
            found,
            supported: FORMAT_VERSION,
        });
    }
    if !data.starts_with(kind.magic()) {
        return damaged("it holds another kind of object");
    }
    let len = u64_at(data, 16);
    if len > (data.len() - HEADER_BYTES) as u64 {
        return damaged("it is cut short");
    }
    let payload = data.slice(HEADER_BYTES..HEADER_BYTES + len as usize);
    if crc32fast::hash(&payload) != u32_at(data, 12) {
        return damaged("its content fails its checksum");
    }
    Ok(payload)
}

/// The format version in a header that has been verified.
pub(crate) fn version(data: &[u8]) -> u32 {
    u32_at(data, 8)
}

/// [`seal`] for a value in postcard encoding.
pub(crate) fn seal_value(kind: Kind, value: &impl Serialize) -> Result<Vec<Bytes>> {
    let mut payload = Vec::new();
    encode_into(&mut payload, value)?;
    Ok(seal(kind, vec![payload.into()]))
}

/// The inverse of [`seal_value`].
pub(crate) fn open_value<T: DeserializeOwned>(
    kind: Kind,
    object: &dyn Display,
    data: &Bytes,
) -> Result<T> {
    postcard::from_bytes(&open(kind, object, data)?).map_err(|cause| Error::damaged(object, cause))
}

/// Appends the postcard encoding of `value`.
pub(crate) fn encode_into(buffer: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    match postcard::to_io(value, buffer) {
        Ok(_) => Ok(()),
        Err(cause) => Err(Error::io("encode", "a record", cause)),
    }
}

pub(crate) fn u32_at(data: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|index| data[at + index]))
}

pub(crate) fn u64_at(data: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| data[at + index]))
}

/// Bytes inside a stored record. Decoding copies them, so they never pin the file they came from.
#[derive(Clone, Debug)]
pub(crate) struct Payload(pub Bytes);

impl Serialize for Payload {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> serde::Deserialize<'de> for Payload {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(Bytes::copy_from_slice(bytes)))
    }
}
