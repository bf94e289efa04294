//! `FORMAT` and its options, which reads and writes of a raw topic spell alike.

use freshetdb_formats::{DecodeOptions, MessageFormat, MessageOptions};
use freshetdb_sql::{Options, Setting};

use crate::{Error, Result};

pub(in crate::planner) fn take_all(options: &mut Options, keys: &[&str]) -> Vec<Setting> {
    keys.iter().filter_map(|key| options.take(key)).collect()
}

/// Refuses `setting` unless the topic or table called `name` holds bytes.
pub(in crate::planner) fn check_is_raw(raw: bool, name: &str, setting: &Setting) -> Result<()> {
    if raw {
        return Ok(());
    }
    let message =
        format!("option {} is for raw topics, and `{name}` has columns of its own", setting.key);
    Err(Error::sql(message, setting.span))
}

/// The format that is `given`, or else `raw`, with `settings` applied.
pub(in crate::planner) fn message_options(
    given: Option<&Setting>,
    settings: &[Setting],
) -> Result<MessageOptions> {
    let format = match (given, settings) {
        (Some(given), _) => {
            MessageFormat::ALL[given.choice(&MessageFormat::ALL.map(MessageFormat::name))?]
        }
        (None, []) => MessageFormat::Raw,
        (None, [setting, ..]) => {
            let is_general = DecodeOptions::KEYS.contains(&setting.key.as_str());
            let example = if is_general { "json_each_row" } else { "csv" };
            let message = format!(
                "option {} needs FORMAT = {example}, or another that takes it",
                setting.key
            );
            return Err(Error::sql(message, setting.span));
        }
    };
    let mut options = MessageOptions::new(format);
    for setting in settings {
        options
            .set(&setting.key, &setting.text()?)
            .map_err(|error| Error::sql(error.to_string(), setting.span))?;
    }
    Ok(options)
}
