//! Streaming queries: their records, their lifecycle, and the tasks that run them.

mod checkpoints;
mod ddl;
mod driver;
mod execution;
mod lifecycle;
mod output;
mod record;
mod registry;
mod select;
mod stepper;
mod wait;

pub(crate) use ddl::{alter, create, explain, remove};
pub(crate) use lifecycle::{halt_all, resume_all};
pub(crate) use record::{QueryRecord, ROOT};
pub(crate) use registry::{Live, Registry, Status};
pub(crate) use select::plan_select;
pub(crate) use wait::wait_for;
