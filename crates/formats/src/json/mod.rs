//! JSON messages to Arrow and back.
//!
//! Decoding is one pass with no tree or tape in between. `scan` knows the grammar, `object` takes
//! keys to columns, and `value` fills a column. Their functions take the text and a position, and
//! return the position after what they read.

mod decoder;
mod encoder;
mod fault;
mod lists;
mod numbers;
mod object;
mod scan;
mod value;

pub use decoder::{Decoded, JsonDecoder, RowError};
pub(crate) use encoder::{collect_rows, row_encoder, value_encoder};
pub use encoder::{encode_json, encode_json_values};
pub(crate) use lists::decode_unparsed;
pub(crate) use object::{ObjectKeys, keys_of};
pub use scan::MAX_NESTING;
pub(crate) use scan::{Extent, extent_of_value};
pub(crate) use value::read_whole_value;
