//! The DDL of pools and classifiers. The caller holds the DDL lock.

use freshetdb_sql::admin::{PoolAction, PoolStatement};
use freshetdb_sql::{Name, Setting};
use freshetdb_store::Commit;

use super::{Classifier, DEFAULT, Limit, PoolRecord};
use crate::access::{self, Directory, POOLS, Space};
use crate::engine::Engine;
use crate::{Error, Result, Session, catalog};

const RANK_STEP: u64 = 1000;

/// Returns the statement's tag.
pub(crate) async fn define(session: &Session, statement: PoolStatement) -> Result<&'static str> {
    let tags = match statement.action {
        PoolAction::Create => ["CREATE RESOURCE POOL", "CREATE RESOURCE POOL CLASSIFIER"],
        PoolAction::Alter => ["ALTER RESOURCE POOL", "ALTER RESOURCE POOL CLASSIFIER"],
        PoolAction::Drop => ["DROP RESOURCE POOL", "DROP RESOURCE POOL CLASSIFIER"],
    };
    match statement.is_classifier {
        false => pool(session, statement).await.map(|()| tags[0]),
        true => classifier(&session.engine, statement).await.map(|()| tags[1]),
    }
}

/// What the statement works on: the `existing` thing, or a `new` one. `None` if it has nothing to do.
fn subject<T>(
    statement: &PoolStatement,
    kind: &str,
    existing: Option<T>,
    new: impl FnOnce() -> T,
) -> Result<Option<T>> {
    match (statement.action == PoolAction::Create, existing) {
        (true, None) => Ok(Some(new())),
        (false, Some(existing)) => Ok(Some(existing)),
        _ if statement.is_optional => Ok(None),
        (true, Some(_)) => {
            Err(Error::AlreadyExists { kind: kind.to_owned(), name: statement.name.text.clone() })
        }
        (false, None) => Err(Error::not_found(kind, &statement.name)),
    }
}

async fn pool(session: &Session, statement: PoolStatement) -> Result<()> {
    let engine = &session.engine;
    let existing =
        engine.pools.named(&statement.name.text).map(|pool| PoolRecord::clone(&pool.record()));
    let new = || PoolRecord {
        id: engine.store.new_id(),
        name: statement.name.text.clone(),
        owner: session.user().to_owned(),
        limits: Default::default(),
    };
    let Some(mut record) = subject(&statement, "resource pool", existing, new)? else {
        return Ok(());
    };
    let PoolStatement { action, name, mut set, reset, .. } = statement;
    let mut commit = Commit::default();
    if action == PoolAction::Drop {
        check_unused(engine, &name)?;
        commit.delete(record.key());
        access::forget(engine, Space::Pool, &format!("{POOLS}/{name}"), &mut commit)?;
        engine.store.commit(commit).await?;
        engine.pools.remove(&record);
        return Ok(());
    }

    let spelled = |key: &str| key.to_lowercase().replace("resources_weight", Limit::Weight.key());
    set.settings.iter_mut().for_each(|setting| setting.key = spelled(&setting.key));
    for key in reset {
        let limit = Limit::ALL.into_iter().find(|limit| limit.key() == spelled(&key.value));
        record.limits.remove(&limit.ok_or_else(|| {
            Error::sql(format!("unknown option {} for a resource pool", key.value), key.span)
        })?);
    }
    for (limit, setting) in
        Limit::ALL.into_iter().filter_map(|limit| Some((limit, set.take(limit.key())?)))
    {
        match value(limit, &setting)? {
            Some(_) if record.name == DEFAULT && limit <= Limit::LoadThreshold => {
                return Err(Error::sql(
                    format!("option {} cannot be set on the pool `{DEFAULT}`", setting.key),
                    setting.span,
                ));
            }
            Some(value) => record.limits.insert(limit, value),
            None => record.limits.remove(&limit),
        };
    }
    set.finish("a resource pool", &Limit::ALL.map(Limit::key))?;
    commit.put(record.key(), catalog::encode(&record)?);
    engine.store.commit(commit).await?;
    engine.pools.put(record);
    Ok(())
}

/// `None` for -1, which means no limit.
fn value(limit: Limit, setting: &Setting) -> Result<Option<f64>> {
    let text = setting.text().or_else(|_| setting.expr().map(ToString::to_string))?;
    let (is_count, number) = (limit <= Limit::Queue, text.replace(' ', "").parse::<f64>());
    let most = if is_count || limit == Limit::Weight { 1e9 } else { 100.0 };
    match number {
        Ok(-1.0) => Ok(None),
        Ok(number) if (0.0..=most).contains(&number) && (!is_count || number.fract() == 0.0) => {
            Ok(Some(number))
        }
        _ => Err(Error::sql(
            format!(
                "option {} must be a {}number from 0 to {most}, or -1 for no limit",
                setting.key,
                if is_count { "whole " } else { "" }
            ),
            setting.span,
        )),
    }
}

fn check_unused(engine: &Engine, name: &Name) -> Result<()> {
    let is_it = |pool: &str| pool.to_lowercase() == name.text.to_lowercase();
    let query = engine
        .queries
        .all()
        .into_iter()
        .map(|query| query.record())
        .find(|query| is_it(&query.options.resource_pool));
    let reason = match (
        query,
        engine.pools.classifiers().into_iter().find(|classifier| is_it(&classifier.pool)),
    ) {
        _ if is_it(DEFAULT) => "it always exists".to_owned(),
        (Some(query), _) => format!("it is used by streaming query `{}`", query.name),
        (_, Some(classifier)) => format!("it is used by classifier `{}`", classifier.name),
        _ => return Ok(()),
    };
    Err(Error::sql(format!("resource pool `{name}` cannot be dropped: {reason}"), name.span))
}

async fn classifier(engine: &Engine, statement: PoolStatement) -> Result<()> {
    let (same, others): (Vec<_>, Vec<_>) = engine
        .pools
        .classifiers()
        .into_iter()
        .partition(|known| known.name.to_lowercase() == statement.name.text.to_lowercase());
    let last_rank = others.last().map_or(0, |last| last.rank).saturating_add(RANK_STEP);
    let new = || Classifier {
        name: statement.name.text.clone(),
        rank: last_rank,
        member: None,
        pool: String::new(),
    };
    let Some(mut record) = subject(&statement, "classifier", same.into_iter().next(), new)? else {
        return Ok(());
    };
    let PoolStatement { action, name, mut set, reset, .. } = statement;
    for key in reset {
        match key.value.to_lowercase().as_str() {
            "member_name" => record.member = None,
            "rank" => record.rank = last_rank,
            _ => return Err(Error::sql("only member_name and rank can be reset", key.span)),
        }
    }
    if let Some(pool) = set.take("resource_pool") {
        record.pool = engine.pools.get(&pool.text()?)?.record().name.clone();
    }
    if let Some(member) = set.take("member_name") {
        let role = member.text()?.to_lowercase();
        if !Directory::of(engine)?.has_role(&role) {
            return Err(Error::NotFound {
                kind: "user or group".into(),
                name: role,
                span: Some(member.span),
            });
        }
        record.member = Some(role);
    }
    record.rank =
        set.take("rank").map_or(Ok(record.rank), |rank| rank.integer())?.min(i64::MAX as u64);
    set.finish("a classifier", &["resource_pool", "member_name", "rank"])?;
    if record.pool.is_empty() {
        return Err(Error::sql("a classifier needs RESOURCE_POOL", name.span));
    }
    if let Some(other) = others.iter().find(|other| other.rank == record.rank) {
        return Err(Error::sql(
            format!("classifier `{}` has rank {} already", other.name, other.rank),
            name.span,
        ));
    }

    let mut commit = Commit::default();
    match action {
        PoolAction::Drop => commit.delete(record.key()),
        _ => commit.put(record.key(), catalog::encode(&record)?),
    }
    engine.store.commit(commit).await?;
    *engine.pools.classifiers.write() = Classifier::all(&engine.store)?;
    Ok(())
}
