//! What is stored about a streaming query's definition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshetdb_dataflow::Dataflow;
use freshetdb_sql::Name;
use freshetdb_store::{Commit, TableId, TopicId};
use serde::{Deserialize, Serialize};

use super::options::QueryOptions;
use crate::access::{self, Access, Rights, Space};
use crate::catalog::{self, quote};
use crate::engine::Engine;
use crate::planner::{Planner, StreamInput, Widths};
use crate::settings::Settings;
use crate::topic::iso_duration;
use crate::write::Destination;
use crate::{Error, ReadFrom, Result};

const PREFIX: &str = "query/";
/// The present execution and the three before it.
const EXECUTIONS_KEPT: usize = 4;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct QueryRecord {
    /// Also names the query's journal, checkpoints, holds and watermarks in the store.
    pub id: u64,
    pub name: String,
    pub owner: String,
    /// The user who last set the text.
    #[serde(default)]
    pub author: Option<String>,
    pub text: String,
    /// What `PRAGMA pq.Consumer` names, in lower case.
    #[serde(default)]
    pub consumer: Option<String>,
    /// `PRAGMA ydb.DisableCheckpoints`: no checkpoint is taken just because time has passed.
    #[serde(default)]
    pub skips_timed_checkpoints: bool,
    pub settings: Settings,
    pub options: QueryOptions,
    /// Every topic, table and view that it needs, in lower case.
    pub uses: BTreeSet<String>,
    pub inputs: BTreeMap<TopicId, StreamInput>,
    /// Set if it keeps a materialized view. Its text is then the view's query.
    #[serde(default)]
    pub view: Option<ViewTarget>,
    /// The tables that it looks up or follows.
    #[serde(default)]
    pub tables: Vec<TableId>,
    /// The topics that it writes as changelogs.
    #[serde(default)]
    pub changelogs: Vec<TopicId>,
    /// The topics and tables that it writes.
    pub outputs: Vec<u64>,
    #[serde(default)]
    pub widths: Widths,
    /// The topics and tables that its earlier texts read.
    #[serde(default)]
    pub earlier_reads: BTreeSet<String>,
    /// Where it began to read each topic.
    #[serde(default)]
    pub origins: BTreeMap<TopicId, Vec<u64>>,
    pub rejected_topic: TopicId,
    /// Newest first.
    pub executions: Vec<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ViewTarget {
    pub table: TableId,
    /// Names for the query's columns, if the view gives any.
    pub columns: Vec<String>,
}

impl QueryRecord {
    /// A query that has no text yet.
    pub(super) fn new(engine: &Engine, name: &Name, owner: &str, options: QueryOptions) -> Self {
        let (id, rejected_topic) = (engine.store.new_id(), engine.store.new_id());
        Self {
            id,
            name: name.text.clone(),
            owner: owner.to_owned(),
            options,
            rejected_topic,
            ..Self::default()
        }
    }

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

    /// Adds the record to `commit`. If the query is to run, that begins an execution.
    pub(super) fn put(&mut self, engine: &Engine, commit: &mut Commit) -> Result<()> {
        if self.options.run {
            self.executions.insert(0, engine.store.new_id());
            self.executions.truncate(EXECUTIONS_KEPT);
        }
        commit.put(self.key(), catalog::encode(self)?);
        Ok(())
    }

    /// The user whose rights it runs with.
    pub(crate) fn author(&self) -> &str {
        self.author.as_ref().unwrap_or(&self.owner)
    }

    /// Whether the user may read all that it has read, and so see rows in its errors and records.
    pub(crate) fn shows_rows_to(&self, access: &Access) -> bool {
        access.require_reading(self.reads()).is_ok()
            && self
                .earlier_reads
                .iter()
                .all(|name| access.holds(Space::Object, name, Rights::SELECT_ROW))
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

    /// Builds the dataflow from the text and the catalog, if its author has the rights.
    pub(super) fn plan(&self, engine: &Arc<Engine>) -> Result<Dataflow> {
        self.plan_as(engine, self.author())
    }

    pub(super) fn plan_as(&self, engine: &Arc<Engine>, user: &str) -> Result<Dataflow> {
        let (mut state, dialect) = (self.settings.state(engine)?, self.settings.dialect());
        let access = Access::connected(engine, user)?;
        access::act_as(engine, &mut state, user);
        let mut planner =
            Planner::streaming(engine, &state, self.options.time, self.inputs.clone())
                .pinned(&self.widths);
        let Some(ViewTarget { table, columns }) = &self.view else {
            let body = dialect.parse_body(&self.text)?;
            access.require_outputs(&body)?;
            return planner.body(&body, self.options.state_ttl);
        };
        let view = planner.materialized(&dialect.parse_query(&self.text)?, columns)?;
        planner.maintain(
            view,
            &Destination::with_id(engine, *table)?.layout(engine)?,
            self.options.state_ttl,
        )
    }

    /// Refuses a user who lacks a right that the text needs, even if the text no longer plans.
    pub(super) fn check_rights_of(&self, engine: &Arc<Engine>, user: &str) -> Result<()> {
        Access::connected(engine, user)?.require_reading(self.reads())?;
        match self.plan_as(engine, user) {
            Err(denied @ Error::Denied { .. }) => Err(denied),
            _ => Ok(()),
        }
    }

    /// The statement that makes a query like this one.
    pub(crate) fn definition(&self) -> String {
        let QueryOptions {
            run,
            resource_pool,
            read_from,
            checkpoint_interval,
            on_error,
            time,
            state_ttl,
        } = &self.options;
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
        options.extend(state_ttl.map(|ttl| format!("state_ttl = '{}'", iso_duration(ttl))));
        if let Some(ViewTarget { columns, .. }) = &self.view {
            let columns: Vec<_> = columns.iter().map(|column| quote(column)).collect();
            let columns = if columns.is_empty() {
                String::new()
            } else {
                format!(" ({})", columns.join(", "))
            };
            return format!(
                "CREATE MATERIALIZED VIEW {}{columns} WITH ({}) AS {}",
                quote(&self.name),
                options.join(", "),
                self.text
            );
        }
        format!(
            "CREATE STREAMING QUERY {} WITH ({}) AS DO BEGIN\n{}\nEND DO",
            quote(&self.name),
            options.join(", "),
            self.text.trim()
        )
    }
}
