//! Users, groups and grants, which are one catalog record. Names and paths are in lower case.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use freshetdb_store::Commit;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{ROOT, Rights, Space};
use crate::engine::Engine;
use crate::{Result, catalog};

const KEY: &str = "access";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Directory {
    pub(super) users: BTreeMap<String, User>,
    /// Each with its members.
    pub(super) groups: BTreeMap<String, BTreeSet<String>>,
    /// By path, then by role.
    pub(super) grants: BTreeMap<Space, BTreeMap<String, BTreeMap<String, Rights>>>,
    /// The roles from which `CONNECT` has been revoked.
    pub(super) barred: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct User {
    pub verifier: Option<String>,
    pub no_login: bool,
}

/// The record as it was last decoded.
#[derive(Default)]
pub(crate) struct Cache(RwLock<(Bytes, Arc<Directory>)>);

impl Directory {
    pub(crate) fn of(engine: &Engine) -> Result<Arc<Self>> {
        let Some(stored) = engine.store.record(KEY) else { return Ok(Arc::default()) };
        let (bytes, directory) = engine.access.0.read().clone();
        // The cache keeps its bytes alive, so no other record can be at their address.
        if bytes.as_ptr() == stored.as_ptr() {
            return Ok(directory);
        }
        let directory: Arc<Self> = catalog::decode(KEY, &stored)?;
        *engine.access.0.write() = (stored, Arc::clone(&directory));
        Ok(directory)
    }

    /// The caller has held the DDL lock since it read the directory.
    pub(super) fn put(mut self, commit: &mut Commit) -> Result<()> {
        for paths in self.grants.values_mut() {
            paths.retain(|_, roles| {
                roles.retain(|_, rights| *rights != Rights::NONE);
                !roles.is_empty()
            });
        }
        commit.put(KEY.to_owned(), catalog::encode(&self)?);
        Ok(())
    }

    /// A name with `@` is an identity from outside, which needs no `CREATE USER`.
    pub(super) fn has_user(&self, name: &str) -> bool {
        name == ROOT || name.contains('@') || self.users.contains_key(name)
    }

    pub(crate) fn has_role(&self, name: &str) -> bool {
        self.has_user(name) || self.groups.contains_key(name)
    }

    /// `role`, and every group that it is in, directly or not.
    pub(super) fn roles_of(&self, role: &str) -> BTreeSet<String> {
        let (mut roles, mut unvisited) = (BTreeSet::from([role.to_owned()]), vec![role]);
        while let Some(member) = unvisited.pop() {
            let groups = self.groups.iter().filter(|(_, members)| members.contains(member));
            unvisited.extend(
                groups
                    .map(|(group, _)| group.as_str())
                    .filter(|group| roles.insert((*group).to_owned())),
            );
        }
        roles
    }
}
