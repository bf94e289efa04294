//! What one user may do at this moment.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Directory, ROOT, Rights};
use crate::engine::Engine;
use crate::{Error, Result, catalog};

/// The directory of resource pools. It inherits nothing from `/`.
pub(crate) const POOLS: &str = ".metadata/workload_manager/pools";

/// The kinds of thing that a path can name. One path may name several, with different owners, so
/// each has its own grants. Only a directory's are inherited.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Space {
    Directory,
    /// A topic, a table or a view.
    Object,
    Query,
    Pool,
}

pub(crate) struct Access<'a> {
    pub engine: &'a Engine,
    pub user: String,
    pub(super) directory: Arc<Directory>,
    pub roles: BTreeSet<String>,
    pub is_administrator: bool,
}

impl<'a> Access<'a> {
    pub(crate) fn of(engine: &'a Engine, user: &str) -> Result<Self> {
        let directory = Directory::of(engine)?;
        let roles = directory.roles_of(user);
        let mut access = Self {
            engine,
            user: user.to_owned(),
            directory,
            roles,
            is_administrator: user == ROOT,
        };
        access.is_administrator |=
            access.granted(Space::Directory, "") | Rights::CONNECT == Rights::ALL;
        Ok(access)
    }

    /// For a call of a session, which needs `CONNECT`.
    pub(crate) fn connected(engine: &'a Engine, user: &str) -> Result<Self> {
        let access = Self::of(engine, user)?;
        let is_barred =
            !access.directory.has_user(user) || !access.roles.is_disjoint(&access.directory.barred);
        if is_barred && user != ROOT { Err(access.denied("CONNECT on `/`")) } else { Ok(access) }
    }

    fn granted(&self, space: Space, path: &str) -> Rights {
        let grants = self.directory.grants.get(&space).and_then(|paths| paths.get(path));
        let own = grants
            .into_iter()
            .flat_map(|grants| self.roles.iter().filter_map(|role| grants.get(role)));
        own.fold(Rights::NONE, |all, rights| all | *rights)
    }

    /// What is granted on `path` and on the directories above it, whether or not it exists.
    fn inherited(&self, space: Space, path: &str) -> Rights {
        let path = path.to_lowercase();
        let above = path
            .match_indices('/')
            .map(|(end, _)| &path[..end])
            .chain((!path.starts_with('.')).then_some(""));
        above.fold(self.granted(space, &path), |all, directory| {
            all | self.granted(Space::Directory, directory)
        })
    }

    /// Those of `rights` that the user lacks. Any right on a thing lets its holder describe it.
    fn lacking(&self, space: Space, path: &str, rights: Rights) -> Rights {
        if self.is_administrator {
            return Rights::NONE;
        }
        let held = self.inherited(space, path).without(Rights::CONNECT);
        let lacking = rights.without(
            held | Rights::CONNECT | if held == Rights::NONE { held } else { Rights::DESCRIBE },
        );
        let is_owner = || owner(self.engine, space, path).is_some_and(|owner| owner == self.user);
        if lacking == Rights::NONE || is_owner() { Rights::NONE } else { lacking }
    }

    pub(crate) fn holds(&self, space: Space, path: &str, rights: Rights) -> bool {
        self.lacking(space, path, rights) == Rights::NONE
    }

    pub(crate) fn may_describe(&self, space: Space, path: &str) -> bool {
        self.holds(space, path, Rights::DESCRIBE)
    }

    /// `path`, for a message about something that the user did not name.
    pub(crate) fn shown<'p>(&self, space: Space, path: &'p str) -> &'p str {
        if self.may_describe(space, path) { path } else { "(hidden)" }
    }

    /// The error is the same whether or not the thing exists.
    pub(crate) fn require(&self, space: Space, path: &str, rights: Rights) -> Result<()> {
        match self.lacking(space, path, rights) {
            Rights::NONE => Ok(()),
            lacking => {
                Err(self
                    .denied(format!("{lacking} on `{}`", if path.is_empty() { "/" } else { path })))
            }
        }
    }

    /// For making something at `path`, and any directory above it that is not there yet.
    pub(crate) fn require_new(&self, path: &str, right: Rights) -> Result<()> {
        let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        let is_new = !self.is_administrator && !is_directory(self.engine, &self.directory, parent)?;
        self.require(
            Space::Directory,
            parent,
            if is_new { right | Rights::CREATE_DIRECTORY } else { right },
        )
    }

    pub(crate) fn require_administrator(&self, to: &str) -> Result<()> {
        if self.is_administrator {
            Ok(())
        } else {
            Err(self.denied(format!("FULL on `/`, as only an administrator may {to}")))
        }
    }

    /// For reading the topics and tables with these ids. The system's own are filtered elsewhere.
    pub(crate) fn require_reading(&self, ids: impl IntoIterator<Item = u64>) -> Result<()> {
        let names = ids
            .into_iter()
            .filter(|_| !self.is_administrator)
            .filter_map(|id| catalog::name_of(self.engine, id));
        names
            .filter(|name| !catalog::is_reserved(name))
            .try_for_each(|name| self.require(Space::Object, &name, Rights::SELECT_ROW))
    }

    pub(crate) fn denied(&self, needs: impl Into<String>) -> Error {
        Error::Denied { user: self.user.clone(), needs: needs.into() }
    }
}

pub(super) fn owner(engine: &Engine, space: Space, path: &str) -> Option<String> {
    match space {
        Space::Directory => None,
        Space::Object => catalog::owner(engine, path),
        Space::Query => Some(engine.queries.named(path)?.record().owner.clone()),
        Space::Pool => Some(
            engine
                .pools
                .named(path.to_lowercase().strip_prefix(POOLS)?.strip_prefix('/')?)?
                .record()
                .owner
                .clone(),
        ),
    }
}

/// Every topic, table, view, query and pool.
pub(super) fn everything(engine: &Engine) -> Result<Vec<(Space, String)>> {
    let objects = catalog::objects(engine)?.into_iter().map(|(name, _)| (Space::Object, name));
    let queries =
        engine.queries.all().into_iter().map(|query| (Space::Query, query.record().name.clone()));
    let pools = engine.pools.all().into_iter().map(|pool| (Space::Pool, pool.path()));
    Ok(objects.chain(queries).chain(pools).collect())
}

/// A directory exists while something is in it, or a grant names it.
pub(super) fn is_directory(engine: &Engine, directory: &Directory, path: &str) -> Result<bool> {
    let path = path.to_lowercase();
    if path.is_empty()
        || directory.grants.get(&Space::Directory).is_some_and(|paths| paths.contains_key(&path))
    {
        return Ok(true);
    }
    let prefix = format!("{path}/");
    Ok(everything(engine)?.iter().any(|(_, name)| name.to_lowercase().starts_with(&prefix)))
}
