//! Checking the ops that change tables and write streams, and working out what they come to.

use std::sync::Arc;

use super::{Op, Validator};
use crate::table::{Content, Intent, Keys, Outcome};
use crate::{Error, Result, RowSet, Stream, Table, TableId, TableSpec};

/// A table as the commits so far will leave it.
#[derive(Clone)]
pub(super) struct Draft {
    spec: Arc<TableSpec>,
    next_row: u64,
    keys: Keys,
    /// The rows of the visible table that these commits remove; `None` for all of them.
    gone: Option<RowSet>,
}

impl Validator<'_> {
    pub(super) fn check_table_op(&mut self, op: &mut Op) -> Result<()> {
        match op {
            Op::CreateTable { table, spec, keys } => {
                spec.check()?;
                let keys = keys.insert(Keys::empty()).clone();
                self.introduce(
                    *table,
                    Draft { spec: spec.clone(), next_row: 0, keys, gone: None },
                )?;
            }
            Op::AlterTable { table, spec } => {
                let draft = self.draft(*table)?;
                draft.spec.check_change_to(spec)?;
                draft.spec = spec.clone();
            }
            Op::DropTable { table } => {
                self.draft(*table)?;
                self.current.tables.insert(*table, None);
            }
            Op::CloneTable { source, table, name } => {
                let mut source = self.draft(*source)?.clone();
                Arc::make_mut(&mut source.spec).name.clone_from(name);
                self.introduce(*table, Draft { keys: Keys::unloaded(), gone: None, ..source })?;
            }
            Op::Truncate { table, .. } if self.spec(*table).is_some() => {}
            Op::Truncate { table, keys } => {
                let draft = self.draft(*table)?;
                (draft.keys, draft.gone) = (keys.insert(Keys::empty()).clone(), None);
            }
            Op::Write { table, contents, outcome, staged: Some((spec, intent)), keys } => {
                if !self.has_table(*table) {
                    return Err(Error::TableNotFound { table: spec.name.clone() });
                }
                *keys = self.check_write(*table, contents, intent, outcome)?;
            }
            Op::HoldTable { table, after: Some(_), .. } => drop(self.draft(*table)?),
            Op::CreateStream { stream, spec } => {
                if !self.has_target(spec.target) {
                    return Err(Error::no_table(spec.target));
                }
                self.current
                    .streams
                    .insert(*stream, Some(Stream::new(*stream, spec.clone(), self.now)));
            }
            Op::CallStream { stream: id, position, call: Some((call, writer)) } => {
                let mut stream = self.stream(*id)?.clone();
                *position = stream.after(*call, *writer, self.now)?;
                stream.position = *position;
                self.current.streams.insert(*id, Some(stream));
            }
            Op::DropStream { stream } => {
                self.current.streams.insert(*stream, None);
                self.current.tables.insert(*stream, None);
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the view of the key index that follows the write, if the table has a key.
    fn check_write(
        &mut self,
        table: TableId,
        contents: &mut Vec<Content>,
        intent: &Arc<Intent>,
        outcome: &mut Outcome,
    ) -> Result<Option<Keys>> {
        let catalog = self.catalog;
        let draft = self.draft(table)?;
        let (spec, first_row) = (draft.spec.clone(), draft.next_row);
        let conflict = || Error::Conflict { object: spec.name.clone() };
        if !intent.removed.is_empty() {
            let (Some(gone), Some(visible)) = (&draft.gone, catalog.table(table)) else {
                return Err(conflict());
            };
            if !(intent.removed.without(visible.rows()).is_empty()
                && intent.removed.among(gone).is_empty())
            {
                return Err(conflict());
            }
            outcome.removed = intent.removed.clone();
        }
        let applied = match spec.key.is_empty() {
            true => None,
            false => Some(draft.keys.apply(intent, first_row, outcome).ok_or_else(conflict)?),
        };
        draft.next_row += outcome.rows;
        if let Some(gone) = &mut draft.gone {
            gone.add(&outcome.removed);
        }
        let Some(mut applied) = applied else { return Ok(None) };
        let (keys, rows) = (applied.keys.clone(), std::mem::take(&mut applied.duplicates));
        self.applied.push(applied);
        let Some(&first) = rows.first() else { return Ok(Some(keys)) };
        let refused =
            Table::create(table, spec.clone(), Keys::unloaded(), catalog.segments.clone());
        let key = refused.refused_key(std::mem::take(contents), outcome.rows, first)?;
        Err(Error::DuplicateKeys { table: spec.name.clone(), rows, key })
    }

    fn introduce(&mut self, table: TableId, draft: Draft) -> Result<()> {
        if self.has_table(table) {
            return Err(draft.spec.invalid("its id is taken"));
        }
        self.current.tables.insert(table, Some(draft));
        Ok(())
    }

    /// The current commit's own draft of a table.
    fn draft(&mut self, id: TableId) -> Result<&mut Draft> {
        let visible = || {
            let Table { spec, next_row, keys, .. } = &**self.catalog.table(id)?;
            Some(Draft {
                spec: spec.clone(),
                next_row: *next_row,
                keys: keys.clone(),
                gone: Some(RowSet::default()),
            })
        };
        let earlier = || self.accepted.tables.get(&id).cloned().unwrap_or_else(visible);
        self.current
            .tables
            .entry(id)
            .or_insert_with(earlier)
            .as_mut()
            .ok_or_else(|| Error::no_table(id))
    }

    fn has_table(&self, id: TableId) -> bool {
        self.changed(|overlay| overlay.tables.get(&id).map(Option::is_some))
            .unwrap_or_else(|| self.catalog.table(id).is_some())
    }

    fn has_target(&self, id: u64) -> bool {
        self.has_table(id) || self.spec(id).is_some()
    }

    fn stream(&self, id: u64) -> Result<&Stream> {
        let changed = self.changed(|overlay| overlay.streams.get(&id).map(Option::as_ref));
        let stream = changed.unwrap_or_else(|| self.catalog.streams.get(&id));
        let stream = stream.filter(|stream| self.has_target(stream.spec.target));
        stream.ok_or_else(|| Error::no_stream(format_args!("#{id}")))
    }
}
