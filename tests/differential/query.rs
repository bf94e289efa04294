//! A generated query, and the statements that run it at rest and on a stream.

use super::expressions::Term;
use super::values::Type;

/// Follows the name of each table and view, where a stream may need `WITH (STREAMING = TRUE)`.
pub const FOLLOW: &str = "/*follow*/";
/// Follows the name of each topic.
pub const TOPIC: &str = "/*topic*/";

/// How a stream's result compares with the answer at rest, before its topics are sealed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timing {
    /// They are equal after every commit.
    Prompt,
    /// It waits for watermarks, and holds only rows of the final answer.
    Growing,
    /// It is computed from rows that wait for watermarks, so only its end is determined.
    Eventual,
}

/// A `SELECT` whose columns are `c0`, `c1` and so on.
#[derive(Debug, Clone)]
pub struct Relation {
    pub sql: String,
    /// What `FROM` can say in place of the `SELECT`.
    pub name: Option<String>,
    pub types: Vec<Type>,
    pub timing: Timing,
    /// Whether more input only ever adds rows.
    pub only_grows: bool,
}

impl Relation {
    /// A relation that only gains rows when its inputs do. `rest` follows the select list.
    pub fn select(terms: &[Term], rest: &str, inputs: &[&Self]) -> Self {
        let named = |(index, term): (usize, &Term)| format!("{} AS c{index}", term.sql);
        let columns: Vec<_> = terms.iter().enumerate().map(named).collect();
        let sql = format!("SELECT {} {rest}", columns.join(", "));
        Self::over(sql, terms.iter().map(|term| term.family).collect(), inputs)
    }

    pub fn over(sql: String, types: Vec<Type>, inputs: &[&Self]) -> Self {
        let timing = inputs.iter().map(|input| input.timing).max().unwrap_or(Timing::Prompt);
        let relation = Self { sql, name: None, types, timing, only_grows: true };
        relation.changing_if(inputs.iter().any(|input| !input.only_grows))
    }

    /// Says that it may take rows back.
    pub fn changing(self) -> Self {
        let timing = if self.timing == Timing::Prompt { Timing::Prompt } else { Timing::Eventual };
        Self { timing, only_grows: false, ..self }
    }

    pub fn changing_if(self, changes: bool) -> Self {
        if changes { self.changing() } else { self }
    }

    /// Says that it waits for watermarks.
    pub fn waiting(self) -> Self {
        Self { timing: self.timing.max(Timing::Growing), ..self }
    }
}

/// Where a stream's result goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    View,
    /// A topic of changes, whose columns are all text.
    Changelog,
}

#[derive(Debug, Clone)]
pub struct Query {
    pub seed: u64,
    pub result: Relation,
    pub output: Output,
    /// The materialized views that it may read, each before those that use it.
    pub views: Vec<(String, String)>,
    /// Every relation that went into it, inner ones first.
    pub parts: Vec<Relation>,
    /// Whether it asks to follow tables even where that is the default.
    pub is_explicit: bool,
}

impl Query {
    pub fn name(&self) -> String {
        format!("v{}", self.seed)
    }

    /// The same, with one of its parts as the result.
    pub fn part(&self, index: usize) -> Self {
        let (result, parts) = (self.parts[index].clone(), self.parts[..index].to_vec());
        Self { result, parts, output: Output::View, ..self.clone() }
    }

    pub fn reads(&self, source: &str) -> bool {
        mentions(&self.result.sql, source)
            || self.used_views().any(|(_, sql)| mentions(sql, source))
    }

    fn used_views(&self) -> impl Iterator<Item = &(String, String)> {
        let mut used: Vec<&(String, String)> = Vec::new();
        for view @ (name, _) in self.views.iter().rev() {
            if mentions(&self.result.sql, name) || used.iter().any(|(_, sql)| mentions(sql, name)) {
                used.push(view);
            }
        }
        used.into_iter().rev()
    }

    pub fn at_rest(&self) -> String {
        let views: Vec<_> =
            self.used_views().map(|(name, sql)| format!("{name} AS ({sql})")).collect();
        let with =
            if views.is_empty() { String::new() } else { format!("WITH {} ", views.join(", ")) };
        format!("{with}{}", self.result.sql).replace(FOLLOW, "").replace(TOPIC, "")
    }

    /// The statements that start the stream.
    pub fn create(&self) -> Vec<String> {
        let streaming = |sql: &str| {
            let must_ask = self.is_explicit || sql.contains(TOPIC);
            let follow = if must_ask { " WITH (STREAMING = TRUE)" } else { "" };
            sql.replace(FOLLOW, follow).replace(TOPIC, "")
        };
        let view = |name: &str, sql: &str| {
            format!("CREATE MATERIALIZED VIEW {name} AS {}", streaming(sql))
        };
        let mut statements: Vec<_> = self.used_views().map(|(name, sql)| view(name, sql)).collect();
        let name = self.name();
        match self.output {
            Output::View => statements.push(view(&name, &self.result.sql)),
            Output::Changelog => statements.extend([
                format!("CREATE TOPIC {name}"),
                format!(
                    "CREATE STREAMING QUERY {name} WITH (READ_FROM = EARLIEST) AS \
                     INSERT INTO {name} WITH (CHANGELOG = TRUE) {}",
                    streaming(&self.result.sql)
                ),
            ]),
        }
        statements
    }

    pub fn wait(&self) -> String {
        format!("WAIT FOR STREAMING QUERY {}", self.name())
    }

    /// Reads what the stream has written.
    pub fn read(&self) -> String {
        let name = self.name();
        if self.output == Output::View {
            return format!("SELECT * FROM {name}");
        }
        let fields: Vec<_> =
            (0..self.result.types.len()).map(|index| format!("c{index} TEXT")).collect();
        let row = format!("STRUCT<{}>", fields.join(", "));
        format!(
            "SELECT * FROM {name} WITH (FORMAT = json_each_row, SCHEMA = (before {row}, after {row}, op TEXT))"
        )
    }
}

fn mentions(sql: &str, name: &str) -> bool {
    sql.contains(&format!(" {name}/*"))
}
