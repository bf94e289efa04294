//! `.sys/rejected_rows`. Each query has a hidden topic for its own, with a cap on its size, and
//! all `COPY` statements share one.

use std::sync::Arc;

use datafusion::arrow::array::{Int32Array, RecordBatch};
use datafusion::catalog::TableProvider;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Union};
use freshetdb_dataflow::{Decoding, REJECTED_BYTES, Reason, Rejection};
use freshetdb_store::{Commit, Topic, TopicSpec};

use super::Columns;
use crate::access::Access;
use crate::engine::Engine;
use crate::topic::TopicTable;
use crate::{Result, query};

const PREFIX: &str = ".sys/rejected/";

/// A row or a message is cut to this many bytes, so that one cannot push out all the others.
const LONGEST_TEXT: usize = 1 << 20;

pub(crate) fn spec(owner: impl std::fmt::Display) -> Result<TopicSpec> {
    let spec = TopicSpec::typed(format!("{PREFIX}{owner}"), batch("", &[], 0)?.schema());
    Ok(TopicSpec { retention_bytes: Some(REJECTED_BYTES), ..spec })
}

/// The topic for the lines that `COPY` quarantines, which is made when it is first needed.
pub(crate) async fn copy_topic(engine: &Engine) -> Result<Arc<Topic>> {
    let spec = spec("copy")?;
    let _ddl = engine.ddl.lock().await;
    loop {
        if let Some(topic) = engine.store.topic_named(&spec.name) {
            return Ok(topic);
        }
        let mut commit = Commit::default();
        commit.create_topic(engine.store.new_id(), spec.clone());
        engine.store.commit(commit).await?;
    }
}

pub(crate) fn batch(query: &str, rejected: &[Rejection], at: i64) -> Result<RecordBatch> {
    let clip = |text: &str| text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned();
    Columns::of(rejected)
        .text("Query", |_| query.to_owned())
        .text("Reason", |row| {
            if row.reason == Reason::Late { "LATE" } else { "QUARANTINED" }.to_owned()
        })
        .text("Message", |row| clip(&row.message))
        .text("Row", |row| clip(&row.row))
        .time("At", |_| at)
        .text("Topic", |row| Some(row.position.as_ref()?.topic.clone()))
        .add::<Int32Array, _>("Partition", |row| Some(row.position.as_ref()?.partition as i32))
        .count("Offset", |row| Some(row.position.as_ref()?.offset))
        .finish()
}

pub(super) fn table(engine: &Arc<Engine>, access: &Access) -> Result<Arc<dyn TableProvider>> {
    let schema = batch("", &[], 0)?.schema();
    let mut topics = engine.store.topics();
    topics.retain(|topic| topic.spec().name.starts_with(PREFIX) && topic.end_offsets() != [0]);
    let queries = query::visible(access).into_iter().map(|query| query.record());
    let shown: Vec<_> = queries
        .filter(|query| query.shows_rows_to(access))
        .map(|query| query.rejected_topic)
        .collect();
    topics.retain(|topic| access.is_administrator || shown.contains(&topic.id()));
    let scan = |table: Arc<dyn TableProvider>| {
        LogicalPlanBuilder::scan("rejected", provider_as_source(table), None)?.build()
    };
    let tables = topics.iter().map(|topic| {
        TopicTable::new(engine, topic, Decoding::Stored(Arc::clone(&schema))).without_metadata()
    });
    let mut scans = tables.map(|table| scan(Arc::new(table))).collect::<Result<Vec<_>, _>>()?;
    let plan = match scans.len() {
        0 => scan(Arc::new(EmptyTable::new(schema)))?,
        1 => scans.remove(0),
        _ => LogicalPlan::Union(Union::try_new_with_loose_types(
            scans.into_iter().map(Arc::new).collect(),
        )?),
    };
    Ok(Arc::new(ViewTable::new(plan, None)))
}
