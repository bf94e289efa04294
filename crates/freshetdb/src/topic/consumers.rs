//! Consumers: named positions in a topic, which the query that reads through one keeps up to date.

use std::collections::BTreeMap;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use freshetdb_dataflow::Progress;
use freshetdb_sql::Options;
use freshetdb_sql::admin::ConsumerAction;
use freshetdb_sql::sqlparser::ast::Ident;
use freshetdb_store::{Commit, Topic, TopicId, TopicSpec};
use serde::{Deserialize, Serialize};

use crate::access::{Access, Space};
use crate::catalog::{self, quote};
use crate::engine::Engine;
use crate::query::QueryRecord;
use crate::sys::Columns;
use crate::{Error, ReadFrom, Result};

const PROPERTY: &str = "consumers";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Consumer {
    /// Names its position, and its hold on the topic.
    pub id: u64,
    pub name: String,
    /// Whether `retention_period` waits for it.
    pub important: bool,
    /// It skips what was written before this time.
    pub read_from: Option<i64>,
}

impl Consumer {
    /// By name in lower case.
    pub(crate) fn all(spec: &TopicSpec) -> Result<BTreeMap<String, Self>> {
        let stored = spec.properties.get(PROPERTY);
        stored.map_or(Ok(BTreeMap::new()), |stored| {
            catalog::decode(&format!("of topic {}", spec.name), stored.as_bytes())
        })
    }

    pub(crate) fn key(&self) -> String {
        format!("consumer/{}", self.id)
    }

    /// The next offset of each partition. Those that are missing are at 0.
    fn position(&self, engine: &Engine) -> Result<Vec<u64>> {
        engine
            .store
            .record(&self.key())
            .map_or(Ok(Vec::new()), |stored| catalog::decode(&self.key(), &stored))
    }

    fn move_to(&self, topic: TopicId, offsets: &[u64], commit: &mut Commit) -> Result<()> {
        commit.put(self.key(), catalog::encode(&offsets)?);
        match self.important {
            true => commit.set_hold(topic, self.id, offsets.to_vec()),
            false => commit.release_hold(topic, self.id),
        }
        Ok(())
    }

    fn set(&mut self, state: &SessionState, mut options: Options) -> Result<()> {
        if let Some(important) = options.take("important") {
            self.important = important.boolean()?;
        }
        if let Some(start) = options.take("read_from") {
            let seconds = start.integer().ok().map(|seconds| {
                i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(1_000_000_000)
            });
            self.read_from = Some(
                match seconds.map_or_else(
                    || ReadFrom::parse(state, &start),
                    |nanos| Ok(ReadFrom::WriteTime(nanos)),
                ) {
                    Ok(ReadFrom::WriteTime(nanos)) => nanos,
                    _ => {
                        return Err(Error::sql(
                            "a consumer's read_from must be a timestamp, or seconds since 1970",
                            start.span,
                        ));
                    }
                },
            );
        }
        options.take("type").map(|kind| kind.choice(&["streaming"])).transpose()?;
        if let Some(period) = options.take("availability_period") {
            let message = "option availability_period is not supported; set important = TRUE, or lengthen the topic's retention_period";
            return Err(Error::sql(message, period.span));
        }
        Ok(options.finish("a consumer", &["important", "read_from", "type"])?)
    }

    /// As `CREATE TOPIC` spells it.
    pub(super) fn definition(&self) -> String {
        let start = self
            .read_from
            .map(|time| format!(", read_from = {}", ReadFrom::WriteTime(time)))
            .unwrap_or_default();
        format!(
            "CONSUMER {} WITH (important = {}{start})",
            quote(&self.name),
            self.important.to_string().to_uppercase()
        )
    }
}

/// Applies `actions` to `spec`, and returns what its commit must do once the topic is there.
pub(super) fn change(
    engine: &Engine,
    state: &SessionState,
    topic: TopicId,
    spec: &mut TopicSpec,
    actions: Vec<ConsumerAction>,
) -> Result<impl FnOnce(&mut Commit) + use<>> {
    let (mut consumers, mut holds, mut dropped) =
        (Consumer::all(spec)?, BTreeMap::new(), Vec::new());
    for action in actions {
        let (ConsumerAction::Add(name, _)
        | ConsumerAction::Set(name, _)
        | ConsumerAction::Reset(name, _)
        | ConsumerAction::Drop(name)) = &action;
        let Ident { value: name, span, .. } = name.clone();
        let mut consumer = match (
            consumers.remove(&name.to_lowercase()),
            matches!(action, ConsumerAction::Add(..)),
        ) {
            (Some(consumer), false) => consumer,
            (None, true) => Consumer {
                id: engine.store.new_id(),
                name: name.clone(),
                important: false,
                read_from: None,
            },
            (Some(_), true) => return Err(Error::AlreadyExists { kind: "consumer".into(), name }),
            (None, false) => {
                return Err(Error::NotFound { kind: "consumer".into(), name, span: Some(span) });
            }
        };
        match action {
            ConsumerAction::Add(_, options) | ConsumerAction::Set(_, options) => {
                consumer.set(state, options)?
            }
            ConsumerAction::Reset(_, keys) => {
                for key in keys {
                    match key.value.to_lowercase().as_str() {
                        "important" => consumer.important = false,
                        "read_from" => consumer.read_from = None,
                        _ => {
                            return Err(Error::sql(
                                "only important and read_from can be reset",
                                key.span,
                            ));
                        }
                    }
                }
            }
            ConsumerAction::Drop(_) => {
                if let Some(user) = reader(engine, topic, &name) {
                    return Err(Error::InUse {
                        name,
                        user_kind: freshetdb_sql::ObjectKind::StreamingQuery,
                        user,
                    });
                }
                holds.insert(consumer.id, None);
                dropped.push(consumer.key());
                continue;
            }
        }
        holds.insert(
            consumer.id,
            consumer.important.then(|| consumer.position(engine)).transpose()?,
        );
        consumers.insert(name.to_lowercase(), consumer);
    }
    spec.properties.insert(PROPERTY.to_owned(), catalog::encode_text(&consumers)?);
    Ok(move |commit: &mut Commit| {
        dropped.into_iter().for_each(|key| commit.delete(key));
        for (holder, offsets) in holds {
            match offsets {
                Some(offsets) => commit.set_hold(topic, holder, offsets),
                None => commit.release_hold(topic, holder),
            }
        }
    })
}

/// Adds to `commit` the move of a query's consumer, if it has one, to where the query stands.
pub(crate) fn follow(
    engine: &Engine,
    query: &QueryRecord,
    progress: &Progress,
    commit: &mut Commit,
) -> Result<()> {
    let Some(name) = &query.consumer else { return Ok(()) };
    for source in &progress.sources {
        if let Some(topic) = engine.store.topic(source.topic)
            && let Some(consumer) = Consumer::all(topic.spec())?.get(name)
        {
            consumer.move_to(source.topic, &source.offsets, commit)?;
        }
    }
    Ok(())
}

/// The query that reads `topic` through this consumer.
pub(crate) fn reader(engine: &Engine, topic: TopicId, consumer: &str) -> Option<String> {
    let mut queries = engine.queries.all().into_iter().map(|query| query.record());
    let reader = queries.find(|query| {
        query.consumer == Some(consumer.to_lowercase()) && query.inputs.contains_key(&topic)
    });
    reader.map(|query| query.name.clone())
}

/// `.sys/topic_consumers`: a row for each partition of each consumer.
pub(crate) fn rows(access: &Access) -> Result<RecordBatch> {
    struct Row<'a> {
        topic: &'a Topic,
        consumer: Consumer,
        query: Option<String>,
        partition: usize,
        unread: std::ops::Range<u64>,
    }
    let (topics, mut rows) = (catalog::topics(access.engine), Vec::new());
    for topic in
        topics.iter().filter(|topic| access.may_describe(Space::Object, &topic.spec().name))
    {
        for consumer in Consumer::all(topic.spec())?.into_values() {
            let position = consumer.position(access.engine)?;
            let query = reader(access.engine, topic.id(), &consumer.name)
                .filter(|query| access.may_describe(Space::Query, query));
            let starts = consumer
                .read_from
                .map_or(ReadFrom::Earliest, ReadFrom::WriteTime)
                .resolve(topic)?;
            for (partition, (start, end)) in starts.into_iter().zip(topic.end_offsets()).enumerate()
            {
                let unread =
                    position.get(partition).map_or(start, |read| start.max(*read)).min(end)..end;
                rows.push(Row {
                    topic,
                    consumer: consumer.clone(),
                    query: query.clone(),
                    partition,
                    unread,
                });
            }
        }
    }
    Columns::of(&rows)
        .text("Topic", |row| row.topic.spec().name.clone())
        .text("Consumer", |row| row.consumer.name.clone())
        .count("Partition", |row| row.partition as u64)
        .count("CommittedOffset", |row| row.unread.start)
        .count("EndOffset", |row| row.unread.end)
        .count("Lag", |row| row.unread.end - row.unread.start)
        .flag("Important", |row| row.consumer.important)
        .time("ReadFrom", |row| row.consumer.read_from)
        .text("Query", |row| row.query.clone())
        .finish()
}
