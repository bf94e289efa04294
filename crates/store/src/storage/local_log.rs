use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{LogDevice, Owner, create_directories, sync_directory};
use crate::log::FileName;
use crate::{Error, Result};

const LOCK_FILE: &str = "freshet.lock";
const PAGE: u64 = 4096;

/// Log files in a directory, owned through an advisory lock that dies with its process.
#[derive(Debug)]
pub(super) struct LocalLog {
    root: PathBuf,
    lock: Mutex<Option<File>>,
    active: Mutex<Option<OpenFile>>,
}

#[derive(Debug)]
struct OpenFile {
    number: u64,
    file: File,
    /// The length on disk, zeros included.
    len: u64,
    name_is_durable: bool,
}

impl OpenFile {
    /// Writes zeros ahead of small records, so that syncing those that follow changes no metadata
    /// and needs no journal commit. Large records would gain less than the zeros cost.
    fn write(&mut self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.file.write_all_at(data, offset)?;
        let end = offset + data.len() as u64;
        if end <= self.len {
            return Ok(());
        }
        self.len = end;
        if data.len() < 32 << 10 {
            let target = (end + end.clamp(16 << 10, 1 << 20)).next_multiple_of(PAGE);
            // A page at a time: one large write makes large folios, which are slow to sync in part.
            while self.len < target {
                let zeros = &[0; PAGE as usize][(self.len % PAGE) as usize..];
                if self.file.write_all_at(zeros, self.len).is_err() {
                    // The record itself fitted, and a nearly full disk need not fail it.
                    break;
                }
                self.len += zeros.len() as u64;
            }
        }
        Ok(())
    }

    /// After a failed sync Linux keeps the unwritten pages as if they were written. Dropping them
    /// makes the next open read what the disk really has.
    fn forget_cache(&self) {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
    }
}

impl LocalLog {
    pub fn new(root: &Path) -> io::Result<Self> {
        // The lock file comes first, as it marks the directory as ours.
        open_or_create(&root.join(LOCK_FILE))?;
        create_directories(&root.join("log"))?;
        Ok(Self { root: root.to_owned(), lock: Mutex::default(), active: Mutex::default() })
    }

    /// Whether `root` is a database, even one whose lock file somebody removed.
    pub fn exists_in(root: &Path) -> bool {
        root.join(LOCK_FILE).exists() || file_numbers(root).is_ok_and(|files| !files.is_empty())
    }

    fn path(&self, file: u64) -> PathBuf {
        self.root.join(FileName(file).to_string())
    }

    fn with_file(
        &self,
        action: &'static str,
        number: u64,
        work: impl FnOnce(&mut OpenFile) -> io::Result<()>,
    ) -> Result<()> {
        let mut active = self.active.lock();
        let attempt = || match &mut *active {
            Some(open) if open.number == number => work(open),
            other => {
                let file = open_or_create(&self.path(number))?;
                work(other.insert(OpenFile {
                    number,
                    len: file.metadata()?.len(),
                    file,
                    name_is_durable: false,
                }))
            }
        };
        attempt().map_err(|cause| Error::io(action, self.path(number).display(), cause))
    }

    /// The owner writes its note just after taking the lock, so allow it a moment.
    fn read_owner(&self) -> Option<Owner> {
        let read = || {
            let note = fs::read_to_string(self.root.join(LOCK_FILE)).ok()?;
            let (pid, since) = note.strip_suffix('\n')?.split_once(' ')?;
            Some(Owner { pid: pid.parse().ok()?, since: since.parse().ok()? })
        };
        (0..20).find_map(|attempt| {
            std::thread::sleep(Duration::from_millis(attempt));
            read()
        })
    }
}

impl LogDevice for LocalLog {
    fn acquire(&self, owner: Owner) -> Result<()> {
        let path = self.root.join(LOCK_FILE);
        let failed = |cause| Error::io("lock", path.display(), cause);
        let file = open_or_create(&path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
            Err(TryLockError::WouldBlock) => {
                return Err(Error::Locked {
                    location: self.root.display().to_string(),
                    owner: self.read_owner(),
                });
            }
        }
        let note = format!("{} {}\n", owner.pid, owner.since);
        file.write_all_at(note.as_bytes(), 0).map_err(failed)?;
        file.set_len(note.len() as u64).map_err(failed)?;
        *self.lock.lock() = Some(file);
        Ok(())
    }

    fn release(&self) {
        *self.active.lock() = None;
        if let Some(file) = self.lock.lock().take() {
            // Closing alone would leave the lock with a child that has forked but not yet exec'd.
            let _ = file.unlock();
        }
    }

    fn list(&self) -> Result<Vec<u64>> {
        file_numbers(&self.root)
            .map_err(|cause| Error::io("list the log of", self.root.display(), cause))
    }

    fn read(&self, file: u64) -> Result<Bytes> {
        let path = self.path(file);
        let content = fs::read(&path).map_err(|cause| Error::io("read", path.display(), cause))?;
        Ok(content.into())
    }

    fn write(&self, file: u64, offset: u64, data: &[u8]) -> Result<()> {
        self.with_file("write", file, |open| open.write(offset, data))
    }

    fn sync(&self, file: u64) -> Result<()> {
        self.with_file("sync", file, |open| {
            open.file.sync_data().inspect_err(|_| open.forget_cache())?;
            if !open.name_is_durable {
                sync_directory(&self.root.join("log"))?;
                open.name_is_durable = true;
            }
            Ok(())
        })
    }

    fn truncate(&self, file: u64, len: u64) -> Result<()> {
        self.with_file("truncate", file, |open| {
            open.len = len;
            open.file.set_len(len)
        })
    }

    fn remove(&self, file: u64) -> Result<()> {
        self.active.lock().take_if(|open| open.number == file);
        let path = self.path(file);
        fs::remove_file(&path).map_err(|cause| Error::io("remove", path.display(), cause))
    }
}

fn open_or_create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}

fn file_numbers(root: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(root.join("log"))? {
        numbers.extend(entry?.file_name().to_str().and_then(FileName::parse));
    }
    Ok(numbers)
}
