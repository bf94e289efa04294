//! Text as a terminal shows it.

use std::borrow::Cow;

use rustyline::GraphemeClusterMode;

/// `text` with escapes in place of the characters that a terminal would obey, except line feeds.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_obeyed = |c: char| {
        let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        (c.is_control() && c != '\n') || reorders_text
    };
    if !text.contains(is_obeyed) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_obeyed(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// The number of terminal cells that a printable line takes.
pub fn width(line: &str) -> usize {
    if line.is_ascii() {
        return line.len();
    }
    let cells = |c: char| GraphemeClusterMode::WcWidth.width(c.encode_utf8(&mut [0; 4]));
    line.chars().map(|c| usize::from(cells(c))).sum()
}

/// `text` in an ANSI style, such as `1;31`.
pub fn styled(text: &str, style: &str) -> String {
    format!("\x1b[{style}m{text}\x1b[0m")
}

/// An object's path as SQL must spell it.
pub fn quoted_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
