//! The command line.

use std::path::PathBuf;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, ValueEnum, value_parser};

use crate::output::Format;

/// Freshet, a streaming SQL database.
///
/// With no -c or -f, reads SQL from the terminal or from a pipe.
#[derive(Debug, Parser)]
#[command(name = "freshet", version)]
pub struct Args {
    /// The database: a directory, or memory:// to keep nothing
    #[arg(long, value_name = "DIR|URL", default_value = "./freshet-data")]
    pub data: PathBuf,

    /// How result rows are written
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    pub format: Format,

    /// The dialect of SQL
    #[arg(long, value_enum, ignore_case = true, default_value_t = Dialect::Standard)]
    pub dialect: Dialect,

    /// The user whose rights the statements have
    #[arg(long, value_name = "NAME", default_value = "root")]
    pub user: String,

    /// Threads that run queries [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub workers: Option<u16>,

    /// Most memory for query state, such as 512M or 4G [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// Leave out statement tags, timing and progress
    #[arg(short, long)]
    pub quiet: bool,

    /// Run this SQL; -c and -f may be repeated, and run in order
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// Run the SQL in this file; - is standard input
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Dialect {
    Standard,
    Yql,
}

/// Somewhere that SQL comes from.
#[derive(Debug, PartialEq)]
pub enum Source {
    Command(String),
    File(PathBuf),
    Stdin,
}

impl Args {
    /// The arguments, and the `-c` and `-f` among them in order. Exits if they are wrong.
    pub fn from_command_line() -> (Self, Vec<Source>) {
        let matches = Self::command().get_matches();
        let args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let sources = args.sources(&matches);
        (args, sources)
    }

    fn sources(&self, matches: &ArgMatches) -> Vec<Source> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let commands = self.command.iter().cloned().map(Source::Command);
        let files = self.file.iter().map(|path| match path.to_str() {
            Some("-") => Source::Stdin,
            _ => Source::File(path.clone()),
        });
        let mut sources: Vec<_> =
            positions("command").zip(commands).chain(positions("file").zip(files)).collect();
        sources.sort_by_key(|(position, _)| *position);
        sources.into_iter().map(|(_, source)| source).collect()
    }
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    const ADVICE: &str = "write a size above zero, such as 512M or 1.5G";
    let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        _ => return Err(ADVICE),
    };
    let bytes = amount.trim().parse::<f64>().map_err(|_| ADVICE)? * 1024_f64.powi(power);
    if (1.0..usize::MAX as f64).contains(&bytes) { Ok(bytes as usize) } else { Err(ADVICE) }
}
