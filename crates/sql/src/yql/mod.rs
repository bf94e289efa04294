//! YDB's SQL, read into the same trees as the standard dialect.
//!
//! YQL has a grammar of its own here, so whatever has no translation is a syntax error. `$names`
//! and lambdas are expanded as they are read. What depends on types or on a table's columns is left
//! to the planner, as a call of [`TYPED`], [`TABLE_ROW`] or [`FLATTEN`].

mod aggregates;
mod change;
mod expr;
mod from;
mod functions;
mod literal;
mod names;
mod operand;
mod over;
mod select;
mod tokens;
pub(crate) mod tree;
mod types;
pub(crate) mod walk;

pub(crate) use change::prepare_values;
pub(crate) use names::Scope;
pub(crate) use tokens::tokenize;
pub use tree::{arguments_of, text, text_of, typed};
pub use types::JSON;

/// `(__yql('operation', arguments...) + NULL)` is an operation whose meaning depends on the types
/// of its arguments. An operator is the one place where DataFusion shows a planner those types.
pub const TYPED: &str = "__yql";

/// `__yql_table_row()` is a struct of the columns of its `FROM`.
pub const TABLE_ROW: &str = "__yql_table_row";

/// `(SELECT __yql_flatten('kind' [, value, 'name']) FROM table)` is the table after one `FLATTEN`.
/// The kind is `list`, `optional`, `any` or `columns`.
pub const FLATTEN: &str = "__yql_flatten";
