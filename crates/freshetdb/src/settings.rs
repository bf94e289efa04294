//! Session settings, and the copy of them that a view or a streaming query keeps.

use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, SetVariable, Statement};
use datafusion::prelude::SessionContext;
use freshetdb_sql::Language;
use freshetdb_sql::sqlparser::ast;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::planner::ready;
use crate::{Error, Result, Span, dialect};

/// Settings that name resolution and memory accounting rely on.
const FIXED: [&str; 4] = [
    "datafusion.catalog.",
    "datafusion.runtime.",
    "datafusion.sql_parser.dialect",
    "datafusion.sql_parser.enable_ident_normalization",
];

/// What SQL text means.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    dialect: Dialect,
    /// The session's `$name = ...` statements.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    definitions: Vec<String>,
    /// The DataFusion settings that differ from a new session's.
    changed: Vec<(String, String)>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
enum Dialect {
    #[default]
    Standard,
    Yql,
}

impl Settings {
    pub(crate) fn of(engine: &Engine, state: &SessionState) -> Self {
        let entries = state
            .config_options()
            .entries()
            .into_iter()
            .zip(engine.state.config_options().entries());
        let changed = entries.filter(|(now, default)| now.value != default.value);
        let language = dialect::language(state.config());
        let (dialect, definitions) = match language.dialect {
            freshetdb_sql::Dialect::Standard => (Dialect::Standard, Vec::new()),
            freshetdb_sql::Dialect::Yql => (Dialect::Yql, language.definitions.clone()),
        };
        Self {
            dialect,
            definitions,
            changed: changed.filter_map(|(now, _)| Some((now.key, now.value?))).collect(),
        }
    }

    /// How to read the text that these settings are stored with.
    pub(crate) fn dialect(&self) -> Language {
        let dialect = match self.dialect {
            Dialect::Standard => freshetdb_sql::Dialect::Standard,
            Dialect::Yql => freshetdb_sql::Dialect::Yql,
        };
        Language { dialect, definitions: self.definitions.clone() }
    }

    /// The state of a session with these settings.
    pub(crate) fn state(&self, engine: &Engine) -> Result<SessionState> {
        let context = SessionContext::new_with_state(engine.state.clone());
        for (variable, value) in self.changed.iter().cloned() {
            ready(context.execute_logical_plan(LogicalPlan::Statement(Statement::SetVariable(
                SetVariable { variable, value },
            ))))?;
        }
        dialect::change_language(&context, |language| *language = self.dialect());
        Ok(context.state())
    }
}

/// Runs `SET` or `RESET`.
pub(crate) async fn change(context: &SessionContext, statement: Statement) -> Result<()> {
    let refuse = |message: String| Err(Error::sql(message, Span::empty()));
    let variable = match &statement {
        Statement::SetVariable(set) if set.variable == "dialect" => {
            return dialect::choose(context, &set.value);
        }
        Statement::SetVariable(set) => &set.variable,
        Statement::ResetVariable(reset) => &reset.variable,
        other => return refuse(format!("{} is not supported", other.name())),
    };
    if FIXED.iter().any(|fixed| variable.starts_with(fixed)) {
        return refuse(format!("{variable} cannot be changed"));
    }
    context.execute_logical_plan(LogicalPlan::Statement(statement)).await?;
    Ok(())
}

/// Plans a statement that DataFusion handles alone.
pub(crate) async fn plan_builtin(
    state: &SessionState,
    statement: Box<ast::Statement>,
) -> Result<LogicalPlan> {
    if let ast::Statement::Set(ast::Set::SetTimeZone { .. }) = *statement {
        return Err(Error::sql(
            "SET TIME ZONE is not supported; write SET datafusion.execution.time_zone = '...'",
            Span::empty(),
        ));
    }
    Ok(state.statement_to_plan(datafusion::sql::parser::Statement::Statement(statement)).await?)
}
