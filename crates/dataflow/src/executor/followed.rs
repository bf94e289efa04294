//! Tables as sources: their present rows, and then their changes.
//!
//! A query has taken in the rows that a table had at some commit and whose numbers are below some
//! bound. Row numbers only grow and a row never comes back, so a step's input is the difference
//! between two such sets.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use freshetdb_store::{RowSet, Table};

use super::pipelines::Pipelines;
use super::results::{Passed, pass_on};
use crate::error::Result;
use crate::plan::Input;
use crate::progress::TableProgress;
use crate::scheduler::Tasks;
use crate::{Chunk, Dataflow};

/// The row numbers that one morsel of a step stands for.
const MORSEL_ROWS: u64 = 8192;
const STEP_MORSELS: usize = 128;

/// The rows that each followed table had at the commit of its progress, once they are known.
#[derive(Debug, Default)]
pub(super) struct Followed(Vec<Option<RowSet>>);

/// One table's part of a step.
pub(super) struct TableChanges<'a> {
    table: &'a Table,
    removed: RowSet,
    added: RowSet,
}

impl Followed {
    /// Where the next step is to leave each table, and whether one has more rows after that.
    pub(super) fn next(
        &self,
        progress: &[TableProgress],
        (tables, sequence): (&[Arc<Table>], u64),
        morsels: usize,
    ) -> (Vec<TableProgress>, bool) {
        let mut more = false;
        let next = |(index, at): (usize, &TableProgress)| {
            let Some(table) = tables.iter().find(|table| table.id() == at.table) else {
                return *at;
            };
            let span = table.rows().span();
            if table.version() <= at.commit && span.end <= at.below {
                return *at;
            }
            // Once it has caught up, a query takes an update whole: old rows and new ones.
            let known = self.0.get(index).and_then(Option::as_ref);
            let is_update = known.is_some_and(|known| {
                known.span().end <= at.below && !known.without(table.rows()).is_empty()
            });
            let room =
                if is_update { u64::MAX } else { morsels.min(STEP_MORSELS) as u64 * MORSEL_ROWS };
            let below = span.end.min(at.below.max(span.start).saturating_add(room)).max(at.below);
            more |= below < span.end;
            TableProgress { table: at.table, commit: sequence, below }
        };
        (progress.iter().enumerate().map(next).collect(), more)
    }

    /// Finds the rows at `progress`, if they are not known yet.
    pub(super) fn locate(
        &mut self,
        progress: &[TableProgress],
        tables: &[Arc<Table>],
    ) -> Result<()> {
        self.0.resize(progress.len(), None);
        for (known, at) in self.0.iter_mut().zip(progress).filter(|(known, _)| known.is_none()) {
            let table = tables.iter().find(|table| table.id() == at.table).filter(|_| at.below > 0);
            *known = table.map(|table| table.rows_at(at.commit, None)).transpose()?;
        }
        Ok(())
    }

    /// Moves from `from`, which has been located, to `to`, and returns what that takes.
    pub(super) fn advance<'a>(
        &mut self,
        (from, to): (&[TableProgress], &[TableProgress]),
        tables: &'a [Arc<Table>],
    ) -> Result<Vec<TableChanges<'a>>> {
        let mut changes = Vec::new();
        for ((known, from), to) in self.0.iter_mut().zip(from).zip(to) {
            let table = tables.iter().find(|table| table.id() == to.table).filter(|_| from != to);
            let Some(table) = table else { continue };
            let rows = table.rows_at(to.commit, known.as_ref().map(|rows| (from.commit, rows)))?;
            let removed = known.take().unwrap_or_default().without(&rows).within(0..from.below);
            let added = rows.within(from.below..to.below);
            changes.push(TableChanges { table, removed, added });
            *known = Some(rows);
        }
        Ok(changes)
    }
}

/// Takes the changes through the pipelines that read them. Also returns the number of rows.
pub(super) fn read_changes(
    pipelines: &Pipelines,
    changes: &[TableChanges],
    tasks: &Tasks,
) -> Result<(Vec<Passed>, u64)> {
    let (flow, mut slices, mut rows): (&Dataflow, _, _) = (pipelines.flow, Vec::new(), 0);
    for TableChanges { table, removed, added } in changes {
        rows += removed.len() + added.len();
        for (changed, weight) in [(removed, -1), (added, 1)] {
            slices.extend(table.slices(changed)?.into_iter().map(|slice| (table, slice, weight)));
        }
    }
    let read = |(table, slice, weight): (&&Table, _, i64)| -> Result<_> {
        let mut results = Vec::new();
        for (index, followed) in
            flow.followed.iter().enumerate().filter(|(_, read)| read.table == table.id())
        {
            for batch in followed.meter.time(|| table.read(&slice, &followed.columns))? {
                followed.meter.add(batch.num_rows(), Default::default());
                let weights = Some(Int64Array::from_value(weight, batch.num_rows()));
                results.push(pass_on(
                    pipelines,
                    Input::Table(index),
                    Chunk { weights, ..Chunk::new(batch) },
                )?);
            }
        }
        Ok(results)
    };
    let results = tasks.map_if(rows >= MORSEL_ROWS, slices, read).into_iter();
    Ok((results.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect(), rows))
}
