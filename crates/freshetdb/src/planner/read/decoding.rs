//! The options of a read that say how messages become rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use freshetdb_dataflow::{Decoding, METADATA_COLUMNS};
use freshetdb_formats::{MessageDecoder, MessageFormat, MessageOptions};
use freshetdb_sql::{Options, Setting};
use freshetdb_store::Topic;

use super::format::{check_is_raw, message_options, take_all};
use crate::planner::Planner;
use crate::{Error, Result, topic};

/// What starts the names of YDB's metadata columns.
const YDB_PREFIX: &str = "__ydb_";

impl Planner<'_> {
    /// Takes `FORMAT`, `SCHEMA` and the format's own options.
    pub(super) fn decoding(&self, topic: &Topic, options: &mut Options) -> Result<Decoding> {
        let spec = topic.spec();
        let (given, schema) = (options.take("format"), options.take("schema"));
        let settings = take_all(options, MessageOptions::READ_KEYS);
        if let Some(setting) = given.iter().chain(&schema).chain(&settings).next() {
            check_is_raw(spec.raw, &spec.name, setting)?;
        }
        let message = message_options(given.as_ref(), &settings)?;
        let Some(schema) = schema else {
            return match given.filter(|_| message.format() != MessageFormat::Raw) {
                None => Ok(Decoding::Stored(Arc::clone(&spec.schema))),
                Some(given) => Err(Error::sql(
                    format!("FORMAT = {} needs SCHEMA = (name TYPE, ...)", message.format().name()),
                    given.span,
                )),
            };
        };
        let columns = self.declared_columns(&schema)?;
        let all: Vec<_> = (0..columns.fields().len()).collect();
        MessageDecoder::try_new(&columns, &all, &message)
            .map_err(|error| Error::sql(error.to_string(), schema.span))?;
        Ok(Decoding::Messages(columns, message))
    }

    fn declared_columns(&self, schema: &Setting) -> Result<SchemaRef> {
        let columns = schema.columns()?;
        // A stored view or query may be older than these names, and keeps its own columns.
        let is_new = !self.is_pinned;
        let taken =
            columns.iter().map(|column| &column.name).find(|name| is_new && is_ydb(&name.value));
        if let Some(name) = taken {
            let message = format!(
                "SCHEMA cannot declare {}: names that start with {YDB_PREFIX} are reserved for \
                 metadata columns, which need no declaration",
                name.value
            );
            return Err(Error::sql(message, name.span));
        }
        let reserved: Vec<_> = METADATA_COLUMNS.into_iter().filter(|name| !is_ydb(name)).collect();
        topic::schema_of(self.state, columns, &reserved)
    }
}

fn is_ydb(name: &str) -> bool {
    name.to_ascii_lowercase().starts_with(YDB_PREFIX)
}
