//! Joins each row to the version of its key that held at its time.

use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExprRef;

use super::emitter::BATCH_ROWS;
use super::join::{encode_side, passing_pairs};
use super::{Cell, Emitter, Encoded, Entry, Layout, Ledger, Logic, Turn};
use crate::Chunk;
use crate::arrays::batch_of;
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct AsOfJoin {
    /// The rows that wait for the watermark, and the versions.
    pub sides: [Arc<Layout>; 2],
    pub filter: Option<PhysicalExprRef>,
    pub pair_schema: SchemaRef,
    pub keeps_unmatched: bool,
}

impl Logic for AsOfJoin {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        self.sides.to_vec()
    }

    fn prepare(
        &self,
        port: usize,
        chunk: &Chunk,
    ) -> datafusion::error::Result<Vec<(usize, Encoded)>> {
        Ok(vec![(port, encode_side(&self.sides[port], chunk, false)?)])
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        let mut ready = Vec::new();
        for (side, ledger) in ledgers.iter_mut().enumerate() {
            for change in turn.lane(side) {
                match change.time {
                    Some(time) => {
                        let entry = change.entry(time, turn.arrival());
                        ledger.edit(change.key).set(&entry, Cell::tagged(0));
                    }
                    None if side == 0 => ready.push((change.entry(0, 0), None)),
                    None => {}
                }
            }
        }
        for (key, row, _) in ledgers[0].expire(turn.watermark) {
            let version = ledgers[1].get(&key).during(i64::MIN, row.time).next_back();
            ready.push((row, version.map(|(version, _)| version.clone())));
        }
        // The newest version before the watermark holds until a later one does, however old it is.
        for key in ledgers[1].take_due(turn.watermark) {
            let mut versions = ledgers[1].edit(&key);
            let passed = versions.before(turn.watermark).into_vec();
            passed.iter().rev().skip(1).for_each(|(version, _)| versions.remove(version));
            if let Some(time) = versions.iter().nth(passed.len().min(1)).map(|(next, _)| next.time)
            {
                versions.wake(time);
            }
        }
        ready.chunks(BATCH_ROWS).try_for_each(|ready| self.emit(ready, out))
    }
}

impl AsOfJoin {
    fn emit(&self, ready: &[(Entry, Option<Entry>)], out: &mut Emitter) -> Result<()> {
        let rows = self.sides[0].value.decode(ready.iter().map(|(row, _)| row.value()))?;
        let versions = ready.iter().filter_map(|(_, version)| Some(version.as_ref()?.value()));
        let versions = self.sides[1].value.columns(versions)?;
        let paired = (0..).zip(ready).filter(|(_, (_, version))| version.is_some());
        let paired = UInt32Array::from_iter_values(paired.map(|(row, _)| row));
        let passed = match &self.filter {
            Some(filter) => {
                let columns = [take_arrays(rows.columns(), &paired, None)?, versions.clone()];
                let pairs = batch_of(&self.pair_schema, columns.concat(), paired.len())?;
                passing_pairs(filter, &pairs, out)?
            }
            None => (0..paired.len()).collect(),
        };
        let mut places = vec![None; ready.len()];
        passed.into_iter().for_each(|pair| places[paired.value(pair) as usize] = Some(pair as u32));
        let kept = (0..).zip(places).filter(|(_, place)| self.keeps_unmatched || place.is_some());
        let (kept, places): (Vec<u32>, Vec<_>) = kept.unzip();
        let (weights, places) = (vec![1; kept.len()], UInt32Array::from(places));
        let mut columns = take_arrays(rows.columns(), &UInt32Array::from(kept), None)?;
        columns.extend(take_arrays(&versions, &places, None)?);
        out.emit(columns, weights)
    }
}
