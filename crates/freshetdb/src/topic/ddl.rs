//! `CREATE TOPIC` and `ALTER TOPIC`.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::Field;
use freshetdb_dataflow::{Decoding, METADATA_COLUMNS, TopicRead, check_watermark};
use freshetdb_sql::admin::ConsumerAction;
use freshetdb_sql::sqlparser::ast::{self, Ident, Spanned};
use freshetdb_sql::{Column, Name, ObjectKind, Options, Setting};
use freshetdb_store::{Commit, MAX_PARTITIONS, Topic, TopicSpec};

use super::consumers::{self, Consumer};
use super::types::{column_sql, schema_of};
use crate::catalog::{self, quote, quote_text};
use crate::planner::{TimeSettings, watermark_expr};
use crate::{Error, Result, Session};

/// The property that holds the SQL of a topic's watermark.
const WATERMARK: &str = "watermark";
/// The property that holds the name of the column after `WATERMARK FOR`.
const WATERMARK_COLUMN: &str = "watermark_column";

const ALTERABLE: [&str; 4] = ["partitions", "retention_period", "retention_storage_mb", "sealed"];

/// YDB's options for what Freshet does not do.
const MEANINGLESS: [(&[&str], &str); 4] = [
    (
        &[
            "max_active_partitions",
            "partition_count_limit",
            "auto_partitioning_up_utilization_percent",
            "auto_partitioning_stabilization_window",
        ],
        "partitions never split by themselves, as one uses every core; ALTER TOPIC adds them",
    ),
    (
        &["partition_write_speed_bytes_per_second", "partition_write_burst_bytes"],
        "writes have no quota",
    ),
    (&["supported_codecs"], "messages are stored as they are given"),
    (&["metering_mode"], "there is no billing"),
];

pub(crate) async fn create(
    session: &Session,
    name: &Name,
    if_not_exists: bool,
    columns: &[Column],
    watermark: Option<(Ident, Box<ast::Expr>)>,
    consumers: Vec<ConsumerAction>,
    mut options: Options,
) -> Result<()> {
    let engine = &session.engine;
    let mut spec = match columns {
        [] => TopicSpec::raw(&name.text),
        columns => {
            TopicSpec::typed(&name.text, schema_of(&session.state(), columns, &METADATA_COLUMNS)?)
        }
    };
    spec.properties.insert("owner".to_owned(), session.user().to_owned());
    if let Some(key) = options.take("key") {
        spec.key = key
            .names()?
            .iter()
            .map(|column| column_index(&spec, column, key.span))
            .collect::<Result<_>>()?;
    }
    for (key, duration) in TimeSettings::take(&mut options)?.given() {
        spec.properties.insert(key.to_owned(), iso_duration(duration));
    }
    set_options(&mut spec, &mut options)?;
    options.finish("CREATE TOPIC", &[&["key"], &ALTERABLE[..], &TimeSettings::KEYS].concat())?;

    let id = engine.store.new_id();
    if let Some((column, expr)) = watermark {
        let field = spec.schema.field(column_index(&spec, &column.value, column.span)?);
        let decoding = Decoding::Stored(Arc::clone(&spec.schema));
        let planned = watermark_expr(&engine.state, &expr, &decoding)?;
        if !planned.column_refs().iter().any(|used| used.name == *field.name()) {
            return Err(Error::sql(
                format!("the watermark for {} must be computed from that column", column.value),
                expr.span(),
            ));
        }
        let read = TopicRead {
            topic: id,
            name: spec.name.clone(),
            decoding,
            watermark: Some(planned),
            fed_columns: Default::default(),
            time: Default::default(),
        };
        check_watermark(&engine.state, &read)
            .map_err(|error| Error::sql(Error::from(error).to_string(), expr.span()))?;
        spec.properties.insert(WATERMARK_COLUMN.to_owned(), field.name().clone());
        spec.properties.insert(WATERMARK.to_owned(), expr.to_string());
    }
    if catalog::claim(engine, ObjectKind::Topic, name, if_not_exists)? {
        let (mut commit, hold) = (
            Commit::default(),
            consumers::change(engine, &session.state(), id, &mut spec, consumers)?,
        );
        commit.create_topic(id, spec);
        hold(&mut commit);
        engine.store.commit(commit).await?;
    }
    Ok(())
}

pub(crate) async fn alter(
    session: &Session,
    name: &Name,
    if_exists: bool,
    mut set: Options,
    reset: &[Ident],
    consumers: Vec<ConsumerAction>,
) -> Result<()> {
    let engine = &session.engine;
    let topic = match catalog::topic(engine, name) {
        Err(Error::NotFound { .. }) if if_exists => return Ok(()),
        topic => topic?,
    };
    let mut spec = topic.spec().clone();
    for key in reset {
        match key.value.to_lowercase().as_str() {
            "retention_period" => spec.retention_period = None,
            "retention_storage_mb" => spec.retention_bytes = None,
            _ => {
                return Err(Error::sql(
                    "only retention_period and retention_storage_mb can be reset",
                    key.span,
                ));
            }
        }
    }
    set_options(&mut spec, &mut set)?;
    set.finish("ALTER TOPIC", &ALTERABLE)?;
    let is_changelog =
        || engine.queries.all().iter().any(|query| query.record().changelogs.contains(&topic.id()));
    if spec.partitions > 1 && is_changelog() {
        return Err(Error::sql(
            format!(
                "a query writes `{name}` as a changelog, which needs one partition to stay in order"
            ),
            name.span,
        ));
    }
    let (mut commit, hold) = (
        Commit::default(),
        consumers::change(engine, &session.state(), topic.id(), &mut spec, consumers)?,
    );
    commit.alter_topic(topic.id(), spec);
    hold(&mut commit);
    engine.store.commit(commit).await?;
    Ok(())
}

fn set_options(spec: &mut TopicSpec, options: &mut Options) -> Result<()> {
    for (keys, reason) in MEANINGLESS {
        if let Some(setting) = keys.iter().find_map(|key| options.take(key)) {
            return Err(Error::sql(
                format!("option {} is not supported: {reason}", setting.key),
                setting.span,
            ));
        }
    }
    options
        .take("auto_partitioning_strategy")
        .map(|strategy| strategy.choice(&["disabled"]))
        .transpose()?;
    let partitions = match ["partitions", "min_active_partitions"].map(|key| options.take(key)) {
        [Some(_), Some(other)] => {
            return Err(Error::sql(
                "min_active_partitions is another name for partitions; give one",
                other.span,
            ));
        }
        [one, other] => one.or(other),
    };
    if let Some(partitions) = partitions {
        spec.partitions = within(&partitions, u64::from(MAX_PARTITIONS))? as u32;
    }
    if let Some(period) = options.take("retention_period") {
        spec.retention_period = Some(period.duration()?);
    }
    if let Some(megabytes) = options.take("retention_storage_mb") {
        spec.retention_bytes =
            Some(megabytes.integer()?.saturating_mul(1 << 20)).filter(|&bytes| bytes > 0);
    }
    if let Some(sealed) = options.take("sealed") {
        spec.sealed = sealed.boolean()?;
    }
    Ok(())
}

fn within(setting: &Setting, most: u64) -> Result<u64> {
    let value = Some(setting.integer()?).filter(|value| (1..=most).contains(value));
    value.ok_or_else(|| {
        Error::sql(format!("option {} must be from 1 to {most}", setting.key), setting.span)
    })
}

fn column_index(spec: &TopicSpec, name: &str, span: crate::Span) -> Result<usize> {
    let found = spec
        .schema
        .fields()
        .iter()
        .position(|field| field.name().to_lowercase() == name.to_lowercase());
    found.ok_or_else(|| Error::sql(format!("topic `{}` has no column `{name}`", spec.name), span))
}

pub(crate) fn watermark_text(spec: &TopicSpec) -> Option<&str> {
    spec.properties.get(WATERMARK).map(String::as_str)
}

/// The settings for idleness and clock skew that the topic was made with.
pub(crate) fn time_settings(spec: &TopicSpec) -> Result<TimeSettings> {
    let [idle_timeout, max_clock_skew, idle_advance] = TimeSettings::KEYS.map(|key| {
        let text = spec
            .properties
            .get(key)
            .map(|text| ast::Expr::value(ast::Value::SingleQuotedString(text.clone())));
        text.as_ref().map(freshetdb_sql::duration).transpose()
    });
    Ok(TimeSettings {
        idle_timeout: idle_timeout?,
        max_clock_skew: max_clock_skew?,
        idle_advance: idle_advance?,
    })
}

pub(crate) fn key_names(spec: &TopicSpec) -> Vec<&str> {
    spec.key.iter().map(|&index| spec.schema.field(index).name().as_str()).collect()
}

/// A duration in ISO 8601.
pub(crate) fn iso_duration(duration: Duration) -> String {
    match (duration.as_secs(), duration.subsec_nanos()) {
        (seconds @ 1.., 0) if seconds % 86_400 == 0 => format!("P{}D", seconds / 86_400),
        (seconds, 0) => format!("PT{seconds}S"),
        (seconds, nanos) => format!("PT{}S", format!("{seconds}.{nanos:09}").trim_end_matches('0')),
    }
}

/// The statement that makes a topic like this one.
pub(crate) fn definition(topic: &Topic) -> String {
    let spec = topic.spec();
    let column = |field: &Arc<Field>| column_sql(field, field.is_nullable());
    let watermark = spec.properties.get(WATERMARK_COLUMN).zip(watermark_text(spec));
    let watermark =
        watermark.map(|(column, expr)| format!("WATERMARK FOR {} AS {expr}", quote(column)));
    let consumers =
        Consumer::all(spec).unwrap_or_default().into_values().map(|consumer| consumer.definition());
    let columns: Vec<_> = spec
        .schema
        .fields()
        .iter()
        .filter(|_| !spec.raw)
        .map(column)
        .chain(watermark)
        .chain(consumers)
        .collect();
    let columns =
        if columns.is_empty() { String::new() } else { format!(" ({})", columns.join(", ")) };

    let mut options = vec![format!("partitions = {}", spec.partitions)];
    if !spec.key.is_empty() {
        options.push(format!(
            "key = ({})",
            key_names(spec).into_iter().map(quote).collect::<Vec<_>>().join(", ")
        ));
    }
    options.extend(
        spec.retention_period
            .map(|period| format!("retention_period = '{}'", iso_duration(period))),
    );
    options.extend(
        spec.retention_bytes.map(|bytes| format!("retention_storage_mb = {}", bytes >> 20)),
    );
    options.extend(
        TimeSettings::KEYS
            .iter()
            .filter_map(|key| Some(format!("{key} = {}", quote_text(spec.properties.get(*key)?)))),
    );
    options.extend(spec.sealed.then(|| "sealed = TRUE".to_owned()));
    format!("CREATE TOPIC {}{columns} WITH ({})", quote(&spec.name), options.join(", "))
}
