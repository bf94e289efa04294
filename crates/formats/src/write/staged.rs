//! A file that takes its name only once it is complete and on disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};

use tempfile::TempPath;

use crate::{Error, Result};

pub(super) struct Staged {
    /// The path as it was given, for messages.
    name: String,
    target: PathBuf,
    /// Beside the target, as a rename cannot cross file systems. It is removed on drop.
    temporary: TempPath,
    overwrite: bool,
}

impl Staged {
    /// Checks that `path` can be written, and opens a temporary file to stand in for it.
    pub fn create(path: &Path, overwrite: bool) -> Result<(Self, File)> {
        let name = path.display().to_string();
        let failed = |source| Error::write(&name, source);
        let target = resolve(path).map_err(failed)?;
        if !overwrite && fs::symlink_metadata(&target).is_ok() {
            return Err(Error::Exists { file: name });
        }
        // The leading dot hides it from globs. Opening it ourselves leaves its mode to the umask.
        let temporary = tempfile::Builder::new()
            .prefix(".freshet-")
            .suffix(".tmp")
            .make_in(directory_of(&target), |path| File::create_new(path));
        let (file, temporary) = temporary.map_err(failed)?.into_parts();
        Ok((Self { name, target, temporary, overwrite }, file))
    }

    /// Gives `file`, which came from [`create`](Self::create), its name.
    pub fn publish(self, file: File) -> Result<()> {
        let Self { name, target, temporary, overwrite } = self;
        let failed = |source| Error::write(&name, source);
        file.sync_all().map_err(failed)?;
        drop(file);
        // Opened first, so that failing to open it leaves the target as it was.
        let directory = File::open(directory_of(&target)).map_err(failed)?;
        let renamed = match overwrite {
            true => temporary.persist(&target),
            // A file may have appeared since the check.
            false => temporary.persist_noclobber(&target),
        };
        match renamed.map_err(|failure| failure.error) {
            Ok(()) => directory.sync_all().map_err(failed),
            Err(error) if error.kind() == ErrorKind::AlreadyExists && !overwrite => {
                Err(Error::Exists { file: name })
            }
            Err(error) => Err(failed(error)),
        }
    }
}

/// The absolute path to rename onto: that of a regular file, through any links, or a free name.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let refuse = |kind, cause: &str| Err(io::Error::new(kind, cause));
    match fs::metadata(path) {
        Ok(found) if found.is_file() => fs::canonicalize(path),
        Ok(found) if found.is_dir() => refuse(ErrorKind::IsADirectory, "it is a directory"),
        // A rename would replace the pipe or device itself.
        Ok(_) => refuse(ErrorKind::InvalidInput, "it is not a regular file"),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            if path.to_string_lossy().ends_with(path::is_separator) {
                return refuse(ErrorKind::IsADirectory, "it names a directory, not a file");
            }
            let target = path::absolute(path)?;
            let directory = directory_of(&target);
            if !directory.is_dir() {
                let cause = format!("the directory {} does not exist", directory.display());
                return refuse(ErrorKind::NotFound, &cause);
            }
            Ok(target)
        }
        Err(error) => Err(error),
    }
}

fn directory_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}
