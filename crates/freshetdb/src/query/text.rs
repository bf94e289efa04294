//! Gives a query a text: plans it, and checks how it fits among the others.

use std::collections::BTreeMap;

use freshetdb_dataflow::Dataflow;
use freshetdb_sql::{Body, Name};

use super::{QueryRecord, options};
use crate::access::{Access, Rights, Space};
use crate::planner::Planner;
use crate::settings::Settings;
use crate::topic::consumers::{self, Consumer};
use crate::write::Destination;
use crate::{Error, Result, Session, catalog};

/// From now on the query has the session's settings, and runs with its user's rights.
pub(super) fn set_text(
    session: &Session,
    name: &Name,
    record: &mut QueryRecord,
    body: Body,
) -> Result<Dataflow> {
    let (engine, state) = (&session.engine, session.state());
    session.access()?.require_outputs(&body)?;
    options::apply_pragmas(&body, record)?;
    let mut planner = Planner::streaming(engine, &state, record.options.time, BTreeMap::new());
    let flow = planner.body(&body, record.options.state_ttl)?;
    adopt(session, record, body.text, planner, &flow);
    check_outputs(&session.access()?, name, record)?;
    check_consumer(&session.access()?, name, record)?;
    Ok(flow)
}

/// Gives `record` a text, with all that `planner` has settled in making `flow` of it.
pub(super) fn adopt(
    session: &Session,
    record: &mut QueryRecord,
    text: String,
    mut planner: Planner,
    flow: &Dataflow,
) {
    let engine = &session.engine;
    // A `$name` that no INSERT uses reads nothing.
    planner.inputs.retain(|topic, _| flow.inputs().contains(topic));
    record
        .earlier_reads
        .extend(record.reads().into_iter().filter_map(|id| catalog::name_of(engine, id)));
    (record.text, record.author) = (text, Some(session.user().to_owned()));
    record.settings = Settings::of(engine, &session.state());
    (record.uses, record.inputs, record.widths) = (planner.uses, planner.inputs, planner.widths);
    (record.tables, record.outputs) = (flow.tables(), flow.outputs());
    record.changelogs = flow.changelogs().to_vec();
}

/// What its author should know of how the state of `flow` grows.
pub(super) fn state_notice(record: &QueryRecord, flow: &Dataflow) -> Option<String> {
    let (name, unbounded) = (&record.name, flow.unbounded_operators());
    let advice = if record.options.state_ttl.is_some() {
        "STATE_TTL does not apply without keys, nor to input that changes"
    } else {
        "STATE_TTL forgets idle keys of input that never changes"
    };
    match unbounded.is_empty() {
        false => Some(format!(
            "the state of `{name}` is unbounded: it grows with the input of {}. {advice}",
            unbounded.join("; ")
        )),
        true => (record.options.state_ttl.is_some() && !flow.expires_state())
            .then(|| format!("STATE_TTL has no effect on `{name}`, which has no unbounded state")),
    }
}

fn check_outputs(access: &Access, name: &Name, record: &QueryRecord) -> Result<()> {
    let engine = access.engine;
    let upstream = engine.queries.upstream_of(record);
    for id in &record.outputs {
        let output = Destination::with_id(engine, *id)?;
        output.check_not_sealed()?;
        let reader =
            upstream.iter().map(|query| query.record()).find(|query| query.reads().contains(id));
        let cycle = match reader {
            _ if record.reads().contains(id) => "it also reads".to_owned(),
            Some(reader) => format!(
                "comes back to it through streaming query `{}`",
                access.shown(Space::Query, &reader.name)
            ),
            None => continue,
        };
        let written = output.name();
        return Err(Error::sql(
            format!(
                "streaming query `{name}` would make a cycle: it writes `{written}`, which {cycle}"
            ),
            name.span,
        ));
    }
    Ok(())
}

fn check_consumer(access: &Access, name: &Name, record: &QueryRecord) -> Result<()> {
    let engine = access.engine;
    let Some(consumer) = &record.consumer else { return Ok(()) };
    for topic in record.inputs.keys().filter_map(|&topic| engine.store.topic(topic)) {
        let found = Consumer::all(topic.spec())?.remove(consumer);
        // Moving it lets retention remove rows.
        if found.as_ref().is_some_and(|found| found.important) {
            access.require(Space::Object, &topic.spec().name, Rights::ALTER)?;
        }
        let fault = match consumers::reader(engine, topic.id(), consumer) {
            _ if found.is_none() => {
                "does not exist; ALTER TOPIC ... ADD CONSUMER makes it".to_owned()
            }
            Some(other) if other != record.name => {
                format!("is used by streaming query `{}`", access.shown(Space::Query, &other))
            }
            _ => continue,
        };
        return Err(Error::sql(
            format!("consumer `{consumer}` of topic `{}` {fault}", topic.spec().name),
            name.span,
        ));
    }
    Ok(())
}
