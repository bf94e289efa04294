//! Tests of the `freshet` binary, run as a user would run it.

mod errors;
mod formats;
mod kill;
mod nexmark;
mod scripts;
mod streaming;
mod support;
mod terminal;
mod users;
mod yql;
