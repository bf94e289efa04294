//! The commit log: frames in numbered files, each synced before the next is written.

mod frame;
mod recovery;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

pub(crate) use self::frame::Frame;
pub(crate) use self::recovery::recover;
use crate::{LogDevice, Result};

/// The number of a database's first log file.
pub(crate) const FIRST_FILE: u64 = 1;

/// Replaying an entry takes about as long as reading this many bytes.
const ENTRY_COST: u64 = 1024;

/// The path of a log file within a database.
pub(crate) struct FileName(pub u64);

impl FileName {
    /// The number in the last part of such a path.
    pub fn parse(name: &str) -> Option<u64> {
        let digits = name.strip_suffix(".log")?;
        digits.parse().ok().filter(|_| digits.len() == 20)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "log/{:020}.log", self.0)
    }
}

/// A place in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub file: u64,
    pub offset: u64,
}

/// The writing end of the log. After an error it must not be used again.
pub(crate) struct Log {
    device: Arc<dyn LogDevice>,
    /// Everything before this is durable.
    end: Position,
    salt: u64,
    replay_cost: u64,
}

impl Log {
    /// Makes log file `file`, durably.
    fn create(device: Arc<dyn LogDevice>, file: u64, now: i64) -> Result<Self> {
        let salt = XxHash3_64::oneshot_with_seed(file, &now.to_le_bytes());
        let header = frame::file_header(file, salt);
        device.write(file, 0, &header)?;
        device.sync(file)?;
        let offset = header.len() as u64;
        Ok(Self { device, end: Position { file, offset }, salt, replay_cost: 0 })
    }

    pub fn end(&self) -> Position {
        self.end
    }

    /// The work of replaying the log since the last snapshot began, in bytes.
    pub fn replay_cost(&self) -> u64 {
        self.replay_cost
    }

    /// Writes `frame` and syncs it.
    pub fn append(&mut self, frame: Frame) -> Result<()> {
        self.write(frame, frame::ENTRIES)
    }

    /// Goes on in a new file and returns its number. The old file names its successor only once
    /// that exists, so a missing file is always noticed.
    /// A file that is still empty is kept.
    pub fn roll(&mut self, now: i64) -> Result<u64> {
        if self.end.offset == frame::FIRST_FRAME as u64 {
            return Ok(self.end.file);
        }
        self.begin_next_file(now)
    }

    fn begin_next_file(&mut self, now: i64) -> Result<u64> {
        let next = Self::create(self.device.clone(), self.end.file + 1, now)?;
        self.write(Frame::new(), frame::CONTINUED)?;
        *self = next;
        Ok(self.end.file)
    }

    fn write(&mut self, frame: Frame, kind: u32) -> Result<()> {
        let Position { file, offset } = self.end;
        let entries = frame.entries();
        let bytes = frame.finish(kind, self.salt, offset);
        self.device.write(file, offset, &bytes)?;
        self.device.sync(file)?;
        self.end.offset += bytes.len() as u64;
        self.replay_cost += bytes.len() as u64 + entries * ENTRY_COST;
        Ok(())
    }
}

/// Removes the files that a snapshot has made needless.
pub(crate) fn remove_before(device: &dyn LogDevice, first_needed: u64) -> Result<()> {
    let files = device.list()?.into_iter();
    files.filter(|&file| file < first_needed).try_for_each(|file| device.remove(file))
}
