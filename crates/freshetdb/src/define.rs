//! Runs DDL, one statement at a time.

use freshetdb_sql::{ObjectKind, Statement};

use crate::{
    Error, Result, Session, Span, access, catalog, pools, query, table, topic, write_stream,
};

/// Returns the statement's tag.
pub(crate) async fn define(session: Session, statement: Statement) -> Result<&'static str> {
    let (session, engine) = (&session, &session.engine);
    let ddl = engine.ddl.lock().await;
    // What it names, and the rights on that, may have changed while it waited.
    session.access()?.authorize(&statement)?;
    let mut started = Vec::new();
    let tag = match statement {
        Statement::CreateTopic { name, if_not_exists, columns, watermark, consumers, options } => {
            topic::create(session, &name, if_not_exists, &columns, watermark, consumers, options)
                .await?;
            "CREATE TOPIC"
        }
        Statement::AlterTopic { name, if_exists, set, reset, consumers } => {
            topic::alter(session, &name, if_exists, set, &reset, consumers).await?;
            "ALTER TOPIC"
        }
        Statement::AddColumns { kind, name, if_exists, columns } => {
            table::add_columns(session, kind, &name, if_exists, columns).await?;
            if kind == ObjectKind::Topic { "ALTER TOPIC" } else { "ALTER TABLE" }
        }
        Statement::CreateWriteStream { name, if_not_exists, target, options } => {
            write_stream::create(engine, &name, if_not_exists, &target, options).await?;
            "CREATE WRITE STREAM"
        }
        Statement::Drop { kind: ObjectKind::WriteStream, name, if_exists } => {
            write_stream::remove(session, &name, if_exists).await?;
            "DROP WRITE STREAM"
        }
        Statement::CreateView { name, or_replace, if_not_exists, columns, query } => {
            catalog::create_view(session, &name, (or_replace, if_not_exists), &columns, &query)
                .await?;
            "CREATE VIEW"
        }
        Statement::CreateStreamingQuery { name, or_replace, if_not_exists, options, body } => {
            started.extend(
                query::create(session, &name, (or_replace, if_not_exists), options, body).await?,
            );
            "CREATE STREAMING QUERY"
        }
        Statement::CreateMaterializedView {
            name,
            or_replace,
            if_not_exists,
            columns,
            options,
            query,
        } => {
            let view = query::materialized::NewView {
                or_replace,
                if_not_exists,
                columns,
                options,
                select: query,
            };
            started.extend(Box::pin(query::materialized::create(session, &name, view)).await?);
            "CREATE MATERIALIZED VIEW"
        }
        Statement::DropMaterializedView { name, if_exists } => {
            query::materialized::remove(session, &name, if_exists).await?;
            "DROP MATERIALIZED VIEW"
        }
        Statement::AlterStreamingQuery { name, if_exists, options, body } => {
            started.extend(query::alter(session, &name, if_exists, options, body).await?);
            "ALTER STREAMING QUERY"
        }
        Statement::ResetStreamingQuery { name, if_exists, truncates } => {
            started.extend(query::reset(session, &name, if_exists, truncates).await?);
            "ALTER STREAMING QUERY"
        }
        Statement::Drop { kind: ObjectKind::StreamingQuery, name, if_exists } => {
            query::remove(engine, &name, if_exists).await?;
            "DROP STREAMING QUERY"
        }
        Statement::Drop { kind, name, if_exists } => {
            catalog::remove(session, kind, &name, if_exists).await?
        }
        Statement::Pool(statement) => pools::define(session, statement).await?,
        Statement::Role(statement) => {
            let tag = access::change_roles(engine, &statement).await?;
            started = query::follow_rights(engine).await;
            tag
        }
        Statement::Grant(grant) => {
            access::grant(session, &grant).await?;
            started = query::follow_rights(engine).await;
            if grant.revokes { "REVOKE" } else { "GRANT" }
        }
        _ => return Err(Error::sql("this statement is not supported", Span::empty())),
    };
    drop(ddl);
    for query in started {
        query.started().await;
    }
    Ok(tag)
}
