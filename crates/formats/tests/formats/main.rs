//! Tests of the formats, through the public API.

mod conform;
mod csv;
mod differential;
mod encode;
mod files;
mod json;
mod options;
mod parquet;
mod support;
mod values;
