//! The options of a streaming query, and the pragmas in its text.

use std::time::Duration;

use datafusion::execution::SessionState;
use freshetdb_dataflow::OnError;
use freshetdb_sql::sqlparser::ast::{BinaryOperator, Expr};
use freshetdb_sql::{Body, BodyStatement, OptionValue, Options, Setting};
use serde::{Deserialize, Serialize};

use super::QueryRecord;
use crate::planner::TimeSettings;
use crate::{Error, ReadFrom, Result, pools};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueryOptions {
    pub run: bool,
    pub resource_pool: String,
    pub read_from: ReadFrom,
    pub checkpoint_interval: Duration,
    pub on_error: OnError,
    pub time: TimeSettings,
    #[serde(default)]
    pub state_ttl: Option<Duration>,
}

impl Default for QueryOptions {
    fn default() -> Self {
        Self {
            run: true,
            resource_pool: pools::DEFAULT.to_owned(),
            read_from: ReadFrom::Latest,
            checkpoint_interval: Duration::from_secs(10),
            on_error: OnError::Suspend,
            time: TimeSettings::default(),
            state_ttl: None,
        }
    }
}

/// What a statement's options say about that statement alone.
#[derive(Debug, Default)]
pub(super) struct Asked {
    pub force: bool,
    pub names_start: bool,
    pub names_pool: bool,
    /// `FROM_CHECKPOINT`: every topic must be one that the query has offsets for.
    pub needs_offsets: bool,
}

impl QueryOptions {
    const KEYS: [&str; 8] = [
        "run",
        "resource_pool",
        "read_from",
        "streaming_disposition",
        "checkpoint_interval",
        "on_error",
        "state_ttl",
        "force",
    ];

    /// Applies a statement's options.
    pub(super) fn apply(&mut self, state: &SessionState, mut options: Options) -> Result<Asked> {
        let mut asked = Asked::default();
        if let Some(run) = options.take("run") {
            self.run = run.boolean()?;
        }
        if let Some(pool) = options.take("resource_pool") {
            (self.resource_pool, asked.names_pool) = (pool.text()?, true);
        }
        let start = match (options.take("read_from"), options.take("streaming_disposition")) {
            (Some(_), Some(other)) => {
                return Err(Error::sql(
                    "give READ_FROM or STREAMING_DISPOSITION, not both",
                    other.span,
                ));
            }
            (Some(start), None) => Some(ReadFrom::parse(state, &start)?),
            (None, Some(setting)) => disposition(state, &setting, &mut asked)?,
            (None, None) => None,
        };
        if let Some(start) = start {
            (self.read_from, asked.names_start) = (start, true);
        }
        if let Some(interval) = options.take("checkpoint_interval") {
            self.checkpoint_interval = interval.duration()?;
            if self.checkpoint_interval.is_zero() {
                return Err(Error::sql(
                    "option checkpoint_interval must be above zero",
                    interval.span,
                ));
            }
        }
        if let Some(policy) = options.take("on_error") {
            self.on_error = [OnError::Suspend, OnError::Quarantine]
                [policy.choice(&["suspend", "quarantine"])?];
        }
        if let Some(ttl) = options.take("state_ttl") {
            self.state_ttl = ttl.choice(&["none"]).is_err().then(|| ttl.duration()).transpose()?;
            if self.state_ttl.is_some_and(|ttl| ttl.is_zero()) {
                return Err(Error::sql("option state_ttl must be above zero, or NONE", ttl.span));
            }
        }
        self.time = TimeSettings::take(&mut options)?.or(self.time);
        asked.force = options.take("force").map_or(Ok(false), |force| force.boolean())?;
        options.finish("a streaming query", &[&Self::KEYS[..], &TimeSettings::KEYS].concat())?;
        Ok(asked)
    }
}

/// YDB's older spelling of `READ_FROM`. `None` leaves the query where it is.
fn disposition(
    state: &SessionState,
    setting: &Setting,
    asked: &mut Asked,
) -> Result<Option<ReadFrom>> {
    if let Expr::Nested(inner) = setting.expr()?
        && let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = inner.as_ref()
    {
        let inner = Setting {
            key: left.to_string().to_lowercase(),
            value: OptionValue::Expr(right.clone()),
            span: setting.span,
        };
        let now = state
            .execution_props()
            .query_execution_start_time
            .and_then(|now| now.timestamp_nanos_opt())
            .unwrap_or(0);
        match inner.key.as_str() {
            "from_time" => return ReadFrom::parse(state, &inner).map(Some),
            "time_ago" => {
                return Ok(Some(ReadFrom::WriteTime(
                    now.saturating_sub(inner.duration()?.as_nanos().min(i64::MAX as u128) as i64),
                )));
            }
            _ => {}
        }
    }
    let wrong = "option streaming_disposition must be OLDEST, FRESH, FROM_CHECKPOINT, FROM_CHECKPOINT_FORCE, (FROM_TIME = ...) or (TIME_AGO = ...)";
    let choice = setting
        .choice(&["oldest", "fresh", "from_checkpoint", "from_checkpoint_force"])
        .map_err(|_| Error::sql(wrong, setting.span))?;
    asked.needs_offsets = choice == 2;
    Ok([ReadFrom::Earliest, ReadFrom::Latest].get(choice).cloned())
}

/// Of YDB's pragmas that set nothing, those that ask for what Freshet does anyway are accepted.
pub(super) fn apply_pragmas(body: &Body, record: &mut QueryRecord) -> Result<()> {
    (record.consumer, record.skips_timed_checkpoints) = (None, false);
    for statement in &body.statements {
        let BodyStatement::Pragma(pragma) = statement else { continue };
        let refuse = |fault| Err(Error::sql(format!("PRAGMA {} {fault}", pragma.key), pragma.span));
        match pragma.key.as_str() {
            "pq.consumer" if record.consumer.is_some() => return refuse("is given twice"),
            "pq.consumer" => record.consumer = Some(pragma.text()?.to_lowercase()),
            "ydb.disablecheckpoints" => record.skips_timed_checkpoints = pragma.boolean()?,
            "featurer010" => {}
            "pq.enablededuplication" if pragma.boolean()? => {}
            "pq.enablededuplication" => {
                return refuse("cannot turn exactly-once off; leave it out");
            }
            _ => return refuse("is not supported; pq.Consumer and ydb.DisableCheckpoints are"),
        }
    }
    Ok(())
}
