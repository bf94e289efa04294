//! A session's dialect, and the operations that YQL is translated into.

mod advice;
mod arithmetic;
mod cast;
mod containers;
mod documents;
mod json_path;
mod kernel;
mod operations;
mod serialize;
mod strings;
mod time;

use std::sync::Arc;

use datafusion::prelude::{SessionConfig, SessionContext};
use freshetdb_sql::{BodyStatement, Definition, Dialect, Language, Statement, yql};

pub(crate) use self::advice::advise;
pub(crate) use self::arithmetic::common_type_of;
pub(crate) use self::documents::DOCUMENT;
pub(crate) use self::operations::{TypedOperations, typed_udf};
use crate::{Error, Result, Session, Span};

impl Session {
    /// The dialect that `SET dialect` has chosen.
    pub fn dialect(&self) -> Dialect {
        self.language().dialect
    }

    fn language(&self) -> Arc<Language> {
        language(self.context.state_ref().read().config())
    }
}

/// How a session with this configuration reads SQL.
pub(crate) fn language(config: &SessionConfig) -> Arc<Language> {
    config.get_extension().unwrap_or_default()
}

pub(crate) fn change_language(context: &SessionContext, change: impl FnOnce(&mut Language)) {
    let state = context.state_ref();
    let mut state = state.write();
    let mut language = language(state.config());
    change(Arc::make_mut(&mut language));
    state.config_mut().set_extension(language);
}

/// Runs `SET dialect = name`.
pub(crate) fn choose(context: &SessionContext, name: &str) -> Result<()> {
    let dialect = match name.to_lowercase().as_str() {
        "standard" => Dialect::Standard,
        "yql" => Dialect::Yql,
        _ => {
            let message =
                format!("dialect '{name}' is not supported; the dialects are 'standard' and 'yql'");
            return Err(Error::sql(message, Span::empty()));
        }
    };
    change_language(context, |language| language.dialect = dialect);
    Ok(())
}

/// Reads a statement in the session's dialect.
pub(crate) fn parse(session: &Session, sql: &str) -> Result<Statement> {
    Ok(session.language().parse(sql)?)
}

/// Runs a definition or a `PRAGMA` that stands on its own, and returns its tag.
pub(crate) fn define(session: &Session, statement: BodyStatement) -> Result<&'static str> {
    let text = match &statement {
        BodyStatement::Define { value: Definition::Expr(written), .. } => yql::text_of(written),
        _ => None,
    };
    let Some(text) = text else {
        return Err(Error::sql(
            "this can stand only in the body of a streaming query",
            Span::empty(),
        ));
    };
    let mut language = Arc::unwrap_or_clone(session.language());
    language.definitions.push(text.to_owned());
    // Each statement reads all the definitions again, so together they must be within its limits.
    language.parse_query("SELECT 1")?;
    change_language(&session.context, |own| *own = language);
    Ok("DEFINE")
}
