//! Who may do what.
//!
//! Every check is a call on [`Access`]. A statement's own needs are listed in [`statements`], and
//! what it reads is checked as the planner resolves each name, in views and subqueries too.

mod check;
mod directory;
mod grants;
mod password;
mod rights;
mod roles;
mod statements;

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::prelude::SessionConfig;

pub(crate) use check::{Access, POOLS, Space};
pub(crate) use directory::{Cache, Directory};
pub(crate) use grants::{forget, forget_all, grant, permissions};
pub(crate) use rights::Rights;
pub(crate) use roles::{change_roles, log_in};

use crate::catalog;
use crate::engine::Engine;

/// The user who may do anything.
pub(crate) const ROOT: &str = "root";

/// The user that a DataFusion session acts for. One that has none acts for [`ROOT`].
struct Actor(String);

pub(crate) fn root() -> String {
    ROOT.to_owned()
}

pub(crate) fn user_of(config: &SessionConfig) -> String {
    config.get_extension::<Actor>().map_or_else(root, |actor| actor.0.clone())
}

/// Has `state` act for `user`, and show that user's view of the catalog.
pub(crate) fn act_as(engine: &Arc<Engine>, state: &mut SessionState, user: &str) {
    state.config_mut().set_extension(Arc::new(Actor(user.to_owned())));
    state.register_catalog_list(catalog::catalog_list(Arc::downgrade(engine), user));
}

/// Has `state` act for the same user as `outer`.
pub(crate) fn inherit(state: &mut SessionState, outer: &SessionState) {
    state.config_mut().set_extension(Arc::new(Actor(user_of(outer.config()))));
    state.register_catalog_list(Arc::clone(outer.catalog_list()));
}
