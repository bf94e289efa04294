//! Everything that goes to stderr: tags, notices, progress and errors.

use std::io::{IsTerminal, Write, stderr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use freshetdb::{Observer, Progress, ProgressUnit, Span};
use indicatif::{ProgressBar, ProgressStyle};

use crate::error::{Error, Failure};
use crate::script::Entry;
use crate::text::{printable, styled, width};

/// How many characters of a long line are shown on each side of a fault.
const CONTEXT_CHARS: usize = 70;

pub fn has_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub struct Console {
    is_quiet: bool,
    has_color: bool,
    bar: Mutex<Option<ProgressBar>>,
}

impl Console {
    pub fn new(is_quiet: bool) -> Self {
        Self { is_quiet, has_color: has_color(&stderr()), bar: Mutex::default() }
    }

    /// Writes a line above any progress bar. With stderr gone, there is nowhere to report failure.
    pub fn say(&self, text: &str) {
        let write = || drop(stderr().write_all(format!("{text}\n").as_bytes()));
        match &*self.bar() {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    /// Writes a line that `-q` leaves out.
    pub fn remark(&self, text: &str) {
        if !self.is_quiet {
            self.say(&self.paint(&printable(text), "2"));
        }
    }

    pub fn end_progress(&self) {
        if let Some(bar) = self.bar().take() {
            bar.finish_and_clear();
        }
    }

    pub fn failure(&self, Failure { error, entry }: &Failure) {
        let mut report =
            format!("{} {}", self.paint("error:", "1;31"), printable(&error.to_string()));
        if let Some(entry) = entry {
            let span = match error {
                Error::Database(error) if !entry.text.starts_with('\\') => error.span(),
                _ => None,
            };
            report += &self.place(entry, span);
        }
        self.say(&report);
    }

    /// Lines that say where in its input `entry` went wrong.
    fn place(&self, entry: &Entry, span: Option<Span>) -> String {
        let origin = |position: String| match &entry.origin {
            Some(origin) => format!("\n --> {}:{position}", printable(origin)),
            None => String::new(),
        };
        let source = |span: Span| entry.text.lines().nth(span.start.line.checked_sub(1)? as usize);
        let Some((span, source)) = span.and_then(|span| Some((span, source(span)?))) else {
            return origin(entry.start.line.to_string());
        };
        let line = entry.start.line + span.start.line - 1;
        let indent = if span.start.line == 1 { entry.start.column - 1 } else { 0 };
        let (before, fault, after) = cut(source, span);
        let margin = " ".repeat(line.to_string().len());
        let carets = self.paint(&"^".repeat(width(&fault).max(1)), "1;31");
        format!(
            "{}\n {line} | {before}{fault}{after}\n {margin} | {}{carets}",
            origin(format!("{line}:{}", indent + span.start.column)),
            " ".repeat(width(&before)),
        )
    }

    fn paint(&self, text: &str, style: &str) -> String {
        if self.has_color { styled(text, style) } else { text.to_owned() }
    }

    fn bar(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The first line of `span`, as it is shown before, inside and after the span.
fn cut(line: &str, span: Span) -> (String, String, String) {
    let line: Vec<char> = line.chars().collect();
    let index = |column: u64| (column.saturating_sub(1) as usize).min(line.len());
    let start = index(span.start.column);
    let end = if span.end.line == span.start.line { index(span.end.column) } else { line.len() };
    let end = end.clamp(start, start + CONTEXT_CHARS);
    let (from, to) = (start.saturating_sub(CONTEXT_CHARS), line.len().min(end + CONTEXT_CHARS));
    let show =
        |part: &[char]| printable(&String::from_iter(part).replace('\t', "    ")).into_owned();
    let ellipsis = |is_cut| if is_cut { "..." } else { "" };
    (
        format!("{}{}", ellipsis(from > 0), show(&line[from..start])),
        show(&line[start..end]),
        format!("{}{}", show(&line[end..to]), ellipsis(to < line.len())),
    )
}

impl Observer for Console {
    fn notice(&self, message: &str) {
        self.say(&format!("{} {}", self.paint("notice:", "1;33"), printable(message)));
    }

    fn progress(&self, progress: Progress) {
        if self.is_quiet || !stderr().is_terminal() {
            return;
        }
        let mut bar = self.bar();
        let bar = bar.get_or_insert_with(|| new_bar(progress));
        if let Some(total) = progress.total {
            bar.set_length(total);
        }
        bar.set_position(progress.done);
    }
}

fn new_bar(progress: Progress) -> ProgressBar {
    let template = match (progress.unit, progress.total) {
        (ProgressUnit::Bytes, Some(_)) => {
            "{bar:30} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left"
        }
        (ProgressUnit::Bytes, None) => "{spinner} {bytes}, {bytes_per_sec}",
        (ProgressUnit::Rows, Some(_)) => "{bar:30} {human_pos} of {human_len} rows, {elapsed}",
        (ProgressUnit::Rows, None) => "{spinner} {human_pos} rows, {elapsed}",
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::no_length().with_style(style);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
