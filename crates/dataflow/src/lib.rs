//! Freshet's streaming plans: their logical nodes, lowering, operators, state and checkpoints.
//!
//! ```text
//! LogicalPlan ─► lower() ─► Dataflow ─► Executor::step() ─► Step (output + StepRecord)
//!                                           └─► Executor::snapshot() ─► Checkpointer
//! ```
//!
//! An [`Executor`] has no threads, clock or log of its own. Its caller supplies the time, commits
//! each [`Step`] and decides when to checkpoint.

mod arrays;
mod checkpoint;
mod chunk;
mod error;
mod exchange;
mod executor;
mod explain;
mod formula;
mod ipc;
mod isolate;
pub mod logical;
mod lower;
mod meter;
mod operators;
pub mod pattern;
mod plan;
mod progress;
mod read;
mod scheduler;
mod snapshot;
mod windows;

pub use checkpoint::{Checkpoint, Checkpointer};
pub use chunk::Chunk;
pub use error::{Error, Position, Result, panic_error};
pub use exchange::{Exchange, KEY_GROUPS, LocalExchange, Parcel, SerializedExchange};
pub use executor::{
    Environment, Executor, OnError, REJECTED_BYTES, Reason, Rejection, SinkOutput, Snapshot, Step,
    TimeStatus, show_row,
};
pub use formula::Formula;
pub use lower::{Changes, Output, Settings, TableOf, check_watermark, lower, result_keys};
pub use operators::{RowEncoder, Target};
pub use plan::{Dataflow, OperatorId};
pub use progress::{Counters, Progress, SourceProgress, StepRecord, TableProgress};
pub use read::{
    Decoding, Fact, METADATA_COLUMNS, MetadataColumn, Reader, TimeOptions, TopicRead, position_of,
};
pub use scheduler::{Scheduler, SerialScheduler, WorkerPool, thread_cpu_nanos};
pub use windows::Windows;
