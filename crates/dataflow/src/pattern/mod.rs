//! Row pattern matching, for finite queries and streams alike.
//!
//! The [`Matcher`] holds no rows. Its caller keeps them in a [`RowStore`], and lists those of each
//! partition, in order, in a [`Partition`]. A first pass finds where matches start and end. A
//! second, over the matches alone, gives each row its variable, and computes the measures.

mod automaton;
mod conditions;
mod labels;
mod measures;
mod read;
mod rules;
mod search;
mod sorted;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::UserDefinedLogicalNodeCore;

use self::automaton::Automaton;
use self::conditions::{Conditions, Walk};
use self::labels::Labeller;
use self::measures::{Labelled, Measures};
pub use self::read::{Anchor, Read};
pub use self::rules::{Pattern, Rules};
use self::search::{Search, Searcher};
pub(crate) use self::sorted::SortedScan;
use crate::logical::{PatternNode, Shape};

/// Matches are measured together until they have this many rows.
const BATCH_ROWS: u64 = 8192;

/// A row's number in its partition.
type Position = u64;

/// What a [`RowStore`] knows a row by.
pub(crate) type RowId = u64;

/// The rows of a pattern's input.
pub(crate) trait RowStore {
    /// The values of `column` in `rows`, with NULL for `None`.
    fn take(&self, column: usize, rows: &[Option<RowId>]) -> Result<ArrayRef>;
}

#[derive(Debug)]
struct Row {
    time: i64,
    /// The variables that the row alone does not rule out, once the search has come to it.
    passes: u64,
}

/// The rows of a partition that are still needed.
#[derive(Debug, Default)]
struct Sequence {
    first: Position,
    /// That of the first row. The ids of the others follow it.
    first_id: RowId,
    rows: VecDeque<Row>,
}

impl Sequence {
    fn end(&self) -> Position {
        self.first + self.rows.len() as u64
    }

    /// The row that is `back` before `row`, if there is one.
    fn id(&self, row: Position, back: u64) -> Option<RowId> {
        let index = row.checked_sub(self.first + back)?;
        (index < self.rows.len() as u64).then(|| self.first_id + index)
    }

    fn time(&self, row: Position) -> i64 {
        self.rows[(row - self.first) as usize].time
    }

    fn passes(&self, row: Position) -> u64 {
        self.rows[(row - self.first) as usize].passes
    }
}

/// The rows of one key, and the search through them.
#[derive(Debug, Default)]
pub(crate) struct Partition {
    rows: Sequence,
    search: Search,
}

impl Partition {
    /// Gives its rows, present and future, consecutive ids from `first`.
    pub(crate) fn number_from(&mut self, first: RowId) {
        self.rows.first_id = first;
    }

    /// Adds the next row. Its time matters only to `WITHIN`.
    pub(crate) fn push(&mut self, time: i64) {
        self.rows.rows.push_back(Row { time, passes: 0 });
    }

    /// Adds, ahead of all others, a row that only `PREV` is to see.
    pub(crate) fn push_passed(&mut self) {
        self.push(0);
        self.search.next += 1;
    }

    /// Takes back the only new row, on which the search has failed.
    pub(crate) fn pop(&mut self) {
        self.rows.rows.pop_back();
    }

    /// How many of its rows are before every match to come.
    pub(crate) fn passed(&self) -> usize {
        (self.search.first_open().unwrap_or(self.search.next) - self.rows.first) as usize
    }

    /// The last time at which the earliest undecided start can take a row, if `WITHIN` sets one.
    pub(crate) fn last_moment(&self, matcher: &Matcher) -> Option<i64> {
        let start = self.rows.time(self.search.first_open()?);
        Some(start.saturating_add(matcher.shape.rules.within? - 1))
    }

    /// Lets go of the first rows, which no later match can read, and returns their number.
    pub(crate) fn trim(&mut self, matcher: &Matcher) -> usize {
        let count = self.passed().saturating_sub(matcher.reach as usize);
        self.rows.first += count as u64;
        self.rows.first_id += count as u64;
        self.rows.rows.drain(..count);
        count
    }

    /// About how much memory it holds.
    pub(crate) fn bytes(&self) -> usize {
        self.rows.rows.len() * size_of::<Row>() + self.search.bytes()
    }
}

/// What is known of the rows that a partition has yet to get.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Horizon {
    /// None has a time before this.
    From(i64),
    /// There are none.
    End,
}

/// A match that no later row can change.
#[derive(Debug)]
pub(crate) struct Match {
    /// An index of the partitions that were searched.
    pub partition: usize,
    rows: Range<Position>,
}

impl Match {
    pub(crate) fn first_row(&self, partitions: &[Partition]) -> Option<RowId> {
        partitions[self.partition].rows.id(self.rows.start, 0)
    }
}

/// A compiled `MATCH_RECOGNIZE`.
#[derive(Debug)]
pub(crate) struct Matcher {
    pub shape: Arc<Shape>,
    /// How many rows before a match `PREV` can read.
    pub reach: u64,
    automaton: Automaton,
    measures: Measures,
}

impl Matcher {
    pub(crate) fn try_new(node: &PatternNode, props: &ExecutionProps) -> Result<Self> {
        let conditions = Conditions::try_new(&node.conditions, node.input.schema(), props)?;
        let reach = node.expressions().iter().flat_map(Read::all_in).map(|read| read.back).max();
        Ok(Self {
            shape: Arc::clone(&node.shape),
            reach: reach.unwrap_or(0),
            automaton: Automaton::new(&node.shape.rules.pattern, conditions),
            measures: Measures::try_new(node, props)?,
        })
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.measures.schema
    }

    /// Searches the rows that are new in `partitions`, and returns the matches that are decided.
    /// They must be measured before the partitions are trimmed. A row on which it fails has not
    /// been taken, but the matches before that row are lost.
    pub(crate) fn search(
        &self,
        store: &dyn RowStore,
        partitions: &mut [Partition],
        horizon: impl Fn(usize) -> Horizon,
    ) -> Result<VecDeque<Match>> {
        let conditions = &self.automaton.conditions;
        let new_rows = partitions.iter().flat_map(|Partition { rows, search }| {
            (search.next..rows.end()).map(move |row| (rows, row))
        });
        let passes = conditions.screen(store, &new_rows.collect::<Vec<_>>())?;
        let (mut passes, mut searchers) = (passes.into_iter(), Vec::new());
        for Partition { rows, search } in partitions {
            let new_rows = rows.rows.range_mut((search.next - rows.first) as usize..);
            new_rows.zip(passes.by_ref()).for_each(|(row, passes)| row.passes = passes);
            searchers.push(Searcher::new(self, rows, search));
        }
        conditions.run(store, &mut searchers)?;
        let mut matches = VecDeque::new();
        for (partition, mut searcher) in searchers.into_iter().enumerate() {
            match horizon(partition) {
                Horizon::From(time) => searcher.pass_time(time),
                Horizon::End => searcher.finish(),
            }
            matches.extend(searcher.found.into_iter().map(|rows| Match { partition, rows }));
        }
        Ok(matches)
    }

    /// Takes about a batch of matches from the front of `matches`, which is not empty.
    pub(crate) fn next_batch(matches: &mut VecDeque<Match>) -> Vec<Match> {
        let mut rows = 0;
        let fitting = matches.iter().take_while(|found| {
            let fits = rows < BATCH_ROWS;
            rows += found.rows.end - found.rows.start;
            fits
        });
        let count = fitting.count();
        matches.drain(..count).collect()
    }

    /// The output of `matches`.
    pub(crate) fn measure(
        &self,
        store: &dyn RowStore,
        partitions: &[Partition],
        matches: &[Match],
    ) -> Result<RecordBatch> {
        let rows_of = |found: &Match| &partitions[found.partition].rows;
        let labellers = matches
            .iter()
            .map(|found| Labeller::new(&self.automaton, rows_of(found), found.rows.clone()));
        let mut labellers: Vec<_> = labellers.collect();
        self.automaton.conditions.run(store, &mut labellers)?;
        let labelled = labellers.iter().map(|labeller| {
            Ok(Labelled { rows: labeller.rows(), stretches: labeller.stretches()? })
        });
        self.measures.evaluate(&self.shape.rules, store, &labelled.collect::<Result<Vec<_>>>()?)
    }
}

/// The index of `item`, which is added unless it is there already.
pub(crate) fn index_in<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
