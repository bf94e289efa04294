//! Decoding messages that hold any number of JSON objects.

use arrow::array::BinaryArray;
use arrow::datatypes::{Fields, SchemaRef};

use super::fault::{Fault, Step};
use super::scan::{each_item, peek, skip_space};
use super::{JsonDecoder, ObjectKeys};
use crate::column::Column;
use crate::message::decode_each;
use crate::{DecodedMessages, Result};

impl JsonDecoder {
    /// Decodes messages that are each an array, with an object for each row.
    pub(crate) fn decode_lists(&self, messages: &BinaryArray) -> Result<DecodedMessages> {
        let mut keys = self.keys.clone();
        decode_each(messages, self.schema(), &self.columns, |message, batch| {
            if message.trim_ascii().is_empty() {
                return Err("the message is empty; expected a JSON array".to_owned());
            }
            let first_row = batch.rows;
            let read = each_object_of_array(message, |at| {
                let end = keys.read(&mut batch.columns, batch.rows, message, at, 1)?;
                batch.rows += 1;
                Ok(end)
            });
            read.map_err(|fault| match *fault {
                Fault::Field { .. } => {
                    format!("row {}: {}", batch.rows - first_row + 1, fault.describe(message))
                }
                _ => fault.describe(message),
            })
        })
    }
}

/// Decodes the text of each object into `columns`, of which there is one or none. A message has
/// its objects in an array, or one after the other.
pub(crate) fn decode_unparsed(
    messages: &BinaryArray,
    schema: &SchemaRef,
    columns: &[Column],
) -> Result<DecodedMessages> {
    // Objects are checked faster once their keys have been learnt, even if none is wanted.
    let mut keys = ObjectKeys::new(&Fields::empty(), &[], false);
    decode_each(messages, schema, columns, |message, batch| {
        let mut push = |at, depth| {
            let end = keys.read(&mut [], 0, message, at, depth)?;
            batch.columns.iter_mut().for_each(|column| column.push_bytes(&message[at..end]));
            batch.rows += 1;
            Ok(end)
        };
        let read = match peek(message, skip_space(message, 0)) {
            b'[' => each_object_of_array(message, |at| push(at, 1)),
            _ => each_object_in_turn(message, |at| push(at, 0)),
        };
        read.map_err(|fault| fault.describe(message))
    })
}

#[inline(always)]
fn each_object_of_array(message: &[u8], mut read: impl FnMut(usize) -> Step) -> Step<()> {
    let start = skip_space(message, 0);
    if peek(message, start) != b'[' {
        return Err(Fault::syntax(start, "an array of objects"));
    }
    let end = each_item(message, start, 0, b']', |at| read(expect_object(message, at)?))?;
    match skip_space(message, end) {
        end if end == message.len() => Ok(()),
        extra => Err(Fault::syntax(extra, "nothing after the array")),
    }
}

#[inline(always)]
fn each_object_in_turn(message: &[u8], mut read: impl FnMut(usize) -> Step) -> Step<()> {
    let mut at = skip_space(message, 0);
    loop {
        at = skip_space(message, read(expect_object(message, at)?)?);
        if at == message.len() {
            return Ok(());
        }
    }
}

#[inline(always)]
fn expect_object(message: &[u8], at: usize) -> Step {
    if peek(message, at) == b'{' { Ok(at) } else { Err(Fault::syntax(at, "an object")) }
}
