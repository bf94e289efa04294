//! Statements about users, rights, resource pools and consumers.

mod consumers;
mod pools;
mod rights;
mod roles;

pub use consumers::ConsumerAction;
pub use pools::{PoolAction, PoolStatement};
pub use rights::Grant;
pub use roles::{Login, Password, RoleStatement};
