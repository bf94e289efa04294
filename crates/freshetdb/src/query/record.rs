//! What is stored about a streaming query's definition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::SessionState;
use freshetdb_dataflow::{Dataflow, OnError};
use freshetdb_sql::Options;
use freshetdb_store::{Commit, TableId, TopicId};
use serde::{Deserialize, Serialize};

use crate::catalog::{self, quote};
use crate::engine::Engine;
use crate::planner::{Planner, StreamInput, TimeSettings, Widths};
use crate::settings::Settings;
use crate::topic::iso_duration;
use crate::{Error, ReadFrom, Result};

/// The owner of everything, while there are no users.
pub(crate) const ROOT: &str = "root";
const DEFAULT_POOL: &str = "default";
const PREFIX: &str = "query/";
/// The present execution and the three before it.
const EXECUTIONS_KEPT: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct QueryRecord {
    /// Also names the query's journal, checkpoints, holds and watermarks in the store.
    pub id: u64,
    pub name: String,
    pub owner: String,
    pub text: String,
    pub settings: Settings,
    pub options: QueryOptions,
    /// Every topic, table and view that it needs, in lower case.
    pub uses: BTreeSet<String>,
    pub inputs: BTreeMap<TopicId, StreamInput>,
    /// The tables that it looks up.
    #[serde(default)]
    pub tables: Vec<TableId>,
    /// The topics and tables that it writes.
    pub outputs: Vec<u64>,
    #[serde(default)]
    pub widths: Widths,
    pub rejected_topic: TopicId,
    /// Newest first.
    pub executions: Vec<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueryOptions {
    pub run: bool,
    pub resource_pool: String,
    pub read_from: ReadFrom,
    pub checkpoint_interval: Duration,
    pub on_error: OnError,
    pub time: TimeSettings,
}

impl Default for QueryOptions {
    fn default() -> Self {
        Self {
            run: true,
            resource_pool: DEFAULT_POOL.to_owned(),
            read_from: ReadFrom::Latest,
            checkpoint_interval: Duration::from_secs(10),
            on_error: OnError::Suspend,
            time: TimeSettings::default(),
        }
    }
}

impl QueryOptions {
    const KEYS: [&str; 6] =
        ["run", "resource_pool", "read_from", "checkpoint_interval", "on_error", "force"];

    /// Applies a statement's options. Returns the value of `FORCE`, which is not stored.
    pub(super) fn apply(&mut self, state: &SessionState, mut options: Options) -> Result<bool> {
        if let Some(run) = options.take("run") {
            self.run = run.boolean()?;
        }
        if let Some(pool) = options.take("resource_pool") {
            let name = pool.text()?;
            if !name.eq_ignore_ascii_case(DEFAULT_POOL) {
                return Err(Error::NotFound {
                    kind: "resource pool".into(),
                    name,
                    span: Some(pool.span),
                });
            }
        }
        if let Some(start) = options.take("read_from") {
            self.read_from = ReadFrom::parse(state, &start)?;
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
        self.time = TimeSettings::take(&mut options)?.or(self.time);
        let force = options.take("force").map_or(Ok(false), |force| force.boolean())?;
        options.finish("a streaming query", &[&Self::KEYS[..], &TimeSettings::KEYS].concat())?;
        Ok(force)
    }
}

impl QueryRecord {
    pub(super) fn all(engine: &Engine) -> Result<Vec<Self>> {
        engine
            .store
            .records(PREFIX)
            .iter()
            .map(|(key, bytes)| catalog::decode(key, bytes))
            .collect()
    }

    pub(super) fn key(&self) -> String {
        format!("{PREFIX}{}", self.id)
    }

    pub(super) fn put(&self, commit: &mut Commit) -> Result<()> {
        commit.put(self.key(), catalog::encode(self)?);
        Ok(())
    }

    pub(super) fn begin_execution(&mut self, engine: &Engine) {
        self.executions.insert(0, engine.store.new_id());
        self.executions.truncate(EXECUTIONS_KEPT);
    }

    /// The topics and tables that it reads.
    pub(super) fn reads(&self) -> Vec<u64> {
        self.inputs.keys().chain(&self.tables).copied().collect()
    }

    /// Where reading of `topic` starts when there is no checkpoint.
    pub(super) fn read_from(&self, topic: TopicId) -> &ReadFrom {
        self.inputs
            .get(&topic)
            .and_then(|input| input.read_from.as_ref())
            .unwrap_or(&self.options.read_from)
    }

    /// Builds the dataflow from the text and the catalog.
    pub(super) fn plan(&self, engine: &Arc<Engine>) -> Result<Dataflow> {
        let state = self.settings.state(engine)?;
        Planner::streaming(engine, &state, self.options.time, self.inputs.clone())
            .pinned(&self.widths)
            .body(&self.settings.dialect().parse_body(&self.text)?)
    }

    /// The statement that makes a query like this one.
    pub(crate) fn definition(&self) -> String {
        let QueryOptions { run, resource_pool, read_from, checkpoint_interval, on_error, time } =
            &self.options;
        let mut options = vec![
            format!("run = {}", run.to_string().to_uppercase()),
            format!("resource_pool = {}", catalog::quote_text(resource_pool)),
            format!("read_from = {read_from}"),
            format!("checkpoint_interval = '{}'", iso_duration(*checkpoint_interval)),
            format!("on_error = {}", format!("{on_error:?}").to_uppercase()),
        ];
        options.extend(
            time.given().map(|(key, duration)| format!("{key} = '{}'", iso_duration(duration))),
        );
        format!(
            "CREATE STREAMING QUERY {} WITH ({}) AS DO BEGIN\n{}\nEND DO",
            quote(&self.name),
            options.join(", "),
            self.text.trim()
        )
    }
}
