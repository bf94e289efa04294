//! Bytes to Arrow and back.
//!
//! - [`MessageDecoder`] reads a batch of messages in any format and [`encode_messages`] writes one.
//! - [`JsonDecoder`] reads a batch of JSON messages and [`encode_json`] writes one.
//! - [`FileReader`] cuts a file into [`FileChunk`]s, which can be decoded on any thread.
//! - [`FileWriter`] writes a file that reads back as the same values.
//! - [`conform`] fits a batch that is already Arrow to a schema.
//!
//! All of them share one set of value conversions, and none changes a value to make it fit. A bad
//! row is reported beside the good ones; an [`Error`] means that the input as a whole is unusable.

mod absent;
mod cells;
mod column;
mod conform;
mod csv;
mod error;
mod file;
mod json;
mod message;
mod names;
mod options;
mod simd;
mod value;
mod write;

pub use absent::HAS_DEFAULT;
pub use cells::Cells;
pub use column::sql_name;
pub use conform::conform;
pub use csv::DelimitedEncoder;
pub use error::{Error, Result};
pub use file::{BadLine, FileChunk, FileReader, Loaded, MAX_RECORD_BYTES, expand_paths};
pub use json::{Decoded, JsonDecoder, MAX_NESTING, RowError, encode_json, encode_json_values};
pub use message::{DecodedMessages, MessageDecoder, MessageFormat, MessageOptions, RowMessages};
pub use names::with_distinct_names;
pub use options::{DateOrder, DecodeOptions, FileFormat, FileOptions, WriteOptions};
pub use value::parse_timestamp;
pub use write::{FileWriter, encode_messages};
