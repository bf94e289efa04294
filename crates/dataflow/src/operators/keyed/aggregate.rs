//! `GROUP BY` whose groups are not tumbling or hopping windows over rows that never change.
//!
//! The first ledger has a row for each group: its order is the result that was last emitted, if its
//! tag is 1, and its value is the state. A call that needs the group's values has them in a ledger
//! and a lane of its own.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::{take, take_record_batch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::error::Result as Computed;
use datafusion::logical_expr::EmitTo;
use freshetdb_store::canonical_floats;

use super::layout::{closing_time, times_of};
use super::{
    Call, Cell, Codec, Emission, Emitter, Encoded, Entry, Layout, Ledger, Logic, Measures, Method,
    Net, Numbering, Turn,
};
use crate::error::Result;
use crate::operators::aggregate::Keys;
use crate::{Chunk, show_row};

#[derive(Debug)]
pub(crate) struct Grouping {
    input: Layout,
    measures: Measures,
    emission: Emission,
    takes_changes: bool,
    /// That of the groups, then one for each call.
    layouts: Vec<Arc<Layout>>,
    /// Stands in where a group has no result.
    no_result: Vec<u8>,
    /// Without keys, the result for no rows.
    empty_result: Option<Vec<u8>>,
}

type KeyAndResult<'a> = (&'a [u8], &'a [u8]);

/// The group of each row of a chunk, the keys of the groups, and their number.
pub(super) fn group_rows(
    layout: &Layout,
    chunk: &Chunk,
) -> Computed<(Vec<usize>, Vec<ArrayRef>, usize)> {
    let columns: Vec<_> = layout.split(&chunk.batch).key.iter().map(canonical_floats).collect();
    let (mut keys, mut groups) = (Keys::try_new(layout.key.schema())?, Vec::new());
    keys.intern(&columns, chunk.len(), &mut groups)?;
    let total = keys.len();
    Ok((groups, keys.finish()?, total))
}

impl Grouping {
    pub(crate) fn try_new(
        input: Layout,
        measures: Measures,
        results: Codec,
        emission: Emission,
        takes_changes: bool,
    ) -> Computed<Self> {
        let no_result = results.encode(&results.nulls(1), 1)?.value(0).to_vec();
        let of_nothing = || -> Computed<_> {
            let values =
                measures.calls.iter().map(|call| call.function.single()?.evaluate()?.to_array());
            Ok(results.encode(&values.collect::<Computed<Vec<_>>>()?, 1)?.value(0).to_vec())
        };
        let empty_result = (input.key.width() == 0).then(of_nothing).transpose()?;
        let mut layouts = vec![Arc::new(Layout {
            key: Arc::clone(&input.key),
            order: Arc::new(results),
            value: Arc::clone(&measures.states),
            lifetime: emission.lifetime(),
        })];
        for call in &measures.calls {
            let schema = call.input.schema();
            let kept = match call.method {
                Method::Merged | Method::Exact(_) => Vec::new(),
                Method::Distinct(_) | Method::Extreme { .. } => {
                    vec![call.arguments.values[0].data_type(schema)?]
                }
                Method::Recomputed { .. } => {
                    schema.fields().iter().map(|field| field.data_type().clone()).collect()
                }
            };
            layouts.push(input.beside(Codec::of_types(kept)?, None)?);
        }
        Ok(Self { input, measures, emission, takes_changes, layouts, no_result, empty_result })
    }

    /// What the ledger of a call is to take of a chunk: values, and the rows among them that count.
    fn kept_values(
        &self,
        call: &Call,
        input: &RecordBatch,
    ) -> Computed<(Vec<ArrayRef>, Vec<usize>)> {
        let all = || (0..input.num_rows()).collect();
        Ok(match call.method {
            Method::Merged | Method::Exact(_) => Default::default(),
            Method::Distinct(_) | Method::Extreme { .. } => {
                let (values, rows) = call.counted(input)?;
                let is_distinct = matches!(call.method, Method::Distinct(_));
                (vec![if is_distinct { canonical_floats(&values) } else { values }], rows)
            }
            Method::Recomputed { distinct: true } => {
                (input.columns().iter().map(canonical_floats).collect(), all())
            }
            Method::Recomputed { distinct: false } => (input.columns().to_vec(), all()),
        })
    }

    /// The result of each group, unless it fails.
    fn results(
        &self,
        keys: &[&[u8]],
        states: &RecordBatch,
        ledgers: &[Ledger],
        out: &mut Emitter,
    ) -> Result<Vec<Option<(BinaryArray, usize)>>> {
        let compute = |start, len| {
            let (keys, states) = (&keys[start..start + len], states.slice(start, len));
            let calls = self.measures.each(&states).zip(&ledgers[1..]);
            let columns = calls.map(|((call, state), ledger)| result_of(call, state, ledger, keys));
            self.layouts[0].order.encode(&columns.collect::<Computed<Vec<_>>>()?, len)
        };
        let show = |group| Ok(show_row(&self.input.key.decode([keys[group]])?, 0));
        let (parts, groups) = out.passing(keys.len(), compute, show)?;
        let rows = parts.iter().flat_map(|part| (0..part.len()).map(|row| (part.clone(), row)));
        let mut results = vec![None; keys.len()];
        groups.into_iter().zip(rows).for_each(|(group, row)| results[group] = Some(row));
        Ok(results)
    }

    fn emit(&self, rows: &[(KeyAndResult, i64)], out: &mut Emitter) -> Result<()> {
        out.emit_all(rows, |rows| {
            let keys = self.input.key.columns(rows.iter().map(|((key, _), _)| *key))?;
            let results =
                self.layouts[0].order.columns(rows.iter().map(|((_, result), _)| *result))?;
            Ok([keys, results].concat())
        })
    }

    /// Takes in the calls' own lanes. Returns for each call the values that have come or gone,
    /// with their groups.
    fn keep_values<'a>(
        &self,
        ledgers: &mut [Ledger],
        turn: &Turn<'a>,
        keys: &mut Numbering<&'a [u8]>,
    ) -> Vec<Vec<(&'a [u8], usize, i64)>> {
        let keep = |(lane, call): (usize, &Call)| {
            let is_distinct = matches!(call.method, Method::Distinct(_));
            let mut turned = Vec::new();
            for change in turn.lane(lane) {
                // Copies need counting only if one of them may be taken back.
                let most = if is_distinct && !self.takes_changes { 1 } else { i64::MAX };
                let add =
                    |cell: Cell| Cell { weight: most.min(cell.weight + change.weight), tag: 0 };
                let (old, new) = ledgers[lane].edit(change.key).update(&change.entry(0, 0), add);
                let weight = new.weight.signum() - old.weight.signum();
                if is_distinct && weight != 0 {
                    turned.push((change.value, keys.of(change.key), weight));
                }
            }
            turned
        };
        (1..).zip(&self.measures.calls).map(keep).collect()
    }

    fn update(&self, ledgers: &mut [Ledger], turn: &Turn, out: &mut Emitter) -> Result<()> {
        let (partials, mut keys, mut times) = (turn.lane(0), Numbering::default(), Vec::new());
        let new_groups: Vec<_> = partials.iter().map(|partial| keys.of(partial.key)).collect();
        for (partial, &group) in partials.iter().zip(&new_groups) {
            times.extend((group == times.len()).then(|| closing_time(partial.time)));
        }
        let turned = self.keep_values(ledgers, turn, &mut keys);
        let keys = keys.items;
        let stored =
            |key: &&[u8]| ledgers[0].get(key).first().map(|(row, cell)| (row.clone(), cell));
        let old: Vec<_> = keys.iter().map(stored).collect();
        let known =
            || old.iter().enumerate().filter_map(|(group, old)| Some((group, &old.as_ref()?.0)));
        let groups: Vec<_> = known().map(|(group, _)| group).chain(new_groups).collect();
        let states =
            known().map(|(_, row)| row.value()).chain(partials.iter().map(|row| row.value));
        let merged =
            self.measures.merge(states, (&groups, keys.len()), |call, exact, totals| {
                let values =
                    self.layouts[1 + call].value.columns(turned[call].iter().map(|row| row.0))?;
                let rows = turned[call].iter().enumerate();
                exact.add(
                    totals,
                    &values[0],
                    rows.map(|(row, &(_, group, weight))| (row, group, weight)),
                );
                Ok(())
            })?;

        let counts = merged.column(0).as_primitive::<Int64Type>().values();
        let live: Vec<_> = (0..keys.len()).filter(|&group| counts[group] > 0).collect();
        let merged = match live.len() == keys.len() {
            true => merged.clone(),
            false => take_record_batch(
                &merged,
                &live.iter().map(|&group| group as u32).collect::<UInt32Array>(),
            )?,
        };
        let states = self.measures.states.encode(merged.columns(), live.len())?;
        let results = match self.emission.is_changing() {
            true => {
                let keys: Vec<_> = live.iter().map(|&group| keys[group]).collect();
                self.results(&keys, &merged, ledgers, out)?
            }
            false => vec![None; live.len()],
        };

        let (mut live, mut changes) = (live.into_iter().enumerate().peekable(), Vec::new());
        for (group, (&key, old)) in keys.iter().zip(&old).enumerate() {
            let before = match old {
                Some((row, cell)) => (cell.tag == 1).then(|| row.order()),
                None => self.empty_result.as_deref().filter(|_| !turn.begins),
            };
            let mut rows = ledgers[0].edit(key);
            old.iter().for_each(|(row, _)| rows.remove(row));
            let after = match live.next_if(|(_, live)| *live == group) {
                Some((at, _)) => {
                    let result = results[at].as_ref().map(|(part, row)| part.value(*row));
                    let kept = result.unwrap_or(&self.no_result);
                    let row = Entry::new(times[group], kept, 0, states.value(at));
                    rows.set(&row, Cell::tagged(result.is_some().into()));
                    result
                }
                None => self.empty_result.as_deref(),
            };
            if before != after {
                changes.extend(before.map(|result| ((key, result), -1)));
                changes.extend(after.map(|result| ((key, result), 1)));
            }
        }
        self.emit(&changes, out)
    }

    fn close(&self, ledgers: &mut [Ledger], watermark: i64, out: &mut Emitter) -> Result<()> {
        let closed = ledgers[0].expire(watermark);
        let keys: Vec<_> = closed.iter().map(|(key, ..)| &**key).collect();
        if self.emission == Emission::Final {
            let states =
                self.measures.states.decode(closed.iter().map(|(_, row, _)| row.value()))?;
            let results = self.results(&keys, &states, ledgers, out)?;
            let rows = keys.iter().zip(&results).filter_map(|(&key, result)| {
                result.as_ref().map(|(part, row)| ((key, part.value(*row)), 1))
            });
            self.emit(&rows.collect::<Vec<_>>(), out)?;
        }
        for ledger in ledgers[1..].iter_mut().filter(|ledger| ledger.rows() > 0) {
            keys.iter().for_each(|key| drop(ledger.edit(key).clear()));
        }
        Ok(())
    }
}

fn result_of(
    call: &Call,
    state: &[ArrayRef],
    ledger: &Ledger,
    keys: &[&[u8]],
) -> Computed<ArrayRef> {
    let bags = keys.iter().map(|key| ledger.get(key));
    match call.method {
        Method::Merged | Method::Exact(_) | Method::Distinct(_) => call.finish(state, keys.len()),
        Method::Extreme { greatest } => {
            let ends = bags.map(|bag| if greatest { bag.iter().next_back() } else { bag.first() });
            let (mut values, mut places) = (Vec::new(), Vec::new());
            for end in ends {
                places.push(end.map(|_| values.len() as u32));
                values.extend(end.map(|(row, _)| row.value()));
            }
            Ok(take(&ledger.layout().value.columns(values)?[0], &UInt32Array::from(places), None)?)
        }
        Method::Recomputed { distinct } => {
            let rows = bags.enumerate().flat_map(|(group, bag)| {
                let copies = move |cell: Cell| if distinct { 1 } else { cell.weight as usize };
                bag.iter().flat_map(move |(row, cell)| {
                    std::iter::repeat_n((row.value(), group), copies(cell))
                })
            });
            let (rows, groups): (Vec<_>, Vec<_>) = rows.unzip();
            let mut accumulator = call.function.accumulator()?;
            call.arguments.update(
                accumulator.as_mut(),
                &call.input.decode(rows)?,
                &groups,
                keys.len(),
            )?;
            accumulator.evaluate(EmitTo::All)
        }
    }
}

impl Logic for Grouping {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        self.layouts.clone()
    }

    fn prepare(&self, _: usize, chunk: &Chunk) -> Computed<Vec<(usize, Encoded)>> {
        let (parts, weights) = (self.input.split(&chunk.batch), chunk.weights.as_ref());
        let (groups, keys, total) = group_rows(&self.input, chunk)?;
        let mut members = vec![0; total];
        groups.iter().zip(0..).for_each(|(&group, row)| members[group] = row);
        let times = times_of(&take(parts.time, &UInt32Array::from(members), None)?)?;
        let values = self.measures.partial(parts.value, weights, &groups, total)?;
        let partials = Encoded { values, ..self.input.encode_keys(&keys, times)? };
        let mut lanes = Vec::new();
        for (lane, call) in (1..).zip(&self.measures.calls) {
            let (values, rows) =
                self.kept_values(call, &call.input_of(parts.value, chunk.len())?)?;
            if rows.is_empty() {
                continue;
            }
            let (values, mut net) =
                (self.layouts[lane].value.encode(&values, chunk.len())?, Net::default());
            for row in rows {
                let weight = weights.map_or(1, |weights| weights.value(row));
                net.add((groups[row] as u32, values.value(row)), weight);
            }
            let (rows, weights): (Vec<_>, Vec<_>) = net.finish().into_iter().unzip();
            let (groups, values): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
            let kept = partials.with_values(&groups.into(), BinaryArray::from_vec(values))?;
            lanes.push((lane, Encoded { weights: Some(Int64Array::from(weights)), ..kept }));
        }
        lanes.push((0, partials));
        Ok(lanes)
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        match &self.empty_result {
            _ if !turn.lane(0).is_empty() => self.update(ledgers, turn, out)?,
            Some(result) if turn.begins => self.emit(&[((&[], result), 1)], out)?,
            _ => {}
        }
        self.close(ledgers, turn.watermark, out)
    }
}
