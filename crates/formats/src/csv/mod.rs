//! Delimited text.
//!
//! The splitter is our own because hand-edited files put spaces before opening quotes, because
//! quoting decides whether a cell is trimmed or NULL, and because the ends of records have to be
//! found far faster than the records are parsed.

mod decoder;
mod encoder;
mod formula;
mod header;
mod hex;
mod messages;
mod split;

pub(crate) use decoder::CsvDecoder;
pub use encoder::DelimitedEncoder;
pub(crate) use header::{empty_columns, read_header};
pub(crate) use messages::CsvMessages;
pub(crate) use split::end_of_records;
