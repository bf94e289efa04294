//! Columns to Arrow IPC messages and back.
//!
//! The schema message is left out, since the catalog has it. What remains is the dictionaries, if
//! any, and one record batch. A block in the log is one such run of messages for all its columns;
//! a block in a segment is one for each column.

use std::sync::{Arc, OnceLock};

use arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, UInt32Array, make_array,
};
use arrow::buffer::Buffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{ByteViewType, DataType, Field, Schema, SchemaRef};
use arrow::ipc::reader::{FileDecoder, StreamReader};
use arrow::ipc::writer::{IpcWriteOptions, StreamEncoder, StreamWriter};
use arrow::ipc::{Block, MessageHeader, MetadataVersion, root_as_message};
use bytes::Bytes;

use crate::envelope::u32_at;
use crate::{Error, Result};

/// Enough for every Arrow value type to be used where it lies.
const ALIGNMENT: usize = 16;

/// The continuation marker and length before each message.
const MESSAGE_PREFIX: usize = 8;

/// The layouts of one topic's or table's blocks, each made on first use.
pub(crate) struct Codec {
    /// The columns, then the lag.
    fields: Vec<Field>,
    /// By the number of columns, then by whether there is a lag.
    whole_blocks: Vec<[OnceLock<Result<Layout>>; 2]>,
    columns: Vec<OnceLock<Result<Layout>>>,
}

impl Codec {
    pub fn new(schema: &Schema) -> Self {
        let types = schema.fields().iter().map(|field| field.data_type());
        let fields: Vec<_> = (types.chain([&DataType::Int64]))
            .map(|data_type| Field::new("", data_type.clone(), true))
            .collect();
        Self {
            whole_blocks: fields.iter().map(|_| Default::default()).collect(),
            columns: fields.iter().map(|_| OnceLock::new()).collect(),
            fields,
        }
    }

    /// The position of the lag among the stored columns.
    pub fn lag_column(&self) -> usize {
        self.fields.len() - 1
    }

    /// For a block with the first `width` columns, which is all that there were when it was made.
    pub fn whole_block(&self, width: usize, has_lag: bool) -> Result<&Layout> {
        let fields = self.fields[..width].iter().chain(self.fields.last().filter(|_| has_lag));
        Layout::cached(&self.whole_blocks[width][usize::from(has_lag)], fields)
    }

    pub fn column(&self, column: usize) -> Result<&Layout> {
        Layout::cached(&self.columns[column], [&self.fields[column]])
    }
}

/// The encoding of a fixed list of columns.
pub(crate) struct Layout {
    schema: SchemaRef,
    /// `schema` with the dictionary ids that the encoder assigns.
    decoded_schema: SchemaRef,
    schema_message_bytes: usize,
    has_dictionaries: bool,
}

impl Layout {
    fn cached<'a>(
        cell: &'a OnceLock<Result<Self>>,
        fields: impl IntoIterator<Item = &'a Field>,
    ) -> Result<&'a Self> {
        let layout = cell.get_or_init(|| {
            let schema = Arc::new(Schema::new(fields.into_iter().cloned().collect::<Vec<_>>()));
            let message = schema_message(&schema)?;
            let is_dictionary = |data_type: &_| matches!(data_type, DataType::Dictionary(..));
            Ok(Self {
                decoded_schema: parse_schema(&message)?,
                schema_message_bytes: message.len(),
                has_dictionaries: (schema.fields().iter())
                    .any(|field| contains(field.data_type(), &is_dictionary)),
                schema,
            })
        });
        layout.as_ref().map_err(Error::clone)
    }

    /// Encodes `columns`. The result shares their buffers where it can.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Vec<Bytes>> {
        let columns = columns.iter().map(compact).collect::<Result<_>>()?;
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        let mut encoder = StreamEncoder::try_new_with_options(&self.schema, write_options()?)?;
        let mut to_skip = self.schema_message_bytes;
        let mut parts = Vec::new();
        for buffer in encoder.encode(&batch)? {
            let skipped = to_skip.min(buffer.len());
            to_skip -= skipped;
            if skipped < buffer.len() {
                parts.push(Bytes::from_owner(SharedBuffer(buffer)).slice(skipped..));
            }
        }
        Ok(parts)
    }

    /// Decodes the columns at `projection` (ascending), or all, without copying aligned data.
    ///
    /// `data` must be what [`encode`](Self::encode) gave for this layout, as shown by a checksum.
    pub fn decode(&self, data: Bytes, projection: Option<&[usize]>) -> Result<Vec<ArrayRef>> {
        let mut decoder = FileDecoder::new(self.decoded_schema.clone(), MetadataVersion::V5);
        if let Some(projection) = projection {
            decoder = decoder.with_projection(projection.to_vec());
        }
        // SAFETY: these bytes were encoded from valid arrays of the same types, and the callers
        // verify a checksum over them whenever they come back from storage.
        #[allow(unsafe_code)]
        let mut decoder = unsafe { decoder.with_skip_validation(true) };

        let malformed = || Error::Arrow("a block holds no record batch".to_owned());
        let mut rest = Buffer::from(data);
        loop {
            let prefix = rest.get(..MESSAGE_PREFIX).ok_or_else(malformed)?;
            let body_at = MESSAGE_PREFIX + u32_at(prefix, 4) as usize;
            let header = rest.get(MESSAGE_PREFIX..body_at).ok_or_else(malformed)?;
            let block = Block::new(0, body_at as i32, 0);
            if self.has_dictionaries {
                let message = root_as_message(header).map_err(|_| malformed())?;
                if message.header_type() == MessageHeader::DictionaryBatch {
                    let end = body_at + message.bodyLength() as usize;
                    decoder.read_dictionary(&block, &rest)?;
                    rest = rest.slice(end.min(rest.len()));
                    continue;
                }
            }
            let batch = decoder.read_record_batch(&block, &rest)?;
            return Ok(batch.ok_or_else(malformed)?.into_parts().1);
        }
    }
}

struct SharedBuffer(Buffer);

impl AsRef<[u8]> for SharedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Drops what a slice of `array` shares with other rows and IPC would write out whole: the data
/// behind views, and unused dictionary values.
pub(crate) fn compact(array: &ArrayRef) -> Result<ArrayRef> {
    use DataType::*;
    let shares = |data_type: &_| matches!(data_type, Utf8View | BinaryView | Dictionary(..));
    Ok(match array.data_type() {
        Utf8View => compact_views(array.as_string_view()),
        BinaryView => compact_views(array.as_binary_view()),
        Dictionary(_, values) if array.as_any_dictionary().values().len() > array.len() => {
            // Arrow cannot rebuild a dictionary of every type; those stay as they are.
            let rebuilt = cast(array, values).and_then(|plain| cast(&plain, array.data_type()));
            rebuilt.unwrap_or_else(|_| array.clone())
        }
        List(_) | LargeList(_) | FixedSizeList(..) | Map(..) | Struct(_)
            if contains(array.data_type(), &shares) =>
        {
            // The copy leaves the children with only the items of these rows.
            let every_row = UInt32Array::from_iter_values(0..array.len() as u32);
            let data = take(array, &every_row, None)?.to_data();
            let children = (data.child_data().iter())
                .map(|child| Ok(compact(&make_array(child.clone()))?.to_data()))
                .collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

fn compact_views<T: ByteViewType>(views: &GenericByteViewArray<T>) -> ArrayRef {
    // Joining many small batches leaves a buffer for each, and every reader would pay for them.
    const MOST_BUFFERS: usize = 16;
    let buffers = views.data_buffers();
    let held: usize = buffers.iter().map(Buffer::len).sum();
    if buffers.len() > MOST_BUFFERS || held > views.total_buffer_bytes_used() {
        Arc::new(views.gc())
    } else {
        Arc::new(views.clone())
    }
}

/// Whether `data_type` or any type within it is `wanted`.
fn contains(data_type: &DataType, wanted: &dyn Fn(&DataType) -> bool) -> bool {
    use DataType::*;
    let within = |field: &Field| contains(field.data_type(), wanted);
    wanted(data_type)
        || match data_type {
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) => within(item),
            FixedSizeList(item, _) | Map(item, _) | RunEndEncoded(_, item) => within(item),
            Struct(fields) => fields.iter().any(|field| within(field)),
            Union(fields, _) => fields.iter().any(|(_, field)| within(field)),
            Dictionary(_, values) => contains(values, wanted),
            _ => false,
        }
}

/// Refuses a schema that would not come back from storage as it is.
pub(crate) fn check_storable(schema: &SchemaRef) -> Result<()> {
    if parse_schema(&schema_message(schema)?)? != *schema {
        return Err(Error::Arrow("IPC cannot express a type".to_owned()));
    }
    Ok(())
}

fn write_options() -> Result<IpcWriteOptions> {
    Ok(IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?)
}

fn schema_message(schema: &Schema) -> Result<Vec<u8>> {
    let mut message = Vec::new();
    StreamWriter::try_new_with_options(&mut message, schema, write_options()?)?;
    Ok(message)
}

fn parse_schema(message: &[u8]) -> Result<SchemaRef> {
    Ok(StreamReader::try_new(message, None)?.schema())
}

/// Stores a schema as an IPC message, which unlike its serde form is stable across Arrow releases.
pub(crate) mod stored_schema {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use super::{Result, SchemaRef, parse_schema, schema_message};

    pub fn serialize<S: Serializer>(schema: &SchemaRef, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&schema_message(schema).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SchemaRef, D::Error> {
        parse_schema(&Vec::deserialize(from)?).map_err(de::Error::custom)
    }
}
