//! Streaming queries: their records, their lifecycle, and the tasks that run them.

mod checkpoints;
mod ddl;
mod driver;
mod edit;
mod execution;
mod lifecycle;
pub(crate) mod materialized;
mod options;
mod output;
mod record;
mod registry;
mod select;
mod stepper;
mod text;
mod wait;

pub(crate) use ddl::{alter, create, explain, remove, reset};
pub(crate) use lifecycle::{follow_rights, halt_all, resume_all};
pub(crate) use record::QueryRecord;
pub(crate) use registry::{Live, Registry, Status, visible};
pub(crate) use select::plan_select;
pub(crate) use wait::wait_for;
