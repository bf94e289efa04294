//! Running statements and commands, one after another.

use std::sync::Arc;
use std::time::Instant;

use freshetdb::datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use freshetdb::datafusion::prelude::DataFrame;
use freshetdb::{Outcome, Session};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use crate::args::Source;
use crate::command::{Command, HELP};
use crate::console::Console;
use crate::error::{Error, Stop};
use crate::output::{Format, Printer};
use crate::script::Input;
use crate::signals::Signals;
use crate::text::quoted_name;

/// Stops a file that includes itself.
const MAX_INCLUDE_DEPTH: usize = 16;

pub struct Shell {
    pub session: Session,
    pub console: Arc<Console>,
    pub signals: Signals,
    pub shows_timing: bool,
    /// Set by each statement that may add or remove an object.
    pub has_new_names: bool,
    format: Format,
}

impl Shell {
    pub fn new(session: Session, console: Arc<Console>, signals: Signals, format: Format) -> Self {
        Self { session, console, signals, shows_timing: false, has_new_names: true, format }
    }

    pub async fn run_all(&mut self, inputs: Vec<Input>) -> Result<(), Stop> {
        for input in inputs {
            self.run(input, 0).await?;
        }
        Ok(())
    }

    /// Runs `input`, which is inside `depth` included files, up to its first failure.
    pub async fn run(&mut self, mut input: Input, depth: usize) -> Result<(), Stop> {
        input.set_dialect(self.session.dialect());
        while let Some(entry) = self.signals.unless_stopped(input.next()).await?? {
            let outcome = if entry.text.starts_with('\\') {
                self.command(&entry.text, depth).await
            } else {
                self.statement(&entry.text).await
            };
            outcome.map_err(|stop| stop.at(entry))?;
            input.set_dialect(self.session.dialect());
        }
        Ok(())
    }

    async fn command(&mut self, line: &str, depth: usize) -> Result<(), Stop> {
        match Command::parse(line)? {
            Command::List => {
                self.statement("SHOW TABLES").await?;
                self.statement("SHOW STREAMING QUERIES").await?;
            }
            Command::Describe(name) => {
                let name = quoted_name(&name);
                let columns = format!("DESCRIBE {name}");
                let sql = match self.session.execute(&columns).await {
                    Err(freshetdb::Error::NotFound { .. }) => {
                        format!("SHOW CREATE STREAMING QUERY {name}")
                    }
                    _ => columns,
                };
                self.statement(&sql).await?;
            }
            Command::Include(_) if depth == MAX_INCLUDE_DEPTH => {
                let message = format!("\\i is nested more than {MAX_INCLUDE_DEPTH} files deep");
                return Err(Error::Usage(message).into());
            }
            Command::Include(path) => {
                Box::pin(self.run(Input::open(Source::File(path))?, depth + 1)).await?;
            }
            Command::Format(Some(format)) => self.format = format,
            Command::Format(None) => self.console.say(&format!("The format is {}.", self.format)),
            Command::Timing(wanted) => {
                self.shows_timing = wanted.unwrap_or(!self.shows_timing);
                self.console.remark(if self.shows_timing {
                    "Timing is on."
                } else {
                    "Timing is off."
                });
            }
            Command::Help => self.console.say(HELP),
            Command::Quit => return Err(Stop::Quit),
        }
        Ok(())
    }

    async fn statement(&mut self, sql: &str) -> Result<(), Stop> {
        let started = Instant::now();
        let outcome = self.signals.unless_stopped(self.session.execute(sql)).await;
        self.console.end_progress();
        let tag = match outcome?.map_err(Error::Database)? {
            Outcome::Done { tag, rows: Some(rows) } => format!("{tag} {rows}"),
            Outcome::Done { tag, rows: None } => {
                self.has_new_names = true;
                tag.to_owned()
            }
            Outcome::Rows(frame) => match self.print(*frame).await? {
                1 => "1 row".to_owned(),
                rows => format!("{rows} rows"),
            },
        };
        if self.shows_timing {
            self.console.remark(&format!("{tag} ({:.3} s)", started.elapsed().as_secs_f64()));
        } else {
            self.console.remark(&tag);
        }
        Ok(())
    }

    /// Prints the rows of `frame`, and counts them.
    async fn print(&mut self, frame: DataFrame) -> Result<usize, Stop> {
        let context = Arc::new(frame.task_ctx());
        // The optimizer never yields. It writes nothing, so a signal can leave it to finish alone.
        let planning =
            spawn_blocking(move || Handle::current().block_on(frame.create_physical_plan()));
        let plan = self.signals.unless_stopped(planning).await?;
        let plan = plan.map_err(Error::from)?.map_err(Error::from)?;
        let is_endless = plan.boundedness().is_unbounded();
        let rows = execute_stream(plan, context).map_err(Error::from)?;
        let mut printer = Printer::start(self.format, rows.schema(), is_endless);
        match self.signals.unless_stopped(printer.print_all(rows)).await {
            Ok(count) => Ok(count?),
            Err(signal) => {
                printer.cut_short().await;
                Err(signal)
            }
        }
    }
}
