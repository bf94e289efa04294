//! Finds where matches start and end, in one pass over a partition.
//!
//! Every row starts a match. Starts whose sets of partial matches are equal have the same future,
//! so they form one *cohort*, which takes each row once for all of them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use datafusion::common::resources_err;
use datafusion::error::Result;

use super::automaton::Thread;
use super::conditions::{Answers, Walk};
use super::{Matcher, Position, Sequence};

/// The most partial matches, no two of them equivalent, that one partition may have at once.
const MAX_THREADS: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Start {
    row: Position,
    /// The first row that it took as a member of its cohort.
    joined: Position,
    /// The end of its longest match before that.
    end: Option<Position>,
}

#[derive(Debug, Default)]
struct Cohort {
    /// Sorted and distinct.
    threads: Vec<Thread>,
    starts: BinaryHeap<Reverse<Start>>,
    /// The row after the latest that completed a match.
    end: Option<Position>,
}

impl Cohort {
    fn first(&self) -> Option<Start> {
        self.starts.peek().map(|start| start.0)
    }

    /// The end of the longest match so far from `start`.
    fn end_of(&self, start: Start) -> Option<Position> {
        self.end.filter(|&end| end > start.joined).or(start.end)
    }

    /// Removes the earliest starts while they are `done`, and gives `found` their longest matches.
    fn remove(
        &mut self,
        done: impl Fn(Position) -> bool,
        mut found: impl FnMut(Position, Position),
    ) {
        while let Some(start) = self.first().filter(|start| done(start.row)) {
            self.starts.pop();
            self.end_of(start).into_iter().for_each(|end| found(start.row, end));
        }
    }

    /// Takes the starts of `other`, which has the same threads before the row `next`.
    fn absorb(&mut self, other: &mut Self, next: Position) {
        if self.starts.len() < other.starts.len() {
            std::mem::swap(self, other);
        }
        let moved = other.starts.iter().map(|&Reverse(start)| {
            Reverse(Start { row: start.row, joined: next, end: other.end_of(start) })
        });
        self.starts.extend(moved);
    }
}

/// How far the search of one partition has come.
#[derive(Debug, Default)]
pub(super) struct Search {
    /// The first row that it has not taken.
    pub next: Position,
    cohorts: Vec<Cohort>,
    /// Matches that can grow no longer, but that an earlier one may yet overlap.
    complete: BinaryHeap<Reverse<(Position, Position)>>,
}

impl Search {
    /// The earliest start that is undecided.
    pub(super) fn first_open(&self) -> Option<Position> {
        self.cohorts.iter().filter_map(Cohort::first).map(|start| start.row).min()
    }

    pub(super) fn bytes(&self) -> usize {
        let of_cohort = |Cohort { threads, starts, .. }: &Cohort| {
            let marks = threads.first().map_or(0, |thread| size_of_val(&thread.marks[..]));
            size_of::<Cohort>()
                + threads.len() * (size_of::<Thread>() + marks)
                + starts.len() * size_of::<Start>()
        };
        self.cohorts.iter().map(of_cohort).sum()
    }

    /// Gives no more rows to the starts that are `done`.
    fn close(&mut self, done: impl Fn(Position) -> bool) {
        for cohort in &mut self.cohorts {
            cohort.remove(&done, |start, end| self.complete.push(Reverse((start, end))));
        }
    }

    /// Moves to `found` the matches that nothing can change any more.
    fn decide(&mut self, overlaps: bool, found: &mut Vec<Range<Position>>) {
        while let Some(&Reverse((start, end))) = self.complete.peek()
            && (overlaps || self.first_open().is_none_or(|open| start < open))
        {
            self.complete.pop();
            found.push(start..end);
            if !overlaps {
                while self.complete.peek().is_some_and(|later| later.0.0 < end) {
                    self.complete.pop();
                }
                self.cohorts
                    .iter_mut()
                    .for_each(|cohort| cohort.remove(|row| row < end, |_, _| ()));
            }
        }
        // What the earliest start has matched already is sure to be skipped.
        let firsts = self.cohorts.iter().filter_map(|cohort| Some((cohort.first()?, cohort)));
        if !overlaps
            && let Some((first, cohort)) = firsts.min_by_key(|(first, _)| *first)
            && let Some(end) = cohort.end_of(first)
        {
            for cohort in self.cohorts.iter_mut().filter(|cohort| cohort.first() != Some(first)) {
                cohort.remove(|row| row < end, |_, _| ());
            }
        }
        self.cohorts.retain(|cohort| !cohort.starts.is_empty());
    }
}

/// Takes a [`Search`] over the rows that are new to it.
pub(super) struct Searcher<'a> {
    matcher: &'a Matcher,
    rows: &'a Sequence,
    search: &'a mut Search,
    /// The threads of each cohort after the row at hand, and last those that it starts.
    stepped: Vec<Vec<Thread>>,
    pub found: Vec<Range<Position>>,
}

impl<'a> Searcher<'a> {
    pub(super) fn new(matcher: &'a Matcher, rows: &'a Sequence, search: &'a mut Search) -> Self {
        Self { matcher, rows, search, stepped: Vec::new(), found: Vec::new() }
    }

    /// Decides what can be, given that no row to come has a time before `time`.
    pub(super) fn pass_time(&mut self, time: i64) {
        if let Some(within) = self.matcher.shape.rules.within {
            let elapsed = |start| i128::from(time) - i128::from(self.rows.time(start));
            self.search.close(|start| elapsed(start) >= within.into());
            self.decide();
        }
    }

    /// Decides everything, as no row is to come.
    pub(super) fn finish(&mut self) {
        self.search.close(|_| true);
        self.decide();
    }

    fn decide(&mut self) {
        self.search.decide(self.matcher.shape.rules.overlaps, &mut self.found);
    }

    /// Fills `stepped`, and changes nothing else.
    fn try_row(&mut self, passes: u64, answers: &mut Answers) {
        let (automaton, Search { cohorts, next, .. }) = (&self.matcher.automaton, &*self.search);
        self.stepped.resize_with(cohorts.len() + 1, Vec::new);
        let sets = cohorts.iter().map(|cohort| &cohort.threads[..]);
        for (threads, after) in
            sets.chain([std::slice::from_ref(&automaton.start)]).zip(&mut self.stepped)
        {
            after.clear();
            for thread in threads {
                automaton.follow(thread, *next, passes, answers, |thread| after.push(thread));
            }
            after.sort_unstable();
            after.dedup();
        }
    }

    fn take_row(&mut self) -> Result<()> {
        if self.stepped.iter().map(Vec::len).sum::<usize>() > MAX_THREADS {
            return resources_err!(
                "MATCH_RECOGNIZE has over {MAX_THREADS} different partial matches in one \
                 partition; bound them with WITHIN, or with stricter conditions in DEFINE"
            );
        }
        let (terms, Search { cohorts, next, complete }) =
            (&self.matcher.automaton.terms, &mut *self.search);
        if !self.stepped[cohorts.len()].is_empty() {
            let starts = [Reverse(Start { row: *next, joined: *next, end: None })].into();
            cohorts.push(Cohort { starts, ..Cohort::default() });
        }
        *next += 1;
        for (cohort, after) in cohorts.iter_mut().zip(&mut self.stepped) {
            std::mem::swap(&mut cohort.threads, after);
            if cohort.threads.iter().any(|thread| terms[thread.term].is_final) {
                cohort.end = Some(*next);
            }
            cohort.threads.retain(|thread| !terms[thread.term].next.is_empty());
            if cohort.threads.is_empty() {
                cohort.remove(|_| true, |start, end| complete.push(Reverse((start, end))));
            }
        }
        cohorts.sort_by(|one, other| one.threads.cmp(&other.threads));
        cohorts.dedup_by(|later, kept| {
            let are_equal = later.threads == kept.threads;
            if are_equal {
                kept.absorb(later, *next);
            }
            are_equal
        });
        self.decide();
        Ok(())
    }
}

impl Walk for Searcher<'_> {
    fn rows(&self) -> &Sequence {
        self.rows
    }

    fn proceed(&mut self, answers: &mut Answers) -> Result<()> {
        while self.search.next < self.rows.end() {
            self.pass_time(self.rows.time(self.search.next));
            self.try_row(self.rows.passes(self.search.next), answers);
            if answers.are_missing() {
                break;
            }
            self.take_row()?;
        }
        Ok(())
    }

    fn end(&self) -> Position {
        self.rows.end()
    }
}
