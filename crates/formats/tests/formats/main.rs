//! Tests of the formats, through the public API.
