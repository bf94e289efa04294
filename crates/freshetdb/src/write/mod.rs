//! The one path by which rows reach a topic or a table.
//!
//! ```text
//! given rows ─► Layout::complete ─► Staging ─► Changes ─► commit log
//! ```

mod append;
mod change_columns;
mod copy;
mod insert;
mod insert_all;
mod insert_ids;
mod layout;
mod staging;

pub use append::Appended;
pub(crate) use append::{Append, StreamWrite, append, send};
pub(crate) use change_columns::{CHANGE_SEQUENCE, CHANGE_TYPE};
pub(crate) use copy::{copy, take_format, unclear_format};
pub(crate) use insert::{execute, insert, stage_insert};
pub(crate) use insert_all::insert_all;
pub use insert_all::{InsertAll, Inserted, JsonRow};
pub use insert_ids::INSERT_ID_WINDOW;
pub(crate) use layout::{Computed, Given, Layout};
pub(crate) use staging::{Changes, Destination, Staging};
