//! Reads the arguments of `TUMBLE`, `HOP` and `CUMULATE` that follow the time.

use std::time::Duration;

use freshetdb_dataflow::Windows;
use freshetdb_sql::sqlparser::ast::Expr;
use freshetdb_sql::{duration, signed_duration, zone_name};

use crate::Result;

/// The windows that a call describes, before the argument that may follow their lengths.
pub(super) struct WindowArguments<'a> {
    windows: Windows,
    /// An offset, or in `GROUP BY HOP` a delay.
    optional: Option<&'a Expr>,
}

impl<'a> WindowArguments<'a> {
    /// Reads the lengths, an optional duration and an optional zone for `function`, which is in
    /// lower case. Returns `None` if there are too few or too many.
    pub(super) fn read(function: &str, arguments: &[&'a Expr]) -> Result<Option<Self>> {
        let count = if function == "tumble" { 1 } else { 2 };
        let Some((lengths, rest)) = arguments.split_at_checked(count) else { return Ok(None) };
        let zone = rest.last().and_then(|last| zone_name(last));
        let optional = match rest[..rest.len() - usize::from(zone.is_some())] {
            [] => None,
            [optional] => Some(optional),
            _ => return Ok(None),
        };
        let (step, size) = (duration(lengths[0])?, duration(lengths[count - 1])?);
        let mut windows = match function {
            "cumulate" => Windows::cumulating(step, size)?,
            _ => Windows::hopping(step, size)?,
        };
        if let Some(zone) = zone {
            windows = windows.in_zone(&zone)?;
        }
        Ok(Some(Self { windows, optional }))
    }

    /// The windows, with the optional duration as their offset.
    pub(super) fn with_offset(self) -> Result<Windows> {
        let offset = self.optional.map(signed_duration).transpose()?;
        Ok(self.windows.with_offset(offset.unwrap_or(0))?)
    }

    /// The windows, and the optional duration as a delay.
    pub(super) fn with_delay(self) -> Result<(Windows, Option<Duration>)> {
        Ok((self.windows, self.optional.map(duration).transpose()?))
    }
}
