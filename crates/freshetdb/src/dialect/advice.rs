//! Points a user who wrote YQL in the standard dialect to `SET dialect`.

use std::sync::Arc;

use freshetdb_sql::{BodyStatement, Column, Dialect, Language, Query, Statement, TableDefinition};

use crate::planner::Planner;
use crate::{Error, Result, Session, Span, topic};

/// The error of the statement `sql`, with advice if YQL would not have had it.
pub(crate) fn advise(session: &Session, sql: &str, error: Error) -> Error {
    let is_yql = session.dialect() == Dialect::Standard
        && matches!(error, Error::Sql(_) | Error::DataFusion(_))
        && check(session, sql, Dialect::Standard).is_err()
        && check(session, sql, Dialect::Yql).is_ok();
    if !is_yql {
        return error;
    }
    let message = format!("{error}; if this is YQL, run SET dialect = 'yql' first");
    Error::sql(message, error.span().unwrap_or(Span::empty()))
}

/// Parses `sql` and plans its queries and types, without running anything.
fn check(session: &Session, sql: &str, dialect: Dialect) -> Result<()> {
    let statement = dialect.parse(sql)?;
    let (queries, columns) = parts(&statement);
    let mut state = session.state();
    state.config_mut().set_extension(Arc::new(Language::from(dialect)));
    for query in queries {
        Planner::finite(&session.engine, &state).query(query)?;
    }
    topic::schema_of(&state, columns, &[]).map(drop)
}

fn parts(statement: &Statement) -> (Vec<&Query>, &[Column]) {
    let queries = match statement {
        Statement::CreateTopic { columns, .. } => return (Vec::new(), columns),
        Statement::CreateTable {
            definition: TableDefinition::New { columns, query, .. }, ..
        } => {
            return (query.as_deref().into_iter().collect(), columns);
        }
        Statement::Query(query)
        | Statement::Explain { query, .. }
        | Statement::CreateView { query, .. }
        | Statement::CopyTo { query, .. } => vec![query],
        // The cells of VALUES are not planned as a query, so only text in double quotes is a sign.
        Statement::Insert(insert)
            if is_values(&insert.source) && !insert.source.text.contains('"') =>
        {
            Vec::new()
        }
        Statement::Insert(insert) => vec![&insert.source],
        Statement::CreateStreamingQuery { body, .. }
        | Statement::AlterStreamingQuery { body: Some(body), .. } => {
            // What follows a standard definition cannot be planned without it.
            let sources = body.statements.iter().map_while(|statement| match statement {
                BodyStatement::Insert(insert) => Some(Some(&insert.source)),
                BodyStatement::Define { value: freshetdb_sql::Definition::Expanded(_), .. }
                | BodyStatement::Pragma(_) => Some(None),
                BodyStatement::Define { .. } => None,
            });
            let first_definition = body.statements.iter().find_map(|statement| match statement {
                BodyStatement::Define {
                    value: freshetdb_sql::Definition::Query(query), ..
                } => Some(query),
                _ => None,
            });
            sources.flatten().chain(first_definition).collect()
        }
        _ => Vec::new(),
    };
    (queries, &[])
}

fn is_values(query: &Query) -> bool {
    matches!(*query.ast.body, freshetdb_sql::sqlparser::ast::SetExpr::Values(_))
}
