//! Routing rows to partitions and cutting them into blocks.

use std::sync::Arc;

use arrow::array::UInt32Array;

use crate::spec::BLOCK_ROWS;
use crate::{Result, Rows, TopicSpec, hash_rows};

/// The most input that is routed at once. It bounds the writer's memory, and how far the canonical
/// order can stray from the input order.
const ROUND_ROWS: usize = 16 * BLOCK_ROWS;
const ROUND_BYTES: u64 = 16 << 20;

/// The memory that an array takes besides its values.
const ARRAY_OVERHEAD: u64 = 256;

/// Rows of one partition, which will be one extent.
pub(super) struct Block {
    pub partition: u32,
    pub rows: Rows,
    pub bytes: u64,
}

/// Gathers input into rounds of about one block for each partition, and cuts each round whole.
pub(super) struct Cutter {
    spec: Arc<TopicSpec>,
    round_rows: usize,
    round_bytes: u64,
    /// The partition of the next row, if the topic has no key.
    next_partition: u32,
    pending: Vec<Rows>,
    pending_rows: usize,
    pending_bytes: u64,
}

impl Cutter {
    pub fn new(spec: Arc<TopicSpec>, rows_in_topic: u64) -> Self {
        let partitions = u64::from(spec.partitions);
        Self {
            round_rows: ROUND_ROWS.min(BLOCK_ROWS * partitions as usize),
            round_bytes: ROUND_BYTES.min(spec.block_bytes() * partitions),
            next_partition: (rows_in_topic % partitions) as u32,
            pending: Vec::new(),
            pending_rows: 0,
            pending_bytes: 0,
            spec,
        }
    }

    /// Takes `rows`, and passes on the blocks that they complete.
    pub fn push(&mut self, rows: &Rows, emit: &mut impl FnMut(Block) -> Result<()>) -> Result<()> {
        let mut start = 0;
        while start < rows.len() {
            let end = start + rows.fitting(start, self.round_rows, self.round_bytes);
            let (count, bytes) = (end - start, rows.bytes(start..end));
            // Half a round is not worth copying to make a whole one.
            let stands_alone = 2 * count >= self.round_rows || 2 * bytes >= self.round_bytes;
            let arrays = (self.pending.len() * rows.batch.num_columns()) as u64;
            if stands_alone
                || self.pending_rows + count > self.round_rows
                || self.pending_bytes + bytes > self.round_bytes
                || arrays * ARRAY_OVERHEAD > ROUND_BYTES
            {
                self.flush(emit)?;
            }
            let part = rows.slice(start..end);
            if stands_alone {
                self.cut(part, emit)?;
            } else {
                self.pending.push(part.compact()?);
                self.pending_rows += count;
                self.pending_bytes += bytes;
            }
            start = end;
        }
        Ok(())
    }

    /// Passes on all the rows that are waiting.
    pub fn flush(&mut self, emit: &mut impl FnMut(Block) -> Result<()>) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        (self.pending_rows, self.pending_bytes) = (0, 0);
        let round = Rows::concat(&self.spec.schema, std::mem::take(&mut self.pending))?;
        self.cut(round, emit)
    }

    fn cut(&mut self, round: Rows, emit: &mut impl FnMut(Block) -> Result<()>) -> Result<()> {
        if self.spec.partitions == 1 {
            return emit(Block { partition: 0, bytes: round.bytes(0..round.len()), rows: round });
        }

        let mut blocks = Vec::new();
        for (partition, members) in (0..).zip(self.route(&round)?) {
            if members.is_empty() {
                continue;
            }
            let members = UInt32Array::from(members);
            let rows = round.take(&members)?;
            // Equal blocks, so that a partition just over its share leaves no sliver.
            let even_rows = rows.len().div_ceil(rows.len().div_ceil(BLOCK_ROWS));
            let mut start = 0;
            while start < rows.len() {
                let end = start + rows.fitting(start, even_rows, self.spec.block_bytes());
                let block = Block {
                    partition,
                    rows: rows.slice(start..end),
                    bytes: rows.bytes(start..end),
                };
                blocks.push((members.value(start), block));
                start = end;
            }
        }
        blocks.sort_unstable_by_key(|(first_input_row, _)| *first_input_row);
        blocks.into_iter().try_for_each(|(_, block)| emit(block))
    }

    /// The indices of each partition's rows.
    fn route(&mut self, round: &Rows) -> Result<Vec<Vec<u32>>> {
        let partitions = self.spec.partitions;
        let mut members = vec![Vec::new(); partitions as usize];
        if self.spec.key.is_empty() {
            for row in 0..round.len() as u32 {
                members[self.next_partition as usize].push(row);
                self.next_partition += 1;
                if self.next_partition == partitions {
                    self.next_partition = 0;
                }
            }
        } else {
            let key = round.batch.project(&self.spec.key)?;
            for (row, hash) in (0..).zip(hash_rows(key.columns(), round.len())?) {
                // The high bits, which leaves the low ones independent for key groups.
                members[(((hash >> 32) * u64::from(partitions)) >> 32) as usize].push(row);
            }
        }
        Ok(members)
    }
}
