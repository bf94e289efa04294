//! The state of a keyed operator: its ledgers, in a fixed number of shards.

use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;

use super::changes::gather;
use super::{Cell, Change, Codec, Delta, Emitter, Entry, Keyed, Layout, Ledger, Timing, Turn};
use crate::error::{Error, Result};
use crate::scheduler::Tasks;
use crate::snapshot::{OperatorSnapshot, Part, Piece};
use crate::{Chunk, KEY_GROUPS, OperatorId, Parcel};

/// Fixed, so that results come in the same order at any number of workers.
pub(super) const SHARDS: usize = 16;
const GROUPS_PER_SHARD: u16 = KEY_GROUPS / SHARDS as u16;
/// Fewer rows than this are not worth waking another worker for.
const PARALLEL_ROWS: usize = 256;

impl Keyed {
    /// The stateless half: a chunk that comes in by `port`, as parcels for the shards.
    pub(crate) fn prepare(
        &self,
        port: usize,
        chunk: &Chunk,
    ) -> datafusion::error::Result<Vec<Parcel>> {
        let mut parcels = Vec::new();
        for (lane, encoded) in self.logic.prepare(port, chunk)? {
            let shards = encoded.key_groups.values().iter();
            let shards: Vec<_> =
                shards.map(|group| usize::from(group / GROUPS_PER_SHARD)).collect();
            let ((rows, starts), mut chunk) = (gather(&shards, SHARDS), encoded.into_chunk()?);
            if !shards.is_sorted() {
                chunk = chunk.take(&UInt32Array::from(rows))?;
            }
            let filled = (0..).zip(starts.windows(2)).filter(|(_, bounds)| bounds[0] < bounds[1]);
            parcels.extend(filled.map(|(shard, bounds): (u16, _)| Parcel {
                operator: self.id,
                key_group: shard * GROUPS_PER_SHARD,
                pane: lane as i64,
                rows: chunk.slice(bounds[0], bounds[1] - bounds[0]),
            }));
        }
        Ok(parcels)
    }

    /// That of the ledger of when each key last had a row, then those of the logic.
    fn layouts(&self) -> Result<Vec<Arc<Layout>>> {
        let (mut layouts, nothing) = (self.logic.layouts(), Arc::new(Codec::empty()?));
        let key = Arc::clone(layouts.first().map_or(&nothing, |layout| &layout.key));
        let ages = Layout { key, order: Arc::clone(&nothing), value: nothing, lifetime: self.ttl };
        layouts.insert(0, Arc::new(ages));
        Ok(layouts)
    }

    /// The names of its ledgers in a checkpoint.
    pub(crate) fn ledger_ids(&self) -> impl Iterator<Item = OperatorId> {
        (0..=self.logic.layouts().len() as u64).map(|ledger| OperatorId(self.id.0 ^ ledger << 48))
    }
}

#[derive(Debug)]
struct Shard {
    ledgers: Vec<Ledger>,
    /// The last number given out, which starts as the shard's own.
    arrivals: u64,
}

#[derive(Debug)]
pub(crate) struct KeyedState {
    shards: Vec<Shard>,
    /// All that was due before this has been done.
    pub watermark: i64,
    /// How many keys `STATE_TTL` has removed since the query was last started.
    pub expired_keys: u64,
}

impl KeyedState {
    pub(crate) fn try_new(operator: &Keyed) -> Result<Self> {
        let layouts = operator.layouts()?;
        let ledgers = || layouts.iter().cloned().map(Ledger::new).collect();
        let shards = (0..SHARDS as u64).map(|arrivals| Shard { ledgers: ledgers(), arrivals });
        Ok(Self { shards: shards.collect(), watermark: i64::MIN, expired_keys: 0 })
    }

    /// Takes the operator's ledgers out of `stored`. `None` if one is missing or does not fit.
    pub(crate) fn restore(
        operator: &Keyed,
        stored: &mut Vec<OperatorSnapshot>,
        tasks: &Tasks,
    ) -> Result<Option<Self>> {
        let mut state = Self::try_new(operator)?;
        for (index, (id, layout)) in operator.ledger_ids().zip(operator.layouts()?).enumerate() {
            let fits = |other: &OperatorSnapshot| {
                other.id == id
                    && other.schema == Delta::schema(&layout)
                    && other.shards.len() == SHARDS
            };
            let Some(at) = stored.iter().position(fits) else { return Ok(None) };
            let snapshot = stored.swap_remove(at);
            state.watermark = snapshot.watermark;
            let restore = |_, (shard, (_, parts)): (&mut Shard, (_, Vec<Part>))| -> Result<()> {
                for part in parts {
                    shard.arrivals = part.start as u64;
                    shard.ledgers[index] = Ledger::restore(Arc::clone(&layout), &part.runs()?)?;
                }
                Ok(())
            };
            let restored = tasks.map(state.shards.iter_mut().zip(snapshot.shards), restore);
            restored.into_iter().collect::<Result<()>>()?;
        }
        Ok(Some(state))
    }

    /// With `whole`, it relies on no earlier checkpoint.
    pub(crate) fn snapshot(&mut self, operator: &Keyed, whole: bool) -> Vec<OperatorSnapshot> {
        let snapshot = |(index, id): (usize, _)| {
            let schema = Delta::schema(self.shards[0].ledgers[index].layout());
            let shards = self.shards.iter_mut().zip(0..).map(|(shard, at): (_, u16)| {
                let pieces = shard.ledgers[index].snapshot(whole).into_iter().map(Piece::Delta);
                let start = shard.arrivals as i64;
                let part = Part { start, merged: false, pieces: pieces.collect() };
                (at * GROUPS_PER_SHARD..(at + 1) * GROUPS_PER_SHARD, vec![part])
            });
            OperatorSnapshot { id, schema, watermark: self.watermark, shards: shards.collect() }
        };
        operator.ledger_ids().enumerate().map(snapshot).collect()
    }

    fn ledgers(&self) -> impl Iterator<Item = &Ledger> {
        self.shards.iter().flat_map(|shard| &shard.ledgers)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.ledgers().map(Ledger::bytes).sum()
    }

    /// No row waits for an earlier watermark than this to be passed.
    pub(crate) fn first_timer(&self) -> Option<i64> {
        self.shards.iter().filter_map(Shard::first_timer).min()
    }

    /// The time by the clock at which it has something to do without any input.
    pub(crate) fn next_wake(&self, operator: &Keyed) -> Option<i64> {
        let begin = self.begins(operator).then_some(i64::MIN);
        let expiries = self.shards.iter().filter_map(|shard| shard.ledgers[0].first_timer());
        let own = (operator.traits.timing == Timing::Clock).then(|| self.first_timer()).flatten();
        expiries.chain(own).chain(begin).min().filter(|&time| time < super::LAST_MOMENT)
    }

    fn begins(&self, operator: &Keyed) -> bool {
        operator.traits.begins && self.shards[0].arrivals == 0
    }

    /// Gives each shard that has input, or something due, its turn. `run` supplies an emitter.
    /// Returns what it made, by shard.
    pub(crate) fn advance<T: Send>(
        &mut self,
        operator: &Keyed,
        parcels: Vec<Parcel>,
        (watermark, now): (i64, i64),
        tasks: &Tasks,
        run: impl Fn(&mut dyn FnMut(&mut Emitter) -> Result<()>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let passed = now.saturating_add(1);
        let moved = if operator.traits.timing == Timing::Clock { passed } else { watermark };
        self.watermark = self.watermark.max(moved);
        let (watermark, begins, mut rows) = (self.watermark, self.begins(operator), 0);
        let mut inputs = vec![Vec::<Vec<Chunk>>::new(); SHARDS];
        for Parcel { key_group, pane, rows: chunk, .. } in parcels {
            let (lanes, lane) =
                (&mut inputs[usize::from(key_group / GROUPS_PER_SHARD)], pane as usize);
            lanes.resize(lanes.len().max(lane + 1), Vec::new());
            rows += chunk.len();
            lanes[lane].push(chunk);
        }
        let mut turns = Vec::new();
        for (index, (shard, lanes)) in self.shards.iter_mut().zip(inputs).enumerate() {
            self.expired_keys += shard.age(operator, now, passed);
            let is_due = shard.first_timer().is_some_and(|time| time < watermark);
            rows += if is_due { shard.ledgers.iter().map(Ledger::rows).sum() } else { 0 };
            if is_due || !lanes.is_empty() || begins && index == 0 {
                turns.push((shard, lanes));
            }
        }
        let take_turn = |(shard, lanes): (&mut Shard, Vec<Vec<Chunk>>)| {
            let lanes: Vec<_> = lanes.iter().map(|chunks| Change::all_of(chunks)).collect();
            let [ages, ledgers @ ..] = &mut shard.ledgers[..] else {
                return Err(Error::IncompatibleState("an operator has no ledgers".into()));
            };
            for change in lanes.iter().flatten().filter(|_| operator.ttl.is_some()) {
                touch(ages, change.key, now);
            }
            let mut turn = Turn { lanes: &lanes, watermark, begins, arrivals: &mut shard.arrivals };
            if begins {
                turn.arrival();
            }
            run(&mut |out| operator.logic.advance(ledgers, &mut turn, out))
        };
        tasks.map_if(rows >= PARALLEL_ROWS, turns, take_turn).into_iter().collect()
    }
}

impl Shard {
    fn first_timer(&self) -> Option<i64> {
        self.ledgers[1..].iter().filter_map(Ledger::first_timer).min()
    }

    /// Forgets the keys whose `STATE_TTL` ran out before `passed`, and returns their number.
    fn age(&mut self, operator: &Keyed, now: i64, passed: i64) -> u64 {
        let [ages, ledgers @ ..] = &mut self.ledgers[..] else { return 0 };
        // An edit may have given the query a TTL, or taken it away.
        match (operator.ttl, ages.rows()) {
            (None, 0) => return 0,
            (None, _) => *ages = Ledger::new(Arc::clone(ages.layout())),
            (Some(_), 0) => {
                ledgers.iter().flat_map(Ledger::keys).for_each(|key| touch(ages, key, now))
            }
            (Some(_), _) => {}
        }
        let mut forgotten = 0;
        for (key, ..) in ages.expire(passed) {
            let rows: usize =
                ledgers.iter_mut().map(|ledger| ledger.edit(&key).clear().len()).sum();
            forgotten += u64::from(rows > 0);
        }
        forgotten
    }
}

fn touch(ages: &mut Ledger, key: &[u8], now: i64) {
    let mut age = ages.edit(key);
    if age.first().is_none_or(|(entry, _)| entry.time < now) {
        age.clear();
        age.set(&Entry::new(now, &[], 0, &[]), Cell::tagged(0));
    }
}
