//! Evaluates `DEFINE` in batches.
//!
//! A condition on a row and those before it is evaluated once for each row. One that reads earlier
//! rows of the match, its *marks*, is a *question* for each partial match. Each [`Walk`] goes as
//! far as its answers take it, and then the questions of all are answered together. So are the
//! ones likely to come next: the same marks with the following rows, as when a run goes on, and
//! marks and row moved along together, as when each row starts a match.

use datafusion::arrow::array::Array;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, HashMap};
use datafusion::error::Result;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};

use super::automaton::{NO_ROW, keep_marks};
use super::read::Operands;
use super::{Anchor, Position, RowId, RowStore, Sequence, index_in};
use crate::arrays::evaluate;
use crate::logical::guard_condition;

/// Questions are answered ahead to the end of an aligned block of this many rows.
const BLOCK: u64 = u64::BITS as u64;

#[derive(Debug)]
struct Condition {
    expr: PhysicalExprRef,
    operands: Operands,
    /// The marks that it reads, as bits.
    marks: u128,
}

#[derive(Debug)]
pub(super) struct Conditions {
    by_variable: Vec<Condition>,
    /// The rows of a partial match that any condition reads, other than the one tested.
    pub marks: Vec<Anchor>,
}

/// A pass over the rows of one partition.
pub(super) trait Walk {
    fn rows(&self) -> &Sequence;

    /// Goes on until it is done, or `answers` has open questions.
    fn proceed(&mut self, answers: &mut Answers) -> Result<()>;

    /// The row after the last that it will take.
    fn end(&self) -> Position;
}

impl Conditions {
    pub(super) fn try_new(
        exprs: &[Expr],
        input: &DFSchema,
        props: &ExecutionProps,
    ) -> Result<Self> {
        let (mut by_variable, mut all) = (Vec::new(), Vec::new());
        for expr in exprs {
            let (operands, expr) = Operands::of(expr, input)?;
            let mut marks = 0;
            for (read, _) in
                operands.reads.iter().filter(|(read, _)| read.anchor != Anchor::Current)
            {
                marks |= 1 << index_in(&mut all, read.anchor);
            }
            let expr = guard_condition(expr, &operands.schema)?;
            let context = PhysicalPlanningContext::default();
            let expr = create_physical_expr(&expr, &operands.schema, props, &context)?;
            by_variable.push(Condition { expr, operands, marks });
        }
        Ok(Self { by_variable, marks: all })
    }

    pub(super) fn marks_read_by(&self, variable: usize) -> u128 {
        self.by_variable[variable].marks
    }

    /// For each of `rows`, the variables that it alone does not rule out, as bits.
    pub(super) fn screen(
        &self,
        store: &dyn RowStore,
        rows: &[(&Sequence, Position)],
    ) -> Result<Vec<u64>> {
        let mut passes = vec![0; rows.len()];
        if rows.is_empty() {
            return Ok(passes);
        }
        for (variable, condition) in self.by_variable.iter().enumerate() {
            if condition.marks != 0 {
                passes.iter_mut().for_each(|passes| *passes |= 1 << variable);
                continue;
            }
            let holds = condition.test(store, rows.len(), |_, back| {
                rows.iter().map(|(sequence, row)| sequence.id(*row, back)).collect()
            })?;
            holds.set_indices().for_each(|row| passes[row] |= 1 << variable);
        }
        Ok(passes)
    }

    /// Takes each of `walks` to its end.
    pub(super) fn run<W: Walk>(&self, store: &dyn RowStore, walks: &mut [W]) -> Result<()> {
        let mut waiting: Vec<_> = walks.iter_mut().map(|walk| (walk, Answers::default())).collect();
        while !waiting.is_empty() {
            for (walk, answers) in &mut waiting {
                walk.proceed(answers)?;
                answers.open.sort_unstable();
                answers.open.dedup();
            }
            waiting.retain(|(_, answers)| answers.are_missing());
            for variable in (0..self.by_variable.len()).filter(|&at| self.marks_read_by(at) != 0) {
                // A question that nobody has asked must not fail the query.
                if self.answer(store, variable, &mut waiting, BLOCK).is_err() {
                    self.answer(store, variable, &mut waiting, 1)?;
                }
            }
            waiting.iter_mut().for_each(|(_, answers)| answers.open.clear());
        }
        Ok(())
    }

    /// Answers the open questions about `variable`, each for up to `ahead` rows.
    fn answer<W: Walk>(
        &self,
        store: &dyn RowStore,
        variable: usize,
        waiting: &mut [(&mut W, Answers)],
        ahead: u64,
    ) -> Result<()> {
        let mut lines = Vec::new();
        for (index, (walk, answers)) in waiting.iter().enumerate() {
            for question in answers.open.iter().filter(|question| question.variable == variable) {
                let length =
                    (BLOCK - question.row % BLOCK).min(walk.end() - question.row).min(ahead);
                lines.push((index, question, length, false));
                lines.extend((length > 1).then_some((index, question, length, true)));
            }
        }
        if lines.is_empty() {
            return Ok(());
        }
        let count = lines.iter().map(|&(_, _, length, _)| length as usize).sum();
        let holds = self.by_variable[variable].test(store, count, |anchor, back| {
            let mark = self.marks.iter().position(|known| *known == anchor);
            let mut ids = Vec::with_capacity(count);
            for &(index, question, length, slides) in &lines {
                let (rows, first) =
                    (waiting[index].0.rows(), mark.map_or(question.row, |at| question.marks[at]));
                let stride = u64::from(slides || mark.is_none());
                ids.extend(
                    (0..length).map(|step| rows.id(first.saturating_add(step * stride), back)),
                );
            }
            ids
        })?;
        let mut holds = holds.iter();
        let learnt = lines.into_iter().map(|(index, question, length, slides)| {
            let mut bits = Bits::default();
            for (row, holds) in (question.row..question.row + length).zip(holds.by_ref()) {
                bits.known |= 1 << (row % BLOCK);
                bits.holds |= u64::from(holds) << (row % BLOCK);
            }
            (index, question.line(slides).collect::<Vec<_>>(), bits)
        });
        for (index, line, bits) in learnt.collect::<Vec<_>>() {
            waiting[index].1.lines.insert(line, bits);
        }
        Ok(())
    }
}

impl Condition {
    /// Where it is true, in `count` cases whose rows `ids` gives for each anchor and step back.
    fn test(
        &self,
        store: &dyn RowStore,
        count: usize,
        ids: impl Fn(Anchor, u64) -> Vec<Option<RowId>>,
    ) -> Result<BooleanBuffer> {
        let operands = self
            .operands
            .gather(count, |read, column| store.take(column, &ids(read.anchor, read.back)))?;
        let holds = evaluate(&self.expr, &operands)?;
        let holds = as_boolean_array(&holds)?;
        Ok(holds.nulls().map_or_else(|| holds.values().clone(), |set| holds.values() & set.inner()))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Question {
    variable: usize,
    row: Position,
    /// Only those that the variable's condition reads are set.
    marks: Vec<Position>,
}

impl Question {
    /// What it has in common with the questions about other rows that have the same marks, or if
    /// it `slides`, marks as far behind them.
    fn line(&self, slides: bool) -> impl Iterator<Item = u64> {
        let marks = self.marks.iter().map(move |&mark| match slides && mark != NO_ROW {
            true => self.row - mark,
            false => mark,
        });
        [self.variable as u64, slides.into()].into_iter().chain(marks)
    }
}

/// Answers for the rows of a block.
#[derive(Debug, Default)]
struct Bits {
    known: u64,
    holds: u64,
}

/// What one [`Walk`] has been told about the block that it is in, and what it still has to ask.
#[derive(Debug, Default)]
pub(super) struct Answers {
    block: u64,
    lines: HashMap<Vec<u64>, Bits>,
    open: Vec<Question>,
    /// These two are kept only for their allocations.
    question: Question,
    line: Vec<u64>,
}

impl Answers {
    /// Whether `row` meets the condition of `variable`, which reads the marks in `read`. If that
    /// is not known, the question is left open.
    pub(super) fn holds(
        &mut self,
        variable: usize,
        row: Position,
        marks: &[Position],
        read: u128,
    ) -> bool {
        if std::mem::replace(&mut self.block, row / BLOCK) != row / BLOCK {
            self.lines.clear();
        }
        (self.question.variable, self.question.row) = (variable, row);
        marks.clone_into(&mut self.question.marks);
        keep_marks(&mut self.question.marks, read);
        let bit = 1 << (row % BLOCK);
        for slides in [false, true] {
            self.line.clear();
            self.line.extend(self.question.line(slides));
            if let Some(bits) = self.lines.get(&self.line).filter(|bits| bits.known & bit != 0) {
                return bits.holds & bit != 0;
            }
        }
        self.open.push(self.question.clone());
        false
    }

    pub(super) fn are_missing(&self) -> bool {
        !self.open.is_empty()
    }
}
