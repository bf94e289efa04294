//! CSV and TSV.

use std::io::Write;

use freshetdb::datafusion::arrow::array::RecordBatch;
use freshetdb_formats::DelimitedEncoder;

use super::Layout;
use crate::error::Error;

impl Layout for DelimitedEncoder {
    fn begin(&mut self, out: &mut dyn Write) -> Result<(), Error> {
        Ok(self.header(out)?)
    }

    fn rows(&mut self, batch: &RecordBatch, out: &mut dyn Write) -> Result<(), Error> {
        Ok(DelimitedEncoder::rows(self, batch, out)?)
    }

    fn end(&mut self, _: &mut dyn Write) -> Result<(), Error> {
        Ok(())
    }
}
