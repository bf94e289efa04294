//! One JSON object for each row, each on a line of its own.

use std::io::Write;

use freshetdb::datafusion::arrow::array::RecordBatch;
use freshetdb_formats::{encode_json, with_distinct_names};

use super::Layout;
use crate::error::Error;

pub struct Json {
    is_array: bool,
    has_rows: bool,
}

impl Json {
    pub fn array() -> Self {
        Self { is_array: true, has_rows: false }
    }

    pub fn lines() -> Self {
        Self { is_array: false, has_rows: false }
    }
}

impl Layout for Json {
    fn begin(&mut self, out: &mut dyn Write) -> Result<(), Error> {
        Ok(out.write_all(if self.is_array { b"[" } else { b"" })?)
    }

    fn rows(&mut self, batch: &RecordBatch, out: &mut dyn Write) -> Result<(), Error> {
        for object in encode_json(&with_distinct_names(batch))?.iter().flatten() {
            if self.is_array {
                out.write_all(if self.has_rows { b",\n" } else { b"\n" })?;
                out.write_all(object)?;
            } else {
                out.write_all(object)?;
                out.write_all(b"\n")?;
            }
            self.has_rows = true;
        }
        Ok(())
    }

    fn end(&mut self, out: &mut dyn Write) -> Result<(), Error> {
        if self.is_array {
            out.write_all(if self.has_rows { b"\n]\n" } else { b"]\n" })?;
        }
        Ok(())
    }
}
