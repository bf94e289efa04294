//! Applying the entries that change tables and write streams.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::watch;

use super::{Catalog, Effects, Op, TableState};
use crate::spec::folded;
use crate::table::{Content, Keys};
use crate::{Receipt, Result, Stream, Table, TableId};

impl Effects {
    fn wake_table_watchers(&mut self, state: &TableState) {
        if let Some(watchers) = &state.watchers {
            self.changed.entry((state.table.id(), 0)).or_insert_with(|| watchers.clone());
        }
    }
}

impl Catalog {
    /// Gives back an op that is about neither.
    pub(super) fn apply_table_op(
        &mut self,
        op: Op,
        receipt: &mut Receipt,
        effects: &mut Effects,
    ) -> Result<Option<Op>> {
        let stamp @ (commit, now) = (receipt.sequence, receipt.write_time);
        let or_unloaded = |keys: Option<Keys>| keys.unwrap_or_else(Keys::unloaded);
        match op {
            Op::CreateTable { table, spec, keys } => {
                self.insert_table(Table::create(
                    table,
                    spec,
                    or_unloaded(keys),
                    self.segments.clone(),
                ));
            }
            Op::AlterTable { table, spec } => self.change_table(table, effects, |table| {
                table.alter(spec);
                Ok(())
            })?,
            Op::DropTable { table } => self.drop_table(table, effects),
            Op::CloneTable { source, table, name } => {
                if let Some(source) = self.table(source) {
                    self.insert_table(source.copy(table, name, commit, Keys::unloaded()));
                }
            }
            Op::Truncate { table, keys } if self.tables.contains_key(&table) => {
                self.change_table(table, effects, |table| {
                    table.keys = or_unloaded(keys);
                    table.truncate(stamp)
                })?
            }
            Op::Write { table, contents, outcome, keys, .. } => {
                self.change_table(table, effects, |table| {
                    if let Some(keys) = keys {
                        table.keys = keys;
                    }
                    table.write(contents, *outcome, stamp)
                })?
            }
            Op::HoldTable { table, holder, after } => {
                self.change_table(table, effects, |table| {
                    table.set_hold(holder, after, commit);
                    Ok(())
                })?
            }
            Op::CreateStream { stream, spec } => {
                effects.expiry_moved |= spec.ttl.is_some();
                self.insert_stream(Stream::new(stream, spec, now));
            }
            Op::CallStream { stream, position, .. } => {
                self.streams.entry(stream).and_modify(|stream| stream.position = position);
                receipt.streams.push(position);
            }
            Op::DropStream { stream } => self.drop_stream(stream, effects),
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    pub(super) fn insert_table(&mut self, table: Table) {
        self.tail_bytes += table.tail_bytes;
        self.table_names.insert(folded(&table.spec.name), table.id());
        let watchers = Some(watch::Sender::new(()));
        self.tables.insert(table.id(), TableState { table: Arc::new(table), watchers });
    }

    pub(super) fn insert_stream(&mut self, stream: Stream) {
        self.stream_names.insert(folded(&stream.spec.name), stream.id);
        self.streams.insert(stream.id, stream);
    }

    pub(super) fn replace_parts(
        &mut self,
        table: TableId,
        span: Range<u64>,
        file: Option<Content>,
    ) -> Result<()> {
        if let (None, Some(Content::File(file))) = (self.table(table), &file) {
            self.segments.discard(file.id.table_path());
        }
        self.change_table(table, &mut Effects::default(), |table| table.replace(span, file))
    }

    fn change_table(
        &mut self,
        table: TableId,
        effects: &mut Effects,
        change: impl FnOnce(&mut Table) -> Result<()>,
    ) -> Result<()> {
        let Some(state) = self.tables.get_mut(&table) else { return Ok(()) };
        effects.wake_table_watchers(state);
        self.tail_bytes -= state.table.tail_bytes;
        let outcome = change(Arc::make_mut(&mut state.table));
        self.tail_bytes += state.table.tail_bytes;
        outcome
    }

    fn drop_table(&mut self, table: TableId, effects: &mut Effects) {
        if let Some(state) = self.tables.remove(&table) {
            // The commit may have given the name to a new table already.
            let name = folded(&state.table.spec.name);
            if self.table_names.get(&name) == Some(&table) {
                self.table_names.remove(&name);
            }
            self.tail_bytes -= state.table.tail_bytes;
            effects.wake_table_watchers(&state);
            self.drop_streams_on(table, effects);
        }
    }

    pub(super) fn drop_stream(&mut self, stream: u64, effects: &mut Effects) {
        if let Some(dropped) = self.streams.remove(&stream) {
            self.stream_names.remove(&folded(&dropped.spec.name));
            self.drop_table(stream, effects);
        }
    }

    pub(super) fn drop_streams_on(&mut self, target: u64, effects: &mut Effects) {
        let streams = self.streams.values().filter(|stream| stream.spec.target == target);
        for stream in streams.map(|stream| stream.id).collect::<Vec<_>>() {
            self.drop_stream(stream, effects);
        }
    }
}
