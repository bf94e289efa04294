//! The messages of a raw topic, each of which holds any number of rows in one format.

mod decoder;
mod options;
mod parquet;
mod rows;
mod text;

pub use decoder::MessageDecoder;
pub use options::{MessageFormat, MessageOptions};
pub use rows::{DecodedMessages, RowMessages};
pub(crate) use text::{PartialBatch, decode_each};
