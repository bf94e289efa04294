//! Makes a failing case small, and writes it as a script.

use std::collections::HashSet;

use super::history::{Action, History, Step, commit_statements};
use super::query::Query;
use super::trial::{self, Verdict, seal_statements};

const MAX_TRIALS: usize = 150;

pub struct Failure {
    pub history: History,
    pub query: Query,
    pub description: String,
}

/// What failures with one cause are likely to share: the first words, without names and numbers.
pub fn kind(description: &str) -> String {
    let line = description.lines().next().unwrap_or_default();
    let words =
        line.split(' ').filter(|word| !word.contains(|letter: char| letter.is_ascii_digit()));
    words.take(14).collect::<Vec<_>>().join(" ")
}

impl Failure {
    /// Keeps each smaller query or history that still fails in the same way.
    pub async fn shrink(&mut self) {
        for query in
            (0..self.query.parts.len()).map(|part| self.query.part(part)).collect::<Vec<_>>()
        {
            if self.adopt(self.history.clone(), query).await {
                break;
            }
        }
        self.drop_unread_sources();
        let mut tried = HashSet::new();
        while tried.len() < MAX_TRIALS {
            let mut candidates = smaller(&self.history).into_iter();
            let Some((_, history)) = candidates.find(|(cut, _)| tried.insert(cut.clone())) else {
                break;
            };
            self.adopt(history, self.query.clone()).await;
        }
    }

    async fn adopt(&mut self, history: History, query: Query) -> bool {
        match trial::run(&history, std::slice::from_ref(&query)).await.remove(0) {
            Verdict::Failed(description) if kind(&description) == kind(&self.description) => {
                *self = Self { history, query, description };
                true
            }
            _ => false,
        }
    }

    fn drop_unread_sources(&mut self) {
        let Self { history, query, .. } = self;
        history.sources.retain(|source| query.reads(&source.name));
        history.steps.retain_mut(|step| {
            let Step::Commit(writes) = step else { return true };
            writes.retain(|write| query.reads(&write.source));
            !writes.is_empty()
        });
    }

    /// Statements for the shell, with a comment wherever it must be started again.
    pub fn script(&self) -> String {
        let Self { history, query, description } = self;
        let mut lines = vec![format!("-- seed {}, with {} worker(s)", query.seed, history.workers)];
        lines.extend(description.lines().map(|line| format!("-- {line}")));
        lines.extend(history.sources.iter().map(|source| source.create()));
        let mut is_created = false;
        for (index, step) in history.steps.iter().enumerate() {
            match step {
                Step::Create => {
                    lines.extend(query.create());
                    is_created = true;
                }
                Step::Commit(writes) => lines.extend(commit_statements(writes, index)),
                Step::Restart { is_clean, workers } => {
                    let how = if *is_clean { "close" } else { "kill" };
                    lines.push(format!("-- {how}, and open with {workers} worker(s)"));
                }
            }
            if is_created && !matches!(history.steps.get(index + 1), Some(Step::Restart { .. })) {
                lines.push(format!("{}; {}", query.wait(), query.read()));
            }
        }
        if history.sources.iter().any(|source| source.is_topic()) {
            lines.extend(seal_statements(history));
            lines.push(format!("{}; {}", query.wait(), query.read()));
        }
        lines.push(query.at_rest());
        let end = |line: &String| if line.starts_with("--") { "\n" } else { ";\n" };
        lines.iter().flat_map(|line| [line, end(line)]).collect()
    }
}

/// The histories with one thing cut out, larger cuts first, each with a description of its cut.
fn smaller(history: &History) -> Vec<(String, History)> {
    let (mut without_steps, mut without_rows) = (Vec::new(), Vec::new());
    for (index, step) in history.steps.iter().enumerate().rev() {
        if !matches!(step, Step::Create) {
            let mut history = history.clone();
            history.steps.remove(index);
            without_steps.push((format!("{step:?}"), history));
        }
        let Step::Commit(writes) = step else { continue };
        for (place, write) in writes.iter().enumerate() {
            let Action::Add { verb, rows } = &write.action else { continue };
            let lengths =
                std::iter::successors(Some(rows.len()), |length| (*length > 1).then(|| length / 2));
            for length in lengths {
                for start in (0..rows.len()).step_by(length) {
                    let (mut rows, mut writes) = (rows.clone(), writes.clone());
                    let cut: Vec<_> = rows.drain(start..rows.len().min(start + length)).collect();
                    if rows.is_empty() {
                        writes.remove(place);
                    } else {
                        writes[place].action = Action::Add { verb, rows };
                    }
                    if !writes.is_empty() {
                        let mut history = history.clone();
                        history.steps[index] = Step::Commit(writes);
                        without_rows.push((format!("{} {cut:?}", write.source), history));
                    }
                }
            }
        }
    }
    without_steps.extend(without_rows);
    without_steps
}
