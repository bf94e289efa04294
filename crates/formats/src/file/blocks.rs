//! Cutting a stream of text into blocks of whole records, and keeping count of lines.

use std::io::{self, Read};
use std::mem;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr_iter, memrchr, memrchr2};

use super::CHUNK_BYTES;
use super::source::{Input, UTF8_BOM, decompress, expect_lines};
use crate::csv::end_of_records;
use crate::{Error, Result};

/// The longest line, or CSV record, that a file may have.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

/// What ends a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    /// LF. The bytes need not be text.
    Raw,
    /// LF, CRLF or CR.
    Lines,
    /// The same, outside quotes.
    Csv { delimiter: u8 },
}

pub(super) struct Block {
    pub text: Vec<u8>,
    pub first_line: u64,
}

pub(super) struct Blocks {
    file: String,
    input: Input,
    pub framing: Framing,
    follow: bool,
    /// What has been read and not yet taken. It starts at the start of a record.
    pending: Vec<u8>,
    /// The line on which `pending` starts.
    line: u64,
    opened: bool,
    ended: bool,
    /// The last block ended with CR, so an LF that comes next is part of that line end.
    after_cr: bool,
    /// Where a followed input is read into, so that each small read need not clear a buffer.
    scratch: Vec<u8>,
}

impl Blocks {
    pub fn new(file: &str, input: Input, framing: Framing, follow: bool) -> Self {
        let (pending, scratch) = (Vec::new(), vec![0; if follow { CHUNK_BYTES } else { 0 }]);
        let file = file.to_owned();
        Self {
            file,
            input,
            framing,
            follow,
            pending,
            line: 1,
            opened: false,
            ended: false,
            after_cr: false,
            scratch,
        }
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let length = self.peek_beyond(0)?.len();
        Ok((length > 0).then(|| self.take(length)))
    }

    /// The whole records that are waiting, once there are more than `seen` bytes of them or the
    /// input has ended.
    pub fn peek_beyond(&mut self, seen: usize) -> Result<&[u8]> {
        loop {
            let end = match self.framing {
                _ if self.ended => return Ok(&self.pending),
                Framing::Raw => memrchr(b'\n', &self.pending).map(|at| at + 1),
                Framing::Lines => memrchr2(b'\n', b'\r', &self.pending).map(|at| at + 1),
                Framing::Csv { delimiter } => end_of_records(&self.pending, delimiter),
            };
            if let Some(end) = end.filter(|&end| end > seen) {
                return Ok(&self.pending[..end]);
            }
            if self.pending.len() > MAX_RECORD_BYTES {
                let hint = if matches!(self.framing, Framing::Csv { .. }) {
                    "; is a quote left open?"
                } else {
                    ""
                };
                let cause = format!(
                    "the line is longer than the limit of {} MiB{hint}",
                    MAX_RECORD_BYTES >> 20
                );
                return Err(Error::line(&self.file, self.line, cause));
            }
            self.read_more().map_err(|source| Error::io(&self.file, source))?;
        }
    }

    /// Removes the first `length` bytes that are waiting, which must be whole records.
    pub fn take(&mut self, length: usize) -> Block {
        let rest = self.pending.split_off(length);
        let mut block =
            Block { text: mem::replace(&mut self.pending, rest), first_line: self.line };
        if self.framing == Framing::Raw {
            self.line += memchr_iter(b'\n', &block.text).count() as u64;
            return block;
        }
        if length > 0
            && mem::replace(&mut self.after_cr, block.text.ends_with(b"\r"))
            && block.text[0] == b'\n'
        {
            block.text.remove(0);
        }
        self.line += count_line_ends(&block.text);
        block
    }

    fn read_more(&mut self) -> io::Result<()> {
        if !mem::replace(&mut self.opened, true) {
            self.input =
                decompress(&self.file, mem::replace(&mut self.input, Box::new(io::empty())))?;
            // This reader waits for three bytes, which could hold back a short line that is followed.
            if self.framing != Framing::Raw && !self.follow {
                let input = mem::replace(&mut self.input, Box::new(io::empty()));
                self.input =
                    Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input));
            }
            self.input = expect_lines(mem::replace(&mut self.input, Box::new(io::empty())))?;
        }
        let at_start = self.line == 1 && self.pending.len() < UTF8_BOM.len();
        let wanted = CHUNK_BYTES.min(MAX_RECORD_BYTES + 1 - self.pending.len());
        if self.follow {
            match self.input.read(&mut self.scratch[..wanted]) {
                Ok(0) => self.ended = true,
                Ok(count) => self.pending.extend_from_slice(&self.scratch[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        } else {
            self.pending.reserve(wanted);
            self.ended =
                self.input.by_ref().take(wanted as u64).read_to_end(&mut self.pending)? < wanted;
        }
        if at_start && self.pending.starts_with(UTF8_BOM) {
            self.pending.drain(..UTF8_BOM.len());
        }
        Ok(())
    }
}

/// How many times LF, CRLF or CR occurs in `text`.
pub(crate) fn count_line_ends(text: &[u8]) -> u64 {
    let lone_crs = memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', text).count() + lone_crs.count()) as u64
}
