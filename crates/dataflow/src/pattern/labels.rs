//! Gives each row of a match its variable. Of the ways to do so, the pattern's preferred one wins.

use std::ops::Range;

use datafusion::common::{HashSet, internal_datafusion_err};
use datafusion::error::Result;

use super::automaton::{Automaton, Thread};
use super::conditions::{Answers, Walk};
use super::{Position, Sequence};

/// Neighbouring rows of a match that have one variable.
#[derive(Debug)]
pub(super) struct Stretch {
    pub rows: Range<Position>,
    pub variable: usize,
    pub is_excluded: bool,
}

/// Where a stretch of a partial match begins.
struct Turn {
    row: Position,
    term: usize,
    previous: Option<usize>,
}

/// Goes over a match again, this time with the history of each partial match.
pub(super) struct Labeller<'a> {
    automaton: &'a Automaton,
    rows: &'a Sequence,
    left: Range<Position>,
    /// The preferred first, each with its latest turn.
    threads: Vec<(Thread, Option<usize>)>,
    turns: Vec<Turn>,
}

impl<'a> Labeller<'a> {
    pub(super) fn new(automaton: &'a Automaton, rows: &'a Sequence, span: Range<Position>) -> Self {
        let threads = vec![(automaton.start.clone(), None)];
        Self { automaton, rows, left: span, threads, turns: Vec::new() }
    }

    pub(super) fn stretches(&self) -> Result<Vec<Stretch>> {
        let terms = &self.automaton.terms;
        let best = self.threads.iter().find(|(thread, _)| terms[thread.term].is_final);
        let (_, mut latest) = *best.ok_or_else(|| internal_datafusion_err!("a match was lost"))?;
        let (mut stretches, mut end) = (Vec::new(), self.left.end);
        while let Some(&Turn { row, term, previous }) = latest.map(|turn| &self.turns[turn]) {
            let (variable, is_excluded) = (terms[term].variable, terms[term].is_excluded);
            stretches.push(Stretch { rows: row..end, variable, is_excluded });
            (latest, end) = (previous, row);
        }
        stretches.reverse();
        Ok(stretches)
    }
}

impl Walk for Labeller<'_> {
    fn rows(&self) -> &Sequence {
        self.rows
    }

    fn proceed(&mut self, answers: &mut Answers) -> Result<()> {
        let terms = &self.automaton.terms;
        let label = |term: usize| (terms[term].variable, terms[term].is_excluded);
        let (mut stepped, mut seen) = (Vec::new(), HashSet::new());
        for row in self.left.clone() {
            for (thread, turn) in &self.threads {
                let visit = |thread| stepped.push((thread, *turn));
                self.automaton.follow(thread, row, self.rows.passes(row), answers, visit);
            }
            if answers.are_missing() {
                break;
            }
            if stepped.len() > 1 {
                seen.clear();
                stepped.retain(|(thread, _)| seen.insert(thread.clone()));
            }
            for (Thread { term, .. }, turn) in &mut stepped {
                if turn.is_none_or(|turn| label(self.turns[turn].term) != label(*term)) {
                    let previous = turn.replace(self.turns.len());
                    self.turns.push(Turn { row, term: *term, previous });
                }
            }
            self.threads.clear();
            self.threads.append(&mut stepped);
            self.left.start += 1;
        }
        Ok(())
    }

    fn end(&self) -> Position {
        self.left.end
    }
}
