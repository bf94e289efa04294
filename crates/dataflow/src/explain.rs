//! A dataflow as text: a tree under each output.

use std::fmt::{self, Formatter};
use std::time::Duration;

use freshetdb_formats::MessageFormat;

use crate::Target;
use crate::plan::{Dataflow, End, Input, Pipeline};

impl fmt::Display for Dataflow {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (sink, target) in self.sinks.iter().enumerate() {
            match target {
                Target::Topic { name, .. } | Target::Table { name, .. } => {
                    writeln!(f, "Insert: {name}")?
                }
                Target::Blackhole => writeln!(f, "Insert: .sys/blackhole")?,
                Target::Caller => writeln!(f, "Return")?,
            }
            self.write_feeders(
                f,
                1,
                &|end| matches!(end, End::Sink { index, .. } if *index == sink),
            )?;
        }
        Ok(())
    }
}

impl Dataflow {
    fn write_feeders(
        &self,
        f: &mut Formatter<'_>,
        depth: usize,
        feeds: &dyn Fn(&End) -> bool,
    ) -> fmt::Result {
        let mut feeders = self.pipelines.iter().filter(|pipeline| feeds(&pipeline.end));
        feeders.try_for_each(|pipeline| self.write_pipeline(f, depth, pipeline))
    }

    fn write_pipeline(
        &self,
        f: &mut Formatter<'_>,
        mut depth: usize,
        pipeline: &Pipeline,
    ) -> fmt::Result {
        for label in pipeline.labels.iter().rev() {
            writeln!(f, "{}{label}", "  ".repeat(depth))?;
            depth += 1;
        }
        write!(f, "{}", "  ".repeat(depth))?;
        match pipeline.input {
            Input::Operator(operator) => {
                let aggregation = &self.operators[operator];
                writeln!(f, "WindowAggregate: {}, id={}", aggregation.label, aggregation.id)?;
                self.write_feeders(
                    f,
                    depth + 1,
                    &|end| matches!(end, End::Operator { index, .. } if *index == operator),
                )
            }
            Input::Source { source, reader } => self.write_read(f, source, reader),
        }
    }

    fn write_read(&self, f: &mut Formatter<'_>, source: usize, index: usize) -> fmt::Result {
        let reader = &self.sources[source].readers[index];
        let columns: Vec<_> =
            reader.schema().fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "Read: {}, columns=[{}]", self.sources[source].name, columns.join(", "))?;
        if let Some(format) =
            reader.decoding().format().filter(|&format| format != MessageFormat::Raw)
        {
            write!(f, ", format={}", format.name())?;
        }
        for clock in
            self.clocks.iter().filter(|clock| (clock.source, clock.reader) == (source, index))
        {
            match clock.delay {
                Some(delay) => write!(
                    f,
                    ", watermark={} - {:?}",
                    clock.label,
                    Duration::from_nanos(delay as u64)
                )?,
                None => write!(f, ", watermark={} from its writers", clock.label)?,
            }
        }
        writeln!(f)
    }
}
