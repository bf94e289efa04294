//! The Freshet shell.

mod args;
mod command;
mod console;
mod editor;
mod error;
mod output;
mod script;
mod shell;
mod signals;
mod text;

use std::io::{IsTerminal, stderr, stdin};
use std::process::ExitCode;
use std::sync::Arc;

use freshetdb::Database;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::args::{Args, Dialect, Source};
use crate::console::Console;
use crate::error::{Error, Stop};
use crate::script::Input;
use crate::shell::Shell;
use crate::signals::Signals;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Planning recurses over the depth of a statement. Only the pages that are used take memory.
const STACK_BYTES: usize = 256 << 20;

fn main() -> ExitCode {
    let (args, sources) = Args::from_command_line();
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::ERROR.into())
        .with_env_var("FRESHET_LOG")
        .from_env_lossy();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(stderr)
        .with_ansi(console::has_color(&stderr()))
        .init();

    let console = Arc::new(Console::new(args.quiet));
    let outcome = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .name("freshet-shell".into())
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || run_to_end(&args, sources, &console))
            .map_err(Error::Start)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    outcome.unwrap_or_else(|stop| conclude(&console, stop))
}

fn run_to_end(args: &Args, sources: Vec<Source>, console: &Arc<Console>) -> Result<ExitCode, Stop> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if let Some(workers) = args.workers {
        builder.worker_threads(workers.into());
    }
    let runtime = builder.thread_stack_size(STACK_BYTES / 4).enable_all().build();
    let runtime = runtime.map_err(Error::Start)?;
    let outcome = runtime.block_on(run(args, sources, console));
    // A thread may be blocked on stdin or stdout for good.
    runtime.shutdown_background();
    outcome
}

async fn run(
    args: &Args,
    mut sources: Vec<Source>,
    console: &Arc<Console>,
) -> Result<ExitCode, Stop> {
    if sources.is_empty() && !stdin().is_terminal() {
        sources.push(Source::Stdin);
    }
    let is_stdin_free = !sources.is_empty() && !sources.contains(&Source::Stdin);
    // A mistyped path is found before anything has run.
    let inputs = sources.into_iter().map(Input::open).collect::<Result<Vec<_>, _>>()?;

    let database = open(args).await.map_err(Error::Database)?;
    let session = database.session_as(&args.user).map_err(Error::Database)?;
    if args.dialect == Dialect::Yql {
        session.execute("SET dialect = 'yql'").await.map_err(Error::Database)?;
    }
    session.set_observer(Arc::clone(console) as _);
    if is_stdin_free {
        session.set_stdin(Box::new(stdin()));
    }
    let signals = Signals::listen().map_err(Error::Start)?;
    let mut shell = Shell::new(session, Arc::clone(console), signals, args.format);
    let outcome = if inputs.is_empty() {
        editor::interact(&mut shell, &args.data).await
    } else {
        shell.run_all(inputs).await
    };
    let status = outcome.map_or_else(|stop| conclude(console, stop), |()| ExitCode::SUCCESS);

    // Another signal gives up the final checkpoint, which the next open makes good by replay.
    shell.signals.unless_stopped(database.close()).await?.map_err(Error::Database)?;
    Ok(status)
}

async fn open(args: &Args) -> freshetdb::Result<Database> {
    let mut builder = Database::builder();
    if let Some(workers) = args.workers {
        builder = builder.with_workers(workers.into());
    }
    if let Some(bytes) = args.memory_limit {
        builder = builder.with_memory_limit(bytes);
    }
    builder.open(&args.data).await
}

/// Reports why the run ended, and gives its status.
fn conclude(console: &Console, stop: Stop) -> ExitCode {
    match stop {
        Stop::Quit | Stop::OutputClosed => ExitCode::SUCCESS,
        Stop::Interrupted => ExitCode::from(130),
        Stop::Terminated => ExitCode::from(143),
        Stop::Failed(failure) => {
            console.failure(&failure);
            ExitCode::FAILURE
        }
    }
}
