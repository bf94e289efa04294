//! Backslash commands.

use std::path::PathBuf;

use clap::ValueEnum;

use crate::error::Error;
use crate::output::Format;

pub const NAMES: [&str; 6] = ["\\?", "\\d", "\\format", "\\i", "\\q", "\\timing"];

pub const HELP: &str = r"\d                list topics, views and streaming queries
\d NAME           show the columns of a topic or view, or the text of a query
\i FILE           run the SQL in a file
\format [NAME]    show or set the format: table, csv, tsv, json or ndjson
\timing [on|off]  report how long each statement takes
\?                show this help
\q                quit

A statement ends with a semicolon. Tab completes, Ctrl-R searches the history,
and Ctrl-C ends the statement that is running or being typed.";

pub enum Command {
    List,
    Describe(String),
    Include(PathBuf),
    Format(Option<Format>),
    Timing(Option<bool>),
    Help,
    Quit,
}

impl Command {
    pub fn parse(line: &str) -> Result<Self, Error> {
        let line = line.trim_end().trim_end_matches(';');
        let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let usage = |form: &str| Error::Usage(format!("write {name}{form}"));
        Ok(match (name, unquoted(argument.trim())) {
            ("\\d", "") => Self::List,
            ("\\d", object) => Self::Describe(object.to_owned()),
            ("\\i", "") => return Err(usage(" FILE")),
            ("\\i", path) => Self::Include(path.into()),
            ("\\format", "") => Self::Format(None),
            ("\\format", format) => Self::Format(Some(
                Format::from_str(format, true).map_err(|_| usage(" table|csv|tsv|json|ndjson"))?,
            )),
            ("\\timing", "") => Self::Timing(None),
            ("\\timing", "on") => Self::Timing(Some(true)),
            ("\\timing", "off") => Self::Timing(Some(false)),
            ("\\timing", _) => return Err(usage(" on|off")),
            ("\\?", "") => Self::Help,
            ("\\q", "") => Self::Quit,
            ("\\?" | "\\q", _) => return Err(usage(" alone")),
            _ => return Err(Error::Usage(format!("unknown command {name}; \\? lists them"))),
        })
    }
}

fn unquoted(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    ['\'', '"', '`'].into_iter().find_map(inside).unwrap_or(text)
}
