//! Turns a step's changes to a result into rows for its target: one for each key that has changed.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, StringArray, StructArray};
use datafusion::error::Result as Computed;

use super::layout::times_of;
use super::{Cell, Emitter, Encoded, Entry, Layout, Ledger, Logic, Turn, by_key};
use crate::Chunk;
use crate::error::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// The row, then `UPSERT` or `DELETE`.
    Upserts,
    /// For rows that have no key, and so are their own: likewise, then a number for each copy.
    Numbered,
    /// Debezium's `before`, `after` and `op`.
    Changelog,
}

#[derive(Debug)]
pub(crate) struct Publish {
    /// Its value is the whole row, unless that is the key.
    pub layout: Arc<Layout>,
    pub form: Form,
}

/// A row as it was and as it is.
type Update<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

fn change_types(upserts: impl Iterator<Item = bool>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(
        upserts.map(|upserts| if upserts { "UPSERT" } else { "DELETE" }),
    ))
}

impl Publish {
    fn number(&self, copies: &mut Ledger, turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        // A replay may meet the rows of a table in another order, and must number them alike.
        let (mut changes, mut rows) = (turn.lane(0).to_vec(), Vec::new());
        changes.sort_unstable_by_key(|change| change.key);
        for change in changes {
            let mut copies = copies.edit(change.key);
            for _ in 0..change.weight.abs() {
                let copy = match copies.iter().next_back() {
                    _ if change.weight > 0 => Entry::new(0, &[], turn.arrival(), &[]),
                    Some((last, _)) => last.clone(),
                    None => break,
                };
                copies.set(&copy, Cell { weight: change.weight.signum(), tag: 0 });
                rows.push(((change.key, change.weight > 0, copy.arrival as i64), 1));
            }
        }
        out.emit_all(&rows, |rows| {
            let mut columns = self.layout.key.columns(rows.iter().map(|(row, _)| row.0))?;
            columns.push(change_types(rows.iter().map(|(row, _)| row.1)));
            columns.push(Arc::new(Int64Array::from_iter_values(rows.iter().map(|(row, _)| row.2))));
            Ok(columns)
        })
    }

    fn upserts(&self, updates: &[(Update, i64)]) -> Computed<Vec<ArrayRef>> {
        let rows = updates.iter().filter_map(|((before, after), _)| after.or(*before));
        let mut columns = self.layout.value.columns(rows)?;
        columns.push(change_types(updates.iter().map(|((_, after), _)| after.is_some())));
        Ok(columns)
    }

    fn envelopes(&self, updates: &[(Update, i64)]) -> Computed<Vec<ArrayRef>> {
        let image = |images: Vec<Update>| -> Computed<ArrayRef> {
            // Where there is no image, the other one stands under the NULL.
            let columns = self
                .layout
                .value
                .columns(images.iter().filter_map(|(own, other)| own.or(*other)))?;
            let present = images.iter().map(|(own, _)| own.is_some()).collect();
            let fields = self.layout.value.schema().fields().clone();
            Ok(Arc::new(StructArray::try_new_with_length(
                fields,
                columns,
                Some(present),
                images.len(),
            )?))
        };
        let ops = updates.iter().map(|(update, _)| match update {
            (None, _) => "c",
            (_, None) => "d",
            _ => "u",
        });
        Ok(vec![
            image(updates.iter().map(|(update, _)| *update).collect())?,
            image(updates.iter().map(|&((before, after), _)| (after, before)).collect())?,
            Arc::new(StringArray::from_iter_values(ops)),
        ])
    }
}

impl Logic for Publish {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        (self.form == Form::Numbered).then(|| Arc::clone(&self.layout)).into_iter().collect()
    }

    fn prepare(&self, _: usize, chunk: &Chunk) -> Computed<Vec<(usize, Encoded)>> {
        if self.form != Form::Numbered {
            return Ok(vec![(0, self.layout.encode(chunk)?)]);
        }
        let parts = self.layout.split(&chunk.batch);
        let rows = Encoded::of_keys(&self.layout.key, parts.key, times_of(parts.time)?)?;
        Ok(vec![(0, Encoded { weights: chunk.weights.clone(), ..rows })])
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        if self.form == Form::Numbered {
            return self.number(&mut ledgers[0], turn, out);
        }
        let mut updates = Vec::new();
        by_key(turn.lane(0), |_, changes| {
            let copies = |sign: i64| {
                let copies = move |weight: i64| (weight * sign).max(0) as usize;
                changes.iter().flat_map(move |change| {
                    std::iter::repeat_n(change.value, copies(change.weight))
                })
            };
            let (mut gone, mut come) = (copies(-1), copies(1));
            let next = || Some((gone.next(), come.next())).filter(|update| *update != (None, None));
            updates.extend(std::iter::from_fn(next).map(|update| (update, 1)));
        });
        match self.form {
            Form::Changelog => out.emit_all(&updates, |updates| self.envelopes(updates)),
            _ => out.emit_all(&updates, |updates| self.upserts(updates)),
        }
    }
}
