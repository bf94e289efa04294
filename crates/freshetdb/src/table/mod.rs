//! Tables as users meet them: their DDL, their scans, and the statements that change their rows.

mod change;
mod ddl;
mod definition;
mod prune;
mod registry;
mod scan;
mod view;

pub(crate) use change::{change, truncate};
pub(crate) use ddl::{add_columns, create, key_names};
pub(crate) use definition::{Definition, PARTITION_COLUMNS};
pub(crate) use registry::{Registry, Turn};
pub(crate) use scan::{StoredTable, scans_of, table_of};
pub(crate) use view::{define_view, is_view, managed};
