//! Runs queries through one history, and compares each with its answer at rest.

use std::sync::Arc;

use freshetdb::runtime::{SerializedExchange, Storage};
use freshetdb::{Database, DatabaseBuilder};

use super::history::{History, Step, commit_statements};
use super::prepared::Prepared;
use super::query::{Output, Query, Timing};
use super::rows::{Rows, attempt, execute, fold, rows_of, surplus};
use crate::support::TestDb;

/// The first line of a description says what kind of thing happened.
#[derive(Debug, Clone)]
pub enum Verdict {
    /// It always agreed, in so many comparisons, of which so many had rows.
    Agreed {
        comparisons: usize,
        with_rows: usize,
    },
    /// It agreed until its input made it overflow at rest.
    Overflowed,
    /// It does not run at rest, so there is nothing to compare it with.
    Unanswered(String),
    Failed(String),
}

/// A query on its way through the history.
struct Case<'a> {
    query: &'a Query,
    /// The query at rest, from its creation until it has a final verdict.
    prepared: Option<Prepared>,
    /// Reads the stream's result, until the next restart.
    reader: Option<Prepared>,
    /// The answer at rest, unless a commit may have changed it.
    answer: Option<Rows>,
    /// Whether anything has happened to it since it was compared.
    is_due: bool,
    /// What a growing result held when it was last read.
    held: Rows,
    verdict: Verdict,
}

/// With an even number of workers, every exchange is serialized.
fn builder(workers: usize) -> DatabaseBuilder {
    let builder = Database::builder().with_workers(workers);
    if workers.is_multiple_of(2) {
        builder.with_exchange(Arc::new(SerializedExchange))
    } else {
        builder
    }
}

pub fn seal_statements(history: &History) -> impl Iterator<Item = String> {
    let topics = history.sources.iter().filter(|source| source.is_topic());
    topics.map(|topic| format!("ALTER TOPIC {} SET (sealed = TRUE)", topic.name))
}

/// A verdict for each query.
pub async fn run(history: &History, queries: &[Query]) -> Vec<Verdict> {
    let verdict = Verdict::Agreed { comparisons: 0, with_rows: 0 };
    let case = |query| Case {
        query,
        prepared: None,
        reader: None,
        answer: None,
        is_due: true,
        held: Rows::new(),
        verdict: verdict.clone(),
    };
    let mut cases: Vec<_> = queries.iter().map(case).collect();
    match attempt(async { Ok(run_cases(history, &mut cases).await) }).await.flatten() {
        Ok(()) => cases.into_iter().map(|case| case.verdict).collect(),
        Err(error) => vec![Verdict::Failed(format!("the history stops: {error}")); queries.len()],
    }
}

async fn run_cases(history: &History, cases: &mut [Case<'_>]) -> Result<(), String> {
    // The answers at rest come from a database that runs no stream and is never restarted.
    let oracle = TestDb::open(Storage::memory(), builder(1)).await;
    let mut db = TestDb::open(Storage::memory(), builder(history.workers)).await;
    for source in &history.sources {
        execute(&oracle.session, &source.create()).await?;
        execute(&db.session, &source.create()).await?;
    }
    for (index, step) in history.steps.iter().enumerate() {
        match step {
            Step::Create => {
                for case in cases.iter_mut() {
                    let outcome = case.create(&db, &oracle).await;
                    case.settle(outcome);
                }
            }
            Step::Commit(writes) => {
                for statement in commit_statements(writes, index) {
                    match execute(&oracle.session, &statement).await {
                        Err(error) if is_refusal(&error) => break,
                        outcome => outcome.and(execute(&db.session, &statement).await)?,
                    };
                }
                for case in cases.iter_mut() {
                    if writes.iter().any(|write| case.query.reads(&write.source)) {
                        (case.answer, case.is_due) = (None, true);
                    }
                }
            }
            Step::Restart { is_clean, workers } => {
                if *is_clean {
                    db.close().await;
                }
                db.reopen(builder(*workers)).await;
                cases.iter_mut().for_each(|case| (case.reader, case.is_due) = (None, true));
            }
        }
        if !matches!(history.steps.get(index + 1), Some(Step::Restart { .. })) {
            compare_all(cases, &db, &oracle, false).await;
        }
    }
    for statement in seal_statements(history) {
        execute(&db.session, &statement).await?;
    }
    let topics = || history.sources.iter().filter(|source| source.is_topic());
    for case in cases.iter_mut() {
        case.is_due = topics().any(|topic| case.query.reads(&topic.name));
    }
    compare_all(cases, &db, &oracle, true).await;
    Ok(())
}

/// A generated write may repeat a key, or push one out of its type.
fn is_refusal(error: &str) -> bool {
    error.contains("already has a row") || error.contains("cast") || is_overflow(error)
}

fn is_overflow(error: &str) -> bool {
    error.to_lowercase().contains("overflow")
}

async fn compare_all(cases: &mut [Case<'_>], db: &TestDb, oracle: &TestDb, is_sealed: bool) {
    for case in cases.iter_mut().filter(|case| case.is_due && case.prepared.is_some()) {
        let outcome = case.compare(db, oracle, is_sealed).await;
        case.settle(outcome);
    }
}

impl Case<'_> {
    /// An error ends the case.
    fn settle(&mut self, outcome: Result<(), Verdict>) {
        if let Err(verdict) = outcome {
            (self.verdict, self.prepared) = (verdict, None);
        }
    }

    async fn create(&mut self, db: &TestDb, oracle: &TestDb) -> Result<(), Verdict> {
        self.prepared = Some(
            Prepared::new(&oracle.session, &self.query.at_rest())
                .await
                .map_err(Verdict::Unanswered)?,
        );
        self.answer().await?;
        for statement in self.query.create() {
            let refused = |error| Verdict::Failed(format!("refused: {error}"));
            execute(&db.session, &statement).await.map_err(refused)?;
        }
        Ok(())
    }

    async fn answer(&mut self) -> Result<&Rows, Verdict> {
        let answer = match (self.answer.take(), &self.prepared) {
            (Some(answer), _) => answer,
            (None, prepared) => match prepared.as_ref().unwrap().run().await {
                Ok(batches) => rows_of(&batches),
                Err(error) if is_overflow(&error) => return Err(Verdict::Overflowed),
                Err(error) => return Err(Verdict::Unanswered(error)),
            },
        };
        Ok(self.answer.insert(answer))
    }

    async fn compare(
        &mut self,
        db: &TestDb,
        oracle: &TestDb,
        is_sealed: bool,
    ) -> Result<(), Verdict> {
        self.is_due = false;
        let (timing, rows) = (self.query.result.timing, self.read(db).await);
        let is_complete = is_sealed || timing == Timing::Prompt;
        if is_complete || rows.is_err() {
            self.answer().await?;
        }
        let rows = match rows {
            Err(error) if is_overflow(&error) && self.part_overflows(oracle).await => {
                return Err(Verdict::Overflowed);
            }
            rows => rows.map_err(Verdict::Failed)?,
        };
        // What only grows, and ends as the answer, never holds another row.
        let taken_back = surplus("lost", &self.held, &rows);
        if !taken_back.is_empty() {
            return Err(Verdict::Failed(format!("a final row is taken back{taken_back}")));
        }
        if is_complete {
            let answer = self.answer().await?;
            if rows != *answer {
                let (extra, missing) =
                    (surplus("extra", &rows, answer), surplus("missing", answer, &rows));
                return Err(Verdict::Failed(format!("the rows differ{extra}{missing}")));
            }
            if let Verdict::Agreed { comparisons, with_rows } = &mut self.verdict {
                *comparisons += 1;
                *with_rows += usize::from(!rows.is_empty());
            }
        } else if timing == Timing::Growing {
            self.held = rows;
        }
        Ok(())
    }

    async fn read(&mut self, db: &TestDb) -> Result<Rows, String> {
        execute(&db.session, &self.query.wait()).await?;
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => Prepared::new(&db.session, &self.query.read()).await?,
        };
        let batches = self.reader.insert(reader).run().await?;
        match self.query.output {
            Output::View => Ok(rows_of(&batches)),
            Output::Changelog => fold(&batches),
        }
    }

    /// At rest, a part whose rows turn out not to be needed may never be computed.
    async fn part_overflows(&self, oracle: &TestDb) -> bool {
        for index in 0..self.query.parts.len() {
            let outcome = execute(&oracle.session, &self.query.part(index).at_rest()).await;
            if outcome.is_err_and(|error| is_overflow(&error)) {
                return true;
            }
        }
        false
    }
}
