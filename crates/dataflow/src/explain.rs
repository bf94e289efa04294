//! A dataflow as text: a tree under each output. The alternate form adds what has been measured.

use std::fmt::{self, Formatter};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use freshetdb_formats::MessageFormat;

use crate::meter::Meter;
use crate::plan::{End, Input, Operator, Pipeline};
use crate::{Dataflow, Target};

impl fmt::Display for Dataflow {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut tree = Tree { flow: self, shown: vec![false; self.operators.len()], f };
        for (sink, target) in self.sinks.iter().enumerate() {
            match target {
                Target::Topic { name, .. } | Target::Table { name, .. } => {
                    writeln!(tree.f, "Insert: {name}")?
                }
                Target::Blackhole => writeln!(tree.f, "Insert: .sys/blackhole")?,
                Target::Caller => writeln!(tree.f, "Return")?,
            }
            tree.feeders(1, &|end| matches!(end, End::Sink { index, .. } if *index == sink))?;
        }
        Ok(())
    }
}

struct Tree<'a, 'f> {
    flow: &'a Dataflow,
    /// What feeds an operator is shown once, however many read it.
    shown: Vec<bool>,
    f: &'a mut Formatter<'f>,
}

impl Tree<'_, '_> {
    fn feeders(&mut self, depth: usize, feeds: &dyn Fn(&End) -> bool) -> fmt::Result {
        let mut feeders = self.flow.pipelines.iter().filter(|pipeline| feeds(&pipeline.end));
        feeders.try_for_each(|pipeline| self.pipeline(depth, pipeline))
    }

    fn end_line(&mut self, meter: &Meter) -> fmt::Result {
        if self.f.alternate() { writeln!(self.f, " [{meter}]") } else { writeln!(self.f) }
    }

    fn pipeline(&mut self, mut depth: usize, pipeline: &Pipeline) -> fmt::Result {
        for (label, meter) in pipeline.labels.iter().zip(&pipeline.meters).rev() {
            if let Some(label) = label {
                write!(self.f, "{}{label}", "  ".repeat(depth))?;
                self.end_line(meter)?;
                depth += 1;
            }
        }
        write!(self.f, "{}", "  ".repeat(depth))?;
        match pipeline.input {
            Input::Operator(operator) => self.operator(depth, operator),
            Input::Source { source, reader } => self.read(source, reader),
            Input::Table(index) => {
                let followed = &self.flow.followed[index];
                write!(self.f, "Follow: {}", followed.label)?;
                self.end_line(&followed.meter)
            }
        }
    }

    fn operator(&mut self, depth: usize, index: usize) -> fmt::Result {
        let (operator, meter) = (&self.flow.operators[index], &self.flow.meters[index]);
        write!(self.f, "{}", operator.label())?;
        if let Operator::Keyed(keyed) = operator {
            match keyed.ttl.map(|ttl| Duration::from_nanos(ttl as u64)) {
                Some(ttl) => write!(self.f, ", state_ttl={ttl:?}")?,
                None if keyed.traits.is_unbounded => write!(self.f, ", state=unbounded")?,
                None => {}
            }
        }
        write!(self.f, ", id={}", operator.id())?;
        if self.f.alternate() {
            write!(self.f, " [{meter}, state_bytes={}", meter.state_bytes.load(Relaxed))?;
            if matches!(operator, Operator::Keyed(keyed) if keyed.ttl.is_some()) {
                write!(self.f, ", expired_keys={}", meter.expired_keys.load(Relaxed))?;
            }
            write!(self.f, "]")?;
        }
        if std::mem::replace(&mut self.shown[index], true) {
            return writeln!(self.f, " (as above)");
        }
        writeln!(self.f)?;
        self.feeders(depth + 1, &|end| end.operator() == Some(index))
    }

    fn read(&mut self, source: usize, index: usize) -> fmt::Result {
        let (clocks, read) = (&self.flow.clocks, &self.flow.sources[source]);
        let reader = &read.readers[index];
        let columns: Vec<_> =
            reader.schema().fields().iter().map(|field| field.name().as_str()).collect();
        write!(self.f, "Read: {}, columns=[{}]", read.name, columns.join(", "))?;
        if let Some(format) =
            reader.decoding().format().filter(|&format| format != MessageFormat::Raw)
        {
            write!(self.f, ", format={}", format.name())?;
        }
        for clock in clocks.iter().filter(|clock| (clock.source, clock.reader) == (source, index)) {
            match clock.delay.map(|delay| Duration::from_nanos(delay as u64)) {
                Some(delay) => write!(self.f, ", watermark={} - {delay:?}", clock.label)?,
                None => write!(self.f, ", watermark={} from its writers", clock.label)?,
            }
        }
        self.end_line(&read.meter)
    }
}
