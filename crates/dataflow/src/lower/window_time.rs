//! The watermarks that close windows, and those of their bounds.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::branch::{Branch, Origin, Stage, show};
use super::time::{Root, peel};
use super::{Lowering, intern};
use crate::plan::{TimeBase, Watermark};

impl Lowering<'_> {
    /// The watermark that closes the windows of the stage at `stage`, if there is one. The first
    /// windows on the way to them are made to take out late rows.
    fn closing_watermark(
        &mut self,
        branch: &mut Branch,
        stage: usize,
    ) -> Result<Option<Watermark>> {
        let Stage::Window { time, delay, .. } = branch.stages[stage].clone() else {
            return Ok(None);
        };
        if let Some(watermark) = self.assigned_watermark(branch, stage, time.clone())? {
            return Ok(Some(watermark));
        }
        let watermark = self.watermark(branch, stage, time, delay)?;
        if let (Some(TimeBase::Clock(index)), Stage::Window { clock, .. }) =
            (watermark.map(|watermark| watermark.base), &mut branch.stages[stage])
        {
            *clock = Some(index);
        }
        Ok(watermark)
    }

    /// The watermark of `time`, if it is a bound of windows that a stage before `end` assigns.
    pub(super) fn assigned_watermark(
        &mut self,
        branch: &mut Branch,
        end: usize,
        time: Expr,
    ) -> Result<Option<Watermark>> {
        if let Some((root, shift)) = self.trace(branch, end, time)?
            && let &Root::Window(stage) = root.origin()
            && let Stage::Window { windows, .. } = branch.stages[stage]
            && let Some(closing) = self.closing_watermark(branch, stage)?
        {
            let names = intern(&mut self.window_starts, (closing, windows), PartialEq::eq);
            return Ok(Some(self.derived_watermark(&root, shift, TimeBase::Names(names))));
        }
        Ok(None)
    }

    /// The watermark of `root` plus `shift`, given that of the root's origin.
    pub(super) fn derived_watermark(
        &mut self,
        root: &Root,
        shift: i64,
        base: TimeBase,
    ) -> Watermark {
        let &Root::Start { shift: by, windows, .. } = root else {
            return Watermark { base, shift };
        };
        let names = (Watermark { base, shift: by }, windows);
        let base = TimeBase::Starts(intern(&mut self.window_starts, names, PartialEq::eq));
        Watermark { base, shift }
    }

    /// [`closing_watermark`](Self::closing_watermark), for windows over `time` that must close.
    pub(super) fn window_watermark(
        &mut self,
        branch: &mut Branch,
        stage: usize,
        time: &Expr,
    ) -> Result<Watermark> {
        if let Some(watermark) = self.closing_watermark(branch, stage)? {
            return Ok(watermark);
        }
        let time = show(&peel(time.clone(), &branch.schemas[stage], &mut 0));
        match &branch.origin {
            Origin::Source { read, .. } => plan_err!(
                "the window's time, {time}, has no watermark, so no window would ever close. Declare one for that very expression, as in \
                 WATERMARK FOR t AS t - INTERVAL '5' SECOND in CREATE TOPIC, or \
                 FROM `{}` WITH (WATERMARK = t - INTERVAL '5' SECOND)",
                read.name
            ),
            _ => plan_err!(
                "the window's time, {time}, has no watermark: after a window, only its bounds have one, such as window_time, \
                 and after a join, only the times that its condition keeps together. EMIT CHANGES needs none"
            ),
        }
    }
}
