//! Keeps the caches of looked-up tables at the commit that a step reads.

use std::sync::Arc;

use datafusion::error::DataFusionError;
use freshetdb_store::{RowSet, Table};

use crate::Dataflow;
use crate::error::{Result, cause};
use crate::operators::{Cache, LookupRows};

#[derive(Debug, Default)]
pub(super) struct Tables {
    /// One for each lookup of the dataflow.
    pub caches: Vec<Cache>,
    /// For each table, the commit last replayed and its rows then.
    replayed: Vec<Option<(u64, RowSet)>>,
}

impl Tables {
    pub(super) fn try_new(flow: &Dataflow) -> Result<Self> {
        let caches = flow.lookups.iter().map(Cache::try_new).collect::<Result<_, _>>()?;
        Ok(Self { caches, replayed: vec![None; flow.tables.len()] })
    }

    pub(super) fn bytes(&self) -> usize {
        self.caches.iter().map(Cache::bytes).sum()
    }

    pub(super) fn follow(&mut self, flow: &Dataflow, tables: &[Arc<Table>]) -> Result<()> {
        self.replayed.fill(None);
        follow(&mut self.caches, flow, tables, |index| Some(tables[index].rows()))
    }

    /// Goes to an earlier `commit`, with the tables that feed state.
    pub(super) fn follow_at(
        &mut self,
        flow: &Dataflow,
        tables: &[Arc<Table>],
        commit: u64,
    ) -> Result<()> {
        for ((input, table), replayed) in flow.tables.iter().zip(tables).zip(&mut self.replayed) {
            if input.feeds_state && flow.lookups.iter().any(|lookup| matches!(lookup.rows, LookupRows::Table(at, _) if flow.tables[at].table == input.table)) {
                let known = replayed.as_ref().map(|(commit, rows)| (*commit, rows));
                *replayed = Some((commit, table.rows_at(commit, known)?));
            }
        }
        follow(&mut self.caches, flow, tables, |index| Some(&self.replayed[index].as_ref()?.1))
    }
}

fn follow<'a>(
    caches: &mut [Cache],
    flow: &Dataflow,
    tables: &[Arc<Table>],
    rows: impl Fn(usize) -> Option<&'a RowSet>,
) -> Result<()> {
    for (lookup, cache) in flow.lookups.iter().zip(caches) {
        if let LookupRows::Table(index, columns) = &lookup.rows
            && let Some(rows) = rows(*index)
        {
            let table = &tables[*index];
            let context = |error| {
                format!(
                    "a row of table `{}` cannot be looked up: {}",
                    table.spec().name,
                    cause(&error)
                )
            };
            cache
                .follow(lookup, table, columns, rows)
                .map_err(|error| DataFusionError::Execution(context(error)))?;
        }
    }
    Ok(())
}
