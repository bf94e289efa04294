//! Running statements.

use std::io::Read;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    LogicalPlan, LogicalPlanBuilder, SetVariable, Statement as PlanStatement,
};
use datafusion::prelude::{DataFrame, SessionContext};
use freshetdb_sql::{Name, ObjectKind, Statement};
use parking_lot::Mutex;

use crate::access::{self, Access, Rights, Space};
use crate::define::define;
use crate::engine::Engine;
use crate::observer::Reporter;
use crate::planner::Planner;
use crate::{
    Appended, Error, InsertAll, Inserted, Observer, ReadFrom, Result, Span, Subscription,
    WriteStream, catalog, dialect, export, query, settings, table, write, write_stream,
};

/// What a statement gave.
#[derive(Debug)]
pub enum Outcome {
    /// A query, which runs when its rows are asked for.
    Rows(Box<DataFrame>),
    /// A statement that is complete and durable.
    Done {
        /// The kind of statement, such as `CREATE TOPIC`.
        tag: &'static str,
        /// The number of rows that it wrote, if it writes rows.
        rows: Option<u64>,
    },
}

/// A connection to a [`Database`](crate::Database). Clones share their settings.
#[derive(Clone)]
pub struct Session {
    pub(crate) engine: Arc<Engine>,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) stdin: Arc<Mutex<Option<Box<dyn Read + Send>>>>,
    pub(crate) context: SessionContext,
    user: Arc<str>,
}

impl Session {
    pub(crate) fn new(engine: Arc<Engine>, user: String) -> Self {
        let reporter = Arc::new(Reporter::default());
        let mut state = engine.state.clone();
        state.config_mut().set_extension(Arc::clone(&reporter));
        access::act_as(&engine, &mut state, &user);
        Self {
            user: user.into(),
            engine,
            reporter,
            stdin: Arc::default(),
            context: SessionContext::new_with_state(state),
        }
    }

    /// Runs one statement. A write or DDL statement is complete when this returns; its frame holds
    /// the `count` of rows written, or nothing.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        Ok(match self.execute(sql).await? {
            Outcome::Rows(frame) => *frame,
            Outcome::Done { rows: None, .. } => {
                DataFrame::new(self.state(), LogicalPlanBuilder::empty(false).build()?)
            }
            Outcome::Done { rows: Some(rows), .. } => {
                let count: ArrayRef = Arc::new(UInt64Array::from(vec![rows]));
                self.context.read_batch(RecordBatch::try_from_iter([("count", count)])?)?
            }
        })
    }

    /// Runs one statement, and tells a query from a statement that returns no rows.
    pub async fn execute(&self, sql: &str) -> Result<Outcome> {
        self.run_in_pool(sql).await.map_err(|error| self.for_user(sql, error))
    }

    async fn run_in_pool(&self, sql: &str) -> Result<Outcome> {
        let (statement, access) = (dialect::parse(self, sql)?, self.access()?);
        access.authorize(&statement)?;
        if !self.engine.pools.are_in_use() {
            // Boxed, or every caller's stack would need room for the largest statement.
            return Box::pin(self.run(statement)).await;
        }
        // A statement's query takes its slot when it runs, and `COPY FROM` has none.
        let pool = self.engine.pools.classify(&access)?;
        let slot =
            matches!(statement, Statement::CopyFrom { .. }).then(|| pool.enter()).transpose()?;
        let share = pool.share();
        if let Some(slot) = &slot {
            slot.admitted().await;
            share.set_busy(true);
        }
        share.run(slot.is_some(), Box::pin(self.run(statement))).await
    }

    /// `error` without the names that the user may not see, and with advice on the dialect.
    fn for_user(&self, sql: &str, error: Error) -> Error {
        match (error, self.access()) {
            (Error::InUse { name, user_kind, user }, Ok(access)) => {
                let space =
                    if user_kind == ObjectKind::View { Space::Object } else { Space::Query };
                Error::InUse { name, user_kind, user: access.shown(space, &user).to_owned() }
            }
            (error, _) => dialect::advise(self, sql, error),
        }
    }

    async fn run(&self, statement: Statement) -> Result<Outcome> {
        let rows = |state, plan| Ok(Outcome::Rows(Box::new(DataFrame::new(state, plan))));
        let done = |tag, rows| Ok(Outcome::Done { tag, rows });
        let engine = &self.engine;
        match statement {
            Statement::Session(statement) => done(dialect::define(self, statement)?, None),
            Statement::Query(query) => {
                let state = self.state();
                let plan = Planner::finite(engine, &state).query(&query)?;
                rows(state, plan)
            }
            Statement::Explain { analyze, verbose, query } => {
                let state = self.state();
                let plan = Planner::finite(engine, &state).explain(&query, verbose, analyze)?;
                rows(state, plan)
            }
            Statement::Insert(insert) => done(
                if insert.upserts { "UPSERT" } else { "INSERT" },
                Some(write::insert(self, insert).await?),
            ),
            Statement::Change(change) => {
                done(change.verb, Some(table::change(self, &change).await?))
            }
            Statement::Truncate { name } => {
                table::truncate(engine, &name).await.and_then(|()| done("TRUNCATE", None))
            }
            Statement::CopyFrom { target, source, options } => {
                done("COPY", Some(write::copy(self, &target, source, options).await?))
            }
            Statement::CopyTo { query, path, options } => {
                done("COPY", Some(export::copy_to(self, &query, path.into(), options).await?))
            }
            Statement::CreateTable { name, or_replace, if_not_exists, definition } => done(
                "CREATE TABLE",
                table::create(self, name, (or_replace, if_not_exists), definition).await?,
            ),
            Statement::FlushWriteStream { name, offset } => {
                let stream = write_stream::named(engine, &name)?;
                done(
                    "FLUSH WRITE STREAM",
                    Some(write_stream::flush(self, &stream, offset, None).await?),
                )
            }
            Statement::FinalizeWriteStream { name } => {
                let stream = write_stream::named(engine, &name)?;
                done(
                    "FINALIZE WRITE STREAM",
                    Some(write_stream::finalize(self, &stream, None).await?),
                )
            }
            Statement::CommitWriteStreams { names } => {
                done("COMMIT WRITE STREAM", Some(write_stream::commit(self, &names).await?))
            }
            Statement::WaitFor { name, timeout } => {
                query::wait_for(self, &name, timeout).await?;
                done("WAIT FOR", None)
            }
            Statement::ExplainStreamingQuery { name, analyze } => {
                self.batch(query::explain(engine, &name, analyze)?)
            }
            Statement::Describe { name } => self.batch(catalog::describe(self, &name)?),
            Statement::ShowObjects(kind) => {
                self.batch(catalog::show_objects(&self.access()?, kind)?)
            }
            Statement::ShowCreate { name } => self.batch(catalog::show_create(self, &name)?),
            Statement::Other(statement) => {
                match settings::plan_builtin(&self.state(), statement).await? {
                    LogicalPlan::Statement(statement) => {
                        if let PlanStatement::SetVariable(SetVariable { variable, .. }) = &statement
                        {
                            self.access()?.require_setting(variable)?;
                        }
                        settings::change(&self.context, statement).await?;
                        done("SET", None)
                    }
                    plan => rows(self.state(), plan),
                }
            }
            ddl => done(engine.detached(define(self.clone(), ddl)).await?, None),
        }
    }

    /// The name of the user whose rights it has.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// What its user may do now.
    pub(crate) fn access(&self) -> Result<Access<'_>> {
        Access::connected(&self.engine, &self.user)
    }

    /// Appends rows to a topic or table, all or none. They are durable and readable when this returns.
    ///
    /// Columns go by name, in any case. For a raw topic, a single text or binary column is written
    /// as it is, and anything else as JSON objects.
    pub async fn append(&self, target: &str, rows: RecordBatch) -> Result<Appended> {
        let target = Name::new(target, Span::empty())?;
        self.require_write(&target.text, &rows)?;
        write::append(&self.engine, &target, rows).await
    }

    /// The stream that every topic and table has. It has no offsets, any number of writers can use
    /// it at once, and its rows are readable when they are acknowledged.
    pub fn default_stream(&self, target: &str) -> Result<WriteStream> {
        let target = Name::new(target, Span::empty())?;
        self.access()?.require(Space::Object, &target.text, Rights::UPDATE_ROW)?;
        WriteStream::default_of(self, target)
    }

    /// Opens a stream that `CREATE WRITE STREAM` has made. From now on the calls of any writer that
    /// opened it before are refused, so its [`end_offset`](WriteStream::end_offset) is final.
    pub async fn write_stream(&self, name: &str) -> Result<WriteStream> {
        let name = Name::new(name, Span::empty())?;
        self.access()?.require_stream(&name)?;
        WriteStream::open(self, &name).await
    }

    /// Publishes the rows of finalized `PENDING` streams, all or none, and returns their number.
    pub async fn commit_write_streams(&self, names: &[&str]) -> Result<u64> {
        let names = names.iter().map(|name| Name::new(name, Span::empty()));
        let names = names.collect::<Result<Vec<_>, _>>()?;
        names.iter().try_for_each(|name| self.access()?.require_stream(name))?;
        write_stream::commit(self, &names).await
    }

    /// Stores JSON rows in a topic or table, in one commit, passing over repeated `insertId`s.
    pub async fn insert_all(&self, target: &str, request: InsertAll) -> Result<Inserted> {
        write::insert_all(self, &Name::new(target, Span::empty())?, request).await
    }

    /// Follows a topic. The start is fixed when this returns.
    pub async fn subscribe(&self, topic: &str, from: ReadFrom) -> Result<Subscription> {
        Subscription::start(self, &Name::new(topic, Span::empty())?, &from)
    }

    /// Sends this session's notices and progress to `observer` in place of the log.
    pub fn set_observer(&self, observer: Arc<dyn Observer>) {
        self.reporter.set(observer);
    }

    /// Gives the next `COPY ... FROM STDIN` its input.
    pub fn set_stdin(&self, input: Box<dyn Read + Send>) {
        *self.stdin.lock() = Some(input);
    }

    /// The names of the functions that SQL can call.
    pub fn function_names(&self) -> Vec<String> {
        let state = &self.engine.state;
        let names = state
            .scalar_functions()
            .keys()
            .chain(state.aggregate_functions().keys())
            .chain(state.window_functions().keys());
        names.filter(|name| !name.starts_with("__")).cloned().collect()
    }

    /// For an append. Root's are the fastest path there is, and are not looked at.
    pub(crate) fn require_write(&self, target: &str, rows: &RecordBatch) -> Result<()> {
        match self.user() == access::ROOT {
            true => Ok(()),
            false => self
                .access()?
                .require_write(target, rows.schema_ref().fields().iter().map(|field| field.name())),
        }
    }

    /// DataFusion's state for one statement, whose `now()` is the database's clock.
    pub(crate) fn state(&self) -> SessionState {
        let mut state = self.context.state();
        state.execution_props_mut().query_execution_start_time =
            Some(chrono::DateTime::from_timestamp_nanos(self.engine.clock.now()));
        state
    }

    fn batch(&self, batch: RecordBatch) -> Result<Outcome> {
        Ok(Outcome::Rows(Box::new(self.context.read_batch(batch)?)))
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
