//! The layers between a stored file and its content: counting and decompression.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::read::MultiGzDecoder;

pub(super) type Input = Box<dyn Read + Send>;

const GZIP: &[u8] = &[0x1F, 0x8B];
const ZSTD: &[u8] = &[0x28, 0xB5, 0x2F, 0xFD];
/// Parallel zstd compressors start with a frame of metadata.
const ZSTD_SKIPPABLE: &[u8] = &[0x50, 0x2A, 0x4D, 0x18];

/// Counts the bytes that pass through it, for whoever holds the other reference.
pub(super) struct Counted(pub Input, pub Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// The content of `input`, decompressed if its first bytes say so.
pub(super) fn decompress(name: &str, mut input: Input) -> io::Result<Input> {
    // A byte at a time and only while in doubt, so as not to wait for a second line.
    let mut head = Vec::new();
    while [GZIP, ZSTD, ZSTD_SKIPPABLE]
        .iter()
        .any(|magic| magic.len() > head.len() && magic.starts_with(&head))
    {
        if input.by_ref().take(1).read_to_end(&mut head)? == 0 {
            let name = name.to_ascii_lowercase();
            if name.ends_with(".gz") || name.ends_with(".zst") {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the compressed data is cut short",
                ));
            }
            break;
        }
    }
    let whole = Cursor::new(head.clone()).chain(input);
    Ok(match &head[..] {
        GZIP => Box::new(Decompressed("gzip", MultiGzDecoder::new(whole))),
        ZSTD | ZSTD_SKIPPABLE => Box::new(Decompressed("zstd", zstd::Decoder::new(whole)?)),
        _ => Box::new(whole),
    })
}

/// Names the codec in its decoder's errors, which are terse.
struct Decompressed<R>(&'static str, R);

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::new(
                error.kind(),
                format!("the {} data is damaged or cut short ({error})", self.0),
            ),
        })
    }
}
