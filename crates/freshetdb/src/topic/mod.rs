//! Topics as users meet them: their DDL, and the ways to read them.

pub(crate) mod consumers;
mod ddl;
mod prune;
mod read_from;
mod scan;
mod subscription;
mod types;

pub(crate) use ddl::{
    alter, create, definition, iso_duration, key_names, time_settings, watermark_text,
};
pub use read_from::ReadFrom;
pub(crate) use scan::{TopicTable, topic_of, watermark_of};
pub use subscription::Subscription;
pub(crate) use types::{column_sql, schema_of};
