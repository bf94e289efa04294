//! The interactive prompt.

mod complete;
mod highlight;
mod keywords;

use std::io::{stderr, stdin};
use std::path::{Path, PathBuf};

use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{
    Behavior, ColorMode, Completer, CompletionType, Config, Helper, Highlighter, Hinter,
};

use self::complete::Names;
use self::highlight::Colors;
use crate::console::has_color;
use crate::error::{Error, Stop};
use crate::script::{Input, Script};
use crate::shell::Shell;

const PROMPT: &str = "freshet> ";
const HISTORY_ENTRIES: usize = 10_000;

type Editor = rustyline::Editor<SqlHelper, FileHistory>;

#[derive(Completer, Helper, Highlighter, Hinter)]
struct SqlHelper {
    #[rustyline(Completer)]
    names: Names,
    #[rustyline(Highlighter)]
    colors: Colors,
}

impl Validator for SqlHelper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let input = context.input();
        Ok(if command_for(input).is_none() && Script::is_unfinished(input, self.colors.dialect) {
            ValidationResult::Incomplete
        } else {
            ValidationResult::Valid(None)
        })
    }
}

/// The command that someone who types a plain word is after.
fn command_for(input: &str) -> Option<&'static str> {
    match input.trim().trim_end_matches(';').to_ascii_lowercase().as_str() {
        "quit" | "exit" => Some("\\q"),
        "help" => Some("\\?"),
        _ => None,
    }
}

/// Reads and runs what is typed, until the user leaves.
pub async fn interact(shell: &mut Shell, data: &Path) -> Result<(), Stop> {
    let mut editor = new_editor().map_err(Error::Terminal)?;
    let mut history = history_path();
    if let Some(path) = history.as_ref().filter(|path| path.exists())
        && let Err(error) = editor.load_history(path)
    {
        shell.console.remark(&format!("Cannot read {}: {error}", path.display()));
    }
    let version = env!("CARGO_PKG_VERSION");
    shell.console.remark(&format!("Freshet {version} on {}. \\? gives help.", data.display()));
    shell.shows_timing = true;

    loop {
        if std::mem::take(&mut shell.has_new_names)
            && let Some(helper) = editor.helper_mut()
        {
            helper.names = Names::load(&shell.session).await;
        }
        if let Some(helper) = editor.helper_mut() {
            helper.colors.dialect = shell.session.dialect();
        }
        let line;
        (editor, line) = read_line(shell, editor).await?;
        let line = match line {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(Error::Terminal(error).into()),
        };
        editor.add_history_entry(line.trim_end()).map_err(Error::Terminal)?;
        if let Some(path) = &history
            && let Err(error) = editor.append_history(path)
        {
            shell.console.remark(&format!("Cannot keep history in {}: {error}", path.display()));
            history = None;
        }
        let mut input = Input::typed(command_for(&line).map_or(line, str::to_owned));
        input.set_dialect(shell.session.dialect());
        match shell.run(input, 0).await {
            Ok(()) => {}
            Err(Stop::Failed(failure)) => shell.console.failure(&failure),
            // Overwrites the terminal's echo of `^C`.
            Err(Stop::Interrupted) => shell.console.say("\rInterrupted."),
            Err(stop) => return Err(stop),
        }
    }
}

fn new_editor() -> rustyline::Result<Editor> {
    let config = Config::builder()
        // The prompt stays on the terminal when stdout is redirected.
        .behavior(Behavior::PreferTerm)
        .color_mode(if has_color(&stderr()) { ColorMode::Enabled } else { ColorMode::Disabled })
        .completion_type(CompletionType::List)
        .history_ignore_space(true)
        .max_history_size(HISTORY_ENTRIES)?;
    let mut editor = Editor::with_config(config.build())?;
    editor.set_helper(Some(SqlHelper { names: Names::default(), colors: Colors::default() }));
    Ok(editor)
}

fn history_path() -> Option<PathBuf> {
    match std::env::var_os("FRESHET_HISTORY") {
        Some(path) => (!path.is_empty()).then(|| path.into()),
        None => Some(std::env::home_dir()?.join(".freshet_history")),
    }
}

/// Waits for input on another thread, so that SIGTERM is still heard.
async fn read_line(
    shell: &mut Shell,
    mut editor: Editor,
) -> Result<(Editor, rustyline::Result<String>), Stop> {
    let modes = tcgetattr(stdin());
    let reading = tokio::task::spawn_blocking(move || {
        let line = editor.readline(PROMPT);
        (editor, line)
    });
    let outcome = shell.signals.unless_terminated(reading).await;
    // The editor is abandoned with the terminal in raw mode and bracketed paste on.
    if let (Err(_), Ok(modes)) = (&outcome, modes)
        && tcsetattr(stdin(), OptionalActions::Now, &modes).is_ok()
    {
        let _ = rustix::io::write(stdin(), b"\x1b[?2004l\n");
    }
    Ok(outcome?.map_err(Error::from)?)
}
