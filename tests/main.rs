//! End-to-end tests, through the public API alone.

mod api;
mod clock;
mod copy;
mod differential;
mod faults;
mod history;
mod keyed_state;
mod lifecycle;
mod nexmark;
mod patterns;
mod permissions;
mod pools;
mod properties;
mod recovery;
mod sql_files;
mod support;
mod tables;
mod upgrade;
mod write_streams;
