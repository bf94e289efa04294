//! Views: stored queries with a name.

use std::collections::BTreeSet;

use freshetdb_sql::sqlparser::ast::Ident;
use freshetdb_sql::{Name, ObjectKind, Query};
use freshetdb_store::Commit;
use serde::{Deserialize, Serialize};

use super::{check_unused, claim, decode, encode};
use crate::access::{self, Space};
use crate::engine::Engine;
use crate::planner::{Planner, Widths};
use crate::settings::Settings;
use crate::{Error, Result, Session};

const PREFIX: &str = "view/";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct View {
    pub name: String,
    #[serde(default = "access::root")]
    pub owner: String,
    pub text: String,
    /// Names for the query's columns, if the view gives any.
    pub columns: Vec<String>,
    pub settings: Settings,
    /// Every topic, table and view under it, in lower case.
    pub uses: BTreeSet<String>,
    #[serde(default)]
    pub widths: Widths,
}

impl View {
    pub(super) fn key(name: &str) -> String {
        format!("{PREFIX}{}", name.to_lowercase())
    }

    pub(super) fn named(engine: &Engine, name: &str) -> Result<Option<Self>> {
        let key = Self::key(name);
        engine.store.record(&key).map(|bytes| decode(&key, &bytes)).transpose()
    }

    pub(super) fn all(engine: &Engine) -> Result<Vec<Self>> {
        engine.store.records(PREFIX).iter().map(|(key, bytes)| decode(key, bytes)).collect()
    }
}

pub(crate) async fn create_view(
    session: &Session,
    name: &Name,
    (or_replace, if_not_exists): (bool, bool),
    columns: &[Ident],
    query: &Query,
) -> Result<()> {
    let engine = &session.engine;
    if !claim(engine, ObjectKind::View, name, or_replace || if_not_exists)? {
        if !or_replace {
            return Ok(());
        }
        check_unused(engine, name)?;
    }
    let state = session.state();
    let columns: Vec<_> = columns.iter().map(|column| column.value.clone()).collect();
    let mut planner = Planner::finite(engine, &state);
    state.optimize(&planner.named_query(query, &columns)?)?;
    if planner.uses.contains(&name.text.to_lowercase()) {
        return Err(Error::sql(format!("view `{name}` would read itself"), name.span));
    }
    let view = View {
        name: name.text.clone(),
        owner: session.user().to_owned(),
        text: query.text.clone(),
        columns,
        settings: Settings::of(engine, &state),
        uses: planner.uses,
        widths: planner.widths,
    };
    let mut commit = Commit::default();
    access::forget(engine, Space::Object, &view.name, &mut commit)?;
    commit.put(View::key(&view.name), encode(&view)?);
    engine.store.commit(commit).await?;
    Ok(())
}
