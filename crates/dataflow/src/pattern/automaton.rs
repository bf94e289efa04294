//! A pattern as a nondeterministic automaton, with a state for each term.

use super::conditions::{Answers, Conditions};
use super::{Anchor, Pattern, Position};

/// The value of a mark whose row the partial match does not have, or no longer needs.
pub(super) const NO_ROW: Position = Position::MAX;

/// A partial match, reduced to what its future depends on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Thread {
    /// The term that took its last row.
    pub term: usize,
    /// The row of each of [`Conditions::marks`].
    pub marks: Vec<Position>,
}

#[derive(Debug, Default)]
pub(super) struct Term {
    pub variable: usize,
    pub is_excluded: bool,
    /// Whether a match can end here.
    pub is_final: bool,
    /// The terms that can take the next row, the preferred first.
    pub next: Vec<usize>,
    /// The marks that a later condition may read, as bits.
    needed_marks: u128,
}

#[derive(Debug)]
pub(super) struct Automaton {
    /// The first stands before the pattern, and takes no row.
    pub terms: Vec<Term>,
    pub conditions: Conditions,
    /// The partial match that has no rows.
    pub start: Thread,
}

impl Automaton {
    pub(super) fn new(pattern: &Pattern, conditions: Conditions) -> Self {
        let mut graph =
            Graph { nodes: vec![Node::End], terms: vec![Term::default()], exits: vec![END] };
        graph.exits[0] = graph.add(pattern, END);
        let mut terms = graph.into_terms();
        let mut is_settled = conditions.marks.is_empty();
        while !is_settled {
            is_settled = true;
            for index in 0..terms.len() {
                let needed = terms[index].next.iter().fold(0, |needed, &next| {
                    needed
                        | terms[next].needed_marks
                        | conditions.marks_read_by(terms[next].variable)
                });
                is_settled &= std::mem::replace(&mut terms[index].needed_marks, needed) == needed;
            }
        }
        let start = Thread { term: 0, marks: vec![NO_ROW; conditions.marks.len()] };
        Self { terms, conditions, start }
    }

    /// Gives `visit` each way for `thread` to take `row`, the preferred first. `passes` has the
    /// variables that the row alone does not rule out. The result counts only if `answers` then
    /// has no open questions.
    pub(super) fn follow(
        &self,
        thread: &Thread,
        row: Position,
        passes: u64,
        answers: &mut Answers,
        mut visit: impl FnMut(Thread),
    ) {
        for &next in &self.terms[thread.term].next {
            let Term { variable, needed_marks, .. } = self.terms[next];
            if passes >> variable & 1 == 0 {
                continue;
            }
            let marks = thread.marks.iter().zip(&self.conditions.marks);
            let mut marks: Vec<_> = marks
                .map(|(&mark, anchor)| match *anchor {
                    Anchor::First(own) if own.is_none_or(|own| own == variable) => mark.min(row),
                    Anchor::Last(own) if own == Some(variable) => row,
                    _ => mark,
                })
                .collect();
            let read = self.conditions.marks_read_by(variable);
            if read == 0 || answers.holds(variable, row, &marks, read) {
                keep_marks(&mut marks, needed_marks);
                visit(Thread { term: next, marks });
            }
        }
    }
}

/// Clears the marks that are not in `kept`, so that what differs only in them is equal.
pub(super) fn keep_marks(marks: &mut [Position], kept: u128) {
    for (index, mark) in marks.iter_mut().enumerate() {
        if kept >> index & 1 == 0 {
            *mark = NO_ROW;
        }
    }
}

/// The index of [`Node::End`].
const END: usize = 0;

enum Node {
    End,
    Term(usize),
    /// Goes on to any of these without taking a row.
    Fork(Vec<usize>),
}

struct Graph {
    nodes: Vec<Node>,
    terms: Vec<Term>,
    /// The node after each term.
    exits: Vec<usize>,
}

impl Graph {
    fn node(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Returns the node from which `pattern` leads to `exit`.
    fn add(&mut self, pattern: &Pattern, exit: usize) -> usize {
        match *pattern {
            Pattern::Row { variable, is_excluded } => {
                self.terms.push(Term { variable, is_excluded, ..Term::default() });
                self.exits.push(exit);
                self.node(Node::Term(self.terms.len() - 1))
            }
            Pattern::Sequence(ref parts) => {
                parts.iter().rev().fold(exit, |exit, part| self.add(part, exit))
            }
            Pattern::Choice(ref parts) => {
                let entries = parts.iter().map(|part| self.add(part, exit)).collect();
                self.node(Node::Fork(entries))
            }
            Pattern::Repeat { ref pattern, least, most: Some(most) } => {
                let optional = (least..most).fold(exit, |rest, _| {
                    let again = self.add(pattern, rest);
                    self.node(Node::Fork(vec![again, exit]))
                });
                (0..least).fold(optional, |rest, _| self.add(pattern, rest))
            }
            Pattern::Repeat { ref pattern, least, most: None } => {
                let fork = self.node(Node::End);
                let again = self.add(pattern, fork);
                self.nodes[fork] = Node::Fork(vec![again, exit]);
                let looped = if least == 0 { fork } else { again };
                (1..least).fold(looped, |rest, _| self.add(pattern, rest))
            }
        }
    }

    /// Follows the forks after each term, depth first, which keeps the order of preference.
    fn into_terms(mut self) -> Vec<Term> {
        let mut seen_from = vec![usize::MAX; self.nodes.len()];
        for (index, term) in self.terms.iter_mut().enumerate() {
            let mut pending = vec![self.exits[index]];
            while let Some(node) = pending.pop() {
                if std::mem::replace(&mut seen_from[node], index) == index {
                    continue;
                }
                match &self.nodes[node] {
                    Node::End => term.is_final = true,
                    Node::Term(next) => term.next.push(*next),
                    Node::Fork(ways) => pending.extend(ways.iter().rev()),
                }
            }
        }
        self.terms
    }
}
