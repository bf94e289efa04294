//! Reading the log back, and telling a torn tail from damage.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::frame::{self, FIRST_FRAME};
use super::{ENTRY_COST, FileName, Log, Position};
use crate::{Error, FORMAT_VERSION, LogDevice, Result, envelope};

/// Replays the log from the start of file `first` and returns it ready for writing.
///
/// `closed_at` is where the log ended at the last clean close. `is_new` says whether the rest of
/// the storage is empty, in which case the log need not exist yet. Nothing is changed until all
/// has been verified.
pub(crate) fn recover<E: DeserializeOwned>(
    device: Arc<dyn LogDevice>,
    first: u64,
    closed_at: Option<Position>,
    is_new: impl FnOnce() -> Result<bool>,
    now: i64,
    mut apply: impl FnMut(E) -> Result<()>,
) -> Result<Log> {
    let files = device.list()?;
    if never_began(&*device, &files, first)? && is_new()? {
        return Log::create(device, first, now);
    }

    let mut number = first;
    let mut replay_cost = 0;
    let last = loop {
        if !files.contains(&number) {
            return Err(Error::damaged(FileName(number), "it is missing"));
        }
        let file = replay_file(&*device, number, &mut apply)?;
        replay_cost += file.end + file.entries * ENTRY_COST;
        if !file.continued {
            break file;
        }
        number += 1;
    };

    let end = Position { file: number, offset: last.end };
    let ends_early = |evidence: &str| {
        let reason = format!("it is unreadable from byte {}, but {evidence}", last.end);
        Err(Error::damaged(FileName(number), reason))
    };
    if closed_at.is_some_and(|closed_at| end < closed_at) {
        return ends_early("was longer when the database was closed");
    }
    // A crash while rolling leaves a successor with no frames.
    let successors: Vec<_> = files.into_iter().filter(|&file| file > number).collect();
    for &file in &successors {
        if file > number + 1 || has_frames(&device.read(file)?) {
            return ends_early("later log files exist");
        }
    }

    for file in successors {
        device.remove(file)?;
    }
    if last.torn {
        tracing::warn!(file = %FileName(number), at = last.end, "cutting off a torn log tail");
        device.truncate(number, last.end)?;
    }
    // What a killed process wrote may be only in the page cache, and is about to become visible.
    device.sync(number)?;
    let mut log = Log { device, end, salt: last.salt, replay_cost };
    // An earlier release must see a newer version, not entries that it would take for damage.
    if last.version < FORMAT_VERSION {
        log.begin_next_file(now)?;
    }
    Ok(log)
}

/// Whether there is no log, or only the torn header of its first file.
fn never_began(device: &dyn LogDevice, files: &[u64], first: u64) -> Result<bool> {
    if files != [first] || first != super::FIRST_FILE {
        return Ok(files.is_empty());
    }
    let content = device.read(first)?;
    let header = frame::read_file_header(first, &content);
    Ok(matches!(header, Err(Error::Damaged { .. })) && !has_frames(&content))
}

fn has_frames(file: &[u8]) -> bool {
    file.iter().skip(FIRST_FRAME).any(|&byte| byte != 0)
}

struct ReplayedFile {
    version: u32,
    salt: u64,
    /// The end of the last whole frame.
    end: u64,
    entries: u64,
    continued: bool,
    torn: bool,
}

fn replay_file<E: DeserializeOwned>(
    device: &dyn LogDevice,
    number: u64,
    apply: &mut impl FnMut(E) -> Result<()>,
) -> Result<ReplayedFile> {
    let file = device.read(number)?;
    let salt = frame::read_file_header(number, &file)?;
    let damaged = |at: usize, what: &str| {
        Error::damaged(FileName(number), format!("the record at byte {at} {what}"))
    };
    let (mut at, mut entries, mut continued) = (FIRST_FRAME, 0, false);
    while !continued && let Some(frame) = frame::read(&file, at, salt) {
        let mut rest = frame.payload;
        while !rest.is_empty() {
            let entry;
            (entry, rest) =
                postcard::take_from_bytes(rest).map_err(|_| damaged(at, "cannot be decoded"))?;
            apply(entry)?;
            entries += 1;
        }
        continued = frame.kind == frame::CONTINUED;
        at = frame.end;
    }
    let torn = file[at..].iter().any(|&byte| byte != 0);
    if torn && frame::was_synced_past(&file, at, salt) {
        return Err(damaged(at, "fails its checksum, and later records exist"));
    }
    Ok(ReplayedFile {
        version: envelope::version(&file),
        salt,
        end: at as u64,
        entries,
        continued,
        torn,
    })
}
