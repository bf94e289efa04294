//! Decoded rows, and the messages that they came from.

use arrow::array::RecordBatch;
use arrow::buffer::ScalarBuffer;

use crate::{Decoded, RowError};

/// The rows of a batch of messages. A message gives all of its rows or none.
#[derive(Clone, Debug)]
pub struct DecodedMessages {
    /// The rows of the good messages, in their order.
    pub batch: RecordBatch,
    /// The message of each row.
    pub messages: RowMessages,
    /// One entry for each bad message, ascending.
    pub errors: Vec<RowError>,
}

impl From<Decoded> for DecodedMessages {
    /// The rows of messages that hold one each.
    fn from(Decoded { batch, errors }: Decoded) -> Self {
        if errors.is_empty() {
            return Self { batch, messages: RowMessages::default(), errors };
        }
        let mut bad = errors.iter().map(|error| error.index).peekable();
        let good = (0..batch.num_rows() + errors.len()).filter(|at| bad.next_if_eq(at).is_none());
        Self { batch, messages: good.collect(), errors }
    }
}

/// For each row, the index of its message. These ascend. By default, each message has one row.
#[derive(Clone, Debug, Default)]
pub struct RowMessages(Option<ScalarBuffer<u32>>);

impl RowMessages {
    /// The index for each row, unless each message has one row.
    pub fn indices(&self) -> Option<&ScalarBuffer<u32>> {
        self.0.as_ref()
    }

    /// The message that `row` came from.
    pub fn message_of(&self, row: usize) -> usize {
        self.0.as_ref().map_or(row, |messages| messages[row] as usize)
    }

    /// How many rows the messages before `message` have.
    pub fn rows_before(&self, message: usize) -> usize {
        let Some(messages) = &self.0 else { return message };
        messages.partition_point(|&earlier| (earlier as usize) < message)
    }
}

impl From<Vec<u32>> for RowMessages {
    fn from(messages: Vec<u32>) -> Self {
        Self(Some(messages.into()))
    }
}

impl FromIterator<usize> for RowMessages {
    fn from_iter<I: IntoIterator<Item = usize>>(messages: I) -> Self {
        messages.into_iter().map(|message| message as u32).collect::<Vec<_>>().into()
    }
}
