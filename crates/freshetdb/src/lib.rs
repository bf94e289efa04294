//! Freshet is a streaming SQL database. Topics, tables and the continuous queries over them share one
//! directory, every acknowledged row is durable and readable at once, and each input row affects
//! a query's output exactly once.
//!
//! ```no_run
//! # async fn example() -> freshetdb::Result<()> {
//! let db = freshetdb::Database::open("./freshet-data").await?;
//! let session = db.session();
//! session.sql("CREATE TOPIC readings (sensor TEXT, celsius DOUBLE)").await?;
//! session.sql("CREATE TOPIC alerts (sensor TEXT, celsius DOUBLE)").await?;
//! session
//!     .sql("CREATE STREAMING QUERY hot AS INSERT INTO alerts SELECT * FROM readings WHERE celsius > 90")
//!     .await?;
//! session.sql("INSERT INTO readings VALUES ('boiler', 97.5), ('hall', 19.0)").await?;
//! session.sql("WAIT FOR STREAMING QUERY hot").await?;
//! session.sql("SELECT * FROM alerts").await?.show().await?;
//! db.close().await
//! # }
//! ```

mod access;
mod catalog;
mod database;
mod define;
mod dialect;
mod engine;
mod error;
mod export;
mod extensions;
mod modulo;
mod nexmark;
mod observer;
mod planner;
mod pools;
mod query;
mod session;
mod settings;
mod sys;
mod table;
mod topic;
mod write;
mod write_stream;

pub use datafusion;

pub use database::{Database, DatabaseBuilder};
pub use error::{Error, Result};
pub use freshetdb_formats::RowError;
pub use freshetdb_sql::sqlparser::tokenizer::Span;
pub use freshetdb_store::WriteCode;
pub use observer::{Observer, Progress, ProgressUnit};
pub use session::{Outcome, Session};
pub use topic::{ReadFrom, Subscription};
pub use write::{Appended, INSERT_ID_WINDOW, InsertAll, Inserted, JsonRow};
pub use write_stream::{Acknowledged, PendingAppend, WriteStream};

/// The parts that a database can be given in place of its own: clock, workers and storage.
pub mod runtime {
    pub use freshetdb_dataflow::{
        Exchange, LocalExchange, Parcel, Scheduler, SerialScheduler, SerializedExchange,
    };
    pub use freshetdb_store::{
        Clock, Error as StoreError, LogDevice, ManualClock, Owner, Result as StoreResult, Storage,
        StoreOptions, SystemClock,
    };
}
