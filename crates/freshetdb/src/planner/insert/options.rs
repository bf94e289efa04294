//! The options of an `INSERT`.

use datafusion::arrow::datatypes::TimeUnit;
use freshetdb_formats::{DecodeOptions, MessageOptions};
use freshetdb_sql::{Insert, Options};

use crate::planner::read::format::{check_is_raw, message_options, take_all};
use crate::write::Layout;
use crate::{Error, Result};

const KEYS: [&str; 2] = ["timestamp_unit", "delivery_guarantee"];

pub(super) struct InsertOptions {
    pub timestamp_unit: Option<TimeUnit>,
    pub format: Option<MessageOptions>,
}

impl InsertOptions {
    /// `layout` is that of the target, unless it is the blackhole. `taken` lists the options that
    /// the caller knows.
    pub(super) fn of(insert: &Insert, layout: Option<&Layout>, taken: &[&str]) -> Result<Self> {
        let mut options = insert.options.clone();
        let format = layout.map(|layout| layout.take_format(&mut options)).transpose()?.flatten();
        let mut decode = DecodeOptions::default();
        if let Some(unit) = options.take("timestamp_unit") {
            if format.is_some() {
                let message = "option timestamp_unit does not apply with FORMAT, which writes each \
                               value as it is; give it where the topic is read";
                return Err(Error::sql(message, unit.span));
            }
            decode
                .set(&unit.key, &unit.text()?)
                .map_err(|error| Error::sql(error.to_string(), unit.span))?;
        }
        if let Some(guarantee) = options.take("delivery_guarantee")
            && guarantee.choice(&["exactly_once"]).is_err()
        {
            let message = "every write is exactly once, so option delivery_guarantee must be \
                           exactly_once, or left out";
            return Err(Error::sql(message, guarantee.span));
        }
        let mut known = [&KEYS, taken].concat();
        if layout.is_some_and(|layout| layout.raw) {
            known.extend(["format"].iter().chain(MessageOptions::WRITE_KEYS));
        }
        options.finish("INSERT", &known)?;
        Ok(Self { timestamp_unit: decode.timestamp_unit, format })
    }
}

impl Layout {
    /// Takes the format in which a statement writes rows here as messages, if it names one.
    pub(crate) fn take_format(&self, options: &mut Options) -> Result<Option<MessageOptions>> {
        let given = options.take("format");
        let settings = take_all(options, MessageOptions::WRITE_KEYS);
        let Some(first) = given.iter().chain(&settings).next() else {
            return Ok(None);
        };
        check_is_raw(self.raw, &self.name, first)?;
        message_options(given.as_ref(), &settings).map(Some)
    }
}
