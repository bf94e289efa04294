use std::fmt;
use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult,
    MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use rustix::buffer::spare_capacity;

use super::{create_directories, sync_directory};

/// The prefix under which objects are written before they get their names.
pub(crate) const STAGING: &str = "staging";

/// [`LocalFileSystem`] with durable puts, and with reads, puts and deletes done on the calling
/// thread.
#[derive(Clone, Debug)]
pub(super) struct LocalObjects {
    root: PathBuf,
    listing: Arc<LocalFileSystem>,
    /// Keeps a delete from pruning a directory that a put is about to use.
    directories: Arc<Mutex<()>>,
}

impl LocalObjects {
    pub fn new(root: PathBuf) -> io::Result<Self> {
        create_directories(&root.join(STAGING))?;
        Ok(Self {
            listing: Arc::new(LocalFileSystem::new_with_prefix(&root)?),
            root,
            directories: Arc::default(),
        })
    }

    fn path(&self, location: &Path) -> PathBuf {
        self.root.join(location.as_ref())
    }

    /// The content is synced before it gets its name, so a crash leaves all of it or none.
    fn write(&self, location: &Path, payload: &PutPayload, replace: bool) -> io::Result<()> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let staged = (self.root.join(STAGING)).join(format!("{}-{number}", std::process::id()));
        let path = self.path(location);
        let directory = path.parent().unwrap_or(&self.root);
        let publish = || {
            let mut file = File::create(&staged)?;
            write_all(&mut file, payload)?;
            file.sync_data()?;
            let _directories = self.directories.lock();
            create_directories(directory)?;
            if replace { fs::rename(&staged, &path) } else { fs::hard_link(&staged, &path) }
        };
        let published = publish();
        if published.is_err() || !replace {
            // If this fails too, the next open removes the file.
            let _ = fs::remove_file(&staged);
        }
        published?;
        sync_directory(directory)
    }

    fn remove(&self, location: &Path) -> io::Result<()> {
        let path = self.path(location);
        fs::remove_file(&path)?;
        let _directories = self.directories.lock();
        // Top-level directories stay. Removing one that is not empty fails, which ends the climb.
        let nested = location.parts().count().saturating_sub(2);
        let _ = (path.ancestors().skip(1).take(nested)).try_for_each(fs::remove_dir);
        Ok(())
    }
}

fn write_all(file: &mut File, payload: &PutPayload) -> io::Result<()> {
    let parts = payload.iter().filter(|part| !part.is_empty());
    let mut slices: Vec<_> = parts.map(|part| IoSlice::new(part)).collect();
    let mut rest = slices.as_mut_slice();
    while !rest.is_empty() {
        match file.write_vectored(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut rest, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Reads `range`, or as much of it as there is, into aligned memory that is not zeroed first.
fn read_range(file: &File, range: &Range<u64>) -> io::Result<Bytes> {
    const ALIGNMENT: usize = 64;
    let len = range.end.saturating_sub(range.start) as usize;
    let mut buffer = Vec::<u8>::with_capacity(len + ALIGNMENT);
    let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    buffer.resize(start, 0);
    while buffer.len() < start + len {
        let at = range.start + (buffer.len() - start) as u64;
        match rustix::io::pread(file, spare_capacity(&mut buffer), at) {
            Ok(0) => break,
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    buffer.truncate(start + len);
    Ok(Bytes::from(buffer).slice(start..))
}

fn convert(location: &Path, error: io::Error) -> Error {
    let (path, kind, source) = (location.to_string(), error.kind(), error.into());
    match kind {
        io::ErrorKind::NotFound => Error::NotFound { path, source },
        io::ErrorKind::AlreadyExists => Error::AlreadyExists { path, source },
        _ => Error::Generic { store: "file system", source },
    }
}

fn unsupported(operation: &str) -> Error {
    Error::NotSupported {
        source: format!("a database directory does not support {operation}").into(),
    }
}

impl fmt::Display for LocalObjects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(f)
    }
}

#[async_trait]
impl ObjectStore for LocalObjects {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let replace = match options.mode {
            PutMode::Overwrite => true,
            PutMode::Create => false,
            PutMode::Update(_) => return Err(unsupported("conditional updates")),
        };
        self.write(location, &payload, replace).map_err(|error| convert(location, error))?;
        Ok(PutResult { e_tag: None, version: None })
    }

    async fn put_multipart_opts(
        &self,
        _location: &Path,
        _options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(unsupported("multipart uploads"))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let failed = |error| convert(location, error);
        let file = File::open(self.path(location)).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let meta = ObjectMeta {
            location: location.clone(),
            last_modified: metadata.modified().map_err(failed)?.into(),
            size: metadata.len(),
            e_tag: None,
            version: None,
        };
        options.check_preconditions(&meta)?;
        let range = match &options.range {
            _ if options.head => 0..0,
            Some(range) => (range.as_range(meta.size))
                .map_err(|error| failed(io::Error::other(error.to_string())))?,
            None => 0..meta.size,
        };
        let content = read_range(&file, &range).map_err(failed)?;
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(content)]).boxed()),
            meta,
            range,
            attributes: Default::default(),
        })
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        File::open(self.path(location))
            .and_then(|file| ranges.iter().map(|range| read_range(&file, range)).collect())
            .map_err(|error| convert(location, error))
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let remove = move |location: Result<Path>| {
            let location = location?;
            this.remove(&location).map_err(|error| convert(&location, error))?;
            Ok(location)
        };
        locations.map(remove).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.listing.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let content = self.get(from).await?.bytes().await?;
        self.write(to, &content.into(), options.mode == CopyMode::Overwrite)
            .map_err(|error| convert(to, error))
    }
}
