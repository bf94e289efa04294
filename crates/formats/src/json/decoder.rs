//! Decoding batches of messages that each hold one JSON object.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, BinaryArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;

use super::fault::{Fault, Step};
use super::object::ObjectKeys;
use super::scan::{peek, skip_space};
use crate::absent::{self, Absent, has_default};
use crate::column::{Column, finish_batch};
use crate::error::check_utf8;
use crate::value::Conventions;
use crate::{DecodeOptions, Error, Result};

/// How far past a message the parser may look, so that its vector loads need no padding.
const LOOKAHEAD: usize = 32;

/// UTF-8 is checked this far ahead of parsing: few calls, and the bytes are still in the cache.
const VALIDATION_BYTES: usize = 2 << 10;

/// The rows that could be read, and why the others could not.
#[derive(Clone, Debug)]
pub struct Decoded {
    /// The good rows, in their order.
    pub batch: RecordBatch,
    /// One entry for each bad row, ascending.
    pub errors: Vec<RowError>,
}

/// A row that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowError {
    /// Its position in the input, from 0.
    pub index: usize,
    /// What is wrong, naming the field and the value.
    pub cause: String,
}

/// Reads `json_each_row` messages into the wanted columns of a schema.
///
/// Other fields have to be valid JSON, but are neither converted nor checked against their
/// declaration. What becomes of a message never depends on the rest of its batch.
#[derive(Clone, Debug)]
pub struct JsonDecoder {
    schema: SchemaRef,
    pub(super) columns: Vec<Column>,
    pub(super) keys: ObjectKeys,
}

impl JsonDecoder {
    /// A decoder for the columns of `schema` that `projection` lists, in that order, each once.
    pub fn try_new(
        schema: SchemaRef,
        projection: &[usize],
        options: &DecodeOptions,
    ) -> Result<Self> {
        Self::with_conventions(&schema, projection, Conventions::new(options, None))
    }

    pub(crate) fn with_conventions(
        schema: &SchemaRef,
        projection: &[usize],
        conventions: Conventions,
    ) -> Result<Self> {
        let projected = Arc::new(schema.project(projection)?);
        if let Some(repeat) =
            (0..projection.len()).find(|&i| projection[..i].contains(&projection[i]))
        {
            return Err(Error::Columns(format!(
                "column \"{}\" is projected twice",
                projected.field(repeat).name()
            )));
        }
        let declared =
            schema.fields().iter().map(|field| Column::try_new(field, conventions, "JSON"));
        let declared = declared.collect::<Result<Vec<_>>>()?;
        let mut columns: Vec<_> = projection.iter().map(|&field| declared[field].clone()).collect();
        for column in &mut columns {
            column.absent = has_default(&column.field).then(Vec::new);
        }
        Ok(Self {
            schema: absent::relax(&projected),
            columns,
            keys: ObjectKeys::new(schema.fields(), projection, conventions.strict),
        })
    }

    /// The schema of decoded batches. Columns marked [`HAS_DEFAULT`](crate::HAS_DEFAULT) are
    /// nullable in it.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Decodes each message into a row or an error. A NULL message counts as an empty one.
    pub fn decode(&self, messages: &BinaryArray) -> Decoded {
        self.decode_with_absent(messages).0
    }

    /// As [`decode`](Self::decode), and tells which rows had no key for a column marked
    /// [`HAS_DEFAULT`](crate::HAS_DEFAULT): the column's index in the batch, and one bit for each
    /// row of the batch. A column with no absent value is left out.
    pub fn decode_with_absent(
        &self,
        messages: &BinaryArray,
    ) -> (Decoded, Vec<(usize, BooleanBuffer)>) {
        let offsets = messages.value_offsets();
        let spans = offsets.windows(2).enumerate().map(|(index, ends)| {
            let start = ends[0] as usize;
            start..if messages.is_null(index) { start } else { ends[1] as usize }
        });
        self.decode_spans(&messages.value_data()[..offsets[messages.len()] as usize], spans)
    }

    /// Decodes the messages at `spans` of `data`, which ascend and come to less than 2 GiB.
    pub(crate) fn decode_spans(
        &self,
        data: &[u8],
        spans: impl ExactSizeIterator<Item = Range<usize>>,
    ) -> (Decoded, Absent) {
        let mut rows = Rows {
            columns: Column::start_batch(&self.columns, spans.len()),
            keys: self.keys.clone(),
            count: 0,
        };
        let mut errors = Vec::new();
        let mut valid_until = 0;
        for (index, span) in spans.enumerate() {
            if span.end > valid_until {
                valid_until =
                    end_of_utf8(data, span.start, span.end.max(span.start + VALIDATION_BYTES));
            }
            // An object starts and ends with ASCII, so one that lies within valid UTF-8 is valid.
            let with_lookahead = &data[span.start..data.len().min(span.end + LOOKAHEAD)];
            if span.end <= valid_until && rows.push(with_lookahead, span.len()).is_ok() {
                continue;
            }
            // The cause must not depend on the bytes that follow, so look at the message alone.
            let message = &data[span];
            let retried = check_utf8(message).and_then(|()| {
                rows.push(message, message.len()).map_err(|fault| fault.describe(message))
            });
            if let Err(cause) = retried {
                errors.push(RowError { index, cause });
            }
        }
        let absent = absent::noted_in(&rows.columns);
        let batch = finish_batch(&self.schema, rows.columns, rows.count).expect(
            "rows were checked as they were added, and hold no more bytes than their input",
        );
        (Decoded { batch, errors }, absent)
    }
}

/// How far the bytes from `start` are valid UTF-8, looking no further than `limit`.
fn end_of_utf8(data: &[u8], start: usize, limit: usize) -> usize {
    let block = &data[start..limit.min(data.len())];
    start + simdutf8::compat::from_utf8(block).map_or_else(|error| error.valid_up_to(), str::len)
}

/// A batch under construction.
struct Rows {
    columns: Vec<Column>,
    keys: ObjectKeys,
    count: usize,
}

impl Rows {
    /// Adds the message that is the first `length` bytes of `text`, or leaves no trace of it.
    #[inline(always)]
    fn push(&mut self, text: &[u8], length: usize) -> Step<()> {
        let outcome = self.read(text, length);
        match outcome {
            Ok(()) => self.count += 1,
            Err(_) => self.columns.iter_mut().for_each(|column| column.truncate(self.count)),
        }
        outcome
    }

    #[inline(always)]
    fn read(&mut self, text: &[u8], length: usize) -> Step<()> {
        let start = skip_space(text, 0);
        if peek(text, start) != b'{' {
            return Err(Fault::syntax(start, "an object"));
        }
        let end = self.keys.read(&mut self.columns, self.count, text, start, 0)?;
        match skip_space(&text[..length], end) {
            end if end == length => Ok(()),
            extra => Err(Fault::syntax(extra, "nothing after the object")),
        }
    }
}
