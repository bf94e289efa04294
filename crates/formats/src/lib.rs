//! Bytes to Arrow and back, for Freshet.
