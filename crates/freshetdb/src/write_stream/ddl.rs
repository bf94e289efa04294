//! `CREATE` and `DROP WRITE STREAM`. The caller holds the DDL lock.

use std::sync::Arc;

use freshetdb_sql::{Name, ObjectKind, Options};
use freshetdb_store::{Commit, Stream, StreamSpec, StreamType, TableSpec};

use super::{is_default, named};
use crate::engine::Engine;
use crate::write::Destination;
use crate::{Error, Result, Session, catalog};

pub(crate) async fn create(
    engine: &Arc<Engine>,
    name: &Name,
    if_not_exists: bool,
    target: &Name,
    mut options: Options,
) -> Result<()> {
    let kind = options
        .take("type")
        .map_or(Ok(0), |kind| kind.choice(&["committed", "pending", "buffered"]))?;
    let kind = [StreamType::Committed, StreamType::Pending, StreamType::Buffered][kind];
    let ttl = options.take("ttl").map(|ttl| match ttl.duration()? {
        duration if duration.is_zero() => {
            Err(Error::sql("option ttl must be above zero", ttl.span))
        }
        duration => Ok(duration),
    });
    let ttl = ttl.transpose()?;
    options.finish("CREATE WRITE STREAM", &["type", "ttl"])?;
    catalog::check_not_reserved(name)?;
    let destination = Destination::named(engine, target)?;
    destination.check_not_sealed()?;
    let exists = || Error::AlreadyExists {
        kind: ObjectKind::WriteStream.to_string(),
        name: name.text.clone(),
    };
    match named(engine, name) {
        _ if is_default(name) => return Err(exists()),
        Ok(found)
            if if_not_exists
                && (found.spec.target, found.spec.kind) == (destination.id(), kind) =>
        {
            return Ok(());
        }
        Ok(_) if if_not_exists => {
            return Err(Error::sql(
                format!("{}, with another target or type", exists()),
                name.span,
            ));
        }
        Ok(_) => return Err(exists()),
        Err(_) => {}
    }

    let (mut commit, id) = (Commit::default(), engine.store.new_id());
    if let Some(expired) = engine.store.stream_named(&name.text) {
        commit.drop_stream(expired.id);
    }
    commit.create_stream(
        id,
        StreamSpec { name: name.text.clone(), target: destination.id(), kind, ttl },
    );
    if kind != StreamType::Committed {
        let hidden = TableSpec::new(
            format!(".sys/write_streams/{name}"),
            &destination.layout(engine)?.stored,
        );
        commit.create_table(id, Arc::new(hidden));
    }
    engine.store.commit(commit).await?;
    Ok(())
}

pub(crate) async fn remove(session: &Session, name: &Name, if_exists: bool) -> Result<()> {
    let stream = match named(&session.engine, name) {
        Err(_) if if_exists => return Ok(()),
        stream => stream?,
    };
    let mut commit = Commit::default();
    commit.drop_stream(stream.id);
    session.engine.store.commit(commit).await?;
    report_hidden_rows(session, &stream);
    Ok(())
}

/// Tells of the rows that a stream has accepted and now never will publish.
pub(crate) fn report_hidden_rows(session: &Session, stream: &Stream) {
    let hidden = stream.position.end_offset - stream.position.visible_rows;
    if hidden > 0 {
        session.reporter.notice(format!(
            "write stream `{}`: {hidden} row(s) were never published, and are discarded",
            stream.spec.name
        ));
    }
}
