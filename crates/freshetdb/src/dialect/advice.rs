//! Points a user who wrote YQL in the standard dialect to `SET dialect`.

use std::sync::Arc;

use freshetdb_sql::sqlparser::ast::SetExpr;
use freshetdb_sql::{
    BodyStatement, Column, Definition, Dialect, Language, Query, Statement, TableDefinition,
};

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
    let (queries, columns) = parts(&statement, dialect);
    let mut state = session.state();
    state.config_mut().set_extension(Arc::new(Language::from(dialect)));
    for query in queries {
        Planner::finite(&session.engine, &state).query(query)?;
    }
    topic::schema_of(&state, columns, &[]).map(drop)
}

fn parts(statement: &Statement, dialect: Dialect) -> (Vec<&Query>, &[Column]) {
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
        | Statement::CreateMaterializedView { query, .. }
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
            let mut queries = Vec::new();
            for statement in &body.statements {
                match statement {
                    BodyStatement::Insert(insert) => queries.push(&insert.source),
                    // What follows a standard definition cannot be planned without it.
                    BodyStatement::Define { value, .. } if dialect == Dialect::Standard => {
                        if let Definition::Query(query) = value {
                            queries.push(query);
                        }
                        break;
                    }
                    _ => {}
                }
            }
            queries
        }
        _ => Vec::new(),
    };
    (queries, &[])
}

fn is_values(query: &Query) -> bool {
    matches!(*query.ast.body, SetExpr::Values(_))
}
