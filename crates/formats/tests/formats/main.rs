//! Tests of the formats, through the public API.

mod absent;
mod conform;
mod csv;
mod differential;
mod encode;
mod files;
mod json;
mod messages;
mod options;
mod parquet;
mod round_trip;
mod support;
mod values;
mod write;
