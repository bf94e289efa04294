//! The form of catalog records in the store: JSON with a version.

use bytes::Bytes;
use freshetdb_store::Error as StoreError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

pub(crate) fn encode(record: &impl Serialize) -> Result<Bytes> {
    let json = serde_json::to_vec(&Versioned { version: VERSION, record });
    Ok(json
        .map_err(|error| Error::Runtime(format!("cannot encode a catalog record: {error}")))?
        .into())
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    let object = || format!("catalog record {key}");
    let damaged = |error: serde_json::Error| StoreError::Damaged {
        object: object(),
        reason: error.to_string(),
    };
    let Versioned { version, record }: Versioned<&serde_json::value::RawValue> =
        serde_json::from_slice(bytes).map_err(damaged)?;
    if version > VERSION {
        return Err(StoreError::NewerVersion {
            object: object(),
            found: version,
            supported: VERSION,
        }
        .into());
    }
    Ok(serde_json::from_str(record.get()).map_err(damaged)?)
}

/// For a property of a topic or table.
pub(crate) fn encode_text(record: &impl Serialize) -> Result<String> {
    Ok(String::from_utf8_lossy(&encode(record)?).into_owned())
}
