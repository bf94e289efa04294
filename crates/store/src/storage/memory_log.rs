use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{LogDevice, Owner};
use crate::log::FileName;
use crate::{Error, Result};

/// Log files in memory.
#[derive(Default)]
pub(super) struct MemoryLog {
    owner: Mutex<Option<Owner>>,
    files: Mutex<BTreeMap<u64, Vec<u8>>>,
}

impl fmt::Debug for MemoryLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemoryLog")
    }
}

impl LogDevice for MemoryLog {
    fn acquire(&self, owner: Owner) -> Result<()> {
        let mut current = self.owner.lock();
        if current.is_some() {
            return Err(Error::Locked { location: "memory://".to_owned(), owner: *current });
        }
        *current = Some(owner);
        Ok(())
    }

    fn release(&self) {
        *self.owner.lock() = None;
    }

    fn list(&self) -> Result<Vec<u64>> {
        Ok(self.files.lock().keys().copied().collect())
    }

    fn read(&self, file: u64) -> Result<Bytes> {
        let content = self.files.lock().get(&file).cloned();
        let content = content.ok_or_else(|| Error::io("read", FileName(file), "no such file"))?;
        Ok(content.into())
    }

    fn write(&self, file: u64, offset: u64, data: &[u8]) -> Result<()> {
        let mut files = self.files.lock();
        let content = files.entry(file).or_default();
        content.resize(offset as usize, 0);
        content.extend_from_slice(data);
        Ok(())
    }

    fn sync(&self, _file: u64) -> Result<()> {
        Ok(())
    }

    fn truncate(&self, file: u64, len: u64) -> Result<()> {
        if let Some(content) = self.files.lock().get_mut(&file) {
            content.truncate(len as usize);
        }
        Ok(())
    }

    fn remove(&self, file: u64) -> Result<()> {
        self.files.lock().remove(&file);
        Ok(())
    }
}
