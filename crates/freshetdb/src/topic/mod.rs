//! Topics as users meet them: their DDL, and the ways to write and read them.

mod copy;
mod ddl;
mod prune;
mod read_from;
mod scan;
mod subscription;
mod types;
mod write;

pub(crate) use copy::copy;
pub(crate) use ddl::{
    alter, create, definition, iso_duration, key_names, time_settings, watermark_text,
};
pub use read_from::ReadFrom;
pub(crate) use scan::{Snapshots, TopicTable};
pub use subscription::Subscription;
pub(crate) use types::schema_of;
pub use write::Appended;
pub(crate) use write::{append, insert, stage};
