//! What Tab offers.

use freshetdb::Session;
use freshetdb::datafusion::arrow::array::AsArray;
use freshetdb::datafusion::arrow::compute::cast;
use freshetdb::datafusion::arrow::datatypes::DataType;
use freshetdb_sql::{LexemeKind, lexemes};
use rustyline::Context;
use rustyline::completion::{Completer, FilenameCompleter, Pair};

use super::keywords::keywords;
use crate::command;
use crate::text::quoted_name;

const TABLES: &str =
    "SELECT table_name FROM information_schema.tables WHERE table_schema <> 'information_schema'";
const QUERIES: &str = "SELECT Path FROM `.sys/streaming_queries`";
const COLUMNS: &str = "SELECT DISTINCT column_name FROM information_schema.columns";

/// Words after which an object is the likeliest thing to come.
const BEFORE_OBJECT: [&str; 7] = ["FROM", "JOIN", "INTO", "COPY", "TOPIC", "VIEW", "DESCRIBE"];

/// The names in the database when it was last looked at.
#[derive(Default)]
pub struct Names {
    tables: Vec<String>,
    queries: Vec<String>,
    columns: Vec<String>,
    functions: Vec<String>,
}

impl Names {
    pub async fn load(session: &Session) -> Self {
        let list = async |sql| {
            first_column(session, sql).await.unwrap_or_else(|error| {
                tracing::warn!("cannot list names for completion: {error}");
                Vec::new()
            })
        };
        Self {
            tables: list(TABLES).await,
            queries: list(QUERIES).await,
            columns: list(COLUMNS).await,
            functions: session.function_names(),
        }
    }

    /// Completions of `typed`, a bare word or an open backtick, which comes after `before`.
    fn candidates(&self, before: &str, typed: &str) -> Vec<String> {
        let prefix = typed.trim_start_matches('`').to_lowercase();
        let fits = |name: &str| name.to_lowercase().starts_with(&prefix);
        let is_quoted = typed.starts_with('`');
        let spell = |lists: &[&Vec<String>]| -> Vec<String> {
            let names = lists.iter().copied().flatten().filter(|name| fits(name));
            let is_bare = |name: &str| !is_quoted && is_plain(name);
            names.map(|name| if is_bare(name) { name.clone() } else { quoted_name(name) }).collect()
        };

        let previous = before.split_whitespace().next_back().unwrap_or_default().to_uppercase();
        let objects = match previous.as_str() {
            "\\D" => return spell(&[&self.tables, &self.queries]),
            "QUERY" => spell(&[&self.queries]),
            word if BEFORE_OBJECT.contains(&word) => spell(&[&self.tables]),
            _ => Vec::new(),
        };
        if !objects.is_empty() || prefix.is_empty() {
            return objects;
        }
        let starts_statement = previous.is_empty() || previous.ends_with(';');
        let mut found = Vec::new();
        if !starts_statement {
            found = spell(&[&self.tables, &self.columns]);
        }
        if !is_quoted {
            let functions = self.functions.iter().map(String::as_str).filter(|_| !starts_statement);
            let is_lower = typed.contains(char::is_lowercase);
            let in_case =
                |word: &str| if is_lower { word.to_lowercase() } else { word.to_uppercase() };
            found.extend(keywords().chain(functions).filter(|word| fits(word)).map(in_case));
        }
        found
    }
}

impl Completer for Names {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let head = &line[..cursor];
        let last = lexemes(head).last().map(|lexeme| (lexeme.kind, lexeme.range.start));
        let (start, mut words) = match last {
            _ if head.starts_with("\\i ") => {
                return FilenameCompleter::new().complete_path(line, cursor);
            }
            _ if head.starts_with('\\') && !head.contains(' ') => {
                let names = command::NAMES.into_iter().filter(|name| name.starts_with(head));
                (0, names.map(str::to_owned).collect())
            }
            Some((LexemeKind::String, _)) => {
                return FilenameCompleter::new().complete_path(line, cursor);
            }
            Some((LexemeKind::Word | LexemeKind::QuotedName, start)) => {
                (start, self.candidates(&head[..start], &head[start..]))
            }
            _ => (cursor, self.candidates(head, "")),
        };
        words.sort_unstable();
        words.dedup();
        let pair = |word: String| Pair { display: word.clone(), replacement: word };
        Ok((start, words.into_iter().map(pair).collect()))
    }
}

fn is_plain(name: &str) -> bool {
    !name.starts_with(char::is_numeric) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

async fn first_column(session: &Session, sql: &str) -> freshetdb::Result<Vec<String>> {
    let mut names = Vec::new();
    for batch in session.sql(sql).await?.collect().await? {
        let column = cast(batch.column(0), &DataType::Utf8)?;
        let texts = column.as_string::<i32>().iter().flatten();
        names.extend(texts.filter(|name| !name.contains(char::is_control)).map(str::to_owned));
    }
    Ok(names)
}
