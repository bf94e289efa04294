//! Joins two streams, either of which may change.
//!
//! Each side keeps its rows by join key and time. Retractions go first and additions after them,
//! so every pair that is emitted existed before the step, or exists after it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_expr::PhysicalExprRef;

use super::emitter::BATCH_ROWS;
use super::{Cell, Change, Emitter, Encoded, Entry, Layout, Ledger, Logic, Net, Turn};
use crate::arrays::{batch_of, evaluate};
use crate::error::Result;
use crate::windows::shift_watermark;
use crate::{Chunk, show_row};

/// Which rows of a side are in the result on their own, apart from any pairs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lone {
    None,
    Matched,
    Unmatched,
    /// All, with a column that says whether they have a match.
    Marked,
}

impl Lone {
    fn shows(self, matched: bool) -> bool {
        self == Self::Marked || self == if matched { Self::Matched } else { Self::Unmatched }
    }
}

#[derive(Debug)]
pub(crate) struct StreamJoin {
    /// Where a side has a lifetime, an unmatched row is emitted only when that is over.
    pub sides: [Arc<Layout>; 2],
    /// The least and the most by which a right row's time is after that of its match.
    pub span: (i64, i64),
    pub nulls_match: bool,
    /// With one, a row's tag counts its matches. Without, any row of the other side is a match.
    pub filter: Option<PhysicalExprRef>,
    pub pair_schema: SchemaRef,
    pub emits_pairs: bool,
    pub lone: [Lone; 2],
}

/// For each side, how its lone rows have changed, by whether they have a match.
type LoneChanges = [Net<(Entry, bool)>; 2];

/// A change that its side has taken in.
struct Applied<'a> {
    key: &'a [u8],
    entry: Entry,
    weight: i64,
    /// Whether it gave the key its first row, or took its last.
    flips: bool,
}

/// Encodes one side of a join. A row that can match nothing is left without a time.
pub(super) fn encode_side(
    layout: &Layout,
    chunk: &Chunk,
    nulls_match: bool,
) -> datafusion::error::Result<Encoded> {
    let mut encoded = layout.encode(chunk)?;
    let keys = layout.split(&chunk.batch).key.iter().filter(|_| !nulls_match);
    let nulls = keys.fold(encoded.times.nulls().cloned(), |nulls, key| {
        NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref())
    });
    encoded.times = Int64Array::new(encoded.times.values().clone(), nulls);
    Ok(encoded)
}

/// The indexes of the pairs that pass `filter`.
pub(super) fn passing_pairs(
    filter: &PhysicalExprRef,
    pairs: &RecordBatch,
    out: &mut Emitter,
) -> Result<Vec<usize>> {
    let test = |start, len| {
        let verdicts = evaluate(filter, &pairs.slice(start, len))?;
        let verdicts = as_boolean_array(&verdicts)?.iter().zip(start..);
        Ok(verdicts.filter(|(passes, _)| *passes == Some(true)).map(|(_, at)| at).collect())
    };
    let (passed, _): (Vec<Vec<_>>, _) =
        out.passing(pairs.num_rows(), test, |pair| Ok(show_row(pairs, pair)))?;
    Ok(passed.concat())
}

impl Logic for StreamJoin {
    fn layouts(&self) -> Vec<Arc<Layout>> {
        self.sides.to_vec()
    }

    fn prepare(
        &self,
        port: usize,
        chunk: &Chunk,
    ) -> datafusion::error::Result<Vec<(usize, Encoded)>> {
        Ok(vec![(port, encode_side(&self.sides[port], chunk, self.nulls_match)?)])
    }

    fn advance(&self, ledgers: &mut [Ledger], turn: &mut Turn, out: &mut Emitter) -> Result<()> {
        let mut lone = LoneChanges::default();
        // The larger side goes last. If nothing else needs them, its rows that are about to expire
        // then only look for their matches, as do all those of a window that has just closed.
        let last = usize::from(turn.lane(0).len() <= turn.lane(1).len());
        let is_fleeting = self.lone == [Lone::None; 2];
        for adds in [false, true] {
            for side in [1 - last, last] {
                let lifetime = self.sides[side].lifetime.filter(|_| is_fleeting && side == last);
                let kept_from =
                    lifetime.map_or(i64::MIN, |time| shift_watermark(turn.watermark, -time));
                let changes = turn.lane(side).iter().filter(|change| (change.weight > 0) == adds);
                let applied =
                    self.apply(side, (changes, kept_from), &mut ledgers[side], &mut lone[side]);
                match self.filter {
                    Some(_) => self.count_matches(side, &applied, ledgers, &mut lone, out)?,
                    None => {
                        self.note_presence(side, &applied, &ledgers[1 - side], &mut lone, out)?
                    }
                }
            }
        }
        self.expire(ledgers, turn.watermark, &mut lone);
        for (side, rows) in lone.into_iter().enumerate() {
            out.emit_all(&rows.finish(), |rows| self.lone_columns(side, rows))?;
        }
        Ok(())
    }
}

impl StreamJoin {
    fn apply<'a>(
        &self,
        side: usize,
        (changes, kept_from): (impl Iterator<Item = &'a Change<'a>>, i64),
        own: &mut Ledger,
        lone: &mut Net<(Entry, bool)>,
    ) -> Vec<Applied<'a>> {
        let mut applied = Vec::new();
        for change in changes {
            let Some(time) = change.time else {
                if self.lone[side].shows(false) {
                    lone.add((change.entry(0, 0), false), change.weight);
                }
                continue;
            };
            let (key, entry) = (change.key, change.entry(time, 0));
            if time < kept_from {
                applied.push(Applied { key, entry, weight: change.weight, flips: false });
                continue;
            }
            let mut rows = own.edit(key);
            let was_empty = rows.is_empty();
            let weight = rows.add(&entry, change.weight);
            let flips = was_empty != rows.is_empty();
            applied.extend((weight != 0).then_some(Applied { key, entry, weight, flips }));
        }
        applied
    }

    /// Notes a change among the lone rows, unless it has to wait for the end of a lifetime.
    fn note(&self, side: usize, lone: &mut LoneChanges, entry: &Entry, matched: bool, weight: i64) {
        if self.lone[side].shows(matched) && (matched || self.sides[side].lifetime.is_none()) {
            lone[side].add((entry.clone(), matched), weight);
        }
    }

    fn note_flip(&self, side: usize, lone: &mut LoneChanges, row: (&Entry, Cell), matched: bool) {
        self.note(side, lone, row.0, !matched, -row.1.weight);
        self.note(side, lone, row.0, matched, row.1.weight);
    }

    fn note_presence(
        &self,
        side: usize,
        applied: &[Applied],
        other: &Ledger,
        lone: &mut LoneChanges,
        out: &mut Emitter,
    ) -> Result<()> {
        if self.emits_pairs {
            self.probe(side, applied, other, out, |_, _, _| {})?;
        }
        for change in applied.iter().filter(|_| self.lone != [Lone::None; 2]) {
            let theirs = other.get(change.key);
            self.note(side, lone, &change.entry, !theirs.is_empty(), change.weight);
            if change.flips && self.lone[1 - side] != Lone::None {
                theirs
                    .iter()
                    .for_each(|row| self.note_flip(1 - side, lone, row, change.weight > 0));
            }
        }
        Ok(())
    }

    fn count_matches(
        &self,
        side: usize,
        applied: &[Applied],
        ledgers: &mut [Ledger],
        lone: &mut LoneChanges,
        out: &mut Emitter,
    ) -> Result<()> {
        let (other, mut matches, mut gains) = (1 - side, vec![0; applied.len()], Net::default());
        self.probe(side, applied, &ledgers[other], out, |change, entry, cell| {
            matches[change] += cell.weight;
            if self.lone[other] != Lone::None {
                gains.add((applied[change].key, entry.clone()), applied[change].weight);
            }
        })?;
        for (change, tag) in applied.iter().zip(matches).filter(|_| self.lone[side] != Lone::None) {
            ledgers[side].edit(change.key).update(&change.entry, |cell| Cell { tag, ..cell });
            self.note(side, lone, &change.entry, tag > 0, change.weight);
        }
        for ((key, entry), gain) in gains.finish() {
            let (old, new) = ledgers[other]
                .edit(key)
                .update(&entry, |cell| Cell { tag: cell.tag + gain, ..cell });
            if (old.tag > 0) != (new.tag > 0) {
                self.note_flip(other, lone, (&entry, new), new.tag > 0);
            }
        }
        Ok(())
    }

    /// Finds the matches of each change, emits the pairs, and tells `matched` of each.
    fn probe(
        &self,
        side: usize,
        applied: &[Applied],
        other: &Ledger,
        out: &mut Emitter,
        mut matched: impl FnMut(usize, &Entry, Cell),
    ) -> Result<()> {
        let (least, most) = self.span;
        let (least, most) = if side == 0 { (least, most) } else { (-most, -least) };
        let mut candidates = applied.iter().enumerate().flat_map(|(index, change)| {
            let after = |by| change.entry.time.saturating_add(by);
            let theirs = other.get(change.key).during(after(least), after(most));
            theirs.map(move |(entry, cell)| (index, entry, cell))
        });
        loop {
            let mut pairs: Vec<_> = candidates.by_ref().take(BATCH_ROWS).collect();
            if pairs.is_empty() {
                return Ok(());
            }
            let ours = pairs.iter().map(|(change, ..)| applied[*change].entry.value());
            let mut halves = [
                self.sides[side].value.columns(ours)?,
                self.sides[1 - side]
                    .value
                    .columns(pairs.iter().map(|(_, entry, _)| entry.value()))?,
            ];
            halves.rotate_left(side);
            let mut batch = batch_of(&self.pair_schema, halves.concat(), pairs.len())?;
            if let Some(filter) = &self.filter {
                let (passed, mut keep) =
                    (passing_pairs(filter, &batch, out)?, vec![false; pairs.len()]);
                passed.iter().for_each(|&pair| keep[pair] = true);
                batch = filter_record_batch(&batch, &keep.into())?;
                pairs = passed.into_iter().map(|pair| pairs[pair]).collect();
            }
            pairs.iter().for_each(|&(change, entry, cell)| matched(change, entry, cell));
            if self.emits_pairs {
                let weights =
                    pairs.iter().map(|(change, _, cell)| applied[*change].weight * cell.weight);
                out.emit(batch.into_parts().1, weights.collect())?;
            }
        }
    }

    /// Drops the rows that nothing can match any more, and shows those that nothing has.
    fn expire(&self, ledgers: &mut [Ledger], watermark: i64, lone: &mut LoneChanges) {
        let expired = [0, 1].map(|side| ledgers[side].expire(watermark));
        for side in (0..2).filter(|&side| self.lone[side].shows(false)) {
            for (key, entry, cell) in &expired[side] {
                // Without a filter the time is part of the key, so both sides go together.
                let is_matched = match self.filter {
                    Some(_) => cell.tag > 0,
                    None => {
                        expired[1 - side].binary_search_by(|(other, ..)| other.cmp(key)).is_ok()
                    }
                };
                if !is_matched {
                    lone[side].add((entry.clone(), false), cell.weight);
                }
            }
        }
    }

    fn lone_columns(
        &self,
        side: usize,
        rows: &[((Entry, bool), i64)],
    ) -> datafusion::error::Result<Vec<ArrayRef>> {
        let own =
            self.sides[side].value.columns(rows.iter().map(|((entry, _), _)| entry.value()))?;
        let beside = match self.lone[side] {
            _ if self.emits_pairs => self.sides[1 - side].value.nulls(rows.len()),
            Lone::Marked => {
                let marks: BooleanArray = rows.iter().map(|((_, mark), _)| Some(*mark)).collect();
                vec![Arc::new(marks) as ArrayRef]
            }
            _ => Vec::new(),
        };
        Ok(if side == 0 { [own, beside] } else { [beside, own] }.concat())
    }
}
