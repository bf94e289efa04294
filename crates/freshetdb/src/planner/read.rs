//! Plans `FROM topic WITH (...)` and `FROM table`.

mod decoding;
pub(super) mod format;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::DFSchema;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use freshetdb_dataflow::logical::StreamTable;
use freshetdb_dataflow::{Decoding, TimeOptions, TopicRead, check_watermark};
use freshetdb_formats::MessageOptions;
use freshetdb_sql::Options;
use freshetdb_sql::sqlparser::ast;
use freshetdb_store::{Table, Topic};
use serde::{Deserialize, Serialize};

use super::spelling::respell_expr;
use super::{Planner, change, scalar};
use crate::table::{PARTITION_COLUMNS, StoredTable};
use crate::topic::{self, TopicTable};
use crate::{Error, ReadFrom, Result};

/// A plan, and the metadata columns among those that it shows.
pub(super) type Shown = (LogicalPlan, Vec<&'static str>);

const KEYS: [&str; 5] = ["format", "schema", "watermark", "streaming", "read_from"];

/// Options that YDB or `COPY` has and a read does not, with what to do instead.
const REFUSED: [(&str, &str); 6] = [
    (
        "skip.json.errors",
        "set ON_ERROR = QUARANTINE on the streaming query, which keeps bad messages in `.sys/rejected_rows`",
    ),
    ("shared_reading", "leave it out, as queries read a topic's stored messages directly"),
    ("watermark_granularity", "leave it out, as the watermark moves with every row"),
    ("watermark_drop_late_events", "leave it out, as late rows always go to `.sys/rejected_rows`"),
    (
        "watermark_adjust_late_events",
        "give WATERMARK a longer delay, as a row's time is never changed",
    ),
    (
        "header",
        "write FORMAT = csv_with_names for messages with a header, and FORMAT = csv for those without",
    ),
];

/// Settings for idleness and clock skew. A read's own come first, then its query's, then its topic's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TimeSettings {
    pub idle_timeout: Option<Duration>,
    pub max_clock_skew: Option<Duration>,
    #[serde(default)]
    pub idle_advance: Option<Duration>,
}

impl TimeSettings {
    pub(crate) const KEYS: [&str; 3] =
        ["watermark_idle_timeout", "max_clock_skew", "watermark_idle_advance"];

    pub(crate) fn take(options: &mut Options) -> Result<Self> {
        let [idle_timeout, max_clock_skew, idle_advance] =
            Self::KEYS.map(|key| options.take(key).map(|setting| setting.duration()).transpose());
        Ok(Self {
            idle_timeout: idle_timeout?,
            max_clock_skew: max_clock_skew?,
            idle_advance: idle_advance?,
        })
    }

    /// The settings that are given, by key.
    pub(crate) fn given(self) -> impl Iterator<Item = (&'static str, Duration)> {
        Self::KEYS
            .into_iter()
            .zip([self.idle_timeout, self.max_clock_skew, self.idle_advance])
            .filter_map(|(key, value)| Some((key, value?)))
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            idle_timeout: self.idle_timeout.or(other.idle_timeout),
            max_clock_skew: self.max_clock_skew.or(other.max_clock_skew),
            idle_advance: self.idle_advance.or(other.idle_advance),
        }
    }

    fn resolve(self) -> TimeOptions {
        let default = TimeOptions::default();
        TimeOptions {
            idle_timeout: self.idle_timeout.unwrap_or(default.idle_timeout),
            max_clock_skew: self.max_clock_skew.unwrap_or(default.max_clock_skew),
            idle_advance: self.idle_advance,
        }
    }
}

/// What was settled about one input when its streaming query was created.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StreamInput {
    /// The columns that had a watermark from the topic's writers. Keeping the list keeps the plan.
    fed_columns: BTreeSet<String>,
    /// The start that the text gives, in place of the query's.
    pub read_from: Option<ReadFrom>,
}

/// Plans a watermark over the columns of a read.
pub(crate) fn watermark_expr(
    state: &SessionState,
    expr: &ast::Expr,
    decoding: &Decoding,
) -> Result<Expr> {
    let (mut expr, schema) = (expr.clone(), decoding.schema_with_metadata());
    respell_expr(&mut expr, &schema);
    scalar(state, expr, &DFSchema::try_from(schema)?)
}

impl Planner<'_> {
    /// Scans a topic, showing those of its metadata columns that are `mentioned`.
    pub(super) fn read(
        &mut self,
        topic: &Topic,
        mut options: Options,
        mentioned: &[&'static str],
    ) -> Result<Shown> {
        for (key, advice) in REFUSED {
            if let Some(setting) = options.take(key) {
                let message = format!("option {key} is not supported; {advice}");
                return Err(Error::sql(message, setting.span));
            }
        }
        let decoding = self.decoding(topic, &mut options)?;
        let own_watermark = options.take("watermark");
        let watermark = match (&own_watermark, topic::watermark_text(topic.spec())) {
            (Some(own), _) => {
                let mut expr = own.expr()?.clone();
                self.expand_definitions(&mut expr)?;
                Some(watermark_expr(self.state, &expr, &decoding)?)
            }
            (None, Some(text)) => Some(watermark_expr(
                &self.engine.state,
                &freshetdb_sql::parse_expr(text)?,
                &decoding,
            )?),
            (None, None) => None,
        };
        let time = TimeSettings::take(&mut options)?
            .or(self.streaming.unwrap_or_default())
            .or(topic::time_settings(topic.spec())?);
        let streams = match options.take("streaming") {
            Some(flag) if self.streaming.is_some() && !flag.boolean()? => {
                return Err(Error::sql(
                    "a streaming query reads every topic as a stream",
                    flag.span,
                ));
            }
            flag => flag.map_or(Ok(self.streaming.is_some()), |flag| flag.boolean())?,
        };
        let read_from = options
            .take("read_from")
            .map(|setting| ReadFrom::parse(self.state, &setting))
            .transpose()?;
        options.finish(
            "reading a topic",
            &[&KEYS[..], MessageOptions::READ_KEYS, &TimeSettings::KEYS].concat(),
        )?;

        let input = self.inputs.entry(topic.id()).or_insert_with(|| StreamInput {
            fed_columns: topic.frontier().columns.keys().cloned().collect(),
            read_from: read_from.clone(),
        });
        let name = topic.spec().name.clone();
        let read = TopicRead {
            topic: topic.id(),
            name,
            decoding,
            watermark,
            fed_columns: input.fed_columns.clone(),
            time: time.resolve(),
        };
        if let Some(own) = own_watermark {
            check_watermark(self.state, &read)
                .map_err(|error| Error::sql(Error::from(error).to_string(), own.span))?;
        }
        if self.streaming.is_some() && !self.is_stored && input.read_from != read_from {
            let message = format!(
                "a query reads `{}` once, so all its reads of it need the same READ_FROM, or none",
                read.name
            );
            return Err(Error::sql(message, crate::Span::empty()));
        }

        let width = read.decoding.schema().fields().len();
        let known = if topic.spec().raw { width } else { self.width(topic.id(), width) };
        let (metadata, names): (Vec<_>, _) = (width..)
            .zip(read.decoding.metadata().map(|column| column.name))
            .filter(|(_, name)| mentioned.contains(name))
            .unzip();
        let projection = Some((0..known).chain(metadata).collect());
        let plan = if streams {
            StreamTable { start: read_from.unwrap_or_default().resolve(topic)?, read }
                .into_plan(projection)?
        } else {
            let from = read_from.map(|from| from.resolve(topic)).transpose()?.unwrap_or_default();
            let table = TopicTable::new(self.engine, topic, read.decoding)
                .starting_at(from)
                .with_watermark(read.watermark);
            LogicalPlanBuilder::scan(
                TableReference::bare(read.name),
                provider_as_source(Arc::new(table)),
                projection,
            )?
        };
        Ok((plan.build()?, names))
    }

    /// Scans a table. The one that a statement changes shows all that a new row takes over.
    pub(super) fn read_table(
        &mut self,
        table: &Table,
        mentioned: &[&'static str],
        is_changed: bool,
    ) -> Result<Shown> {
        let layout = self.engine.tables.layout(self.engine, table)?;
        let width = layout.stored.fields().len();
        let declared = layout.hidden..self.width(table.id(), width);
        let hidden = (0..layout.hidden).filter_map(|column| {
            let name = PARTITION_COLUMNS
                .into_iter()
                .find(|name| name == layout.stored.field(column).name());
            Some((column, name.filter(|name| mentioned.contains(name))?))
        });
        let (hidden, names): (Vec<_>, _) = hidden.unzip();
        let projection = (!is_changed).then(|| declared.chain(hidden).collect());
        let name = TableReference::bare(layout.name.as_str());
        let source =
            provider_as_source(Arc::new(StoredTable::new(self.engine, Arc::clone(&layout))));
        let mut plan = LogicalPlanBuilder::scan(name, source, projection)?;
        if is_changed {
            let columns = plan.schema().columns();
            let kept = (0..=width).filter(|&column| Some(column) != layout.change_type);
            plan = plan.project(kept.map(|column| {
                Expr::Column(columns[column].clone()).alias(change::name_of(&layout, column))
            }))?;
        }
        Ok((plan.build()?, names))
    }
}
