//! The rights that each statement and call needs, besides `SELECT ROW` on what it reads.

use freshetdb_sql::admin::{PoolAction, RoleStatement};
use freshetdb_sql::{
    Body, BodyStatement, CopySource, Effect, Insert, Name, ObjectKind, Statement, TableDefinition,
};

use super::check::owner;
use super::{Access, POOLS, Rights, Space};
use crate::write::CHANGE_TYPE;
use crate::{Result, catalog, sys, write_stream};

/// The session settings that change only what a user's own text means, or how it is shown.
const OWN_SETTINGS: [&str; 5] = [
    "dialect",
    "datafusion.execution.time_zone",
    "datafusion.sql_parser.",
    "datafusion.explain.",
    "datafusion.format.",
];

impl Access<'_> {
    pub(crate) fn authorize(&self, statement: &Statement) -> Result<()> {
        let on_object = |name: &Name, rights| self.require(Space::Object, &name.text, rights);
        let on_query = |name: &Name, rights| self.require(Space::Query, &name.text, rights);
        let exists = |space, name: &Name| owner(self.engine, space, &name.text).is_some();
        let replacing = |name: &Name, or_replace: bool| {
            self.require_new(&name.text, Rights::CREATE_TABLE)?;
            if or_replace && exists(Space::Object, name) {
                on_object(name, Rights::REMOVE)
            } else {
                Ok(())
            }
        };
        match statement {
            _ if self.is_administrator => Ok(()),
            // These check as they resolve names, or show only what the user may see.
            Statement::Query(_)
            | Statement::Explain { .. }
            | Statement::Describe { .. }
            | Statement::ShowObjects(_)
            | Statement::ShowCreate { .. }
            | Statement::Session(_)
            | Statement::Other(_)
            | Statement::Grant(_) => Ok(()),

            Statement::Insert(insert) => self.require_insert(insert),
            Statement::Change(change) => change.clauses.iter().try_for_each(|clause| {
                on_object(
                    &change.target,
                    if matches!(clause.effect, Effect::Delete) {
                        Rights::ERASE_ROW
                    } else {
                        Rights::UPDATE_ROW
                    },
                )
            }),
            Statement::Truncate { name } => on_object(name, Rights::ERASE_ROW),
            Statement::CopyFrom { target, source: CopySource::Stdin, .. } => {
                on_object(target, Rights::UPDATE_ROW)
            }
            Statement::CopyFrom { .. } | Statement::CopyTo { .. } => {
                self.require_administrator("read or write files")
            }

            Statement::CreateWriteStream { target, .. } => on_object(target, Rights::UPDATE_ROW),
            Statement::FlushWriteStream { name, .. }
            | Statement::FinalizeWriteStream { name }
            | Statement::Drop { kind: ObjectKind::WriteStream, name, .. } => {
                self.require_stream(name)
            }
            Statement::CommitWriteStreams { names } => {
                names.iter().try_for_each(|name| self.require_stream(name))
            }

            Statement::CreateTopic { name, .. } => {
                self.require_new(&name.text, Rights::CREATE_QUEUE)
            }
            Statement::CreateTable {
                name,
                or_replace,
                definition: TableDefinition::Copy(source),
                ..
            } => replacing(name, *or_replace).and_then(|()| on_object(source, Rights::SELECT_ROW)),
            Statement::CreateTable { name, or_replace, .. }
            | Statement::CreateMaterializedView { name, or_replace, .. }
            | Statement::CreateView { name, or_replace, .. } => replacing(name, *or_replace),
            Statement::AlterTopic { name, .. } | Statement::AddColumns { name, .. } => {
                on_object(name, Rights::ALTER)
            }

            Statement::CreateStreamingQuery { name, or_replace: true, .. }
                if exists(Space::Query, name) =>
            {
                on_query(name, Rights::ALTER)
            }
            Statement::CreateStreamingQuery { name, .. } => {
                self.require_new(&name.text, Rights::CREATE_TABLE)
            }
            Statement::AlterStreamingQuery { name, .. }
            | Statement::ResetStreamingQuery { name, .. } => on_query(name, Rights::ALTER),
            Statement::WaitFor { name, .. } | Statement::ExplainStreamingQuery { name, .. } => {
                on_query(name, Rights::DESCRIBE)
            }
            Statement::Drop { kind: ObjectKind::StreamingQuery, name, .. } => {
                on_query(name, Rights::REMOVE)
            }
            Statement::Drop { name, .. } | Statement::DropMaterializedView { name, .. } => {
                on_object(name, Rights::REMOVE)
            }

            Statement::Role(RoleStatement::AlterUser(name, login))
                if name.value.to_lowercase() == self.user && login.is_allowed.is_none() =>
            {
                Ok(())
            }
            Statement::Role(_) => self.require_administrator("manage users and groups"),
            Statement::Pool(pool) if pool.is_classifier => {
                self.require_administrator("manage classifiers")
            }
            Statement::Pool(pool) => match pool.action {
                PoolAction::Create => self.require(Space::Directory, POOLS, Rights::CREATE_TABLE),
                PoolAction::Alter => {
                    self.require(Space::Pool, &format!("{POOLS}/{}", pool.name), Rights::ALTER)
                }
                PoolAction::Drop => {
                    self.require(Space::Pool, &format!("{POOLS}/{}", pool.name), Rights::REMOVE)
                }
            },
        }
    }

    /// For the outputs of a streaming query.
    pub(crate) fn require_outputs(&self, body: &Body) -> Result<()> {
        body.statements.iter().try_for_each(|statement| match statement {
            BodyStatement::Insert(insert) => self.require_insert(insert),
            _ => Ok(()),
        })
    }

    fn require_insert(&self, insert: &Insert) -> Result<()> {
        match insert.target.text.eq_ignore_ascii_case(sys::BLACKHOLE) {
            true => Ok(()),
            false => self.require_write(
                &insert.target.text,
                insert.columns.iter().map(|column| &column.value),
            ),
        }
    }

    /// For writing rows with these columns. With `_CHANGE_TYPE`, they may delete others.
    pub(crate) fn require_write<'c>(
        &self,
        target: &str,
        mut columns: impl Iterator<Item = &'c String>,
    ) -> Result<()> {
        let may_delete = columns.any(|column| column.eq_ignore_ascii_case(CHANGE_TYPE));
        self.require(
            Space::Object,
            target,
            Rights::UPDATE_ROW | if may_delete { Rights::ERASE_ROW } else { Rights::NONE },
        )
    }

    /// A write stream goes by the rights on its target.
    pub(crate) fn require_stream(&self, name: &Name) -> Result<()> {
        let target = write_stream::named(self.engine, name)
            .ok()
            .and_then(|stream| catalog::name_of(self.engine, stream.spec.target));
        match target.is_none_or(|target| self.holds(Space::Object, &target, Rights::UPDATE_ROW)) {
            true => Ok(()),
            false => Err(self.denied(format!("UPDATE ROW on the target of write stream `{name}`"))),
        }
    }

    pub(crate) fn require_setting(&self, name: &str) -> Result<()> {
        match OWN_SETTINGS.iter().any(|own| name.starts_with(own)) {
            true => Ok(()),
            false => self.require_administrator(&format!("change {name}")),
        }
    }
}
