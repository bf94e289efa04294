//! Joins a stream to a table as it stands in each step.

mod cache;

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;

pub(crate) use self::cache::Cache;
use self::cache::NONE;
use super::{Transform, apply_all};
use crate::Chunk;
use crate::arrays::{batch_of, evaluate, evaluate_all};

/// Pairs of rows are tested this many at a time, however many a key has.
const PAIRS: usize = 1 << 16;

/// What a [`Cache`] holds.
#[derive(Debug)]
pub(crate) struct Lookup {
    pub rows: LookupRows,
    /// The work on the table's side that gives the same result at any time.
    pub transforms: Vec<Transform>,
    /// There is at least one, if only a constant.
    pub keys: Vec<PhysicalExprRef>,
    pub key_types: Vec<DataType>,
}

#[derive(Debug)]
pub(crate) enum LookupRows {
    /// These stored columns of the dataflow's table at this index.
    Table(usize, Vec<usize>),
    Constant(RecordBatch),
}

/// What becomes of a row of the stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Semi,
    Anti,
    /// `NOT IN`, for which a NULL on either side may be a match.
    NotIn,
    /// It gains a column that says whether it has a match.
    Mark,
}

#[derive(Debug)]
pub(crate) struct LookupJoin {
    /// The index of its [`Lookup`] and [`Cache`].
    pub lookup: usize,
    pub kind: JoinKind,
    pub keys: Vec<PhysicalExprRef>,
    pub nulls_match: bool,
    /// The rest of the work on the table's side, which is done anew for each pair.
    pub transforms: Vec<Transform>,
    /// Reads a pair: the stream's columns, then the table's.
    pub filter: Option<PhysicalExprRef>,
    pub pair_schema: SchemaRef,
    /// Of a pair, or of the stream's columns and any mark.
    pub schema: SchemaRef,
}

impl LookupJoin {
    /// Keeps the order of the stream's rows. A row's matches are in the order they were written.
    pub(crate) fn apply(&self, chunk: Chunk, cache: &Cache) -> Result<Chunk> {
        let keeps_pairs = matches!(self.kind, JoinKind::Inner | JoinKind::Left);
        let is_certain = self.filter.is_none() && self.transforms.is_empty();
        let (mut has_match, mut matches) = (vec![false; chunk.len()], Vec::new());
        let (mut rows, mut entries) = (Vec::new(), Vec::new());
        let mut test =
            |rows: &mut Vec<u32>, entries: &mut Vec<u32>, has_match: &mut [bool]| -> Result<()> {
                let passed =
                    self.passing(&chunk.batch, std::mem::take(rows), cache.gather(entries)?)?;
                entries.clear();
                passed
                    .origins
                    .iter()
                    .flat_map(|rows| rows.values())
                    .for_each(|&row| has_match[row as usize] = true);
                matches.extend(keeps_pairs.then_some(passed));
                Ok(())
            };

        let keys = evaluate_all(&self.keys, &chunk.batch)?;
        let nulls = keys.iter().filter(|_| !self.nulls_match).map(|key| key.logical_nulls());
        let nulls = nulls.reduce(|a, b| NullBuffer::union(a.as_ref(), b.as_ref())).flatten();
        let first_null =
            if self.kind == JoinKind::NotIn { cache.first_null(&keys[0])? } else { NONE };
        for (row, first) in cache.first_entries(&keys)?.into_iter().enumerate() {
            let (mut of_key, mut of_all);
            let candidates: &mut dyn Iterator<Item = u32> =
                match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    false => {
                        of_key = cache.chain(first).chain(cache.chain(first_null));
                        &mut of_key
                    }
                    true if self.kind == JoinKind::NotIn => {
                        of_all = cache.all();
                        &mut of_all
                    }
                    true => continue,
                };
            if is_certain && !keeps_pairs {
                has_match[row] = candidates.next().is_some();
                continue;
            }
            for entry in candidates {
                rows.push(row as u32);
                entries.push(entry);
                if rows.len() == PAIRS {
                    test(&mut rows, &mut entries, &mut has_match)?;
                }
            }
        }
        if !rows.is_empty() {
            test(&mut rows, &mut entries, &mut has_match)?;
        }

        match self.kind {
            JoinKind::Inner | JoinKind::Left => {
                self.pairs(chunk, Chunk::concat(&matches)?, &has_match)
            }
            JoinKind::Semi => chunk.filter(&has_match.into()),
            JoinKind::Anti | JoinKind::NotIn => {
                chunk.filter(&has_match.iter().map(|has| !has).collect::<Vec<_>>().into())
            }
            JoinKind::Mark => self.beside(chunk, vec![Arc::new(BooleanArray::from(has_match))]),
        }
    }

    /// Those of the table's `candidates` that match their `rows` of `stream`, which are their
    /// origins in the result.
    fn passing(
        &self,
        stream: &RecordBatch,
        rows: Vec<u32>,
        candidates: RecordBatch,
    ) -> Result<Chunk> {
        let candidates = apply_all(
            &self.transforms,
            Chunk { origins: Some(rows.into()), ..Chunk::new(candidates) },
        )?;
        let (Some(filter), Some(rows)) = (&self.filter, &candidates.origins) else {
            return Ok(candidates);
        };
        let left = stream.columns().iter().map(|column| take(column, rows, None));
        let columns = left
            .chain(candidates.batch.columns().iter().cloned().map(Ok))
            .collect::<Result<_, _>>()?;
        let keep = evaluate(filter, &batch_of(&self.pair_schema, columns, rows.len())?)?;
        candidates.filter(as_boolean_array(&keep)?)
    }

    fn pairs(&self, chunk: Chunk, matches: Option<Chunk>, has_match: &[bool]) -> Result<Chunk> {
        let keeps_unmatched = self.kind == JoinKind::Left && has_match.contains(&false);
        let Some(Chunk { batch, origins: Some(mut rows), .. }) = matches else {
            let chunk = if keeps_unmatched { chunk } else { chunk.slice(0, 0) };
            let absent = &self.schema.fields()[chunk.batch.num_columns()..];
            let absent =
                absent.iter().map(|field| new_null_array(field.data_type(), chunk.len())).collect();
            return self.beside(chunk, absent);
        };
        let mut found = batch.columns().to_vec();
        if keeps_unmatched {
            let mut pairs = rows.values().iter().zip(0..).peekable();
            let (mut all_rows, mut places) = (Vec::new(), UInt32Array::builder(chunk.len()));
            for (row, &has_match) in (0..).zip(has_match) {
                if !has_match {
                    all_rows.push(row);
                    places.append_null();
                }
                while let Some((_, place)) = pairs.next_if(|(matched, _)| **matched == row) {
                    all_rows.push(row);
                    places.append_value(place);
                }
            }
            let places = places.finish();
            found =
                found.iter().map(|column| take(column, &places, None)).collect::<Result<_, _>>()?;
            rows = all_rows.into();
        }
        let is_one_to_one = rows.values().iter().copied().eq(0..chunk.len() as u32);
        self.beside(if is_one_to_one { chunk } else { chunk.take(&rows)? }, found)
    }

    fn beside(&self, chunk: Chunk, more: Vec<ArrayRef>) -> Result<Chunk> {
        let batch = batch_of(&self.schema, [chunk.batch.columns(), &more].concat(), chunk.len())?;
        Ok(chunk.with_batch(batch))
    }
}
