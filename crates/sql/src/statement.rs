//! The statements that Freshet accepts.

use std::fmt;
use std::time::Duration;

use sqlparser::ast::{self, Expr, Ident};

use crate::admin::{ConsumerAction, Grant, PoolStatement, RoleStatement};
use crate::{Body, BodyStatement, Change, Column, Insert, Name, Options, Query, TableDefinition};

/// One parsed statement. Options are left for whoever executes it to check.
#[derive(Debug, Clone)]
pub enum Statement {
    /// `CREATE TOPIC [IF NOT EXISTS] name [(columns)] [WITH (...)]`
    CreateTopic {
        /// The new topic.
        name: Name,
        /// Whether an existing topic is left as it is.
        if_not_exists: bool,
        /// Empty for a raw topic.
        columns: Vec<Column>,
        /// `WATERMARK FOR column AS expression`
        watermark: Option<(Ident, Box<Expr>)>,
        /// `CONSUMER name [WITH (...)]`, among the columns.
        consumers: Vec<ConsumerAction>,
        /// `WITH (...)`
        options: Options,
    },
    /// `ALTER TOPIC [IF EXISTS] name SET (...), RESET (...)`
    AlterTopic {
        /// The topic.
        name: Name,
        /// Whether a missing topic is passed over.
        if_exists: bool,
        /// Options to change.
        set: Options,
        /// Options to return to their defaults, as written. None of them is in `set`.
        reset: Vec<Ident>,
        /// Changes to its consumers, in order.
        consumers: Vec<ConsumerAction>,
    },
    /// `CREATE [OR REPLACE] TABLE [IF NOT EXISTS] name ...`
    CreateTable {
        /// The new table.
        name: Name,
        /// Whether an existing table is replaced.
        or_replace: bool,
        /// Whether an existing table is left as it is. Never set with `or_replace`.
        if_not_exists: bool,
        /// Its columns and first rows.
        definition: TableDefinition,
    },
    /// `ALTER {TABLE | TOPIC} [IF EXISTS] name ADD [COLUMN] [IF NOT EXISTS] column, ...`
    AddColumns {
        /// What the object must be.
        kind: ObjectKind,
        /// The object.
        name: Name,
        /// Whether a missing object is passed over.
        if_exists: bool,
        /// Each column, and whether it is passed over if the object has it.
        columns: Vec<(Column, bool)>,
    },
    /// `TRUNCATE [TABLE] name`
    Truncate {
        /// The table.
        name: Name,
    },
    /// `CREATE WRITE STREAM [IF NOT EXISTS] name ON target [WITH (...)]`
    CreateWriteStream {
        /// The new stream.
        name: Name,
        /// Whether an existing stream is left as it is.
        if_not_exists: bool,
        /// Its table or topic.
        target: Name,
        /// `WITH (...)`
        options: Options,
    },
    /// `FLUSH WRITE STREAM name [TO OFFSET offset]`
    FlushWriteStream {
        /// The stream.
        name: Name,
        /// The last row to publish, if not the stream's last.
        offset: Option<u64>,
    },
    /// `FINALIZE WRITE STREAM name`
    FinalizeWriteStream {
        /// The stream.
        name: Name,
    },
    /// `COMMIT WRITE STREAM name, ...`
    CommitWriteStreams {
        /// The streams.
        names: Vec<Name>,
    },
    /// `CREATE [OR REPLACE] VIEW [IF NOT EXISTS] name [(columns)] AS query`
    CreateView {
        /// The new view.
        name: Name,
        /// Whether an existing view is replaced.
        or_replace: bool,
        /// Whether an existing view is left as it is. Never set with `or_replace`.
        if_not_exists: bool,
        /// New names for the query's columns, if any.
        columns: Vec<Ident>,
        /// What the view stands for.
        query: Query,
    },
    /// `CREATE [OR REPLACE] MATERIALIZED VIEW [IF NOT EXISTS] name [(columns)] [WITH (...)] AS query`
    CreateMaterializedView {
        /// The new view.
        name: Name,
        /// Whether an existing view is replaced.
        or_replace: bool,
        /// Whether an existing view is left as it is. Never set with `or_replace`.
        if_not_exists: bool,
        /// New names for the query's columns, if any.
        columns: Vec<Ident>,
        /// `WITH (...)`
        options: Options,
        /// What the view holds.
        query: Query,
    },
    /// `DROP MATERIALIZED VIEW [IF EXISTS] name`
    DropMaterializedView {
        /// The view.
        name: Name,
        /// Whether a missing view is passed over.
        if_exists: bool,
    },
    /// `CREATE [OR REPLACE] STREAMING QUERY [IF NOT EXISTS] name [WITH (...)] AS body`
    CreateStreamingQuery {
        /// The new query.
        name: Name,
        /// Whether an existing query is replaced.
        or_replace: bool,
        /// Whether an existing query is left as it is. Never set with `or_replace`.
        if_not_exists: bool,
        /// `WITH (...)`
        options: Options,
        /// What the query does.
        body: Body,
    },
    /// `ALTER STREAMING QUERY [IF EXISTS] name [SET (...)] [AS body]`
    AlterStreamingQuery {
        /// The query.
        name: Name,
        /// Whether a missing query is passed over.
        if_exists: bool,
        /// Options to change.
        options: Options,
        /// The new text, if any.
        body: Option<Body>,
    },
    /// `ALTER STREAMING QUERY [IF EXISTS] name RESET [TRUNCATE OUTPUTS]`
    ResetStreamingQuery {
        /// The query.
        name: Name,
        /// Whether a missing query is passed over.
        if_exists: bool,
        /// Whether its outputs are emptied.
        truncates: bool,
    },
    /// The DDL of users and groups.
    Role(RoleStatement),
    /// `GRANT` or `REVOKE`.
    Grant(Grant),
    /// The DDL of resource pools and their classifiers.
    Pool(PoolStatement),
    /// `DROP kind [IF EXISTS] name`
    Drop {
        /// What the object must be.
        kind: ObjectKind,
        /// The object.
        name: Name,
        /// Whether a missing object is passed over.
        if_exists: bool,
    },
    /// `WAIT FOR STREAMING QUERY name [TIMEOUT duration]`
    WaitFor {
        /// The query.
        name: Name,
        /// How long to wait at most.
        timeout: Option<Duration>,
    },
    /// `EXPLAIN [ANALYZE] STREAMING QUERY name`
    ExplainStreamingQuery {
        /// The query.
        name: Name,
        /// Whether each operator's measurements are shown.
        analyze: bool,
    },
    /// `INSERT INTO ...` or `UPSERT INTO ...`
    Insert(Insert),
    /// `UPDATE`, `DELETE` or `MERGE`.
    Change(Change),
    /// `COPY {name | (query)} TO path [WITH (...)]`
    CopyTo {
        /// The rows.
        query: Query,
        /// The file.
        path: String,
        /// `WITH (...)`
        options: Options,
    },
    /// `COPY target FROM source [WITH (...)]`
    CopyFrom {
        /// Where the rows go.
        target: Name,
        /// Where they come from.
        source: CopySource,
        /// `WITH (...)`
        options: Options,
    },
    /// `SELECT`, `VALUES` or `WITH`.
    Query(Query),
    /// `EXPLAIN [ANALYZE] [VERBOSE] query`
    Explain {
        /// Whether the query is run and measured.
        analyze: bool,
        /// Whether every stage of planning is shown.
        verbose: bool,
        /// The query.
        query: Query,
    },
    /// `DESCRIBE name`, `DESC name` or `SHOW COLUMNS FROM name`
    Describe {
        /// The object. It may be dotted, as in `information_schema.tables`.
        name: Name,
    },
    /// `SHOW TOPICS`, `SHOW VIEWS` and the like; with no kind, `SHOW TABLES`.
    ShowObjects(Option<ObjectKind>),
    /// `SHOW CREATE kind name`
    ShowCreate {
        /// The object.
        name: Name,
    },
    /// A `$name` definition or a `PRAGMA`, outside a streaming query.
    Session(BodyStatement),
    /// `SET`, `RESET` or another `SHOW`, for DataFusion to plan.
    Other(Box<ast::Statement>),
}

/// The kinds of object in a catalog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ObjectKind {
    /// A log of rows or messages.
    Topic,
    /// Rows that can be changed.
    Table,
    /// A numbered sequence of rows on their way into a table or topic.
    WriteStream,
    /// A named query.
    View,
    /// A query that runs continuously.
    StreamingQuery,
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Topic => "topic",
            Self::Table => "table",
            Self::WriteStream => "write stream",
            Self::View => "view",
            Self::StreamingQuery => "streaming query",
        })
    }
}

/// What `COPY` reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CopySource {
    /// A file, or a glob.
    Path(String),
    /// Standard input.
    Stdin,
}
